//! A connection held by one hot loop, since each pool checkout costs a round trip.

use std::{io, time::Duration};

use sqlx::{ConnectOptions, PgConnection, postgres::PgConnectOptions};

use super::CONNECT_TIMEOUT;

pub struct Link {
    options: PgConnectOptions,
    connection: Option<PgConnection>,
}

impl Link {
    pub fn new(options: PgConnectOptions) -> Self {
        Self { options, connection: None }
    }

    /// The caller gives the connection back with `keep` only if all went well, so one that
    /// failed or was abandoned in mid-statement is never used again.
    pub async fn take(&mut self) -> sqlx::Result<PgConnection> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => within(CONNECT_TIMEOUT, self.options.connect()).await,
        }
    }

    pub fn keep(&mut self, connection: PgConnection) {
        self.connection = Some(connection);
    }

    pub fn close(&mut self) {
        self.connection = None;
    }

    pub fn is_open(&self) -> bool {
        self.connection.is_some()
    }
}

/// sqlx has no timeout of its own, and a silent network would hang a loop for good.
pub async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}
