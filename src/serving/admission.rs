//! Bounds the memory that requests take. A large request waits for a reservation from a shared budget
//! of bytes. A small one never waits. When too many of either are under way, the next is refused.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

use crate::refusal::{Code, Refusal};

const SMALL_BYTES: usize = 64 << 10;
const MAX_SMALL_REQUESTS: usize = 2_048;
const MAX_LARGE_REQUESTS: usize = 256;
const MAX_WAIT: Duration = Duration::from_mins(1);
/// The longest pause in an upload, so that a stalled sender cannot keep its reservation. The whole body
/// gets this long, plus a second for each `SMALL_BYTES` of a large one.
const MAX_SILENCE: Duration = Duration::from_secs(20);
const DRAIN_TIME: Duration = Duration::from_secs(5);
const GRPC_PREFIX: usize = 5;

pub struct Admission {
    max_request_bytes: usize,
    budget_bytes: usize,
    small: Semaphore,
    large: Semaphore,
    /// One permit is one KiB.
    budget: Semaphore,
}

/// A request's share of the limits, held until it has been answered.
pub struct Reservation<'a> {
    _count: SemaphorePermit<'a>,
    bytes: Option<SemaphorePermit<'a>>,
}

impl Admission {
    pub fn new(max_request_bytes: usize, budget_bytes: usize) -> Self {
        Self {
            max_request_bytes,
            budget_bytes,
            small: Semaphore::new(MAX_SMALL_REQUESTS),
            large: Semaphore::new(MAX_LARGE_REQUESTS),
            budget: Semaphore::new(budget_bytes.div_ceil(1024)),
        }
    }

    /// Takes a reservation for the request and reads its whole body.
    pub async fn admit(&self, mut body: Body, is_grpc: bool) -> Result<(Bytes, Reservation<'_>), Refusal> {
        let admitted = self.read(&mut body, is_grpc).await;
        if admitted.is_err() && !is_grpc {
            // Discard the rest of the body. Many clients read no reply until they have sent everything,
            // and would see a connection reset instead of the refusal.
            tokio::spawn(timeout(DRAIN_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
        admitted
    }

    async fn read(&self, body: &mut Body, is_grpc: bool) -> Result<(Bytes, Reservation<'_>), Refusal> {
        let mut reservation =
            Reservation { _count: self.small.try_acquire().map_err(|_| busy())?, bytes: None };
        let limit = self.max_request_bytes + if is_grpc { GRPC_PREFIX } else { 0 };
        let mut declared =
            body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let (mut received, mut deadline) = (Vec::new(), Instant::now() + MAX_SILENCE);
        loop {
            if let (true, Some([_, length @ ..])) = (is_grpc, received.first_chunk::<GRPC_PREFIX>()) {
                declared = Some(GRPC_PREFIX + u32::from_be_bytes(*length) as usize);
                if Some(received.len()) > declared {
                    return Err(Refusal::invalid("", "The call holds more than one message."));
                }
            }
            let at_least = declared.unwrap_or(received.len());
            if at_least > limit {
                let message =
                    format!("The request is larger than the limit of {} bytes.", self.max_request_bytes);
                return Err(Refusal::new(Code::TooLarge, message));
            }
            if at_least > SMALL_BYTES && reservation.bytes.is_none() {
                let bytes = declared.unwrap_or(limit);
                reservation = Box::pin(self.reserve(bytes)).await?;
                deadline = Instant::now() + MAX_SILENCE + Duration::from_secs((bytes / SMALL_BYTES) as u64);
            }
            if body.is_end_stream() {
                break;
            }
            received.reserve_exact(at_least.saturating_sub(received.len()));

            match timeout_at(deadline.min(Instant::now() + MAX_SILENCE), body.frame()).await {
                Ok(Some(Ok(frame))) => received.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                Ok(None) => break,
                Ok(Some(Err(error))) => {
                    return Err(Refusal::invalid("", format!("The body was cut short: {error}.")));
                }
                Err(_) => return Err(Refusal::new(Code::Timeout, "The body came too slowly.")),
            }
        }
        Ok((received.into(), reservation))
    }

    async fn reserve(&self, bytes: usize) -> Result<Reservation<'_>, Refusal> {
        let count = self.large.try_acquire().map_err(|_| busy())?;
        let share = self.budget.acquire_many(bytes.min(self.budget_bytes).div_ceil(1024) as u32);
        Ok(Reservation { _count: count, bytes: timeout(MAX_WAIT, share).await.map_err(|_| busy())?.ok() })
    }
}

fn busy() -> Refusal {
    metrics::counter!("opco_relay_overload_refusals_total").increment(1);
    Refusal::unavailable("This replica has too many requests under way. Try again.")
}
