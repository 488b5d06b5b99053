//! `lane.lua` by itself, on a real Redis. The tests set the time that it reads, so none of them waits.

use deadpool_redis::redis::aio::MultiplexedConnection;
use deadpool_redis::redis::{self, AsyncConnectionConfig, FromRedisValue, Script};
use opco_relay::devstack::Redis;
use tempfile::TempDir;

use self::Signal::*;
use crate::support::{folder, in_time};

const SCRIPT: &str = include_str!("../../src/dispatch/lane.lua");
/// Goes before the script, and answers its `TIME` from the key `clock`, in microseconds.
const TEST_CLOCK: &str = "
local real = redis
local redis = { call = function(command, ...)
  if command == 'TIME' then return { 0, real.call('GET', 'clock') } end
  return real.call(command, ...)
end }
";

const LEASE_MS: u64 = 5_000;
/// Its token bucket holds more permits than any test takes.
const AMPLE_RATE: u32 = 50_000;
/// One permit each 20 ms, in a bucket that holds two.
const SLOW_RATE: u32 = 50;
const NO_JOBS: [&str; 0] = [];

/// A job's name gives its tenant and its time of creation: `b2` is tenant b's, and is newer than `b1`.
#[derive(Clone)]
struct Job {
    name: String,
    priority: u8,
}

const HIGH: u8 = 1;
const NORMAL: u8 = 2;
const LOW: u8 = 3;

impl Job {
    fn new(name: &str, priority: u8) -> Self {
        Self { name: name.into(), priority }
    }

    fn queue(&self) -> String {
        format!("{}{:32}", self.priority, &self.name[..1])
    }

    fn id(&self) -> String {
        format!("{:16}", self.name)
    }

    fn created_at(&self) -> &str {
        &self.name[1..]
    }
}

