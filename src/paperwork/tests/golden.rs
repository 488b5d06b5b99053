//! The content digests that version 0.1.0 stored. If one changed, a request that is repeated with
//! its idempotency key would be refused as other paperwork: mend the code and keep the value.

use super::*;

fn released_sample(name: &str) -> String {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0/samples");
    std::fs::read_to_string(format!("{samples}/{name}.json")).unwrap()
}

fn digest(kind: Kind, json: &str) -> String {
    hex::encode(first_step(single(kind, json)).digest)
}

#[test]
fn samples_have_their_released_digests() {
    let released = [
        (Kind::Dossier, "dossier", "f518da781122f1e3657bde166c204a9b9048f20f63157e1b3c8d85b586af26a7"),
        (Kind::Convention, "convention", "2066865d23ff46731b978d3a30073ca5bb9f87efefd9caffdfe0e43ad0ff13dd"),
        (Kind::Facture, "facture", "fabdf4b4a3a4ec65c2c04854a9254cbb97ab3f809b5418a3f7da1e2e7a266794"),
        (Kind::Certificat, "certificat", "732aeb39d54978da262954e58a960cb540e3d30d70a9c6f868eadfa7bf9dd1d1"),
        (Kind::Document, "document", "f3dda8d715a48b41e20b68d4e857ac32ea74199af17e70be3a769abd1315735c"),
    ];
    let digests = released.map(|(kind, name, _)| digest(kind, &released_sample(name)));
    assert_eq!(digests, released.map(|(.., digest)| digest));
}

#[test]
fn numbers_escapes_and_unknown_fields_have_their_released_digest() {
    let unknown = r#"{"z": [1.50, 1e2, -0, null, true], "é": "\u00e9\n\"\/", "A": {"b": "", "a": []},"#;
    let document = released_sample("document").replacen('{', unknown, 1);
    assert_eq!(
        digest(Kind::Document, &document),
        "a04cd640bb4ce1685f17b663982f2a37a8dc8be5b0c53ceb7a5705ee45224d19"
    );
}
