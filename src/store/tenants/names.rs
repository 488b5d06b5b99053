//! The names that tenants give themselves.

use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    secret::OpenError,
    service::store::{Result, Store, sealed::TENANT_NAME},
};

const NAMES_PER_PAGE: i64 = 1_000;

impl Store {
    /// None removes the name.
    pub async fn set_tenant_name(&self, tenant: Uuid, name: Option<&str>) -> Result<()> {
        let statement = match name {
            Some(name) => sqlx::query(
                "INSERT INTO tenant_names VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET name = $2",
            )
            .bind(tenant)
            .bind(self.ring.seal(TENANT_NAME.at(tenant, 0), name.as_bytes())),
            None => sqlx::query("DELETE FROM tenant_names WHERE tenant = $1").bind(tenant),
        };
        statement.execute(&self.pool).await?;
        Ok(())
    }

    /// Leaves out the tenants that have no name.
    pub async fn tenant_names(&self, tenants: &[Uuid]) -> Result<Vec<(Uuid, String)>> {
        let rows = sqlx::query_as("SELECT tenant, name FROM tenant_names WHERE tenant = ANY ($1)");
        self.open_names(rows.bind(tenants).fetch_all(&self.pool).await?)
    }

    /// Names are sealed, so this reads them all.
    pub async fn tenants_named(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<(Uuid, String)>> {
        let (mut found, mut after) = (Vec::new(), Uuid::nil());
        loop {
            let page =
                sqlx::query_as("SELECT tenant, name FROM tenant_names WHERE tenant > $1 ORDER BY 1 LIMIT $2");
            let page: Vec<(Uuid, _)> = page.bind(after).bind(NAMES_PER_PAGE).fetch_all(&self.pool).await?;
            let next = page.get(NAMES_PER_PAGE as usize - 1).map(|row| row.0);
            found.extend(self.open_names(page)?.into_iter().filter(|(_, name)| is_wanted(name)));
            let Some(next) = next else { return Ok(found) };
            after = next;
        }
    }

    /// Where both tenants have a name, that of `to` stays.
    pub(in crate::service::store) async fn move_name(
        &self,
        connection: &mut PgConnection,
        from: Uuid,
        to: Uuid,
    ) -> Result<()> {
        let taken = sqlx::query_as("DELETE FROM tenant_names WHERE tenant = $1 RETURNING tenant, name");
        if let Some((_, name)) = self.open_names(taken.bind(from).fetch_all(&mut *connection).await?)?.pop() {
            let give =
                sqlx::query("INSERT INTO tenant_names VALUES ($1, $2) ON CONFLICT DO NOTHING").bind(to);
            give.bind(self.ring.seal(TENANT_NAME.at(to, 0), name.as_bytes())).execute(connection).await?;
        }
        Ok(())
    }

    /// A damaged name counts as none, so that it hides no other.
    fn open_names(&self, rows: Vec<(Uuid, Vec<u8>)>) -> Result<Vec<(Uuid, String)>> {
        let open = |(tenant, sealed)| match self.ring.open(TENANT_NAME.at(tenant, 0), sealed) {
            Ok(name) => Some(Ok((tenant, String::from_utf8_lossy(&name).into_owned()))),
            Err(OpenError::Damaged) => None,
            Err(error) => Some(Err(error.into())),
        };
        rows.into_iter().filter_map(open).collect()
    }
}
