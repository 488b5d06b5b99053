//! The kinds of job, paperwork and OPCO call. The numbers are stored: never reuse one.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum JobType {
    PostDossier = 1,
    PostFacture = 2,
    PostConvention = 3,
    PostCertificat = 4,
    PostDocument = 5,
    Composite = 6,
    SyncDiscovery = 7,
    SyncBatch = 8,
}

impl JobType {
    pub fn is_sync(self) -> bool {
        matches!(self, Self::SyncDiscovery | Self::SyncBatch)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::PostDossier => "post-dossier",
            Self::PostFacture => "post-facture",
            Self::PostConvention => "post-convention",
            Self::PostCertificat => "post-certificat",
            Self::PostDocument => "post-document",
            Self::Composite => "composite",
            Self::SyncDiscovery => "sync-discovery",
            Self::SyncBatch => "sync-batch",
        }
    }
}

impl From<Kind> for JobType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Dossier => Self::PostDossier,
            Kind::Convention => Self::PostConvention,
            Kind::Facture => Self::PostFacture,
            Kind::Certificat => Self::PostCertificat,
            Kind::Document => Self::PostDocument,
        }
    }
}

/// Lower numbers go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Priority {
    High = 1,
    Normal = 5,
    Low = 10,
}
