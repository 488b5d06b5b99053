//! Paperwork as people really send it reaches the OPCO like the clean samples, and a dry run warns of
//! what the OPCO may refuse.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64_simd::STANDARD;
use opco_relay::simulator::Upload;
use reqwest::RequestBuilder;
use reqwest::multipart::{Form, Part};

use crate::support::proto::SubmitJobRequest;
use crate::support::*;

/// Sends the request, and returns the last call that it caused. It allows duplicates, since these tests
/// compare how the same paperwork arrives when it is written in several ways.
async fn arrival(app: &App, cfa: &Cfa, request: RequestBuilder) -> Arc<Call> {
    let earlier = app.sim.writes().len();
    cfa.completed(&request.query(&[("allowDuplicate", true)]).reply().await.accepted()).await;
    app.sim.writes().split_off(earlier).pop().expect("a call")
}

fn with_text(cfa: &Cfa, kind: Kind, text: String) -> RequestBuilder {
    cfa.post(kind.route()).header("content-type", "application/json").body(text)
}

async fn warnings(cfa: &Cfa, sample: &Sample) -> Value {
    cfa.posting(sample).query(&[("validateOnly", true)]).reply().await.expect(200)["warnings"].take()
}

#[tokio::test]
async fn a_file_arrives_the_same_however_it_travels() {
    let app = App::start().await;
    let (cfa, facture) = (app.cfa(), Sample::of(Kind::Facture));
    let clean = arrival(&app, &cfa, cfa.posting(&facture)).await;
    assert_eq!(clean.file, facture.uploads().pop());

    let (json, file) = (facture.paperwork().json, facture.file().unwrap());
    let base64 = STANDARD.encode_to_string(&file);
    let lines: Vec<_> = base64.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    let inline = |text: String| cfa.posting(&facture.clone().with("/_files/facture", text));
    let upload = || Part::bytes(file.clone()).file_name("reçu n°1.PNG").mime_str("image/png").unwrap();
    let saved_json = Part::text(json.clone()).file_name("facture.json");
    for request in [
        inline(lines.join("\r\n") + "\r\n"),
        inline(format!("data:application/pdf;base64,{base64}")),
        inline(format!("data:application/octet-stream;base64,{}", lines.join("\n"))),
        cfa.post("factures").multipart(Form::new().text("data", json).part("facture", upload())),
        cfa.post("factures").multipart(Form::new().part("facture", upload()).part("data", saved_json)),
    ] {
        let call = arrival(&app, &cfa, request).await;
        assert_eq!((call.json(), &call.file), (clean.json(), &clean.file));
    }
}

#[tokio::test]
async fn a_multipart_composite_gives_each_file_to_its_part() {
    let app = App::start().await;
    let cfa = app.cfa();
    let composite = Sample::composite(&[Kind::Convention, Kind::Document, Kind::Document]);
    let composite =
        composite.without("/convention/_files").without("/documents/0/_files").without("/documents/1/_files");
    let files: [(&str, &[u8], &str); 3] = [
        ("convention", b"%PDF-1.7 convention", "application/pdf"),
        ("document", b"\xff\xd8\xff\xe0 photo", "image/jpeg"),
        ("document", b"\x89PNG\r\n\x1a\n scan", "image/png"),
    ];
    let form = files
        .iter()
        .fold(Form::new().text("data", composite.body.to_string()), |form, (name, content, _)| {
            form.part(*name, Part::bytes(*content).file_name("scan"))
        });
    arrival(&app, &cfa, cfa.post("dossiers/complet").multipart(form)).await;
    let arrived: Vec<_> = app.sim.writes().iter().filter_map(|call| call.file.clone()).collect();
    assert_eq!(arrived, files.map(|(_, content, media_type)| Upload::of(content, media_type)));
}

