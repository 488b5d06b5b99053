//! One request works at any OPCO, whatever its calls, token server, errors and pages.

use futures_util::future::join_all;
use opco_relay::simulator::{PageShape, opco_ids};
use tonic::Code;

use crate::support::*;

const V2: [&str; 5] = ["akto", "atlas", "ocapiat", "opco-mobilites", "opcommerce"];

/// The paths that carry a sample of this kind, in order; none where the OPCO cannot take it.
fn expected_paths(opco: &str, kind: Kind) -> Vec<&'static str> {
    match (opco, kind) {
        ("opco-sante", Kind::Dossier | Kind::Convention | Kind::Composite)
        | ("uniformation", Kind::Facture | Kind::Composite) => vec![],
        (_, Kind::Dossier) => vec!["/v1/dossiers"],
        (_, Kind::Convention) => vec!["/v1/conventions"],
        (_, Kind::Facture) => vec!["/v1/factures"],
        ("afdas", Kind::Certificat) => vec!["/v2/certificats"],
        (_, Kind::Certificat | Kind::Document) => vec!["/v1/documents"],
        (_, Kind::Composite) if V2.contains(&opco) => vec!["/v2/dossiers", "/v1/factures", "/v1/documents"],
        (_, Kind::Composite) => {
            Kind::PLAIN[..4].iter().flat_map(|&part| expected_paths(opco, part)).collect()
        }
    }
}

#[tokio::test]
async fn each_opco_gets_each_type_in_its_dialect_or_the_caller_a_501() {
    let app = Setup::new().opcos(opco_ids()).start().await;
    let cases = opco_ids()
        .flat_map(|opco| Kind::PLAIN.into_iter().chain([Kind::Composite]).map(move |kind| (opco, kind)));
    let delivered = join_all(cases.map(async |(opco, kind)| {
        let (cfa, sample, expected) = (app.cfa().at(opco), Sample::of(kind), expected_paths(opco, kind));
        if expected.is_empty() {
            cfa.posting(&sample).reply().await.refused(501, "NOT_SUPPORTED");
            let status = cfa.grpc().submit_job(cfa.grpc_request(&sample)).await.unwrap_err();
            assert_eq!(status.code(), Code::Unimplemented);
            return 0;
        }
        cfa.deliver(&sample).await;
        let calls = app.sim.calls(|call| call.is_write() && call.api_key == cfa.key);
        assert_eq!(calls.iter().map(|call| &call.path).collect::<Vec<_>>(), expected, "{opco} {kind:?}");
        assert!(calls.iter().all(|call| call.stored && call.opco == opco));

        assert_eq!(calls.iter().filter_map(|call| call.file.clone()).collect::<Vec<_>>(), sample.uploads());
        1
    }))
    .await;
    assert_eq!((delivered.len(), delivered.iter().sum(), app.count("jobs").await), (66, 61, 61));
}

#[tokio::test]
async fn a_certificat_goes_as_a_document_tied_to_its_dossier_and_invoice() {
    let app = App::start().await;
    app.cfa().deliver(&Sample::of(Kind::Certificat).with("/numeroInterneFacture", 731)).await;
    let objets = json!([
        { "typeObjet": "DOSSIER_APPRENTISSAGE", "idObjet": "D-EXAMPLE-1" },
        { "typeObjet": "FACTURE", "idObjet": "731" },
    ]);
    assert_eq!(
        app.sim.writes()[0].json(),
        json!({ "typeFichier": "CERTIFICAT_REALISATION", "objets": objets })
    );
}

#[tokio::test]
async fn configuration_overrides_a_profile() {
    let setup = Setup::new().opcos(["akto"]).set_opcos("calls", ["dossier_v1", "convention"]);
    let app = setup.set_opcos("token_auth", "basic").set_opcos("editeur", "Brevane").start().await;
    let cfa = app.cfa();
    cfa.deliver(&Sample::composite(&[Kind::Convention])).await;
    cfa.posting(&Sample::of(Kind::Facture)).reply().await.refused(501, "NOT_SUPPORTED");

    let calls = app.sim.calls(|call| call.method == "POST");
    assert_eq!(
        calls.iter().map(|call| &call.path).collect::<Vec<_>>(),
        ["/token", "/v1/dossiers", "/v1/conventions"]
    );
    assert!(calls[0].header("authorization").starts_with("Basic ") && !calls[0].body.contains("secret"));
    assert_eq!(calls[1].header("editeur"), "Brevane");
}

#[tokio::test]
async fn a_dpop_nonce_challenge_is_met() {
    let mut app = Setup::new().opcos(["afdas"]).replicas(0).start().await;
    app.sim.configure("afdas", |settings| settings.dpop_nonce = Some("n-1".into()));
    app.add_replica().await;
    app.cfa().deliver(&Sample::dossier()).await;
    let statuses: Vec<_> = app.sim.calls(Call::is_token_request).iter().map(|call| call.status()).collect();
    assert_eq!(statuses, [Some(400), Some(200)]);
}

