use strum::IntoEnumIterator;

use super::*;

fn warnings(kind: Kind, body: impl ToString) -> Vec<Detail> {
    read_lacking(&[], single(kind, body)).unwrap().warnings
}

fn cerfa(path: &str, value: Value) -> Value {
    with(sample(Kind::Dossier), &format!("cerfa.{path}"), value)
}

#[test]
fn the_samples_earn_no_warning() {
    for kind in Kind::iter() {
        assert_eq!(warnings(kind, sample(kind)), []);
    }
}

#[test]
fn a_likely_refusal_warns_and_does_not_block() {
    for (path, value, words) in [
        ("employeur.denomination", json!("é".repeat(81)), "at most 80"),
        ("employeur.siret", json!("12345678901234"), "checksum"),
        ("employeur.siret", json!("35600000009090"), "checksum"),
        ("employeur.siret", json!("000417261"), "14 digits"),
        ("employeur.typeEmployeur", json!(17), "11 to 16, 21 to 29"),
        ("employeur.typeEmployeur", json!("11"), "without quotes"),
        ("employeur.naf", Value::Null, "missing"),
        ("employeur.nom", Value::Null, "rather than null"),
        ("employeur.Nom", json!("x"), "`nom`"),
        ("employeur.couleur", json!("x"), "not a known field"),
        ("employeur.courriel", json!("rh.example.org"), "e-mail"),
        ("employeur.adresse.codePostal", json!("4400"), "5 digits"),
        ("apprenti.nir", json!("2 07 03 44 999 001 69"), "its two-digit key"),
        ("apprenti.sexe", json!("H"), "M, F"),
        ("apprenti.telephone", json!("639980001"), "10 to 13"),
        ("contrat.dateRupture", json!(""), "rather than empty"),
        ("contrat.dateFinContrat", json!("31/08/2026"), "before dateDebutContrat"),
        ("contrat.dateFinContrat", json!("2027-08-31 00:00:00"), "a T between"),
        ("contrat.dateConclusion", json!("02/09/2026"), "after dateDebutContrat"),
        ("formation.dateFinFormation", json!("2026-06-30"), "before dateDebutFormation"),
    ] {
        let body = cerfa(path, value);
        assert_only(&warnings(Kind::Dossier, &body), &format!("cerfa.{path}"), words);
        assert_eq!(submit(single(Kind::Dossier, &body)).unwrap().warnings, []);
    }
}

#[test]
fn real_identifiers_pass() {
    for (path, text) in [
        // La Poste: its head office follows Luhn, most other establishments a sum of their own.
        ("employeur.siret", "35600000000048"),
        ("employeur.siret", "35600000009075"),
        ("apprenti.nir", "207032A004001"),
        // Born overseas; born abroad in an unknown month; provisional.
        ("apprenti.nir", "2070397411001"),
        ("apprenti.nir", "1079999350001"),
        ("apprenti.nir", "8072099999001"),
        ("apprenti.departementNaissance", "2B"),
        ("apprenti.departementNaissance", "976"),
        ("apprenti.telephone", "+262 639 98 00 01"),
        ("contrat.numeroContratPrecedent", "02A202509999001"),
        ("organismeFormation.uaiCfa", "0449990v"),
    ] {
        assert_eq!(warnings(Kind::Dossier, cerfa(path, json!(text))), [], "{text}");
    }
}

#[test]
fn a_minor_at_the_signature_needs_a_guardian() {
    let born = |day: &str| cerfa("apprenti.dateNaissance", json!(day));
    assert_eq!(warnings(Kind::Dossier, born("20/08/2008")), []);
    assert_only(&warnings(Kind::Dossier, born("21/08/2008")), "cerfa.apprenti.responsableLegal", "minor");

    let adresse = json!({"adresse1": "7 allée d'Essai", "codePostal": "44000", "commune": "Nantes"});
    let guardian =
        json!({"nom": "Kerléac", "prenom": "Anne", "courriel": "a@example.org", "adresse": adresse});
    assert_eq!(
        warnings(Kind::Dossier, with(born("21/08/2008"), "cerfa.apprenti.responsableLegal", guardian)),
        []
    );
}

#[test]
fn a_contract_is_checked_as_a_whole() {
    let amendment = warnings(Kind::Dossier, cerfa("contrat.typeContratApp", json!(31)));
    assert_only(&amendment, "cerfa.contrat.numeroContratPrecedent", "not a first contract");
    for (signed, words) in [("2027-01-02", "in the future"), ("2019-12-31", "before 2020")] {
        let found = warnings(Kind::Dossier, cerfa("contrat.dateConclusion", json!(signed)));
        assert!(found.iter().any(|warning| warning.message.contains(words)), "{found:?}");
    }

    let first = &sample(Kind::Dossier)["cerfa"]["contrat"]["remunerationsAnnuelles"][0];
    let followed_from = |start: &str| {
        let second = with(with(first.clone(), "dateDebut", json!(start)), "dateFin", json!("2028-08-31"));
        warnings(Kind::Dossier, cerfa("contrat.remunerationsAnnuelles", json!([second, first])))
    };
    assert_eq!(followed_from("2027-09-01"), []);
    assert_only(&followed_from("2027-08-31"), "cerfa.contrat.remunerationsAnnuelles[0].dateDebut", "[1]");
}

#[test]
fn an_invoice_adds_up_in_exact_decimal() {
    let invoice = |total: &str, first: &str, second: &str| {
        let text = sample_text(Kind::Facture).replacen("3330.4", total, 1).replacen("2850.4", first, 1);
        warnings(Kind::Facture, text.replacen(": 480", &format!(": {second}"), 1))
    };
    assert_eq!(invoice("0.3", "0.1", "0.20"), []);
    assert_eq!(invoice("999.5", "1E3", "-5e-1"), []);
    assert_eq!(invoice("1", "1e400", "1e-400"), []);
    assert_only(
        &invoice("3330.41", "2850.4", "480"),
        "montantTotal",
        "is 3330.41, but the lines add up to 3330.40",
    );
    assert_only(&invoice("0.30000000000000004", "0.1", "0.2"), "montantTotal", "add up to 0.30");
}

#[test]
fn other_papers_earn_warnings_too() {
    for (kind, path, value, words) in [
        (Kind::Facture, "ibanEmetteur", json!("FR7699999000010000042424228"), "checksum"),
        (Kind::Facture, "_files.facture", json!("/9j/4A=="), "a PDF"),
        (Kind::Convention, "contrat.dateFinContrat", json!("2026-01-01"), "before"),
        (Kind::Certificat, "echeance.dateFin", json!("2026-01-01"), "before"),
        (Kind::Document, "typeFichier", json!("cerfa"), "CONVENTION_FORMATION"),
        (Kind::Document, "_files.document", Value::Null, "no file"),
    ] {
        assert_only(&warnings(kind, with(sample(kind), path, value)), path, words);
    }
}
