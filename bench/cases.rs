//! The benchmark's cases: each sets up a rig and a load, and names its figures.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use crate::load::Load;
use crate::paperwork::Paperwork;
use crate::rig::{Engine, Lane, Rig};
use crate::usage::{Cpu, Storage, peak_mb, resident_mb};
use crate::{Args, Figures, figures, filled, reads, searches, streams, subscribers};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Case {
    /// 20,000 dossiers over REST from 20 tenants, as fast as they are taken
    Flat,
    /// 1,500 dossiers at 200 a second
    Paced,
    /// As flat, to an OPCO that takes 200 ms, with 2,048 calls at once
    Slow,
    /// 400 conventions of 1 MB
    Files,
    /// As flat, over one gRPC channel
    Grpc,
    /// As flat, with a gRPC channel for each caller
    GrpcUnshared,
    /// 5,000 composites of four steps
    Composites,
    /// As flat, with a webhook for each job
    Webhooks,
    /// As flat, with each job's event read from a feed
    Feeds,
    /// As flat, from one tenant
    OneTenant,
    /// As flat, from 1,000 tenants
    ManyTenants,
    /// 50 conventions of 20 MB at once
    Uploads,
    /// 10,000 open status streams
    Streams,
    /// As flat, before and after adding 1,000,000 finished jobs and register entries, and 100,000 waiting jobs
    Filled,
    /// The reads that reach an OPCO from three replicas, for polls, look-ups and imports
    Reads,
    /// 20,000 composites wait for DECA numbers on three replicas: their reads, and the delays beside them
    Deca,
    /// Each of the console's searches, over 1,000,000 jobs
    Searches,
    /// CPU, WAL and disk for each of 100,000 dossiers
    Cost,
    /// A minute with nothing to do
    Idle,
    /// Ten minutes of flat
    Soak,
}

impl Case {
    pub fn runs_on(self, engine: Engine) -> bool {
        engine == Engine::Relay || matches!(self, Self::Flat | Self::Paced | Self::Slow | Self::Files)
    }

    /// A case that takes minutes runs once.
    pub fn default_runs(self) -> u8 {
        if matches!(self, Self::Reads | Self::Deca | Self::Searches | Self::Soak) { 1 } else { 3 }
    }

    pub async fn measure(self, args: &Args, engine: Engine) -> Result<Figures> {
        let (flat, lane) = (Load::flat(args)?, Lane::default());
        let other = |paperwork: Paperwork, jobs| Load {
            paperwork: paperwork.into(),
            jobs: args.scaled(jobs),
            ..flat.clone()
        };
        let (load, lane) = match self {
            Self::Flat => (flat, lane),
            Self::Paced => (Load { jobs: args.scaled(1_500), jobs_per_second: Some(200.0), ..flat }, lane),
            Self::Slow => {
                (flat, Lane { concurrency: 2_048, reply_delay: Duration::from_millis(200), ..lane })
            }
            Self::Files => {
                let load = Load { connections: 16, ..other(Paperwork::convention(1_000_000)?, 400) };
                (load, Lane { concurrency: 32, ..lane })
            }
            Self::Grpc => (Load { grpc_channels: 1, ..flat }, lane),
            Self::GrpcUnshared => (Load { grpc_channels: flat.connections, ..flat }, lane),
            Self::Composites => (other(Paperwork::composite(args.dossier.as_deref())?, 5_000), lane),
            Self::OneTenant => (Load { tenants: 1, ..flat }, lane),
            Self::ManyTenants => (Load { tenants: 1_000, ..flat }, lane),
            Self::Uploads => (other(Paperwork::convention(20_000_000)?, 50), lane),
            Self::Webhooks | Self::Feeds => return with_events(args, flat, self).await,
            Self::Streams => return streams::measure(args, flat).await,
            Self::Filled => return filled::measure(args, flat).await,
            Self::Reads => return reads::measure(args).await,
            Self::Deca => return reads::deca::measure(args, flat).await,
            Self::Searches => return searches::measure(args, flat).await,
            Self::Cost => return cost(args, flat).await,
            Self::Idle => return idle(args, flat).await,
            Self::Soak => return soak(args, flat).await,
        };
        speed(&mut Rig::start(args, engine, lane).await?, &load).await
    }
}

