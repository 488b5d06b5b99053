//! Proofs of possession (RFC 9449): for the token request, and for each call made with a token of type `DPoP`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use aws_lc_rs::{
    error::Unspecified,
    rand::SystemRandom,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use http::{HeaderValue, Method, StatusCode, header};
use parking_lot::Mutex;
use reqwest::Request;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::{Position, Url};

use super::{TokenError, fields::Fields, transport::HttpReply};

/// How often one call is made in all, when the API keeps asking for another nonce or scheme.
pub const MAX_TRIES: usize = 3;

/// Signs DPoP proofs. Its key lasts as long as the process, since no server registers it beforehand.
pub struct Prover {
    key: KeyPair,
    /// The encoded JWT header, which holds the public key.
    header: String,
    /// The token server and the API each issue nonces of their own (section 9).
    pub token_server_nonce: Nonce,
    api_nonce: Nonce,
}

/// The last nonce that a server gave.
#[derive(Default)]
pub struct Nonce(Mutex<Option<String>>);

impl Nonce {
    /// Keeps the reply's nonce, which a success may also carry, and says whether there was one.
    pub fn update(&self, reply: &HttpReply) -> bool {
        let given = reply.headers.get("dpop-nonce").and_then(|nonce| nonce.to_str().ok());
        given.inspect(|&nonce| *self.0.lock() = Some(nonce.to_owned())).is_some()
    }
}

impl Prover {
    /// Generates an RSA key, which can block for a second.
    pub fn generate() -> Result<Self, Unspecified> {
        let key = KeyPair::generate(KeySize::Rsa2048)?;
        let public = key.public_key();
        let header = json!({
            "typ": "dpop+jwt",
            "alg": "RS256",
            "jwk": {
                "kty": "RSA",
                "n": encode(public.modulus().big_endian_without_leading_zero()),
                "e": encode(public.exponent().big_endian_without_leading_zero()),
            },
        });
        let header = encode(header.to_string());
        Ok(Self { key, header, token_server_nonce: Nonce::default(), api_nonce: Nonce::default() })
    }

    /// A JWT that is good for one token request.
    pub fn token_proof(&self, url: &Url) -> Result<HeaderValue, Unspecified> {
        self.sign(&claims(&Method::POST, url, &self.token_server_nonce))
    }

    fn sign(&self, claims: &Value) -> Result<HeaderValue, Unspecified> {
        let signed = format!("{}.{}", self.header, encode(claims.to_string()));
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
        HeaderValue::try_from(format!("{signed}.{}", encode(signature))).map_err(|_| Unspecified)
    }
}

fn claims(method: &Method, url: &Url, nonce: &Nonce) -> Value {
    let mut claims = json!({
        "jti": encode(rand::random::<[u8; 16]>()),
        "htm": method.as_str(),
        "htu": &url[..Position::AfterPath],
        "iat": chrono::Utc::now().timestamp(),
    });
    if let Some(nonce) = &*nonce.0.lock() {
        claims["nonce"] = nonce.as_str().into();
    }
    claims
}

/// How a request carried its token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Bearer,
    Dpop,
}

/// A refusal of the way in which the token was presented. It says nothing of the tenant's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Challenge {
    /// The API wants another nonce or scheme, which the next request will have.
    #[error("The OPCO keeps asking for another DPoP nonce or scheme.")]
    Repeat,
    #[error("The OPCO refuses the relay's DPoP proof. Check this machine's clock, and base_url.")]
    InvalidProof,
}

impl From<Challenge> for TokenError {
    fn from(challenge: Challenge) -> Self {
        Self { refused: challenge == Challenge::InvalidProof, message: challenge.to_string() }
    }
}

/// Ties one token to the prover's key.
pub struct Binding {
    prover: Arc<Prover>,
    authorization: HeaderValue,
    token_hash: String,
    /// The API has answered 401 without offering DPoP, as one does that knows nothing of DPoP (section 7.2).
    wants_bearer: AtomicBool,
}

impl Binding {
    pub fn new(prover: Arc<Prover>, token: &str) -> Option<Self> {
        let mut authorization = HeaderValue::try_from(format!("DPoP {token}")).ok()?;
        authorization.set_sensitive(true);
        let token_hash = encode(Sha256::digest(token));
        Some(Self { prover, authorization, token_hash, wants_bearer: AtomicBool::new(false) })
    }

    /// Gives the request the `DPoP` scheme and a new proof, unless the API wants `Bearer`.
    pub fn prove(&self, request: &mut Request) -> Result<Scheme, Unspecified> {
        if self.wants_bearer.load(Ordering::Relaxed) {
            return Ok(Scheme::Bearer);
        }
        let mut claims = claims(request.method(), request.url(), &self.prover.api_nonce);
        claims["ath"] = self.token_hash.as_str().into();
        request.headers_mut().insert("dpop", self.prover.sign(&claims)?);
        request.headers_mut().insert(header::AUTHORIZATION, self.authorization.clone());
        Ok(Scheme::Dpop)
    }

    /// Learns from a reply how the API wants the token, and fails if the reply is only about that.
    pub fn review(&self, sent: Scheme, reply: &HttpReply) -> Result<(), Challenge> {
        let has_nonce = self.prover.api_nonce.update(reply);
        // The RFC has the API answer 401. Some answer 400, as a token server does.
        if ![StatusCode::UNAUTHORIZED, StatusCode::BAD_REQUEST].contains(&reply.status) {
            return Ok(());
        }
        let values = reply.headers.get_all(header::WWW_AUTHENTICATE);
        let asked = Vec::from_iter(values.iter().filter_map(|value| value.to_str().ok())).join(",");
        let in_body = Fields::parse(&reply.text).and_then(|fields| fields.text("error"));
        let has_error = |code: &str| asked.contains(code) || in_body.as_deref() == Some(code);
        let is_401 = reply.status == StatusCode::UNAUTHORIZED;
        match sent {
            Scheme::Dpop if has_error("use_dpop_nonce") => Err(Challenge::Repeat),
            Scheme::Dpop if has_error("invalid_dpop_proof") => {
                let is_stale = has_nonce && asked.contains("nonce");
                Err(if is_stale { Challenge::Repeat } else { Challenge::InvalidProof })
            }
            Scheme::Dpop if is_401 && !offers(&asked, "DPoP") => {
                self.wants_bearer.store(true, Ordering::Relaxed);
                Err(Challenge::Repeat)
            }
            // `Bearer` did not help, so the earlier 401 may have been about something else.
            Scheme::Bearer if is_401 => {
                self.wants_bearer.store(false, Ordering::Relaxed);
                if offers(&asked, "DPoP") { Err(Challenge::Repeat) } else { Ok(()) }
            }
            Scheme::Dpop | Scheme::Bearer => Ok(()),
        }
    }
}

/// Whether a `WWW-Authenticate` value has a challenge of this scheme. Quoted text is skipped.
fn offers(challenges: &str, scheme: &str) -> bool {
    let unquoted = String::from_iter(challenges.split('"').step_by(2));
    let mut first_words = unquoted.split(',').filter_map(|item| item.split_whitespace().next());
    first_words.any(|word| word.eq_ignore_ascii_case(scheme))
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    base64_simd::URL_SAFE_NO_PAD.encode_to_string(bytes)
}
