//! A contract's year at the simulated OPCO: its schedule, its invoices and its end.

use reqwest::Method;
use sha2::{Digest, Sha256};

use super::SimulatorProcess;
use super::records::column;
use crate::support::*;

const RUPTURE: &str = "/v2/dossiers/rupture/employeur";

impl SimulatorProcess {
    async fn decide(&self, path: &str, body: Value) {
        self.control(Method::POST, &format!("akto/{path}"), body).await.expect(200);
    }

    async fn set_date(&self, date: &str) {
        self.control(Method::PUT, "akto/date", json!({ "date": date })).await.expect(200);
    }

    /// Posts and engages a contract that starts on 1 September 2026. Returns its number and its cerfa.
    async fn engaged(&self, last_day: &str) -> (String, Value) {
        let sample = Sample::dossier()
            .with("/cerfa/contrat/dateDebutContrat", "2026-09-01T00:00:00+02:00")
            .with("/cerfa/contrat/dateFinContrat", format!("{last_day}T00:00:00Z"));
        let numero = self.create_dossier("key", &sample).await;
        self.decide(&format!("dossiers/{numero}/engage"), json!({})).await;
        let cerfa = self.read_dossier("key", &numero).await.expect(200)["cerfa"].take();
        (numero, cerfa)
    }

    async fn instalments(&self, numero: &str, field: &str) -> Value {
        column(&self.read_dossier("key", numero).await.expect(200)["echeances"], field)
    }

    async fn post_rupture(&self, key: &str, body: Value) -> Reply {
        self.call(Method::POST, "akto", key, RUPTURE).await.json(&body).reply().await
    }
}

fn facture(cerfa: &Value, numero: u32, codification: &str, montant: f64) -> Value {
    let line = json!({
        "natureLigne": "PEDAGOGIE",
        "montant": montant,
        "numeroEcheance": numero,
        "codificationEcheance": codification,
        "numeroDossier": cerfa["numeroExterne"],
        "numeroDeca": cerfa["contrat"]["noContrat"],
    });
    json!({ "numero": "F-1", "dateEmission": "2026-10-05T00:00:00Z", "lignes": [line] })
}

#[tokio::test]
async fn an_engaged_dossier_has_a_deca_number_and_the_legal_schedule() {
    let sim = SimulatorProcess::start().await;
    sim.configure("akto", json!({ "withholdDeca": true })).await;
    for (last_day, amounts) in [
        ("2027-08-31", json!([2850.4, 2137.8, 1425.2, 712.6])),
        ("2027-02-28", json!([1766.86, 1766.86])),
        ("2027-09-30", json!([2850.4, 2137.8, 1425.2, 712.6, 292.05, 292.05])),
    ] {
        let (numero, cerfa) = sim.engaged(last_day).await;
        assert_eq!(cerfa["etat"], "ENGAGE");
        assert!(cerfa["contrat"]["noContrat"].is_string());
        assert_eq!(sim.instalments(&numero, "montantTotal").await, amounts);
    }
    let (numero, _) = sim.engaged("2027-08-31").await;
    let days = ["2026-09-01", "2027-03-01", "2027-06-01", "2027-08-31"].map(|day| format!("{day}T00:00:00Z"));
    assert_eq!(sim.instalments(&numero, "dateOuverture").await, json!(days));
    assert_eq!(sim.instalments(&numero, "codification").await, json!(["1", "2", "3", "99"]));
}

#[tokio::test]
async fn amounts_move_as_invoices_are_sent_and_paid_until_the_dossier_is_settled() {
    let sim = SimulatorProcess::start().await;
    let (numero, cerfa) = sim.engaged("2027-02-28").await;
    let bill = async |instalment, amount| {
        let reply = sim.post_facture("key", &facture(&cerfa, instalment, "", amount)).await.expect(200);
        format!("factures/{}", reply["numeroInterneFacture"].as_str().unwrap())
    };
    let etat = async || sim.read_dossier("key", &numero).await.expect(200)["cerfa"]["etat"].take();
    let (first, refused) = (bill(1, 1766.86).await, bill(2, 5.0).await);
    sim.change(&refused, json!({ "etat": "REFUSE" })).await;
    assert_eq!(sim.instalments(&numero, "montantEnCoursInstruction").await, json!([1766.86, 0.0]));

    sim.decide(&format!("{first}/pay"), json!({})).await;
    assert_eq!(sim.instalments(&numero, "montantEnCoursInstruction").await, json!([0.0, 0.0]));
    assert_eq!(sim.instalments(&numero, "montantRegle").await, json!([1766.86, 0.0]));
    assert_eq!(etat().await, "ENGAGE");

    sim.configure("akto", json!({ "withholdTransferReference": true })).await;
    sim.decide(&format!("{}/pay", bill(2, 1766.86).await), json!({})).await;
    assert_eq!(etat().await, "SOLDE");
    let rows = sim.invoice_rows("key").await;
    assert!(rows[0]["referenceVirement"].is_string() && rows[2]["referenceVirement"].is_null(), "{rows}");
}

