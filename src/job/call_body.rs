//! The JSON and the file that one call sends. It is stored sealed, in column `payloads.parcel`.

use bytes::Bytes;
use sha2::{Digest, Sha256};

#[derive(Clone, PartialEq, Eq, prost::Message)]
#[prost(skip_debug)]
pub struct CallBody {
    /// The JSON body, or the JSON part of a multipart call.
    #[prost(bytes = "bytes", tag = "1")]
    pub json: Bytes,
    /// Empty when there is no file.
    #[prost(bytes = "bytes", tag = "2")]
    pub file: Bytes,
    #[prost(enumeration = "MediaType", tag = "3")]
    pub media_type: i32,
    /// None until the numbers of earlier steps are filled in.
    #[prost(message, optional, tag = "4")]
    pub keys: Option<RegisterKeys>,
    /// Made once, at intake. Empty when there is no file, and in what version 0.1.0 stored.
    #[prost(bytes = "bytes", tag = "5")]
    pub file_sha256: Bytes,
    /// Whether `json` is compressed, which it is only inside the store.
    #[prost(bool, tag = "6")]
    pub is_compressed: bool,
}

impl CallBody {
    pub fn json_sha256(&self) -> [u8; 32] {
        Sha256::digest(&self.json).into()
    }

    /// Reads the whole file, so a large one must not be on an async thread.
    pub fn with_file_sha256(self) -> Self {
        Self { file_sha256: Bytes::copy_from_slice(&Sha256::digest(&self.file)), ..self }
    }
}

/// What the register knows a piece of paperwork by. It stores these only sealed, or as keyed digests.
#[derive(Clone, PartialEq, Eq, prost::Message)]
#[prost(skip_debug)]
pub struct RegisterKeys {
    /// Equal for two versions of one contract or invoice.
    #[prost(bytes = "vec", tag = "1")]
    pub identity: Vec<u8>,
    /// The digest of the tidied JSON, and of the file where that counts.
    #[prost(bytes = "vec", tag = "2")]
    pub content: Vec<u8>,
    /// What an OPCO's copy of it would be found by, such as its NIR.
    #[prost(string, repeated, tag = "3")]
    pub likenesses: Vec<String>,
    /// A likeness to file its delivery under, if a fuller version of it would have another identity.
    #[prost(string, optional, tag = "4")]
    pub alias: Option<String>,
    /// The identity names no CFA, so it means nothing outside its tenant.
    #[prost(bool, tag = "5")]
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum MediaType {
    Pdf = 0,
    Jpeg = 1,
    Png = 2,
}

impl MediaType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pdf => "application/pdf",
            Self::Jpeg => "image/jpeg",
            Self::Png => "image/png",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Pdf => "pdf",
            Self::Jpeg => "jpg",
            Self::Png => "png",
        }
    }
}
