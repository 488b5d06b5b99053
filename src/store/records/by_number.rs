//! Finds entries by any number that an OPCO gave them.

use uuid::Uuid;

use super::{
    super::{Entry, Result, Store, register::EntryRow},
    TenantList,
};
use crate::job::List;

/// An entry that has the number that was looked for.
pub struct Numbered {
    /// The index of its tenant and OPCO among those that were searched.
    #[allow(dead_code)]
    pub pair: usize,
    pub list: List,
    pub entry: Entry,
}

#[derive(sqlx::FromRow)]
struct NumberedRow {
    /// Counts from 1.
    place: i64,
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
        for (pair, (tenant, opco)) in pairs.iter().enumerate() {
            for tenant in [*tenant].into_iter().chain(settings.merged_with(*tenant)) {
                lists.push((pair, TenantList { tenant, opco: opco.as_ref(), list: List::Dossiers }));
            }
        }
        let ids = |list| {
            Vec::from_iter(lists.iter().map(|&(_, of)| self.entry_id(TenantList { list, ..of }, number)))
        };
        let rows: Vec<NumberedRow> = sqlx::query_as(
            "SELECT place, found.id = invoice AS is_invoice, found.*
             FROM unnest($1::uuid[], $2::uuid[], $3::uuid[]) WITH ORDINALITY AS wanted (dossier, invoice, digest, place),
             LATERAL (SELECT * FROM register WHERE id = dossier OR id = invoice OR externe = digest OR deca = digest
                      OFFSET 0) found",
        )
        .bind(ids(List::Dossiers))
        .bind(ids(List::Factures))
        .bind(Vec::from_iter(lists.iter().map(|&(_, of)| self.number_digest(of, number))))
        .fetch_all(&self.pool)
        .await?;
        let (places, rows): (Vec<_>, Vec<_>) =
            rows.into_iter().map(|row| ((row.place, row.is_invoice), row.entry)).unzip();
        let found = places.into_iter().zip(self.open_entries(rows)?);
        Ok(Vec::from_iter(found.map(|((place, is_invoice), entry)| Numbered {
            pair: lists[place as usize - 1].0,
            list: if is_invoice { List::Factures } else { List::Dossiers },
            entry,
        })))
    }
}
