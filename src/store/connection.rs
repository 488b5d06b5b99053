//! Connections to PostgreSQL.

use std::{io, time::Duration};

use anyhow::{Context, ensure};
use sqlx::{ConnectOptions, PgConnection, postgres::PgConnectOptions};
use url::Url;

use super::CONNECT_TIMEOUT;
use crate::secret::Secret;

/// The query parameters that sqlx reads in a URL. It would ignore any other, and log its value.
const PARAMETERS: &str = "sslmode ssl-mode sslrootcert ssl-root-cert ssl-ca sslcert ssl-cert sslkey ssl-key \
    statement-cache-capacity host hostaddr port dbname user password application_name options";

pub async fn connect(url: &Secret) -> anyhow::Result<(PgConnectOptions, PgConnection)> {
    let not_a_url = "database_url is not a PostgreSQL URL";
    let url = Url::parse(url.expose().trim()).context(not_a_url)?;
    for (name, _) in url.query_pairs() {
        let is_known = PARAMETERS.split(' ').any(|known| known == name) || name.starts_with("options[");
        ensure!(is_known, "database_url: the parameter {name:?} is not supported. These are: {PARAMETERS}");
    }
    let options = PgConnectOptions::from_url(&url)
        .context(not_a_url)?
        .application_name("opco-relay")
        // PgBouncer refuses this start-up parameter, and nothing here reads floats as text.
        .extra_float_digits(None)
        .disable_statement_logging();
    let unreachable = || format!("cannot reach PostgreSQL at {}:{}", options.get_host(), options.get_port());
    let connection = within(5 * CONNECT_TIMEOUT, options.connect()).await.with_context(unreachable)?;
    Ok((options, connection))
}

/// A connection held by one hot loop, since each pool checkout costs a round trip.
pub struct DedicatedConnection {
    options: PgConnectOptions,
    connection: Option<PgConnection>,
}

impl DedicatedConnection {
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
