//! Every sealed column. `rekey` walks this list, so a column that is not in it would be lost
//! with the old key.

use uuid::Uuid;

use super::Store;
use crate::{
    job::{Job, Outcome},
    secret::Location,
};

/// A sealed column, and how to address one of its rows.
pub struct Column {
    /// `table.column`.
    pub field: &'static str,
    /// The SQL for the row's uuid, and for the integer that completes its key.
    pub row: &'static str,
    pub part: &'static str,
}

impl Column {
    pub fn at(&self, row: Uuid, part: usize) -> Location {
        Location { field: self.field, row, part: part as i64 }
    }
}

pub const FINGERPRINT_KEY: Column = Column { field: "deployment.fingerprint_key", row: "id", part: "0" };
pub const OUTCOME: Column = Column { field: "jobs.outcome", row: "id", part: "0" };
pub const JOB_RECEIPT: Column = Column { field: "receipts.content", row: "job_id", part: "created_micros" };
pub const API_KEY: Column = Column { field: "payloads.api_key", row: "job_id", part: "step" };
pub const CALL_BODY: Column = Column { field: "payloads.parcel", row: "job_id", part: "step" };
pub const RECEIPT: Column = Column { field: "register.receipt", row: "id", part: "0" };
pub const RECORD: Column = Column { field: "register.record", row: "id", part: "0" };
pub const SNAPSHOT: Column = Column { field: "register.snapshot", row: "id", part: "0" };
pub const LISTING: Column = Column { field: "listings.state", row: "id", part: "0" };
pub const INVOICE_ROW: Column = Column { field: "invoice_rows.content", row: "id", part: "0" };
pub const KEY_HASHES: Column = Column { field: "api_keys.hashes", row: "id", part: "0" };
pub const HOOK_TARGET: Column = Column { field: "webhooks.target", row: "id", part: "0" };
pub const DELIVERY_BODY: Column = Column { field: "deliveries.body", row: "id", part: "0" };
pub const OLD_SNAPSHOT: Column = Column { field: "snapshots.content", row: "id", part: "0" };
pub const POLL_KEY: Column = Column { field: "polls.api_key", row: "id", part: "0" };
pub const SIREN: Column = Column { field: "key_expiries.siren", row: "id", part: "0" };
pub const TENANT_NAME: Column = Column { field: "tenant_names.name", row: "tenant", part: "0" };

pub const ALL: &[Column] = &[
    FINGERPRINT_KEY,
    OUTCOME,
    JOB_RECEIPT,
    API_KEY,
    CALL_BODY,
    RECEIPT,
    RECORD,
    OLD_SNAPSHOT,
    LISTING,
    INVOICE_ROW,
    KEY_HASHES,
    HOOK_TARGET,
    DELIVERY_BODY,
    SNAPSHOT,
    POLL_KEY,
    SIREN,
    TENANT_NAME,
];

impl Store {
    pub(super) fn seal_outcome(&self, job: &Job) -> Option<Vec<u8>> {
        (*job.outcome() != Outcome::default())
            .then(|| self.ring.seal_message(OUTCOME.at(job.id(), 0), job.outcome()))
    }
}
