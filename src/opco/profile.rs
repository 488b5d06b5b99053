//! What each OPCO offers. `docs/opcos.md` says how sure each fact is.

use anyhow::Context;
use serde::Deserialize;
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::settings::{Names, Settings};
use crate::job::Call::{self, Certificat, Convention, Document, DossierV1, DossierV2, Facture};

/// A GET that an OPCO may offer. The configuration's `reads` takes these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Read {
    DossierV1,
    DossierV2,
    DossierList,
    DossierStatesV1,
    DossierStatesV2,
    InvoiceStates,
    Status,
    CfaKeyInfo,
}

impl Read {
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::DossierV1 => "/v1/dossiers",
            Self::DossierV2 => "/v2/dossiers",
            Self::DossierList => "/v1/dossiers/liste",
            Self::DossierStatesV1 => "/v1/dossiers/etats",
            Self::DossierStatesV2 => "/v2/dossiers/etats",
            Self::InvoiceStates => "/v2/factures/etats",
            Self::Status => "/v1/status",
            Self::CfaKeyInfo => "/v2/cfakeyinfo",
        }
    }
}

/// Where the token request carries the client's id and secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenAuth {
    #[serde(alias = "Form")]
    Form,
    #[serde(alias = "Basic")]
    Basic,
}

#[derive(Clone, Copy)]
struct BuiltIn {
    calls: &'static [Call],
    reads: &'static [Read],
    scope: &'static str,
    dpop: bool,
}

const V1: BuiltIn = BuiltIn {
    calls: &[DossierV1, Convention, Facture, Document],
    reads: &[Read::DossierV1, Read::DossierList, Read::DossierStatesV1, Read::Status, Read::CfaKeyInfo],
    scope: "",
    dpop: false,
};

const V2: BuiltIn = BuiltIn {
    calls: &[DossierV1, DossierV2, Convention, Facture, Document],
    reads: &[
        Read::DossierV2,
        Read::DossierList,
        Read::DossierStatesV2,
        Read::InvoiceStates,
        Read::Status,
        Read::CfaKeyInfo,
    ],
    ..V1
};

/// Three OPCOs run the same software.
const SOR: BuiltIn = BuiltIn { scope: "api.read api.write", ..V2 };

const BUILT_IN: [(&str, BuiltIn); 11] = [
    ("afdas", BuiltIn { calls: &[DossierV1, Convention, Facture, Certificat, Document], dpop: true, ..V1 }),
    ("akto", SOR),
    ("atlas", SOR),
    ("constructys", V1),
    ("ocapiat", V2),
    ("opco-2i", V1),
    ("opco-ep", V1),
    ("opco-mobilites", SOR),
    ("opco-sante", BuiltIn { calls: &[Facture, Document], reads: &[Read::Status, Read::CfaKeyInfo], ..V1 }),
    ("opcommerce", V2),
    ("uniformation", BuiltIn { calls: &[DossierV1, Convention, Document], ..V1 }),
];

#[cfg(feature = "dev-tools")]
pub fn built_in_ids() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|(id, _)| *id)
}

/// A built-in profile, with the operator's overrides applied.
pub struct Profile {
    pub calls: Vec<Call>,
    pub reads: Vec<Read>,
    pub token_auth: TokenAuth,
    /// Empty for none.
    pub scope: String,
    pub dpop: bool,
}

impl Profile {
    pub fn resolve(id: &str, settings: &Settings) -> anyhow::Result<Self> {
        let base = match &settings.profile {
            Some(name) => pick(&BUILT_IN, name).with_context(|| format!("opcos.{id}.profile"))?,
            None => pick(&BUILT_IN, id).with_context(|| {
                format!("opcos.{id}: an id of your own needs `profile = \"<built-in id>\"`")
            })?,
        };
        Ok(Self {
            calls: overridden(base.calls, settings.calls.as_ref())
                .with_context(|| format!("opcos.{id}.calls"))?,
            reads: overridden(base.reads, settings.reads.as_ref())
                .with_context(|| format!("opcos.{id}.reads"))?,
            token_auth: settings.token_auth.unwrap_or(TokenAuth::Form),
            scope: settings.scope.as_deref().unwrap_or(base.scope).trim().to_owned(),
            dpop: settings.dpop.unwrap_or(base.dpop),
        })
    }
}

fn overridden<T>(base: &[T], names: Option<&Names>) -> anyhow::Result<Vec<T>>
where
    T: Copy + IntoEnumIterator + Into<&'static str>,
{
    let known = Vec::from_iter(T::iter().map(|value| (value.into(), value)));
    names.map_or_else(|| Ok(base.to_vec()), |names| names.iter().map(|name| pick(&known, name)).collect())
}

fn pick<T: Copy>(known: &[(&str, T)], name: &str) -> anyhow::Result<T> {
    let found = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, value)| *value).with_context(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        format!("{name:?} is not one of {}", names.join(", "))
    })
}
