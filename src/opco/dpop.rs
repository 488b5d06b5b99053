//! Proofs of possession for a token request (RFC 9449).

use aws_lc_rs::{
    error::Unspecified,
    rand::SystemRandom,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use serde_json::json;
use url::{Position, Url};

/// Signs DPoP proofs. Its key lasts as long as the process, since no server registers it beforehand.
pub struct Prover {
    key: KeyPair,
    /// The last nonce that the token server gave.
    pub nonce: Option<String>,
}

impl Prover {
    /// Generates an RSA key, which can block for a second.
    pub fn generate() -> Result<Self, Unspecified> {
        Ok(Self { key: KeyPair::generate(KeySize::Rsa2048)?, nonce: None })
    }

    /// A JWT that is good for one POST to `url`.
    pub fn proof(&self, url: &Url) -> Result<String, Unspecified> {
        let public = self.key.public_key();
        let header = json!({
            "typ": "dpop+jwt",
            "alg": "RS256",
            "jwk": {
                "kty": "RSA",
                "n": encode(public.modulus().big_endian_without_leading_zero()),
                "e": encode(public.exponent().big_endian_without_leading_zero()),
            },
        });
        let mut claims = json!({
            "jti": encode(rand::random::<[u8; 16]>()),
            "htm": "POST",
            "htu": &url[..Position::AfterPath],
            "iat": chrono::Utc::now().timestamp(),
        });
        if let Some(nonce) = &self.nonce {
            claims["nonce"] = nonce.as_str().into();
        }
        let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
        Ok(format!("{signed}.{}", encode(signature)))
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    base64_simd::URL_SAFE_NO_PAD.encode_to_string(bytes)
}
