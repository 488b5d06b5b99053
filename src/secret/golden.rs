//! Values as version 0.1.0 stored them. If a test here fails, mend the code and keep the value.

use uuid::Uuid;

use super::{Fingerprinter, KeyRing, Location};

const KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const LOCATION: Location = Location { field: "payloads.parcel", row: Uuid::from_u128(7), part: 2 };
/// The version, key id, nonce, ciphertext and tag.
const ENVELOPE: [&str; 5] =
    ["01", "517fd29d", "a0a1a2a3a4a5a6a7a8a9aaab", "9c917d1d12b81f52ae", "500c6c93ed5c8d3e19dd2f88ff63f219"];

#[test]
fn a_released_envelope_opens() {
    let ring: KeyRing = KEY.parse().unwrap();
    assert_eq!(ring.open(LOCATION, hex::decode(ENVELOPE.concat()).unwrap()).unwrap(), &b"a dossier"[..]);
}

#[test]
fn a_new_envelope_has_the_released_version_key_id_and_length() {
    let envelope = hex::encode(KEY.parse::<KeyRing>().unwrap().seal(LOCATION, b"a dossier"));
    assert_eq!(envelope[..10], ENVELOPE[..2].concat());
    assert_eq!(envelope.len(), ENVELOPE.concat().len());
}

#[test]
fn a_keyed_fingerprint_is_as_released() {
    let fingerprint = Fingerprinter::new(b"fingerprint key").of(Uuid::from_u128(7), &[b"poll", b"akto"]);
    assert_eq!(hex::encode(fingerprint), "86e4b53344228663db313c314ddf5dbb");
}
