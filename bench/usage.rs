//! What the processes and the database have used, read from /proc and from PostgreSQL.

use std::fs;

use anyhow::{Context, Result};
use opco_relay::devstack::Process;

use crate::rig::Rig;
use crate::{Figures, quantile};

/// Linux counts CPU time in /proc in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn resident_mb(rig: &Rig) -> Result<f64> {
    Ok(memory_mb(rig, "VmRSS:")?.iter().sum())
}

pub fn peak_mb(rig: &Rig) -> Result<f64> {
    Ok(memory_mb(rig, "VmHWM:")?.iter().sum())
}

/// Of the one process that has needed most.
pub fn highest_peak_mb(rig: &Rig) -> Result<f64> {
    Ok(quantile(memory_mb(rig, "VmHWM:")?, 1.0))
}

fn memory_mb(rig: &Rig, field: &str) -> Result<Vec<f64>> {
    let of_process = |process: &Process| {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        let kb = value.with_context(|| format!("the service has ended; {}", rig.log_tail()))?;
        Ok(kb.trim().parse::<f64>()? / 1024.0)
    };
    rig.processes.iter().map(of_process).collect()
}

/// The CPU seconds used so far, user and system, by the service, PostgreSQL, Redis and the load generator.
pub struct Cpu([(&'static str, f64); 4]);

impl Cpu {
    pub fn read(rig: &mut Rig) -> Result<Self> {
        let all: Vec<Stat> = fs::read_dir("/proc")?
            .filter_map(|entry| Stat::read(entry.ok()?.file_name().to_str()?.parse().ok()?))
            .collect();
        let family = |pid: u32| -> f64 {
            let members = all.iter().filter(|stat| stat.pid == pid || stat.parent == pid);
            members.map(|stat| stat.own_seconds + stat.ended_children_seconds).sum()
        };
        let load = Stat::read(std::process::id()).context("cannot read /proc")?;
        Ok(Self([
            ("service", rig.processes.iter().map(|process| family(process.id())).sum()),
            ("postgres", family(rig.postgres.process().id())),
            ("redis", family(rig.redis.process().id())),
            ("load", load.own_seconds),
        ]))
    }

    /// The seconds that each of the four used since `earlier`, times `factor`, named `<party>_<unit>`.
    pub fn since(&self, earlier: &Self, factor: f64, unit: &str) -> Figures {
        let parties = self.0.iter().zip(earlier.0);
        parties.map(|((party, now), (_, then))| (format!("{party}_{unit}"), (now - then) * factor)).collect()
    }
}

struct Stat {
    pid: u32,
    parent: u32,
    own_seconds: f64,
    ended_children_seconds: f64,
}

impl Stat {
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // Numbered as in proc_pid_stat(5). The second field is the name, which may hold spaces.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u32>().ok();
        let seconds = |user, system| Some(f64::from(field(user)? + field(system)?) / TICKS_PER_SECOND);
        Some(Self {
            pid,
            parent: field(4)?,
            own_seconds: seconds(14, 15)?,
            ended_children_seconds: seconds(16, 17)?,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Storage {
    pub wal_bytes: f64,
    pub disk_bytes: f64,
}

impl Storage {
    pub async fn read(rig: &Rig) -> Result<Self> {
        let query =
            "SELECT (pg_current_wal_lsn() - '0/0')::float8, pg_database_size(current_database())::float8";
        let (wal_bytes, disk_bytes) = sqlx::query_as(query).fetch_one(&mut rig.database().await?).await?;
        Ok(Self { wal_bytes, disk_bytes })
    }

    /// Reads the sizes after a full vacuum, which frees the space that later jobs would have reused.
    pub async fn compacted(rig: &Rig) -> Result<Self> {
        sqlx::raw_sql("VACUUM FULL").execute(&mut rig.database().await?).await?;
        Self::read(rig).await
    }
}
