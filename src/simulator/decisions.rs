//! What an OPCO does over a contract's life: it engages or refuses it, pays its invoices, and ends it.

use anyhow::Context;
use chrono::NaiveDate;
use serde_json::Value;

use super::billing::Account;
use super::records::{Dossier, Records, deca_number, next_number};
use super::schedule::{Funding, Schedule, Term, midnight};
use super::settings::Settings;

impl Dossier {
    fn term(&self) -> anyhow::Result<Term> {
        Term::of(&serde_json::from_str::<Value>(self.cerfa.get())?)
    }

    fn move_to(&mut self, etat: &str, settings: &Settings) {
        (self.etat, self.modified) = (etat.into(), settings.now());
    }

    fn set_schedule(&mut self, schedule: Schedule) {
        (self.engagement, self.schedule) = (schedule.total(), Some(schedule));
    }

    pub(super) fn engage(&mut self, funding: Funding, settings: &Settings) -> anyhow::Result<()> {
        anyhow::ensure!(funding.per_year >= 0.0 && funding.first_equipment >= 0.0, "an amount is negative");
        self.set_schedule(Schedule::new(self.term()?, funding));
        self.numero_deca.get_or_insert_with(deca_number);
        self.move_to("ENGAGE", settings);
        Ok(())
    }

    pub(super) fn refuse(&mut self, comment: &str, settings: &Settings) {
        self.commentaire_etat = Some(comment.into());
        self.move_to("REFUSE", settings);
    }

    /// A second termination changes nothing.
    pub(super) fn terminate(&mut self, last_day: Option<NaiveDate>, settings: &Settings) {
        if self.date_rupture.is_some() {
            return;
        }
        let last_day = last_day.unwrap_or_else(|| settings.now().date_naive());
        self.date_rupture = Some(midnight(last_day));
        if let (Some(mut schedule), Ok(term)) = (self.schedule.clone(), self.term()) {
            schedule.end_early(term, last_day);
            self.set_schedule(schedule);
        }
        self.move_to(if settings.misspell_rupture { "RUTPURE" } else { "RUPTURE" }, settings);
    }
}

impl Records {
    /// Pays an invoice, and settles each engaged dossier that has nothing left to pay.
    pub fn pay(&mut self, numero: &str, settings: &Settings) -> anyhow::Result<()> {
        let invoice = self.invoice_mut(numero).with_context(|| format!("no invoice {numero}"))?;
        invoice.etat = "REGLE".into();
        invoice.date_reglement = Some(settings.now().format("%Y-%m-%dT00:00:00Z").to_string());
        if !settings.withhold_transfer_reference {
            invoice.reference_virement.get_or_insert_with(|| next_number("VIR-"));
        }
        for (cited, _) in invoice.dossiers.clone() {
            let is_settled = self.dossier(&cited).is_some_and(|dossier| {
                let account = Account::of(dossier, &self.invoices);
                dossier.etat == "ENGAGE" && dossier.schedule.as_ref().is_some_and(|s| account.is_settled(s))
            });
            if let Some(dossier) = self.dossier_mut(&cited).filter(|_| is_settled) {
                dossier.move_to("SOLDE", settings);
            }
        }
        Ok(())
    }
}
