//! Removes secrets from an OPCO's replies, since some echo the request's headers.

use std::borrow::Cow;

const MASKED: &str = "[secret]";
/// A shorter secret is masked only as a whole word, or it would match inside ordinary words and numbers.
const SHORTEST_UNMISTAKABLE: usize = 8;

pub struct Mask<'a> {
    secrets: [&'a str; 4],
}

impl<'a> Mask<'a> {
    pub fn new([first, second, third]: [&'a str; 3]) -> Self {
        Self { secrets: [first, second, third, ""] }.and("")
    }

    /// Adds a secret that only one call carries.
    pub fn and(mut self, secret: &'a str) -> Self {
        self.secrets[3] = secret;
        self.secrets = self.secrets.map(str::trim);
        // Longest first, in case one secret contains another.
        self.secrets.sort_unstable_by_key(|secret| std::cmp::Reverse(secret.len()));
        self
    }

    fn secrets(&self) -> impl Iterator<Item = &'a str> {
        self.secrets.into_iter().filter(|secret| !secret.is_empty())
    }

    /// Masks each secret as it is, and as a URL or a form spells it.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        for secret in self.secrets() {
            hide(&mut text, secret);
            if text.contains(['%', '+']) {
                hide(&mut text, &url::form_urlencoded::byte_serialize(secret.as_bytes()).collect::<String>());
            }
        }
        text
    }

    /// Masks JSON one literal at a time, so that escapes hide no secret, the result is valid JSON, and the
    /// rest stays as written.
    pub fn json<'t>(&self, json: &'t str) -> Cow<'t, str> {
        if !json.contains('\\') && matches!(self.text(json), Cow::Borrowed(_)) {
            return Cow::Borrowed(json);
        }
        let mut masked = String::with_capacity(json.len());
        let mut rest = json;
        while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
            let (literal, after) = rest[start..].split_at(literal_len(&rest[start..]));
            let plain = serde_json::from_str::<String>(literal).map_or(Cow::Borrowed(literal), Cow::Owned);
            masked.push_str(&rest[..start]);
            match self.text(&plain) {
                Cow::Borrowed(_) => masked.push_str(literal),
                Cow::Owned(text) => masked.push_str(&serde_json::Value::String(text).to_string()),
            }
            rest = after;
        }
        masked.push_str(rest);
        Cow::Owned(masked)
    }
}

/// The length of the string or number that `json` starts with.
fn literal_len(json: &str) -> usize {
    if !json.starts_with('"') {
        return json.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(json.len());
    }
    let mut escaped = true;
    let close = json.bytes().position(|byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    });
    close.map_or(json.len(), |at| at + 1)
}

fn hide(text: &mut Cow<'_, str>, secret: &str) {
    if !text.contains(secret) {
        return;
    }
    let in_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let (mut masked, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(secret) {
        let end = at + secret.len();
        let stands_alone = !text[..at].ends_with(in_word) && !text[end..].starts_with(in_word);
        if stands_alone || secret.len() >= SHORTEST_UNMISTAKABLE {
            masked.extend([&text[copied..at], MASKED]);
            copied = end;
        }
    }
    if copied > 0 {
        *text = Cow::Owned(masked + &text[copied..]);
    }
}