#[derive(Clone, Copy)]
enum Signal {
    Answered,
    Resumed,
    /// Names the job.
    Failed(&'static str),
    /// Names the tenant.
    TokenRefused(&'static str),
    TokenServerDown,
    CredentialsRefused,
    Throttled,
}

impl Signal {
    fn encode(self) -> String {
        match self {
            Answered => "A".into(),
            Resumed => "U".into(),
            Failed(job) => format!("F{job}"),
            TokenRefused(tenant) => format!("R{tenant}"),
            TokenServerDown => "O".into(),
            CredentialsRefused => "C".into(),
            Throttled => "T".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Up,
    Outage,
    Credentials,
}

/// What one replica tells the script, and asks of it.
#[derive(Clone, Default)]
struct Request {
    replica: u8,
    in_flight: u32,
    reads_wanted: u32,
    jobs_wanted: u32,
    unspent: u32,
    signals: Vec<Signal>,
    waiting: Vec<(String, Job)>,
    ready: Vec<Job>,
}

fn replica(replica: u8) -> Request {
    Request { replica, ..Request::default() }
}

/// For a test with one replica.
fn request() -> Request {
    replica(1)
}

impl Request {
    fn take(self, jobs_wanted: u32) -> Self {
        Self { jobs_wanted, ..self }
    }

    fn read(self, reads_wanted: u32) -> Self {
        Self { reads_wanted, ..self }
    }

    fn in_flight(self, in_flight: u32) -> Self {
        Self { in_flight, ..self }
    }

    fn give_back(self, unspent: u32) -> Self {
        Self { unspent, ..self }
    }

    fn signal(mut self, signals: &[Signal]) -> Self {
        self.signals.extend(signals);
        self
    }

    fn add(self, names: &[&str]) -> Self {
        self.add_as(NORMAL, names)
    }

    fn add_as(mut self, priority: u8, names: &[&str]) -> Self {
        self.ready.extend(names.iter().map(|name| Job::new(name, priority)));
        self
    }

    /// Adds `a1` to `a<count>`.
    fn add_backlog(mut self, count: u32) -> Self {
        self.ready.extend((1..=count).map(|number| Job::new(&format!("a{number}"), NORMAL)));
        self
    }

    fn delay(self, name: &str, ms: u64) -> Self {
        self.add_waiting(&ms.to_string(), name)
    }

    fn park(self, name: &str) -> Self {
        self.add_waiting("P", name)
    }

    /// As the sweep does.
    fn restore(self, name: &str) -> Self {
        self.add_waiting("S", name)
    }

    fn add_waiting(mut self, how: &str, name: &str) -> Self {
        self.waiting.push((how.into(), Job::new(name, NORMAL)));
        self
    }
}

#[derive(Debug)]
struct Reply {
    reads: u32,
    jobs: Vec<String>,
    /// How long until it is worth asking again.
    wait_ms: u64,
    status: Status,
    has_more: bool,
    /// The share of the configured rate that is allowed, in thousandths.
    rate_share: u32,
    minute: u64,
}

struct Lane {
    connection: MultiplexedConnection,
    script: Script,
    concurrency: u32,
    rate: u32,
    now_ms: u64,
    _server: (Redis, TempDir),
}

impl Lane {
    async fn start() -> Self {
        Self::with_limits(100, AMPLE_RATE).await
    }

    /// An empty lane whose token bucket is full.
    async fn with_limits(concurrency: u32, rate: u32) -> Self {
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

    fn advance(&mut self, ms: u64) {
        self.now_ms += ms;
    }

    async fn command<T: FromRedisValue>(&mut self, words: &[&str]) -> T {
        in_time("Redis", redis::cmd(words[0]).arg(&words[1..]).query_async(&mut self.connection))
            .await
            .unwrap()
    }

    async fn send(&mut self, request: Request) -> Reply {
        self.command::<()>(&["SET", "clock", &(self.now_ms * 1_000).to_string()]).await;
        let mut call = self.script.key("lane:");
        call.arg(request.replica).arg(self.concurrency).arg(self.rate).arg(LEASE_MS);
        call.arg(request.in_flight).arg(request.reads_wanted).arg(request.jobs_wanted).arg(request.unspent);
        call.arg(request.signals.len());
        for signal in request.signals {
            call.arg(signal.encode());
        }
        call.arg(request.waiting.len());
        for (how, job) in request.waiting {
            call.arg(how).arg(format!("{}{}{}", job.queue(), job.id(), job.created_at()));
        }
        for jobs in request.ready.chunk_by(|one, next| one.queue() == next.queue()) {
            call.arg(jobs[0].queue()).arg(jobs.len());
            for job in jobs {
                call.arg(job.created_at()).arg(job.id());
            }
        }
        let (reads, ids, wait_ms, status, has_more, rate_share, minute): (_, String, _, usize, _, _, _) =
            in_time("the script", call.invoke_async(&mut self.connection)).await.unwrap();
        let jobs = ids.split_whitespace().map(str::to_owned).collect();
        let status = [Status::Up, Status::Outage, Status::Credentials][status];
        Reply { reads, jobs, wait_ms, status, has_more, rate_share, minute }
    }

    async fn jobs(&mut self, request: Request) -> Vec<String> {
        self.send(request).await.jobs
    }

    /// The numbers of reads and of jobs that are granted.
    async fn granted(&mut self, request: Request) -> (u32, usize) {
        let reply = self.send(request).await;
        (reply.reads, reply.jobs.len())
    }

    async fn status_after(&mut self, signals: &[Signal]) -> Status {
        self.send(request().signal(signals)).await.status
    }

    /// Whether the last pause for credentials ended with a call that the OPCO accepted.
    async fn is_token_cleared(&mut self) -> bool {
        self.command(&["EXISTS", "lane:cleared"]).await
    }
}

#[tokio::test]
async fn a_higher_priority_goes_first_whatever_its_age() {
    let mut lane = Lane::start().await;
    lane.send(request().add_as(LOW, &["a1"]).add(&["b2", "b3"]).add_as(HIGH, &["c4", "c5"])).await;
    assert_eq!(lane.jobs(request().take(3)).await, ["c4", "c5", "b2"]);
    let last = lane.send(request().add_as(HIGH, &["a6"]).take(9)).await;
    assert_eq!(last.jobs, ["a6", "b3", "a1"]);
    assert!(!last.has_more);
}

#[tokio::test]
async fn tenants_take_turns() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a1", "a2", "a3", "a4", "b5", "b6", "c7"])).await;
    let mut order = Vec::new();
    for _ in 0..8 {
        order.extend(lane.jobs(request().take(1)).await);
    }
    assert_eq!(order, ["a1", "b5", "c7", "a2", "b6", "a3", "a4"]);
}

#[tokio::test]
async fn tenants_share_a_batch_equally() {
    let mut lane = Lane::start().await;
    let reply = lane.send(request().add_backlog(9).add(&["b1", "b2", "b3"]).take(4)).await;
    assert_eq!(reply.jobs, ["a1", "a2", "b1", "b2"]);
    assert!(reply.has_more);
    assert_eq!(lane.jobs(request().take(4)).await, ["a3", "a4", "b3", "a5"]);
}

#[tokio::test]
async fn a_tenant_that_adds_a_job_keeps_its_place_in_the_rotation() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a1", "b2"])).await;
    assert_eq!(lane.jobs(request().add(&["a3"]).take(1)).await, ["a1"]);
    assert_eq!(lane.jobs(request().add(&["a4"]).take(1)).await, ["b2"]);
}

#[tokio::test]
async fn a_tenants_oldest_job_goes_first_however_it_was_added() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a10", "a3"])).await;
    assert_eq!(lane.jobs(request().add(&["a1"]).restore("a2").take(9)).await, ["a1", "a2", "a3", "a10"]);
}

#[tokio::test]
async fn a_job_that_is_added_twice_is_given_once() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a1", "a1"]).delay("a2", 100)).await;
    lane.send(request().add(&["a1", "a2"]).restore("a1").delay("a2", 100)).await;
    lane.advance(100);
    assert_eq!(lane.jobs(request().take(9)).await, ["a1", "a2"]);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
}

#[tokio::test]
async fn a_delayed_job_comes_when_it_is_due_and_ahead_of_newer_ones() {
    let mut lane = Lane::start().await;
    let reply = lane.send(request().delay("a1", 500).delay("a2", 800).take(9)).await;
    assert_eq!((reply.jobs.len(), reply.wait_ms), (0, 500));
    lane.advance(499);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
    lane.advance(1);
    let reply = lane.send(request().add(&["a3"]).take(9)).await;
    assert_eq!(reply.jobs, ["a1", "a3"]);
    assert_eq!(reply.wait_ms, 300);
    lane.advance(300);
    assert_eq!(lane.jobs(request().take(9)).await, ["a2"]);
}

#[tokio::test]
async fn replicas_share_the_concurrency_limit() {
    let mut lane = Lane::with_limits(3, AMPLE_RATE).await;
    assert_eq!(lane.jobs(replica(1).add_backlog(9).take(2)).await, ["a1", "a2"]);
    assert_eq!(lane.jobs(replica(2).take(9)).await, ["a3"]);
    assert_eq!(lane.jobs(replica(2).in_flight(1).take(9)).await, NO_JOBS);
    lane.send(replica(1).in_flight(1)).await;
    assert_eq!(lane.jobs(replica(2).in_flight(1).take(9)).await, ["a4"]);
    lane.send(replica(1).in_flight(0)).await;
    assert_eq!(lane.jobs(replica(2).in_flight(0).take(9)).await, ["a5", "a6", "a7"]);
}

#[tokio::test]
async fn a_replica_loses_its_slots_once_it_has_been_silent_for_a_lease() {
    let mut lane = Lane::with_limits(2, AMPLE_RATE).await;
    lane.send(replica(1).add_backlog(9).take(2)).await;
    lane.advance(LEASE_MS);
    lane.send(replica(1).in_flight(2)).await;
    lane.advance(LEASE_MS);
    assert_eq!(lane.jobs(replica(2).take(9)).await, NO_JOBS);
    lane.advance(1);
    assert_eq!(lane.jobs(replica(2).take(9)).await, ["a3", "a4"]);
}

#[tokio::test]
async fn calls_in_flight_count_again_after_a_flush() {
    let mut lane = Lane::with_limits(3, AMPLE_RATE).await;
    lane.send(replica(1).add(&["b1", "b2"]).take(2)).await;
    lane.command::<()>(&["FLUSHALL"]).await;
    lane.send(replica(1).in_flight(2)).await;
    lane.advance(10);
    assert_eq!(lane.jobs(replica(2).add_backlog(9).take(9)).await, ["a1"]);
}

#[tokio::test]
async fn replicas_share_the_rate_and_an_idle_lane_saves_up_no_burst() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    lane.advance(60_000);
    let reply = lane.send(replica(1).add_backlog(99).take(99)).await;
    assert_eq!((reply.jobs.len(), reply.wait_ms), (2, 20));
    let mut granted = Vec::new();
    for caller in [1, 1, 2, 2].repeat(25) {
        lane.advance(10);
        granted.push(lane.jobs(replica(caller).take(99)).await.len());
    }
    assert_eq!(granted, [0, 1].repeat(50));
}

