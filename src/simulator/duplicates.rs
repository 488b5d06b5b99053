//! Decides what counts as a duplicate, for an OPCO that refuses them.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_json::value::RawValue;

use super::lossy::fold;
use super::records::{Dossier, Invoice};

/// The length of a NIR without its two check digits.
const NIR_CHARS: usize = 13;
const DAY_CHARS: usize = "2026-09-01".len();

/// A record is live until it is refused, cancelled or paid.
pub fn is_live(etat: &str) -> bool {
    !["REFUSE", "ANNULE", "SOLDE", "REGLE"].contains(&etat)
}

pub fn has_live_invoice(invoices: &[Invoice], facture: &Value) -> bool {
    let (numero, issuer) = (facture["numero"].as_str(), facture["siretEmetteur"].as_str());
    invoices.iter().any(|invoice| {
        numero == Some(&invoice.numero) && issuer == invoice.siret.as_deref() && is_live(&invoice.etat)
    })
}

#[derive(Eq, Hash, PartialEq)]
struct Contract {
    apprentice: Vec<String>,
    employer: String,
    start_day: String,
    contract_type: Option<i64>,
}

impl Contract {
    fn of(cerfa: &RawValue) -> Self {
        let cerfa: Value = serde_json::from_str(cerfa.get()).unwrap_or_default();
        let text = |pointer| cerfa.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let prefix = |pointer, length| text(pointer).chars().take(length).collect::<String>();
        let apprentice = if text("/apprenti/nir").is_empty() {
            let birth_day = prefix("/apprenti/dateNaissance", DAY_CHARS);
            vec![fold(text("/apprenti/nom")), fold(text("/apprenti/prenom")), birth_day]
        } else {
            vec![prefix("/apprenti/nir", NIR_CHARS)]
        };
        Self {
            apprentice,
            employer: text("/employeur/siret").into(),
            start_day: prefix("/contrat/dateDebutContrat", DAY_CHARS),
            contract_type: cerfa["contrat"]["typeContratApp"].as_i64(),
        }
    }
}

/// Finds dossiers by contract, so that a POST does not parse every stored cerfa. It is updated only when
/// it is searched, so an OPCO that accepts duplicates parses none.
#[derive(Default)]
pub struct ContractIndex {
    numbers: HashMap<Contract, HashSet<String>>,
    /// The dossiers that were added or changed since the last search.
    changed: HashSet<String>,
}

impl ContractIndex {
    pub fn mark_changed(&mut self, numero: &str) {
        self.changed.insert(numero.into());
    }

    /// Returns the dossiers for the same contract as `cerfa`. `find` gives a dossier by its number.
    pub fn same_contract<'a>(
        &mut self,
        cerfa: &RawValue,
        find: impl Fn(&str) -> Option<&'a Dossier>,
    ) -> Vec<&'a Dossier> {
        for dossier in self.changed.drain().filter_map(|numero| find(&numero)) {
            self.numbers
                .entry(Contract::of(&dossier.cerfa))
                .or_default()
                .insert(dossier.numero_interne.clone());
        }
        let contract = Contract::of(cerfa);
        let listed = self.numbers.get(&contract).into_iter().flatten().filter_map(|numero| find(numero));
        // A changed dossier is still listed under its former contract too.
        listed.filter(|dossier| Contract::of(&dossier.cerfa) == contract).collect()
    }
}
