//! What the OPCOs hold, read from the simulator's ledger and never from the relay.

use std::collections::HashMap;
use std::sync::Arc;

use opco_relay::simulator::Simulator;

use crate::support::*;

/// The field that has the OPCO's number for a step. The relay does not look up the other kinds.
pub fn number_field(step: &str) -> Option<&'static str> {
    match step {
        "dossier" => Some("numeroInterne"),
        "facture" => Some("numeroInterneFacture"),
        _ => None,
    }
}

/// The names of the steps that deliver a sample.
pub fn steps_of(sample: &Sample) -> Vec<&'static str> {
    match sample.kind {
        Kind::Composite => vec!["dossier", "convention", "facture", "certificat"],
        kind => vec![kind.name()],
    }
}

/// Calls that an OPCO stored, by the label of what they carried.
pub struct Records(HashMap<String, Vec<Arc<Call>>>);

impl Records {
    pub fn all(sim: &Simulator) -> Self {
        Self::of(sim.calls(|call| call.stored))
    }

    /// The dossiers and factures that have this sample's marker.
    pub fn like(sample: &Sample, sim: &Simulator, opco: &str, api_keys: &[String]) -> Self {
        let mut calls =
            sim.calls(|call| call.stored && call.opco == opco && api_keys.contains(&call.api_key));
        calls.retain(|call| call.body.contains(&sample.marker));
        Self::of(calls)
    }

    fn of(calls: Vec<Arc<Call>>) -> Self {
        let mut by_label: HashMap<_, Vec<_>> = HashMap::new();
        for call in calls {
            let file = |step| file_label(step, &call.file.as_ref().unwrap().sha256);
            let labels = match call.path.as_str() {
                "/v1/dossiers" => vec![dossier_label(&call.json())],
                "/v2/dossiers" => vec![dossier_label(&call.json()), file("convention")],
                "/v1/conventions" => vec![file("convention")],
                "/v1/factures" => vec![facture_label(&call.json())],
                "/v1/documents" => vec![file("certificat")],
                path => panic!("no caller sends anything for {path}"),
            };
            labels.into_iter().for_each(|label| by_label.entry(label).or_default().push(call.clone()));
        }
        Self(by_label)
    }

    /// One call for each copy that the OPCO holds of this step of the sample.
    pub fn copies(&self, sample: &Sample, step: &str) -> &[Arc<Call>] {
        let part = if sample.kind == Kind::Composite { &sample.body[step] } else { &sample.body };
        let label = match step {
            "dossier" => dossier_label(part),
            "facture" => facture_label(part),
            "convention" => file_label(step, &sample.uploads()[0].sha256),
            _ => file_label(step, &sample.uploads().last().unwrap().sha256),
        };
        self.0.get(&label).map_or(&[], Vec::as_slice)
    }
}

/// Has every field in which a story's dossiers differ.
fn dossier_label(dossier: &Value) -> String {
    let fields = ["/apprenti/nom", "/apprenti/prenom", "/contrat/salaireEmbauche", "/maitre2/nom"];
    json!(fields.map(|field| dossier["cerfa"].pointer(field))).to_string()
}

fn facture_label(facture: &Value) -> String {
    let year = &facture["dateEmission"].as_str().unwrap()[..4];
    format!("{} of {year}", facture["numero"])
}

fn file_label(step: &str, sha256: &str) -> String {
    format!("{step} {sha256}")
}
