//! A transaction, for the rare changes that take more than one statement: a sync's read, a page of a
//! listing, a recovered call, a restarted job.

use sqlx::PgTransaction;
use tokio::sync::SemaphorePermit;

use super::{Delivery, Result, Store, Written, batcher::Statement, write::WriteJobs};
use crate::job::Job;

/// Transactions wait for each other's locks, so they must not take all the pooled connections.
pub const TRANSACTIONS_AT_ONCE: usize = 2;

/// Rolls back if it is dropped before `commit`.
pub struct Transaction<'a> {
    pub(super) store: &'a Store,
    pub(super) transaction: PgTransaction<'static>,
    _permit: SemaphorePermit<'a>,
}

impl Store {
    pub async fn begin(&self) -> Result<Transaction<'_>> {
        let permit = self.transactions.acquire().await.expect("it is never closed");
        // The timeout keeps a frozen replica from holding locks. Sequential scans are off because a first
        // sync fills tables that the planner's statistics still show as empty.
        let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15s';
                     SET LOCAL enable_seqscan = off; SET LOCAL jit = off";
        Ok(Transaction { store: self, transaction: self.pool.begin_with(begin).await?, _permit: permit })
    }
}

impl Transaction<'_> {
    /// Writes the moves made on `job`, under its fence.
    pub async fn write(&mut self, job: &Job) -> Result<Written> {
        let write = self.store.write_of(job, rand::random());
        let written = WriteJobs.run(&mut self.transaction, &[write]).await?;
        Ok(if written[0] { Written::Applied } else { Written::Fenced })
    }

    pub async fn commit(mut self, deliveries: &[Delivery]) -> Result<()> {
        self.store.queue_deliveries_in(&mut *self.transaction, deliveries).await?;
        Ok(self.transaction.commit().await?)
    }
}
