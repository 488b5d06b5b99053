//! Deliveries as their tenant sees them, until retention deletes them.

use std::time::Duration;

use chrono::DateTime;
use uuid::Uuid;

use super::{Result, Store, sealed::DELIVERY_BODY};
use crate::job::{Event, Time, TryOutcome};

const RANDOM_BITS: u32 = 40;
const TIME_MASK: u128 = (1 << 56) - 1;
const HOOK_MASK: u128 = !0 << 96;
/// Keeps a page under the 4 MiB that a gRPC client accepts by default.
pub const MAX_PAGE_BYTES: i64 = 3 << 20;
/// Keeps each statement of a large redelivery short.
const ROWS_PER_UPDATE: i64 = 2_000;

/// A delivery's id: 32 bits of the hook's id, 56 of microseconds and 40 at random. So a hook's deliveries
/// are one range of ids, in order of time.
pub(super) fn delivery_id(hook: Uuid, at: Time, random: u64) -> Uuid {
    let time = (at.timestamp_micros().max(0) as u128 & TIME_MASK) << RANDOM_BITS;
    Uuid::from_u128(hook.as_u128() & HOOK_MASK | time | u128::from(random >> (64 - RANDOM_BITS)))
}

pub(super) fn first_id(hook: Uuid) -> Uuid {
    Uuid::from_u128(hook.as_u128() & HOOK_MASK)
}

pub(super) fn last_id(hook: Uuid) -> Uuid {
    Uuid::from_u128(hook.as_u128() | !HOOK_MASK)
}

/// The API's enum has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum DeliveryState {
    Pending = 1,
    Delivered = 2,
    Failed = 3,
}

#[derive(sqlx::FromRow)]
pub struct LoggedDelivery {
    pub id: Uuid,
    pub hook: Uuid,
    pub due_at: Option<Time>,
    pub tried_at: Option<Time>,
    event: i16,
    pub tries: i16,
    answer: Option<i16>,
    /// None if the body would make the page too large, and empty if it cannot be decrypted.
    pub body: Option<Vec<u8>>,
}

impl LoggedDelivery {
    pub fn created_at(&self) -> Time {
        let micros = self.id.as_u128() >> RANDOM_BITS & TIME_MASK;
        DateTime::from_timestamp_micros(micros as i64).unwrap_or_default()
    }

    pub fn event(&self) -> Event {
        i32::from(self.event).try_into().unwrap_or_default()
    }

    pub fn answer(&self) -> Option<TryOutcome> {
        self.answer.map(TryOutcome)
    }

    pub fn state(&self) -> DeliveryState {
        match self.due_at {
            Some(_) => DeliveryState::Pending,
            None if self.answer().is_some_and(TryOutcome::is_success) => DeliveryState::Delivered,
            None => DeliveryState::Failed,
        }
    }
}

impl Store {
    /// A page of a hook's deliveries, newest first, starting at the id `newest`.
    pub async fn deliveries(
        &self,
        hook: Uuid,
        state: Option<DeliveryState>,
        newest: Option<Uuid>,
        limit: usize,
    ) -> Result<Vec<LoggedDelivery>> {
        let page = sqlx::query_as(
            "SELECT id, hook, due_at, tried_at, event, tries, answer,
                    CASE WHEN sum(octet_length(body)) OVER (ORDER BY id DESC) <= $6 THEN body END AS body
             FROM (SELECT * FROM deliveries WHERE id BETWEEN $1 AND $2 AND hook = $3
                   AND ($4::integer IS NULL OR $4 = delivery_state(due_at, answer))
                   ORDER BY id DESC LIMIT $5) page
             ORDER BY id DESC",
        );
        let mut page: Vec<LoggedDelivery> = page
            .bind(first_id(hook))
            .bind(newest.unwrap_or(Uuid::max()).min(last_id(hook)))
            .bind(hook)
            .bind(state.map(i32::from))
            .bind(limit as i64)
            .bind(MAX_PAGE_BYTES)
            .fetch_all(&self.pool)
            .await?;
        for LoggedDelivery { id, body, .. } in &mut page {
            let open = |sealed| self.ring.open(DELIVERY_BODY.at(*id, 0), sealed).unwrap_or_default().into();
            *body = body.take().map(open);
        }
        Ok(page)
    }