#[tokio::test]
async fn on_request_an_invoice_must_fit_the_schedule() {
    let sim = SimulatorProcess::start().await;
    sim.configure("akto", json!({ "checkSchedule": true })).await;
    sim.set_date("2027-02-28").await;
    let (numero, cerfa) = sim.engaged("2027-08-31").await;
    sim.post_facture("key", &facture(&cerfa, 1, "1", 2000.0)).await.expect(200);
    let (mut wrong_deca, mut wrong_number) = (cerfa.clone(), cerfa.clone());
    wrong_deca["contrat"]["noContrat"] = "0".into();
    wrong_number["numeroExterne"] = numero.into();
    for (wrong, expected) in [
        (facture(&cerfa, 1, "1", 850.41), "more than is left"),
        (facture(&cerfa, 2, "2", 1.0), "not open yet"),
        (facture(&cerfa, 5, "5", 1.0), "not in the schedule"),
        (facture(&cerfa, 4, "4", 1.0), "codificationEcheance"),
        (facture(&wrong_deca, 1, "1", 1.0), "numeroDeca"),
        (facture(&wrong_number, 1, "1", 1.0), "numeroDossier"),
    ] {
        let error = sim.post_facture("key", &wrong).await.expect(400);
        assert!(error.to_string().contains(expected), "{error}");
    }
    sim.set_date("2027-03-01").await;
    sim.post_facture("key", &facture(&cerfa, 1, "1", 850.4)).await.expect(200);
    sim.post_facture("key", &facture(&cerfa, 2, "2", 1.0)).await.expect(200);
}

#[tokio::test]
async fn a_termination_finds_its_dossier_by_any_number_and_prorates_the_schedule() {
    let sim = SimulatorProcess::start().await;
    for (name, pointer, etat) in [
        ("numeroInterne", "/numeroInterne", "RUPTURE"),
        ("numeroExterne", "/numeroExterne", "RUPTURE"),
        ("numeroDeca", "/contrat/noContrat", "RUTPURE"),
    ] {
        sim.configure("akto", json!({ "misspellRupture": etat == "RUTPURE" })).await;
        let (numero, cerfa) = sim.engaged("2027-08-31").await;
        let body = json!({ "contrats": [{ name: cerfa.pointer(pointer) }], "dateRupture": "2027-02-28" });
        sim.post_rupture("other", body.clone()).await.expect(403);
        sim.post_rupture("key", body).await.expect(200);
        let dossier = sim.read_dossier("key", &numero).await.expect(200);
        assert_eq!(json!([dossier["cerfa"]["etat"], dossier["engagement"]]), json!([etat, 3533.72]));
        assert_eq!(column(&dossier["echeances"], "montantTotal"), json!([2850.4, 683.32]));
    }
    sim.post_rupture("key", json!({})).await.expect(400);
    sim.post_rupture("key", json!({ "numeroDeca": "0" })).await.expect(404);

    let call = sim.ledger(RUPTURE).await[1].take();
    assert_eq!(call["stored"], true);
    assert_eq!(call["jsonSha256"], hex::encode(Sha256::digest(call["body"].as_str().unwrap())));
}

#[tokio::test]
async fn reads_need_the_right_numbers_and_are_counted() {
    let sim = SimulatorProcess::start().await;
    let (numero, cerfa) = sim.engaged("2027-08-31").await;
    let [externe, deca] =
        [&cerfa["numeroExterne"], &cerfa["contrat"]["noContrat"]].map(|n| n.as_str().unwrap());
    let get = async |path: String| sim.get("akto", "key", &path).await;
    get(format!("/v2/dossiers?numeroExterne={externe}&numeroDeca={deca}")).await.expect(200);
    get(format!("/v2/dossiers?numeroExterne={externe}&numeroDeca=0")).await.expect(404);
    get(format!("/v2/dossiers?numeroInterne={externe}")).await.expect(404);

    let other = sim.create_dossier("key", &Sample::dossier()).await;
    sim.decide(&format!("dossiers/{other}/refuse"), json!({ "commentaireEtat": "NIR inconnu" })).await;
    sim.configure("akto", json!({ "forbiddenDossiers": [numero] })).await;
    get(format!("/v1/dossiers/liste?numerosInternes={other},{numero}")).await.expect(403);
    let rest = get(format!("/v1/dossiers/liste?numerosInternes={other}")).await.expect(200);
    assert_eq!(rest["dossiers"][0]["cerfa"]["commentaireEtat"], "NIR inconnu");

    let counts = sim.control(Method::GET, "akto/reads", Value::Null).await.expect(200);
    assert_eq!(counts, json!({ "/v1/dossiers": 1, "/v1/dossiers/liste": 2, "/v2/dossiers": 3 }));
}
