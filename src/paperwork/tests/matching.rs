use serde_json::{Value, json};

use crate::paperwork::{InvoiceSummary, Match, SentDossier, Standing};

const DOSSIER: &str = include_str!("../../../samples/dossier.json");
const FACTURE: &str = include_str!("../../../samples/facture.json");

fn changed(changes: &[(&str, Value)]) -> String {
    let mut dossier: Value = serde_json::from_str(DOSSIER).unwrap();
    for (path, value) in changes {
        *path.split('.').fold(&mut dossier["cerfa"], |section, key| &mut section[key]) = value.clone();
    }
    dossier.to_string()
}

/// Compares the sample with the OPCO's copy of it, which has one of these changes at a time.
fn each_change_gives(expected: Match, changes: &[(&str, Value)]) {
    for change in changes {
        let held = changed(&[("numeroInterne", json!("D-1")), ("etat", json!("TRANSMIS")), change.clone()]);
        assert_eq!(SentDossier::read(DOSSIER).compare(&held), expected, "{change:?}");
    }
}

#[test]
fn a_respelt_dossier_is_the_same() {
    each_change_gives(
        Match::Same,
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
            ("maitre2", json!({ "nom": "Autre" })),
        ],
    );
}

#[test]
fn the_same_contract_with_another_value_differs() {
    each_change_gives(
        Match::Differs,
        &[
            ("maitre1", json!(null)),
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
fn a_dossier_too_bare_to_tell_apart_is_neither_ours_nor_ruled_out() {
    each_change_gives(
        Match::Differs,
        &[
            ("apprenti", json!(null)),
            ("apprenti", json!({ "nom": "Kerléac" })),
            ("employeur", json!({})),
            ("contrat.dateDebutContrat", json!("septembre")),
            ("contrat.dateDebutContrat", json!("0001-01-01T00:00:00")),
            ("contrat.typeContratApp", json!(0)),
        ],
    );
}

#[test]
fn another_contract_is_ruled_out() {
    each_change_gives(
        Match::No,
        &[
            ("apprenti.nir", json!("207032A999001")),
            ("apprenti", json!({ "nom": "Kerléac", "prenom": "Léa" })),
            ("employeur.siret", json!("00041726100021")),
            ("contrat.dateDebutContrat", json!("2026-09-03T00:00:00Z")),
            ("contrat.typeContratApp", json!(31)),
        ],
    );
}

#[test]
fn a_near_miss_is_not_ruled_out() {
    let sent =
        changed(&[("apprenti.nom", json!("Yıldızoğlu")), ("apprenti.prenom", json!("Marie-Christine"))]);
    for (nom, prenom, start, expected) in [
        ("YILDIZOGLU", "MARIE CHRISTINE", "2026-09-01", Match::Same),
        ("YILDIZOGLU", "MARIE-CHRI", "2026-09-01", Match::Differs),
        ("Y?ld?zo?lu", "Marie-Christine", "2026-09-01", Match::Differs),
        ("YILDIZOGLU", "Marie-Christine", "2026-08-31", Match::Differs),
        ("Y?ld?zoghlu", "Marie-Christine", "2026-09-01", Match::Differs),
        ("YILDIZOGLU", "Marie-Claire", "2026-09-01", Match::No),
    ] {
        let held = changed(&[
            ("apprenti.nir", json!(null)),
            ("apprenti.nom", json!(nom)),
            ("apprenti.prenom", json!(prenom)),
            ("contrat.dateDebutContrat", json!(start)),
        ]);
        assert_eq!(SentDossier::read(&sent).compare(&held), expected, "{nom} {prenom} {start}");
    }
}

#[test]
fn an_amendment_is_not_taken_for_one_with_a_field_more_or_less() {
    let amendment = ("contrat.typeContratApp", json!(36));
    let (first, second) = (
        changed(std::slice::from_ref(&amendment)),
        changed(&[amendment, ("maitre2", json!({ "nom": "Autre" }))]),
    );
    assert_eq!(SentDossier::read(&second).compare(&first), Match::Differs);
    assert_eq!(SentDossier::read(&first).compare(&second), Match::Differs);
    assert_eq!(SentDossier::read(&second).compare(&second), Match::Same);
    let filled_in = |field| changed(&[("contrat.typeContratApp", json!(36)), (field, json!("1"))]);
    assert_eq!(SentDossier::read(&first).compare(&filled_in("contrat.noAvenant")), Match::Same);
    assert_eq!(SentDossier::read(&first).compare(&filled_in("employeur.libelleIdcc")), Match::Unclear);
}

#[test]
fn an_invoice_that_was_paid_before_ours_was_issued_is_never_ours() {
    for (paid, expected) in [
        (json!("2026-10-05"), Match::Same),
        (json!("2026-09-20"), Match::Unclear),
        (json!(null), Match::Unclear),
        (json!("2026-01-15"), Match::No),
        (json!("2025-10-20"), Match::No),
    ] {
        let row =
            json!({ "referenceFactureCFA": "F-2026-0042", "montantFacture": 3330.4, "dateReglement": paid });
        let held = InvoiceSummary::of_row(&row.to_string());
        assert_eq!(InvoiceSummary::of_request(FACTURE).compare(&held, Standing::Paid), expected, "{paid}");
    }
}

#[test]
fn an_invoice_is_known_by_its_reference_amount_and_dossiers() {
    for (reference, amount, dossier, etat, expected) in [
        (json!("F-2026-0042"), json!(3330.40), "D-EXAMPLE-1", "REGLE", Match::Same),
        (json!("f-2026-0042 "), json!("3 330,40"), "", "REFUSE", Match::Same),
        (json!("F-2026-0042"), json!(3330.41), "D-EXAMPLE-1", "TRANSMIS", Match::Differs),
        (json!("F-2026-0042"), json!(3330.4), "D-EXAMPLE-2", "TRANSMIS", Match::Differs),
        (json!("F-2026-0042"), json!(1), "D-EXAMPLE-1", "Refusée", Match::Differs),
        (json!("F20260042"), json!(3330.4), "D-EXAMPLE-1", "REGLE", Match::Unclear),
        (json!(null), json!(3330.4), "D-EXAMPLE-1", "REGLE", Match::Unclear),
        (json!(null), json!(1), "D-EXAMPLE-1", "REGLE", Match::No),
        (json!("F-2026-0042"), json!(1), "D-EXAMPLE-2", "REGLE", Match::No),
        (json!("F-2026-0043"), json!(3330.4), "D-EXAMPLE-1", "REGLE", Match::No),
    ] {
        let row = json!({
            "numeroInterneFacture": 7,
            "referenceFactureCFA": reference,
            "montantFacture": amount,
            "etatFacture": etat,
            "dossiers": [{ "numeroExterneDossier": dossier }],
        });
        let held = InvoiceSummary::of_row(&row.to_string());
        assert_eq!(
            InvoiceSummary::of_request(FACTURE).compare(&held, Standing::of(Some(etat))),
            expected,
            "{row}"
        );
    }
}
