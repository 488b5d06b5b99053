use strum::IntoEnumIterator;

use super::*;

#[track_caller]
fn assert_too_large(limits: Limits, request: Request, words: &str) {
    match submit_within(limits, request) {
        Err(Refusal::TooLarge(detail)) => assert!(detail.message.contains(words), "{detail:?}"),
        other => panic!("expected TooLarge, got {other:?}"),
    }
}

#[test]
fn every_fault_is_listed_with_its_path() {
    let body = without(sample(Kind::Facture), &["numero", "_files"]);
    let body = with(with(body, "lignes.1.montant", json!("480")), "dateEmission", json!("31/02/2026"));
    let found = faults(submit(single(Kind::Facture, body)));
    assert_eq!(paths(&found), ["_files.facture", "dateEmission", "lignes[1].montant", "numero"]);
}

#[test]
fn what_is_surely_wrong_is_refused() {
    for (kind, path, value, words) in [
        (Kind::Dossier, "cerfa", json!("x"), "an object"),
        (Kind::Dossier, "cerfa.apprenti", Value::Null, "required"),
        (Kind::Dossier, "cerfa.apprenti.nom", json!("  "), "required"),
        (Kind::Dossier, "cerfa.employeur.siret", json!(41726100013_u64), "in quotes"),
        (Kind::Dossier, "cerfa.contrat.salaireEmbauche", json!("929,75"), "a dot"),
        (Kind::Convention, "numeroInterneDossier", Value::Null, "required"),
        (Kind::Certificat, "typeCertificat", json!("Partiel"), "Intermediaire, Final"),
        (Kind::Document, "objets", json!([]), "required"),
    ] {
        assert_fault(single(kind, with(sample(kind), path, value)), path, words);
    }
}

#[test]
fn broken_json_is_refused_with_its_place() {
    for (text, path, words) in [
        ("", "", "empty"),
        ("[]", "", "must be a JSON object"),
        ("{\"cerfa\": {\n \"é\": 1,}}", "cerfa", "line 2, column 9: trailing comma"),
        ("{\"a\": [1, NaN]}", "a[1]", "line 1, column 11"),
        ("{\"a\": 0123}", "a", "invalid number"),
        ("{\"a\": \"\\udc00\"}", "a", "surrogate"),
        ("{\"a\": \"x", "a", "EOF"),
        ("{} {}", "", "trailing characters"),
        ("{\0}\0", "", "UTF-16"),
    ] {
        assert_fault(single(Kind::Dossier, text), path, words);
    }
}

#[test]
fn a_body_that_is_not_utf8_is_refused_with_its_place() {
    let message = |bytes: &'static [u8]| utf8(Bytes::from_static(bytes)).unwrap_err().message;
    assert!(message(b"{\n\"\xC3\xA9\": \"Zo\xE9\"}").contains("0xE9 at line 2, column 9 (byte 11)"));
    assert!(message(b"\xFF\xFE{\0").contains("UTF-16"));
}

#[test]
fn a_body_that_nothing_else_holds_is_not_copied() {
    let body = Bytes::from(b"{}".to_vec());
    let address = body.as_ptr();
    let text = utf8(body).unwrap();
    assert_eq!(text.as_ptr(), address);
}

#[test]
fn a_key_given_twice_is_refused_however_it_is_spelt() {
    let text = sample_text(Kind::Dossier).replacen("\"naf\"", "\"n\\u0061f\": 1, \"naf\"", 1);
    assert_fault(single(Kind::Dossier, text), "cerfa.employeur.naf", "more than once");

    let many: String = (0..50_000).chain([7]).map(|key| format!("\"k{key}\":0,")).collect();
    let text = sample_text(Kind::Dossier).replacen('{', &format!("{{{many}"), 1);
    assert_fault(single(Kind::Dossier, text), "k7", "more than once");
}

#[test]
fn depth_is_limited_whatever_the_setting() {
    let nested = |levels: usize| {
        let lists = format!("{{\"x\":{}{},", "[".repeat(levels - 1), "]".repeat(levels - 1));
        single(Kind::Dossier, sample_text(Kind::Dossier).replacen('{', &lists, 1))
    };
    assert!(submit(nested(32)).is_ok());
    assert!(faults(submit(nested(33)))[0].message.contains("32 levels (json_depth)"));
    let unbounded = Limits { json_depth: usize::MAX, ..Limits::default() };
    assert!(faults(submit_within(unbounded, nested(100_000)))[0].message.contains("128 levels"));
}

#[test]
fn the_json_limit_is_exact_and_leaves_files_aside() {
    let base64 = "JVBERi0x".repeat(200_000);
    // Long enough to be measured before it is built.
    let body = with(sample(Kind::Document), "zeros", json!(vec![0; 50_000]));
    let body = with(body, "_files.document", json!(base64));
    let json_bytes = body.to_string().len() - json!(base64).to_string().len();

    let limits = Limits { json_bytes, ..Limits::default() };
    let step = submit_within(limits, single(Kind::Document, &body)).unwrap().steps.remove(0);
    assert_eq!((call_body(&step).file.len(), &sent(&step)["zeros"]), (1_200_000, &body["zeros"]));
    assert_too_large(
        Limits { json_bytes: json_bytes - 1, ..limits },
        single(Kind::Document, &body),
        "json_bytes",
    );
}

#[test]
fn the_json_limit_covers_the_whole_request() {
    let zeros = format!("[{}0]", "0,".repeat(1 << 20));
    let deep_file =
        with(sample(Kind::Dossier), "cerfa._files.dossier", json!("A".repeat(1 << 20))).to_string();
    for text in [zeros, deep_file] {
        assert_too_large(Limits::default(), single(Kind::Dossier, text), "1048576 bytes");
    }
    let half = |kind| (kind, input(with(sample(kind), "note", json!("x".repeat(600_000))), None));
    let request = Request::Composite { json: None, parts: vec![half(Kind::Dossier), half(Kind::Document)] };
    assert_too_large(Limits::default(), request, "json_bytes");
}

#[test]
fn files_and_documents_are_limited() {
    let bare = without(sample(Kind::Document), &["_files"]);
    let whole =
        |each: &Value, count| json!({"dossier": sample(Kind::Dossier), "documents": vec![each; count]});
    assert_eq!(submit(composite(whole(&sample(Kind::Document), 20))).unwrap().steps.len(), 21);
    assert_too_large(Limits::default(), composite(whole(&bare, 21)), "20 documents");

    let json = with(whole(&bare, 20), "facture", sample(Kind::Facture)).to_string();
    let parts = (0..20).map(|_| (Kind::Document, input("", Some(PDF)))).collect();
    assert_too_large(Limits::default(), Request::Composite { json: Some(json), parts }, "20 files");
}

#[test]
fn a_long_list_of_faults_is_cut() {
    let body = with(sample(Kind::Facture), "lignes", json!(vec![json!({}); 1000]));
    let found = faults(submit(single(Kind::Facture, body)));
    assert_eq!((found.len(), found[200].message.as_str()), (201, "and 800 more"));
}

#[test]
fn no_message_quotes_a_value() {
    const SECRET: &str = "2070344999001";
    for kind in Kind::iter() {
        let mut text = sample_text(kind).replace("\": \"", &format!("\": \"{SECRET}!"));
        if kind == Kind::Rupture {
            // No text inside a termination is a fault.
            text =
                json!({ "numeroInterne": SECRET.repeat(20), "rupture": SECRET, "motif": SECRET }).to_string();
        }
        let found = faults(submit(single(kind, text)));
        assert!(!format!("{found:?}").contains(SECRET), "{found:?}");
    }
}
