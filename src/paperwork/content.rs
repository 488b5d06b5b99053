//! Whether an OPCO's copy of a cerfa shows all that was sent, however the OPCO spells it.

use serde_json::Value;

use super::normalize::{Day, canonical, nir};

/// Fields that the OPCO fills in itself, whatever was sent.
const OPCO_OWNED: [&str; 8] = [
    "numeroInterne",
    "numeroExterne",
    "numeroDeca",
    "noContrat",
    "noAvenant",
    "etat",
    "commentaireEtat",
    "dateRupture",
];
/// Longer lists are compared in order, which keeps the work linear.
const LONGEST_UNORDERED: usize = 32;

/// Whether `copy` has every value of `original`. It may have more.
pub fn shows_all(original: &Value, copy: &Value) -> bool {
    shows("", original, copy)
}

/// Whether `copy` has a whole section, such as `maitre2`, that `original` lacks.
pub fn adds_section(original: &Value, copy: &Value) -> bool {
    let lacks = |name: &str| original.get(name).is_none_or(is_blank);
    let mut sections = copy.as_object().into_iter().flatten();
    sections.any(|(name, section)| section.is_object() && lacks(name) && !shows_all(section, &Value::Null))
}

fn shows(key: &str, original: &Value, copy: &Value) -> bool {
    match (original, copy) {
        _ if is_blank(original) => true,
        (Value::Object(original), _) => {
            let in_copy =
                |key: &str| copy.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
            let mut fields = original
                .iter()
                .filter(|(key, _)| !OPCO_OWNED.iter().any(|own| own.eq_ignore_ascii_case(key)));
            fields
                .all(|(key, value)| shows(key, value, in_copy(key).map_or(&Value::Null, |(_, value)| value)))
        }
        // Some OPCOs hide the NIR, and some servers leave out a default value.
        _ if is_blank(copy) => key == "nir" || *original == false || original.as_f64() == Some(0.0),
        (Value::Array(original), Value::Array(copy)) if original.len() == copy.len() => {
            if original.iter().zip(copy).all(|(original, copy)| shows(key, original, copy)) {
                return true;
            }
            let mut unmatched = Vec::from_iter(copy);
            original.len() <= LONGEST_UNORDERED
                && original.iter().all(|original| {
                    let found = unmatched.iter().position(|copy| shows(key, original, copy));
                    found.map(|at| unmatched.swap_remove(at)).is_some()
                })
        }
        _ => scalar(original).zip(scalar(copy)).is_some_and(|(a, b)| is_same_value(key, &a, &b)),
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        // The second is .NET's unset date.
        Value::String(text) => text.trim().is_empty() || text.starts_with("0001-01-01"),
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

fn is_same_value(key: &str, a: &str, b: &str) -> bool {
    // `0639980001` and `+33 6 39 98 00 01` end in the same nine digits.
    let line = |phone: &str| phone.chars().rev().filter(char::is_ascii_digit).take(9).collect::<String>();
    match key {
        "nir" => nir(a).zip(nir(b)).is_none_or(|(a, b)| a == b),
        "telephone" => line(a) == line(b),
        _ => match (Day::read(a), Day::read(b)) {
            (Some(a), Some(b)) => a.is(b) || b.is(a),
            _ => canonical(a) == canonical(b),
        },
    }
}
