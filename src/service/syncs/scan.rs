//! One sync's way through one list, whose rows may move between pages meanwhile.
//!
//! An OPCO deletes nothing, so the list has been seen whole once as many distinct rows were seen as
//! its total. They are counted by a stamp on each row's snapshot, not in memory.

use serde::{Deserialize, Serialize};

use crate::opco::{Cursor, Page};

const MAX_PASSES: i64 = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Unfinished,
    Whole,
    /// No pass could be shown to have missed nothing.
    GaveUp,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PageScan {
    pub cursor: Cursor,
    /// Drawn at random. Each pass stamps with the next number.
    first_stamp: i64,
    pass: i64,
    distinct: u64,
    total: Option<u64>,
    /// A row came twice in this pass, so another may have slipped by.
    has_repeats: bool,
    /// Some row that was counted is gone, so the count proves nothing.
    has_shrunk: bool,
}

impl PageScan {
    pub(super) fn new() -> Self {
        Self { first_stamp: rand::random::<i64>() / 2, ..Self::default() }
    }

    pub(super) fn stamp(&self) -> i64 {
        self.first_stamp + self.pass
    }

    /// Counts a row that had this stamp, and says whether it is new to the walk.
    pub(super) fn meet(&mut self, stamp: Option<i64>) -> bool {
        self.has_repeats |= stamp == Some(self.stamp());
        let is_new = stamp.is_none_or(|stamp| !(self.first_stamp..=self.stamp()).contains(&stamp));
        self.distinct += u64::from(is_new);
        is_new
    }

    /// For after the page's rows were met.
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
