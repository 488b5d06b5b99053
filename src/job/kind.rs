//! The kinds of paperwork, of OPCO call and of job, each described once. A new kind starts here,
//! and the compiler then names the other places that need a decision.
//!
//! The enums' numbers are stored: never change or reuse one.

use strum::{Display, EnumCount, EnumIter, IntoEnumIterator, IntoStaticStr};

/// A kind of paperwork, in the order of a composite's steps.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    prost::Enumeration,
    Display,
    EnumIter,
    IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Dossier = 0,
    Convention = 1,
    Facture = 2,
    Certificat = 3,
    Document = 4,
    /// The termination of a contract.
    Rupture = 5,
}

/// Whether a kind of paperwork comes with a PDF or an image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileRule {
    Never,
    Optional,
    Required,
}

/// How many pieces of one kind a composite may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InComposite {
    Never,
    Once,
    /// The list `documents`, which is the only list that a composite has.
    Many,
}

pub struct KindSpec {
    /// The type of a job that delivers this kind alone.
    pub job_type: JobType,
    /// The call that usually carries it. `paperwork::route` has the exceptions.
    pub call: Call,
    pub file: FileRule,
    pub in_composite: InComposite,
    /// An invented request body, from `samples/`.
    pub sample: &'static str,
}

impl Kind {
    pub const fn spec(self) -> KindSpec {
        match self {
            Self::Dossier => KindSpec {
                job_type: JobType::PostDossier,
                call: Call::DossierV1,
                file: FileRule::Never,
                in_composite: InComposite::Once,
                sample: include_str!("../../samples/dossier.json"),
            },
            Self::Convention => KindSpec {
                job_type: JobType::PostConvention,
                call: Call::Convention,
                file: FileRule::Required,
                in_composite: InComposite::Once,
                sample: include_str!("../../samples/convention.json"),
            },
            Self::Facture => KindSpec {
                job_type: JobType::PostFacture,
                call: Call::Facture,
                file: FileRule::Required,
                in_composite: InComposite::Once,
                sample: include_str!("../../samples/facture.json"),
            },
            Self::Certificat => KindSpec {
                job_type: JobType::PostCertificat,
                call: Call::Certificat,
                file: FileRule::Optional,
                in_composite: InComposite::Once,
                sample: include_str!("../../samples/certificat.json"),
            },
            Self::Document => KindSpec {
                job_type: JobType::PostDocument,
                call: Call::Document,
                file: FileRule::Optional,
                in_composite: InComposite::Many,
                sample: include_str!("../../samples/document.json"),
            },
            Self::Rupture => KindSpec {
                job_type: JobType::PostRupture,
                call: Call::Rupture,
                file: FileRule::Never,
                in_composite: InComposite::Never,
                sample: include_str!("../../samples/rupture.json"),
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn takes_file(self) -> bool {
        self.spec().file != FileRule::Never
    }

    /// The kinds that a composite may hold, in the order of delivery.
    pub fn of_composite() -> impl Iterator<Item = Self> {
        Self::iter().filter(|kind| kind.spec().in_composite != InComposite::Never)
    }

    pub fn is_list_in_composite(self) -> bool {
        self.spec().in_composite == InComposite::Many
    }

    /// The kind's key in the JSON of a composite.
    pub fn key_in_composite(self) -> String {
        if self.is_list_in_composite() { format!("{self}s") } else { self.to_string() }
    }
}

/// A POST that an OPCO may offer. The configuration's `calls` takes these names.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration, EnumIter, IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Call {
    DossierV1 = 0,
    /// A dossier and its convention together.
    DossierV2 = 1,
    Convention = 2,
    Facture = 3,
    Certificat = 4,
    Document = 5,
    Rupture = 6,
}

pub struct CallSpec {
    /// The kind of paperwork whose JSON the call takes.
    pub kind: Kind,
    /// Added to the OPCO's `base_url`.
    pub path: &'static str,
    /// The name of the multipart part that holds the JSON. None for a plain JSON body.
    pub json_part: Option<&'static str>,
    /// The field that a successful reply must have, with the number of what the call created.
    pub number_field: Option<&'static str>,
    /// Whether sending it twice does harm, as with two contracts or two invoices. While such a call may
    /// have arrived, only a person or `resend_when_unknown` sends it again.
    pub must_not_repeat: bool,
    /// The OPCO's list in which to look for it when its reply is lost.
    pub listed_in: Option<List>,
    /// It creates nothing, and shows only in the state of the dossier that it names.
    pub ends_contract: bool,
}

/// What an OPCO can list for a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum List {
    Dossiers,
    Factures,
}

impl List {
    pub fn kind(self) -> Kind {
        match self {
            Self::Dossiers => Kind::Dossier,
            Self::Factures => Kind::Facture,
        }
    }
}

impl Call {
    pub const fn spec(self) -> CallSpec {
        match self {
            Self::DossierV1 => CallSpec {
                kind: Kind::Dossier,
                path: "/v1/dossiers",
                json_part: None,
                number_field: Some("numeroInterne"),
                must_not_repeat: true,
                listed_in: Some(List::Dossiers),
                ends_contract: false,
            },
            Self::DossierV2 => CallSpec {
                path: "/v2/dossiers",
                json_part: Some("PostDossierRequestV2"),
                ..Self::DossierV1.spec()
            },
            Self::Convention => CallSpec {
                kind: Kind::Convention,
                path: "/v1/conventions",
                json_part: Some("convention"),
                number_field: None,
                must_not_repeat: false,
                listed_in: None,
                ends_contract: false,
            },
            Self::Facture => CallSpec {
                kind: Kind::Facture,
                path: "/v1/factures",
                json_part: Some("facture"),
                number_field: Some("numeroInterneFacture"),
                must_not_repeat: true,
                listed_in: Some(List::Factures),
                ends_contract: false,
            },
            Self::Certificat => CallSpec {
                kind: Kind::Certificat,
                path: "/v2/certificats",
                json_part: Some("certificat"),
                number_field: None,
                must_not_repeat: false,
                listed_in: None,
                ends_contract: false,
            },
            Self::Document => CallSpec {
                kind: Kind::Document,
                path: "/v1/documents",
                json_part: Some("infosFichier"),
                number_field: None,
                must_not_repeat: false,
                listed_in: None,
                ends_contract: false,
            },
            Self::Rupture => CallSpec {
                kind: Kind::Rupture,
                path: "/v2/dossiers/rupture/employeur",
                json_part: None,
                number_field: None,
                must_not_repeat: true,
                listed_in: None,
                ends_contract: true,
            },
        }
    }
}

/// The API's `JobType` has the same numbers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration, EnumCount, IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum JobType {
    PostDossier = 1,
    PostFacture = 2,
    PostConvention = 3,
    PostCertificat = 4,
    PostDocument = 5,
    Composite = 6,
    SyncDiscovery = 7,
    SyncBatch = 8,
    PostRupture = 9,
}

impl JobType {
    pub fn is_sync(self) -> bool {
        matches!(self, Self::SyncDiscovery | Self::SyncBatch)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Lower numbers go first. The API's `Priority` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Priority {
    High = 1,
    Normal = 5,
    Low = 10,
}
