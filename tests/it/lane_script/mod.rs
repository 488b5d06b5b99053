//! `lane.lua` by itself, on a real Redis. The tests set the time that it reads, so none of them waits.

mod holds;
mod keys;
mod lane;
mod limits;
mod order;
mod pauses;
mod reads;
mod request;
mod routes;
mod throttling;

use self::Reason::*;
use self::lane::*;
use self::request::Loss::*;
use self::request::Signal::*;
use self::request::*;

const NO_JOBS: [&str; 0] = [];
const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;

/// Routes, by their names in the script.
const DOSSIERS: &str = "0";
const FACTURES: &str = "3";

/// Why the lane or a part of it is held, in the order of the script's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    Outage,
    Credentials,
    ApiKey,
    Throttling,
}

/// The signals that hold a route: five failures of three of tenant a's jobs.
fn route_down(route: &'static str, loss: Loss) -> [Signal; 5] {
    ["a7", "a8", "a9", "a7", "a8"].map(|job| RouteFailed(route, loss, job))
}
