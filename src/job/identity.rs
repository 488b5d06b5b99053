//! How tenants and jobs get their ids.

use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

/// The SHA-256 of an API key. A tenant keeps the hash of its first key when the key is replaced.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TenantHash(pub [u8; 32]);

impl TenantHash {
    pub fn of(api_key: &str) -> Self {
        Self(Sha256::digest(api_key).into())
    }

    pub fn tenant(&self) -> Uuid {
        leading_uuid(&self.0)
    }

    /// Opcovia's rule: the start of sha256(hash in lower-case hex + idempotency key).
    pub fn job_id(&self, idempotency_key: &str) -> Uuid {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).expect("two digits a byte");
        leading_uuid(&Sha256::new().chain_update(text).chain_update(idempotency_key).finalize().into())
    }
}

fn leading_uuid(digest: &[u8; 32]) -> Uuid {
    Uuid::from_bytes(*digest.first_chunk().expect("32 bytes hold 16"))
}

pub fn random_id() -> Uuid {
    Builder::from_random_bytes(rand::random()).into_uuid()
}
