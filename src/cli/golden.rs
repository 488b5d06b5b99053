//! The idempotency keys that version 0.1.0 derived from files. If one changed, a folder that is
//! submitted again would no longer find its jobs: mend the code and keep the value.

use std::{fs, path::Path};

use super::{args::Sources, draft};

fn content_key(path: &Path) -> String {
    let sources = Sources { paths: Vec::new(), work: None, opco: None, files: Vec::new() };
    let Ok(request) = draft::request(path, &sources) else { panic!("{} is refused", path.display()) };
    request.idempotency_key
}

#[test]
fn samples_have_their_released_content_keys() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/0.1.0/samples");
    for (name, released) in [
        ("dossier.json", "content-326b2ba71d38871eabb51ef1beb9fee32d9ec018937877d7e9dc7e3c1c32f957"),
        ("convention.json", "content-d81e6cfdc97af2c750f51a81c4eb2399708d18e83a47ff595f9f75e0686e4bb0"),
        ("facture.json", "content-a47f33b9da6ae8ad9bbf15755dacc05244b8cfeca8f3d1ef5a0059a24b0c815d"),
        ("certificat.json", "content-fb9acec3e469dea9b927c603ea803762d8a87560b9daa4da8e85439223094b17"),
        ("document.json", "content-cb672be170ce23342f35443dad7a751b4f99dc061747f5aac7550f05e90c2d92"),
    ] {
        assert_eq!(content_key(&samples.join(name)), released, "{name}");
    }
}

#[test]
fn paperwork_with_files_beside_it_has_its_released_content_key() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("single.json", r#"{"lignes": []}"#),
        ("single.pdf", "first"),
        (
            "composite.json",
            r#"{"facture": {"montantTotal": 10.50, "numero": "F-\u00e9"}, "dossier": {"n": 1e2}, "documents": [{}]}"#,
        ),
        ("composite.facture.pdf", "first"),
        ("composite.documents[0].png", "second"),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let key_of = |name| content_key(&folder.path().join(name));
    assert_eq!(
        key_of("single.json"),
        "content-6574eaaa2ae8936261cb2dad7ce366bb514b1e94a1281994bf178961393957dd"
    );
    assert_eq!(
        key_of("composite.json"),
        "content-4ea9f5a462437ec12b634e28b72138951afa3bfd24628691ed95dce1355599a9"
    );
}
