//! The JSON of OPCOs, dossiers and invoices, as REST and `--json` show them.

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::proto;

/// JSON text or an amount, to be written out digit for digit.
fn verbatim(json: Option<String>) -> Option<Box<RawValue>> {
    RawValue::from_string(json?).ok()
}

#[derive(Serialize, ToSchema)]
#[schema(as = Opco)]
pub struct OpcoView {
    id: String,
    /// The paperwork that it takes, such as `dossier_v2`.
    calls: Vec<String>,
    /// What it can be asked, such as `invoice_states`.
    reads: Vec<String>,
}

impl From<proto::Opco> for OpcoView {
    fn from(proto::Opco { id, calls, reads }: proto::Opco) -> Self {
        Self { id, calls, reads }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = HeldDossier)]
pub struct DossierView {
    numero_interne: String,
    #[schema(required)]
    numero_externe: Option<String>,
    #[schema(required)]
    numero_deca: Option<String>,
    /// As the OPCO spells it.
    #[schema(required)]
    etat: Option<String>,
    /// The job that delivered it, if one did.
    #[schema(required, format = Uuid)]
    job_id: Option<String>,
    /// That job's reference.
    #[schema(required)]
    reference: Option<String>,
    /// Why it was refused or cancelled. Only in the full view.
    #[serde(skip_serializing_if = "Option::is_none")]
    commentaire_etat: Option<String>,
    /// Its instalments. Only in the full view.
    #[serde(skip_serializing_if = "Option::is_none")]
    echeances: Option<Vec<EcheanceView>>,
    /// The OPCO's JSON. Only in the full view, and missing if the OPCO lists the dossier and does not give it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    dossier: Option<Box<RawValue>>,
}

impl From<proto::Dossier> for DossierView {
    fn from(dossier: proto::Dossier) -> Self {
        Self {
            numero_interne: dossier.numero_interne,
            numero_externe: dossier.numero_externe,
            numero_deca: dossier.numero_deca,
            etat: dossier.etat,
            job_id: dossier.job_id,
            reference: dossier.reference,
            commentaire_etat: dossier.commentaire_etat,
            echeances: dossier
                .json
                .is_some()
                .then(|| dossier.echeances.into_iter().map(Into::into).collect()),
            dossier: verbatim(dossier.json),
        }
    }
}

/// An instalment. A field that the OPCO leaves out, or writes unreadably, is null.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Echeance)]
struct EcheanceView {
    numero: Option<u32>,
    codification: Option<String>,
    /// From when it may be billed.
    #[schema(format = Date)]
    date_ouverture: Option<String>,
    #[schema(format = Date)]
    date_debut: Option<String>,
    #[schema(format = Date)]
    date_fin: Option<String>,
    #[schema(value_type = Option<f64>)]
    montant_total: Option<Box<RawValue>>,
    #[schema(value_type = Option<f64>)]
    montant_regle: Option<Box<RawValue>>,
    #[schema(value_type = Option<f64>)]
    montant_en_cours_instruction: Option<Box<RawValue>>,
    #[schema(value_type = Option<f64>)]
    dont_montant_pedagogie: Option<Box<RawValue>>,
    #[schema(value_type = Option<f64>)]
    dont_majoration_rqth: Option<Box<RawValue>>,
    siret_cfa: Option<String>,
}

impl From<proto::Echeance> for EcheanceView {
    fn from(echeance: proto::Echeance) -> Self {
        Self {
            numero: echeance.numero,
            codification: echeance.codification,
            date_ouverture: echeance.date_ouverture,
            date_debut: echeance.date_debut,
            date_fin: echeance.date_fin,
            montant_total: verbatim(echeance.montant_total),
            montant_regle: verbatim(echeance.montant_regle),
            montant_en_cours_instruction: verbatim(echeance.montant_en_cours_instruction),
            dont_montant_pedagogie: verbatim(echeance.dont_montant_pedagogie),
            dont_majoration_rqth: verbatim(echeance.dont_majoration_rqth),
            siret_cfa: echeance.siret_cfa,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = HeldFacture)]
pub struct FactureView {
    numero_interne_facture: String,
    /// The CFA's own number, which the OPCO calls `referenceFactureCFA`.
    #[schema(required)]
    numero: Option<String>,
    /// As the OPCO spells it.
    #[schema(required)]
    etat: Option<String>,
    #[schema(required, value_type = Option<f64>)]
    montant: Option<Box<RawValue>>,
    /// The job that delivered it, if one did.
    #[schema(required, format = Uuid)]
    job_id: Option<String>,
    /// That job's reference.
    #[schema(required)]
    reference: Option<String>,
    /// The OPCO's row, with the payment and the dossiers that it bills.
    #[schema(value_type = Object)]
    facture: Option<Box<RawValue>>,
}

impl From<proto::Facture> for FactureView {
    fn from(facture: proto::Facture) -> Self {
        let proto::Facture { numero_interne_facture, numero, etat, montant, job_id, reference, json } =
            facture;
        let (montant, facture) = (verbatim(montant), verbatim(Some(json)));
        Self { numero_interne_facture, numero, etat, montant, job_id, reference, facture }
    }
}
