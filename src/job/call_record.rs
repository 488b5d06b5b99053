//! The record of each call that a job makes, from which its history and its receipt are shown.
//!
//! A record is written with its call's claim, so it survives a worker that dies during the call. It is
//! sealed, since a plain digest would confirm a guess at the paperwork. The tags and the enum's numbers are
//! stored: never change or reuse one.

use std::time::Duration;

use bytes::Bytes;

use super::{CallBody, Failure, FailureCode, Job, Time};

/// A long outage would add records without end. Past this many, an old one is dropped for each new one.
pub(super) const MAX_CALLS: usize = 32;
const MAX_MESSAGE_BYTES: usize = 160;

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct CallRecord {
    #[prost(uint32, tag = "1")]
    pub step: u32,
    /// The step's count of calls, this one included. A repeat after a 401 does not add to it.
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
    #[prost(int64, tag = "3")]
    pub sent_ms: i64,
    #[prost(uint32, optional, tag = "4")]
    pub duration_ms: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub http_status: Option<u32>,
    #[prost(enumeration = "CallOutcome", tag = "6")]
    pub outcome: i32,
    #[prost(enumeration = "FailureCode", optional, tag = "7")]
    pub cause: Option<i32>,
    /// The start of the failure's message.
    #[prost(string, tag = "8")]
    pub message: String,
    #[prost(bytes = "vec", tag = "9")]
    pub json_sha256: Vec<u8>,
    /// Empty when there was no file.
    #[prost(bytes = "bytes", tag = "10")]
    pub file_sha256: Bytes,
}

/// The API's `CallOutcome` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum CallOutcome {
    UnderWay = 1,
    Accepted = 2,
    Refused = 3,
    NotReceived = 4,
    Unknown = 5,
}

/// How a call ended, as its worker saw it.
pub struct CallEnd<'a> {
    pub outcome: CallOutcome,
    pub duration: Duration,
    pub http_status: Option<u16>,
    pub failure: Option<&'a Failure>,
}

impl CallRecord {
    fn end(&mut self, outcome: CallOutcome, failure: Option<&Failure>) {
        self.set_outcome(outcome);
        if let Some(Failure { code, message, .. }) = failure {
            self.cause = Some(*code);
            self.message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        }
    }
}

impl Job {
    /// Records that the present step, which is claimed, is about to send `body`.
    pub fn note_call(&mut self, now: Time, body: &CallBody) {
        let change = self.history.latest(self.step(), self.revision());
        let calls = &mut self.outcome.calls;
        calls.reserve_exact(1);
        calls.push(CallRecord {
            step: change.step,
            attempt: change.calls,
            sent_ms: now.timestamp_millis(),
            outcome: CallOutcome::UnderWay.into(),
            json_sha256: body.json_sha256().into(),
            file_sha256: body.file_sha256.clone(),
            ..CallRecord::default()
        });
    }

    pub fn note_call_end(&mut self, now: Time, end: CallEnd<'_>) {
        let Some(call) = self.call_under_way() else { return };
        // The claim's write came between the first note of the time and the call.
        call.sent_ms = (now - end.duration).timestamp_millis();
        call.duration_ms = Some(end.duration.as_millis().try_into().unwrap_or(u32::MAX));
        call.http_status = end.http_status.map(Into::into);
        call.end(end.outcome, end.failure);
        self.bound_calls();
    }

    /// Ends the record of a call whose own worker never did.
    pub(super) fn note_lost_call(&mut self, cause: &Failure) {
        let Some(call) = self.call_under_way() else { return };
        call.end(CallOutcome::Unknown, Some(cause));
        self.bound_calls();
    }

    pub(super) fn forget_unsent_call(&mut self) {
        self.outcome.calls.pop_if(|call| call.outcome() == CallOutcome::UnderWay);
    }

    fn call_under_way(&mut self) -> Option<&mut CallRecord> {
        self.outcome.calls.last_mut().filter(|call| call.outcome() == CallOutcome::UnderWay)
    }

    /// Drops first what the OPCO surely does not hold, and never a step's last call.
    fn bound_calls(&mut self) {
        let calls = &mut self.outcome.calls;
        if calls.len() > MAX_CALLS {
            let repeated = (0..calls.len() - 1).filter(|&at| calls[at].step == calls[at + 1].step);
            if let Some(at) = repeated.min_by_key(|&at| calls[at].outcome() == CallOutcome::Unknown) {
                calls.remove(at);
            }
        }
    }
}
