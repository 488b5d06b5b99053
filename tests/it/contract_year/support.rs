//! A contract at each point of its year.

use opco_relay::simulator::Dossier;

pub use crate::support::*;

/// An OPCO that has only V1 of the API, and one that has V2.
pub const BOTH_VERSIONS: [&str; 2] = [OPCO, "akto"];

pub fn both_versions() -> Setup {
    Setup::new().opcos(BOTH_VERSIONS)
}

pub fn number_of(job: &Value) -> String {
    job["numbers"]["numeroInterne"].as_str().unwrap().to_owned()
}

/// The `numeroInterne` of a dossier that has just been delivered.
pub async fn sent(cfa: &Cfa) -> String {
    number_of(&cfa.deliver(&Sample::dossier()).await)
}

pub async fn engaged(app: &App, cfa: &Cfa) -> Dossier {
    app.sim.engage(cfa.opco, &sent(cfa).await, Default::default()).unwrap()
}

pub fn waits_for_deca(job: &Value) -> bool {
    job["wait"]["reason"] == "deca-number"
}
