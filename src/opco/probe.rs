//! Cheap reads that tell whose fault a failed call was: whether the API is up, and whether it takes a key.

use std::time::Duration;

use http::StatusCode;
use serde::de::IgnoredAny;
use tokio::{sync::Mutex, time::Instant};

use super::{
    Caller, Opco, Read, ReadError, SlotSource, Status, TokenError, error_body, fields::Fields,
    health::lacks_route, reply::reports_trouble, transport::HttpReply,
};
use crate::job::{Failure, FailureCode};

/// How often the token is renewed while a key keeps meeting a 401.
const RENEWAL_GAP: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// The API itself answered, whatever it said of the key.
    Up,
    Down(Failure),
    /// The server has none of the reads that could tell, and never had.
    Unknown,
}

/// What a read with a tenant's key showed of that key.
#[derive(Clone, Debug, PartialEq)]
pub enum KeyVerdict {
    Accepted,
    Refused(Failure),
}

#[derive(Default)]
pub struct Probes {
    /// Locked during a probe, so that the jobs which ask meanwhile share it.
    last: Mutex<LastProbe>,
    /// Since when tries of keys have met a 401 with the present token.
    unauthorized_since: parking_lot::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct LastProbe {
    ended: Option<(Instant, Health)>,
    /// One of the reads has succeeded, so it exists.
    has_succeeded: bool,
    /// The status route is missing, so it is asked second.
    lacks_status: bool,
}

/// What one read says of the API.
enum Answer {
    /// With whether the read itself succeeded.
    Up(bool),
    /// The API says itself that it is down.
    Unhealthy(Failure),
    NoSuchRoute(Failure),
    /// With the reply's status, if there was one.
    Failed(Failure, Option<StatusCode>),
}

/// How the reply to a read differs from that of a working API, whether that takes the read or refuses it.
pub(super) enum Symptom {
    NoSuchRoute,
    /// A page, a redirect or a server's error.
    Failure,
    /// A 2xx that speaks of maintenance or the like.
    TroubleMessage,
    /// A 2xx with `status: "error"`, which is also how some OPCOs refuse a call.
    ErrorStatus,
}

impl Symptom {
    pub(super) fn of(reply: &HttpReply) -> Option<Self> {
        let fields = Fields::parse(&reply.text).unwrap_or_default();
        match reply.status {
            // Servers often send these two with no JSON.
            StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS => None,
            _ if lacks_route(reply) => Some(Self::NoSuchRoute),
            _ if reply.is_page() || reply.is_server_trouble() => Some(Self::Failure),
            status if !status.is_success() || !reports_trouble(&reply.text, &fields) => None,
            _ if fields.says_error() => Some(Self::ErrorStatus),
            _ => Some(Self::TroubleMessage),
        }
    }
}

impl Opco {
    /// Whether the API answers, by a read that ends after this call began. The key may be empty.
    pub async fn health(&self, caller: &Caller<'_, impl SlotSource>) -> Result<Health, TokenError> {
        let asked = Instant::now();
        let mut last = self.probes.last.lock().await;
        if let Some((_, health)) = last.ended.as_ref().filter(|(ended, _)| *ended >= asked) {
            return Ok(health.clone());
        }
        // A second read keeps a status route that is missing or broken from stopping a sound OPCO.
        let other = [Read::DossierList, Read::CfaKeyInfo].into_iter().find(|&read| self.offers_read(read));
        let status = Some(Read::Status).filter(|&read| self.offers_read(read));
        let reads = if last.lacks_status { [other, status] } else { [status, other] };
        let mut health = Health::Unknown;
        for read in reads.into_iter().flatten() {
            let mut answer = self.ask(caller, read).await?;
            // The page may be for this key alone, and must not stop the other tenants.
            if matches!(answer, Answer::Failed(_, Some(StatusCode::FORBIDDEN)))
                && !caller.api_key.expose().is_empty()
            {
                answer = self.ask(&Caller { api_key: &"".into(), slots: caller.slots }, read).await?;
            }
            if read == Read::Status {
                last.lacks_status = matches!(answer, Answer::NoSuchRoute(_));
            }
            let is_sure = matches!(answer, Answer::Up(_) | Answer::Unhealthy(_));
            last.has_succeeded |= matches!(answer, Answer::Up(true));
            health = match answer {
                Answer::Up(_) => Health::Up,
                // A sound API may fail on the dossier that the other read makes up.
                Answer::Failed(_, Some(StatusCode::INTERNAL_SERVER_ERROR))
                    if read != Read::Status && !last.has_succeeded =>
                {
                    health
                }
                Answer::NoSuchRoute(_) if !last.has_succeeded => health,
                Answer::Unhealthy(failure) | Answer::Failed(failure, _) | Answer::NoSuchRoute(failure) => {
                    Health::Down(failure)
                }
            };
            if is_sure {
                break;
            }
        }
        last.ended = Some((Instant::now(), health.clone()));
        Ok(health)
    }

