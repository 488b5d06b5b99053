use std::assert_matches;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    job::{Call, Detail, Failure, FailureCode},
    opco::{Reply, mask::Mask, transport::HttpReply},
};

const KEY: &str = "cfa/key+\"0123456789";

fn http_reply(status: u16, body: impl ToString) -> HttpReply {
    HttpReply { status: status.try_into().unwrap(), headers: http::HeaderMap::new(), text: body.to_string() }
}

fn reply(call: Call, status: u16, body: impl ToString) -> Reply {
    Reply::from_http_reply(
        call,
        &http_reply(status, body),
        &Mask::new([KEY, "the-bearer-token", "the-client-secret"]),
    )
}

fn rejection(status: u16, body: impl ToString) -> Failure {
    match reply(Call::DossierV1, status, body) {
        Reply::Rejected(failure) => failure,
        other => panic!("{other:?}"),
    }
}

fn accepted(json: &str) -> Reply {
    Reply::Accepted(json.into())
}

/// The error that a status gives, whatever may be done next.
fn failure_of(status: u16, body: impl ToString) -> Failure {
    match reply(Call::DossierV1, status, body) {
        Reply::Rejected(failure) | Reply::NotReceived { failure, .. } => failure,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_status_decides_what_may_be_done_next() {
    for (status, code) in [
        (400, FailureCode::OpcoRejected),
        (403, FailureCode::OpcoForbidden),
        (404, FailureCode::OpcoNotFound),
        (422, FailureCode::OpcoRejected),
    ] {
        assert_eq!(rejection(status, "{}").code(), code);
        assert_matches!(reply(Call::Facture, status, "<html>"), Reply::NotReceived { .. }, "{status}");
    }
    let of = |status| reply(Call::Facture, status, "");
    assert_matches!(of(401), Reply::Unauthorized(_));
    assert_matches!(of(408), Reply::NotReceived { .. });
    assert_matches!(of(429), Reply::Throttled { .. });
    for status in [301, 302, 303, 307] {
        assert!(
            matches!(of(status), Reply::Unknown { failure, .. } if failure.code() == FailureCode::OpcoReplyInvalid),
            "{status}"
        );
    }
    for status in [500, 502, 503, 504, 520] {
        assert!(
            matches!(of(status), Reply::Unknown { failure, .. } if failure.code() == FailureCode::OpcoUnavailable),
            "{status}"
        );
    }
}

#[test]
fn a_503_shows_that_nothing_was_stored_only_if_the_api_or_its_operator_meant_it() {
    let cases = [
        (r#"{"description":"Maintenance"}"#, &[][..], true),
        ("<html>", &[("retry-after", "120")], true),
        (r#"{"message":"Service Unavailable"}"#, &[], false),
        ("upstream connect error or disconnect/reset before headers", &[], false),
        ("<html>", &[("retry-after", "5")], false),
        ("<html>", &[("retry-after", "120"), ("x-varnish", "7")], false),
    ];
    for (body, headers, is_not_received) in cases {
        let mut answer = http_reply(503, body);
        answer.headers.extend(headers.iter().map(|(name, value)| {
            (http::HeaderName::from_static(name), http::HeaderValue::from_static(value))
        }));
        let reply = Reply::from_http_reply(Call::Facture, &answer, &Mask::new([KEY, "", ""]));
        assert_eq!(matches!(reply, Reply::NotReceived { .. }), is_not_received, "{body} {headers:?}");
    }
}

#[test]
fn a_success_is_kept_as_written() {
    let body = r#"{"numeroInterne": 12345678901234567890123, "montant": 1.10, "nom": "Zo\u00e9"}"#;
    assert_eq!(reply(Call::DossierV2, 201, body), accepted(body));
    assert_eq!(reply(Call::Document, 204, ""), accepted("{}"));
}

#[test]
fn a_200_that_is_no_success_does_not_complete() {
    for body in [
        "",
        "{}",
        "<html>",
        r#"{"numeroInterne":" "}"#,
        r#"{"numeroInterne":null}"#,
        r#"{"numeroInterne":"1""#,
    ] {
        assert_matches!(reply(Call::DossierV1, 200, body), Reply::Unknown { .. }, "{body}");
    }
    for body in
        ["<html>", r#"{"message":"Site en maintenance"}"#, r#"{"errors":["NIR"],"numeroInterne":"1"}"#]
    {
        assert_matches!(reply(Call::Convention, 200, body), Reply::Unknown { .. }, "{body}");
    }
    assert_matches!(reply(Call::Convention, 200, r#"{"errors":["NIR"]}"#), Reply::Rejected(_));
    assert_matches!(reply(Call::Convention, 200, r#"{"errors":[],"comment":"Reçu"}"#), Reply::Accepted(_));
    let failure = rejection(200, json!({ "Status": "Error", "comment": "Doublon" }));
    assert_eq!(failure.message, "The OPCO answered 200 with an error: Doublon");
}

#[test]
fn a_large_success_keeps_its_scalars() {
    let body =
        json!({ "numeroInterne": "D-1", "ok": true, "rows": vec![1; 50_000], "text": "é".repeat(50_000) });
    assert_eq!(reply(Call::DossierV1, 200, body), accepted(r#"{"numeroInterne":"D-1","ok":true}"#));
}

#[test]
fn every_error_shape_keeps_its_messages() {
    for body in [
        json!({ "description": "Refusé" }),
        json!({ "Description": "Refusé" }),
        json!({ "comment": "Refusé", "errors": null }),
        json!("Refusé"),
    ] {
        assert_eq!(
            rejection(400, body),
            Failure::new(FailureCode::OpcoRejected, "The OPCO answered 400: Refusé")
        );
    }
    let errors = json!([{ "code": 12, "description": "NIR" }, { "code": 13 }, "SIRET"]);
    let usual = rejection(400, json!({ "description": "Refusé", "errors": errors }));
    let messages: Vec<_> = usual.details.iter().map(|detail| &detail.message).collect();
    assert_eq!(messages, ["NIR (code 12)", "No description (code 13)", "SIRET"]);

    let errors = json!({ "$.cerfa.nir": ["court", "faux"], "description": ["requis"] });
    let asp_net = rejection(400, json!({ "title": "Invalide", "traceId": "00-1", "errors": errors }));
    assert_eq!(asp_net.message, "The OPCO answered 400: Invalide");
    let expected = [("cerfa.nir", "court"), ("cerfa.nir", "faux"), ("description", "requis")];
    assert_eq!(asp_net.details, expected.map(|(path, message)| Detail::new(path, message)));

    assert_eq!(rejection(400, r#"{"motif":"x"}"#).message, r#"The OPCO answered 400: {"motif":"x"}"#);
    assert_eq!(failure_of(400, "<b>\r\n  Bad</b>").message, "The OPCO answered 400: <b> Bad</b>");
}

#[test]
fn a_flood_of_messages_is_bounded_and_counted() {
    let failure =
        rejection(400, json!({ "description": "é".repeat(99_999), "errors": vec!["faux"; 20_000] }));
    assert!(prost::Message::encoded_len(&failure) < 16_384);
    let (last, kept) = failure.details.split_last().unwrap();
    assert_eq!(last.message, format!("{} more messages are left out.", 20_000 - kept.len()));
}

#[test]
fn an_echoed_secret_is_masked_in_every_spelling() {
    let echo = format!("{KEY} cfa%2Fkey%2B%220123456789 Bearer the-bearer-token xthe-client-secretx");
    let masked = "[secret] [secret] Bearer [secret] x[secret]x";
    assert_eq!(failure_of(403, &echo).message, format!("The OPCO answered 403: {masked}"));
    assert_eq!(
        rejection(403, json!({ "errors": { KEY: [echo] } })).details,
        [Detail::new("[secret]", masked)]
    );
    let escaped = json!({ "echo": echo }).to_string().replace('/', "\\/").replace("the", "\\u0074he");
    assert_eq!(reply(Call::Document, 200, escaped), accepted(&json!({ "echo": masked }).to_string()));
    let cut_in_the_middle = failure_of(403, format!("{}{KEY}", "x".repeat(990)));
    assert!(!cut_in_the_middle.message.contains("cfa/"));
}

#[test]
fn a_short_key_does_not_spoil_honest_words() {
    let mask = Mask::new(["1", "key", ""]);
    assert_eq!(mask.text("key: D-1 monkey 12"), "[secret]: D-1 monkey 12");
    assert_eq!(mask.json(r#"{"id":"D-1","n":1,"m":11}"#), r#"{"id":"D-1","n":"[secret]","m":11}"#);
}

#[test]
fn retry_after_is_read_in_all_its_forms() {
    for (text, seconds) in [
        ("7", Some(7.0)),
        ("0.5", Some(0.5)),
        ("99999999999999999999999", Some(3600.0)),
        ("Sun, 06 Nov 1994 08:49:37 GMT", Some(37.0)),
        ("Sunday, 06-Nov-94 08:49:37 GMT", Some(37.0)),
        ("Sun Nov  6 08:49:37 1994", Some(37.0)),
        ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0.0)),
        ("-1", None),
        ("NaN", None),
        ("soon", None),
    ] {
        let mut answer = http_reply(429, "");
        answer.headers.insert("date", "Sun, 06 Nov 1994 08:49:00 GMT".try_into().unwrap());
        answer.headers.insert("retry-after", text.try_into().unwrap());
        assert_eq!(answer.retry_after(), seconds.map(Duration::from_secs_f64), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn masked_json_is_valid_and_only_loses_the_secret(before in "[\"\\\\é%+1 -]{0,9}", after in ".{0,9}") {
        let json = |middle| json!({ "a": [-1.5e30, format!("{before}{middle}{after}")], &before: after });
        let masked = Mask::new([KEY, "", ""]).json(&json(KEY).to_string()).into_owned();
        prop_assert_eq!(serde_json::from_str::<Value>(&masked).unwrap(), json("[secret]"));
    }

    #[test]
    fn only_valid_json_is_accepted(body in r#"([\[\]{}:,"\\é1]|"errors"|"numeroInterne"){0,8}"#) {
        failure_of(400, &body);
        if let Reply::Accepted(json) = reply(Call::Document, 200, &body) {
            prop_assert!(serde_json::from_str::<Value>(&json).is_ok());
        }
    }
}
