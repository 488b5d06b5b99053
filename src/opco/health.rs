//! An OPCO's own status, and the validity of a CFA's key. Both are cached briefly.

use std::{collections::HashMap, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{
    Caller, Opco, Read, ReadError, SlotSource,
    error_body::shorten,
    fields::{self, Fields},
    mask::Mask,
    transport::HttpReply,
};
use crate::{paperwork::normalize::Day, secret::Secret};

const STATUS_LIFETIME: Duration = Duration::from_secs(5);
const KEY_INFO_LIFETIME: Duration = Duration::from_secs(30);
const MAX_CACHED_KEYS: usize = 1024;
const MAX_TEXT_BYTES: usize = 1000;
const MAX_VERSIONS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    /// `healthy`, `degraded` or `unhealthy`.
    pub status: String,
    pub supported_versions: Vec<String>,
    /// In seconds; 0 when the OPCO does not say.
    pub uptime: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyInfo {
    /// `success` or `error`.
    pub status: String,
    /// `YYYY-MM-DD`.
    pub date_fin_validite: Option<String>,
    pub comment: Option<String>,
}

/// Errors are not cached, since one caller's refusal says nothing about the next caller.
#[derive(Default)]
pub struct Cache {
    /// Locked during a read, so that concurrent callers share one.
    status: tokio::sync::Mutex<Option<(Instant, Status)>>,
    keys: Mutex<HashMap<[u8; 32], (Instant, KeyInfo)>>,
}

impl Opco {
    /// An OPCO that is down is `unhealthy`, not an error.
    pub async fn status(&self, caller: &Caller<'_, impl SlotSource>) -> Result<Status, ReadError> {
        let mut cached = self.health.status.lock().await;
        if let Some((_, status)) = cached.as_ref().filter(|(at, _)| at.elapsed() < STATUS_LIFETIME) {
            return Ok(status.clone());
        }
        let status = match self.get(caller, Read::Status, &[]).await {
            Ok((bearer, Ok(reply))) => Status::read(&reply, &self.mask(&bearer, caller.api_key))?,
            Ok((_, Err(_))) => Status::down(),
            Err(ReadError::Token(error)) if !error.refused => Status::down(),
            Err(error) => return Err(error),
        };
        *cached = Some((Instant::now(), status.clone()));
        Ok(status)
    }

    /// Asks until when `key` is valid for the CFA with this SIREN.
    pub async fn cfa_key_info(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        siren: &str,
        key: &Secret,
    ) -> Result<KeyInfo, ReadError> {
        let question = [caller.api_key.expose(), siren, key.expose()].map(Sha256::digest);
        let digest = question.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into();
        let fresh = |at: &Instant| at.elapsed() < KEY_INFO_LIFETIME;
        if let Some((_, info)) = self.health.keys.lock().get(&digest).filter(|(at, _)| fresh(at)) {
            return Ok(info.clone());
        }
        let query = [("siren", siren), ("XAPIKEY", key.expose())];
        let (bearer, reply) = self.get(caller, Read::CfaKeyInfo, &query).await?;
        let info = KeyInfo::read(&reply?, &self.mask(&bearer, caller.api_key).and(key.expose()))?;
        let mut keys = self.health.keys.lock();
        keys.retain(|_, (at, _)| fresh(at));
        if keys.len() < MAX_CACHED_KEYS {
            keys.insert(digest, (Instant::now(), info.clone()));
        }
        Ok(info)
    }
}

/// Whether the OPCO lacks this route. No source says which OPCOs have these two reads, so only a reply
/// tells.
pub(super) fn lacks_route(reply: &HttpReply) -> bool {
    [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED, StatusCode::NOT_IMPLEMENTED]
        .contains(&reply.status)
}

impl Status {
    fn down() -> Self {
        Self { status: "unhealthy".to_owned(), supported_versions: Vec::new(), uptime: 0.0 }
    }

    pub(super) fn is_down(&self) -> bool {
        self.status == "unhealthy"
    }

    pub(super) fn read(reply: &HttpReply, mask: &Mask) -> Result<Self, ReadError> {
        match reply.status {
            _ if lacks_route(reply) => return Err(ReadError::Unsupported),
            status if status.is_server_error() => return Ok(Self::down()),
            status if !status.is_success() => return Err(ReadError::from_http_reply(reply, mask)),
            _ => {}
        }
        let fields = Fields::parse(&reply.text).unwrap_or_default();
        let word = fields.text("status").unwrap_or_else(|| reply.text.trim_matches('"').to_owned());
        let status = match word.to_ascii_lowercase().as_str() {
            "healthy" | "success" | "ok" | "up" | "" => "healthy",
            "degraded" => "degraded",
            "unhealthy" | "error" | "ko" | "down" => "unhealthy",
            _ => return Err(ReadError::invalid("it names no known status")),
        };
        let versions = fields.json("supportedVersions").and_then(fields::items).unwrap_or_default();
        let versions = versions.into_iter().filter_map(fields::text).take(MAX_VERSIONS);
        let uptime = fields.text("uptime").and_then(|text| text.parse::<f64>().ok());
        Ok(Self {
            status: status.to_owned(),
            supported_versions: versions.map(|text| shorten(&mask.text(&text), MAX_TEXT_BYTES)).collect(),
            uptime: uptime.filter(|seconds| seconds.is_finite()).unwrap_or_default(),
        })
    }
}

impl KeyInfo {
    fn read(reply: &HttpReply, mask: &Mask) -> Result<Self, ReadError> {
        let fields = Fields::parse(&reply.text).unwrap_or_default();
        let key_unknown = reply.status == StatusCode::NOT_FOUND && fields.says_error();
        if !reply.status.is_success() && !key_unknown {
            let refusal = ReadError::from_http_reply(reply, mask);
            return Err(if lacks_route(reply) { ReadError::Unsupported } else { refusal });
        }
        let last_day = fields.text("dateFinValidite").and_then(|text| Day::read(&text));
        let says_success = fields.text("status").is_some_and(|status| status.eq_ignore_ascii_case("success"));
        if !says_success && !fields.says_error() && last_day.is_none() {
            return Err(ReadError::invalid("it holds neither a status nor a dateFinValidite"));
        }
        Ok(Self {
            status: if fields.says_error() { "error" } else { "success" }.to_owned(),
            date_fin_validite: last_day.map(|day| day.written.to_string()),
            comment: fields.text("comment").map(|text| shorten(&mask.text(&text), MAX_TEXT_BYTES)),
        })
    }
}
