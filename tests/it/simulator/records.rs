//! What the simulated OPCO stores, and what its reads show of it.

use std::time::{Duration, Instant};

use chrono::{Days, Utc};
use reqwest::Method;
use reqwest::multipart::{Form, Part};

use super::SimulatorProcess;
use crate::support::*;

fn facture(numero: Option<&str>, issuer: &str) -> Value {
    let line = json!({ "natureLigne": "PEDAGOGIE", "montant": 100.5, "numeroDossier": "EXT-1" });
    json!({
        "numero": numero,
        "dateEmission": "2026-10-05T00:00:00Z",
        "montantTotal": 100.5,
        "siretEmetteur": issuer,
        "lignes": [line],
    })
}

pub(super) fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

impl SimulatorProcess {
    pub(super) async fn post_facture(&self, key: &str, facture: &Value) -> Reply {
        let file = Part::text("%PDF-1.4").file_name("a").mime_str("application/pdf").unwrap();
        let form = Form::new().text("facture", facture.to_string()).part("fichier", file);
        self.call(Method::POST, "akto", key, "/v1/factures").await.multipart(form).reply().await
    }

    /// Posts a dossier, and returns its `numeroInterne`.
    pub(super) async fn create_dossier(&self, key: &str, sample: &Sample) -> String {
        self.post_dossier(key, sample).await.expect(200)["numeroInterne"].as_str().unwrap().into()
    }

    pub(super) async fn read_dossier(&self, key: &str, numero: &str) -> Reply {
        self.get("akto", key, &format!("/v1/dossiers?numeroInterne={numero}")).await
    }

    async fn listed_dossiers(&self, key: &str) -> Value {
        column(&self.get("akto", key, "/v1/dossiers/etats").await.expect(200), "numeroInterne")
    }

    pub(super) async fn invoice_rows(&self, key: &str) -> Value {
        self.get("akto", key, "/v2/factures/etats?numeroPage=1").await.expect(200)["factures"].take()
    }

    pub(super) async fn change(&self, record: &str, changes: Value) {
        self.control(Method::PATCH, &format!("akto/{record}"), changes).await.expect(200);
    }
}

#[tokio::test]
async fn a_lagging_write_is_missing_from_every_read_then_appears_in_order() {
    let sim = SimulatorProcess::start().await;
    sim.configure("akto", json!({ "readLag": "1h" })).await;
    let start = Instant::now();
    let first = sim.create_dossier("key", &Sample::dossier()).await;
    sim.post_facture("key", &facture(Some("F1"), "1")).await.expect(200);
    let second = sim.create_dossier("key", &Sample::dossier()).await;

    sim.read_dossier("key", &first).await.expect(404);
    assert_eq!(sim.listed_dossiers("key").await, json!([]));
    assert_eq!(sim.invoice_rows("key").await, json!([]));
    assert_eq!(sim.get("akto", "key", "/v2/dossiers/etats?numeroPage=1").await.expect(200)["total"], 0);
    let batch = sim.get("akto", "key", &format!("/v1/dossiers/liste?numerosInternes={first}")).await;
    assert_eq!(batch.expect(200)["dossiers"], json!([]));

    sim.configure("akto", json!({ "readLag": "500ms" })).await;
    until("the last write", async || sim.read_dossier("key", &second).await.status == 200).await;
    assert!(start.elapsed() >= Duration::from_millis(500));
    assert_eq!(sim.listed_dossiers("key").await, json!([first, second]));
    assert_eq!(column(&sim.invoice_rows("key").await, "referenceFactureCFA"), json!(["F1"]));
}

