//! Three replicas, each of which comes back on its own ports.

use std::time::Duration;

use opco_relay::devstack::{free_port, new_key};

use super::opcos::{self, LAG, OPCOS};
use super::sentinel::{MASTER, RedisPair};
use crate::support::*;

pub const REPLICAS: usize = 3;
pub const ALL_TENANTS_TOKEN: &str = "token-for-all-tenants-0123456789";
pub const LEASE: Duration = Duration::from_secs(2);
pub const SETTLE: Duration = Duration::from_secs(1);

pub struct Fleet {
    pub redis: RedisPair,
    pub app: App,
    /// The gRPC and HTTP ports of each replica.
    ports: [[u16; 2]; REPLICAS],
    /// Where each running replica is in `app.replicas`, which also keeps the stopped ones.
    running: [usize; REPLICAS],
    keys: String,
}

impl Fleet {
    pub async fn start() -> Self {
        let setup = Setup::new()
            .opcos(OPCOS)
            .replicas(0)
            .private_postgres()
            .set("webhooks.allow_private_targets", true)
            .set("all_tenants_token", ALL_TENANTS_TOKEN)
            .set("jobs.lease", format!("{LEASE:?}"))
            .set("jobs.settle", format!("{SETTLE:?}"))
            .set("jobs.absent_after", format!("{:?}", LAG * 2))
            .set("jobs.retention", "8s")
            .set("jobs.deca_poll", "1s")
            .set_opcos("concurrency", 6)
            .set_opcos("timeout", "3s");
        let app = setup.start().await;
        opcos::configure(&app.sim);
        let mut fleet = Self {
            redis: RedisPair::start(app.folder()).await,
            app,
            ports: [(); REPLICAS].map(|()| [(); 2].map(|()| free_port().unwrap())),
            running: [0; REPLICAS],
            keys: ENCRYPTION_KEY.into(),
        };
        for index in 0..REPLICAS {
            fleet.start_replica(index).await;
        }
        fleet
    }

    pub fn replicas(&self) -> [&Replica; REPLICAS] {
        self.running.map(|index| &self.app.replicas[index])
    }

    pub fn replica(&mut self, index: usize) -> &mut Replica {
        &mut self.app.replicas[self.running[index]]
    }

    async fn start_replica(&mut self, index: usize) {
        let [grpc, http] = self.ports[index].map(|port| format!("127.0.0.1:{port}"));
        let configure = |setup: Setup| {
            (setup.set("grpc_listen", grpc).set("http_listen", http))
                .set("redis_sentinel.master", MASTER)
                .set("redis_sentinel.urls", [&self.redis.sentinel_url])
                .env(KEYS_VARIABLE, &self.keys)
        };
        self.running[index] = self.app.add_replica_with(configure).await;
    }

    pub async fn restart(&mut self, index: usize, signal: Signal) {
        let status = self.replica(index).stop(signal).await;
        assert!(signal == Signal::SIGKILL || status.success(), "{}", self.replica(index).process.log_tail());
        self.start_replica(index).await;
    }

    pub async fn rolling_restart(&mut self) {
        for index in 0..REPLICAS {
            self.restart(index, Signal::SIGTERM).await;
        }
    }

    pub async fn rotate_key(&mut self) {
        let new = new_key();
        self.keys = format!("{new},{}", self.keys);
        self.rolling_restart().await;
        let (status, output) = self.app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &self.keys)).await;
        assert!(status.success() && !output.contains("no key"), "{output}");
        self.keys = new;
        self.rolling_restart().await;
    }

    pub async fn wait_until_healthy(&self) {
        for replica in self.replicas() {
            let url = format!("{}/health", replica.url("http"));
            until("a replica to be healthy", async || http().get(&url).reply().await.status == 200).await;
        }
    }
}
