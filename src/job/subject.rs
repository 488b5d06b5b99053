//! Which paperwork a job is about, in terms that name no person. The tags are stored: never change or reuse one.

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Subject {
    #[prost(message, optional, tag = "1")]
    pub dossier: Option<DossierSubject>,
    #[prost(message, optional, tag = "2")]
    pub facture: Option<FactureSubject>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct DossierSubject {
    #[prost(string, tag = "1")]
    pub siret_cfa: String,
    /// Not the employer's name, which may be that of a sole trader.
    #[prost(string, tag = "2")]
    pub siret_employeur: String,
    #[prost(string, tag = "3")]
    pub date_debut_contrat: String,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct FactureSubject {
    #[prost(string, tag = "1")]
    pub numero: String,
    #[prost(string, tag = "2")]
    pub montant_total: String,
    #[prost(string, tag = "3")]
    pub siret_emetteur: String,
}

/// The OPCO's numbers that a request gave for other paperwork, by which an erasure finds its job.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Cited {
    /// Each is a `numeroInterne`.
    #[prost(string, repeated, tag = "1")]
    pub dossiers: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub numeros_externes: Vec<String>,
    /// Each is a `numeroInterneFacture`.
    #[prost(string, repeated, tag = "3")]
    pub factures: Vec<String>,
}
