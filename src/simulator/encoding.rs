//! Turns a reply into an HTTP response, in the OPCO's character set and compression.

use std::io::Write;

use axum::response::Response;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::reply::Reply;
use super::settings::Settings;

/// A reply that already has a `Content-Type`, such as a gateway's error page, is sent as it is.
pub fn encode(Reply { status, headers, body }: Reply, settings: &Settings) -> http::Result<Response> {
    let mut response = Response::builder().status(status);
    for (name, value) in &headers {
        response = response.header(name, value);
    }
    if headers.contains_key("content-type") {
        return response.body(body.into());
    }
    let (content_type, bytes) = if settings.latin1 {
        ("application/json; charset=ISO-8859-1", latin1(&body))
    } else {
        ("application/json", body.into_bytes())
    };
    response = response.header("content-type", content_type);
    if settings.gzip {
        return response.header("content-encoding", "gzip").body(gzip(&bytes).into());
    }
    response.body(bytes.into())
}

/// Characters that ISO-8859-1 lacks become JSON escapes.
fn latin1(json: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ (..0x80 | 0xa0..)) => bytes.push(byte),
            _ => bytes.extend(format!("\\u{unit:04x}").bytes()),
        }
    }
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory cannot fail")
}
