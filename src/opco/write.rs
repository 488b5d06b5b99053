//! Sends one piece of paperwork, once.

use http::{Method, StatusCode, header};
use reqwest::Request;

use super::{
    Bearer, Opco, Reply,
    body::{self, GuardedBody, LeaseCheck, SendState, SendTracker},
    dpop::{self, Challenge},
    transport,
};
use crate::{
    job::{Call, CallBody, Failure, FailureCode},
    secret::Secret,
};

impl Opco {
    /// Also gives the HTTP status of the reply, if one came.
    pub async fn send(
        &self,
        bearer: &Bearer,
        api_key: &Secret,
        call: Call,
        call_body: CallBody,
        lease_holds: LeaseCheck,
    ) -> (Reply, Option<StatusCode>) {
        let unavailable =
            |challenge: Challenge| Failure::new(FailureCode::OpcoUnavailable, challenge.to_string());
        let mut status = None;
        for _ in 0..dpop::MAX_TRIES {
            status = None;
            match self.send_once(bearer, api_key, call, &call_body, &lease_holds, &mut status).await {
                Ok(reply) => return (reply, status),
                Err(Challenge::Repeat) => {}
                Err(challenge) => {
                    return (
                        Reply::NotReceived { failure: unavailable(challenge), retry_after: None },
                        status,
                    );
                }
            }
        }
        // Calls that run together outdate each other's nonces, so fewer calls are the remedy.
        (Reply::Throttled { failure: unavailable(Challenge::Repeat), retry_after: None }, status)
    }

    async fn send_once(
        &self,
        bearer: &Bearer,
        api_key: &Secret,
        call: Call,
        call_body: &CallBody,
        lease_holds: &LeaseCheck,
        status: &mut Option<StatusCode>,
    ) -> Result<Reply, Challenge> {
        if !lease_holds() {
            return Ok(Reply::Withheld);
        }
        let (exchange, tracker, scheme) = {
            let (mut request, tracker) = match self.request(api_key, call, call_body, lease_holds.clone()) {
                Ok(built) => built,
                Err(failure) => return Ok(Reply::Rejected(failure)),
            };
            let scheme = match bearer.authorize(&mut request) {
                Ok(scheme) => scheme,
                Err(error) => {
                    let failure = Failure::new(FailureCode::OpcoUnavailable, error.message);
                    return Ok(Reply::NotReceived { failure, retry_after: None });
                }
            };
            (transport::exchange(&self.client, request, self.settings.timeout), tracker, scheme)
        };
        let reply = match exchange.await {
            Ok(reply) => {
                *status = Some(reply.status);
                bearer.review(scheme, &reply)?;
                Reply::from_http_reply(call, &reply, &self.mask(bearer, api_key))
            }
            Err(error) => Reply::from_transport_error(&error),
        };
        Ok(match (reply, tracker.finish()) {
            (_, SendState::Withheld) => Reply::Withheld,
            (Reply::Unknown { failure, .. }, SendState::Unfinished) => {
                let failure = Failure { code: FailureCode::OpcoUnavailable.into(), ..failure };
                Reply::NotReceived { failure, retry_after: None }
            }
            (Reply::Accepted(_), SendState::Unfinished) if call.spec().number_field.is_none() => {
                let message = "The OPCO answered before it had the whole request.";
                Reply::NotReceived {
                    failure: Failure::new(FailureCode::OpcoUnavailable, message),
                    retry_after: None,
                }
            }
            (reply, SendState::Whole | SendState::Unfinished) => reply,
        })
    }

    fn request(
        &self,
        api_key: &Secret,
        call: Call,
        call_body: &CallBody,
        lease_holds: LeaseCheck,
    ) -> Result<(Request, SendTracker), Failure> {
        let (content_type, frames) = match call.spec().json_part {
            Some(part) => body::multipart(part, call_body.clone()),
            None => body::json(call_body.json.clone()),
        };
        let (body, tracker) = GuardedBody::new(frames, lease_holds);
        let mut request = Request::new(Method::POST, self.write_urls[&call].clone());
        *request.headers_mut() = self.call_headers(api_key)?;
        request.headers_mut().insert(header::CONTENT_TYPE, content_type);
        *request.body_mut() = Some(reqwest::Body::wrap(body));
        Ok((request, tracker))
    }
}
