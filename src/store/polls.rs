//! Polls: subscriptions to regular syncs. Each keeps its tenant's API key, sealed, until it is deleted.

use std::time::Duration;

use sqlx::PgConnection;
use uuid::Uuid;

use super::{Result, Store, Transaction, sealed::POLL_KEY};
use crate::{
    job::{Job, Time},
    secret::{OpenError, Secret},
};

#[derive(sqlx::FromRow)]
pub struct Poll {
    pub opco: String,
    pub interval_seconds: i64,
    pub next_at: Time,
    /// Since when the OPCO refuses the key.
    pub suspended_at: Option<Time>,
    pub last_sync: Option<Uuid>,
}

/// A poll as the scheduler needs it, with its sealed API key.
#[derive(sqlx::FromRow)]
pub struct NextPoll {
    pub id: Uuid,
    pub tenant: Uuid,
    pub opco: String,
    pub next_at: Time,
    api_key: Vec<u8>,
}

impl Store {
    pub(super) fn poll_id(&self, tenant: Uuid, opco: &str) -> Uuid {
        Uuid::from_bytes(self.fingerprinter.of(tenant, &[b"poll", opco.as_bytes()]))
    }

    fn seal_poll_key(&self, id: Uuid, api_key: &Secret) -> Vec<u8> {
        self.ring.seal(POLL_KEY.at(id, 0), api_key.expose().as_bytes())
    }

    /// Creates or changes a poll. One that is new or was suspended is due at once.
    pub async fn set_poll(
        &self,
        tenant: Uuid,
        opco: &str,
        interval: Duration,
        api_key: &Secret,
    ) -> Result<()> {
        let id = self.poll_id(tenant, opco);
        sqlx::query(
            "INSERT INTO polls VALUES ($1, $2, $3, $4, now(), NULL, $5)
             ON CONFLICT (id) DO UPDATE SET interval_seconds = $4, api_key = $5, suspended_at = NULL,
                 next_at = CASE WHEN polls.suspended_at IS NOT NULL THEN now()
                                ELSE least(polls.next_at, now() + $4 * interval '1 second') END",
        )
        .bind(id)
        .bind(tenant)
        .bind(opco)
        .bind(interval.as_secs() as i64)
        .bind(self.seal_poll_key(id, api_key))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub async fn poll(&self, tenant: Uuid, opco: &str) -> Result<Option<Poll>> {
        let poll = sqlx::query_as(
            "SELECT opco, interval_seconds, next_at, suspended_at, job_id AS last_sync
             FROM polls LEFT JOIN syncs USING (tenant, opco) WHERE id = $1",
        );
        Ok(poll.bind(self.poll_id(tenant, opco)).fetch_optional(&self.pool).await?)
    }

    /// Returns whether the poll existed.
    pub async fn delete_poll(&self, tenant: Uuid, opco: &str) -> Result<bool> {
        let delete = sqlx::query("DELETE FROM polls WHERE id = $1").bind(self.poll_id(tenant, opco));
        Ok(delete.execute(&self.pool).await?.rows_affected() > 0)
    }

    /// The polls of `opcos`, soonest first, whether or not they are due.
    pub async fn next_polls(&self, opcos: &[&str], limit: i64) -> Result<Vec<NextPoll>> {
        let next = sqlx::query_as("SELECT * FROM polls WHERE opco = ANY ($1) ORDER BY next_at LIMIT $2");
        Ok(next.bind(opcos).bind(limit).fetch_all(&self.pool).await?)
    }

    pub fn poll_key(&self, poll: &NextPoll) -> Result<Secret, OpenError> {
        let key = self.ring.open(POLL_KEY.at(poll.id, 0), poll.api_key.clone())?;
        Ok(str::from_utf8(&key).map_err(|_| OpenError::Damaged)?.into())
    }

    /// Schedules the poll's next sync, unless another replica already has.
    pub async fn advance_poll(&self, poll: &NextPoll) -> Result<()> {
        let advance = sqlx::query(
            "UPDATE polls SET next_at = now() + interval_seconds * interval '1 second' WHERE id = $1 AND next_at = $2",
        );
        advance.bind(poll.id).bind(poll.next_at).execute(&self.pool).await?;
        Ok(())
    }

    /// Gives the tenant's polls a new API key, and resumes those that were suspended.
    pub(super) async fn reseal_polls(&self, tenant: Uuid, api_key: &Secret) -> Result<()> {
        let ids = sqlx::query_scalar("SELECT id FROM polls WHERE tenant = $1").bind(tenant);
        for id in ids.fetch_all(&self.pool).await? {
            let reseal = sqlx::query(
                "UPDATE polls SET api_key = $2, suspended_at = NULL,
                     next_at = CASE WHEN suspended_at IS NULL THEN next_at ELSE now() END WHERE id = $1",
            );
            reseal.bind(id).bind(self.seal_poll_key(id, api_key)).execute(&self.pool).await?;
        }
        Ok(())
    }

    /// Gives the polls of `from`, and the warnings about their key, to `to`. Of two polls at one OPCO, the
    /// shorter interval is kept.
    pub(super) async fn move_polls(
        &self,
        connection: &mut PgConnection,
        from: Uuid,
        to: Uuid,
        api_key: &Secret,
    ) -> Result<()> {
        let polls = sqlx::query_as("SELECT id, opco FROM polls WHERE tenant = $1").bind(from);
        let polls: Vec<(Uuid, String)> = polls.fetch_all(&mut *connection).await?;
        for (old_id, opco) in polls {
            let id = self.poll_id(to, &opco);
            sqlx::query(
                "WITH moved AS (DELETE FROM polls WHERE id = $1 RETURNING *),
                 expiry AS (DELETE FROM key_expiries WHERE id = $1 RETURNING *),
                 warned AS (
                     INSERT INTO key_expiries SELECT $2, checked_at, warned_days FROM expiry
                     ON CONFLICT (id) DO UPDATE SET checked_at = excluded.checked_at, warned_days = excluded.warned_days
                 )
                 INSERT INTO polls AS kept SELECT $2, $3, opco, interval_seconds, next_at, suspended_at, $4 FROM moved
                 ON CONFLICT (id) DO UPDATE SET next_at = least(kept.next_at, excluded.next_at),
                     interval_seconds = least(kept.interval_seconds, excluded.interval_seconds)",
            )
            .bind(old_id)
            .bind(id)
            .bind(to)
            .bind(self.seal_poll_key(id, api_key))
            .execute(&mut *connection)
            .await?;
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// The OPCO refused the key of `sync`. The poll's next round waits as long as the key has been refused,
    /// up to an hour, so the gaps double.
    pub async fn suspend_poll(&mut self, sync: &Job) -> Result<()> {
        sqlx::query(
            "UPDATE polls SET suspended_at = coalesce(suspended_at, now()),
                 next_at = greatest(next_at, now() + least(now() - coalesce(suspended_at, now()), interval '1 hour'))
             WHERE id = $1",
        )
        .bind(self.store.poll_id(sync.tenant(), sync.opco()))
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// The OPCO took the key of `sync`, so a suspended poll goes back to its interval.
    pub async fn resume_poll(&mut self, sync: &Job) -> Result<()> {
        sqlx::query(
            "UPDATE polls SET suspended_at = NULL, next_at = least(next_at, now() + interval_seconds * interval '1 second')
             WHERE id = $1 AND suspended_at IS NOT NULL",
        )
        .bind(self.store.poll_id(sync.tenant(), sync.opco()))
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
