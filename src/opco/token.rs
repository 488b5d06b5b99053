//! The OAuth2 token that identifies this software to one OPCO.

use std::{fmt, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use reqwest::Request;
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::{
    Settings,
    dpop::{Binding, Challenge, Prover, Scheme},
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

/// An access token, of type `Bearer` or `DPoP`.
#[derive(Clone)]
pub struct Bearer(Arc<Token>);

struct Token {
    text: Secret,
    header: HeaderValue,
    /// Set for a token that is used with DPoP proofs.
    binding: Option<Binding>,
    renew_at: Instant,
    expires_at: Instant,
}

impl Bearer {
    /// With no `prover`, the token goes as `Bearer` whatever its type.
    fn read(json: &str, asked_at: Instant, prover: Option<&Arc<Prover>>) -> Option<Self> {
        let fields = Fields::parse(json)?;
        let text = fields.text("access_token")?;
        let mut header = HeaderValue::try_from(format!("Bearer {text}")).ok()?;
        header.set_sensitive(true);
        let is_dpop = fields.text("token_type").is_some_and(|name| name.eq_ignore_ascii_case("DPoP"));
        let binding = prover.filter(|_| is_dpop).and_then(|prover| Binding::new(prover.clone(), &text));
        let stated =
            fields.text("expires_in").and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
        let lifetime = stated.unwrap_or(ASSUMED_LIFETIME).min(LONGEST_LIFETIME);
        let soonest = Instant::now() + SHORTEST_USE;
        Some(Self(Arc::new(Token {
            text: text.into(),
            header,
            binding,
            renew_at: (asked_at + lifetime - RENEWAL_MARGIN.min(lifetime / 2)).max(soonest),
            expires_at: (asked_at + lifetime).max(soonest),
        })))
    }

    /// Puts the token in a request that is to be sent once.
    pub(super) fn authorize(&self, request: &mut Request) -> Result<Scheme, TokenError> {
        request.headers_mut().insert(header::AUTHORIZATION, self.0.header.clone());
        let Some(binding) = &self.0.binding else { return Ok(Scheme::Bearer) };
        let message = "A DPoP proof could not be signed.";
        binding.prove(request).map_err(|_| TokenError { refused: false, message: message.to_owned() })
    }

    /// Fails if the reply refuses the way in which the token was presented.
    pub(super) fn review(&self, sent: Scheme, reply: &HttpReply) -> Result<(), Challenge> {
        self.0.binding.as_ref().map_or(Ok(()), |binding| binding.review(sent, reply))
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
    prover: Option<Arc<Prover>>,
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
    always_bearer: bool,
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
            always_bearer: settings.always_bearer,
        }
    }

    async fn fetch(&self, prover: &mut Option<Arc<Prover>>) -> Result<Bearer, TokenError> {
        if self.dpop && prover.is_none() {
            let generated =
                tokio::task::spawn_blocking(Prover::generate).await.map_err(TokenError::failed)?;
            *prover = Some(Arc::new(generated.map_err(TokenError::failed)?));
        }
        let prover = prover.as_ref();
        let asked_at = Instant::now();
        let mut reply = self.ask(prover).await?;
        if self.dpop && reply.status.is_client_error() && reply.text.contains("use_dpop_nonce") {
            reply = self.ask(prover).await?;
        }
        if reply.status.is_success() {
            // A 2xx reply is never quoted in an error: it may hold a token under another name.
            return Bearer::read(&reply.text, asked_at, prover.filter(|_| !self.always_bearer))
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

    async fn ask(&self, prover: Option<&Arc<Prover>>) -> Result<HttpReply, TokenError> {
        let mut request = (self.client.post(self.url.clone()))
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(self.form.expose().to_owned());
        if let Some(basic) = &self.basic {
            request = request.header(header::AUTHORIZATION, format!("Basic {}", basic.expose()));
        }
        if let Some(prover) = prover {
            request = request.header("dpop", prover.token_proof(&self.url).map_err(TokenError::failed)?);
        }
        let request = request.build().map_err(|error| TokenError::failed(error.without_url()))?;
        let reply =
            transport::exchange(&self.client, request, self.timeout).await.map_err(TokenError::failed)?;
        if let Some(prover) = prover {
            prover.token_server_nonce.update(&reply);
        }
        Ok(reply)
    }
}
