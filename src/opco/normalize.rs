//! Whether what an OPCO holds is what we sent, however the OPCO spells it.

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta};
use serde_json::Value;

/// Fields that the OPCO fills in itself, whatever was sent.
const OPCO_OWNED: [&str; 7] =
    ["numeroInterne", "numeroExterne", "numeroDeca", "noContrat", "etat", "commentaireEtat", "dateRupture"];
/// Longer lists are compared in order, which keeps the work linear.
const LONGEST_UNORDERED: usize = 32;

/// Whether no field that both sides fill in differs.
pub fn agrees(sent: &Value, held: &Value) -> bool {
    agrees_at("", sent, held)
}

/// Whether the OPCO fills in every field that was sent.
pub fn covers(sent: &Value, held: &Value) -> bool {
    let Value::Object(sent) = sent else { return is_blank(sent) || !is_blank(held) };
    sent.iter().all(|(key, sent)| OPCO_OWNED.contains(&key.as_str()) || covers(sent, &held[key]))
}

fn agrees_at(key: &str, sent: &Value, held: &Value) -> bool {
    match (sent, held) {
        _ if is_blank(sent) || is_blank(held) => true,
        (Value::Object(sent), Value::Object(held)) => {
            let held: std::collections::HashMap<_, _> =
                held.iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect();
            sent.iter().filter(|(key, _)| !OPCO_OWNED.contains(&key.as_str())).all(|(key, sent)| {
                held.get(&key.to_ascii_lowercase()).is_none_or(|held| agrees_at(key, sent, held))
            })
        }
        (Value::Array(sent), Value::Array(held)) if sent.len() == held.len() => {
            if sent.iter().zip(held).all(|(sent, held)| agrees_at(key, sent, held)) {
                return true;
            }
            let mut unmatched: Vec<_> = held.iter().collect();
            sent.len() <= LONGEST_UNORDERED
                && sent.iter().all(|sent| {
                    let found = unmatched.iter().position(|held| agrees_at(key, sent, held));
                    found.map(|at| unmatched.swap_remove(at)).is_some()
                })
        }
        _ => scalar(sent).zip(scalar(held)).is_some_and(|(sent, held)| same_field(key, &sent, &held)),
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Bool(_) | Value::Number(_) | Value::Object(_) => false,
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn same_field(key: &str, sent: &str, held: &str) -> bool {
    // `0639980001` and `+33 6 39 98 00 01` end in the same nine digits.
    let line = |phone: &str| phone.chars().rev().filter(char::is_ascii_digit).take(9).collect::<String>();
    match key {
        "nir" if held.contains('*') => true,
        "nir" if nir(sent).is_some() => nir(sent) == nir(held),
        "telephone" => line(sent) == line(held),
        _ => match (Day::read(sent), Day::read(held)) {
            (Some(sent), Some(held)) => sent.is(held),
            _ => canonical(sent) == canonical(held),
        },
    }
}

/// One spelling for all the spellings of a number, an address or a name.
pub fn canonical(text: &str) -> String {
    let compact: String = text.split_whitespace().collect();
    decimal(&compact).unwrap_or_else(|| if text.contains('@') { compact.to_lowercase() } else { fold(text) })
}

fn decimal(text: &str) -> Option<String> {
    let (sign, digits) = text.strip_prefix('-').map_or(("", text), |digits| ("-", digits));
    let (whole, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    Some(format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." }))
}

/// Letters and digits alone, in lower case and without French accents.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for letter in text.chars().flat_map(char::to_lowercase).filter(|c| c.is_alphanumeric()) {
        match letter {
            'à'..='å' => folded.push('a'),
            'æ' => folded.push_str("ae"),
            'ç' => folded.push('c'),
            'è'..='ë' => folded.push('e'),
            'ì'..='ï' => folded.push('i'),
            'ñ' => folded.push('n'),
            'ò'..='ö' => folded.push('o'),
            'œ' => folded.push_str("oe"),
            'ù'..='ü' => folded.push('u'),
            'ý' | 'ÿ' => folded.push('y'),
            other => folded.push(other),
        }
    }
    folded
}

/// The 13 characters of a NIR, without its key. `None` for one that is partly hidden.
pub fn nir(text: &str) -> Option<String> {
    let mut nir = fold(text);
    let whole =
        matches!(nir.len(), 13 | 15) && nir.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a' | b'b'));
    whole.then(|| {
        nir.truncate(13);
        nir
    })
}

/// A calendar day, which an OPCO may give back in another format or time zone.
#[derive(Clone, Copy, Debug)]
pub struct Day {
    pub written: NaiveDate,
    /// Two hours past UTC, so that a French midnight written in UTC is on its own day all year.
    in_france: NaiveDate,
}

impl Day {
    pub fn read(text: &str) -> Option<Self> {
        let (date, time) = text.split_at_checked("2026-09-01".len())?;
        if !time.is_empty() && !time.starts_with(['T', ' ']) {
            return None;
        }
        let written = ["%Y-%m-%d", "%d/%m/%Y"]
            .iter()
            .find_map(|format| NaiveDate::parse_from_str(date, format).ok())?;
        // A time with no zone may be in UTC.
        let utc = text.parse::<DateTime<chrono::FixedOffset>>().map(|instant| instant.naive_utc());
        let utc = utc.or_else(|_| text.replacen(' ', "T", 1).parse::<NaiveDateTime>());
        let in_france = utc.map_or(written, |utc| (utc + TimeDelta::hours(2)).date());
        Some(Self { written, in_france })
    }

    pub fn is(self, other: Self) -> bool {
        self.written == other.written || self.in_france == other.in_france
    }
}
