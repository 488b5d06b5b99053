//! Finds entries by any number that an OPCO gave them.

use uuid::Uuid;

use super::{
    super::{Entry, Result, Store, register::EntryRow},
    TenantList,
};
use crate::job::List;

/// An entry that has the number that was looked for.
pub struct Numbered {
    pub list: List,
    pub entry: Entry,
}

#[derive(sqlx::FromRow)]
struct NumberedRow {
    is_invoice: bool,
    #[sqlx(flatten)]
    entry: EntryRow,
}

impl Store {
    /// What the columns `externe` and `deca` hold for a dossier with this number.
    pub(in super::super) fn number_digest(&self, of: TenantList<'_>, number: &str) -> Uuid {
        self.digest(of.tenant, "number", of.opco, number.to_lowercase().as_bytes())
    }

    /// The dossiers and invoices with this number, in any case, of each tenant at its OPCO and of the keys that
    /// were merged with it. A dossier is found by its numeroExterne or DECA number once a read has shown it.
    pub async fn entries_numbered(
        &self,
        pairs: &[(Uuid, impl AsRef<str>)],
        number: &str,
    ) -> Result<Vec<Numbered>> {
        let (settings, mut lists) = (self.cached_settings(), Vec::new());
        for (tenant, opco) in pairs {
            for tenant in [*tenant].into_iter().chain(settings.merged_with(*tenant)) {
                lists.push(TenantList { tenant, opco: opco.as_ref(), list: List::Dossiers });
            }
        }
        let ids =
            |list| Vec::from_iter(lists.iter().map(|&of| self.entry_id(TenantList { list, ..of }, number)));
        let rows: Vec<NumberedRow> = sqlx::query_as(
            "SELECT found.id = invoice AS is_invoice, found.*
             FROM unnest($1::uuid[], $2::uuid[], $3::uuid[]) AS wanted (dossier, invoice, digest),
             LATERAL (SELECT * FROM register WHERE id = dossier OR id = invoice OR externe = digest OR deca = digest
                      OFFSET 0) found",
        )
        .bind(ids(List::Dossiers))
        .bind(ids(List::Factures))
        .bind(Vec::from_iter(lists.iter().map(|&of| self.number_digest(of, number))))
        .fetch_all(&self.pool)
        .await?;
        let list_of = |row: &NumberedRow| if row.is_invoice { List::Factures } else { List::Dossiers };
        let (lists, rows): (Vec<_>, Vec<_>) = rows.into_iter().map(|row| (list_of(&row), row.entry)).unzip();
        let found = lists.into_iter().zip(self.open_entries(rows)?);
        Ok(Vec::from_iter(found.map(|(list, entry)| Numbered { list, entry })))
    }

    /// As [`Self::entries_numbered`], for one tenant's dossiers.
    pub async fn dossiers_numbered(&self, of: TenantList<'_>, number: &str) -> Result<Vec<Entry>> {
        let found = self.entries_numbered(&[(of.tenant, of.opco)], number).await?;
        Ok(found.into_iter().filter(|found| found.list == List::Dossiers).map(|found| found.entry).collect())
    }
}