/// Each run starts with a plain `flat` on a rig of its own, since the machine's speed drifts between cases.
async fn with_events(args: &Args, flat: Load, case: Case) -> Result<Figures> {
    let plain = {
        let rig = warm_relay(args, &flat).await?;
        flat.deliver(&rig).await?.jobs_per_second(&rig.stub.ledger.lock())
    };
    let mut rig = Rig::start(args, Engine::Relay, Lane::default()).await?;
    let _readers = if case == Case::Feeds {
        Some(subscribers::watch_feeds(&rig, flat.tenants).await?)
    } else {
        subscribers::add_hooks(&rig, flat.tenants).await?;
        None
    };
    let measured = speed(&mut rig, &Load { awaits_events: true, ..flat }).await?;
    let (_, rate) = measured.iter().find(|(name, _)| name == "jobs_per_s").context("no jobs_per_s")?;
    let compared = figures([("flat_jobs_per_s", plain), ("share_of_flat", rate / plain)]);
    Ok([measured, compared].concat())
}

async fn speed(rig: &mut Rig, load: &Load) -> Result<Figures> {
    load.warm_up(rig).await?;
    let before = Cpu::read(rig)?;
    let pass = load.deliver(rig).await?;
    let cpu = Cpu::read(rig)?.since(&before, 1e6 / load.jobs as f64, "cpu_us");

    let ledger = rig.stub.ledger.lock();
    let mut measured = pass.figures(&ledger);
    if load.paperwork.calls > 1 {
        measured.extend(figures([(
            "calls_per_s",
            pass.jobs_per_second(&ledger) * f64::from(load.paperwork.calls),
        )]));
    }
    Ok([measured, figures([("peak_mb", peak_mb(rig)?)]), cpu].concat())
}

pub async fn warm_relay(args: &Args, flat: &Load) -> Result<Rig> {
    let rig = Rig::start(args, Engine::Relay, Lane::default()).await?;
    flat.warm_up(&rig).await?;
    Ok(rig)
}

async fn cost(args: &Args, flat: Load) -> Result<Figures> {
    let mut rig = warm_relay(args, &flat).await?;
    let load = Load { jobs: args.scaled(100_000), ..flat };
    let jobs = load.jobs as f64;
    let (before, cpu_before) = (Storage::compacted(&rig).await?, Cpu::read(&mut rig)?);
    load.deliver(&rig).await?;
    let cpu = Cpu::read(&mut rig)?.since(&cpu_before, 1e6 / jobs, "cpu_us");
    let (after, kept) = (Storage::read(&rig).await?, Storage::compacted(&rig).await?);
    let storage = figures([
        ("wal_bytes", (after.wal_bytes - before.wal_bytes) / jobs),
        ("disk_bytes", (after.disk_bytes - before.disk_bytes) / jobs),
        ("kept_bytes", (kept.disk_bytes - before.disk_bytes) / jobs),
    ]);
    Ok([cpu, storage].concat())
}

async fn idle(args: &Args, flat: Load) -> Result<Figures> {
    let mut rig = warm_relay(args, &flat).await?;
    let (before, start) = (Cpu::read(&mut rig)?, Instant::now());
    sleep(Duration::from_secs(60).mul_f64(args.scale)).await;
    let cpu = Cpu::read(&mut rig)?.since(&before, 100.0 / start.elapsed().as_secs_f64(), "cpu_percent");
    Ok([cpu, figures([("resident_mb", resident_mb(&rig)?)])].concat())
}

/// Measures speed and memory in each tenth of a long run.
async fn soak(args: &Args, flat: Load) -> Result<Figures> {
    let rig = warm_relay(args, &flat).await?;
    let duration = Duration::from_secs(600).mul_f64(args.scale);
    let load = Load { jobs: args.scaled(50_000_000), duration: Some(duration), ..flat };
    let sample = async {
        let (mut speeds, mut memory) = (Figures::new(), Figures::new());
        for tenth in 1..=10 {
            let (before, start) = (rig.stub.ledger.lock().arrived, Instant::now());
            sleep(duration / 10).await;
            let arrived = rig.stub.ledger.lock().arrived - before;
            speeds.push((format!("jobs_per_s_{tenth}"), arrived as f64 / start.elapsed().as_secs_f64()));
            memory.push((format!("resident_mb_{tenth}"), resident_mb(&rig)?));
        }
        Ok([speeds, memory].concat())
    };
    Ok(tokio::try_join!(load.deliver(&rig), sample)?.1)
}
