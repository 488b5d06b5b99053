use super::*;

fn arrives_as(kind: Kind, path: &str, typed: &str) -> Value {
    let step = first_step(single(kind, with(sample(kind), path, json!(typed))));
    sent(&step).pointer(&pointer(path)).unwrap().clone()
}

#[test]
fn a_clean_dossier_arrives_as_sent_in_its_own_order() {
    let compact = String::from_utf8(
        call_body(&first_step(single(Kind::Dossier, sample_text(Kind::Dossier)))).json.to_vec(),
    );
    assert_eq!(compact.unwrap().replace(' ', ""), sample_text(Kind::Dossier).replace([' ', '\n'], ""));
}

#[test]
fn spellings_with_one_meaning_are_tidied() {
    for (kind, path, typed, clean) in [
        (Kind::Dossier, "cerfa.employeur.siret", "000 417 261 00013", "00041726100013"),
        (Kind::Dossier, "cerfa.employeur.siret", "000\u{a0}417\u{202f}261.00013 ", "00041726100013"),
        (Kind::Dossier, "cerfa.apprenti.nir", "2 07 03 44 999 001", "2070344999001"),
        (Kind::Dossier, "cerfa.apprenti.nir", "2 07 03 44 999 001 68", "2070344999001"),
        (Kind::Dossier, "cerfa.apprenti.nir", "2 07 03 2a 004 001 38", "207032A004001"),
        (Kind::Dossier, "cerfa.apprenti.nir", "107032B03300121", "107032B033001"),
        (Kind::Dossier, "cerfa.apprenti.telephone", "06.39.98.00.01", "0639980001"),
        (Kind::Dossier, "cerfa.apprenti.telephone", "+33 6 39-98-00-01", "+33639980001"),
        (Kind::Dossier, "cerfa.apprenti.sexe", "f", "F"),
        (Kind::Dossier, "cerfa.contrat.remunerationsAnnuelles.0.typeSalaire", "Smic", "SMIC"),
        (Kind::Facture, "ibanEmetteur", "fr76 9999 9000 0100 0004 2424 229", "FR7699999000010000042424229"),
        (Kind::Facture, "lignes.1.natureLigne", "premierEquipement", "PREMIEREQUIPEMENT"),
        (Kind::Certificat, "typeCertificat", "INTERMÉDIAIRE", "Intermediaire"),
        (Kind::Document, "typeFichier", "convention", "CONVENTION_FORMATION"),
        (Kind::Document, "typeFichier", "facture", "FACTURE"),
        (Kind::Document, "objets.0.typeObjet", "Dossier", "DOSSIER_APPRENTISSAGE"),
    ] {
        assert_eq!(arrives_as(kind, path, typed), clean, "{typed}");
    }
}

#[test]
fn what_has_no_single_meaning_arrives_as_sent() {
    for (kind, path, typed) in [
        (Kind::Dossier, "cerfa.employeur.siret", "000 417 261"),
        (Kind::Dossier, "cerfa.apprenti.nir", "207034499900169"),
        (Kind::Dossier, "cerfa.apprenti.telephone", "+33 (0)6 39 98 00 01"),
        (Kind::Dossier, "cerfa.apprenti.nom", " de l'Île \"Nord\"\\\n"),
        (Kind::Dossier, "cerfa.apprenti.dateInconnue", "01/09/2026"),
        (Kind::Dossier, "cerfa.autre.siret", "000 417 261 00013"),
        (Kind::Facture, "numero", "2026-09-01"),
        (Kind::Document, "typeFichier", "cerfa"),
    ] {
        assert_eq!(arrives_as(kind, path, typed), typed);
    }
}

