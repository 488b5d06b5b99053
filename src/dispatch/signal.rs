//! What calls tell a lane about its OPCO, and the holds that the lane makes of it.

use std::time::Duration;

use uuid::Uuid;

use crate::job::{Call, PauseReason, Time};

/// A part of a lane that can be held while the rest goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// The jobs whose next call is this one.
    Route(Call),
    Tenant(Uuid),
}

impl Part {
    /// Its name in `lane.lua`: a digit for a route, and 32 hex digits for a tenant.
    pub(super) fn name(self) -> Vec<u8> {
        match self {
            Self::Route(call) => vec![b'0' + call as u8],
            Self::Tenant(tenant) => tenant.simple().to_string().into(),
        }
    }

    pub(super) fn named(name: &[u8]) -> Option<Self> {
        match name {
            [digit] => Call::try_from(i32::from(*digit) - i32::from(b'0')).ok().map(Self::Route),
            _ => Uuid::try_parse_ascii(name).ok().map(Self::Tenant),
        }
    }
}

/// Why a lane, or a part of one, lets through only probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub reason: PauseReason,
    pub since: Time,
}

/// What a failed write costs, which decides how often a route that is down is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It was not received.
    Nothing,
    /// It may have arrived, and is looked up or sent again.
    Doubt,
    /// It may have arrived, and a person must find out.
    Person,
}

/// What a call says about the OPCO.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// The API took our token and answered this write, or a read, whatever it said of the paperwork.
    Answered(Option<Call>),
    /// A probe shows that the API is up. Unlike `Answered`, this does not show that our token works.
    Up,
    /// A probe found nothing wrong, but could not show that all is well. The next job still reads before it writes.
    SeemsUp,
    /// A probe failed, or no token can be had.
    Down(PauseReason),
    /// An operator resumed the lane, so all that is held is probed now.
    Resumed,
    /// A write met a 5xx, a timeout or no connection, while the API was not down.
    RouteFailed { call: Call, job: Uuid, tenant: Uuid, loss: Loss },
    /// A fresh token was refused, for a tenant whose key has never worked.
    TokenRefused(Uuid),
    /// A 429.
    Throttled { tenant: Uuid, retry_after: Duration },
    /// The OPCO refuses a key that has worked.
    KeyRefused(Uuid),
    /// The OPCO served this tenant, or the tenant has a new key.
    Served(Uuid),
    /// The job that was to probe this part made no call, so another may.
    NotProbed(Part),
    /// The tenant was deleted, so its queues, its hold and every mention of it go.
    Deleted(Uuid),
}

impl Signal {
    pub(super) fn encode(self) -> Vec<u8> {
        let (route, tenant) = (|call| Part::Route(call).name(), |tenant| Part::Tenant(tenant).name());
        let (letter, rest) = match self {
            Self::Answered(call) => (b'A', call.map(route).unwrap_or_default()),
            Self::Up => (b'H', Vec::new()),
            Self::SeemsUp => (b'I', Vec::new()),
            Self::Down(PauseReason::Credentials) => (b'C', Vec::new()),
            Self::Down(_) => (b'O', Vec::new()),
            Self::Resumed => (b'U', Vec::new()),
            Self::RouteFailed { call, job, tenant: id, loss } => {
                (b'F', [route(call), vec![b'0' + loss as u8], job.into(), tenant(id)].concat())
            }
            Self::TokenRefused(id) => (b'R', tenant(id)),
            Self::Throttled { tenant: id, retry_after } => {
                (b'T', [tenant(id), retry_after.as_millis().to_string().into()].concat())
            }
            Self::KeyRefused(id) => (b'K', tenant(id)),
            Self::Served(id) => (b'S', tenant(id)),
            Self::NotProbed(part) => (b'N', part.name()),
            Self::Deleted(id) => (b'D', tenant(id)),
        };
        [vec![letter], rest].concat()
    }
}
