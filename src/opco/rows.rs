//! The rows that reads return. States are passed on as the OPCO spells them.

use serde::{Deserialize, Serialize};

use crate::paperwork::{Echeance, Numbers, fields::Fields};

/// One item of a list.
pub trait Row: Sized {
    /// The field of the reply that holds the list.
    const LIST: &str;
    /// The field that names a row.
    const ID: &str;

    /// Parses a row. `None` when it has no id.
    fn read(json: &str) -> Option<Self>;
    fn id(&self) -> &str;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DossierNumbers {
    pub numero_externe: Option<String>,
    pub numero_deca: Option<String>,
    pub etat: Option<String>,
}

impl DossierNumbers {
    /// Reads a state row, a dossier or a bare cerfa.
    pub(super) fn read(fields: &Fields) -> Self {
        let Numbers { numero_externe, numero_deca, .. } = Numbers::of_dossier(fields);
        Self {
            numero_externe,
            numero_deca,
            etat: fields.section("cerfa").text("etat").or_else(|| fields.text("etat")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DossierState {
    pub numero_interne: String,
    pub numbers: DossierNumbers,
}

impl Row for DossierState {
    const LIST: &str = "EtatDossierResult";
    const ID: &str = "numeroInterne";

    fn read(json: &str) -> Option<Self> {
        let fields = Fields::parse(json)?;
        let numero_interne = Numbers::of_dossier(&fields).numero_interne?;
        Some(Self { numero_interne, numbers: DossierNumbers::read(&fields) })
    }

    fn id(&self) -> &str {
        &self.numero_interne
    }
}

/// A whole dossier.
#[derive(Clone, PartialEq, Eq)]
pub struct Dossier {
    pub state: DossierState,
    /// As the OPCO wrote it.
    pub json: String,
}

impl Dossier {
    /// Why it was refused or cancelled.
    pub fn commentaire_etat(&self) -> Option<String> {
        let fields = Fields::parse(&self.json)?;
        fields.section("cerfa").text("commentaireEtat").or_else(|| fields.text("commentaireEtat"))
    }

    pub fn echeances(&self) -> Vec<Echeance> {
        Echeance::all_of(&self.json)
    }
}

impl Row for Dossier {
    const LIST: &str = "dossiers";
    const ID: &str = DossierState::ID;

    fn read(json: &str) -> Option<Self> {
        Some(Self { state: DossierState::read(json)?, json: json.to_owned() })
    }

    fn id(&self) -> &str {
        self.state.id()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct InvoiceState {
    pub numero_interne_facture: String,
    /// `referenceFactureCFA`: the `numero` that the CFA gave it.
    pub reference: Option<String>,
    pub etat: Option<String>,
    /// The whole row, as the OPCO wrote it.
    pub json: String,
}

impl InvoiceState {
    /// False only if the row names dossiers, and not this one.
    pub(super) fn may_bill(&self, numero_interne: &str) -> bool {
        let billed = Fields::parse(&self.json).unwrap_or_default().sections("dossiers");
        let billed = Vec::from_iter(billed.filter_map(|dossier| dossier.text("numeroInterneDossier")));
        billed.is_empty() || billed.iter().any(|number| number.eq_ignore_ascii_case(numero_interne))
    }
}

impl Row for InvoiceState {
    const LIST: &str = "factures";
    const ID: &str = "numeroInterneFacture";

    fn read(json: &str) -> Option<Self> {
        let fields = Fields::parse(json)?;
        Some(Self {
            numero_interne_facture: fields.text(Self::ID)?,
            reference: fields.text("referenceFactureCFA"),
            etat: fields.text("etatFacture"),
            json: json.to_owned(),
        })
    }

    fn id(&self) -> &str {
        &self.numero_interne_facture
    }
}
