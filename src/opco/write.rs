//! Sends one piece of paperwork, once.

use http::{Method, header};
use reqwest::Request;

use super::{
    Bearer, Opco, Reply,
    body::{self, Fate, Gate, GatedBody, Receipt},
    transport,
};
use crate::{
    job::{Call, Failure, FailureCode, Parcel},
    secret::Secret,
};

pub fn path(call: Call) -> &'static str {
    match call {
        Call::DossierV1 => "/v1/dossiers",
        Call::DossierV2 => "/v2/dossiers",
        Call::Convention => "/v1/conventions",
        Call::Facture => "/v1/factures",
        Call::Certificat => "/v2/certificats",
        Call::Document => "/v1/documents",
    }
}

/// The name of the part that holds the JSON, for a call that is multipart.
fn json_part(call: Call) -> Option<&'static str> {
    match call {
        Call::DossierV1 => None,
        Call::DossierV2 => Some("PostDossierRequestV2"),
        Call::Convention => Some("convention"),
        Call::Facture => Some("facture"),
        Call::Certificat => Some("certificat"),
        Call::Document => Some("infosFichier"),
    }
}

impl Opco {
    pub async fn send(
        &self,
        bearer: &Bearer,
        api_key: &Secret,
        call: Call,
        parcel: Parcel,
        gate: Gate,
    ) -> Reply {
        if !gate() {
            return Reply::Withheld;
        }
        let (exchange, receipt) = match self.request(bearer, api_key, call, parcel, gate) {
            Ok((request, receipt)) => {
                (transport::exchange(&self.client, request, self.settings.timeout), receipt)
            }
            Err(failure) => return Reply::Rejected(failure),
        };
        let reply = match exchange.await {
            Ok(answer) => Reply::from_answer(call, &answer, &self.mask(bearer, api_key)),
            Err(silence) => Reply::from_silence(&silence),
        };
        match (reply, receipt.settle()) {
            (_, Fate::Withheld) => Reply::Withheld,
            (Reply::Unknown { failure, .. }, Fate::Unfinished) => {
                let failure = Failure { code: FailureCode::OpcoUnavailable.into(), ..failure };
                Reply::Unavailable { failure, retry_after: None }
            }
            (Reply::Accepted { number: None, .. }, Fate::Unfinished) => {
                let message = "The OPCO answered before it had the whole request.";
                Reply::Unavailable {
                    failure: Failure::new(FailureCode::OpcoUnavailable, message),
                    retry_after: None,
                }
            }
            (reply, Fate::Whole | Fate::Unfinished) => reply,
        }
    }

    fn request(
        &self,
        bearer: &Bearer,
        api_key: &Secret,
        call: Call,
        parcel: Parcel,
        gate: Gate,
    ) -> Result<(Request, Receipt), Failure> {
        let (content_type, frames) = match json_part(call) {
            Some(part) => body::multipart(part, parcel),
            None => body::json(parcel.json),
        };
        let (body, receipt) = GatedBody::new(frames, gate);
        let mut request = Request::new(Method::POST, self.write_urls[call as usize].clone());
        *request.headers_mut() = self.call_headers(bearer, api_key)?;
        request.headers_mut().insert(header::CONTENT_TYPE, content_type);
        *request.body_mut() = Some(reqwest::Body::wrap(body));
        Ok((request, receipt))
    }
}