#[tokio::test]
async fn a_permit_that_led_to_no_call_is_granted_again_and_not_counted() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    assert_eq!(lane.jobs(request().add_backlog(9).take(9)).await, ["a1", "a2"]);
    let reply = lane.send(request().give_back(1).take(9)).await;
    assert_eq!(reply.jobs, ["a3"]);
    assert_eq!(lane.command::<u32>(&["GET", &format!("lane:calls:{}", reply.minute)]).await, 2);
    lane.advance(20);
    assert_eq!(lane.jobs(request().give_back(2).take(9)).await, ["a4", "a5"], "the bucket holds two");
}

#[tokio::test]
async fn a_429_empties_the_bucket_and_halves_the_rate() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    let reply = lane.send(request().add_backlog(9).signal(&[Throttled]).take(9)).await;
    assert_eq!((reply.jobs.len(), reply.rate_share, reply.wait_ms, reply.status), (0, 500, 40, Status::Up));
    lane.advance(39);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
    lane.advance(1);
    assert_eq!(lane.jobs(request().take(9)).await, ["a1"]);
}

#[tokio::test]
async fn the_429s_of_one_second_count_as_one_and_the_rate_climbs_back() {
    let mut lane = Lane::start().await;
    let mut share_after = async |ms, signals: &[Signal]| {
        lane.advance(ms);
        lane.send(request().signal(signals)).await.rate_share
    };
    // The share grows by a thirtieth each second.
    assert_eq!(share_after(0, &[Throttled, Throttled]).await, 500);
    assert_eq!(share_after(1_000, &[Throttled]).await, 533);
    assert_eq!(share_after(1_000, &[Throttled]).await, 283);
    assert_eq!(share_after(10_000, &[]).await, 616);
    assert_eq!(share_after(20_000, &[]).await, 1_000);
}