#[tokio::test]
async fn reads_lose_detail_in_names_nirs_and_dates() {
    let sim = SimulatorProcess::start().await;
    let start = "2026-09-01T00:00:00+02:00";
    let sample = Sample::dossier()
        .with("/cerfa/apprenti/nom", "Yıldızoğlu")
        .with("/cerfa/apprenti/nir", "2070344999001")
        .with("/cerfa/contrat/dateDebutContrat", start)
        .with("/cerfa/contrat/remunerationsAnnuelles/0/dateDebut", start);
    let numero = sim.create_dossier("key", &sample).await;
    for (settings, pointer, before, after) in [
        (json!({ "foldNames": true }), "/apprenti/nom", "Yıldızoğlu", Some("YILDIZOGLU")),
        (json!({ "maxNameLength": 6 }), "/maitre1/nom", "VAUGRENE", Some("VAUGRE")),
        (json!({ "foldNames": false }), "/apprenti/nom", "YILDIZ", Some("Yıldız")),
        (json!({ "nir": "masked" }), "/apprenti/nir", "2070344999001", Some("20703********")),
        (json!({ "nir": "omitted" }), "/apprenti/nir", "20703********", None),
        (json!({ "utcDays": true }), "/contrat/dateDebutContrat", start, Some("2026-08-31T00:00:00Z")),
        (
            json!({ "utcDays": false }),
            "/contrat/remunerationsAnnuelles/0/dateDebut",
            "2026-08-31T00:00:00Z",
            Some(start),
        ),
    ] {
        let shown =
            async || sim.read_dossier("key", &numero).await.expect(200)["cerfa"].pointer(pointer).cloned();
        assert_eq!(shown().await, Some(json!(before)), "before {settings}");
        sim.configure("akto", settings.clone()).await;
        assert_eq!(shown().await, after.map(Value::from), "after {settings}");
    }
    let stored = sim.control(Method::GET, "akto/dossiers", Value::Null).await.expect(200);
    assert_eq!(stored[0]["cerfa"], sample.body["cerfa"]);
}

#[tokio::test]
async fn a_past_dossier_is_listed_first_with_its_state_and_date() {
    let sim = SimulatorProcess::start().await;
    let (sample, today) = (Sample::dossier(), Utc::now().date_naive());
    let recent = sim.create_dossier("key", &Sample::dossier()).await;
    let past = json!({ "apiKey": "key", "etat": "REFUSE", "age": "90d", "cerfa": sample.body["cerfa"] });
    let past = sim.control(Method::POST, "akto/history", past).await.expect(200);
    let past = past["numeroInterne"].as_str().unwrap();

    let cerfa = sim.read_dossier("key", past).await.expect(200)["cerfa"].take();
    assert_eq!((&cerfa["etat"], &cerfa["apprenti"]), (&json!("REFUSE"), &sample.body["cerfa"]["apprenti"]));
    assert_eq!(sim.read_dossier("key", &recent).await.expect(200)["cerfa"]["numeroInterne"], recent);
    for (days, expected) in [(91, json!([past, recent])), (88, json!([recent]))] {
        let path = format!("/v2/dossiers/etats?numeroPage=1&dateModification={}", today - Days::new(days));
        let page = sim.get("akto", "key", &path).await.expect(200);
        assert_eq!(column(&page["EtatDossierResult"], "numeroInterne"), expected);
    }
    sim.configure("akto", json!({ "readLag": "1h" })).await;
    assert_eq!(sim.listed_dossiers("key").await, json!([past]));
}

#[tokio::test]
async fn a_past_invoice_may_be_paid_and_lack_a_reference() {
    let sim = SimulatorProcess::start().await;
    for (numero, etat, age) in [(Some("F1"), "REFUSE", "30d"), (None, "REGLE", "400d")] {
        let past = json!({ "apiKey": "key", "etat": etat, "age": age, "facture": facture(numero, "1") });
        sim.control(Method::POST, "akto/history", past).await.expect(200);
    }
    let rows = sim.invoice_rows("key").await;
    assert_eq!(column(&rows, "referenceFactureCFA"), json!([null, "F1"]));
    assert_eq!(column(&rows, "etatFacture"), json!(["REGLE", "REFUSE"]));
    assert_eq!(rows[0]["dossiers"][0]["montant"], 100.5);
    let paid: chrono::DateTime<Utc> = rows[0]["dateReglement"].as_str().unwrap().parse().unwrap();
    assert!((400..=401).contains(&(Utc::now() - paid).num_days()), "{paid}");
    assert!(rows[0]["referenceVirement"].is_string() && rows[1]["referenceVirement"].is_null());
}

