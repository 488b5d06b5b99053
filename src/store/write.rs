//! The one way in which a stored job changes: a write under its fence.

use std::collections::BTreeMap;

use prost::Message;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    Claim, NewEntry, Result, Store,
    batcher::Statement,
    deliveries::{self, Delivery, DeliveryRow},
};
use crate::job::{Job, State, Time};

/// The `error_code` of a cancelled job, so that one small index finds failed and cancelled jobs alike.
pub const CANCELLED: &str = "CANCELLED";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Written {
    Applied,
    /// Somebody else wrote the job since it was read, and theirs is the version that counts.
    Fenced,
    /// The write's claim failed: another job holds it, or the register has entries to be looked at.
    Blocked,
}

/// What a job's write does to the register, in the same statement.
#[derive(Clone, Copy, Default)]
pub struct RegisterWrite<'a> {
    pub claim: Option<&'a Claim>,
    /// These are entered even if the write is fenced, unless the job has been erased.
    pub entries: &'a [NewEntry],
}

pub struct Write {
    id: Uuid,
    read_fence: i64,
    fence: i64,
    due_at: Option<Time>,
    finished_at: Option<Time>,
    lane_priority: i16,
    state: i16,
    step: i16,
    holder: Option<Uuid>,
    error_code: Option<&'static str>,
    history: Vec<u8>,
    outcome: Option<Vec<u8>>,
    purge: bool,
    tenant: Uuid,
    release: Option<Uuid>,
    claim: Option<Claim>,
    entries: Vec<NewEntry>,
    deliveries: Vec<DeliveryRow>,
}

pub struct WriteJobs;

impl Statement for WriteJobs {
    type Row = Write;
    type Reply = bool;

    fn bytes(write: &Write) -> usize {
        let events = write.deliveries.iter().map(|delivery| delivery.body.len());
        events.sum::<usize>() + write.history.len() + write.outcome.as_ref().map_or(0, Vec::len)
    }

    async fn run(&self, connection: &mut PgConnection, rows: &[Write]) -> sqlx::Result<Vec<bool>> {
        // Rows are locked in order of id, so that two batches cannot deadlock. The maps also drop repeats,
        // which the statement cannot take: a job's second write counts as not made.
        let sorted = BTreeMap::from_iter(rows.iter().rev().map(|write| (write.id, write)));
        let entries =
            BTreeMap::from_iter(rows.iter().flat_map(|write| &write.entries).map(|entry| (entry.id, entry)));
        let writes = || sorted.values();
        let mut claims = Vec::from_iter(writes().filter_map(|&write| Some((write, write.claim.as_ref()?))));
        claims.sort_by_key(|(write, claim)| (claim.identity, write.tenant));
        let bounds = claims.iter().scan(0, |end, (_, claim)| {
            *end += claim.likenesses.len() as i32;
            Some(*end)
        });

        let has_events = writes().any(|write| !write.deliveries.is_empty());
        let mut query = sqlx::query_scalar(if has_events {
            "SELECT queue_deliveries(write_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
                                                $18, $19, $20, $21, $22, $23, $24, $25, $26, $27), $28, $29, $30, $31, $32, $33, $34)"
        } else {
            "SELECT write_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
                               $18, $19, $20, $21, $22, $23, $24, $25, $26, $27)"
        })
        .bind(Vec::from_iter(writes().map(|write| write.id)))
        .bind(Vec::from_iter(writes().map(|write| write.read_fence)))
        .bind(Vec::from_iter(writes().map(|write| write.fence)))
        .bind(Vec::from_iter(writes().map(|write| write.due_at)))
        .bind(Vec::from_iter(writes().map(|write| write.finished_at)))
        .bind(Vec::from_iter(writes().map(|write| write.lane_priority)))
        .bind(Vec::from_iter(writes().map(|write| write.state)))
        .bind(Vec::from_iter(writes().map(|write| write.step)))
        .bind(Vec::from_iter(writes().map(|write| write.holder)))
        .bind(Vec::from_iter(writes().map(|write| write.error_code)))
        .bind(Vec::from_iter(writes().map(|write| &write.history[..])))
        .bind(Vec::from_iter(writes().map(|write| write.outcome.as_deref())))
        .bind(Vec::from_iter(writes().map(|write| write.purge)))
        .bind(Vec::from_iter(writes().map(|write| write.release)))
        .bind(Vec::from_iter(claims.iter().map(|(write, _)| write.id)))
        .bind(Vec::from_iter(claims.iter().map(|(write, _)| write.tenant)))
        .bind(Vec::from_iter(claims.iter().map(|(_, claim)| claim.identity)))
        .bind(Vec::from_iter(claims.iter().map(|(_, claim)| claim.known)))
        .bind(Vec::from_iter([0].into_iter().chain(bounds)))
        .bind(Vec::from_iter(claims.iter().flat_map(|(_, claim)| &claim.likenesses)))
        .bind(Vec::from_iter(entries.keys()))
        .bind(Vec::from_iter(entries.values().map(|entry| entry.tenant)))
        .bind(Vec::from_iter(entries.values().map(|entry| entry.identity)))
        .bind(Vec::from_iter(entries.values().map(|entry| entry.sent_at)))
        .bind(Vec::from_iter(entries.values().map(|entry| &entry.receipt[..])))
        .bind(Vec::from_iter(entries.values().map(|entry| entry.alias)))
        .bind(Vec::from_iter(entries.values().map(|entry| entry.job)));
        if has_events {
            let caused = rows.iter().flat_map(|write| write.deliveries.iter().map(|row| (write.fence, row)));
            query = deliveries::bind(query, caused);
        }
        let written: Vec<i64> = query.fetch_one(connection).await?;
        Ok(rows.iter().map(|write| written.contains(&write.fence)).collect())
    }
}

