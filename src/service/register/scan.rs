//! A scan: paging through one list, whose rows may move between pages meanwhile.
//!
//! An OPCO deletes nothing, so the list has been seen whole once the distinct rows reach its total. Until
//! then the scan makes further passes. It recognises a row by a stamp on its entry in the register, and so
//! keeps no rows in memory.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::Listed;
use crate::{
    job::Time,
    opco::{Cursor, Page},
    service::store::{Stamp, StoreError, TenantList, Transaction},
};

const MAX_PASSES: i64 = 3;
/// Bounds one SQL statement, since a V1 OPCO returns its whole list as one page.
pub const ROWS_PER_STATEMENT: usize = 900;

/// What entering some rows found.
pub struct Entered<'r, R> {
    /// The rows that the scan sees for the first time.
    pub new: Vec<&'r R>,
    /// When the latest delivery among the rows was sent.
    pub last_sent_at: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Unfinished,
    Whole,
    /// The list's total shrank, or the passes ran out, so a row may have been missed.
    GaveUp,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PageScan {
    pub cursor: Cursor,
    /// The first pass's stamp, drawn at random. Each later pass uses the next number.
    first_stamp: i64,
    pass: i64,
    distinct: u64,
    total: Option<u64>,
    /// A row came twice in this pass, so another may have been skipped.
    has_repeats: bool,
    /// The list's total went down, so the count of distinct rows proves nothing.
    has_shrunk: bool,
    /// The total or the order of the rows changed at some point.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_moved: bool,
}

impl PageScan {
    pub fn new() -> Self {
        Self { first_stamp: rand::random::<i64>() / 2, ..Self::default() }
    }

    /// Enters in the register rows of a read that began at `read_at`, and counts them.
    pub async fn enter<'r, R: Listed>(
        &mut self,
        transaction: &mut Transaction<'_>,
        of: TenantList<'_>,
        rows: &'r [R],
        read_at: Time,
        stamp: impl Fn(i64) -> Stamp,
    ) -> Result<Entered<'r, R>, StoreError> {
        let mut entered = Entered { new: Vec::new(), last_sent_at: None };
        for rows in rows.chunks(ROWS_PER_STATEMENT) {
            let readings =
                Vec::from_iter(rows.iter().zip(self.distinct as i32..).map(|(row, at)| row.reading(at)));
            let mut before = transaction.enter_readings(of, &readings, read_at, stamp(self.stamp())).await?;
            for row in rows {
                let before = before.entry(transaction.entry_id(of, row.id())).or_default();
                entered.last_sent_at = entered.last_sent_at.max(before.sent_at);
                entered.new.extend(self.count_row(before.stamp.replace(self.stamp())).then_some(row));
            }
        }
        Ok(entered)
    }

    /// How many different rows it has seen.
    pub fn distinct(&self) -> u64 {
        self.distinct
    }

    /// Whether a scan that gave up may do better on another try.
    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    fn stamp(&self) -> i64 {
        self.first_stamp + self.pass
    }

    /// Counts a row whose entry had this stamp, and returns whether it is new to this scan.
    fn count_row(&mut self, stamp: Option<i64>) -> bool {
        self.has_repeats |= stamp == Some(self.stamp());
        let is_new = stamp.is_none_or(|stamp| !(self.first_stamp..=self.stamp()).contains(&stamp));
        self.distinct += u64::from(is_new);
        is_new
    }

    /// Moves to the next page or pass. Call it once the page's rows have been counted.
    pub fn finish_page<R>(&mut self, page: &Page<R>) -> Progress {
        self.has_shrunk |= self.total.zip(page.total).is_some_and(|(before, now)| now < before);
        self.has_moved |=
            self.has_repeats || self.total.zip(page.total).is_some_and(|(before, now)| now != before);
        self.total = page.total.or(self.total);
        if let Some(next) = &page.next {
            self.cursor = next.clone();
            return Progress::Unfinished;
        }
        let came_in_one_page = std::mem::take(&mut self.cursor) == Cursor::default();
        let has_repeats = std::mem::take(&mut self.has_repeats);
        self.pass += 1;
        match self.total {
            total if came_in_one_page && total.is_none_or(|total| page.rows.len() as u64 >= total) => {
                Progress::Whole
            }
            _ if self.has_shrunk => Progress::GaveUp,
            Some(total) if self.distinct >= total => Progress::Whole,
            None if !has_repeats => Progress::Whole,
            _ if self.pass < MAX_PASSES => Progress::Unfinished,
            _ => Progress::GaveUp,
        }
    }
}
