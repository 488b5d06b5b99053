//! Imitates an OPCO that does not return a cerfa as it was sent: names, NIRs and dates lose detail.
//!
//! The loss is applied when a dossier is read, so that tests can still inspect what was sent.

use chrono::{DateTime, Utc};
use serde_json::{Map, Value};

use super::settings::{NirDisplay, Settings};

const UNMASKED_NIR_CHARS: usize = 5;

pub fn apply(object: &mut Map<String, Value>, settings: &Settings) {
    if matches!(settings.nir, NirDisplay::Omitted) {
        object.remove("nir");
    }
    for (field, value) in object {
        match value {
            Value::String(text) => apply_to_text(field, text, settings),
            Value::Object(section) => apply(section, settings),
            Value::Array(items) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| apply(item, settings));
            }
            _ => {}
        }
    }
}

pub fn fold(name: &str) -> String {
    deunicode::deunicode(name).to_uppercase()
}

fn apply_to_text(field: &str, text: &mut String, settings: &Settings) {
    match field {
        "nom" | "nomUsage" | "prenom" => {
            if settings.fold_names {
                *text = fold(text);
            }
            if let Some(length) = settings.max_name_length {
                *text = text.chars().take(length).collect();
            }
        }
        "nir" if matches!(settings.nir, NirDisplay::Masked) => {
            let mask = |(index, char)| if index < UNMASKED_NIR_CHARS { char } else { '*' };
            *text = text.chars().enumerate().map(mask).collect();
        }
        _ if settings.utc_days && field.starts_with("date") => {
            if let Ok(time) = text.parse::<DateTime<Utc>>() {
                *text = time.format("%Y-%m-%dT00:00:00Z").to_string();
            }
        }
        _ => {}
    }
}
