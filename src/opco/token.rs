//! The OAuth2 token that identifies this software to one OPCO.

use std::{fmt, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::{
    Settings,
    dpop::Prover,
    error_body,
    fields::Fields,
    mask::Mask,
    profile::{Profile, TokenAuth},
    transport::{self, HttpReply},
};
use crate::{job::FailureCode, secret::Secret};

const ASSUMED_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: Duration = Duration::from_secs(86_400);
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// A token is used for at least this long, so that even a short-lived one serves those who waited for it.
const SHORTEST_USE: Duration = Duration::from_millis(250);
/// After a failed token request, callers get the same error for this long, with no new request.
const FAILURE_MEMORY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Bearer(Arc<Token>);

struct Token {
    text: Secret,
    header: HeaderValue,
    renew_at: Instant,
    expires_at: Instant,
}

impl Bearer {
    fn read(json: &str, asked_at: Instant) -> Option<Self> {
        let fields = Fields::parse(json)?;
        let text = fields.text("access_token")?;
        let mut header = HeaderValue::try_from(format!("Bearer {text}")).ok()?;
        header.set_sensitive(true);
        let stated =
            fields.text("expires_in").and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
        let lifetime = stated.unwrap_or(ASSUMED_LIFETIME).min(LONGEST_LIFETIME);
        let soonest = Instant::now() + SHORTEST_USE;
        Some(Self(Arc::new(Token {
            text: text.into(),
            header,
            renew_at: (asked_at + lifetime - RENEWAL_MARGIN.min(lifetime / 2)).max(soonest),
            expires_at: (asked_at + lifetime).max(soonest),
        })))
    }

    pub(super) fn header(&self) -> HeaderValue {
        self.0.header.clone()
    }

    pub(super) fn expose(&self) -> &str {
        self.0.text.expose()
    }
}

impl fmt::Debug for Bearer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TokenError {
    /// The token server refused our credentials, as opposed to being unreachable or overloaded.
    pub refused: bool,
    pub message: String,
}

impl TokenError {
    fn failed(cause: impl fmt::Display) -> Self {
        Self { refused: false, message: format!("The token request failed: {cause}.") }
    }
}

pub struct Tokens {
    endpoint: Endpoint,
    current: Mutex<Option<Bearer>>,
    /// Locked during a token request, so that there is one at a time.
    flight: tokio::sync::Mutex<Flight>,
}

#[derive(Default)]
struct Flight {
    prover: Option<Prover>,
    failure: Option<(Instant, TokenError)>,
}

impl Tokens {
    pub fn new(client: reqwest::Client, settings: &Settings, profile: &Profile) -> Self {
        Self {
            endpoint: Endpoint::new(client, settings, profile),
            current: Mutex::default(),
            flight: tokio::sync::Mutex::default(),
        }
    }

    pub async fn bearer(&self) -> Result<Bearer, TokenError> {
        match self.current_before(|token| token.renew_at) {
            Some(bearer) => Ok(bearer),
            // Boxed, to keep this rare path out of every job's future.
            None => Box::pin(self.replace()).await,
        }
    }

    pub async fn renew(&self, refused: &Bearer) -> Result<Bearer, TokenError> {
        // A second 401 can fail the job, so a token that is due for renewal is discarded too.
        let unfit = |current: &mut Bearer| {
            Arc::ptr_eq(&current.0, &refused.0) || current.0.renew_at <= Instant::now()
        };
        self.current.lock().take_if(unfit);
        self.bearer().await
    }

    fn current_before(&self, limit: fn(&Token) -> Instant) -> Option<Bearer> {
        self.current.lock().clone().filter(|bearer| Instant::now() < limit(&bearer.0))
    }

    /// Fetches a new token. While the old one is valid, callers use it rather than wait for another's
    /// request or fail with it.
    async fn replace(&self) -> Result<Bearer, TokenError> {
        let unexpired = || self.current_before(|token| token.expires_at);
        let mut flight = match (self.flight.try_lock(), unexpired()) {
            (Ok(flight), _) => flight,
            (Err(_), Some(bearer)) => return Ok(bearer),
            (Err(_), None) => self.flight.lock().await,
        };
        if let Some(bearer) = self.current_before(|token| token.renew_at) {
            return Ok(bearer);
        }
        if let Some((_, error)) = flight.failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_MEMORY) {
            return unexpired().ok_or_else(|| error.clone());
        }
        match self.endpoint.fetch(&mut flight.prover).await {
            Ok(bearer) => Ok(self.current.lock().insert(bearer).clone()),
            Err(error) => {
                flight.failure = Some((Instant::now(), error.clone()));
                unexpired().ok_or(error)
            }
        }
    }
}

