//! Writes a tree as compact JSON.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Member, Text, Value, sorted};

/// Enough for an ordinary dossier, so that the buffer seldom grows.
const USUAL_BYTES: usize = 3072;

#[derive(Clone, Copy)]
enum Keys {
    AsSent,
    Sorted,
}

impl Value<'_> {
    pub fn to_json(&self) -> Bytes {
        self.written(Keys::AsSent).into()
    }

    /// JSON with sorted keys, so that the same content always gives the same bytes.
    pub fn to_canonical(&self) -> Vec<u8> {
        self.written(Keys::Sorted)
    }

    fn written(&self, keys: Keys) -> Vec<u8> {
        let mut out = Vec::with_capacity(USUAL_BYTES);
        write_value(self, keys, &mut out);
        out
    }
}

fn write_value(value: &Value<'_>, keys: Keys, out: &mut Vec<u8>) {
    match value {
        // Files are taken out of the tree before it is written.
        Value::Null | Value::File(_) => out.extend_from_slice(b"null"),
        Value::Bool(true) => out.extend_from_slice(b"true"),
        Value::Bool(false) => out.extend_from_slice(b"false"),
        Value::Number(digits) => out.extend_from_slice(digits.as_bytes()),
        Value::Text(text) => write_text(text, out),
        Value::List(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_value(item, keys, out);
            }
            out.push(b']');
        }
        Value::Object(members) => match keys {
            Keys::AsSent => write_object(members.iter(), keys, out),
            Keys::Sorted => write_object(sorted(members).into_iter(), keys, out),
        },
    }
}

fn write_object<'m>(members: impl Iterator<Item = &'m Member<'m>>, keys: Keys, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (key, value)) in members.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(key, out);
        out.push(b':');
        write_value(value, keys, out);
    }
    out.push(b'}');
}

#[inline]
fn write_text(text: &Text<'_>, out: &mut Vec<u8>) {
    match text {
        Cow::Borrowed(plain) => {
            out.push(b'"');
            out.extend_from_slice(plain.as_bytes());
            out.push(b'"');
        }
        Cow::Owned(any) => serde_json::to_writer(out, any).expect("a Vec takes any string"),
    }
}
