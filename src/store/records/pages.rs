//! The entries that a listing showed, page by page, and the invoice rows that are kept for such pages.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{
    super::{Entry, Result, Store, register::EntryRow, sealed::INVOICE_ROW},
    TenantList,
};
use crate::{job::Time, opco::InvoiceState, secret::OpenError};

/// An entry's place in its list. It never changes, so pages neither skip nor repeat.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub entered_at: Time,
    pub id: Uuid,
}

pub struct ListedEntry {
    pub position: Position,
    pub entry: Entry,
    /// For an invoice, the OPCO's row as JSON, if it is still kept.
    pub row: Option<String>,
}

#[derive(sqlx::FromRow)]
struct ListedRow {
    id: Uuid,
    entered_at: Time,
    content: Option<Vec<u8>>,
    #[sqlx(flatten)]
    entry: EntryRow,
}

impl Store {
    /// The next entries that the listing which began at `began_at`, or a later one, has shown.
    pub async fn listed_entries(
        &self,
        of: TenantList<'_>,
        began_at: Time,
        after: Position,
        limit: usize,
    ) -> Result<Vec<ListedEntry>> {
        let rows: Vec<ListedRow> = sqlx::query_as(
            "SELECT r.*, (SELECT content FROM invoice_rows i WHERE i.id = r.id AND i.read_at >= $2)
             FROM register r WHERE list = $1 AND listed_at >= $2 AND (entered_at, id) > ($3, $4)
             ORDER BY entered_at, id LIMIT $5",
        )
        .bind(self.list_id(of))
        .bind(began_at)
        .bind(after.entered_at)
        .bind(after.id)
        .bind(limit as i64)
        .fetch_all(&self.pool)
        .await?;
        let (extras, rows): (Vec<_>, Vec<_>) = rows
            .into_iter()
            .map(|ListedRow { id, entered_at, content, entry }| {
                ((Position { entered_at, id }, content), entry)
            })
            .unzip();
        let open = |((position, sealed), entry): ((Position, Option<Vec<u8>>), Entry)| {
            let row = match sealed.map(|sealed| self.ring.open(INVOICE_ROW.at(position.id, 0), sealed)) {
                None | Some(Err(OpenError::Damaged)) => None,
                Some(opened) => String::from_utf8(opened?.into()).ok(),
            };
            Ok(ListedEntry { position, entry, row })
        };
        extras.into_iter().zip(self.open_entries(rows)?).map(open).collect()
    }

    pub async fn delete_invoice_rows(&self, read_before: Time) -> Result<()> {
        sqlx::query("DELETE FROM invoice_rows WHERE read_at < $1")
            .bind(read_before)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Keeps the rows that a listing which began at `read_at` showed.
    pub async fn keep_invoice_rows(
        &self,
        of: TenantList<'_>,
        rows: &[InvoiceState],
        read_at: Time,
    ) -> Result<()> {
        let by_id =
            BTreeMap::from_iter(rows.iter().map(|row| (self.entry_id(of, &row.numero_interne_facture), row)));
        let seal =
            |(&id, row): (&Uuid, &&InvoiceState)| self.ring.seal(INVOICE_ROW.at(id, 0), row.json.as_bytes());
        sqlx::query(
            "INSERT INTO invoice_rows (id, content, tenant, read_at) SELECT *, $3, $4 FROM unnest($1::uuid[], $2::bytea[])
             ON CONFLICT (id) DO UPDATE SET content = excluded.content, read_at = greatest($4, invoice_rows.read_at)",
        )
        .bind(Vec::from_iter(by_id.keys()))
        .bind(Vec::from_iter(by_id.iter().map(seal)))
        .bind(of.tenant)
        .bind(read_at)
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
