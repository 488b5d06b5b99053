//! Parses an HTTP request into a [`Call`].

use bytes::Bytes;
use chrono::Utc;

use super::dialect::Dialect;
use super::ledger::{Call, Upload, sha256};

const SIGNATURES: [(&str, &[u8]); 3] =
    [("application/pdf", b"%PDF-"), ("image/jpeg", b"\xff\xd8\xff"), ("image/png", b"\x89PNG\r\n\x1a\n")];

pub struct Request {
    pub dialect: &'static Dialect,
    pub call: Call,
    /// Why the body could not be read. It is reported only once the caller is authenticated.
    pub body_error: Option<String>,
}

impl Request {
    pub async fn read(
        dialect: &'static Dialect,
        path: &str,
        head: &http::request::Parts,
        body: Bytes,
    ) -> Self {
        let query = head.uri.query().unwrap_or_default();
        let headers = head.headers.iter();
        let mut call = Call {
            time: Utc::now(),
            opco: dialect.id,
            method: head.method.to_string(),
            path: path.into(),
            query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            headers: headers
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
                .collect(),
            ..Call::default()
        };
        call.api_key = call.header("x-api-key").into();
        let body_error = read_body(&mut call, body).await.err().map(|error| error.to_string());
        call.json_sha256 = (!call.body.is_empty()).then(|| sha256(call.body.as_bytes()));
        Self { dialect, call, body_error }
    }
}

async fn read_body(call: &mut Call, body: Bytes) -> anyhow::Result<()> {
    let Ok(boundary) = multer::parse_boundary(call.header("content-type")) else {
        call.body = String::from_utf8(body.into())?;
        return Ok(());
    };
    let mut parts = multer::Multipart::new(tokio_stream::once(Ok::<_, std::io::Error>(body)), boundary);
    while let Some(part) = parts.next_field().await? {
        let name = part.name().unwrap_or_default().to_owned();
        if name == "fichier" && call.file.is_none() {
            anyhow::ensure!(part.file_name().is_some(), "the part fichier has no file name");
            let media_type = part.content_type().map(ToString::to_string).unwrap_or_default();
            let content = part.bytes().await?;
            call.file = Some(Upload::of(&content, &media_type));
            anyhow::ensure!(
                SIGNATURES.iter().any(|(name, start)| *name == media_type && content.starts_with(start)),
                "the file is not the PDF, JPEG or PNG that its type {media_type:?} announces"
            );
        } else {
            anyhow::ensure!(call.part.is_none() && part.file_name().is_none(), "unexpected part {name:?}");
            call.part = Some(name);
            call.body = String::from_utf8(part.bytes().await?.into())?;
        }
    }
    Ok(())
}