    /// Makes a delivery due now, and resets its count of tries.
    pub async fn redeliver(&self, hook: Uuid, id: Uuid) -> Result<()> {
        sqlx::query("UPDATE deliveries SET due_at = $3, tries = 0 WHERE id = $1 AND hook = $2")
            .bind(id)
            .bind(hook)
            .bind(self.now())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Does as [`Self::redeliver`] does for the hook's deliveries since a time, and returns how many. One that
    /// is locked is skipped, since a sender has it.
    pub async fn redeliver_since(
        &self,
        hook: Uuid,
        since: Time,
        state: Option<DeliveryState>,
    ) -> Result<u64> {
        let now = self.now();
        let (mut first, mut count) = (delivery_id(hook, since.min(now), 0), 0);
        loop {
            let restart = sqlx::query_as(
                "WITH page AS (SELECT id FROM deliveries WHERE id BETWEEN $1 AND $2 ORDER BY id LIMIT $6),
                 restarted AS (
                     UPDATE deliveries SET due_at = $5, tries = 0 WHERE id = ANY (ARRAY(
                         SELECT id FROM deliveries WHERE id = ANY (ARRAY(TABLE page)) AND hook = $3
                         AND ($4::integer IS NULL OR $4 = delivery_state(due_at, answer)) FOR UPDATE SKIP LOCKED))
                     RETURNING id
                 )
                 SELECT id, (SELECT count(*) FROM restarted) FROM page ORDER BY id DESC LIMIT 1",
            )
            .bind(first)
            .bind(delivery_id(hook, now, 0))
            .bind(hook)
            .bind(state.map(i32::from))
            .bind(now)
            .bind(ROWS_PER_UPDATE);
            let page: Option<(Uuid, i64)> = restart.fetch_optional(&self.pool).await?;
            let Some((last, restarted)) = page else { return Ok(count) };
            (first, count) = (Uuid::from_u128(last.as_u128() + 1), count + restarted as u64);
        }
    }

    /// Makes the hook's deliveries that wait for a retry due now, and resets their counts of tries.
    pub async fn restart_retries(&self, hook: Uuid) -> Result<()> {
        let now = self.now();
        loop {
            let restart = sqlx::query(
                "UPDATE deliveries SET due_at = $2, tries = 0 WHERE id = ANY (ARRAY(
                     SELECT id FROM deliveries WHERE hook = $1 AND due_at > $2 AND tried_at < $2
                     LIMIT $3 FOR UPDATE SKIP LOCKED))",
            );
            let restarted = restart.bind(hook).bind(now).bind(ROWS_PER_UPDATE).execute(&self.pool).await?;
            if restarted.rows_affected() < ROWS_PER_UPDATE as u64 {
                return Ok(());
            }
        }
    }

    /// Deletes a batch of what is older than `retention`, or was left by a deleted hook or feed. Returns how
    /// many rows, which is less than `limit` once there are no more.
    ///
    /// A pending delivery stays, unless its hook is disabled. A failed one counts from its last try, so that
    /// it can be redelivered however short `retention` is.
    pub async fn delete_expired_deliveries(&self, retention: Duration, limit: i64) -> Result<u64> {
        let hooks = "SELECT id, deleted_at IS NOT NULL, is_disabled FROM webhooks WHERE NOT is_feed OR deleted_at IS NOT NULL";
        let hooks: Vec<(Uuid, bool, bool)> = sqlx::query_as(hooks).fetch_all(&self.pool).await?;
        let cutoff = self.now() - retention;
        let last =
            |&(hook, is_gone, _): &_| if is_gone { last_id(hook) } else { delivery_id(hook, cutoff, 0) };
        let delete = sqlx::query(
            "DELETE FROM deliveries WHERE id = ANY (ARRAY(
                 SELECT old.id FROM unnest($1::uuid[], $2::uuid[], $3::uuid[], $4::boolean[]) h (id, low, high, is_off),
                 LATERAL (SELECT id FROM deliveries WHERE id BETWEEN h.low AND h.high AND hook = h.id
                          AND (h.is_off OR due_at IS NULL AND (answer / 100 = 2 OR tried_at < $6))
                          ORDER BY id LIMIT $5 FOR UPDATE SKIP LOCKED) old
                 LIMIT $5))",
        )
        .bind(Vec::from_iter(hooks.iter().map(|hook| hook.0)))
        .bind(Vec::from_iter(hooks.iter().map(|hook| first_id(hook.0))))
        .bind(Vec::from_iter(hooks.iter().map(last)))
        .bind(Vec::from_iter(hooks.iter().map(|&(_, is_gone, is_disabled)| is_gone || is_disabled)))
        .bind(limit)
        .bind(cutoff);
        let deleted = delete.execute(&self.pool).await?.rows_affected();
        if deleted < limit as u64 {
            // A deleted hook's row stays an hour, since a write that began earlier may still add a
            // delivery.
            sqlx::query("DELETE FROM webhooks WHERE deleted_at < now() - interval '1 hour'")
                .execute(&self.pool)
                .await?;
        }
        Ok(deleted + self.trim_feeds(retention, limit).await?)
    }
}
