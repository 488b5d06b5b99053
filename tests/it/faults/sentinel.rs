//! Two Redis servers, and a Sentinel that says which is the master.

use std::path::Path;

use deadpool_redis::redis::{self, FromRedisValue};
use opco_relay::devstack::{Process, Redis, free_port};

use crate::support::*;

pub const MASTER: &str = "relay";

pub struct RedisPair {
    servers: Vec<Redis>,
    pub sentinel_url: String,
    _sentinel: Process,
}

async fn ask<T: FromRedisValue>(url: &str, words: &[&str]) -> Option<T> {
    let mut connection = redis::Client::open(url).ok()?.get_multiplexed_async_connection().await.ok()?;
    redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await.ok()
}

async fn follow(follower: &Redis, master: &Redis) {
    let (url, port) = (follower.url(), master.port().to_string());
    let follows = async || {
        ask::<()>(&url, &["REPLICAOF", "127.0.0.1", &port]).await?;
        ask::<String>(&url, &["INFO", "replication"]).await?.contains("master_link_status:up").then_some(())
    };
    eventually("Redis to replicate", follows).await;
}

impl RedisPair {
    pub async fn start(folder: &Path) -> Self {
        let mut servers = Vec::new();
        for name in ["first", "second"] {
            let settings = [("repl-diskless-sync-delay", "0")];
            servers.push(Redis::start_with(&folder.join(name), &settings).await.unwrap());
        }
        follow(&servers[1], &servers[0]).await;

        let (port, config) = (free_port().unwrap(), folder.join("sentinel.conf"));
        let text = format!(
            "bind 127.0.0.1\nport {port}\nsentinel monitor {MASTER} 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds {MASTER} 2000\nsentinel failover-timeout {MASTER} 2000\n",
            servers[0].port()
        );
        std::fs::write(&config, text).unwrap();
        let sentinel =
            Process::spawn("redis-server", &config.with_extension("log"), Signal::SIGKILL, |command| {
                command.current_dir(folder).arg(&config).arg("--sentinel")
            });
        let mut sentinel = sentinel.unwrap();
        sentinel.logged(|line| line.contains("+slave")).await.unwrap();
        Self { servers, sentinel_url: format!("redis://127.0.0.1:{port}"), _sentinel: sentinel }
    }

    async fn master(&self) -> usize {
        let address =
            async || ask(&self.sentinel_url, &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER]).await;
        let (_, port): (String, u16) = eventually("Sentinel", address).await;
        self.servers.iter().position(|server| server.port() == port).unwrap()
    }

    pub async fn flush(&self) {
        eventually("a flush", async || {
            ask::<()>(&self.servers[self.master().await].url(), &["FLUSHALL"]).await
        })
        .await;
    }

    /// It comes back empty, or with the snapshot of some earlier moment.
    pub async fn restart_master(&mut self) {
        let master = self.master().await;
        self.servers[master].crash().await.unwrap();
        self.servers[master].restart().await.unwrap();
    }

    pub async fn fail_over(&mut self) {
        let old = self.master().await;
        follow(&self.servers[1 - old], &self.servers[old]).await;
        self.servers[old].crash().await.unwrap();
        until("the failover", async || self.master().await != old).await;
        self.servers[old].restart().await.unwrap();
        follow(&self.servers[old], &self.servers[1 - old]).await;
    }
}
