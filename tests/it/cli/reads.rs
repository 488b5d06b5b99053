//! `opcos`, `dossiers`, `dossier` and `factures`, and the paperwork that cites an existing dossier.

use std::process::Stdio;

use opco_relay::simulator::Funding;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Shell, job_id};
use crate::support::*;

const BATCH_READ: &str = "/v1/dossiers/liste";

#[tokio::test]
async fn an_import_prints_each_dossier_once_though_a_page_fails() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    let mut seeded = app.sim.seed_dossiers(OPCO, &shell.cfa.key, 510);
    app.sim.engage(OPCO, &seeded[7], Funding::default()).unwrap();
    app.keep_status_up();
    app.sim.add_rule(Rule::get(BATCH_READ).times(6));
    app.sim.add_rule(Rule::get(BATCH_READ).times(1).fail(503));

    let imported = shell.json("dossiers --full", 0).await;
    let number = |dossier: &Value| dossier["dossier"]["cerfa"]["numeroInterne"].as_str().unwrap().to_owned();
    let mut numbers = Vec::from_iter(imported.iter().map(number));
    numbers.sort();
    seeded.sort();
    assert_eq!(numbers, seeded);

    let table = shell.run("dossiers", 0).await.stdout;
    let state_column = |line: &str| ["ETAT", "TRANSMIS", "ENGAGE"].iter().find_map(|word| line.find(word));
    assert_eq!(table.lines().count(), 511);
    assert!(table.lines().all(|line| state_column(line) == state_column(&table)), "{table}");
    let listed = shell.cfa.get("dossiers?etat=ENGAGE").reply().await.expect(200);
    assert_eq!(json!(shell.json("dossiers --etat engage", 0).await), json!([listed["dossiers"][0]]));
}

#[tokio::test]
async fn an_import_stops_reading_when_its_reader_has_gone() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    app.sim.seed_dossiers(OPCO, &shell.cfa.key, 900);
    let mut import = shell.command("dossiers --full --json").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(import.stdout.take().unwrap()).lines();
    in_time("a first dossier", lines.next_line()).await.unwrap().unwrap();
    drop(lines);
    assert!(in_time("the end", import.wait()).await.unwrap().success());
    assert_eq!(app.sim.read_counts(OPCO)[BATCH_READ], 4);
}

#[tokio::test]
async fn an_existing_dossier_is_billed_read_and_terminated() {
    let calls = ["dossier_v1", "facture", "document", "rupture"];
    let app = Setup::new().opcos(["akto"]).set_opcos("calls", calls).start().await;
    let shell = Shell::new(&app);
    assert!(shell.run("opcos", 0).await.stdout.contains("rupture"));
    let numero = app.sim.seed_dossiers("akto", &shell.cfa.key, 1).remove(0);
    let deca = app.sim.engage("akto", &numero, Funding::default()).unwrap().numero_deca.unwrap();

    let bill = Sample::composite(&[Kind::Facture]).with("/dossier", json!({"numeroInterne": numero}));
    shell.save("bill.json", bill.without("/facture/_files").body.to_string());
    shell.save("bill.facture.pdf", "%PDF-1.4 bill");
    let job = shell.json("submit bill.json --wait --reference C-42", 0).await.remove(0);
    let [facture] = &shell.json(&format!("factures --dossier {numero}"), 0).await[..] else { panic!() };
    assert_eq!((job_id(facture), &facture["reference"]), (job_id(&job), &json!("C-42")));
    assert!(shell.run("factures", 0).await.stdout.contains("3330.4"));
    assert!(shell.json("factures --numero F-0", 0).await.is_empty());
    let shown = shell.run(&format!("dossier {deca} --no-cache"), 0).await.stdout;
    assert!(shown.contains("etat: ENGAGE") && shown.contains("2027-03-01"), "{shown}");

    let rupture = json!({"numeroInterne": numero, "rupture": {"numeroDeca": deca}});
    shell.save("rupture.json", rupture.to_string());
    shell.run("submit rupture.json --wait", 0).await;
    let ended = shell.json(&format!("dossier {numero} --no-cache"), 0).await.remove(0);
    assert_eq!(ended["etat"], "RUPTURE");
    assert_eq!(ended, shell.cfa.get(&format!("dossiers/{numero}")).reply().await.expect(200));
    assert!(shell.run("dossier D-0", 3).await.stderr.contains("NOT_FOUND"));
}
