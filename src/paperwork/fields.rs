//! One level of a JSON object, read the way OPCOs write: keys in any case, ids as strings or numbers.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

#[derive(Default)]
pub struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    /// Reads an object, or the object in a one-element array.
    pub fn parse(json: &'a str) -> Option<Self> {
        if json.starts_with('[') {
            return serde_json::from_str(json).ok().map(|[fields]: [_; 1]| Self(fields));
        }
        serde_json::from_str(json).ok().map(Self)
    }

    /// Each field's name and JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.get()))
    }

    /// The JSON of a field that is there and not null.
    pub fn json(&self, name: &str) -> Option<&'a str> {
        self.iter()
            .find(|(key, json)| key.eq_ignore_ascii_case(name) && *json != "null")
            .map(|(_, json)| json)
    }

    /// A string that is not blank, or a number's digits.
    pub fn text(&self, name: &str) -> Option<String> {
        text(self.json(name)?)
    }

    /// An inner object, which is empty when it is missing.
    pub fn section(&self, name: &str) -> Self {
        self.json(name).and_then(Self::parse).unwrap_or_default()
    }

    /// The objects of an inner array.
    pub fn sections(&self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.json(name).and_then(items).unwrap_or_default().into_iter().filter_map(Self::parse)
    }

    pub fn says_error(&self) -> bool {
        self.text("status").is_some_and(|status| status.eq_ignore_ascii_case("error"))
    }
}

pub fn text(json: &str) -> Option<String> {
    if json.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        return Some(json.to_owned());
    }
    let text = serde_json::from_str::<String>(json).ok()?;
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned)
}

/// The JSON of each item of an array.
pub fn items(json: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get).collect())
}

/// Whether a field of a reply holds a number that the OPCO gave, such as `numeroInterneDocument`.
pub fn is_number_field(name: &str) -> bool {
    name.get(.."numero".len()).is_some_and(|start| start.eq_ignore_ascii_case("numero"))
}
