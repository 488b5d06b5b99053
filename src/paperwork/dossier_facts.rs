//! What a job knows of its dossier other than from the reply to a call of its own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::normalize::{canonical, plain_state};
use crate::job::Job;

/// Stored in the job as sealed JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DossierFacts {
    /// Set if the request named an existing dossier.
    pub numero_interne: Option<String>,
    pub numero_externe: Option<String>,
    pub numero_deca: Option<String>,
    pub etat: Option<String>,
    /// The JSON of each instalment's `codification`, by its `numero`. None until an existing dossier is read.
    pub codifications: Option<BTreeMap<u32, Option<String>>>,
}

impl DossierFacts {
    pub fn of(job: &Job) -> Self {
        let stored = job.outcome().numbers_read.as_deref();
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only text and numbers")
    }

    /// Whether the request named a dossier, and no read has shown it yet.
    pub fn is_unread(&self) -> bool {
        self.numero_interne.is_some() && self.codifications.is_none()
    }

    /// A read that leaves something out does not take back what an earlier one showed.
    pub fn update(
        &mut self,
        numero_externe: Option<String>,
        numero_deca: Option<String>,
        etat: Option<String>,
    ) {
        self.numero_externe = numero_externe.or(self.numero_externe.take());
        self.numero_deca = numero_deca.or(self.numero_deca.take());
        self.etat = etat.or(self.etat.take());
    }

    /// Takes the codifications from the JSON of a whole dossier. They keep their JSON type, since OPCOs differ.
    pub fn learn_schedule(&mut self, dossier: &str) {
        let codification = |instalment: Fields<'_>| {
            let json = instalment.text("codification").and(instalment.json("codification"));
            Some((instalment_number(&instalment.text("numero")?)?, json.map(str::to_owned)))
        };
        let dossier = Fields::parse(dossier).unwrap_or_default();
        self.codifications = Some(dossier.sections("echeances").filter_map(codification).collect());
    }
}

/// Reads `2`, `"02"` and `2.0` alike.
pub fn instalment_number(text: &str) -> Option<u32> {
    canonical(text).parse().ok()
}

/// Whether the OPCO has yet to accept or refuse a dossier in this state.
pub fn is_undecided(etat: Option<&str>) -> bool {
    etat.is_none_or(|etat| matches!(&*plain_state(etat), "transmis" | "encoursinstruction"))
}

pub fn is_terminated(etat: Option<&str>) -> bool {
    etat.is_some_and(|etat| plain_state(etat) == "rupture")
}
