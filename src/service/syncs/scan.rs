//! A scan: one sync's paging through one list, whose rows may move between pages meanwhile.
//!
//! An OPCO deletes nothing, so the list has been seen whole once the distinct rows reach its total. Until
//! then the scan makes further passes. It recognises a row by a stamp on its snapshot, and so keeps no rows
//! in memory.

use serde::{Deserialize, Serialize};

use crate::opco::{Cursor, Page};

const MAX_PASSES: i64 = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Unfinished,
    Whole,
    /// The scan has stopped, and cannot show that it missed no row.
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
}

impl PageScan {
    pub(super) fn new() -> Self {
        Self { first_stamp: rand::random::<i64>() / 2, ..Self::default() }
    }

    pub(super) fn stamp(&self) -> i64 {
        self.first_stamp + self.pass
    }

    /// Counts a row whose snapshot had this stamp, and returns whether it is new to this scan.
    pub(super) fn count_row(&mut self, stamp: Option<i64>) -> bool {
        self.has_repeats |= stamp == Some(self.stamp());
        let is_new = stamp.is_none_or(|stamp| !(self.first_stamp..=self.stamp()).contains(&stamp));
        self.distinct += u64::from(is_new);
        is_new
    }

    /// Moves to the next page or pass. Call it once the page's rows have been counted.
    pub(super) fn finish_page<R>(&mut self, page: &Page<R>) -> Progress {
        self.has_shrunk |= self.total.zip(page.total).is_some_and(|(before, now)| now < before);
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
