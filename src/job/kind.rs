//! The kinds of paperwork and the OPCO calls that carry them. The numbers are stored: never reuse one.

/// A kind of paperwork, in the order that a composite delivers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Kind {
    Dossier = 0,
    Convention = 1,
    Facture = 2,
    Certificat = 3,
    Document = 4,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Dossier, Self::Convention, Self::Facture, Self::Certificat, Self::Document];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dossier => "dossier",
            Self::Convention => "convention",
            Self::Facture => "facture",
            Self::Certificat => "certificat",
            Self::Document => "document",
        }
    }
}

/// A write that an OPCO may offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Call {
    /// `POST /v1/dossiers`.
    DossierV1 = 0,
    /// `POST /v2/dossiers`: a dossier and its convention together.
    DossierV2 = 1,
    /// `POST /v1/conventions`.
    Convention = 2,
    /// `POST /v1/factures`.
    Facture = 3,
    /// `POST /v2/certificats`.
    Certificat = 4,
    /// `POST /v1/documents`.
    Document = 5,
}

impl Call {
    /// Whether sending it twice does harm: the OPCO would hold two contracts or two invoices.
    pub fn must_not_repeat(self) -> bool {
        self.number_field().is_some()
    }

    /// The field of the reply that names what the call created.
    pub fn number_field(self) -> Option<&'static str> {
        match self {
            Self::DossierV1 | Self::DossierV2 => Some("numeroInterne"),
            Self::Facture => Some("numeroInterneFacture"),
            Self::Convention | Self::Certificat | Self::Document => None,
        }
    }
}
