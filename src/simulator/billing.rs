//! Sets invoices against schedules. What is billed and paid is worked out from the invoices at each read, so
//! a payment does not move its dossier's modification time.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::records::{Dossier, Invoice, Records};
use super::reply::ApiError;
use super::schedule::{Schedule, to_cents};
use super::settings::Settings;

const TEACHING: &str = "PEDAGOGIE";
const FIRST_EQUIPMENT: &str = "PREMIEREQUIPEMENT";

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Line {
    pub numero_dossier: String,
    pub numero_echeance: Option<u64>,
    pub nature_ligne: String,
    pub montant: f64,
}

impl Line {
    pub(super) fn of(line: &Value) -> Option<Self> {
        Some(Self {
            numero_dossier: line["numeroDossier"].as_str()?.into(),
            numero_echeance: line["numeroEcheance"].as_u64(),
            nature_ligne: line["natureLigne"].as_str().unwrap_or_default().into(),
            montant: line["montant"].as_f64().unwrap_or_default(),
        })
    }
}

/// The lines that bill one dossier, each with whether it is paid.
pub(super) struct Account(Vec<(Line, bool)>);

impl Account {
    pub fn of(dossier: &Dossier, invoices: &[Invoice]) -> Self {
        let counted =
            invoices.iter().filter(|invoice| !["REFUSE", "ANNULE"].contains(&invoice.etat.as_str()));
        let lines = counted.flat_map(|invoice| {
            let own = invoice.lignes.iter().filter(|line| line.numero_dossier == dossier.numero_externe);
            own.map(|line| (line.clone(), invoice.etat == "REGLE"))
        });
        Self(lines.collect())
    }

    /// Other natures of line are paid on top of the instalments.
    fn teaching(&self, numero: u64, paid: bool) -> f64 {
        let lines = self.0.iter().filter(|(line, is_paid)| {
            *is_paid == paid && line.nature_ligne == TEACHING && line.numero_echeance == Some(numero)
        });
        to_cents(lines.map(|(line, _)| line.montant).sum())
    }

    pub fn is_settled(&self, schedule: &Schedule) -> bool {
        schedule.echeances.iter().all(|due| self.teaching(due.numero, true) >= due.montant_total)
    }

    /// The fields of a dossier's reply that are about money, `engagement` aside.
    pub fn show(&self, schedule: &Schedule, siret_cfa: &Value) -> Value {
        let echeances = schedule.echeances.iter().map(|instalment| {
            let mut shown = json!(instalment);
            shown["montantRegle"] = self.teaching(instalment.numero, true).into();
            shown["montantEnCoursInstruction"] = self.teaching(instalment.numero, false).into();
            shown["dontMontantPedagogie"] = instalment.montant_total.into();
            shown["dontMajorationRqth"] = 0.into();
            shown["siretCfa"] = siret_cfa.clone();
            shown
        });
        let costs = self.0.iter().filter(|(line, _)| line.nature_ligne != TEACHING);
        let periods = costs
            .clone()
            .map(|(line, _)| json!({ "numeroEcheance": line.numero_echeance, "nature": line.nature_ligne }));
        let is_paid = |nature| costs.clone().any(|(line, paid)| *paid && line.nature_ligne == nature);
        json!({
            "echeances": echeances.collect::<Value>(),
            "engagementsFraisAnnexe": [{
                "natureFrais": "PremierEquipement",
                "quantite": 1,
                "prixUnitaire": schedule.first_equipment,
                "montantTotal": schedule.first_equipment,
            }],
            "detailsFacturation": {
                "plafondFraisPremierEquipement": schedule.first_equipment,
                "plafondFraisMobilite": 0,
                "fraisPremierEquipementRegles": is_paid(FIRST_EQUIPMENT),
                "fraisMobiliteRegles": is_paid("MOBILITE"),
                "periodesFraisAnnexes": periods.collect::<Value>(),
            },
        })
    }
}

/// Refuses an invoice with a line that its dossier's schedule does not allow.
pub(super) fn check(
    facture: &Value,
    records: &Records,
    settings: &Settings,
    is_own: impl Fn(&Dossier) -> bool,
) -> Result<(), ApiError> {
    let lines = facture["lignes"].as_array().map_or(&[][..], Vec::as_slice);
    for (index, line) in lines.iter().enumerate() {
        let refuse = |field, message: &str| ApiError {
            status: 400,
            problems: vec![(format!("lignes.{index}.{field}"), message.into())],
        };
        let dossier = line["numeroDossier"]
            .as_str()
            .and_then(|numero| records.dossier(numero).filter(|d| d.numero_externe == numero && is_own(d)))
            .ok_or_else(|| refuse("numeroDossier", "is the numeroExterne of no dossier"))?;
        let schedule = dossier.schedule.as_ref().ok_or_else(|| refuse("numeroDossier", "is not engaged"))?;
        if line["numeroDeca"].as_str() != dossier.numero_deca.as_deref() {
            return Err(refuse("numeroDeca", "is not that of the dossier"));
        }
        let instalment = schedule.echeances.iter().find(|due| line["numeroEcheance"] == due.numero);
        let instalment = instalment.ok_or_else(|| refuse("numeroEcheance", "is not in the schedule"))?;
        if line["codificationEcheance"] != instalment.codification {
            return Err(refuse("codificationEcheance", "is not that of the instalment"));
        }
        if settings.now() < instalment.date_ouverture {
            return Err(refuse("numeroEcheance", "is not open yet"));
        }
        let mut account = Account::of(dossier, &records.invoices);
        let so_far = lines[..=index].iter().filter_map(Line::of);
        account.0.extend(so_far.filter(|l| l.numero_dossier == dossier.numero_externe).map(|l| (l, false)));
        let billed = account.teaching(instalment.numero, true) + account.teaching(instalment.numero, false);
        if line["natureLigne"] == TEACHING && to_cents(billed) > instalment.montant_total {
            return Err(refuse("montant", "is more than is left of the instalment"));
        }
    }
    Ok(())
}
