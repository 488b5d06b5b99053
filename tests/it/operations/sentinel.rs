//! Redis with a standby, a password and Sentinel.

use std::net::{Ipv4Addr, TcpListener};

use deadpool_redis::redis;
use opco_relay::devstack::{Process, Redis, free_port};

use super::*;

const PASSWORD: &str = "password-of-both-servers";

/// `app.redis` is the first master.
struct Watched {
    app: App,
    standby: Redis,
    sentinel: Process,
    sentinel_url: String,
    /// Comes first in the list of Sentinels, and plays one whose machine is gone.
    _silent: TcpListener,
}

impl Watched {
    async fn start() -> Self {
        let mut app = Setup::new().replicas(0).start().await;
        for (name, value) in
            [("repl-diskless-sync-delay", "0"), ("masterauth", PASSWORD), ("requirepass", PASSWORD)]
        {
            app.redis_command::<()>(&["CONFIG", "SET", name, value]).await;
        }
        let master = format!("127.0.0.1 {}", app.redis.port());
        let settings = [("replicaof", master.as_str()), ("masterauth", PASSWORD), ("requirepass", PASSWORD)];
        let mut standby = Redis::start_with(&app.folder().join("standby"), &settings).await.unwrap();
        standby.process().logged(|line| line.contains("Finished with success")).await.unwrap();

        let (file, port) = (app.folder().join("sentinel.conf"), free_port().unwrap());
        let settings = format!(
            "bind 127.0.0.1\nport {port}\nsentinel monitor relay {master} 1\nsentinel auth-pass relay {PASSWORD}\n\
             sentinel down-after-milliseconds relay 2000\nsentinel failover-timeout relay 5000\n"
        );
        std::fs::write(&file, settings).unwrap();
        let sentinel = Process::spawn("redis-server", &file.with_extension("log"), Signal::SIGKILL, |run| {
            run.current_dir(app.folder()).arg(&file).arg("--sentinel")
        });
        let mut sentinel = sentinel.unwrap();
        sentinel.logged(|line| line.contains("+slave")).await.unwrap();

        let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let urls = [format!("redis://{}", silent.local_addr().unwrap()), format!("redis://127.0.0.1:{port}")];
        let redis_url = format!("redis://:{PASSWORD}@{}", silent.local_addr().unwrap());
        for _ in 0..2 {
            app.add_replica_with(|setup| {
                setup
                    .set("redis_url", &redis_url)
                    .set("redis_sentinel.master", "relay")
                    .set("redis_sentinel.urls", &urls)
            })
            .await;
        }
        let [_, sentinel_url] = urls;
        Self { app, standby, sentinel, sentinel_url, _silent: silent }
    }

    /// Each replica takes one more job, from a caller who tries again when told to.
    async fn expect_service_and_single_deliveries(&self, earlier_jobs: usize) {
        for replica in &self.app.replicas {
            let cfa = self.app.cfa().via(replica);
            let accepted = async || {
                let reply = cfa.posting(&Sample::dossier()).reply().await;
                assert!([202, 503].contains(&reply.status), "{reply:?}");
                reply.status == 202
            };
            until("a job to be accepted", accepted).await;
        }
        let jobs = earlier_jobs + self.app.replicas.len();
        expect_all_completed(&self.app, jobs as i64).await;
        assert_eq!(self.app.sim.writes().len(), jobs);
    }
}

async fn lose_the_master(signal: Signal) {
    let mut watched = Watched::start().await;
    let app = &mut watched.app;
    let held = app.sim.add_rule(Rule::writes().hold());
    submit_many(&app.cfa(), Kind::Dossier, 60).await;
    app.wait_for_writes(16).await;
    app.redis.process().signal(signal).unwrap();
    app.sim.release(held);
    watched.expect_service_and_single_deliveries(60).await;
}

#[tokio::test]
async fn every_job_arrives_once_when_the_master_dies() {
    lose_the_master(Signal::SIGKILL).await;
}

#[tokio::test]
async fn every_job_arrives_once_when_the_master_falls_silent() {
    lose_the_master(Signal::SIGSTOP).await;
}

#[tokio::test]
async fn replicas_leave_a_master_that_was_demoted() {
    let mut watched = Watched::start().await;
    watched.app.cfa().deliver(&Sample::dossier()).await;
    let mut connection = redis::Client::open(&*watched.sentinel_url).unwrap().get_connection().unwrap();
    let mut failover = redis::cmd("SENTINEL");
    failover.arg(&["FAILOVER", "relay"]);
    until("a failover to start", async || failover.exec(&mut connection).is_ok()).await;
    watched.sentinel.logged(|line| line.contains("+switch-master")).await.unwrap();
    watched.standby.process().logged(|line| line.contains("Synchronization with replica")).await.unwrap();
    watched.expect_service_and_single_deliveries(1).await;
}
