//! How the OPCOs differ: their calls, authentication, error bodies and pages.

use serde::{Deserialize, Serialize};

pub struct Dialect {
    pub id: &'static str,
    pub dossiers: bool,
    /// V2 dossiers, invoice states and key checks, which the same five OPCOs have.
    pub v2: bool,
    pub conventions: bool,
    pub factures: bool,
    pub certificats: bool,
    pub scope: Option<&'static str>,
    pub dpop: bool,
    pub errors: ErrorShape,
    pub pages: PageShape,
    /// The status for a dossier that does not exist.
    pub not_found: u16,
}

#[derive(Clone, Copy)]
pub enum ErrorShape {
    /// `{description, errors: [{code, description}]}`
    Usual,
    /// `{description}` on a 400.
    DescriptionAlone,
    /// `{comment, errors: null}`
    Comment,
    /// `{title, errors: {field: [message]}}` on a 400.
    AspNet,
}

/// The page shapes that clients guard against. Which OPCO uses which is not known, so each of the
/// five OPCOs with paged lists gets a different one.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PageShape {
    /// `{total, page, count, EtatDossierResult}`
    Usual,
    /// The list is named `etatDossierResult`.
    LowerCase,
    /// The page is the only element of an array.
    Wrapped,
    /// Only the rows.
    Bare,
    /// No list when `total` is 0.
    NoEmptyList,
}

const V1: Dialect = Dialect {
    id: "",
    dossiers: true,
    v2: false,
    conventions: true,
    factures: true,
    certificats: false,
    scope: None,
    dpop: false,
    errors: ErrorShape::Usual,
    pages: PageShape::Usual,
    not_found: 404,
};
const V2: Dialect = Dialect { v2: true, ..V1 };
const SCOPED: Dialect = Dialect { scope: Some("api.read api.write"), ..V2 };

static DIALECTS: [Dialect; 11] = [
    Dialect { id: "afdas", certificats: true, dpop: true, ..V1 },
    Dialect { id: "akto", errors: ErrorShape::AspNet, ..SCOPED },
    Dialect { id: "atlas", errors: ErrorShape::DescriptionAlone, pages: PageShape::LowerCase, ..SCOPED },
    Dialect { id: "constructys", ..V1 },
    Dialect { id: "ocapiat", pages: PageShape::Bare, ..V2 },
    Dialect { id: "opco-2i", ..V1 },
    Dialect { id: "opco-ep", errors: ErrorShape::Comment, not_found: 400, ..V1 },
    Dialect { id: "opco-mobilites", pages: PageShape::NoEmptyList, ..SCOPED },
    Dialect { id: "opco-sante", dossiers: false, conventions: false, ..V1 },
    Dialect { id: "opcommerce", pages: PageShape::Wrapped, ..V2 },
    Dialect { id: "uniformation", factures: false, ..V1 },
];

pub fn opco_ids() -> impl Iterator<Item = &'static str> {
    DIALECTS.iter().map(|dialect| dialect.id)
}

pub fn find(id: &str) -> anyhow::Result<&'static Dialect> {
    DIALECTS.iter().find(|dialect| dialect.id == id).ok_or_else(|| anyhow::anyhow!("no OPCO is named {id:?}"))
}
