//! Three replicas in front of the simulator, and a caller that uses each in turn.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use opco_relay::simulator::{Call, Simulator};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;
use tokio::time::sleep;

use crate::Args;
use crate::callers::json_of;
use crate::load::STALL_TIMEOUT;
use crate::paperwork::Paperwork;
use crate::rig::{Engine, Lane, OPCO, Rig};

const REPLICAS: usize = 3;

#[derive(Clone, Copy)]
pub enum Rate {
    /// The relay's own: ten calls a second.
    Default,
    /// For setting up, and for counts that do not depend on the time that reads take.
    Unlimited,
}

pub struct Cluster<'a> {
    pub args: &'a Args,
    pub rig: Rig,
    pub sim: Simulator,
    pub http: reqwest::Client,
    replicas: Vec<SocketAddr>,
    requests: Cell<usize>,
    dossier: Paperwork,
    /// Counts down, away from the indexes that a load gives its jobs.
    next_dossier: Cell<usize>,
}

impl<'a> Cluster<'a> {
    /// No replica runs until [`Self::restart`].
    pub async fn new(args: &'a Args) -> Result<Self> {
        let mut rig = Rig::prepare(Engine::Relay, Lane::default()).await?;
        let sim = Simulator::start((Ipv4Addr::LOCALHOST, 0).into()).await?;
        rig.setup.opcos_url = sim.url();
        Ok(Self {
            args,
            rig,
            sim,
            http: reqwest::Client::builder().no_proxy().build()?,
            replicas: Vec::new(),
            requests: Cell::new(0),
            dossier: Paperwork::dossier(args.dossier.as_deref())?,
            next_dossier: Cell::new(50_000_000),
        })
    }

    /// Starts new replicas on the same stores. `jobs` overrides durations among the `[jobs]` settings.
    pub async fn restart(&mut self, rate: Rate, jobs: &[(&str, Duration)]) -> Result<()> {
        self.rig.setup.opco_settings = match rate {
            Rate::Default => String::new(),
            Rate::Unlimited => Lane { concurrency: 32, ..Lane::default() }.settings(),
        };
        let variable = |(name, value): &(&str, Duration)| {
            (format!("OPCO_RELAY_JOBS__{}", name.to_uppercase()), format!("{}ms", value.as_millis()))
        };
        self.rig.setup.environment = jobs.iter().map(variable).collect();
        self.replicas = self.rig.restart_replicas(self.args, REPLICAS).await?;
        Ok(())
    }

    /// `path` is below the OPCO's id, unless it starts with a slash.
    pub fn request(&self, method: Method, key: &str, path: &str) -> RequestBuilder {
        let replica = self.replicas[self.requests.replace(self.requests.get() + 1) % REPLICAS];
        let base = if path.starts_with('/') { String::new() } else { format!("/{OPCO}/") };
        self.http.request(method, format!("http://{replica}{base}{path}")).header("x-api-key", key)
    }

    pub async fn get(&self, key: &str, path: &str) -> Result<Value> {
        json_of(self.request(Method::GET, key, path)).await
    }

    /// Submits a dossier for a new apprentice under a new reference, and returns its job's id.
    pub async fn submit_dossier(&self, key: &str) -> Result<Value> {
        let index = self.next_dossier.replace(self.next_dossier.get() - 1);
        let request = self.request(Method::POST, key, &format!("dossiers?reference=contract-{index}"));
        let request = request.header("content-type", "application/json").body(self.dossier.of_job(index));
        Ok(json_of(request).await?["jobId"].take())
    }

    /// Waits until the job passes `test`. Fails if the job does.
    pub async fn job_once(&self, key: &str, id: &Value, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let path = format!("jobs/{}", id.as_str().unwrap_or_default());
        self.until("a job", async || {
            let job = self.get(key, &path).await?;
            ensure!(job["status"] != "failed", "a job failed: {job}");
            Ok(test(&job).then_some(job))
        })
        .await
    }

    pub async fn completed(&self, key: &str, id: &Value) -> Result<Value> {
        self.job_once(key, id, |job| job["status"] == "completed").await
    }

    /// Sets an hourly poll, which also has the replicas look at once for polls that are due.
    pub async fn set_poll(&self, key: &str) -> Result<()> {
        json_of(self.request(Method::PUT, key, "poll").json(&json!({ "interval": 3_600 }))).await.map(drop)
    }

    /// Waits for the end of the poll's sync after `last`, and returns its id.
    pub async fn next_round(&self, key: &str, last: &Value) -> Result<Value> {
        let started =
            async || Ok(Some(self.get(key, "poll").await?["lastJobId"].take()).filter(|id| id != last));
        let id = self.until("a poll's round", started).await?;
        self.completed(key, &id).await?;
        Ok(id)
    }

    pub async fn sql(&self, statements: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.rig.database().await?).await?;
        Ok(())
    }

    /// Every GET that has reached the OPCO since `time`, whatever it was for.
    pub fn reads_since(&self, time: DateTime<Utc>) -> Vec<Arc<Call>> {
        self.sim.calls(|call| call.method == "GET" && call.time >= time)
    }

    pub async fn until<T>(&self, what: &str, probe: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
        let start = Instant::now();
        loop {
            match probe().await? {
                Some(found) => return Ok(found),
                None if start.elapsed() > STALL_TIMEOUT => {
                    bail!("waited in vain for {what}; {}", self.rig.log_tail())
                }
                None => sleep((start.elapsed() / 10).max(Duration::from_millis(10))).await,
            }
        }
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.sim.stop();
    }
}
