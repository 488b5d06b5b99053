use std::time::Duration;

use strum::IntoEnumIterator;

use crate::{
    job::Call,
    opco::{Opco, Read, Settings, profile},
};

/// Every value is a string, as it is when it comes from the environment.
fn opco(id: &str, overrides: &[(&str, &str)]) -> anyhow::Result<Opco> {
    let required = [
        ("base_url", "http://127.0.0.1:1/api/"),
        ("token_url", "http://localhost:1/token"),
        ("client_id", "id"),
        ("client_secret", "hunter2-hunter2"),
    ];
    let mut source = config::Config::builder();
    for (key, value) in required.iter().chain(overrides) {
        source = source.set_override(*key, *value)?;
    }
    Opco::new(id, source.build()?.try_deserialize::<Settings>()?)
}

fn error(id: &str, overrides: &[(&str, &str)]) -> String {
    format!("{:#}", opco(id, overrides).err().expect("an error"))
}

#[test]
fn each_call_has_its_own_url_under_the_base() {
    let opco = opco("opco-ep", &[]).unwrap();
    for call in Call::iter() {
        let expected = format!("http://127.0.0.1:1/api{}", call.spec().path);
        assert_eq!(opco.write_urls[&call].as_str(), expected);
    }
}

#[test]
fn built_in_profiles_offer_what_the_manual_says() {
    let manual = include_str!("../../../docs/opcos.md");
    assert_eq!(Opco::built_in_ids().count(), 11);
    for id in Opco::built_in_ids() {
        let opco = opco(id, &[]).unwrap();
        assert!(!opco.offers(Call::Rupture));
        let offered =
            Vec::from_iter(Call::iter().filter(|&call| call != Call::Rupture).map(|call| opco.offers(call)));
        let looked_up = [Call::DossierV1, Call::Facture].map(|call| opco.list_of(call).is_some());
        let cells: Vec<_> =
            offered.iter().chain(&looked_up).map(|yes| if *yes { "yes" } else { "no" }).collect();
        let row = format!("| `{id}` | {} |", cells.join(" | "));
        assert!(manual.contains(&row), "the manual lacks {row}");
    }
}

#[test]
fn every_part_of_a_profile_can_be_overridden_with_strings() {
    let overrides = [
        ("profile", "afdas"),
        ("calls", "dossier_v2, facture"),
        ("reads", "invoice_states"),
        ("token_auth", "basic"),
        ("scope", "a b"),
        ("dpop", "false"),
        ("rate_per_second", "2.5"),
        ("concurrency", "3"),
        ("timeout", "90s"),
        ("resend_when_unknown", "true"),
        ("editeur", "Acme"),
    ];
    let opco = opco("afdas-recette", &overrides).unwrap();
    assert_eq!(opco.profile.calls, [Call::DossierV2, Call::Facture]);
    assert_eq!(opco.profile.reads, [Read::InvoiceStates]);
    assert_eq!(opco.profile.token_auth, profile::TokenAuth::Basic);
    assert_eq!((opco.profile.scope.as_str(), opco.profile.dpop), ("a b", false));
    assert_eq!((opco.settings.rate_per_second, opco.settings.concurrency), (2.5, 3));
    assert_eq!(opco.settings.timeout, Duration::from_secs(90));
    assert!(opco.settings.resend_when_unknown);
    assert_eq!(opco.headers["editeur"], "Acme");
}

#[test]
fn an_error_names_its_key() {
    for (key, value) in [
        ("base_url", "http://opco.example/api"),
        ("base_url", "http://localhost.example/api"),
        ("base_url", "https://opco.example/api?x=1"),
        ("base_url", "opco.example"),
        ("token_url", "ftp://127.0.0.1/token"),
        ("token_url", "https://id:hunter2@opco.example/token"),
        ("client_secret", " "),
        ("rate_per_second", "0"),
        ("rate_per_second", "NaN"),
        ("concurrency", "0"),
        ("timeout", "0s"),
        ("timeout", "30"),
        ("calls", "dossier"),
        ("reads", "everything"),
        ("profile", "nobody"),
        ("logiciel", "two\nlines"),
        ("base_ulr", "x"),
    ] {
        let error = error("akto", &[(key, value)]);
        assert!(error.contains(key) && !error.contains("hunter2"), "{key} = {value}: {error}");
    }
    let missing = [("base_url", "https://localhost:1"), ("ca_file", "no-such.pem")];
    assert!(error("akto", &missing).contains("opcos.akto.ca_file: cannot use no-such.pem"));
}

#[test]
fn an_unknown_id_lists_the_known_ones() {
    let error = error("opcoep", &[]);
    assert!(Opco::built_in_ids().all(|id| error.contains(id)), "{error}");
}
