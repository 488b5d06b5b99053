//! Connections to one Redis, or to whichever server Sentinel says is the master.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use deadpool_redis::{
    Runtime,
    redis::{self, ConnectionAddr, FromRedisValue, IntoConnectionInfo, aio::MultiplexedConnection},
    sentinel,
};
use serde::Deserialize;

use crate::secret::Secret;

/// The timeout for connecting (through each Sentinel, if any) and for each reply.
pub const TIMEOUT: Duration = Duration::from_secs(2);
const POOLED_CONNECTIONS: usize = 4;

/// The `[redis_sentinel]` settings. `redis_url` then gives only the master's password, database
/// number and use of TLS.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sentinel {
    pub master: String,
    pub urls: Vec<Secret>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("Redis: {message}")]
pub struct RedisError {
    message: String,
    pub(super) timed_out: bool,
}

impl From<redis::RedisError> for RedisError {
    fn from(error: redis::RedisError) -> Self {
        Self { message: error.to_string(), timed_out: error.is_timeout() }
    }
}

impl From<deadpool_redis::PoolError> for RedisError {
    fn from(error: deadpool_redis::PoolError) -> Self {
        match error {
            deadpool_redis::PoolError::Backend(error) => error.into(),
            other => Self { message: other.to_string(), timed_out: true },
        }
    }
}

#[derive(Clone)]
pub enum Redis {
    Direct(deadpool_redis::Pool),
    Sentinel(Arc<Sentinels>),
}

/// A pool for each Sentinel. With one pool for all, every new connection would wait for an unresponsive
/// first Sentinel, and under a lock.
pub struct Sentinels {
    pools: Vec<sentinel::Pool>,
    last_to_answer: AtomicUsize,
}

impl Sentinels {
    async fn get(&self) -> Result<sentinel::Connection, sentinel::PoolError> {
        let (first, count) = (self.last_to_answer.load(Ordering::Relaxed), self.pools.len());
        let mut connection = Err(sentinel::PoolError::Closed);
        for index in (first..count).chain(0..first) {
            connection = self.pools[index].get().await;
            if connection.is_ok() {
                self.last_to_answer.store(index, Ordering::Relaxed);
                break;
            }
        }
        connection
    }
}

impl Redis {
    /// Makes no connection.
    pub fn new(url: &Secret, sentinel: Option<&Sentinel>) -> anyhow::Result<Self> {
        let server = url.expose().trim().into_connection_info().context("redis_url is not a Redis URL")?;
        let timeout = Some(TIMEOUT);
        let pool = deadpool_redis::PoolConfig {
            timeouts: deadpool_redis::Timeouts { wait: timeout, create: timeout, recycle: timeout },
            ..deadpool_redis::PoolConfig::new(POOLED_CONNECTIONS)
        };
        let Some(Sentinel { master, urls }) = sentinel else {
            let builder = deadpool_redis::Pool::builder(deadpool_redis::Manager::new(server)?);
            return Ok(Self::Direct(builder.config(pool).runtime(Runtime::Tokio1).build()?));
        };
        let node = sentinel::SentinelNodeConnectionInfo {
            tls_mode: matches!(server.addr(), ConnectionAddr::TcpTls { .. })
                .then_some(sentinel::TlsMode::Secure),
            redis_connection_info: Some(server.redis_settings().clone().into()),
        };
        ensure!(!urls.is_empty(), "redis_sentinel.urls: must name at least one Sentinel");
        let pool_of = |url: &Secret| {
            let (url, role) = (vec![url.expose().trim()], sentinel::SentinelServerType::Master);
            let manager = sentinel::Manager::new(url, master.clone(), Some(node.clone()), role)
                .context("redis_sentinel.urls must be Redis URLs")?;
            Ok(sentinel::Pool::builder(manager).config(pool).runtime(Runtime::Tokio1).build()?)
        };
        let pools = urls.iter().map(pool_of).collect::<anyhow::Result<_>>()?;
        Ok(Self::Sentinel(Sentinels { pools, last_to_answer: AtomicUsize::new(0) }.into()))
    }

    pub async fn ping(&self) -> Result<(), RedisError> {
        self.query(redis::pipe().cmd("PING").ignore()).await
    }

    /// A dedicated connection for one loop, since each pool checkout costs a round trip.
    pub(super) async fn dedicated_connection(&self) -> Result<MultiplexedConnection, RedisError> {
        let mut connection = match self {
            Self::Direct(pool) => deadpool_redis::Connection::take(pool.get().await?),
            Self::Sentinel(sentinels) => sentinel::Connection::take(sentinels.get().await?),
        };
        connection.set_response_timeout(TIMEOUT);
        Ok(connection)
    }

    pub(super) async fn query<T: FromRedisValue>(&self, commands: &redis::Pipeline) -> Result<T, RedisError> {
        let reply = match self {
            Self::Direct(pool) => ask(&mut *pool.get().await?, commands).await,
            Self::Sentinel(sentinels) => ask(&mut *sentinels.get().await?, commands).await,
        };
        if reply.is_err() {
            // A demoted master still passes the pool's PING check, so all pooled connections are dropped.
            match self {
                Self::Direct(pool) => drop(pool.retain(|_, _| false)),
                Self::Sentinel(sentinels) => {
                    sentinels.pools.iter().for_each(|pool| drop(pool.retain(|_, _| false)))
                }
            }
        }
        reply
    }
}

async fn ask<T: FromRedisValue>(
    connection: &mut MultiplexedConnection,
    commands: &redis::Pipeline,
) -> Result<T, RedisError> {
    connection.set_response_timeout(TIMEOUT);
    Ok(commands.query_async(connection).await?)
}
