//! Sends one piece of paperwork, once.

use http::{Method, header};
use reqwest::Request;

use super::{
    Bearer, Opco, Reply,
    body::{self, GuardedBody, LeaseCheck, SendState, SendTracker},
    transport,
};
use crate::{
    job::{Call, CallBody, Failure, FailureCode},
    secret::Secret,
};

impl Opco {
    pub async fn send(
        &self,
        bearer: &Bearer,
        api_key: &Secret,
        call: Call,
        call_body: CallBody,
        lease_holds: LeaseCheck,
    ) -> Reply {
        if !lease_holds() {
            return Reply::Withheld;
        }
        let (exchange, tracker) = match self.request(bearer, api_key, call, call_body, lease_holds) {
            Ok((request, tracker)) => {
                (transport::exchange(&self.client, request, self.settings.timeout), tracker)
            }
            Err(failure) => return Reply::Rejected(failure),
        };
        let reply = match exchange.await {
            Ok(reply) => Reply::from_http_reply(call, &reply, &self.mask(bearer, api_key)),
            Err(error) => Reply::from_transport_error(&error),
        };
        match (reply, tracker.finish()) {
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
        }
    }

    fn request(
        &self,
        bearer: &Bearer,
        api_key: &Secret,
        call: Call,
        call_body: CallBody,
        lease_holds: LeaseCheck,
    ) -> Result<(Request, SendTracker), Failure> {
        let (content_type, frames) = match call.spec().json_part {
            Some(part) => body::multipart(part, call_body),
            None => body::json(call_body.json),
        };
        let (body, tracker) = GuardedBody::new(frames, lease_holds);
        let mut request = Request::new(Method::POST, self.write_urls[&call].clone());
        *request.headers_mut() = self.call_headers(bearer, api_key)?;
        request.headers_mut().insert(header::CONTENT_TYPE, content_type);
        *request.body_mut() = Some(reqwest::Body::wrap(body));
        Ok((request, tracker))
    }
}