#[tokio::test]
async fn a_multipart_mistake_is_named_and_no_file_is_dropped() {
    let app = App::start().await;
    let (cfa, document) = (app.cfa(), Sample::of(Kind::Document));
    let file = || Part::bytes(document.file().unwrap()).file_name("a.pdf");
    let data = || Form::new().text("data", document.paperwork().json);
    for (form, cause) in [
        (Form::new().part("document", file()), "data"),
        (data().part("fichier", file()), "fichier"),
        (data().part("facture", file()), "facture"),
        (data().part("document", file()).part("document", file()), "document"),
        (Form::new().text("data", document.body.to_string()).part("document", file()), "twice"),
    ] {
        let error = cfa.post("documents").multipart(form).reply().await.refused(400, "VALIDATION_ERROR");
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
    assert_eq!(app.count("jobs").await, 0);
}

#[tokio::test]
async fn a_dossier_typed_in_the_ordinary_other_ways_arrives_like_the_clean_one() {
    let app = App::start().await;
    let cfa = app.cfa();
    let clean = Kind::Dossier.text();
    let typed = [
        ("00041726100013", "000 417 261 00013"),
        ("2070344999001", &format!("2 07 03 44 999 001 {:02}", 97 - 2_070_344_999_001_u64 % 97)),
        ("0639980001", "06.39.98.00.01"),
        ("2007-03-14T00:00:00Z", "14/03/2007"),
        ("2026-09-01T00:00:00Z", "2026-09-01"),
        ("SMIC", "smic"),
        ("é", "\\u00e9"),
        ("\n", "\r\n"),
    ]
    .iter()
    .fold(format!("\u{feff}{clean}"), |text, (clean, typed)| {
        assert!(text.contains(clean), "{clean}");
        text.replace(clean, typed)
    });
    for request in [
        with_text(&cfa, Kind::Dossier, typed),
        cfa.post("dossiers").header("content-type", "application/json; charset=UTF-8").body(clean),
        // What `curl -d` sends unless told otherwise.
        cfa.post("dossiers").header("content-type", "application/x-www-form-urlencoded").body(clean),
        cfa.post("dossiers").body(clean),
    ] {
        assert_eq!(arrival(&app, &cfa, request).await.json(), serde_json::from_str::<Value>(clean).unwrap());
    }
}

#[tokio::test]
async fn the_opco_gets_all_that_the_caller_sent() {
    let app = Setup::new().opcos(["akto"]).start().await;
    let cfa = app.cfa();
    let mut dossier = Sample::dossier()
        .with("/cerfa/maitre2", json!({ "nom": "D'Œuvray-Ñúñez \"fils\"", "prenom": "Aÿla 李" }))
        .with("/cerfa/employeur/codeIdcc", "0016")
        .with("/cerfa/employeur/adresse/codePostal", "01000")
        .with("/cerfa/contrat/dateConclusion", "2026-08-20T00:30:00+0200")
        .with(
            "/cerfa/champFutur",
            json!({ "vide": null, "liste": [], "date": "01/02/2026", "grand": "@big" }),
        )
        .with("/cerfa/contrat/salaireEmbauche", "@cents");
    let periods = dossier.body["cerfa"]["contrat"]["remunerationsAnnuelles"].as_array_mut().unwrap();
    periods.extend(["1.2", "2.1", "3.10"].map(|ordre| json!({ "ordre": ordre, "taux": 67.5 })));
    let digits = [("\"@cents\"", "1801.80"), ("\"@big\"", "12345678901234567890.123456789")];
    let text =
        digits.iter().fold(dossier.body.to_string(), |text, (mark, number)| text.replace(mark, number));
    let sent: Value = serde_json::from_str(&text).unwrap();

    // Alone, and merged with its convention into one V2 call.
    let merged = format!(
        r#"{{"dossier": {text}, "convention": {}}}"#,
        Sample::composite(&[Kind::Convention]).body["convention"]
    );
    for request in [with_text(&cfa, Kind::Dossier, text), with_text(&cfa, Kind::Composite, merged)] {
        let call = arrival(&app, &cfa, request).await;
        assert_eq!(call.json()["cerfa"], sent["cerfa"]);
        assert!(digits.iter().all(|(_, number)| call.body.contains(number)), "{}", call.body);
    }
}

#[tokio::test]
async fn bodies_shaped_like_opcovias_examples_are_delivered() {
    let app = Setup::new().opcos(["afdas"]).start().await;
    let cfa = app.cfa();
    let convention = Sample::of(Kind::Convention)
        .with("/employeur/siret", "12345678901234")
        .with("/organismeFormation/siret", "98765432101234")
        .with("/apprenti/nomUsage", Value::Null);
    let call = arrival(&app, &cfa, cfa.posting(&convention)).await.json();
    assert_eq!(call["employeur"]["siret"], "12345678901234");
    assert_eq!(call["contrat"]["dateDebutContrat"], "2026-09-01T00:00:00Z");

    let objets = json!([{ "typeObjet": "facture", "idObjet": "7" }]);
    let document = Sample::of(Kind::Document).with("/typeFichier", "facture").with("/objets", objets);
    let call = arrival(&app, &cfa, cfa.posting(&document.without("/_files"))).await;
    assert_eq!((&call.json()["typeFichier"], &call.file), (&json!("FACTURE"), &None));
    cfa.deliver(&Sample::of(Kind::Certificat).without("/_files")).await;
}

#[tokio::test]
async fn unusual_but_real_identifiers_pass_without_a_warning() {
    let app = App::start().await;
    let cfa = app.cfa();
    for (pointer, value) in [
        // La Poste's establishments fail Luhn.
        ("/cerfa/employeur/siret", "35600000009075"),
        ("/cerfa/apprenti/nir", "207032A999001"),
        // Born abroad in an unknown month; then a provisional number.
        ("/cerfa/apprenti/nir", "2072099350001"),
        ("/cerfa/apprenti/nir", "8070399999001"),
        ("/cerfa/apprenti/departementNaissance", "2B"),
        ("/cerfa/apprenti/telephone", "+262692000001"),
    ] {
        let dossier = Sample::dossier().with(pointer, value);
        let warnings = warnings(&cfa, &dossier).await;
        assert!(!paths_in(&warnings).contains(&*pointer[1..].replace('/', ".")), "{warnings}");
        assert_eq!(arrival(&app, &cfa, cfa.posting(&dossier)).await.json(), dossier.body);
    }
}

#[tokio::test]
async fn a_dry_run_warns_and_queues_nothing_and_warnings_block_no_submit() {
    let app = App::start().await;
    let cfa = app.cfa();
    let dossier = Sample::dossier()
        .with("/cerfa/employeur/siret", "12345678901234")
        .with("/cerfa/employeur/typeEmployeur", 99)
        .with("/cerfa/apprenti/dateNaissance", "2010-03-14")
        .with("/cerfa/formation/dateFinFormation", "2026-01-31");
    let dossier_paths = [
        "cerfa.employeur.siret",
        "cerfa.employeur.typeEmployeur",
        "cerfa.apprenti.responsableLegal",
        "cerfa.formation.dateFinFormation",
    ];
    let facture = Sample::of(Kind::Facture).with("/montantTotal", 3330.5);
    let cases = [(dossier, &dossier_paths[..]), (facture, &["montantTotal"])];
    for (sample, expected) in &cases {
        let (before, after) = (warnings(&cfa, &Sample::of(sample.kind)).await, warnings(&cfa, sample).await);
        assert_eq!(&paths_in(&after) - &paths_in(&before), expected.iter().copied().collect(), "{after}");

        let request = SubmitJobRequest { validate_only: true, ..cfa.grpc_request(sample) };
        let reply = cfa.grpc().submit_job(request).await.unwrap().into_inner();
        assert_eq!(reply.job_id, "");
        assert_eq!(
            reply.warnings.iter().map(|warning| &*warning.path).collect::<BTreeSet<_>>(),
            paths_in(&after)
        );
    }
    let faulty = cfa.posting(&Sample::dossier().without("/cerfa")).query(&[("validateOnly", true)]);
    faulty.reply().await.refused(400, "VALIDATION_ERROR");
    assert_eq!((app.count("jobs").await, app.sim.writes().len()), (0, 0));

    for (sample, _) in &cases {
        cfa.deliver(sample).await;
    }
}
