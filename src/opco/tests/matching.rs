use serde_json::{Value, json};

use crate::opco::{
    Dossier, InvoiceState,
    candidate::{SentDossier, SentInvoice},
    rows::Row,
};

const DOSSIER: &str = include_str!("../../../samples/dossier.json");
const FACTURE: &str = include_str!("../../../samples/facture.json");

/// How the sample matches the OPCO's copy of it, given these changes: `None` when that is no candidate, or
/// else whether it agrees.
fn dossier(etat: &str, changes: &[(&str, Value)]) -> Option<bool> {
    let mut held: Value = serde_json::from_str(DOSSIER).unwrap();
    held["cerfa"]["numeroInterne"] = "D-1".into();
    held["cerfa"]["etat"] = etat.into();
    for (path, value) in changes {
        *path.split('.').fold(&mut held["cerfa"], |section, key| &mut section[key]) = value.clone();
    }
    let held = Dossier::read(&held.to_string()).unwrap();
    SentDossier::read(DOSSIER).candidate(&held.state, Some(&held)).map(|candidate| candidate.agrees)
}

fn each_change_gives(expected: Option<bool>, changes: &[(&str, Value)]) {
    for change in changes {
        assert_eq!(dossier("TRANSMIS", std::slice::from_ref(change)), expected, "{change:?}");
    }
}

#[test]
fn a_respelt_dossier_agrees() {
    each_change_gives(
        Some(true),
        &[
            ("contrat.dateDebutContrat", json!("2026-09-01")),
            ("contrat.dateDebutContrat", json!("01/09/2026")),
            ("contrat.dateDebutContrat", json!("2026-09-01T00:00:00.000+0000")),
            ("contrat.dateDebutContrat", json!("2026-09-01T00:00:00")),
            ("contrat.dateDebutContrat", json!("2026-08-31T22:00:00+0000")),
            ("contrat.dateDebutContrat", json!("2026-08-31T22:00:00")),
            ("contrat.typeContratApp", json!("11")),
            ("contrat.salaireEmbauche", json!("929,750")),
            ("contrat.dureeTravailHebdoHeures", json!(35.0)),
            ("contrat.noContrat", json!("044202609999001")),
            ("apprenti.nom", json!("KERLEAC ")),
            ("apprenti.nir", json!("2 07 03 44 999 001 42")),
            ("apprenti.nir", json!("207**********")),
            ("apprenti.nir", json!(null)),
            ("apprenti.telephone", json!("+33 6 39 98 00 01")),
            ("apprenti.courriel", json!("Zoe@Example.org")),
            ("apprenti.handicap", json!("False")),
            ("employeur.siret", json!("000 417 261 00013")),
            ("employeur.siret", json!(41_726_100_013_u64)),
            ("maitre1", json!(null)),
            ("maitre2", json!({ "nom": "Autre" })),
        ],
    );
}

#[test]
fn the_same_contract_with_another_value_is_a_candidate_that_does_not_agree() {
    each_change_gives(
        Some(false),
        &[
            ("contrat.salaireEmbauche", json!(9297.5)),
            ("contrat.salaireEmbauche", json!(-929.75)),
            ("contrat.dateFinContrat", json!("2027-08-30")),
            ("contrat.remunerationsAnnuelles", json!([{ "taux": 53 }])),
            ("contrat.remunerationsAnnuelles", json!([{ "ordre": "11" }])),
            ("contrat.remunerationsAnnuelles", json!([{}, {}])),
            ("apprenti.nom", json!("Kerlac")),
            ("apprenti.courriel", json!("z.oe@example.org")),
            ("apprenti.handicap", json!(true)),
        ],
    );
}

#[test]
fn a_dossier_too_bare_to_tell_apart_is_a_candidate_that_does_not_agree() {
    each_change_gives(
        Some(false),
        &[
            ("apprenti", json!(null)),
            ("apprenti", json!({ "nom": "Kerléac" })),
            ("employeur", json!({})),
            ("contrat.dateDebutContrat", json!("septembre")),
            ("contrat.dateDebutContrat", json!("0001-01-01T00:00:00")),
            ("contrat.typeContratApp", json!(0)),
        ],
    );
    let listed = Dossier::read(r#"{"numeroInterne":"D-1","numeroExterne":"E-1"}"#).unwrap().state;
    let withheld = SentDossier::read(DOSSIER).candidate(&listed, None).unwrap();
    assert!(!withheld.agrees);
    assert_eq!(
        withheld.json.parse::<Value>().unwrap(),
        json!({ "numeroInterne": "D-1", "numeroExterne": "E-1" })
    );
}

#[test]
fn another_contract_is_no_candidate() {
    each_change_gives(
        None,
        &[
            ("apprenti.nir", json!("207032A999001")),
            ("apprenti", json!({ "nom": "Kerléac", "prenom": "Léa" })),
            ("employeur.siret", json!("00041726100021")),
            ("contrat.dateDebutContrat", json!("2026-09-02T00:00:00Z")),
            ("contrat.typeContratApp", json!(31)),
        ],
    );
}

#[test]
fn a_refused_dossier_is_left_aside_only_when_it_differs() {
    let corrected = [("contrat.salaireEmbauche", json!(1))];
    assert_eq!(dossier("REFUSE", &[]), Some(true));
    assert_eq!(dossier("REFUSE", &[("apprenti.courriel", json!(null))]), Some(false));
    assert_eq!(dossier("REFUSE", &corrected), None);
    assert_eq!(dossier("ANNULE", &corrected), None);
    assert_eq!(dossier("RUTPURE", &corrected), Some(false));
}

#[test]
fn an_invoice_is_known_by_its_reference_amount_and_dossiers() {
    for (reference, amount, dossier, etat, expected) in [
        (json!("F-2026-0042"), json!(3330.40), "D-EXAMPLE-1", "REGLE", Some(true)),
        (json!("f-2026-0042 "), json!("3 330,40"), "", "REFUSE", Some(true)),
        (json!("F-2026-0042"), json!(3330.41), "D-EXAMPLE-1", "REGLE", Some(false)),
        (json!("F-2026-0042"), json!(3330.4), "D-EXAMPLE-2", "REGLE", Some(false)),
        (json!("F20260042"), json!(3330.4), "D-EXAMPLE-1", "REGLE", Some(false)),
        (json!(null), json!(3330.4), "D-EXAMPLE-1", "REGLE", Some(false)),
        (json!("F-2026-0042"), json!(1), "D-EXAMPLE-1", "Refusée", None),
        (json!("F-2026-0043"), json!(3330.4), "D-EXAMPLE-1", "REGLE", None),
    ] {
        let row = json!({
            "numeroInterneFacture": 7,
            "referenceFactureCFA": reference,
            "montantFacture": amount,
            "etatFacture": etat,
            "dossiers": [{ "numeroExterneDossier": dossier }],
        });
        let candidate = SentInvoice::read(FACTURE).candidate(&InvoiceState::read(&row.to_string()).unwrap());
        assert_eq!(candidate.map(|candidate| candidate.agrees), expected, "{row}");
    }
}
