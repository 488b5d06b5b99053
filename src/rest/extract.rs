//! Extractors for the parts of a request. Unlike axum's, they fail with the API's JSON error.

use std::{fmt::Display, sync::Arc};

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use bytes::Bytes;
use http::{HeaderMap, request::Parts};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use strum::VariantArray;
use tonic::metadata::MetadataMap;

use super::error::Refused;
use crate::{
    grpc::Api,
    paperwork,
    refusal::{Code, Refusal},
    view::enum_values,
};

const MAX_SMALL_BODY: usize = 64 << 10;

pub type Service = State<Arc<Api>>;

/// The request's headers, which become the gRPC call's metadata.
pub struct Caller(pub HeaderMap);

impl Caller {
    pub fn request<T>(self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(MetadataMap::from_headers(self.0), tonic::Extensions::new(), message)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = !;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, !> {
        Ok(Self(std::mem::take(&mut parts.headers)))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refused> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|fault| Refusal::new(Code::NotFound, fault.body_text()))?.0))
    }
}

/// The query string. `T` should deny unknown fields: a misspelt `validateOnly` must not send a dossier.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|fault| Refusal::invalid("query", fault.body_text()))?.0))
    }
}

/// The body's bytes, which the request guard has already read and held to the size limit.
pub struct RawBody(pub Bytes);

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = Refused;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refused> {
        let body = request.into_body().collect().await;
        Ok(Self(body.map_err(|fault| Refusal::invalid("", fault.to_string()))?.to_bytes()))
    }
}

/// A small JSON body, whatever its `Content-Type` says.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Refused;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refused> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        if bytes.len() > MAX_SMALL_BODY {
            let limit = format!("The body is larger than this route's limit of {MAX_SMALL_BODY} bytes.");
            return Err(Refusal::new(Code::TooLarge, limit).into());
        }
        let text = text(bytes)?;
        let mut reader = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let body = serde_path_to_error::deserialize(&mut reader).map_err(|fault| {
            Refusal::invalid(fault.path().to_string().trim_matches(['.', '?']), fault.inner().to_string())
        })?;
        reader.end().map_err(|fault| Refusal::invalid("", fault.to_string()))?;
        Ok(Self(body))
    }
}

pub fn text(bytes: Bytes) -> Result<String, Refusal> {
    paperwork::utf8(bytes).map_err(|fault| Refusal::faults(Code::Invalid, vec![fault]))
}

/// The number of the protobuf enum value that is named, or 0 if none is. The name may be in any case,
/// have underscores for hyphens, and start with its protobuf prefix, as in `JOB_TYPE_POST_DOSSIER`.
pub fn enum_number<E: VariantArray + Copy + Display + Into<i32>>(
    path: &str,
    given: Option<&str>,
    proto_name: fn(&E) -> &'static str,
) -> Result<i32, Refusal> {
    let Some(given) = given.filter(|given| !given.is_empty()) else { return Ok(0) };
    let is_named = |value: &&E| {
        let (name, proto_name) = (value.to_string(), proto_name(value));
        let prefix = &proto_name[..proto_name.len() - name.len()];
        given.trim().trim_start_matches(prefix).replace('_', "-").eq_ignore_ascii_case(&name)
    };
    enum_values().iter().find(is_named).map(|&value| value.into()).ok_or_else(|| {
        let names = Vec::from_iter(enum_values::<E>().iter().map(E::to_string));
        Refusal::invalid(path, format!("must be one of {}", names.join(", ")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::JobType;

    #[test]
    fn an_enum_value_is_read_in_each_of_its_spellings() {
        let read = |given| enum_number("type", Some(given), JobType::as_str_name).ok();
        for given in ["sync-batch", " Sync_BATCH ", "JOB_TYPE_SYNC_BATCH", "JOB_TYPE_sync-batch"] {
            assert_eq!(read(given), Some(JobType::SyncBatch.into()), "{given}");
        }
        for given in ["unspecified", "JOB_TYPE_UNSPECIFIED", "JOB_STATE_SYNC_BATCH", "batch", "8"] {
            assert_eq!(read(given), None, "{given}");
        }
    }
}