struct Endpoint {
    client: reqwest::Client,
    url: Url,
    timeout: Duration,
    form: Secret,
    /// The credentials for HTTP Basic, when they are not in the form.
    basic: Option<Secret>,
    client_secret: Secret,
    dpop: bool,
}

impl Endpoint {
    fn new(client: reqwest::Client, settings: &Settings, profile: &Profile) -> Self {
        let (id, secret) = (settings.client_id.trim(), settings.client_secret.expose().trim());
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        if !profile.scope.is_empty() {
            form.append_pair("scope", &profile.scope);
        }
        let basic = match profile.token_auth {
            TokenAuth::Form => {
                form.extend_pairs([("client_id", id), ("client_secret", secret)]);
                None
            }
            TokenAuth::Basic => {
                // RFC 6749, 2.3.1: each is form-encoded first.
                let pair = [id, secret]
                    .map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
                Some(base64_simd::STANDARD.encode_to_string(pair.join(":")).into())
            }
        };
        Self {
            client,
            url: settings.token_url.clone(),
            timeout: settings.timeout,
            form: form.finish().into(),
            basic,
            client_secret: settings.client_secret.clone(),
            dpop: profile.dpop,
        }
    }

    async fn fetch(&self, prover: &mut Option<Prover>) -> Result<Bearer, TokenError> {
        if self.dpop && prover.is_none() {
            let generated =
                tokio::task::spawn_blocking(Prover::generate).await.map_err(TokenError::failed)?;
            *prover = Some(generated.map_err(TokenError::failed)?);
        }
        let asked_at = Instant::now();
        let mut reply = self.ask(prover).await?;
        if self.dpop && reply.status.is_client_error() && reply.text.contains("use_dpop_nonce") {
            reply = self.ask(prover).await?;
        }
        if reply.status.is_success() {
            // A 2xx reply is never quoted in an error: it may hold a token under another name.
            return Bearer::read(&reply.text, asked_at)
                .ok_or_else(|| TokenError::failed("the reply holds no usable access_token"));
        }
        let mask =
            Mask::new([self.client_secret.expose(), self.basic.as_ref().map_or("", Secret::expose), ""]);
        let lead = format!("The token server answered {}", reply.status.as_u16());
        let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&reply.status);
        Err(TokenError {
            refused: !passing && !reply.status.is_server_error(),
            message: error_body::failure(FailureCode::OpcoForbidden, &lead, &reply.text, &mask).message,
        })
    }

    async fn ask(&self, prover: &mut Option<Prover>) -> Result<HttpReply, TokenError> {
        let mut request = (self.client.post(self.url.clone()))
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(self.form.expose().to_owned());
        if let Some(basic) = &self.basic {
            request = request.header(header::AUTHORIZATION, format!("Basic {}", basic.expose()));
        }
        if let Some(prover) = prover {
            request = request.header("dpop", prover.proof(&self.url).map_err(TokenError::failed)?);
        }
        let request = request.build().map_err(|error| TokenError::failed(error.without_url()))?;
        let reply =
            transport::exchange(&self.client, request, self.timeout).await.map_err(TokenError::failed)?;
        if let (Some(prover), Some(nonce)) = (prover, reply.headers.get("dpop-nonce")) {
            prover.nonce = nonce.to_str().ok().map(str::to_owned);
        }
        Ok(reply)
    }
}
