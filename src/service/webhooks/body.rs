//! The JSON of an event, as a hook or a feed gives it.

use std::collections::BTreeMap;

use bytes::Bytes;
use chrono::SecondsFormat;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use crate::job::{Event, Time};

const NO_ODD_KEYS: &str = "no event has a map with odd keys";

/// Opcovia's format, with the tenant added.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a, T> {
    event: &'static str,
    tenant_id: Option<Uuid>,
    opco_id: Option<&'a str>,
    timestamp: String,
    data: T,
}

pub fn render(
    event: Event,
    tenant_id: Option<Uuid>,
    opco_id: Option<&str>,
    at: Time,
    data: impl Serialize,
) -> Bytes {
    let timestamp = at.to_rfc3339_opts(SecondsFormat::Millis, true);
    let envelope = Envelope { event: event.name(), tenant_id, opco_id, timestamp, data };
    serde_json::to_vec(&envelope).expect(NO_ODD_KEYS).into()
}

/// Values stay as the OPCO wrote them, so that no amount is rounded.
type Members = BTreeMap<String, Box<RawValue>>;

/// The `data` of a dossier's event, with no `cerfa` in its `dossier`. A dossier that has no such member may
/// be a bare cerfa, and becomes null.
pub fn without_cerfa(data: impl Serialize) -> impl Serialize {
    let text = serde_json::to_string(&data).expect(NO_ODD_KEYS);
    let mut data: Members = serde_json::from_str(&text).unwrap_or_default();
    if let Some(dossier) = data.get_mut("dossier") {
        let mut members: Members = serde_json::from_str(dossier.get()).unwrap_or_default();
        let count = members.len();
        members.retain(|name, _| !name.eq_ignore_ascii_case("cerfa"));
        *dossier = to_raw_value(&(members.len() < count).then_some(members)).expect(NO_ODD_KEYS);
    }
    data
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cerfa_is_left_out_whatever_the_shape_of_the_dossier() {
        for (dossier, left) in [
            (r#"{"cerfa":{"nir":"1"},"echeances":[1.10]}"#, r#"{"echeances":[1.10]}"#),
            (r#"{"Cerfa":{"nir":"1"}}"#, "{}"),
            (r#"{"apprenti":{"nir":"1"}}"#, "null"),
            ("null", "null"),
        ] {
            let data = |dossier| format!(r#"{{"dossier":{dossier},"etat":"ENGAGE"}}"#);
            let shown = without_cerfa(RawValue::from_string(data(dossier)).unwrap());
            assert_eq!(serde_json::to_string(&shown).unwrap(), data(left));
        }
    }
}
