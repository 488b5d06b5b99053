//! The key ring and the sealed envelope.
//!
//! An envelope is `version (1) | key id (4) | nonce (12) | ciphertext | tag (16)`. Each [`Location`] has
//! its own AES-256-GCM key, derived with HKDF, so no key seals more than a handful of values and random
//! nonces stay safe at any number of jobs.

use std::{
    fmt,
    str::FromStr,
    sync::atomic::{AtomicUsize, Ordering},
};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use anyhow::{Context, ensure};
use bytes::Bytes;
use hkdf::Hkdf;
use sha2::Sha256;
use uuid::Uuid;

const VERSION: u8 = 1;
const HEADER: usize = 1 + 4 + 12;
const TAG: usize = 16;

/// Identifies a sealing key without revealing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyId(pub i32);

impl KeyId {
    /// How every envelope sealed with this key begins.
    pub fn envelope_prefix(self) -> [u8; 5] {
        let [a, b, c, d] = self.0.to_be_bytes();
        [VERSION, a, b, c, d]
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// The column and row of a sealed value. A value that is copied to another location does not decrypt.
#[derive(Clone, Copy)]
pub struct Location {
    pub field: &'static str,
    pub row: Uuid,
    /// The rest of the row's key, such as a step; 0 when there is none.
    pub part: i64,
}

impl Location {
    fn context(self) -> Vec<u8> {
        [self.row.as_bytes(), &self.part.to_be_bytes()[..], self.field.as_bytes()].concat()
    }
}

/// Why a sealed value could not be decrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("the value is sealed with key {0}, which this replica does not have")]
    MissingKey(KeyId),
    #[error("the sealed value was altered or moved")]
    Damaged,
}

struct Key {
    id: KeyId,
    secret: Hkdf<Sha256>,
}

impl Key {
    fn new(bytes: &[u8]) -> Self {
        let secret = Hkdf::<Sha256>::new(Some(b"opco-relay"), bytes);
        Self { id: KeyId(i32::from_be_bytes(derive(&secret, b"key id"))), secret }
    }

    fn cipher(&self, context: &[u8]) -> Aes256Gcm {
        Aes256Gcm::new(&derive::<32>(&self.secret, context).into())
    }
}

fn derive<const N: usize>(secret: &Hkdf<Sha256>, context: &[u8]) -> [u8; N] {
    let mut derived = [0; N];
    secret.expand(context, &mut derived).expect("N is far below HKDF's limit");
    derived
}

/// The sealing keys. Any of them can decrypt, and one at a time seals.
pub struct KeyRing {
    keys: Vec<Key>,
    sealing: AtomicUsize,
}

impl KeyRing {
    /// A new key, in the form that `from_str` reads.
    pub fn generate_key() -> String {
        base64_simd::STANDARD.encode_to_string(rand::random::<[u8; 32]>())
    }

    /// The keys' ids, in order of preference for sealing.
    pub fn ids(&self) -> Vec<KeyId> {
        self.keys.iter().map(|key| key.id).collect()
    }

    /// From now on, seals with the first key that is not in `unshared`, the keys that some replica lacks.
    /// So during a rolling restart, replicas without the new key can still read every value.
    pub fn choose_sealing_key(&self, unshared: &[KeyId]) {
        let shared = self.keys.iter().position(|key| !unshared.contains(&key.id));
        self.sealing.store(shared.unwrap_or(0), Ordering::Relaxed);
    }

    pub fn seal(&self, location: Location, plain: &[u8]) -> Vec<u8> {
        self.seal_written(location, plain.len(), |envelope| envelope.extend_from_slice(plain))
    }

    /// Encodes straight into the envelope, so that a file is copied once.
    pub fn seal_message(&self, location: Location, message: &impl prost::Message) -> Vec<u8> {
        self.seal_written(location, message.encoded_len(), |envelope| {
            message.encode(envelope).expect("a Vec grows as needed");
        })
    }

    fn seal_written(&self, location: Location, length: usize, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let key = &self.keys[self.sealing.load(Ordering::Relaxed)];
        let (nonce, context) = (rand::random::<[u8; 12]>(), location.context());
        let mut envelope = Vec::with_capacity(HEADER + length + TAG);
        envelope.extend_from_slice(&key.id.envelope_prefix());
        envelope.extend_from_slice(&nonce);
        write(&mut envelope);
        let tag = key
            .cipher(&context)
            .encrypt_inout_detached(&nonce.into(), &context, (&mut envelope[HEADER..]).into())
            .expect("no value comes near GCM's 64 GiB limit");
        envelope.extend_from_slice(&tag);
        envelope
    }