#[tokio::test]
async fn every_message_of_every_error_shape_reaches_the_caller_but_no_secret() {
    let app = App::start().await;
    let cfa = app.cfa();
    cfa.deliver(&Sample::dossier()).await;
    let token = app.sim.writes()[0].header("authorization").replace("Bearer ", "");
    let (first, second) = (format!("NIR erroné pour {}", cfa.key), format!("SIRET fermé pour {token}"));
    let both = format!("{first}. {second}");
    let failure = async |status, body: String, times| {
        app.sim.add_rule(Rule::writes().times(times).answer(status, &body));
        // This OPCO lists no invoices, so a facture that may have arrived fails at once.
        let job = cfa.failed(&cfa.submit(&Sample::of(Kind::Facture)).await).await;
        let text = job.to_string();
        assert!(text.contains("NIR erroné") && text.contains("SIRET fermé"), "{body}: {text}");
        assert!(!text.contains(&cfa.key) && !text.contains(&token), "{text}");
        assert_eq!(job["attempts"], times);
        job["error"]["code"].clone()
    };
    for (status, body) in [
        (400, json!({ "description": first, "errors": [{ "code": 12, "description": second }] })),
        (400, json!({ "description": both })),
        (400, json!({ "comment": both, "errors": null })),
        (400, json!({ "Description": both })),
        (400, json!({ "title": "Invalid", "errors": { "cerfa.nir": [first], "cerfa.siret": [second] } })),
        (200, json!({ "status": "error", "comment": both })),
    ] {
        assert_eq!(failure(status, body.to_string(), 1).await, "OPCO_REJECTED", "{body}");
    }
    // A page is no verdict of the API's, so it is retried.
    failure(403, format!("<html>{both}</html>"), 3).await;
    let numbered = json!({ "status": "error", "comment": both, "numeroInterneFacture": "F-1" });
    assert_eq!(failure(200, numbered.to_string(), 1).await, "OUTCOME_UNKNOWN");
}

#[tokio::test]
async fn each_opcos_own_refusal_is_understood() {
    let app = Setup::new().opcos(opco_ids()).start().await;
    join_all(opco_ids().map(async |opco| {
        let cfa = app.cfa().at(opco);
        let sample = match opco {
            "opco-sante" => Sample::of(Kind::Facture).with("/lignes/0/natureLigne", "OUTILLAGE"),
            _ => Sample::dossier().with("/cerfa/employeur/siret", "123"),
        };
        let error = cfa.failed(&cfa.submit(&sample).await).await["error"].take();
        assert!(error["code"] == "OPCO_REJECTED" && error.to_string().contains("must be"), "{opco}: {error}");

        // The job of a key that has worked would wait instead.
        let cfa = app.cfa().at(opco);
        app.sim.configure(opco, |settings| settings.refused_keys.push(cfa.key.clone()));
        let error = cfa.failed(&cfa.submit(&Sample::of(Kind::Document)).await).await["error"].take();
        let text = error.to_string();
        assert!(
            error["code"] == "OPCO_FORBIDDEN" && text.contains("is not valid") && !text.contains(&cfa.key),
            "{text}"
        );
    }))
    .await;
}

#[tokio::test]
async fn a_200_without_a_number_does_not_complete_the_job() {
    // This OPCO lists no invoices, so nothing can tell whether they arrived.
    let app = Setup::new().set("jobs.settle", "100ms").start().await;
    let cfa = app.cfa();
    for body in ["{}", r#"{"status": "success", "numeroInterneFacture": null}"#, "<html>Welcome</html>", ""] {
        let facture = Sample::of(Kind::Facture);
        app.sim.add_rule(Rule::writes().times(1).answer(200, body));
        assert_eq!(
            cfa.failed(&cfa.submit(&facture).await).await["error"]["code"],
            "OUTCOME_UNKNOWN",
            "{body}"
        );
        assert_eq!(app.writes_of(&facture).len(), 1);
    }
}

/// Sends a dossier that the OPCO keeps without a reply, behind two pages of others, and puts it in `etat`.
async fn dossier_in_doubt(app: &App, cfa: &Cfa, etat: &str) -> (Value, String) {
    app.sim.configure(cfa.opco, |settings| settings.page_size = 5);
    app.sim.seed_dossiers(cfa.opco, &cfa.key, 12);
    let held = app.sim.add_rule(Rule::writes().api_key(&cfa.key).store_first().hold().drop_connection());
    let dossier = Sample::dossier();
    let id = cfa.submit(&dossier).await;
    let stored = async || app.writes_of(&dossier).first()?.created.get("numeroInterne").cloned();
    let numero = eventually("the dossier", stored).await;
    app.sim.change_dossier(cfa.opco, &numero, json!({ "etat": etat })).unwrap();
    app.sim.release(held);
    let job = cfa.ended(&id).await;
    assert_eq!(app.writes_of(&dossier).len(), 1);
    (job, numero)
}

#[tokio::test]
async fn a_dossier_is_found_in_every_page_shape_and_state() {
    let opcos = V2.into_iter().chain([OPCO]);
    let app = Setup::new().opcos(opcos.clone()).set("jobs.settle", "200ms").start().await;
    let states = ["RUTPURE", "RUPTURE", "JAMAIS_VU"].into_iter().cycle();
    join_all(opcos.zip(states).map(async |(opco, etat)| {
        let (job, numero) = dossier_in_doubt(&app, &app.cfa().at(opco), etat).await;
        assert!(job["status"] == "completed" && job["result"]["numeroInterne"] == numero, "{job}");
    }))
    .await;
}

#[tokio::test]
async fn an_opco_that_ignores_the_page_number_gives_an_error_and_no_loop() {
    let cases = [("akto", PageShape::Usual), ("atlas", PageShape::Bare)];
    let app = Setup::new().opcos(cases.map(|(opco, _)| opco)).set("jobs.settle", "200ms").start().await;
    join_all(cases.map(async |(opco, shape)| {
        app.sim.configure(opco, |settings| {
            (settings.ignore_page_number, settings.page_shape) = (true, Some(shape))
        });
        let (job, _) = dossier_in_doubt(&app, &app.cfa().at(opco), "TRANSMIS").await;
        assert_eq!(job["error"]["code"], "OUTCOME_UNKNOWN", "{job}");
    }))
    .await;
    assert!(app.sim.calls(|call| call.query.get("numeroPage").is_some_and(|page| page == "4")).is_empty());
}
