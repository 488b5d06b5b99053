//! Reads a list in any of the shapes that OPCOs use, and stops paging that would never end.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    ReadError,
    fields::{self, Fields},
    rows::Row,
};

const MAX_PAGES: u32 = 100_000;

pub struct Page<R> {
    pub rows: Vec<R>,
    /// How many rows all the pages hold, when the OPCO says so.
    pub total: Option<u64>,
    /// `None` on the last page.
    pub next: Option<Cursor>,
}

/// A position in a paged list. It holds no paperwork. The default is the first page.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pages_read: u32,
    rows_read: u64,
    /// A digest of the previous page's ids, to notice an OPCO that ignores `numeroPage`.
    digest: Option<String>,
}

impl Cursor {
    pub fn numero_page(&self) -> String {
        (self.pages_read + 1).to_string()
    }
}

impl<R> Page<R> {
    /// A list that comes in one piece.
    pub(super) fn whole(json: &str) -> Result<Self, ReadError>
    where
        R: Row,
    {
        let (rows, total) = list(json)?;
        Ok(Self { total: total.or(Some(rows.len() as u64)), rows, next: None })
    }

    /// The page that `cursor` asked for. With no total, only an empty page ends the list.
    pub fn at(cursor: &Cursor, json: &str) -> Result<Self, ReadError>
    where
        R: Row,
    {
        let (rows, total) = list::<R>(json)?;
        let rows_read = cursor.rows_read + rows.len() as u64;
        if rows.is_empty() {
            return match total {
                Some(total) if rows_read < total => {
                    Err(ReadError::invalid(format!("its list ends after {rows_read} rows of {total}")))
                }
                _ => Ok(Self { rows, total, next: None }),
            };
        }
        let ids = rows.iter().fold(Sha256::new(), |ids, row| ids.chain_update(row.id()).chain_update([0]));
        let next = Cursor {
            pages_read: cursor.pages_read + 1,
            rows_read,
            digest: Some(hex::encode(ids.finalize())),
        };
        if next.digest == cursor.digest {
            let page = next.pages_read;
            return Err(ReadError::invalid(format!(
                "page {page} repeats the one before, so it ignores numeroPage"
            )));
        }
        if next.pages_read > MAX_PAGES {
            return Err(ReadError::invalid(format!("its list has more than {MAX_PAGES} pages")));
        }
        Ok(Self { rows, total, next: total.is_none_or(|total| rows_read < total).then_some(next) })
    }
}

/// Parses a list's rows and total. An unknown shape is an error, never an empty list.
fn list<R: Row>(json: &str) -> Result<(Vec<R>, Option<u64>), ReadError> {
    let is_envelope = |fields: &Fields| {
        let names_list = fields.iter().any(|(key, _)| key.eq_ignore_ascii_case(R::LIST));
        fields.json(R::ID).is_none() && (names_list || fields.json("total").is_some())
    };
    let (items, total) = match Fields::parse(json).filter(is_envelope) {
        Some(envelope) => {
            let total = envelope.text("total").and_then(|total| total.parse().ok());
            let items = envelope.json(R::LIST).map_or((total == Some(0)).then(Vec::new), fields::items);
            (items, total)
        }
        None => (fields::items(json), None),
    };
    let items = items.ok_or_else(|| ReadError::invalid(format!("it holds no list named {}", R::LIST)))?;
    if let Some(total) = total.filter(|total| *total < items.len() as u64) {
        return Err(ReadError::invalid(format!("a page has {} rows, of a total of {total}", items.len())));
    }
    let rows = items.into_iter().map(R::read).collect::<Option<_>>();
    Ok((rows.ok_or_else(|| ReadError::invalid(format!("a row has no {}", R::ID)))?, total))
}
