//! The register keeps digests of these texts for years. If a test here fails, mend the code and keep the value.

use super::*;
use crate::job::RegisterKeys;

fn keys(kind: Kind, body: Value) -> RegisterKeys {
    call_body(&first_step(single(kind, body))).keys.clone().unwrap()
}

fn identity(kind: Kind, body: Value) -> String {
    String::from_utf8(keys(kind, body).identity).unwrap()
}

const BY_NIR: &str = "dossier 2070344999001 41726100013 2026-09-01 11";
const BY_NAMES: &str = "dossier kerleac/zoe/2007-03-14 41726100013 2026-09-01 11";

#[test]
fn a_dossier_is_known_by_its_nir_however_it_is_typed() {
    for (path, value) in [
        ("cerfa.apprenti.nir", "2 07 03 44 999 001"),
        ("cerfa.apprenti.nom", "Kerléac-Morvan"),
        ("cerfa.employeur.siret", "000 417 261 00013"),
        ("cerfa.contrat.dateDebutContrat", "2026-09-01T00:00:00+02:00"),
        ("cerfa.contrat.dateDebutContrat", "2026-08-31T22:00:00Z"),
    ] {
        assert_eq!(
            identity(Kind::Dossier, with(sample(Kind::Dossier), path, value.into())),
            BY_NIR,
            "{value}"
        );
    }
    let likenesses = keys(Kind::Dossier, sample(Kind::Dossier)).likenesses;
    assert_eq!(likenesses, ["nir 2070344999001", "birth 732749 41726100013", BY_NAMES]);
}

#[test]
fn a_dossier_with_a_filler_for_a_nir_is_known_by_its_names() {
    let keys = keys(Kind::Dossier, with(sample(Kind::Dossier), "cerfa.apprenti.nir", "2070399999999".into()));
    assert_eq!((&keys.identity[..], keys.alias.as_deref()), (BY_NAMES.as_bytes(), Some(BY_NAMES)));
}

#[test]
fn an_amendment_is_known_by_its_content() {
    let keys = keys(Kind::Dossier, with(sample(Kind::Dossier), "cerfa.contrat.typeContratApp", 36.into()));
    assert_eq!(keys.identity, keys.content);
}

#[test]
fn a_facture_is_known_by_its_issuer_year_and_number() {
    assert_eq!(identity(Kind::Facture, sample(Kind::Facture)), "facture 58392200026 2026 f-2026-0042");
    assert_eq!(keys(Kind::Facture, sample(Kind::Facture)).likenesses, ["reference f20260042"]);
    assert!(!keys(Kind::Facture, sample(Kind::Facture)).is_local);
    assert!(keys(Kind::Facture, without(sample(Kind::Facture), &["siretEmetteur"])).is_local);
}
