//! Group commit: one statement for whatever is waiting. There is no timer, so a lone job waits
//! for nothing, and batches grow by themselves under load.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    Result, StoreError,
    connection::{DedicatedConnection, within},
};

const MAX_ROWS: usize = 512;
/// A batch takes no more rows once it has this many bytes. A single row may be larger.
const MAX_BYTES: usize = 1 << 20;
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
/// An idle connection is closed after this, since firewalls drop such connections silently.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

/// SQL that handles many rows at once. It must be safe to run twice, since it is repeated when its
/// connection breaks.
pub trait Statement: Send + Sync + 'static {
    type Row: Send + Sync;
    type Reply: Send;

    fn bytes(row: &Self::Row) -> usize;

    /// One reply for each row, in order.
    fn run(
        &self,
        connection: &mut PgConnection,
        rows: &[Self::Row],
    ) -> impl Future<Output = sqlx::Result<Vec<Self::Reply>>> + Send;
}

type Answer<S> = (<S as Statement>::Row, Result<<S as Statement>::Reply>);
type Waiting<S> = (<S as Statement>::Row, oneshot::Sender<Answer<S>>);

/// Collects the rows of concurrent callers, and runs one statement for all of them.
pub struct Batcher<S: Statement>(mpsc::UnboundedSender<Waiting<S>>);

impl<S: Statement> Batcher<S> {
    /// Spawns the task that runs the batches, until the batcher is dropped. The queue needs no bound of its
    /// own, since each caller waits for its reply.
    pub fn start(statement: S, connection: DedicatedConnection) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(serve(statement, connection, receiver));
        Self(sender)
    }

    /// Runs `row` in the next batch. The row comes back with its reply, so that it can be reused without a
    /// copy.
    pub async fn run(&self, row: S::Row) -> Answer<S> {
        let (reply, answer) = oneshot::channel();
        self.0.send((row, reply)).ok();
        match answer.await {
            Ok(answer) => answer,
            // Only a runtime that is shutting down drops the task.
            Err(_) => std::future::pending().await,
        }
    }
}

async fn serve<S: Statement>(
    statement: S,
    mut connection: DedicatedConnection,
    mut queue: mpsc::UnboundedReceiver<Waiting<S>>,
) {
    let (mut rows, mut callers) = (Vec::new(), Vec::new());
    loop {
        let mut next = match timeout(IDLE_TIMEOUT, queue.recv()).await {
            Ok(None) => return,
            Ok(first) => first,
            Err(_) => {
                connection.close();
                continue;
            }
        };
        // Lets the tasks that are ready to run add their rows first.
        tokio::task::yield_now().await;
        let mut bytes = 0;
        while let Some((row, caller)) = next {
            bytes += S::bytes(&row);
            rows.push(row);
            callers.push(caller);
            next = if rows.len() < MAX_ROWS && bytes < MAX_BYTES { queue.try_recv().ok() } else { None };
        }

        let shrink = bytes > 4 * MAX_BYTES;
        let replies = match run(&statement, &mut connection, &rows, shrink).await {
            Ok(replies) => replies.into_iter().map(Ok).collect(),
            Err(error) if error.is_about_the_data() => {
                // Each row is retried alone, so that one invalid row does not fail the others.
                let mut replies = Vec::new();
                for row in rows.chunks(1) {
                    replies.push(
                        run(&statement, &mut connection, row, shrink).await.map(|mut one| one.remove(0)),
                    );
                }
                replies
            }
            Err(error) => rows.iter().map(|_| Err(error.clone())).collect::<Vec<_>>(),
        };
        for ((row, caller), reply) in rows.drain(..).zip(callers.drain(..)).zip(replies) {
            caller.send((row, reply)).ok();
        }
    }
}

async fn run<S: Statement>(
    statement: &S,
    connection: &mut DedicatedConnection,
    rows: &[S::Row],
    shrink: bool,
) -> Result<Vec<S::Reply>, StoreError> {
    loop {
        let was_open = connection.is_open();
        let mut open = connection.take().await?;
        match within(STATEMENT_TIMEOUT, statement.run(&mut open, rows)).await {
            Ok(replies) => {
                if shrink {
                    open.shrink_buffers();
                }
                connection.keep(open);
                return Ok(replies);
            }
            Err(error) => {
                let error = StoreError::from(error);
                if error.is_about_the_data() {
                    connection.keep(open);
                    return Err(error);
                }
                // A reused connection may have died long ago: only a fresh one's failure proves an outage.
                if !was_open {
                    return Err(error);
                }
            }
        }
    }
}
