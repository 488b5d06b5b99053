//! The JSON and the file that one call sends. It is stored sealed, in column `payloads.parcel`.

use bytes::Bytes;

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
