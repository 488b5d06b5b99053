//! What tells one piece of paperwork from another, as the keys that the register finds it by.
//!
//! Keyed digests of these texts are stored for years: never change how one is built.

use chrono::{Datelike, NaiveDate};

use super::fields::Fields;
use super::json::Value;
use super::normalize::{self, Day, canonical, fold};
use crate::job::RegisterKeys;

/// The likeness of a record in which the OPCO shows too little to find it by.
pub const BARE: &str = "bare";

/// What a cerfa says of the apprentice, the employer, the start and the type of its contract.
pub struct Contract {
    pub nir: Option<String>,
    pub nom: Option<String>,
    pub prenom: Option<String>,
    pub birth: Option<Day>,
    pub siret: Option<String>,
    pub start: Option<Day>,
    pub contract_type: Option<String>,
}

impl Contract {
    /// From the JSON of a request or of a dossier that an OPCO holds, or from a bare cerfa.
    pub fn of_json(json: &str) -> Self {
        let cerfa = Fields::parse(cerfa(json)).unwrap_or_default();
        let sections = ["apprenti", "employeur", "contrat"].map(|name| (name, cerfa.section(name)));
        Self::read(|section, field| sections.iter().find(|(name, _)| *name == section)?.1.text(field))
    }

    fn read<T: AsRef<str>>(field: impl Fn(&str, &str) -> Option<T>) -> Self {
        // A value that the OPCO partly hides says nothing, and neither does a filler such as 0.
        let shown = |section, name| field(section, name).filter(|text| !text.as_ref().contains('*'));
        let name = |name| shown("apprenti", name).map(|text| text.as_ref().to_owned());
        let number = |text: &str| Some(canonical(text)).filter(|number| !number.is_empty());
        let day = |section, name| Day::read(field(section, name)?.as_ref().trim());
        Self {
            nir: shown("apprenti", "nir").and_then(|text| normalize::nir(text.as_ref())),
            nom: name("nom"),
            prenom: name("prenom"),
            birth: day("apprenti", "dateNaissance"),
            siret: shown("employeur", "siret").and_then(|text| number(&text.as_ref().replace('.', ""))),
            start: day("contrat", "dateDebutContrat"),
            contract_type: shown("contrat", "typeContratApp")
                .and_then(|code| number(code.as_ref()))
                .filter(|code| code.parse::<u32>().is_ok()),
        }
    }

    /// A contract may have any number of amendments, so only their content tells them apart.
    pub fn is_amendment(&self) -> bool {
        self.contract_type.as_deref().is_some_and(is_amendment)
    }

    /// None where only the content can serve as the identity.
    fn identity(&self, apprentice: &str) -> Option<String> {
        let (siret, start) = (self.siret.as_ref().filter(|_| !self.is_amendment())?, self.start?.meant);
        Some(format!(
            "dossier {apprentice} {siret} {start} {}",
            self.contract_type.as_deref().unwrap_or_default()
        ))
    }

    fn identity_by_names(&self) -> Option<String> {
        self.identity(&format!(
            "{}/{}/{}",
            fold(self.nom.as_ref()?),
            fold(self.prenom.as_ref()?),
            self.birth?.meant
        ))
    }

    /// The likeness of a dossier that an OPCO holds: its NIR, or else its birth day and employer. It
    /// leaves out names and the start, which OPCOs fold, cut and shift.
    pub fn likeness(&self) -> String {
        self.likenesses(self.birth.map(|birth| birth.meant)).into_iter().next().unwrap_or(BARE.to_owned())
    }

    /// The likenesses that an OPCO's copy of this dossier has, if it shows one of these birth days.
    pub fn likenesses(&self, births: impl IntoIterator<Item = NaiveDate>) -> Vec<String> {
        let by_birth =
            |day: NaiveDate| Some(format!("birth {} {}", day.num_days_from_ce(), self.siret.as_ref()?));
        let by_nir = self.nir.iter().map(|nir| ["nir ", nir].concat());
        by_nir.chain(births.into_iter().filter_map(by_birth)).collect()
    }
}

/// Whether this `typeContratApp` is that of an amendment.
pub(super) fn is_amendment(contract_type: &str) -> bool {
    matches!(contract_type.parse(), Ok(31..=38))
}

/// The cerfa of a dossier or of a request, which may also come bare.
pub fn cerfa(json: &str) -> &str {
    Fields::parse(json).and_then(|fields| fields.json("cerfa")).unwrap_or(json)
}

/// The likeness of an invoice with this `numero`, however an OPCO punctuates it.
pub fn invoice_likeness(reference: &str) -> String {
    format!("reference {}", canonical(&fold(reference)))
}

pub(super) fn of_dossier(body: &Value<'_>, content: [u8; 32]) -> RegisterKeys {
    let cerfa = body.get("cerfa");
    let contract = Contract::read(|section, field| cerfa.get(section).get(field).scalar());
    let mut likenesses = contract.likenesses(contract.birth.into_iter().flat_map(Day::readings));
    let by_names = contract.identity_by_names();
    // A contract is often sent before its apprentice has a NIR, and may come again with it.
    let (identity, alias) = match &contract.nir {
        Some(nir) => {
            likenesses.extend(by_names);
            (contract.identity(nir), None)
        }
        None => (by_names.clone(), by_names),
    };
    let identity = identity.map_or_else(|| content.into(), String::into_bytes);
    RegisterKeys { identity, likenesses, alias, content: content.into(), is_local: false }
}

pub(super) fn of_facture(body: &Value<'_>, content: [u8; 32]) -> RegisterKeys {
    let text = |name| body.get(name).scalar().unwrap_or_default().trim();
    // Many CFAs start their numbers again each year.
    let year = Day::read(text("dateEmission")).map_or(0, |day| day.meant.year());
    let (issuer, number) = (canonical(text("siretEmetteur")), text("numero"));
    RegisterKeys {
        identity: format!("facture {issuer} {year} {}", number.to_lowercase()).into(),
        likenesses: vec![invoice_likeness(number)],
        alias: None,
        is_local: issuer.is_empty(),
        content: content.into(),
    }
}

pub(super) fn of_content(_: &Value<'_>, content: [u8; 32]) -> RegisterKeys {
    RegisterKeys { identity: content.into(), content: content.into(), ..RegisterKeys::default() }
}
