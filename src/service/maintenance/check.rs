//! Checks PostgreSQL and Redis for `opco-relay check`, and changes nothing.

use crate::{
    secret::{KeyRing, Secret},
    service::{StoreUrls, dispatch::Redis, store::Store},
};

pub struct StoreCheck<'a> {
    database_url: &'a Secret,
    redis: Redis,
}

impl<'a> StoreCheck<'a> {
    /// Fails if the Redis settings are not valid. Makes no connection.
    pub fn new(urls: StoreUrls<'a>) -> anyhow::Result<Self> {
        Ok(Self { database_url: urls.database, redis: Redis::new(urls.redis, urls.sentinel)? })
    }

    /// Returns the server's version, if it answers and `ring` has every sealing key in use.
    pub async fn postgres(&self, ring: Option<&KeyRing>) -> anyhow::Result<String> {
        Store::check(self.database_url, ring).await
    }

    pub async fn redis(&self) -> anyhow::Result<()> {
        Ok(self.redis.ping().await?)
    }
}