#[tokio::test]
async fn a_duplicate_dossier_is_refused_while_the_first_is_live() {
    let sim = SimulatorProcess::start().await;
    let sample = Sample::dossier();
    let mut live = sim.create_dossier("key", &sample).await;
    sim.configure("akto", json!({ "refuseDuplicates": true, "readLag": "1h" })).await;
    let corrected = sample.clone().with("/cerfa/contrat/salaireEmbauche", 1000);
    let error = sim.post_dossier("key", &corrected).await.expect(400);
    assert!(error["errors"].to_string().contains("already exists"), "{error}");

    for (pointer, value) in [
        ("/cerfa/apprenti/nir", json!("1070344999001")),
        ("/cerfa/employeur/siret", json!("12345678901234")),
        ("/cerfa/contrat/dateDebutContrat", json!("2026-09-02T00:00:00Z")),
        ("/cerfa/contrat/typeContratApp", json!(31)),
    ] {
        sim.create_dossier("key", &sample.clone().with(pointer, value)).await;
    }
    for change in [
        json!({ "etat": "REFUSE" }),
        json!({ "etat": "ANNULE" }),
        json!({ "cerfa": { "contrat": { "typeContratApp": 21 } } }),
    ] {
        sim.change(&format!("dossiers/{live}"), change).await;
        live = sim.create_dossier("key", &sample).await;
        sim.post_dossier("key", &sample).await.expect(400);
    }
    sim.post_dossier("key", &sample.clone().with("/cerfa/contrat/typeContratApp", 21)).await.expect(400);

    let no_nir = sample.without("/cerfa/apprenti/nir");
    sim.create_dossier("key", &no_nir).await;
    sim.post_dossier("key", &no_nir.clone().with("/cerfa/apprenti/prenom", "ZOE")).await.expect(400);
    sim.create_dossier("key", &no_nir.with("/cerfa/apprenti/prenom", "Léa")).await;
}

#[tokio::test]
async fn a_duplicate_invoice_is_refused_while_the_first_is_live() {
    let sim = SimulatorProcess::start().await;
    sim.configure("akto", json!({ "refuseDuplicates": true })).await;
    let invoice = facture(Some("F1"), "1");
    for etat in ["REFUSE", "ANNULE", "REGLE"] {
        let created = sim.post_facture("key", &invoice).await.expect(200);
        sim.post_facture("key", &invoice).await.expect(400);
        let numero = created["numeroInterneFacture"].as_str().unwrap();
        sim.change(&format!("factures/{numero}"), json!({ "etat": etat })).await;
    }
    for new in [invoice, facture(Some("F2"), "1"), facture(Some("F1"), "2")] {
        sim.post_facture("key", &new).await.expect(200);
    }
    assert_eq!(sim.invoice_rows("key").await.as_array().unwrap().len(), 6);
}

#[tokio::test]
async fn renewed_keys_share_their_records_with_no_other_key() {
    let sim = SimulatorProcess::start().await;
    let old = sim.create_dossier("first", &Sample::dossier()).await;
    sim.post_facture("first", &facture(Some("F1"), "1")).await.expect(200);
    sim.read_dossier("second", &old).await.expect(403);
    for (old_key, new_key) in [("second", "third"), ("first", "second"), ("third", "first")] {
        let renewal = json!({ "oldKey": old_key, "newKey": new_key });
        sim.control(Method::POST, "akto/keys", renewal).await.expect(200);
    }
    let new = sim.create_dossier("third", &Sample::dossier()).await;

    for key in ["first", "second", "third"] {
        sim.read_dossier(key, &old).await.expect(200);
        assert_eq!(sim.listed_dossiers(key).await, json!([old, new]));
        assert_eq!(column(&sim.invoice_rows(key).await, "referenceFactureCFA"), json!(["F1"]));
    }
    sim.read_dossier("other", &old).await.expect(403);
    assert_eq!(sim.listed_dossiers("other").await, json!([]));
    assert_eq!(sim.invoice_rows("other").await, json!([]));

    sim.configure("akto", json!({ "refusedKeys": ["first"] })).await;
    sim.read_dossier("first", &old).await.expect(403);
    sim.read_dossier("second", &old).await.expect(200);
}
