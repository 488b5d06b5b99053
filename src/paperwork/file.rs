//! Files: from base64 to bytes, and from bytes to a media type.

use bytes::Bytes;

use crate::job::MediaType;

/// PDF readers look this far for the header, so scanners and mailers get away with bytes before it.
const PDF_HEADER_WINDOW: usize = 1024;

#[derive(Clone)]
pub struct File {
    pub bytes: Bytes,
    pub media_type: MediaType,
}

impl File {
    pub fn recognise(bytes: Bytes) -> Result<Self, &'static str> {
        let start = &bytes[..bytes.len().min(PDF_HEADER_WINDOW)];
        let media_type = match start {
            [] => return Err("the file is empty"),
            [0xFF, 0xD8, 0xFF, ..] => MediaType::Jpeg,
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1A, b'\n', ..] => MediaType::Png,
            // An archive may hold an uncompressed PDF near its start.
            [b'P', b'K', 3, 4, ..] => return Err("the file is a ZIP or office file, not a PDF, JPEG or PNG"),
            _ if memchr::memmem::find(start, b"%PDF-").is_some() => MediaType::Pdf,
            _ if start.starts_with(b"JVBERi") => return Err("the file is a PDF that is still in base64"),
            _ => return Err("the content of the file is not a PDF, JPEG or PNG"),
        };
        Ok(Self { bytes, media_type })
    }
}

/// Reads base64 that may be wrapped in lines, lack its padding or be a `data:` URL.
pub fn decode(text: &str) -> Result<Bytes, String> {
    let base64 = match text.trim_ascii_start().strip_prefix("data:").map(|url| url.split_once(',')) {
        None => text,
        Some(Some((header, content))) if header.ends_with(";base64") => content,
        Some(_) => return Err("is a data: URL without `;base64,`".into()),
    };
    base64_simd::forgiving_decode_to_vec(base64.as_bytes()).map(Bytes::from).map_err(|_| {
        let in_alphabet = |byte: u8| byte.is_ascii_alphanumeric() || b"+/ \t\r\n\x0C".contains(&byte);
        let unpadded = base64.trim_end_matches(|c: char| c == '=' || c.is_ascii_whitespace());
        match unpadded.bytes().position(|byte| !in_alphabet(byte)) {
            Some(offset) => {
                let position = text.len() - base64.len() + offset + 1;
                format!("is not base64: character {position} is none of A-Z, a-z, 0-9, + and /")
            }
            None => "is not base64: its length or padding is wrong, as when it is cut short".into(),
        }
    })
}
