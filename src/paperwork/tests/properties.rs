use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use strum::IntoEnumIterator;

use super::*;

const DATE_FORMATS: &[&str] = &["%d/%m/%Y", "%-d.%-m.%Y", "%Y-%m-%d"];

/// Any bytes, or those that mean something in JSON.
fn any_patch() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![1 => any::<u8>(), 4 => select(&b"{}[]\",:\\u0e-."[..])], 0..5)
}

fn any_kind() -> impl Strategy<Value = Kind> {
    select(Vec::from_iter(Kind::iter()))
}

/// A termination is not tidied, and only a part of its request is sent.
fn any_tidied_kind() -> impl Strategy<Value = Kind> {
    select(Vec::from_iter(Kind::iter().filter(|&kind| kind != Kind::Rupture)))
}

/// Text that is close to what gets tidied, and text that is not.
fn any_text() -> impl Strategy<Value = String> {
    prop_oneof![
        "([0-9][ .\u{a0}-]?){13,15}",
        "(fr|FR|\\+)[0-9]{2}( ?[0-9aB]{4}){2,6}",
        "[0-3]?[0-9][/.-][01]?[0-9][/.-](20)?[0-9]{2}",
        "20[0-9]{2}-0[0-9]-[0-3][0-9]([T ][0-2][0-9]:00(:00)?(Z|\\+0000|-04:00)?)?",
        " ?(?i:smic|f|final|dossier|facture|convention|pedagogie)",
        "(?s).{0,20}",
    ]
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        4 => any_text().prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("(?s).{0,4}|siret|dateDebut|_files", inner), 0..3)
                .prop_map(Value::from_iter),
        ]
    })
}

/// The pointer of every value under `value`.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(members) => members.iter().map(|(key, child)| (format!("{at}/{key}"), child)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (format!("{at}/{index}"), item)).collect()
        }
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(at, child)| pointers(child, &at).into_iter().chain([at])).collect()
}

/// The fields whose spelling may change, told by name and not by the tables under test.
fn is_tidied(pointer: &str) -> bool {
    let key = pointer.rsplit('/').next().unwrap();
    ["date", "siret", "iban", "nir", "telephone", "sexe", "type", "natureLigne", "versionCERFA"]
        .iter()
        .any(|start| key.starts_with(start))
}

fn fileless(kind: Kind) -> Value {
    if kind == Kind::Dossier { sample(kind) } else { without(sample(kind), &["_files"]) }
}

fn deliver(kind: Kind, body: &Value) -> Result<Step, Refusal> {
    let request = Request::Single(kind, input(body, (kind != Kind::Dossier).then_some(PDF)));
    read_lacking(&[], request).map(|mut reading| reading.steps.remove(0))
}

/// Reads a text every way there is. A refusal must say something, and what is accepted must be JSON.
fn read_every_way(kind: Kind, text: &str) {
    let inside = format!("{{\"dossier\": {}, \"{}\": {text}}}", sample_text(Kind::Dossier), kind.name());
    let mut numbers = Numbers::default();
    numbers.learn(kind, text);
    for (lacking, request) in [
        (&[][..], single(kind, text)),
        (&[], composite(text)),
        (&[], composite(&inside)),
        (&[Call::DossierV2, Call::Certificat], composite(&inside)),
    ] {
        match read_lacking(lacking, request) {
            Ok(reading) => {
                for (call, call_body) in reading.steps.into_iter().filter_map(|step| step.send) {
                    let json = fill(call, &call_body.json, &numbers).unwrap_or(call_body.json);
                    serde_json::from_slice::<serde::de::IgnoredAny>(&json).unwrap();
                }
            }
            refusal => assert!(!faults(refusal).is_empty()),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(10103),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn tidying_twice_changes_nothing_more(kind in any_tidied_kind(), text in any_text()) {
        let clean = fileless(kind);
        for at in pointers(&clean, "").iter().filter(|at| is_tidied(at)) {
            let mut body = clean.clone();
            *body.pointer_mut(at).unwrap() = json!(text);
            let Ok(once) = deliver(kind, &body) else { continue };
            let twice = deliver(kind, &sent(&once)).unwrap();
            prop_assert_eq!((twice.digest, sent(&twice)), (once.digest, sent(&once)));
        }
    }

    #[test]
    fn untidied_values_arrive_unchanged(
        kind in any_tidied_kind(),
        place: Index,
        text in any_text(),
        extra in any_json(),
    ) {
        let mut body = sent(&deliver(kind, &fileless(kind)).unwrap());
        let mut places = pointers(&body, "");
        places.retain(|at| !is_tidied(at));
        places.retain(|at| matches!(body.pointer(at), Some(Value::String(_) | Value::Object(_))));
        match body.pointer_mut(place.get::<String>(&places)).unwrap() {
            Value::Object(section) => drop(section.insert(format!("x{text}"), extra)),
            value => *value = json!(format!("{text}x")),
        }
        prop_assert_eq!(sent(&deliver(kind, &body).unwrap()), body);
    }

    #[test]
    fn a_termination_arrives_unchanged(text in any_text(), extra in any_json()) {
        let rupture = json!({ "dateRupture": text, "siret": text, "other": extra });
        let body = with(sample(Kind::Rupture), "rupture", rupture.clone());
        prop_assert_eq!(sent(&first_step(single(Kind::Rupture, body))), rupture);
    }

    #[test]
    fn a_typed_day_is_the_day_sent(days in 693_596..766_000, format in select(DATE_FORMATS)) {
        let day = NaiveDate::from_num_days_from_ce_opt(days).unwrap();
        let typed = day.format(format).to_string();
        let body = with(fileless(Kind::Facture), "dateEmission", json!(typed));
        let step = deliver(Kind::Facture, &body).unwrap();
        let arrived = chrono::DateTime::parse_from_rfc3339(sent(&step)["dateEmission"].as_str().unwrap());
        prop_assert_eq!(arrived.unwrap().date_naive(), day);
    }

    #[test]
    fn no_value_panics(
        kind in any_kind(),
        changes in prop::collection::vec((any::<Index>(), any_json()), 1..6),
    ) {
        let mut body = sample(kind);
        let places = pointers(&body, "");
        for (place, value) in changes {
            if let Some(old) = body.pointer_mut(place.get::<String>(&places)) {
                *old = value;
            }
        }
        read_every_way(kind, &body.to_string());
    }

    #[test]
    fn no_damage_to_the_text_panics(
        kind in any_kind(),
        place: Index,
        length in 0..40_usize,
        patch in any_patch(),
    ) {
        let mut bytes = sample_text(kind).as_bytes().to_vec();
        let start = place.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + length), patch);
        match utf8(bytes.into()) {
            Ok(text) => read_every_way(kind, &text),
            Err(fault) => prop_assert!(fault.message.contains("line")),
        }
    }
}
