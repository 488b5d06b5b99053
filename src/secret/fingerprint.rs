//! Keyed digests, which let us compare values that we no longer hold in the clear.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use uuid::Uuid;

/// Makes keyed digests. Its key is stored sealed and never changes, so they survive a rotation of the
/// sealing keys.
pub struct Fingerprinter(Hmac<Sha256>);

impl Fingerprinter {
    pub fn new(key: &[u8]) -> Self {
        Self(Hmac::new_from_slice(key).expect("HMAC takes a key of any length"))
    }

    /// A digest of `parts`, salted with the tenant so that equal values of two tenants do not look equal.
    pub fn of(&self, tenant: Uuid, parts: &[&[u8]]) -> [u8; 16] {
        let mut mac = self.0.clone().chain_update(tenant.as_bytes());
        for part in parts {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part);
        }
        *mac.finalize().into_bytes().first_chunk().expect("SHA-256 gives 32 bytes")
    }
}
