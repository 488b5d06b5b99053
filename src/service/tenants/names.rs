//! A tenant's name, by which operators tell whose job they are looking at.

use std::collections::HashMap;

use uuid::Uuid;

use super::{Tenant, Tenants};
use crate::refusal::Refusal;

const MAX_NAME_BYTES: usize = 255;

impl Tenants {
    pub async fn name(&self, tenant: &Tenant) -> Result<Option<String>, Refusal> {
        Ok(self.names(&[tenant.id()]).await?.into_values().next())
    }

    /// An empty name removes the present one.
    pub async fn rename(&self, tenant: &Tenant, name: &str) -> Result<(), Refusal> {
        let name = name.trim();
        if name.len() > MAX_NAME_BYTES {
            return Err(Refusal::invalid(
                "name",
                format!("is longer than the limit of {MAX_NAME_BYTES} bytes"),
            ));
        }
        if name.contains(char::is_control) {
            return Err(Refusal::invalid("name", "must be one line, with no control character"));
        }
        Ok(self.relay.store.set_tenant_name(tenant.id(), Some(name).filter(|name| !name.is_empty())).await?)
    }

    /// The names of those of `tenants` that have one.
    pub async fn names(&self, tenants: &[Uuid]) -> Result<HashMap<Uuid, String>, Refusal> {
        Ok(self.relay.store.tenant_names(tenants).await?.into_iter().collect())
    }

    /// The tenants whose name contains `part`, whatever the case and the accents, in order of name.
    pub async fn find_by_name(&self, part: &str) -> Result<Vec<(Uuid, String)>, Refusal> {
        let fold = |text: &str| deunicode::deunicode(text.trim()).to_ascii_lowercase();
        let part = fold(part);
        let mut found = self.relay.store.tenants_named(|name| fold(name).contains(&part)).await?;
        found.sort_by_cached_key(|(_, name)| fold(name));
        Ok(found)
    }
}
