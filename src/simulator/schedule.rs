//! An engaged dossier's instalments, as article R6332-25 of the Code du travail lays them out.

use anyhow::Context;
use chrono::{DateTime, Days, Months, NaiveDate, NaiveTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Each instalment but the balance: the months from the year's start to its opening, and its share.
const FULL_YEAR: &[(u32, f64)] = &[(0, 0.4), (6, 0.3), (9, 0.2)];
const SHORT_YEAR: &[(u32, f64)] = &[(0, 0.5)];
/// Unlike the others, the final balance's codification is not its number, so that a client which confuses
/// the two is caught.
const FINAL_CODIFICATION: &str = "99";
const MAX_YEARS: u32 = 10;

/// What the OPCO agrees to pay, in euros. The defaults suit the samples.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Funding {
    /// For the teaching of a whole year.
    pub per_year: f64,
    pub first_equipment: f64,
}

impl Default for Funding {
    fn default() -> Self {
        Self { per_year: 7126.0, first_equipment: 500.0 }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Schedule {
    pub echeances: Vec<Instalment>,
    pub first_equipment: f64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Instalment {
    pub numero: u64,
    pub codification: String,
    pub date_ouverture: DateTime<Utc>,
    /// The period that the instalment pays for. A balance has none.
    pub date_debut: Option<DateTime<Utc>>,
    pub date_fin: Option<DateTime<Utc>>,
    pub montant_total: f64,
}

/// A contract's first and last days.
#[derive(Clone, Copy)]
pub(super) struct Term {
    start: NaiveDate,
    end: NaiveDate,
}

impl Term {
    pub fn of(cerfa: &Value) -> anyhow::Result<Self> {
        let day = |name| day_of(&cerfa["contrat"][name]).with_context(|| format!("the cerfa lacks {name}"));
        let (start, end) = (day("dateDebutContrat")?, day("dateFinContrat")?);
        anyhow::ensure!(
            end.years_since(start).is_some_and(|years| years < MAX_YEARS),
            "a contract ends after its start, and within {MAX_YEARS} years"
        );
        Ok(Self { start, end })
    }

    /// The share of the term that has passed when `day` ends.
    fn share_until(self, day: NaiveDate) -> f64 {
        let days_until = |last: NaiveDate| ((last - self.start).num_days() + 1) as f64;
        (days_until(day) / days_until(self.end)).clamp(0.0, 1.0)
    }
}

impl Schedule {
    pub(super) fn new(contract: Term, funding: Funding) -> Self {
        let mut schedule = Self { echeances: Vec::new(), first_equipment: funding.first_equipment };
        let starts = (0..).map(|year| contract.start + Months::new(12 * year));
        for start in starts.take_while(|start| *start <= contract.end) {
            let year = Term { start, end: start + Months::new(12) - Days::new(1) };
            let end = year.end.min(contract.end);
            let amount = to_cents(funding.per_year * year.share_until(end));
            let total = schedule.total() + amount;
            let advances = if end == year.end { FULL_YEAR } else { SHORT_YEAR };
            for (index, &(months, share)) in advances.iter().enumerate() {
                let first = start + Months::new(months);
                let last =
                    advances.get(index + 1).map_or(end, |next| start + Months::new(next.0) - Days::new(1));
                schedule.push(first, Some(last), amount * share);
            }
            schedule.push(end, None, total - schedule.total());
        }
        schedule.mark_final_balance();
        schedule
    }

    pub fn total(&self) -> f64 {
        to_cents(self.echeances.iter().map(|instalment| instalment.montant_total).sum())
    }

    /// Prorates the total by the day. Instalments that had not opened give way to one balance.
    pub(super) fn end_early(&mut self, contract: Term, last_day: NaiveDate) {
        let mut left = to_cents(self.total() * contract.share_until(last_day));
        self.echeances.retain(|instalment| instalment.date_ouverture.date_naive() <= last_day);
        for instalment in &mut self.echeances {
            instalment.montant_total = instalment.montant_total.min(left);
            left = to_cents(left - instalment.montant_total);
        }
        if left > 0.0 {
            self.push(last_day, None, left);
            self.mark_final_balance();
        }
    }

    fn push(&mut self, opens: NaiveDate, period_end: Option<NaiveDate>, amount: f64) {
        let numero = self.echeances.len() as u64 + 1;
        self.echeances.push(Instalment {
            numero,
            codification: numero.to_string(),
            date_ouverture: midnight(opens),
            date_debut: period_end.map(|_| midnight(opens)),
            date_fin: period_end.map(midnight),
            montant_total: to_cents(amount),
        });
    }

    fn mark_final_balance(&mut self) {
        if let Some(last) = self.echeances.last_mut() {
            last.codification = FINAL_CODIFICATION.into();
        }
    }
}

/// Rounds euros to the cent. Adding zero turns the -0.0 of an empty sum into 0.0.
pub(super) fn to_cents(euros: f64) -> f64 {
    (euros * 100.0).round() / 100.0 + 0.0
}

pub(super) fn midnight(day: NaiveDate) -> DateTime<Utc> {
    day.and_time(NaiveTime::MIN).and_utc()
}

/// The day of a date or a date-time, as it is written.
pub(super) fn day_of(value: &Value) -> Option<NaiveDate> {
    value.as_str()?.split('T').next()?.parse().ok()
}