const FOUR_FAILURES_OF_THREE_JOBS: [Signal; 4] = [Failed("a1"), Failed("a2"), Failed("a3"), Failed("a1")];

#[tokio::test]
async fn five_failures_in_a_row_of_three_jobs_are_an_outage() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.status_after(&FOUR_FAILURES_OF_THREE_JOBS).await, Status::Up);
    assert_eq!(lane.send(replica(2).signal(&[Failed("a2")])).await.status, Status::Outage);
    assert_eq!(lane.status_after(&[Answered]).await, Status::Up);
}

#[tokio::test]
async fn two_jobs_make_no_outage_however_often_they_fail() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.status_after(&[Failed("a1"), Failed("a2")].repeat(10)).await, Status::Up);
    assert_eq!(lane.status_after(&[Failed("a3")]).await, Status::Outage);
}

#[tokio::test]
async fn an_answer_resets_the_counts_of_failures_and_of_failed_jobs() {
    let mut lane = Lane::start().await;
    for _ in 0..2 {
        assert_eq!(lane.status_after(&FOUR_FAILURES_OF_THREE_JOBS).await, Status::Up);
        lane.status_after(&[Answered]).await;
    }
    assert_eq!(lane.status_after(&[Failed("a4"); 5]).await, Status::Up);
}

#[tokio::test]
async fn an_outage_lets_one_probe_out_at_a_time() {
    let mut lane = Lane::start().await;
    let reply = lane.send(replica(1).add_backlog(3).signal(&[TokenServerDown]).take(9)).await;
    assert_eq!((reply.jobs.len(), reply.status, reply.wait_ms), (0, Status::Outage, 250));
    lane.advance(250);
    assert_eq!(lane.jobs(replica(1).take(9)).await, ["a1"]);
    assert_eq!(lane.jobs(replica(1).in_flight(1).take(9)).await, NO_JOBS);
    assert_eq!(lane.jobs(replica(2).take(9)).await, NO_JOBS);
    assert_eq!(lane.jobs(replica(1).signal(&[Answered]).take(9)).await, ["a2", "a3"]);
}

#[tokio::test]
async fn the_gap_between_probes_grows_up_to_five_seconds() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[TokenServerDown])).await;
    for failures in 2..=22 {
        lane.send(request().signal(&[Failed("a1")]).park("a1")).await;
        lane.advance((250 * failures).min(5_000) - 1);
        assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS, "after {failures} failures");
        lane.advance(1);
        assert_eq!(lane.jobs(request().take(9)).await, ["a1"], "after {failures} failures");
    }
}

#[tokio::test]
async fn parked_jobs_probe_last_and_in_the_order_that_they_failed() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[TokenServerDown]).park("a2")).await;
    lane.advance(1);
    lane.send(request().park("a1").add(&["a3"])).await;
    // The sweep does not bring a parked job forward.
    lane.send(request().restore("a1")).await;
    for probe in ["a3", "a2", "a1", "a3"] {
        lane.advance(5_000);
        assert_eq!(lane.jobs(request().take(9)).await, [probe]);
        lane.send(request().signal(&[Failed(probe)]).park(probe)).await;
    }
}

