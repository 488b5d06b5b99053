//! What the CFAs have to send, and how carelessly, drawn from the seed.

use std::time::Duration;

use chrono::{Days, NaiveDate, Utc};
use opco_relay::simulator::Simulator;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::fleet::REPLICAS;
use super::opcos::{self, CLOSED_ACCOUNT, NO_INVOICE_LIST, OPCOS, STRICT};
use crate::support::*;

const REPEATED_SHARE: f64 = 0.2;
/// More than a year, so that it always reaches into an earlier one.
const LAST_YEAR_DAYS: u64 = 400;
const REFUSAL_AGE: Duration = Duration::from_hours(90 * 24);

/// One CFA's dealings with one OPCO about one contract or one invoice number.
pub struct Story {
    pub cfa: usize,
    pub opco: &'static str,
    pub plot: Plot,
    pub pieces: Vec<Piece>,
    /// It comes in the quiet phase, which excuses no unknown outcome.
    pub is_quiet: bool,
}

/// A dossier, a facture or a composite that the OPCO must end up holding once.
pub struct Piece {
    pub sample: Sample,
    pub route: Route,
    pub repeat: Option<Repeat>,
    /// Applies to a call that carries this piece.
    pub lost_reply: Option<Rule>,
}

/// How a request reaches the relay.
#[derive(Clone, Copy)]
pub struct Route {
    pub first_replica: usize,
    pub through_grpc: bool,
}

/// A second submission of the same paperwork, which never has the first one's idempotency key.
#[derive(Clone, Copy)]
pub struct Repeat {
    pub when: When,
    pub has_key: bool,
    pub route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    AtOnce,
    /// At once, but after the CFA has given the relay its new API key.
    AfterKeyReplacement,
    /// Under a new API key of which the relay was not told, once the OPCO lists the first copy.
    UnderUnannouncedKey,
    AfterRetention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Plot {
    Dossier,
    Facture,
    Composite,
    /// The OPCO rejects its facture, and the whole composite is submitted again with that corrected.
    CorrectedComposite,
    /// Two dossiers at once, which differ only in the first name and the NIR.
    Twins,
    /// The second is the first with one more section.
    TwoAmendments,
    /// The OPCO refuses the first dossier after taking it, and the second corrects it.
    RefusedThenCorrected,
    /// The first invoice is last year's and gets paid. The second differs only in its date.
    PaidThenNumberReused,
    /// In the remaining plots, the OPCO held a lookalike before the relay was first used.
    CorrectsOldDossier,
    /// The refused original has the very same content.
    ResendsOldDossier,
    FollowsOldAmendment,
    CorrectsOldInvoice,
    ReusesOldNumber,
}

impl Plot {
    const WEIGHTS: [(Self, u32); 13] = [
        (Self::Dossier, 24),
        (Self::Facture, 14),
        (Self::Composite, 14),
        (Self::CorrectedComposite, 6),
        (Self::Twins, 4),
        (Self::TwoAmendments, 4),
        (Self::RefusedThenCorrected, 4),
        (Self::PaidThenNumberReused, 4),
        (Self::CorrectsOldDossier, 4),
        (Self::ResendsOldDossier, 8),
        (Self::FollowsOldAmendment, 3),
        (Self::CorrectsOldInvoice, 3),
        (Self::ReusesOldNumber, 8),
    ];

    pub fn has_lookalike(self) -> bool {
        self >= Self::Twins
    }

    pub fn has_old_record(self) -> bool {
        self >= Self::CorrectsOldDossier
    }

    /// Whether it submits something only once an earlier job has ended.
    fn is_long(self) -> bool {
        use Plot::*;
        matches!(self, CorrectedComposite | TwoAmendments | RefusedThenCorrected | PaidThenNumberReused)
    }

    /// The OPCO that refuses duplicates would take a second amendment for one.
    fn suits(self, opco: &str) -> bool {
        opco != STRICT || !matches!(self, Self::TwoAmendments | Self::FollowsOldAmendment)
    }

