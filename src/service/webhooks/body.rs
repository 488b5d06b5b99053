//! The JSON of an event, as a hook or a feed gives it.

use std::collections::BTreeMap;

use bytes::Bytes;
use chrono::SecondsFormat;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};
use uuid::{Uuid, fmt::Simple};

use crate::job::{Event, Time};

const NO_ODD_KEYS: &str = "no event has a map with odd keys";
/// Enough for the event of a job with one step.
const USUAL_BYTES: usize = 2 << 10;

/// Opcovia's format, with the tenant added.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a, T> {
    event: &'static str,
    tenant_id: Option<Simple>,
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
    let (tenant_id, timestamp) =
        (tenant_id.map(Uuid::simple), at.to_rfc3339_opts(SecondsFormat::Millis, true));
    let envelope = Envelope { event: event.name(), tenant_id, opco_id, timestamp, data };
    let mut body = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut body, &envelope).expect(NO_ODD_KEYS);
    body.into()
}

/// Values stay as the OPCO wrote them, so that no amount is rounded.
type Json = Box<RawValue>;
type Members = BTreeMap<String, Json>;

/// The same body, less the cerfa of a dossier's event, or the replies in a job's event that echo one.
pub fn without_cerfa(event: Event, body: &Bytes) -> Bytes {
    let text = str::from_utf8(body).expect("render wrote it");
    if !event.has_dossier() && !shows_cerfa(text) {
        return body.clone();
    }
    let mut body: Json = serde_json::from_str(text).expect("render wrote it");
    edit_member(&mut body, "data", |data| {
        edit_member(data, "dossier", remove_cerfa);
        edit_member(data, "result", hide_if_cerfa);
        edit_member(data, "progress", |progress| {
            edit_member(progress, "steps", |steps| {
                edit(steps, |steps: &mut Vec<Json>| {
                    steps.iter_mut().for_each(|step| edit_member(step, "result", hide_if_cerfa));
                });
            });
        });
    });
    String::from(Box::<str>::from(body)).into()
}

/// A dossier that has no such member may be a bare cerfa, and becomes null.
fn remove_cerfa(dossier: &mut Json) {
    let mut members: Members = serde_json::from_str(dossier.get()).unwrap_or_default();
    let count = members.len();
    members.retain(|name, _| !name.eq_ignore_ascii_case("cerfa"));
    *dossier = to_raw_value(&(members.len() < count).then_some(members)).expect(NO_ODD_KEYS);
}

/// A reply has no fixed shape, so all of it goes. Its numbers are elsewhere in the job.
fn hide_if_cerfa(reply: &mut Json) {
    if shows_cerfa(reply.get()) {
        *reply = RawValue::NULL.to_owned();
    }
}

/// Whether a member, at any depth, is named for a cerfa or for its apprentice.
fn shows_cerfa(json: &str) -> bool {
    let mut is_after_name = false;
    json.split('"').any(|part| {
        let is_name = ["cerfa", "apprenti"].iter().any(|name| part.eq_ignore_ascii_case(name));
        std::mem::replace(&mut is_after_name, is_name) && part.trim_start().starts_with(':')
    })
}

/// Does nothing to JSON that is not a `T`.
fn edit<T: Serialize + DeserializeOwned>(json: &mut Json, change: impl FnOnce(&mut T)) {
    if let Ok(mut value) = serde_json::from_str(json.get()) {
        change(&mut value);
        *json = to_raw_value(&value).expect(NO_ODD_KEYS);
    }
}

fn edit_member(object: &mut Json, name: &str, change: impl FnOnce(&mut Json)) {
    edit(object, |members: &mut Members| _ = members.get_mut(name).map(change));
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
            let body =
                |dossier| Bytes::from(format!(r#"{{"data":{{"dossier":{dossier},"etat":"ENGAGE"}}}}"#));
            assert_eq!(without_cerfa(Event::DossierUpdated, &body(dossier)), body(left));
        }
    }

    #[test]
    fn only_the_replies_that_echo_a_cerfa_are_left_out_of_a_job() {
        let body = |reply: &str| {
            let steps = format!(r#"[{{"result":{reply}}},{{"result":{{"montant":1.10,"type":"CERFA"}}}}]"#);
            Bytes::from(format!(r#"{{"data":{{"progress":{{"steps":{steps}}},"result":{reply}}}}}"#))
        };
        for echo in [r#"{"cerfa":{}}"#, r#"[{"dossier":{"CERFA" : {}}}]"#, r#"{"apprenti":{"nir":"1"}}"#] {
            assert_eq!(without_cerfa(Event::JobCompleted, &body(echo)), body("null"));
        }
        let plain = body(r#"{"numeroInterne":"1"}"#);
        assert_eq!(without_cerfa(Event::JobCompleted, &plain), plain);
    }
}
