//! The webhook events, and how a try to deliver one ends. The numbers are stored: never change or reuse one.

use std::time::Duration;

use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

/// The first gaps between tries, in seconds: Opcovia's three, then longer ones.
const FIRST_GAPS: [u64; 11] = [1, 5, 15, 60, 300, 900, 1_800, 3_600, 7_200, 14_400, 28_800];
const LATER_GAP: Duration = Duration::from_hours(9);
/// Enough for five days, which outlasts a long weekend.
const MAX_TRIES: usize = 24;
/// How long a hook gets no try after its receiver has shown an overload, and named no time.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration, EnumIter, IntoStaticStr,
)]
pub enum Event {
    /// Sent on request to one hook, whatever it subscribes to.
    #[strum(serialize = "webhook.test")]
    Test = 0,
    #[strum(serialize = "dossier.etat_changed")]
    DossierEtatChanged = 1,
    #[strum(serialize = "dossier.updated")]
    DossierUpdated = 2,
    #[strum(serialize = "facture.etat_changed")]
    FactureEtatChanged = 3,
    #[strum(serialize = "job.completed")]
    JobCompleted = 4,
    #[strum(serialize = "job.failed")]
    JobFailed = 5,
    #[strum(serialize = "job.progress")]
    JobProgress = 6,
    #[strum(serialize = "sync.started")]
    SyncStarted = 7,
    #[strum(serialize = "sync.batch")]
    SyncBatch = 8,
    #[strum(serialize = "sync.completed")]
    SyncCompleted = 9,
    #[strum(serialize = "key.refused")]
    KeyRefused = 10,
    #[strum(serialize = "key.expiring")]
    KeyExpiring = 11,
    #[strum(serialize = "job.waiting")]
    JobWaiting = 12,
    #[strum(serialize = "facture.updated")]
    FactureUpdated = 13,
}

impl Event {
    pub fn subscribable() -> impl Iterator<Item = Self> {
        Self::iter().filter(|&event| event != Self::Test)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn has_dossier(self) -> bool {
        matches!(self, Self::DossierEtatChanged | Self::DossierUpdated)
    }
}

/// The events that a hook or a feed subscribes to.
pub enum EventSet {
    /// Those of later versions too.
    All,
    Only(Vec<Event>),
}

impl EventSet {
    pub const WILDCARD: &str = "*";

    /// The names that a request may give.
    pub fn choices() -> impl Iterator<Item = &'static str> {
        Event::subscribable().map(Event::name).chain([Self::WILDCARD])
    }

    /// From the stored form, in which no number at all stands for all events.
    pub fn from_numbers(numbers: &[i16]) -> Self {
        let known = numbers.iter().filter_map(|&number| i32::from(number).try_into().ok());
        if numbers.is_empty() { Self::All } else { Self::Only(known.collect()) }
    }

    pub fn numbers(&self) -> Vec<i16> {
        match self {
            Self::All => Vec::new(),
            Self::Only(events) => events.iter().map(|&event| event as i16).collect(),
        }
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::All => vec![Self::WILDCARD.to_owned()],
            Self::Only(events) => events.iter().map(|event| event.name().to_owned()).collect(),
        }
    }

    pub fn contains(&self, event: Event) -> bool {
        match self {
            Self::All => true,
            Self::Only(events) => events.contains(&event),
        }
    }
}

/// How one try of a delivery ended: the receiver's HTTP status or, below 100, why there was none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TryOutcome(pub i16);

impl TryOutcome {
    pub const TIMEOUT: Self = Self(1);
    pub const NO_CONNECTION: Self = Self(2);
    pub const CUT: Self = Self(3);
    pub const PRIVATE_ADDRESS: Self = Self(4);
    pub const UNREADABLE: Self = Self(5);
    /// The receiver wants no more events, so its hook is disabled.
    pub const GONE: Self = Self(410);

    pub fn status(self) -> Option<u32> {
        (self.0 >= 100).then_some(self.0 as u32)
    }

    pub fn is_success(self) -> bool {
        (200..300).contains(&self.0)
    }

    /// The wait before the next try, if there is to be one, after try number `tries` ended this way.
    pub fn retry_gap(self, tries: usize) -> Option<Duration> {
        let gap = FIRST_GAPS.get(tries - 1).copied().map_or(LATER_GAP, Duration::from_secs);
        (tries < MAX_TRIES && !self.is_success() && self != Self::UNREADABLE).then_some(gap)
    }

    /// How long the whole hook gets no try after this reply, whose `Retry-After` is given. Standard Webhooks
    /// asks to slow down after a 429, a 502 or a 504. A 410's pause gives time to disable the hook.
    pub fn hook_pause(self, retry_after: Option<Duration>) -> Option<Duration> {
        match self.0 {
            410 => Some(SHORTEST_PAUSE),
            429 | 502 | 504 => retry_after.max(Some(SHORTEST_PAUSE)),
            503 => retry_after,
            _ => None,
        }
    }

    /// What went wrong, in words for the tenant. None for a success.
    pub fn fault(self) -> Option<String> {
        Some(match self {
            _ if self.is_success() => return None,
            Self::TIMEOUT => "The receiver did not answer in time.".to_owned(),
            Self::NO_CONNECTION => "No connection: check the name, the port and the certificate.".to_owned(),
            Self::CUT => "The connection ended without an HTTP reply.".to_owned(),
            Self::PRIVATE_ADDRESS => "The URL leads to a private address, which is refused.".to_owned(),
            Self::UNREADABLE => "The stored event was altered or moved.".to_owned(),
            Self(status @ 300..400) => format!("The receiver answered {status}. Redirects are not followed."),
            Self(status) => format!("The receiver answered {status}."),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tries_start_as_opcovias_and_slow_down_over_five_days() {
        let gaps = Vec::from_iter((1..).map_while(|tries| TryOutcome(500).retry_gap(tries)));
        assert_eq!(gaps[..3], [1, 5, 15].map(Duration::from_secs));
        assert!(gaps.is_sorted());
        assert!((120..126).contains(&(gaps.iter().sum::<Duration>().as_secs() / 3_600)));
        assert_eq!(TryOutcome(204).retry_gap(1), None);
    }
}