    fn samples(self, rng: &mut StdRng) -> Vec<Sample> {
        let amendment = |rng| contract(Kind::Dossier, rng).with("/cerfa/contrat/typeContratApp", 36);
        let second_tutor = |first: Sample| {
            let tutor = json!({ "nom": "Roy", "prenom": "Anne", "dateNaissance": "1979-02-11T00:00:00Z" });
            first.with("/cerfa/maitre2", tutor)
        };
        match self {
            Self::Dossier | Self::CorrectsOldDossier | Self::ResendsOldDossier => {
                vec![contract(Kind::Dossier, rng)]
            }
            Self::Facture | Self::CorrectsOldInvoice | Self::ReusesOldNumber => {
                vec![issued(Sample::of(Kind::Facture), 0)]
            }
            Self::Composite | Self::CorrectedComposite => vec![contract(Kind::Composite, rng)],
            Self::Twins => {
                let first = contract(Kind::Dossier, rng);
                let nir = first.body["cerfa"]["apprenti"]["nir"].as_str().unwrap();
                let nir = format!("{}8{}", &nir[..7], &nir[8..]);
                let twin =
                    first.clone().with("/cerfa/apprenti/prenom", "Léa").with("/cerfa/apprenti/nir", nir);
                vec![first, twin]
            }
            Self::TwoAmendments => {
                let first = amendment(rng);
                vec![first.clone(), second_tutor(first)]
            }
            Self::FollowsOldAmendment => vec![second_tutor(amendment(rng))],
            Self::RefusedThenCorrected => {
                let corrected = contract(Kind::Dossier, rng);
                vec![underpaid(corrected.clone()), corrected]
            }
            Self::PaidThenNumberReused => {
                let facture = Sample::of(Kind::Facture);
                vec![issued(facture.clone(), LAST_YEAR_DAYS), issued(facture, 0)]
            }
        }
    }
}

impl Story {
    /// A story that `must_be_short` waits for no job and no retention, so that it does not prolong the run.
    pub fn draw(cfa: usize, must_be_short: bool, rng: &mut StdRng) -> Self {
        let opco = *OPCOS.choose(rng).unwrap();
        let weight = |&(plot, weight): &(Plot, u32)| {
            if plot.suits(opco) && !(must_be_short && plot.is_long()) { weight } else { 0 }
        };
        let plot = Plot::WEIGHTS.choose_weighted(rng, weight).unwrap().0;
        let samples = plot.samples(rng);
        let piece = |sample: Sample| {
            let repeat =
                rng.random_bool(REPEATED_SHARE).then(|| Repeat::draw(&sample, opco, must_be_short, rng));
            // A lookalike misleads most when the call is in doubt.
            let loses_reply = rng.random_bool(if plot.has_lookalike() { 0.7 } else { 0.1 });
            let lost_reply = loses_reply.then(|| opcos::lost_reply(rng).body_contains(&sample.marker));
            Piece { sample, route: Route::draw(rng), repeat, lost_reply }
        };
        Self { cfa, opco, plot, pieces: samples.into_iter().map(piece).collect(), is_quiet: false }
    }

    /// A story with no repeat and no lost reply.
    pub fn quiet(opco: &'static str, plot: Plot, rng: &mut StdRng) -> Self {
        let samples = plot.samples(rng);
        let piece = |sample| Piece { sample, route: Route::draw(rng), repeat: None, lost_reply: None };
        Self { cfa: 0, opco, plot, pieces: samples.into_iter().map(piece).collect(), is_quiet: true }
    }

    /// Gives the OPCO the older record that the plot needs, if any.
    pub fn add_old_record(&self, sim: &Simulator, api_key: &str) {
        let ours = || self.pieces[0].sample.clone();
        let dossier = |old: Sample, etat| {
            sim.add_past_dossier(self.opco, api_key, &old.body["cerfa"], etat, REFUSAL_AGE).unwrap();
        };
        let invoice = |old: Sample, etat, age| {
            sim.add_past_invoice(self.opco, api_key, &old.body, etat, age).unwrap();
        };
        match self.plot {
            Plot::CorrectsOldDossier => dossier(underpaid(ours()), "REFUSE"),
            Plot::ResendsOldDossier => dossier(ours(), "REFUSE"),
            Plot::FollowsOldAmendment => dossier(ours().without("/cerfa/maitre2"), "ENGAGE"),
            Plot::CorrectsOldInvoice => {
                invoice(ours().with("/ibanEmetteur", CLOSED_ACCOUNT), "REFUSE", REFUSAL_AGE)
            }
            Plot::ReusesOldNumber => invoice(ours(), "REGLE", Duration::from_hours(LAST_YEAR_DAYS * 24)),
            plot => assert!(!plot.has_old_record()),
        }
    }
}

impl Route {
    fn draw(rng: &mut StdRng) -> Self {
        Self { first_replica: rng.random_range(0..REPLICAS), through_grpc: rng.random() }
    }
}

impl Repeat {
    fn draw(sample: &Sample, opco: &str, must_be_short: bool, rng: &mut StdRng) -> Self {
        // Only the OPCO's lists can show the relay that two keys are one CFA's.
        let is_listed = sample.kind != Kind::Facture || opco != NO_INVOICE_LIST;
        let weights = [
            (When::AtOnce, 3),
            (When::AfterKeyReplacement, 1),
            (When::UnderUnannouncedKey, if must_be_short || !is_listed { 0 } else { 3 }),
            (When::AfterRetention, if must_be_short { 0 } else { 4 }),
        ];
        let when = weights.choose_weighted(rng, |&(_, weight)| weight).unwrap().0;
        Self { when, has_key: rng.random(), route: Route::draw(rng) }
    }
}

/// A dossier or a composite with a surname that OPCOs fold and may cut, and days that they shift to UTC.
fn contract(kind: Kind, rng: &mut StdRng) -> Sample {
    let sample = Sample::of(kind);
    let cerfa = if kind == Kind::Composite { "/dossier/cerfa" } else { "/cerfa" };
    let birth = NaiveDate::from_ymd_opt(2003, 1, 1).unwrap() + Days::new(rng.random_range(0..1_500));
    let surname = format!("{}-{}", sample.marker, if rng.random_bool(0.3) { "Yıldızoğlu" } else { "Şen" });
    sample
        .with(&format!("{cerfa}/apprenti/nom"), surname)
        .with(&format!("{cerfa}/apprenti/dateNaissance"), format!("{birth}T00:00:00+01:00"))
        .with(&format!("{cerfa}/contrat/dateDebutContrat"), "2026-09-01T00:00:00+02:00")
}

fn underpaid(dossier: Sample) -> Sample {
    dossier.with("/cerfa/contrat/salaireEmbauche", 92.75)
}

fn issued(facture: Sample, days_ago: u64) -> Sample {
    facture.with("/dateEmission", (Utc::now().date_naive() - Days::new(days_ago)).to_string())
}
