//! Runs the commands of docs/contract-year.md, and compares their output with what the page shows.

use std::collections::BTreeSet;

use tokio::process::Command;

use crate::support::*;

const GUIDE: &str = include_str!("../../../docs/contract-year.md");
/// Only the relay is given this name, so a call that bears it came from the relay.
const SOFTWARE: &str = "relay-of-the-guide";

/// The text of the guide's code blocks in one language, in order.
fn blocks(language: &str) -> String {
    let fenced = GUIDE.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Returns the paths of the paperwork that the OPCO got.
async fn follow_guide(opco: &'static str) -> Vec<String> {
    let mut setup = Setup::new().opcos(["akto", "opco-ep"]).set_opcos("logiciel", SOFTWARE);
    for (name, value) in blocks("console").split_whitespace().filter_map(|word| word.split_once('=')) {
        setup = setup.env(name, value);
    }
    let app = setup.start().await;
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", &blocks("sh")]).current_dir(env!("CARGO_MANIFEST_DIR"));
    bash.envs([("OPCO", opco), ("RELAY", &app.replicas[0].url("http")), ("SIMULATOR", &app.sim.url())]);
    let ran = in_time("the guide", bash.env("no_proxy", "*").kill_on_drop(true).output()).await.unwrap();
    let [stdout, stderr] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(ran.status.success() && stderr.is_empty(), "{stdout}{stderr}");
    assert_eq!(stdout, blocks("text"));

    let calls = app.sim.calls(|call| !call.is_token_request());
    let callers = BTreeSet::from_iter(calls.iter().map(|call| (call.opco, call.header("logiciel"))));
    assert_eq!(callers, [(opco, SOFTWARE)].into());
    assert!(app.sim.invoices(opco).iter().all(|invoice| invoice.etat == "REGLE"));
    let writes = app.sim.writes();
    assert!(writes.iter().all(|call| call.stored), "{writes:#?}");
    writes.iter().map(|call| call.path.clone()).collect()
}

/// What follows the contract. A certificat goes as a document at both OPCOs.
const LATER_WRITES: [&str; 8] = [
    "/v1/factures",
    "/v1/factures",
    "/v1/documents",
    "/v1/dossiers",
    "/v2/dossiers/rupture/employeur",
    "/v1/factures",
    "/v1/documents",
    "/v1/dossiers",
];

#[tokio::test]
async fn the_guide_runs_at_a_v1_opco() {
    assert_eq!(
        follow_guide("opco-ep").await,
        [&["/v1/dossiers", "/v1/conventions"], &LATER_WRITES[..]].concat()
    );
}

#[tokio::test]
async fn the_guide_runs_at_a_v2_opco() {
    assert_eq!(follow_guide("akto").await, [&["/v2/dossiers"], &LATER_WRITES[..]].concat());
}