    /// Decrypts in place.
    pub fn open(&self, location: Location, mut envelope: Vec<u8>) -> Result<Bytes, OpenError> {
        let (header, rest) = envelope.split_first_chunk_mut::<HEADER>().ok_or(OpenError::Damaged)?;
        let (text, tag) = rest.split_last_chunk_mut::<TAG>().ok_or(OpenError::Damaged)?;
        let [VERSION, a, b, c, d, nonce @ ..] = *header else { return Err(OpenError::Damaged) };
        let id = KeyId(i32::from_be_bytes([a, b, c, d]));
        let key = self.keys.iter().find(|key| key.id == id).ok_or(OpenError::MissingKey(id))?;
        let (context, length) = (location.context(), text.len());
        key.cipher(&context)
            .decrypt_inout_detached(&nonce.into(), &context, text.into(), &(*tag).into())
            .map_err(|_| OpenError::Damaged)?;
        Ok(Bytes::from(envelope).slice(HEADER..HEADER + length))
    }

    pub fn open_message<M>(&self, location: Location, envelope: Vec<u8>) -> Result<M, OpenError>
    where
        M: prost::Message + Default,
    {
        M::decode(self.open(location, envelope)?).map_err(|_| OpenError::Damaged)
    }
}

impl FromStr for KeyRing {
    type Err = anyhow::Error;

    /// Reads comma-separated base64 keys.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut keys = Vec::new();
        for (number, text) in (1..).zip(text.split(',').map(str::trim).filter(|text| !text.is_empty())) {
            let bytes = base64_simd::forgiving_decode_to_vec(text.as_bytes())
                .with_context(|| format!("key {number} is not base64"))?;
            ensure!(bytes.len() == 32, "key {number} has {} bytes, and a key has 32", bytes.len());
            keys.push(Key::new(&bytes));
        }
        ensure!(!keys.is_empty(), "no key is given");
        Ok(Self { keys, sealing: AtomicUsize::new(0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCATION: Location = Location { field: "payloads.parcel", row: Uuid::from_u128(7), part: 1 };

    #[test]
    fn a_value_opens_only_in_its_own_location() {
        let ring: KeyRing = KeyRing::generate_key().parse().unwrap();
        let envelope = ring.seal(LOCATION, b"2070344999001");
        assert_eq!(ring.open(LOCATION, envelope.clone()).unwrap(), &b"2070344999001"[..]);
        for other in [
            Location { field: "payloads.api_key", ..LOCATION },
            Location { row: Uuid::from_u128(8), ..LOCATION },
            Location { part: 2, ..LOCATION },
        ] {
            assert_eq!(ring.open(other, envelope.clone()), Err(OpenError::Damaged));
        }
    }

    #[test]
    fn any_altered_or_missing_byte_is_noticed() {
        let ring: KeyRing = KeyRing::generate_key().parse().unwrap();
        let envelope = ring.seal(LOCATION, b"dossier");
        for at in 0..envelope.len() {
            let mut altered = envelope.clone();
            altered[at] ^= 1;
            assert!(ring.open(LOCATION, altered).is_err(), "byte {at}");
            assert!(ring.open(LOCATION, envelope[..at].to_vec()).is_err(), "length {at}");
        }
    }

    #[test]
    fn a_new_key_seals_only_once_every_replica_has_it() {
        let (old, new) = (KeyRing::generate_key(), KeyRing::generate_key());
        let behind: KeyRing = old.parse().unwrap();
        let ahead: KeyRing = format!(" {new} , {old},\r\n").parse().unwrap();
        let new_id = ahead.ids()[0];
        ahead.choose_sealing_key(&[new_id]);
        assert!(behind.open(LOCATION, ahead.seal(LOCATION, b"a")).is_ok());
        ahead.choose_sealing_key(&[]);
        assert_eq!(behind.open(LOCATION, ahead.seal(LOCATION, b"a")), Err(OpenError::MissingKey(new_id)));
    }
}
