//! How a call's body is stored: its JSON compressed, then the whole sealed.
//!
//! A dossier is mostly field names, and PostgreSQL cannot compress ciphertext. With those names as a
//! dictionary, a job writes a third less to the WAL, which each submit waits for.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use uuid::Uuid;

use super::{Store, sealed::CALL_BODY};
use crate::{job::CallBody, secret::OpenError};

/// Part of the stored format: never change it.
const DICTIONARY: &[u8] = include_bytes!("cerfa.dictionary");
/// Workers budget memory by stored size, so a body must not grow much when it is opened.
const MAX_COMPRESSED_JSON_BYTES: usize = 32 << 10;

impl Store {
    pub(super) fn seal_call_body(&self, id: Uuid, step: usize, body: CallBody) -> Vec<u8> {
        self.ring.seal_message(CALL_BODY.at(id, step), &compress(body))
    }

    pub(super) fn open_call_body(
        &self,
        id: Uuid,
        step: usize,
        sealed: Vec<u8>,
    ) -> Result<CallBody, OpenError> {
        decompress(self.ring.open_message(CALL_BODY.at(id, step), sealed)?)
    }
}

fn compress(body: CallBody) -> CallBody {
    if body.json.len() > MAX_COMPRESSED_JSON_BYTES {
        return body;
    }
    let json = compress_prepend_size_with_dict(&body.json, DICTIONARY).into();
    CallBody { json, is_compressed: true, ..body }
}

fn decompress(body: CallBody) -> Result<CallBody, OpenError> {
    if !body.is_compressed {
        return Ok(body);
    }
    let json = decompress_size_prepended_with_dict(&body.json, DICTIONARY).map_err(|_| OpenError::Damaged)?;
    Ok(CallBody { json: json.into(), is_compressed: false, ..body })
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use sha2::{Digest, Sha256};

    use super::*;

    fn body(json: impl Into<bytes::Bytes>) -> CallBody {
        CallBody { json: json.into(), ..CallBody::default() }
    }

    #[test]
    fn a_stored_body_opens() {
        let dictionary = "c5e44fee41067cd37affdca61be2e44f054f3d7c10635ff7c2673019186624ac";
        assert_eq!(hex::encode(Sha256::digest(DICTIONARY)), dictionary);
        // 14 bytes: one literal, a match of 8 at the dictionary's start, then five literals.
        let stored = hex::decode("0a0e0e000000147b6809506e756c6c7d3001").unwrap();
        let opened = decompress(CallBody::decode(&stored[..]).unwrap());
        assert!(opened == Ok(body(r#"{"cerfa":null}"#)));
    }

    #[test]
    fn a_dossier_shrinks_by_a_third_and_comes_back_whole() {
        let json: serde_json::Value = include_str!("../../samples/dossier.json").parse().unwrap();
        let dossier = body(json.to_string());
        let compressed = compress(dossier.clone());
        assert!(compressed.json.len() < dossier.json.len() * 2 / 3);
        assert!(decompress(compressed) == Ok(dossier));
    }

    #[test]
    fn a_large_body_keeps_its_size() {
        let large = body(vec![b' '; MAX_COMPRESSED_JSON_BYTES + 1]);
        assert!(compress(large.clone()) == large);
        assert!(decompress(large.clone()) == Ok(large));
    }
}