#[test]
fn a_date_keeps_its_calendar_day() {
    for typed in
        ["2026-09-01", "01/09/2026", "1/9/2026", "01-09-2026", "01.09.2026", "2026/09/01", " 2026-9-1 "]
    {
        assert_eq!(arrives_as(Kind::Facture, "dateEmission", typed), "2026-09-01T00:00:00Z", "{typed}");
    }
    for time in ["T00:00:00+02:00", "T23:30:00+0000", "T00:00:00.000Z", "T08:00", " 08:00:00-04"] {
        let typed = format!("2026-09-01{time}");
        assert_eq!(arrives_as(Kind::Facture, "dateEmission", &typed), typed);
    }
}

#[test]
fn a_doubtful_date_is_refused() {
    for (typed, words) in [
        (json!("01/09/26"), "four digits"),
        (json!("26-09-01"), "four digits"),
        (json!("29/02/2027"), "calendar"),
        (json!("09/13/2026"), "calendar"),
        (json!("2026-02-30T00:00:00Z"), "calendar"),
        (json!("2026-09-01T25:00:00Z"), "not a date"),
        (json!("01/09/2026 10:00"), "not a date"),
        (json!("1er septembre 2026"), "not a date"),
        (json!(46266), "not a number"),
    ] {
        let body = with(sample(Kind::Dossier), "cerfa.apprenti.dateNaissance", typed);
        assert_fault(single(Kind::Dossier, body), "cerfa.apprenti.dateNaissance", words);
    }
}

#[test]
fn the_digits_of_numbers_arrive_as_sent() {
    let numbers = r#""autres":[929.70,1e3,-0.0,12345678901234567890123,0.1000000000000000055511,1E400]"#;
    let text = sample_text(Kind::Facture).replacen('{', &format!("{{{numbers},"), 1);
    assert!(call_body(&first_step(single(Kind::Facture, text))).json[1..].starts_with(numbers.as_bytes()));
}

#[test]
fn bodies_in_the_style_of_opcovia_are_accepted() {
    let convention = with(sample(Kind::Convention), "employeur.siret", json!("12345678901234"));
    let convention = with(convention, "apprenti.nomUsage", Value::Null);
    let arrived = sent(&first_step(single(Kind::Convention, convention)));
    assert_eq!(arrived["employeur"], json!({"siret": "12345678901234"}));
    assert_eq!(arrived.pointer("/apprenti/nomUsage"), Some(&Value::Null));

    for kind in [Kind::Certificat, Kind::Document] {
        for body in [without(sample(kind), &["_files"]), with(sample(kind), "_files", Value::Null)] {
            assert!(call_body(&first_step(single(kind, body))).file.is_empty());
        }
    }
}

#[test]
fn the_digest_follows_the_content_and_not_its_spelling() {
    let digest = |text: &str| first_step(single(Kind::Convention, text)).digest;
    let text = sample_text(Kind::Convention);
    for same in [
        sample(Kind::Convention).to_string(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('é', "\\u00e9").replace('/', "\\/").replace("\"nom\"", "\"n\\u006fm\""),
        text.replace("2026-09-01", "01/09/2026"),
    ] {
        assert_eq!(digest(&same), digest(text));
    }
    let other_file = with(sample(Kind::Convention), "_files.convention", json!("JVBERi0x")).to_string();
    for different in [text.replace("Zoé", "Zoe"), text.replace("7126", "7126.5"), other_file] {
        assert_ne!(digest(&different), digest(text));
    }
}

/// Fingerprints of stored jobs rest on the digest, so its recipe must outlive releases.
#[test]
fn the_digest_keeps_its_recipe() {
    use sha2::Digest;
    let body = r#"{"typeFichier": "facture", "objets": [{"typeObjet": "dossier", "idObjet": 7}]}"#;
    let canonical =
        r#"document{"objets":[{"idObjet":7,"typeObjet":"DOSSIER_APPRENTISSAGE"}],"typeFichier":"FACTURE"}"#;
    let digest = first_step(Request::Single(Kind::Document, input(body, Some(PDF)))).digest;
    assert_eq!(digest, *sha2::Sha256::digest([canonical.as_bytes(), PDF].concat()));
}
