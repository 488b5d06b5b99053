//! The harness. A test starts an [`App`], acts as a [`Cfa`], and judges by the simulator's ledger:
//!
//! ```ignore
//! let app = Setup::new().set("jobs.lease", "2s").start().await;
//! let (cfa, dossier) = (app.cfa(), Sample::dossier());
//! let held = app.sim.add_rule(Rule::writes().hold());
//! let id = cfa.submit(&dossier).await;
//! app.wait_for_writes(1).await;
//! app.sim.release(held);
//! cfa.completed(&id).await;
//! assert_eq!(app.writes_of(&dossier).len(), 1);
//! ```
//!
//! The machine may be busy: wait for events, and put no tight upper bound on a time.

mod app;
mod certificates;
mod cfa;
mod replica;
mod rest;
mod sample;
mod setup;
mod stores;

use std::time::Duration;

pub use app::App;
pub use certificates::{Authority, Identity};
pub use cfa::{Cfa, Watch};
pub use nix::sys::signal::Signal;
pub use opco_relay::proto;
pub use opco_relay::simulator::{Call, Rule};
pub use replica::{Channel, Replica};
pub use rest::{Event, Events, Reply, Sending, http, paths_in};
pub use sample::{Kind, Sample};
pub use serde_json::{Value, json};
pub use setup::{ADMIN_TOKEN, ENCRYPTION_KEY, KEYS_VARIABLE, OPCO, Setup};
pub use stores::folder;

pub const BINARY: &str = env!("CARGO_BIN_EXE_opco-relay");
const STATUS_READ: &str = "/v1/status";
/// It only ends a test that hangs, so it leaves room for the longest wait on a slow and busy machine.
const DEADLINE: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_millis(25);

/// Whether the call asks if the OPCO is up, as the relay does on a quiet lane and after a failed call.
pub fn is_status_read(call: &Call) -> bool {
    call.path == STATUS_READ
}

/// Whether the call is any other read.
pub fn is_record_read(call: &Call) -> bool {
    call.method == "GET" && !is_status_read(call)
}

/// Awaits `future`, and panics with `what` at the deadline.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Repeats `probe` until it gives a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let repeat = async {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            tokio::time::sleep(POLL).await;
        }
    };
    in_time(what, repeat).await
}

/// Repeats `probe` until it holds.
pub async fn until(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    eventually(what, async || probe().await.then_some(())).await;
}
