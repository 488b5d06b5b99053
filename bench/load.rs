//! Submits jobs, and times them from submit to arrival at the stub.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};

use crate::callers::{Answer, Grpc, Rest};
use crate::paperwork::Paperwork;
use crate::rig::{OPCO, Rig};
use crate::stub::{Job, Ledger, marker};
use crate::{Args, Figures, figures, quantile};

/// How long a service may go without progress.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The jobs of one pass. A load with a duration also keeps no more than this waiting.
pub const JOBS: usize = 20_000;

#[derive(Clone)]
pub struct Load {
    pub paperwork: Arc<Paperwork>,
    pub opco: &'static str,
    pub jobs: usize,
    pub connections: usize,
    pub tenants: usize,
    /// The gRPC channels that the callers share. Without any, each has a REST connection.
    pub grpc_channels: usize,
    /// Whether each job's event must also reach a subscriber.
    pub awaits_events: bool,
    /// The pace of submits. With none, each connection submits again as soon as it has its answer.
    pub jobs_per_second: Option<f64>,
    /// Ends the load before `jobs` are sent.
    pub duration: Option<Duration>,
}

/// One run of a load: the index of its first job in the stub's ledger, and the ledger's counts at its
/// start.
#[derive(Clone, Copy)]
pub struct Pass {
    start: Instant,
    first: usize,
    arrived: usize,
    events: usize,
    refusals: usize,
}

impl Load {
    /// Dossiers over REST, as fast as they are taken.
    pub fn flat(args: &Args) -> Result<Self> {
        Ok(Self {
            paperwork: Paperwork::dossier(args.dossier.as_deref())?.into(),
            opco: OPCO,
            jobs: args.scaled(JOBS),
            connections: 64,
            tenants: 20,
            grpc_channels: 0,
            awaits_events: false,
            jobs_per_second: None,
            duration: None,
        })
    }

    pub async fn warm_up(&self, rig: &Rig) -> Result<()> {
        Self { jobs: self.jobs.div_ceil(10), ..self.clone() }.deliver(rig).await.map(drop)
    }

    pub async fn deliver(&self, rig: &Rig) -> Result<Pass> {
        let pass = self.submit(rig).await?;
        self.await_arrivals(rig, pass).await?;
        Ok(pass)
    }

    /// Returns once every job is accepted.
    pub async fn submit(&self, rig: &Rig) -> Result<Pass> {
        let pass = {
            let Ledger { ref jobs, arrived, events, refusals, .. } = *rig.stub.ledger.lock();
            Pass { start: Instant::now(), first: jobs.len(), arrived, events, refusals }
        };
        let mut callers = JoinSet::new();
        let channels = (0..self.grpc_channels).map(|_| Grpc::connect(rig.setup.listeners.grpc));
        let mut channels = futures_util::future::try_join_all(channels).await?.into_iter().cycle();
        for _ in 0..self.connections {
            let connection = match channels.next() {
                Some(channel) => Connection::Grpc(channel),
                None => Connection::Rest(
                    Rest::new(rig.setup.listeners.http),
                    rig.path(self.opco, self.paperwork.route),
                ),
            };
            callers.spawn(
                Caller { load: self.clone(), pass, connection, ledger: rig.stub.ledger.clone() }.run(),
            );
        }
        while let Some(caller) = callers.join_next().await {
            caller?.with_context(|| format!("a submit failed; {}", rig.log_tail()))?;
        }
        Ok(pass)
    }

    /// Waits until every job has reached the stub. Fails if one is lost, sent twice or not completed.
    pub async fn await_arrivals(&self, rig: &Rig, pass: Pass) -> Result<()> {
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        while fewest > 0 {
            sleep(Duration::from_millis(20)).await;
            let missing = self.missing(&rig.stub.ledger.lock(), pass)?;
            if missing < fewest {
                (fewest, since) = (missing, Instant::now());
            }
            ensure!(
                since.elapsed() < STALL_TIMEOUT,
                "{missing} jobs or events never came; {}",
                rig.log_tail()
            );
        }
        rig.settle().await?;
        self.missing(&rig.stub.ledger.lock(), pass).map(drop)
    }

