//! The HTTP client for webhooks: it signs and posts one delivery.

use std::{error::Error, sync::OnceLock, time::Duration};

use base64_simd::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Response};
use sha2::Sha256;
use tokio::time::{Instant, timeout_at};

use super::address_guard::{AddressGuard, PrivateAddress};
use crate::{
    job::{Time, TryOutcome},
    opco::retry_after,
    secret::Secret,
    service::store::{Delivery, Target},
};

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// Node.js and Apache close an idle connection after five seconds.
const LONGEST_IDLE: Duration = Duration::from_secs(4);
/// A reply's body is read only so that its connection can be reused.
const MAX_REPLY_BYTES: usize = 64 << 10;
const SECRET_PREFIX: &str = "whsec_";

pub fn new_secret() -> Secret {
    format!("{SECRET_PREFIX}{}", STANDARD.encode_to_string(rand::random::<[u8; 32]>())).into()
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().fold(mac, Mac::chain_update).finalize().into_bytes().into()
}

/// How a try ended, and the wait that the reply asked for.
pub struct Answer {
    pub outcome: TryOutcome,
    pub retry_after: Option<Duration>,
}

impl From<TryOutcome> for Answer {
    fn from(outcome: TryOutcome) -> Self {
        Self { outcome, retry_after: None }
    }
}

pub struct WebhookClient {
    pub guard: AddressGuard,
    /// The clients without and with TLS. Each is built on first use, since root certificates take memory.
    clients: [OnceLock<Option<Client>>; 2],
}

impl WebhookClient {
    pub fn new(allow_private_targets: bool) -> Self {
        Self { guard: AddressGuard::new(allow_private_targets), clients: Default::default() }
    }

    pub async fn post(&self, Target { url, secret }: &Target, delivery: &Delivery, now: Time) -> Answer {
        if self.guard.refuses_literal(url) {
            return TryOutcome::PRIVATE_ADDRESS.into();
        }
        let Some(client) = self.client(url.scheme() == "https") else {
            return TryOutcome::NO_CONNECTION.into();
        };
        let (id, timestamp, body) = (delivery.id.to_string(), now.timestamp().to_string(), &delivery.body);
        let key =
            STANDARD.decode_to_vec(&secret.expose()[SECRET_PREFIX.len()..]).expect("made by new_secret");
        let standard = hmac(&key, &[id.as_bytes(), b".", timestamp.as_bytes(), b".", body]);
        let request = client
            .post(url.clone())
            .header(http::header::CONTENT_TYPE, "application/json")
            .header("opcovia-event", delivery.event.name())
            .header("opcovia-signature", hex::encode(hmac(secret.expose().as_bytes(), &[body])))
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", format!("v1,{}", STANDARD.encode_to_string(standard)))
            .body(body.clone());

        let deadline = Instant::now() + TIMEOUT;
        match timeout_at(deadline, request.send()).await {
            Ok(Ok(response)) => {
                let outcome = TryOutcome(response.status().as_u16() as i16);
                let retry_after = retry_after(response.headers());
                timeout_at(deadline, drain(response)).await.ok();
                Answer { outcome, retry_after }
            }
            Ok(Err(error)) if is_private_address(&error) => TryOutcome::PRIVATE_ADDRESS.into(),
            Ok(Err(error)) if error.is_connect() => TryOutcome::NO_CONNECTION.into(),
            Ok(Err(_)) => TryOutcome::CUT.into(),
            Err(_) => TryOutcome::TIMEOUT.into(),
        }
    }

    fn client(&self, with_tls: bool) -> Option<&Client> {
        let build = || {
            let builder = Client::builder()
                .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                // A proxy would resolve names itself, and so bypass the address guard.
                .no_proxy()
                .dns_resolver(self.guard.clone())
                .pool_idle_timeout(LONGEST_IDLE);
            let built = if with_tls { builder.build() } else { builder.tls_certs_only([]).build() };
            built.inspect_err(|error| tracing::error!(?error, "cannot make the client for webhooks")).ok()
        };
        self.clients[usize::from(with_tls)].get_or_init(build).as_ref()
    }
}

async fn drain(mut response: Response) {
    let mut bytes = 0;
    while bytes < MAX_REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes += chunk.len();
    }
}

fn is_private_address(error: &reqwest::Error) -> bool {
    std::iter::successors(error.source(), |&cause| cause.source()).any(|cause| cause.is::<PrivateAddress>())
}
