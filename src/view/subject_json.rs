//! The JSON that says which paperwork a job is: its subject and its numbers.

use serde::Serialize;
use utoipa::ToSchema;

use super::json::filled;
use crate::proto;

/// The numbers that the OPCO has given.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Numbers)]
pub(super) struct NumbersView {
    #[schema(required)]
    numero_interne: Option<String>,
    #[schema(required)]
    numero_externe: Option<String>,
    #[schema(required)]
    numero_deca: Option<String>,
    #[schema(required)]
    numero_interne_facture: Option<String>,
    /// For a job, that of its first step.
    #[schema(required)]
    numero_interne_document: Option<String>,
}

/// Which paperwork a job is about. It names no person.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Subject)]
pub(super) struct SubjectView {
    #[schema(required)]
    dossier: Option<DossierSubjectView>,
    #[schema(required)]
    facture: Option<FactureSubjectView>,
    /// The dossier that other paperwork cites, such as a convention sent by itself.
    #[schema(required)]
    numero_interne_dossier: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = DossierSubject)]
struct DossierSubjectView {
    #[schema(required)]
    siret_cfa: Option<String>,
    #[schema(required)]
    siret_employeur: Option<String>,
    /// Such as `2026-09-01`.
    #[schema(required)]
    date_debut_contrat: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = FactureSubject)]
struct FactureSubjectView {
    #[schema(required)]
    numero: Option<String>,
    /// In euros, as a decimal such as `3330.40`.
    #[schema(required)]
    montant_total: Option<String>,
    #[schema(required)]
    siret_emetteur: Option<String>,
}

impl From<Option<proto::Numbers>> for NumbersView {
    fn from(numbers: Option<proto::Numbers>) -> Self {
        let numbers = numbers.unwrap_or_default();
        Self {
            numero_interne: filled(numbers.numero_interne),
            numero_externe: filled(numbers.numero_externe),
            numero_deca: filled(numbers.numero_deca),
            numero_interne_facture: filled(numbers.numero_interne_facture),
            numero_interne_document: filled(numbers.numero_interne_document),
        }
    }
}

impl From<proto::Subject> for SubjectView {
    fn from(subject: proto::Subject) -> Self {
        Self {
            dossier: subject.dossier.map(|dossier| DossierSubjectView {
                siret_cfa: filled(dossier.siret_cfa),
                siret_employeur: filled(dossier.siret_employeur),
                date_debut_contrat: filled(dossier.date_debut_contrat),
            }),
            facture: subject.facture.map(|facture| FactureSubjectView {
                numero: filled(facture.numero),
                montant_total: filled(facture.montant_total),
                siret_emetteur: filled(facture.siret_emetteur),
            }),
            numero_interne_dossier: filled(subject.numero_interne_dossier),
        }
    }
}
