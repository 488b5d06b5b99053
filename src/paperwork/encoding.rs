//! Decodes UTF-8, and turns a byte offset into a line and a column for error messages.

use bytes::Bytes;

use crate::job::Detail;

/// Decodes the body as UTF-8. It is not copied unless its buffer is shared.
pub fn utf8(body: Bytes) -> Result<String, Detail> {
    String::from_utf8(body.into()).map_err(|error| {
        let (bytes, offset) = (error.as_bytes(), error.utf8_error().valid_up_to());
        let what = match bytes {
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "is UTF-16, not UTF-8",
            _ => "is not UTF-8",
        };
        let (byte, position) = (bytes[offset], position(bytes, offset));
        let message =
            format!("the body {what}: 0x{byte:02X} at {position} (byte {offset}); save it as UTF-8");
        Detail::new("", message)
    })
}

/// Lines and columns count from 1, and columns count characters.
pub(super) fn position(text: &[u8], offset: usize) -> String {
    let before = &text[..offset.min(text.len())];
    let line = memchr::memchr_iter(b'\n', before).count() + 1;
    let line_start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
    let starts_character = |byte: &&u8| **byte & 0xC0 != 0x80;
    let column = before[line_start..].iter().filter(starts_character).count() + 1;
    format!("line {line}, column {column}")
}