impl Store {
    /// Stores the moves made on `job` since it was read.
    ///
    /// `fence` is the job's next fence, drawn at random. After an error the write may or may not
    /// have happened: repeating it with the same `fence` tells which.
    ///
    /// `deliveries` are queued in the same statement. The list is emptied if this call did not queue them,
    /// as when an earlier try of the same write had succeeded.
    pub async fn write(
        &self,
        job: &mut Job,
        fence: i64,
        register: RegisterWrite<'_>,
        deliveries: &mut Vec<Delivery>,
    ) -> Result<Written> {
        let mut write = Write {
            claim: register.claim.cloned(),
            entries: register.entries.to_vec(),
            deliveries: self.seal_deliveries(deliveries),
            ..self.write_of(job, fence)
        };
        loop {
            let was_made;
            (write, was_made) = self.writes.run(write).await;
            if was_made? {
                break;
            }
            match self.fence(job.id()).await? {
                Some(stored) if stored == fence => break deliveries.clear(),
                Some(stored) if stored == job.fence() && register.claim.is_some() => {
                    return Ok(Written::Blocked);
                }
                // Its batch held another write of the same job, which was not made either.
                Some(stored) if stored == job.fence() => {}
                _ => return Ok(Written::Fenced),
            }
        }
        job.note_stored(fence);
        Ok(Written::Applied)
    }

    pub(super) fn write_of(&self, job: &Job, fence: i64) -> Write {
        let state = job.state();
        Write {
            id: job.id(),
            read_fence: job.fence(),
            fence,
            due_at: job.due_at(),
            finished_at: job.history().time_of(job.revision()).filter(|_| state.is_final()),
            lane_priority: job.lane_priority() as i16,
            state: state as i16,
            step: job.payload_step() as i16,
            holder: job.holder(),
            error_code: match state {
                State::Cancelled => Some(CANCELLED),
                _ => job.failure().map(|failure| failure.code().name()),
            },
            tenant: self.cached_settings().surviving_tenant(job.tenant()),
            release: job.released_identity(),
            claim: None,
            entries: Vec::new(),
            history: job.history().encode_to_vec(),
            outcome: self.seal_outcome(job),
            purge: job.is_done_with_payload(),
            deliveries: Vec::new(),
        }
    }
}
