//! The webhook events, and how a try to deliver one ends. The numbers are stored: never change or reuse one.

use std::time::Duration;

use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

/// The gaps between tries, in seconds: Opcovia's three, then enough to last a day.
const RETRY_GAPS: [u64; 12] = [1, 5, 15, 60, 300, 900, 1_800, 3_600, 7_200, 14_400, 28_800, 32_400];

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

    pub fn status(self) -> Option<u32> {
        (self.0 >= 100).then_some(self.0 as u32)
    }

    pub fn is_success(self) -> bool {
        (200..300).contains(&self.0)
    }

    /// The wait before the next try, if there is to be one, after try number `tries` ended this way.
    pub fn retry_gap(self, tries: usize) -> Option<Duration> {
        let gap = RETRY_GAPS.get(tries - 1).filter(|_| !self.is_success() && self != Self::UNREADABLE);
        gap.copied().map(Duration::from_secs)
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
    fn tries_start_as_opcovias_and_slow_down_over_a_day() {
        let gaps = Vec::from_iter((1..).map_while(|tries| TryOutcome(500).retry_gap(tries)));
        assert_eq!(gaps[..3], [1, 5, 15].map(Duration::from_secs));
        assert!(gaps.is_sorted_by(|a, b| a < b));
        assert!((24..26).contains(&(gaps.iter().sum::<Duration>().as_secs() / 3_600)));
        assert_eq!(TryOutcome(204).retry_gap(1), None);
    }
}
