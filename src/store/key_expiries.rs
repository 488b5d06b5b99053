//! When the key of each poll was last checked for its end, and which warning its tenant has had.

use uuid::Uuid;

use super::{NextPoll, Result, Store, Transaction, sealed::SIREN};
use crate::{job::Job, secret::OpenError};

/// A poll whose key is to be checked now, with its CFA's sealed SIREN.
#[derive(sqlx::FromRow)]
pub struct ExpiryCheck {
    #[sqlx(flatten)]
    pub poll: NextPoll,
    siren: Vec<u8>,
}

impl Store {
    /// Takes one poll of `opcos` whose key has not been checked for a day. No replica gets it for another day,
    /// whatever comes of the check.
    pub async fn take_expiry_check(&self, opcos: &[&str]) -> Result<Option<ExpiryCheck>> {
        let take = sqlx::query_as(
            "UPDATE key_expiries e SET checked_at = now() FROM polls p
             WHERE p.id = e.id AND e.id = (
                 SELECT id FROM key_expiries JOIN polls USING (id)
                 WHERE opco = ANY ($1) AND siren IS NOT NULL AND suspended_at IS NULL
                 AND (checked_at IS NULL OR checked_at <= now() - interval '24 hours')
                 LIMIT 1 FOR UPDATE OF key_expiries SKIP LOCKED)
             RETURNING p.*, e.siren",
        );
        Ok(take.bind(opcos).fetch_optional(&self.pool).await?)
    }

    pub fn siren(&self, check: &ExpiryCheck) -> Result<String, OpenError> {
        let siren = self.ring.open(SIREN.at(check.poll.id, 0), check.siren.clone())?;
        Ok(str::from_utf8(&siren).map_err(|_| OpenError::Damaged)?.to_owned())
    }
}

impl Transaction<'_> {
    /// Keeps the SIREN of the CFA whose dossiers `sync` reads.
    pub async fn note_siren(&mut self, sync: &Job, siren: &str) -> Result<()> {
        let id = self.store.poll_id(sync.tenant(), sync.opco());
        sqlx::query(
            "INSERT INTO key_expiries (id, siren) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET siren = $2",
        )
        .bind(id)
        .bind(self.store.ring.seal(SIREN.at(id, 0), siren.as_bytes()))
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Stores the warning that the poll's key now calls for, and returns the one that it called for before.
    pub async fn swap_warning(&mut self, poll: Uuid, days: Option<i16>) -> Result<Option<i16>> {
        let swap = sqlx::query_scalar(
            "UPDATE key_expiries e SET warned_days = $2 FROM key_expiries old WHERE e.id = $1 AND old.id = $1
             RETURNING old.warned_days",
        );
        Ok(swap.bind(poll).bind(days).fetch_optional(&mut *self.transaction).await?.flatten())
    }
}
