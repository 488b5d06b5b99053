use strum::IntoEnumIterator;

use super::*;

const V1_ONLY: &[Call] = &[Call::DossierV2, Call::Certificat];

/// Every kind, with the numbers left out.
fn whole() -> Value {
    let lines =
        ["lignes.0.numeroDossier", "lignes.0.numeroDeca", "lignes.1.numeroDossier", "lignes.1.numeroDeca"];
    json!({
        "dossier": sample(Kind::Dossier),
        "convention": without(sample(Kind::Convention), &["numeroInterneDossier"]),
        "facture": without(sample(Kind::Facture), &lines),
        "certificat": without(sample(Kind::Certificat), &["numeroInterneDossier"]),
        "documents": [without(sample(Kind::Document), &["objets"])],
    })
}

fn calls(reading: &Reading) -> Vec<Option<Call>> {
    reading.steps.iter().map(|step| step.send.as_ref().map(|(call, _)| *call)).collect()
}

fn digests(reading: &Reading) -> Vec<[u8; 32]> {
    reading.steps.iter().map(|step| step.digest).collect()
}

fn all_numbers() -> Numbers {
    let mut numbers = Numbers::default();
    numbers.learn(Kind::Dossier, r#"{"numeroInterne": 12345678901234567890, "numeroExterne": "E\"1"}"#);
    numbers.learn(Kind::Dossier, r#"{"cerfa": {"numeroDeca": "", "contrat": {"noContrat": "044"}}}"#);
    numbers.learn(Kind::Facture, r#"{"numeroInterneFacture": "F1", "numeroInterne": "other"}"#);
    numbers
}

fn filled(step: &Step, numbers: &Numbers) -> Result<Value, MissingNumber> {
    let (call, call_body) = step.send.as_ref().unwrap();
    fill(*call, &call_body.json, numbers).map(|json| serde_json::from_slice(&json).unwrap())
}

#[test]
fn the_calls_follow_the_opco_and_the_digests_do_not() {
    use Call::*;
    let (v1, v2) =
        (read_lacking(V1_ONLY, composite(whole())).unwrap(), read_lacking(&[], composite(whole())).unwrap());
    assert_eq!(calls(&v1), [DossierV1, Convention, Facture, Document, Document].map(Some));
    assert_eq!(calls(&v2), [Some(DossierV2), None, Some(Facture), Some(Certificat), Some(Document)]);
    assert_eq!(digests(&v1), digests(&v2));
    assert_eq!((v1.warnings, v2.warnings), (vec![], vec![]));
    for lone in [single(Kind::Dossier, sample(Kind::Dossier)), composite(without(whole(), &["convention"]))] {
        assert_eq!(calls(&submit(lone).unwrap())[0], Some(DossierV1));
    }
}

#[test]
fn a_call_that_the_opco_lacks_is_unsupported() {
    let refusal = |lacking, request| read_lacking(lacking, request).unwrap_err();
    assert_eq!(refusal(&[Call::Facture], composite(whole())), Refusal::Unsupported(Kind::Facture));
    assert_eq!(refusal(&[Call::DossierV1], single(Kind::Dossier, "{")), Refusal::Unsupported(Kind::Dossier));
    let certificat = single(Kind::Certificat, sample(Kind::Certificat));
    assert_eq!(
        refusal(&[Call::Certificat, Call::Document], certificat),
        Refusal::Unsupported(Kind::Certificat)
    );
}

#[test]
fn v2_carries_the_convention_without_what_repeats_the_cerfa() {
    let convention = with(sample(Kind::Convention), "inconnu", json!([1]));
    let alone = first_step(single(Kind::Convention, &convention));
    let merged = first_step(composite(json!({"dossier": sample(Kind::Dossier), "convention": convention})));
    let repeats =
        ["numeroInterneDossier", "employeur", "apprenti", "contrat", "organismeFormation", "formation"];
    assert_eq!(sent(&merged), with(sample(Kind::Dossier), "convention", without(sent(&alone), &repeats)));
    assert_eq!(call_body(&merged).file, call_body(&alone).file);
}

#[test]
fn only_v1_needs_what_repeats_the_cerfa() {
    let body = without(whole(), &["convention.employeur"]);
    assert!(submit(composite(&body)).is_ok());
    assert_only(&faults(read_lacking(V1_ONLY, composite(&body))), "convention.employeur", "required");
}

#[test]
fn a_dry_run_shows_what_the_merge_would_lose() {
    let body = with(whole(), "convention.contrat.dateFinContrat", json!("2028-08-31"));
    let warnings = read_lacking(&[], composite(body)).unwrap().warnings;
    assert_only(&warnings, "convention.contrat.dateFinContrat", "the cerfa does not say the same");
}

#[test]
fn a_composite_is_the_same_however_it_travels() {
    let expected = submit(composite(whole())).unwrap();
    let file = &call_body(&expected.steps[4]).file;
    let bare = without(whole(), &["documents.0._files"]);
    let json = Some(bare.to_string());
    let with_file_part = Request::Composite { json, parts: vec![(Kind::Document, input("", Some(file)))] };
    let mut parts = vec![(Kind::Document, input(&bare["documents"][0], Some(file)))];
    parts.extend(
        Vec::from_iter(Kind::iter())[..4].iter().rev().map(|kind| (*kind, input(&bare[kind.name()], None))),
    );
    for request in [with_file_part, Request::Composite { json: None, parts }] {
        let reading = submit(request).unwrap();
        assert_eq!(digests(&reading), digests(&expected));
        assert!(reading.steps.iter().zip(&expected.steps).all(|(ours, theirs)| ours.send == theirs.send));
    }
}

#[test]
fn faults_of_a_composite_carry_the_name_of_their_part() {
    let needs_invoice = with(whole(), "documents.0.objets", json!([{"typeObjet": "facture"}]));
    for (body, path, words) in [
        (with(whole(), "facture.lignes.0.montant", Value::Null), "facture.lignes[0].montant", "required"),
        (without(whole(), &["dossier"]), "dossier", "required"),
        (with(whole(), "document", json!({})), "document", "not part of a composite"),
        (with(whole(), "documents", json!({})), "documents", "a list"),
        (with(whole(), "documents.0", Value::Null), "documents[0]", "object"),
        (with(whole(), "dossier.convention", json!({})), "dossier.convention", "clashes"),
        (without(needs_invoice, &["facture"]), "documents[0].objets[0].idObjet", "no facture"),
    ] {
        assert_fault(composite(body), path, words);
    }
}

#[test]
fn a_part_with_nowhere_to_go_is_refused() {
    let dossier = || (Kind::Dossier, input(sample(Kind::Dossier), None));
    assert_fault(
        Request::Composite { json: None, parts: vec![dossier(), dossier()] },
        "dossier",
        "more than once",
    );
    let beside = |parts| Request::Composite { json: Some(without(whole(), &["facture"]).to_string()), parts };
    assert_fault(beside(vec![dossier()]), "dossier", "JSON of its own");
    assert_fault(beside(vec![(Kind::Facture, input("", Some(PDF)))]), "facture", "a file was sent");
}

#[test]
fn a_certificat_becomes_a_document_where_it_must() {
    let body = with(sample(Kind::Certificat), "numeroInterneFacture", json!(42));
    let step = read_lacking(V1_ONLY, single(Kind::Certificat, &body)).unwrap().steps.remove(0);
    let objets = json!([
        {"typeObjet": "DOSSIER_APPRENTISSAGE", "idObjet": "D-EXAMPLE-1"},
        {"typeObjet": "FACTURE", "idObjet": "42"},
    ]);
    assert_eq!(sent(&step), json!({"typeFichier": "CERTIFICAT_REALISATION", "objets": objets}));
    assert!(call_body(&step).file.starts_with(b"%PDF-"));

    let fileless = read_lacking(V1_ONLY, single(Kind::Certificat, without(body, &["_files"])));
    assert_only(&faults(fileless), "_files.certificat", "only as a document");
}

#[test]
fn later_steps_get_the_numbers_that_they_left_out() {
    const INTERNE: &str = "12345678901234567890";
    let steps = read_lacking(V1_ONLY, composite(whole())).unwrap().steps;
    let body = |index: usize| filled(&steps[index], &all_numbers()).unwrap();
    assert_eq!(body(1), with(sent(&steps[1]), "numeroInterneDossier", json!(INTERNE)));
    let line = &body(2)["lignes"][1];
    assert_eq!((&line["numeroDossier"], &line["numeroDeca"]), (&json!("E\"1"), &json!("044")));
    let dossier = json!({"typeObjet": "DOSSIER_APPRENTISSAGE", "idObjet": INTERNE});
    assert_eq!(body(3)["objets"], json!([dossier, {"typeObjet": "FACTURE", "idObjet": "F1"}]));
    assert_eq!(body(4)["objets"], json!([dossier]));

    let certificat = filled(&submit(composite(whole())).unwrap().steps[3], &all_numbers()).unwrap();
    assert_eq!([&certificat["numeroInterneDossier"], &certificat["numeroInterneFacture"]], [INTERNE, "F1"]);
}

#[test]
fn numbers_that_the_caller_gave_stay() {
    for kind in [Kind::Convention, Kind::Facture, Kind::Document] {
        let step = first_step(single(kind, sample(kind)));
        for numbers in [all_numbers(), Numbers::default()] {
            assert_eq!(filled(&step, &numbers), Ok(sent(&step)));
        }
    }
}

#[test]
fn only_a_line_of_our_dossier_waits_for_its_deca_number() {
    let line = |named: &str, numbers: &Numbers| {
        let json = json!({"lignes": [{"numeroDossier": named}]}).to_string().into();
        let json = fill(Call::Facture, &json, numbers)?;
        Ok(serde_json::from_slice::<Value>(&json).unwrap()["lignes"][0].get("numeroDeca").cloned())
    };
    let waiting = Numbers { numero_deca: None, ..all_numbers() };
    assert_eq!(line("E\"1", &all_numbers()), Ok(Some(json!("044"))));
    assert_eq!(line("E\"1", &waiting), Err(MissingNumber::DossierNumbers));
    assert_eq!(line("", &waiting), Err(MissingNumber::DossierNumbers));
    assert_eq!(line("E2", &all_numbers()), Ok(None));
    assert_eq!(line("E2", &waiting), Ok(None));
    assert_eq!(
        line("E2", &Numbers { numero_externe: None, ..all_numbers() }),
        Err(MissingNumber::DossierNumbers)
    );
}

#[test]
fn a_number_that_never_came_is_named() {
    let steps = read_lacking(V1_ONLY, composite(whole())).unwrap().steps;
    let lack = filled(&steps[3], &Numbers { numero_interne_facture: None, ..all_numbers() });
    assert!(matches!(lack, Err(MissingNumber::Other(detail)) if detail.path == "objets[1].idObjet"));
}
