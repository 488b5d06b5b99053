//! The token server: OAuth2 client credentials, with a DPoP proof (RFC 9449) where the OPCO wants one.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use base64_simd::{STANDARD, URL_SAFE_NO_PAD};
use chrono::Utc;
use serde_json::{Value, json};

use super::ledger::Call;
use super::reply::Reply;
use super::request::Request;
use super::settings::Settings;

pub const CLIENT_ID: &str = "simulator";
pub const CLIENT_SECRET: &str = "simulator-secret";
const PROOF_AGE_SECONDS: u64 = 300;

#[derive(Default)]
pub(super) struct Tokens {
    issued: HashMap<String, (Instant, Duration)>,
    used_proofs: HashSet<String>,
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
        if dialect.dpop {
            match (self.verify_proof(call), &settings.dpop_nonce) {
                (Err(error), _) => return refuse(400, "invalid_dpop_proof", &format!("{error:#}")),
                (Ok(claims), Some(nonce)) if claims["nonce"] != **nonce => {
                    let mut reply = refuse(400, "use_dpop_nonce", "the proof needs a nonce");
                    reply.headers.insert("dpop-nonce".into(), nonce.clone());
                    return reply;
                }
                (Ok(_), _) => {}
            }
        }
        let token = format!("token-{:032x}", rand::random::<u128>());
        self.issued.insert(token.clone(), (Instant::now(), settings.token_lifetime));
        let expires_in = settings.token_lifetime.as_secs();
        Reply::json(200, &json!({ "access_token": token, "token_type": "Bearer", "expires_in": expires_in }))
    }

    pub fn accept(&self, call: &Call) -> bool {
        let token = call.header("authorization").strip_prefix("Bearer ");
        token
            .and_then(|token| self.issued.get(token))
            .is_some_and(|(time, lifetime)| time.elapsed() < *lifetime)
    }

    pub fn revoke(&mut self) {
        self.issued.clear();
    }

    /// Returns the proof's claims.
    fn verify_proof(&mut self, call: &Call) -> anyhow::Result<Value> {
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
        ensure!(claims["htm"] == "POST" && claims["htu"] == url, "expected htm POST and htu {url}");
        let issued = claims["iat"].as_i64().context("no iat")?;
        ensure!(issued.abs_diff(Utc::now().timestamp()) <= PROOF_AGE_SECONDS, "iat is not now");
        ensure!(
            self.used_proofs.insert(claims["jti"].as_str().context("no jti")?.into()),
            "jti was used before"
        );
        Ok(claims)
    }
}
