//! The fault test: three replicas under load meet faults drawn from a seed. Every accepted job is then
//! checked against the simulator's ledger.
//!
//! `FAULT_TEST_JOBS`, `FAULT_TEST_FAULTS` and `FAULT_TEST_SEED` change the run. A seed fixes the jobs and
//! the order of the faults, but not the instant at which each is injected.

mod audit;
mod callers;
mod fault;
mod fleet;
mod sentinel;

use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

use self::audit::Audit;
use self::callers::Callers;
use self::fault::Fault;
use self::fleet::Fleet;
use crate::events::receiver::Receiver;
use crate::support::*;

/// Only the first OPCO can be asked whether a facture arrived.
const OPCOS: [&str; 2] = ["akto", "opco-ep"];
const JOBS_PER_TENANT: usize = 100;
/// Once no job has ended for this long, those still open are lost. The reconciler runs each minute.
const STANDSTILL: Duration = Duration::from_secs(75);

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name}: not a number")))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_and_nothing_is_created_twice() {
    let jobs = setting("FAULT_TEST_JOBS", 400);
    let faults = setting("FAULT_TEST_FAULTS", Fault::ALL.len());
    let seed = setting("FAULT_TEST_SEED", 1);
    let (mut rng, started) = (StdRng::seed_from_u64(seed as u64), Instant::now());

    let mut fleet = Fleet::start().await;
    let callers = Callers::new(&fleet, jobs.div_ceil(JOBS_PER_TENANT));
    let receiver = Receiver::start().await;
    callers.subscribe(&receiver.url()).await;
    let mut accepted = Vec::new();
    // No round waits for its jobs, so each fault comes during the recovery from the one before.
    for (round, fault) in Fault::draw(faults, &mut rng).into_iter().enumerate() {
        let requests = callers.draw(jobs * (round + 1) / faults - accepted.len(), &mut rng);
        let (new, ()) = tokio::join!(callers.submit(requests), fault.inject(&mut fleet, &mut rng));
        accepted.extend(new);
    }
    wait_until_none(&fleet.app, "jobs WHERE finished_at IS NULL").await;
    wait_until_none(&fleet.app, "deliveries WHERE due_at IS NOT NULL").await;

    let audit = Audit::of(&accepted, &callers.all_jobs().await, &fleet.app.sim, &receiver.posts());
    println!("seed {seed}, {faults} faults, {} s: {audit}", started.elapsed().as_secs());
    let stored_jobs = fleet.app.count("jobs").await;
    // Otherwise a failure would print the end of every replica's log.
    drop(fleet);
    audit.assert_clean();
    assert_eq!(stored_jobs, jobs as i64, "each request makes one job, however often it is repeated");
}

/// Waits until there are no such rows, or their count stops falling. The audit reports what is left.
async fn wait_until_none(app: &App, rows: &str) {
    let (mut open, mut changed) = (i64::MAX, Instant::now());
    while open > 0 && changed.elapsed() < STANDSTILL {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let now_open = app.count(rows).await;
        if now_open < open {
            (open, changed) = (now_open, Instant::now());
        }
    }
}