    fn missing(&self, ledger: &Ledger, pass: Pass) -> Result<usize> {
        if let Some(fault) = &ledger.fault {
            bail!("{fault}");
        }
        let jobs = ledger.jobs.len() - pass.first;
        let events_due = if self.awaits_events { jobs } else { 0 };
        let events = events_due.checked_sub(ledger.events - pass.events).context("an event came twice")?;
        Ok(pass.waiting(ledger) + events)
    }
}

impl Pass {
    fn waiting(&self, ledger: &Ledger) -> usize {
        (ledger.jobs.len() - self.first) - (ledger.arrived - self.arrived)
    }

    pub fn jobs_per_second(&self, ledger: &Ledger) -> f64 {
        let jobs = &ledger.jobs[self.first..];
        let end = jobs.iter().map(|job| job.arrived).max().flatten().max(ledger.last_event);
        jobs.len() as f64 / end.map_or(f64::NAN, |end| (end - self.start).as_secs_f64())
    }

    pub fn figures(&self, ledger: &Ledger) -> Figures {
        let took = |job: &Job| Some((job.arrived? - job.sent).as_secs_f64() * 1e3);
        let times: Vec<f64> = ledger.jobs[self.first..].iter().filter_map(took).collect();
        figures([
            ("jobs_per_s", self.jobs_per_second(ledger)),
            ("p50_ms", quantile(times.clone(), 0.5)),
            ("p99_ms", quantile(times, 0.99)),
            ("refusals", (ledger.refusals - self.refusals) as f64),
        ])
    }
}

enum Connection {
    Rest(Rest, String),
    Grpc(Grpc),
}

struct Caller {
    load: Load,
    pass: Pass,
    connection: Connection,
    ledger: Arc<Mutex<Ledger>>,
}

impl Caller {
    async fn run(mut self) -> Result<()> {
        while let Some(index) = self.next_job().await {
            timeout(STALL_TIMEOUT, self.submit(index)).await.context("a job was never accepted")??;
        }
        Ok(())
    }

    /// Adds the next job to the ledger, waits until it is due, and returns its index. None when the load is
    /// over.
    async fn next_job(&self) -> Option<usize> {
        let Self { load, pass, ledger, .. } = self;
        if let Some(duration) = load.duration {
            loop {
                if pass.start.elapsed() >= duration {
                    return None;
                }
                if pass.waiting(&ledger.lock()) < JOBS {
                    break;
                }
                sleep(Duration::from_millis(20)).await;
            }
        }
        let index = {
            let jobs = &mut ledger.lock().jobs;
            if jobs.len() - pass.first == load.jobs {
                return None;
            }
            jobs.push(Job { sent: Instant::now(), calls_due: load.paperwork.calls, arrived: None });
            jobs.len() - 1
        };
        if let Some(rate) = load.jobs_per_second {
            sleep_until((pass.start + Duration::from_secs_f64((index - pass.first) as f64 / rate)).into())
                .await;
            ledger.lock().jobs[index].sent = Instant::now();
        }
        Some(index)
    }

    async fn submit(&mut self, index: usize) -> Result<()> {
        let (marker, tenant) = (marker(index), index % self.load.tenants);
        loop {
            let json = self.load.paperwork.of_job(index);
            let answer = match &mut self.connection {
                Connection::Rest(rest, path) => rest.post(path, tenant, &marker, json).await?,
                Connection::Grpc(grpc) => grpc.submit_dossier(self.load.opco, tenant, &marker, json).await?,
            };
            if answer == Answer::Accepted {
                return Ok(());
            }
            self.ledger.lock().refusals += 1;
            sleep(Duration::from_millis(200)).await;
        }
    }
}
