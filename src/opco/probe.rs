//! Cheap reads that tell whose fault a failed call was: whether the API is up, and whether it takes a key.

use http::StatusCode;
use serde::de::IgnoredAny;
use tokio::{sync::Mutex, time::Instant};

use super::{
    Caller, Opco, Read, ReadError, SlotSource, Status, TokenError, error_body, fields::Fields,
    health::lacks_route, reply::reports_trouble,
};
use crate::job::{Failure, FailureCode};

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

/// Locked during a probe, so that the jobs which ask meanwhile share it.
#[derive(Default)]
pub struct Probes(Mutex<LastProbe>);

#[derive(Default)]
struct LastProbe {
    ended: Option<(Instant, Health)>,
    has_been_up: bool,
    /// The status route is missing, so it is asked second.
    lacks_status: bool,
}

/// What one read says of the API.
enum Answer {
    Up,
    /// The API says itself that it is down.
    Unhealthy(Failure),
    NoSuchRoute(Failure),
    Failed(Failure),
}

impl Opco {
    /// Whether the API answers, by a read that ends after this call began. The key may be empty.
    pub async fn health(&self, caller: &Caller<'_, impl SlotSource>) -> Result<Health, TokenError> {
        let asked = Instant::now();
        let mut last = self.probes.0.lock().await;
        if let Some((_, health)) = last.ended.as_ref().filter(|(ended, _)| *ended >= asked) {
            return Ok(health.clone());
        }
        // A second read keeps a status route that is missing or broken from stopping a sound OPCO.
        let other = [Read::DossierList, Read::CfaKeyInfo].into_iter().find(|&read| self.offers_read(read));
        let status = Some(Read::Status).filter(|&read| self.offers_read(read));
        let reads = if last.lacks_status { [other, status] } else { [status, other] };
        let mut health = Health::Unknown;
        for read in reads.into_iter().flatten() {
            let answer = self.ask(caller, read).await?;
            if read == Read::Status {
                last.lacks_status = matches!(answer, Answer::NoSuchRoute(_));
            }
            let is_sure = matches!(answer, Answer::Up | Answer::Unhealthy(_));
            health = match answer {
                Answer::Up => Health::Up,
                Answer::Unhealthy(failure) | Answer::Failed(failure) => Health::Down(failure),
                Answer::NoSuchRoute(failure) if last.has_been_up => Health::Down(failure),
                Answer::NoSuchRoute(_) => health,
            };
            if is_sure {
                break;
            }
        }
        last.has_been_up |= health == Health::Up;
        last.ended = Some((Instant::now(), health.clone()));
        Ok(health)
    }

    async fn ask(&self, caller: &Caller<'_, impl SlotSource>, read: Read) -> Result<Answer, TokenError> {
        let query = if read == Read::DossierList { &[("numerosInternes", "0")][..] } else { &[] };
        let (bearer, reply) = match self.get_once(caller, read, query).await {
            Ok((bearer, Ok(reply))) => (bearer, reply),
            Ok((_, Err(error))) => return Ok(Answer::Failed(error.failure())),
            Err(ReadError::Token(error)) => return Err(error),
            Err(error) => {
                return Ok(Answer::Failed(Failure::new(FailureCode::OpcoUnavailable, error.to_string())));
            }
        };
        let mask = self.mask(&bearer, caller.api_key);
        let lead = format!("The OPCO answered {} to a read of {}", reply.status.as_u16(), read.path());
        let failure = error_body::failure(FailureCode::OpcoUnavailable, &lead, &reply.text, &mask);
        let is_json = serde_json::from_str::<IgnoredAny>(&reply.text).is_ok();
        let status =
            Status::read(&reply, &mask).ok().filter(|_| read == Read::Status && reply.status.is_success());
        Ok(match reply.status {
            _ if status.as_ref().is_some_and(Status::is_down) => Answer::Unhealthy(failure),
            _ if status.is_some() => Answer::Up,
            // The other read's JSON 404 is about the dossier that it names.
            _ if lacks_route(&reply) && (read == Read::Status || !is_json) => Answer::NoSuchRoute(failure),
            StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS => Answer::Up,
            StatusCode::NOT_IMPLEMENTED => Answer::NoSuchRoute(failure),
            _ if reply.is_page() || reply.is_server_trouble() => Answer::Failed(failure),
            code if code.is_success()
                && reports_trouble(&reply.text, &Fields::parse(&reply.text).unwrap_or_default()) =>
            {
                Answer::Failed(failure)
            }
            _ => Answer::Up,
        })
    }

    /// Tries the caller's key on a read that names no record, so that a refusal can only be about the key.
    /// A 401 is not repeated with a new token.
    pub async fn try_key(&self, caller: &Caller<'_, impl SlotSource>) -> Result<KeyVerdict, ReadError> {
        let today = chrono::Utc::now().date_naive().to_string();
        let reads = [
            (Read::DossierStatesV2, &[("numeroPage", "1"), ("dateModification", &*today)][..]),
            (Read::InvoiceStates, &[("numeroPage", "1")]),
            (Read::DossierStatesV1, &[]),
            (Read::CfaKeyInfo, &[]),
        ];
        let (read, query) =
            reads.into_iter().find(|(read, _)| self.offers_read(*read)).ok_or(ReadError::Unsupported)?;
        let (bearer, reply) = self.get_once(caller, read, query).await?;
        let reply = reply?;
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
