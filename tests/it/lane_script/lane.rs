//! A Redis that runs the script on the test's clock, and the script's reply.

use deadpool_redis::redis::aio::MultiplexedConnection;
use deadpool_redis::redis::{self, AsyncConnectionConfig, FromRedisValue, Script};
use opco_relay::devstack::Redis;
use tempfile::TempDir;

use super::Reason::{self, *};
use super::{Request, Signal, request};
use crate::support::{folder, in_time};

const SCRIPT: &str = include_str!("../../../src/dispatch/lane.lua");
/// Goes before the script, and answers its `TIME` from the key `clock`, in microseconds.
const TEST_CLOCK: &str = "
local real = redis
local redis = { call = function(command, ...)
  if command == 'TIME' then return { 0, real.call('GET', 'clock') } end
  return real.call(command, ...)
end }
";

pub const LEASE_MS: u64 = 5_000;
/// Its token bucket holds more permits than any test takes.
pub const AMPLE_RATE: u32 = 50_000;
/// One permit each 20 ms, in a bucket that holds two.
pub const SLOW_RATE: u32 = 50;
/// Stands for the nil id, with which a paused lane asks for a probe when it has no job.
pub const NO_JOB: &str = "no-job";

type ScriptReply = (
    u32,
    String,
    u64,
    bool,
    (usize, u64, u32, u64, u64),
    Vec<(String, String)>,
    u64,
    Vec<(String, usize, u64)>,
);

#[derive(Debug)]
pub struct Reply {
    pub reads: u32,
    pub jobs: Vec<String>,
    /// The jobs that probe a held part, as `a1 for 3` or `a1 for a`.
    pub probes: Vec<String>,
    /// How long until it is worth asking again.
    pub wait_ms: u64,
    pub has_more: bool,
    pub pause: Option<Reason>,
    pub down_since: u64,
    /// How long ago the API last answered.
    pub quiet_ms: u64,
    /// The share of the configured rate that is allowed, in thousandths.
    pub rate_share: u32,
    pub minute: u64,
    pub holds_version: u64,
    /// Each hold's name, reason and start, by name. Empty if the request knew this version.
    pub holds: Vec<(String, Reason, u64)>,
}

pub struct Lane {
    connection: MultiplexedConnection,
    script: Script,
    concurrency: u32,
    rate: u32,
    pub now_ms: u64,
    _server: (Redis, TempDir),
}

impl Lane {
    pub async fn start() -> Self {
        Self::with_limits(100, AMPLE_RATE).await
    }

    /// An empty lane whose token bucket is full.
    pub async fn with_limits(concurrency: u32, rate: u32) -> Self {
        let folder = folder();
        let server = Redis::start(folder.path()).await.unwrap();
        let patient = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = redis::Client::open(server.url()).unwrap();
        let mut lane = Self {
            connection: client.get_multiplexed_async_connection_with_config(&patient).await.unwrap(),
            script: Script::new(&format!("{TEST_CLOCK}{SCRIPT}")),
            concurrency,
            rate,
            now_ms: 600_000,
            _server: (server, folder),
        };
        lane.send(request()).await;
        lane.advance(1_000);
        lane
    }

    pub fn advance(&mut self, ms: u64) {
        self.now_ms += ms;
    }

    pub async fn command<T: FromRedisValue>(&mut self, words: &[&str]) -> T {
        in_time("Redis", redis::cmd(words[0]).arg(&words[1..]).query_async(&mut self.connection))
            .await
            .unwrap()
    }

    pub async fn send(&mut self, request: Request) -> Reply {
        self.command::<()>(&["SET", "clock", &(self.now_ms * 1_000).to_string()]).await;
        let mut call = self.script.key("lane:");
        request.write((self.concurrency, self.rate, LEASE_MS), &mut call);
        let (reads, ids, wait_ms, has_more, status, probes, holds_version, holds): ScriptReply =
            in_time("the script", call.invoke_async(&mut self.connection)).await.unwrap();
        let (down, down_since, rate_share, minute, quiet_ms) = status;
        let reason = |number: usize| [Outage, Credentials, ApiKey, Throttling][number - 1];
        let mut holds = Vec::from_iter(
            holds.into_iter().map(|(name, number, since)| (name.trim().to_owned(), reason(number), since)),
        );
        holds.sort_by(|one, other| one.0.cmp(&other.0));
        Reply {
            reads,
            jobs: ids.replace(&"\0".repeat(16), NO_JOB).split_whitespace().map(str::to_owned).collect(),
            probes: probes.iter().map(|(job, part)| format!("{} for {}", job.trim(), part.trim())).collect(),
            wait_ms,
            has_more,
            pause: (down > 0).then(|| reason(down)),
            down_since,
            quiet_ms,
            rate_share,
            minute,
            holds_version,
            holds,
        }
    }

    pub async fn jobs(&mut self, request: Request) -> Vec<String> {
        self.send(request).await.jobs
    }

    /// The numbers of reads and of jobs that are granted.
    pub async fn granted(&mut self, request: Request) -> (u32, usize) {
        let reply = self.send(request).await;
        (reply.reads, reply.jobs.len())
    }

    pub async fn pause_after(&mut self, signals: &[Signal]) -> Option<Reason> {
        self.send(request().signal(signals)).await.pause
    }

    /// The names of the routes and tenants that are held.
    pub async fn held_after(&mut self, signals: &[Signal]) -> Vec<String> {
        self.send(request().signal(signals)).await.holds.into_iter().map(|(name, ..)| name).collect()
    }

    /// Asserts that no job comes for exactly `gap_ms`, and returns the reply that ends the gap.
    pub async fn after_gap(&mut self, gap_ms: u64) -> Reply {
        self.advance(gap_ms - 1);
        let early = self.send(request().take(9)).await;
        assert_eq!((early.jobs, early.wait_ms), (vec![], 1), "just before a gap of {gap_ms} ms ends");
        self.advance(1);
        let reply = self.send(request().take(9)).await;
        assert!(!reply.jobs.is_empty(), "no job after a gap of {gap_ms} ms");
        reply
    }

    /// Whether the last pause for credentials ended with a call that the OPCO accepted.
    pub async fn is_token_cleared(&mut self) -> bool {
        self.command(&["EXISTS", "lane:cleared"]).await
    }
}
