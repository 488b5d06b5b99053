//! The limits that every paged list shares.

use crate::refusal::Refusal;

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 500;

/// `asked` is 0 when the caller gave none.
pub fn page_size(asked: i32) -> Result<usize, Refusal> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(size) => Ok(size.min(MAX_PAGE_SIZE)),
        Err(_) => Err(Refusal::invalid("pageSize", "must not be negative")),
    }
}

pub fn unknown_token() -> Refusal {
    Refusal::invalid("pageToken", "is not a token that a list gave")
}
