//! `multipart/form-data`: a part `data` with the JSON, and file parts named like the `_files` keys.

use bytes::Bytes;
use strum::IntoEnumIterator;

use super::extract::text;
use crate::{
    job::Kind,
    paperwork::in_words,
    refusal::{Code, Refusal},
};

/// Only bounds the work of parsing. The service applies the much lower limit on files.
const MAX_PARTS: usize = 1_000;

/// A file part. Its content is `None` for a file input that was left empty.
pub type FilePart = (Kind, Option<Bytes>);

pub fn is_form(content_type: &str) -> bool {
    content_type.get(..19).is_some_and(|start| start.eq_ignore_ascii_case("multipart/form-data"))
}

pub async fn read(content_type: &str, body: Bytes) -> Result<(String, Vec<FilePart>), Refusal> {
    let broken =
        |error: multer::Error| Refusal::invalid("", format!("The multipart body is broken: {error}."));
    let boundary = multer::parse_boundary(content_type).map_err(broken)?;
    let mut form = multer::Multipart::new(futures_util::stream::iter([Ok::<_, !>(body)]), boundary);
    let (mut json, mut files) = (None, Vec::new());
    while let Some(part) = form.next_field().await.map_err(broken)? {
        if part.index() >= MAX_PARTS {
            let limit = format!("The body has more than the limit of {MAX_PARTS} parts.");
            return Err(Refusal::new(Code::TooLarge, limit));
        }
        let name = String::from_iter(part.name().unwrap_or_default().chars().take(64));
        let is_blank_input = part.file_name() == Some("");
        let content = part.bytes().await.map_err(broken)?;
        match Kind::iter().find(|kind| kind.name() == name) {
            // What a browser sends for a file input that was left empty.
            Some(kind) if is_blank_input && content.is_empty() => files.push((kind, None)),
            Some(kind) => files.push((kind, Some(content))),
            None if name != "data" => {
                let files = in_words(Kind::iter().filter(|kind| kind.takes_file()), "or");
                return Err(Refusal::invalid(name, format!("is not a known part: use data, {files}")));
            }
            None if json.is_some() => return Err(Refusal::invalid("data", "this part is given twice")),
            None => json = Some(text(content)?),
        }
    }
    Ok((json.ok_or_else(|| Refusal::invalid("data", "this part is required, and holds the JSON"))?, files))
}
