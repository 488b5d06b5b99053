//! Three replicas, each of which comes back on its own ports.

use std::time::Duration;

use opco_relay::devstack::{free_port, new_key};

use super::OPCOS;
use super::sentinel::{MASTER, Pair};
use crate::support::*;

pub const SEATS: usize = 3;
pub const LEASE: Duration = Duration::from_secs(2);
pub const SETTLE: Duration = Duration::from_secs(1);

pub struct Fleet {
    pub redis: Pair,
    pub app: App,
    /// For each seat, the gRPC and HTTP ports.
    ports: [[u16; 2]; SEATS],
    /// For each seat, an index into the app's replicas.
    seated: [usize; SEATS],
    keys: String,
}

impl Fleet {
    pub async fn start() -> Self {
        let setup = Setup::new()
            .opcos(OPCOS)
            .replicas(0)
            .private_postgres()
            .set("webhooks.allow_private_targets", true)
            .set("jobs.lease", format!("{LEASE:?}"))
            .set("jobs.settle", format!("{SETTLE:?}"))
            .set_opcos("concurrency", 6)
            .set_opcos("timeout", "3s");
        let app = setup.start().await;
        // Slow replies keep calls in flight for the faults to strike. The other calls meet later rules.
        app.sim.add_rule(Rule::writes().probability(0.3, 1).store_first().delay(Duration::from_millis(150)));
        app.sim.add_rule(Rule::writes().probability(0.2, 2).delay(Duration::from_millis(50)));
        let mut fleet = Self {
            redis: Pair::start(app.folder()).await,
            app,
            ports: [(); SEATS].map(|()| [(); 2].map(|()| free_port().unwrap())),
            seated: [0; SEATS],
            keys: ENCRYPTION_KEY.into(),
        };
        for seat in 0..SEATS {
            fleet.fill(seat).await;
        }
        fleet
    }

    pub fn replicas(&self) -> [&Replica; SEATS] {
        self.seated.map(|index| &self.app.replicas[index])
    }

    pub fn replica(&mut self, seat: usize) -> &mut Replica {
        &mut self.app.replicas[self.seated[seat]]
    }

    async fn fill(&mut self, seat: usize) {
        let [grpc, http] = self.ports[seat].map(|port| format!("127.0.0.1:{port}"));
        let seated = |setup: Setup| {
            (setup.set("grpc_listen", grpc).set("http_listen", http))
                .set("redis_sentinel.master", MASTER)
                .set("redis_sentinel.urls", [&self.redis.sentinel_url])
                .env(KEYS_VARIABLE, &self.keys)
        };
        self.seated[seat] = self.app.add_replica_with(seated).await;
    }

    pub async fn restart(&mut self, seat: usize, signal: Signal) {
        let status = self.replica(seat).stop(signal).await;
        assert!(signal == Signal::SIGKILL || status.success(), "{}", self.replica(seat).process.last_words());
        self.fill(seat).await;
    }

    pub async fn roll(&mut self) {
        for seat in 0..SEATS {
            self.restart(seat, Signal::SIGTERM).await;
        }
    }

    pub async fn rotate_key(&mut self) {
        let new = new_key();
        self.keys = format!("{new},{}", self.keys);
        self.roll().await;
        let (status, output) = self.app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &self.keys)).await;
        assert!(status.success() && !output.contains("no key"), "{output}");
        self.keys = new;
        self.roll().await;
    }

    pub async fn wait_until_healthy(&self) {
        for replica in self.replicas() {
            let url = format!("{}/health", replica.url("http"));
            until("a replica to be healthy", async || http().get(&url).reply().await.status == 200).await;
        }
    }
}