#[tokio::test]
async fn an_answer_or_a_resume_releases_parked_jobs_but_not_delayed_ones() {
    for pause in [TokenServerDown, CredentialsRefused] {
        for end in [Answered, Resumed] {
            let mut lane = Lane::start().await;
            lane.send(request().signal(&[pause]).park("a2").park("a1").delay("a3", 100)).await;
            let reply = lane.send(request().signal(&[end]).take(9)).await;
            assert_eq!(reply.status, Status::Up);
            assert_eq!(reply.jobs, ["a1", "a2"]);
            lane.advance(100);
            assert_eq!(lane.jobs(request().take(9)).await, ["a3"]);
        }
    }
}

#[tokio::test]
async fn a_job_that_is_parked_after_the_outage_has_ended_is_ready() {
    let mut lane = Lane::start().await;
    lane.status_after(&[TokenServerDown, Answered]).await;
    assert_eq!(lane.jobs(request().park("a1").take(9)).await, ["a1"]);
}

#[tokio::test]
async fn a_token_that_is_refused_for_two_tenants_pauses_the_lane() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.status_after(&[TokenRefused("a"); 9]).await, Status::Up);
    assert_eq!(lane.status_after(&[Answered, TokenRefused("b")]).await, Status::Up);
    let reply = lane.send(request().add_backlog(3).signal(&[TokenRefused("a")]).take(9)).await;
    assert_eq!((reply.status, reply.jobs.len()), (Status::Credentials, 0));
}

#[tokio::test]
async fn a_refused_token_shows_that_an_outage_is_over() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[TokenServerDown]).park("a1")).await;
    assert_eq!(lane.jobs(request().signal(&[TokenRefused("b")]).take(9)).await, ["a1"]);
}

#[tokio::test]
async fn an_accepted_call_clears_the_token_and_a_resume_does_not() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.status_after(&[CredentialsRefused]).await, Status::Credentials);
    lane.status_after(&[Answered]).await;
    assert!(lane.is_token_cleared().await);
    assert_eq!(lane.status_after(&[CredentialsRefused, Resumed]).await, Status::Up);
    assert!(!lane.is_token_cleared().await);
    lane.status_after(&[TokenServerDown, Answered]).await;
    assert!(!lane.is_token_cleared().await);
}

#[tokio::test]
async fn reads_count_against_both_limits() {
    let mut lane = Lane::with_limits(3, AMPLE_RATE).await;
    assert_eq!(lane.granted(replica(1).read(2)).await, (2, 0));
    assert_eq!(lane.granted(replica(2).read(2)).await, (1, 0));

    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    let reply = lane.send(request().read(9)).await;
    assert_eq!((reply.reads, reply.wait_ms), (2, 20));
}

#[tokio::test]
async fn a_read_goes_first_but_owes_the_next_slot_to_a_job_that_it_passed() {
    let mut lane = Lane::with_limits(1, AMPLE_RATE).await;
    // These pass no job, so they owe nothing.
    for _ in 0..3 {
        assert_eq!(lane.granted(request().read(1).take(1)).await, (1, 0));
    }
    lane.send(request().add_backlog(9)).await;
    for expected in [(1, 0), (0, 1)].repeat(3) {
        assert_eq!(lane.granted(request().read(1).take(1)).await, expected);
    }
}

#[tokio::test]
async fn reads_never_owe_more_slots_than_the_lane_has() {
    let mut lane = Lane::with_limits(2, AMPLE_RATE).await;
    lane.send(request().add_backlog(9)).await;
    for _ in 0..3 {
        assert_eq!(lane.granted(request().read(2)).await, (2, 0));
    }
    assert_eq!(lane.granted(request().read(2).take(2)).await, (0, 2));
    assert_eq!(lane.granted(request().read(2).take(2)).await, (2, 0));
}

#[tokio::test]
async fn a_free_slot_is_kept_for_another_replicas_read_for_one_second() {
    let mut lane = Lane::with_limits(1, AMPLE_RATE).await;
    lane.send(replica(1).add_backlog(9).take(1)).await;
    assert_eq!(lane.granted(replica(2).read(1)).await, (0, 0));
    lane.advance(999);
    assert_eq!(lane.jobs(replica(1).take(1)).await, NO_JOBS);
    lane.advance(1);
    assert_eq!(lane.jobs(replica(1).take(1)).await, ["a2"]);
}

#[tokio::test]
async fn reads_go_on_in_an_outage_but_a_probe_waits_for_them() {
    let mut lane = Lane::start().await;
    lane.send(request().add_backlog(9).signal(&[TokenServerDown])).await;
    assert_eq!(lane.granted(request().read(2).take(9)).await, (2, 0));
    lane.advance(250);
    assert_eq!(lane.granted(request().in_flight(1).take(9)).await, (0, 0));
    assert_eq!(lane.granted(request().take(9)).await, (0, 1));
}
