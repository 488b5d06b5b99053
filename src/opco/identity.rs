//! What tells one contract from another: the apprentice, the employer, the start and the type.

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroU64,
    sync::LazyLock,
};

use chrono::Datelike;

use super::{
    fields::Fields,
    normalize::{self, Day},
};

/// Names and numbers are kept as keyed digests. A collision only costs a closer look.
type Digest = NonZeroU64;

#[derive(Clone, Copy, Default)]
pub struct Identity {
    nir: Option<Digest>,
    nom: Option<Digest>,
    prenom: Option<Digest>,
    birth: Option<Day>,
    siret: Option<Digest>,
    start: Option<Day>,
    contract_type: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resemblance {
    Different,
    /// Too little is there to tell.
    Unclear,
    Same,
}

/// The cerfa of a dossier or of a request, which may also come bare.
pub fn cerfa(json: &str) -> &str {
    Fields::parse(json).and_then(|fields| fields.json("cerfa")).unwrap_or(json)
}

impl Identity {
    pub fn of(cerfa: &str) -> Self {
        let cerfa = Fields::parse(cerfa).unwrap_or_default();
        let [apprenti, employeur, contrat] =
            ["apprenti", "employeur", "contrat"].map(|name| cerfa.section(name));
        // A value that the OPCO partly hides says nothing, nor does a filler such as 0 or 0001-01-01.
        let digest_of = |text: Option<String>| {
            let text = normalize::canonical(&text.filter(|text| !text.contains('*'))?);
            (!text.is_empty()).then(|| digest(&text))
        };
        let day_of = |text: Option<String>| Day::read(&text?).filter(|day| day.written.year() > 1);
        Self {
            nir: digest_of(apprenti.text("nir").and_then(|text| normalize::nir(&text))),
            nom: digest_of(apprenti.text("nom")),
            prenom: digest_of(apprenti.text("prenom")),
            birth: day_of(apprenti.text("dateNaissance")),
            siret: digest_of(employeur.text("siret").map(|text| text.replace('.', ""))),
            start: day_of(contrat.text("dateDebutContrat")),
            contract_type: digest_of(
                contrat.text("typeContratApp").filter(|code| code.parse::<f64>().is_ok()),
            ),
        }
    }

    /// How a dossier that the OPCO holds compares with this one, which we sent.
    pub fn compare(&self, held: &Self) -> Resemblance {
        let digests = |sent, held| compare(sent, held, |sent: Digest, held| sent == held);
        let days = |sent, held| compare(sent, held, Day::is);
        let apprentice = match digests(self.nir, held.nir) {
            Some(known @ (Resemblance::Same | Resemblance::Different)) => known,
            Some(Resemblance::Unclear) | None => weakest([
                digests(self.nom, held.nom),
                digests(self.prenom, held.prenom),
                days(self.birth, held.birth),
            ]),
        };
        weakest([
            Some(apprentice),
            digests(self.siret, held.siret),
            days(self.start, held.start),
            digests(self.contract_type, held.contract_type),
        ])
    }
}

/// `None` when we sent no such value.
fn compare<T>(sent: Option<T>, held: Option<T>, same: impl Fn(T, T) -> bool) -> Option<Resemblance> {
    let sent = sent?;
    Some(match held.map(|held| same(sent, held)) {
        Some(true) => Resemblance::Same,
        Some(false) => Resemblance::Different,
        None => Resemblance::Unclear,
    })
}

fn weakest<const N: usize>(parts: [Option<Resemblance>; N]) -> Resemblance {
    parts.into_iter().flatten().min().unwrap_or(Resemblance::Unclear)
}

fn digest(text: &str) -> Digest {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    Digest::MIN | KEY.hash_one(text)
}
