//! The script's arguments.

use deadpool_redis::redis::ScriptInvocation;

/// A job's name gives its tenant and its time of creation: `b2` is tenant b's, and is newer than `b1`.
#[derive(Clone)]
struct Job {
    name: String,
    priority: u8,
}

pub const HIGH: u8 = 1;
pub const NORMAL: u8 = 2;
pub const LOW: u8 = 3;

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

/// A route's name is a digit, and a tenant's is padded to the length of an id.
fn part(name: &str) -> String {
    if name.parse::<u8>().is_ok() { name.into() } else { format!("{name:32}") }
}

/// What a failed write costs.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Nothing,
    Doubt,
    Person,
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    ReadAnswered,
    /// Names the route.
    WriteAnswered(&'static str),
    Up,
    SeemsUp,
    Down,
    CredentialsRefused,
    Resumed,
    /// Names the route and the job.
    RouteFailed(&'static str, Loss, &'static str),
    /// Names the tenant, as the next three do.
    TokenRefused(&'static str),
    /// With the `Retry-After`, in milliseconds.
    Throttled(&'static str, u64),
    KeyRefused(&'static str),
    Served(&'static str),
    /// Names a route or a tenant.
    NotProbed(&'static str),
}

impl Signal {
    fn encode(self) -> String {
        match self {
            Self::ReadAnswered => "A".into(),
            Self::WriteAnswered(route) => format!("A{route}"),
            Self::Up => "H".into(),
            Self::SeemsUp => "I".into(),
            Self::Down => "O".into(),
            Self::CredentialsRefused => "C".into(),
            Self::Resumed => "U".into(),
            Self::RouteFailed(route, loss, job) => {
                format!("F{route}{}{job:16}{}", loss as u8, part(&job[..1]))
            }
            Self::TokenRefused(tenant) => format!("R{}", part(tenant)),
            Self::Throttled(tenant, retry_after) => format!("T{}{retry_after}", part(tenant)),
            Self::KeyRefused(tenant) => format!("K{}", part(tenant)),
            Self::Served(tenant) => format!("S{}", part(tenant)),
            Self::NotProbed(name) => format!("N{}", part(name)),
        }
    }
}

/// What one replica tells the script, and asks of it.
#[derive(Clone, Default)]
pub struct Request {
    replica: u8,
    in_flight: u32,
    reads_wanted: u32,
    jobs_wanted: u32,
    unspent: i32,
    holds_version: u64,
    signals: Vec<Signal>,
    waiting: Vec<(String, Job)>,
    ready: Vec<Job>,
}

pub fn replica(replica: u8) -> Request {
    Request { replica, ..Request::default() }
}

/// For a test with one replica.
pub fn request() -> Request {
    replica(1)
}

impl Request {
    pub fn take(self, jobs_wanted: u32) -> Self {
        Self { jobs_wanted, ..self }
    }

    pub fn read(self, reads_wanted: u32) -> Self {
        Self { reads_wanted, ..self }
    }

    pub fn in_flight(self, in_flight: u32) -> Self {
        Self { in_flight, ..self }
    }

    pub fn give_back(self, unspent: i32) -> Self {
        Self { unspent, ..self }
    }

    /// Reports calls that were made with no rate permit.
    pub fn on_credit(self, calls: i32) -> Self {
        self.give_back(-calls)
    }

    pub fn knowing(self, holds_version: u64) -> Self {
        Self { holds_version, ..self }
    }

    pub fn signal(mut self, signals: &[Signal]) -> Self {
        self.signals.extend(signals);
        self
    }

    pub fn add(self, names: &[&str]) -> Self {
        self.add_as(NORMAL, names)
    }

    pub fn add_as(mut self, priority: u8, names: &[&str]) -> Self {
        self.ready.extend(names.iter().map(|name| Job::new(name, priority)));
        self
    }

    /// Adds `a1` to `a<count>`.
    pub fn add_backlog(mut self, count: u32) -> Self {
        self.ready.extend((1..=count).map(|number| Job::new(&format!("a{number}"), NORMAL)));
        self
    }

    pub fn delay(self, name: &str, ms: u64) -> Self {
        self.add_waiting(&ms.to_string(), name)
    }

    /// Parks a job that has made no call.
    pub fn park(self, route: &str, name: &str) -> Self {
        self.add_waiting(&format!("P{route}0"), name)
    }

    pub fn park_failed(self, route: &str, name: &str) -> Self {
        self.add_waiting(&format!("P{route}1"), name)
    }

    /// As the sweep does.
    pub fn restore(self, name: &str) -> Self {
        self.add_waiting("S", name)
    }

    fn add_waiting(mut self, how: &str, name: &str) -> Self {
        self.waiting.push((how.into(), Job::new(name, NORMAL)));
        self
    }

    /// Adds the arguments, of which `limits` are the concurrency, the rate and the lease.
    pub fn write(self, limits: (u32, u32, u64), call: &mut ScriptInvocation) {
        call.arg(self.replica).arg(limits);
        call.arg(self.in_flight).arg(self.reads_wanted).arg(self.jobs_wanted).arg(self.unspent);
        call.arg(self.holds_version).arg(self.signals.len());
        for signal in self.signals {
            call.arg(signal.encode());
        }
        call.arg(self.waiting.len());
        for (how, job) in self.waiting {
            call.arg(how).arg(format!("{}{}{}", job.queue(), job.id(), job.created_at()));
        }
        for jobs in self.ready.chunk_by(|one, next| one.queue() == next.queue()) {
            call.arg(jobs[0].queue()).arg(jobs.len());
            for job in jobs {
                call.arg(job.created_at()).arg(job.id());
            }
        }
    }
}
