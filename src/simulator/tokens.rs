//! The token server, and the API's check of its tokens: OAuth2 client credentials, with DPoP (RFC 9449) where
//! the OPCO wants it.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use base64_simd::{STANDARD, URL_SAFE_NO_PAD};
use chrono::Utc;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::ledger::Call;
use super::reply::Reply;
use super::request::Request;
use super::settings::{DpopMode, Settings};

pub const CLIENT_ID: &str = "simulator";
pub const CLIENT_SECRET: &str = "simulator-secret";
const PROOF_AGE_SECONDS: u64 = 300;

#[derive(Default)]
pub(super) struct Tokens {
    issued: HashMap<String, Token>,
    used_proofs: HashSet<String>,
}

struct Token {
    issued_at: Instant,
    lifetime: Duration,
    /// The public key of the token request's proof, if the token is of type `DPoP`.
    bound_to: Option<Value>,
}

struct Proof {
    key: Value,
    claims: Value,
}

impl Tokens {
    pub fn issue(&mut self, Request { dialect, call, .. }: &Request, settings: &Settings) -> Reply {
        let refuse = |status, error: &str, description: &str| {
            Reply::json(status, &json!({ "error": error, "error_description": description }))
        };
        if call.method != "POST"
            || !call.header("content-type").starts_with("application/x-www-form-urlencoded")
        {
            return refuse(400, "invalid_request", "expected a form POST");
        }
        let form: HashMap<_, _> = url::form_urlencoded::parse(call.body.as_bytes()).collect();
        let field = |name| form.get(name).map(AsRef::as_ref);
        let basic = format!("Basic {}", STANDARD.encode_to_string(format!("{CLIENT_ID}:{CLIENT_SECRET}")));
        let known = call.header("authorization") == basic
            || (field("client_id"), field("client_secret")) == (Some(CLIENT_ID), Some(CLIENT_SECRET));
        if !known || settings.refuse_client {
            return refuse(401, "invalid_client", "unknown client or wrong secret");
        }
        if field("grant_type") != Some("client_credentials") {
            return refuse(400, "unsupported_grant_type", "expected client_credentials");
        }
        if field("scope") != dialect.scope {
            return refuse(
                400,
                "invalid_scope",
                &format!("expected {}", dialect.scope.unwrap_or("no scope")),
            );
        }
        let mut bound_to = None;
        if dialect.dpop {
            match (self.verify_proof(call), &settings.dpop_nonce) {
                (Err(error), _) => return refuse(400, "invalid_dpop_proof", &format!("{error:#}")),
                (Ok(proof), Some(nonce)) if proof.claims["nonce"] != **nonce => {
                    let mut reply = refuse(400, "use_dpop_nonce", "the proof needs a nonce");
                    reply.headers.insert("dpop-nonce".into(), nonce.clone());
                    return reply;
                }
                (Ok(proof), _) => bound_to = (settings.dpop_mode != DpopMode::Unbound).then_some(proof.key),
            }
        }
        let token = format!("token-{:032x}", rand::random::<u128>());
        let token_type = if bound_to.is_some() { "DPoP" } else { "Bearer" };
        let issued = Token { issued_at: Instant::now(), lifetime: settings.token_lifetime, bound_to };
        self.issued.insert(token.clone(), issued);
        let expires_in = settings.token_lifetime.as_secs();
        Reply::json(
            200,
            &json!({ "access_token": token, "token_type": token_type, "expires_in": expires_in }),
        )
    }

    /// The API's 401 for a call that presents a known token in the wrong way.
    pub fn challenge(&mut self, call: &Call, settings: &Settings) -> Option<Reply> {
        let refuse = |challenge: String| {
            let headers = [("www-authenticate".into(), challenge)].into();
            Reply { status: 401, headers, body: String::new() }
        };
        let dpop_error = |error: &str| refuse(format!(r#"DPoP error="{error}", algs="RS256""#));
        let (scheme, token) = credentials(call);
        let bound_to = self.issued.get(token)?.bound_to.clone();
        let Some(key) = bound_to.filter(|_| settings.dpop_mode == DpopMode::Enforced) else {
            return (scheme != "Bearer").then(|| refuse("Bearer".into()));
        };
        if scheme != "DPoP" {
            return Some(dpop_error("invalid_token"));
        }
        let token_hash = URL_SAFE_NO_PAD.encode_to_string(Sha256::digest(token));
        match (self.verify_proof(call), &settings.dpop_api_nonce) {
            (Err(_), _) => Some(dpop_error("invalid_dpop_proof")),
            (Ok(proof), _) if proof.claims["ath"] != token_hash => Some(dpop_error("invalid_dpop_proof")),
            (Ok(proof), _) if proof.key != key => Some(dpop_error("invalid_token")),
            (Ok(proof), Some(nonce)) if proof.claims["nonce"] != **nonce => {
                let mut reply = dpop_error("use_dpop_nonce");
                reply.headers.insert("dpop-nonce".into(), nonce.clone());
                Some(reply)
            }
            (Ok(_), _) => None,
        }
    }

    /// Whether the call's token is known and has not expired.
    pub fn accept(&self, call: &Call) -> bool {
        self.issued.get(credentials(call).1).is_some_and(|token| token.issued_at.elapsed() < token.lifetime)
    }

    pub fn revoke(&mut self) {
        self.issued.clear();
    }

    fn verify_proof(&mut self, call: &Call) -> anyhow::Result<Proof> {
        let decode = |text: &str| URL_SAFE_NO_PAD.decode_to_vec(text).context("not base64url");
        let (signed, signature) =
            call.header("dpop").rsplit_once('.').context("no DPoP header with a JWT")?;
        let (header, claims) = signed.split_once('.').context("not a JWT")?;
        let header: Value = serde_json::from_slice(&decode(header)?)?;
        let claims: Value = serde_json::from_slice(&decode(claims)?)?;
        ensure!(
            header["typ"] == "dpop+jwt" && header["alg"] == "RS256",
            "expected typ dpop+jwt and alg RS256"
        );

        let jwk = &header["jwk"];
        ensure!(jwk["kty"] == "RSA" && jwk["d"].is_null(), "jwk is not an RSA public key");
        let component = |name: &str| decode(jwk[name].as_str().context("jwk lacks n or e")?);
        let key = RsaPublicKeyComponents { n: component("n")?, e: component("e")? };
        let verified = key.verify(&RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), &decode(signature)?);
        ensure!(verified.is_ok(), "wrong signature");

        let url = format!("http://{}/{}{}", call.header("host"), call.opco, call.path);
        ensure!(
            claims["htm"] == call.method && claims["htu"] == url,
            "expected htm {} and htu {url}",
            call.method
        );
        let issued = claims["iat"].as_i64().context("no iat")?;
        ensure!(issued.abs_diff(Utc::now().timestamp()) <= PROOF_AGE_SECONDS, "iat is not now");
        ensure!(
            self.used_proofs.insert(claims["jti"].as_str().context("no jti")?.into()),
            "jti was used before"
        );
        Ok(Proof { key: jwk.clone(), claims })
    }
}

/// The scheme and the token of the call's `Authorization`.
fn credentials(call: &Call) -> (&str, &str) {
    call.header("authorization").split_once(' ').unwrap_or_default()
}