    async fn ask(&self, caller: &Caller<'_, impl SlotSource>, read: Read) -> Result<Answer, TokenError> {
        let query = if read == Read::DossierList { &[("numerosInternes", "0")][..] } else { &[] };
        let (bearer, reply) = match self.get_once(caller, read, query).await {
            Ok((bearer, Ok(reply))) => (bearer, reply),
            Ok((_, Err(error))) => return Ok(Answer::Failed(error.failure(), None)),
            Err(ReadError::Token(error)) => return Err(error),
            Err(error) => {
                return Ok(Answer::Failed(
                    Failure::new(FailureCode::OpcoUnavailable, error.to_string()),
                    None,
                ));
            }
        };
        let mask = self.mask(&bearer, caller.api_key);
        let lead = format!("The OPCO answered {} to a read of {}", reply.status.as_u16(), read.path());
        let failure = error_body::failure(FailureCode::OpcoUnavailable, &lead, &reply.text, &mask);
        let is_json = serde_json::from_str::<IgnoredAny>(&reply.text).is_ok();
        let status =
            Status::read(&reply, &mask).ok().filter(|_| read == Read::Status && reply.status.is_success());
        Ok(match Symptom::of(&reply) {
            _ if status.as_ref().is_some_and(Status::is_down) => Answer::Unhealthy(failure),
            _ if status.is_some() => Answer::Up(true),
            // The other read's JSON 404 is about the dossier that it names.
            Some(Symptom::NoSuchRoute) if read != Read::Status && is_json && !reply.is_server_trouble() => {
                Answer::Up(false)
            }
            Some(Symptom::NoSuchRoute) => Answer::NoSuchRoute(failure),
            Some(_) => Answer::Failed(failure, Some(reply.status)),
            None => Answer::Up(reply.status.is_success()),
        })
    }

    /// Tries the caller's key on a read that names no record, so that a refusal can only be about the key.
    /// A 401 may also be about the token, which is therefore renewed now and then.
    pub async fn try_key(&self, caller: &Caller<'_, impl SlotSource>) -> Result<KeyVerdict, ReadError> {
        self.judge_key(caller, false).await
    }

    /// As [`Self::try_key`], for a caller whose token may be stale: a 401 is repeated once with a new one.
    pub async fn try_new_key(&self, caller: &Caller<'_, impl SlotSource>) -> Result<KeyVerdict, ReadError> {
        let verdict = self.judge_key(caller, true).await?;
        // Only a list is sure to check the key that it is asked with.
        let has_list = [Read::DossierStatesV2, Read::InvoiceStates, Read::DossierStatesV1]
            .iter()
            .any(|&read| self.offers_read(read));
        if verdict == KeyVerdict::Accepted && !has_list { Err(ReadError::Unsupported) } else { Ok(verdict) }
    }

    async fn judge_key(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        renews: bool,
    ) -> Result<KeyVerdict, ReadError> {
        let today = chrono::Utc::now().date_naive().to_string();
        let reads = [
            (Read::DossierStatesV2, &[("numeroPage", "1"), ("dateModification", &*today)][..]),
            (Read::InvoiceStates, &[("numeroPage", "1")]),
            (Read::DossierStatesV1, &[]),
            (Read::CfaKeyInfo, &[]),
        ];
        let (read, query) =
            reads.into_iter().find(|(read, _)| self.offers_read(*read)).ok_or(ReadError::Unsupported)?;
        let (bearer, reply) = if renews {
            self.get(caller, read, query).await?
        } else {
            self.get_once(caller, read, query).await?
        };
        let reply = reply?;
        if reply.status == StatusCode::UNAUTHORIZED {
            let is_due = {
                let mut since = self.probes.unauthorized_since.lock();
                since.get_or_insert_with(Instant::now);
                since.take_if(|since| since.elapsed() >= RENEWAL_GAP).is_some()
            };
            if is_due {
                self.renew(&bearer).await?;
            }
        }
        if reply.status.is_success() && !reply.is_page() {
            return Ok(KeyVerdict::Accepted);
        }
        match ReadError::from_http_reply(&reply, &self.mask(&bearer, caller.api_key)) {
            ReadError::Unauthorized(failure) => Ok(KeyVerdict::Refused(failure)),
            ReadError::Refused(failure) if failure.code() == FailureCode::OpcoForbidden => {
                Ok(KeyVerdict::Refused(failure))
            }
            ReadError::Refused(failure) if failure.code() == FailureCode::OpcoNotFound => {
                Err(ReadError::Unsupported)
            }
            // It got as far as checking the query.
            ReadError::Refused(_) => Ok(KeyVerdict::Accepted),
            error => Err(error),
        }
    }
}
