//! The fields of all paperwork but the dossier. What Opcovia requires is required here too.

use super::Shape::{self, Date, Flag, Id, List, Number, Reference, Section};
use super::{COUNT, Choice, Field, SIRET, Supply, TEXT, UAI, expected, nullable, one_of, required};
use crate::paperwork::identifier::Identifier::{Deca, Iban};

pub const DOSSIER_OBJECT: &str = "DOSSIER_APPRENTISSAGE";
pub const FACTURE_OBJECT: &str = "FACTURE";
pub const CERTIFICAT_FILE: &str = "CERTIFICAT_REALISATION";

/// A field of the V1 convention that repeats the cerfa, and that V2 does without.
const fn repeated(name: &'static str, shape: Shape) -> Field {
    required(name, shape).unless(Supply::Cerfa)
}

pub const CONVENTION: &[Field] = &[
    required("numeroInterneDossier", Reference).unless(Supply::Numbers),
    repeated("employeur", Section(&[repeated("siret", SIRET)])),
    repeated(
        "apprenti",
        Section(&[repeated("nom", TEXT), repeated("prenom", TEXT), nullable("nomUsage", TEXT)]),
    ),
    repeated("contrat", Section(&[repeated("dateDebutContrat", Date), repeated("dateFinContrat", Date)])),
    repeated("organismeFormation", Section(&[repeated("siret", SIRET), nullable("uaiCfa", UAI)])),
    repeated("formation", Section(FORMATION)),
    expected("couts", Section(COUTS)),
    expected("dateSignature", Date),
    expected("mandatEmployeur", Flag),
    expected("attestationConventionSigneeEntreprise", Flag),
    expected("attestationConventionSigneeCFA", Flag),
    expected("attestationConventionSignatureProbante", Flag),
    expected("attestationConventionConformeJSON", Flag),
];

const FORMATION: &[Field] = &[
    repeated("dateDebutFormation", Date),
    repeated("dateFinFormation", Date),
    repeated("dureeFormation", Number),
    nullable("rncp", TEXT),
    nullable("intituleQualification", TEXT),
];

const COUTS: &[Field] = &[
    expected("coutTotalPedagogieCFA", Number),
    expected("nombreRepasTotaux", COUNT),
    expected("nombreHebergementTotaux", COUNT),
    expected("montantPremierEquipement", Number),
    expected("mentionMobiliteInternationale", Flag),
    nullable("montantRQTHAnnee1", Number),
    nullable("montantRQTHAnnee2", Number),
    nullable("montantRQTHAnnee3", Number),
    nullable("montantRQTHAnnee4", Number),
    nullable("montantMobiliteInternationale", Number),
    nullable("montantAccompagnementDROM", Number),
    nullable("accompagnementDROM", Flag),
];

/// The OPCOs' schema for a facture is not known, so only its number, date and amounts are required.
pub const FACTURE: &[Field] = &[
    required("numero", Reference),
    required("dateEmission", Date),
    required("montantTotal", Number),
    expected("siretEmetteur", SIRET),
    expected("ibanEmetteur", Id(Iban)),
    nullable("estCertificatRealisation", Flag),
    required("lignes", List(LIGNE)),
];

const LIGNE: &[Field] = &[
    expected("natureLigne", NATURE_LIGNE),
    required("montant", Number),
    nullable("quantite", Number),
    nullable("numeroEcheance", Reference),
    nullable("codificationEcheance", Reference),
    expected("numeroDossier", Reference).unless(Supply::Numbers),
    expected("numeroDeca", Id(Deca)).unless(Supply::Numbers),
];

const NATURE_LIGNE: Shape =
    one_of(&["PEDAGOGIE", "PREMIEREQUIPEMENT", "HEBERGEMENT", "RESTAURATION", "MOBILITE", "MAJORATION_RQTH"]);

pub const CERTIFICAT: &[Field] = &[
    required("typeCertificat", TYPE_CERTIFICAT),
    required("numeroInterneDossier", Reference).unless(Supply::Numbers),
    nullable("numeroInterneFacture", Reference),
    required("employeur", Section(&[required("siret", SIRET)])),
    required(
        "apprenti",
        Section(&[required("nom", TEXT), required("prenom", TEXT), nullable("nomUsage", TEXT)]),
    ),
    required("organismeFormation", Section(&[required("siret", SIRET)])),
    nullable("dateSignature", Date),
    nullable("lieuSignatureContrat", TEXT),
    nullable("natureAction", TEXT),
    nullable("representantLegal", Section(REPRESENTANT_LEGAL)),
    nullable("attestationConservationPieces", Flag),
    nullable("echeance", Section(ECHEANCE)),
];

const TYPE_CERTIFICAT: Shape = Shape::Choice(Choice {
    names: &["Intermediaire", "Final"],
    aliases: &[("intermédiaire", "Intermediaire")],
    closed: true,
});

const REPRESENTANT_LEGAL: &[Field] =
    &[nullable("nom", TEXT), nullable("prenom", TEXT), nullable("qualite", TEXT)];

const ECHEANCE: &[Field] = &[
    required("numero", Number),
    nullable("codification", Reference),
    nullable("duree", Number),
    nullable("dateDebut", Date),
    nullable("dateFin", Date),
    nullable("echeancePartielle", Flag),
];

pub const DOCUMENT: &[Field] =
    &[required("typeFichier", TYPE_FICHIER), required("objets", List(OBJET)).unless(Supply::Numbers)];

/// Opcovia also takes the value `cerfa`. The OPCOs have no name for it, so it is sent unchanged.
const TYPE_FICHIER: Shape = Shape::Choice(Choice {
    names: &[
        "CONVENTION_FORMATION",
        "CONVENTION_REDUCTION_DUREE",
        "CONVENTION_MOBILITE",
        "FACTURE",
        CERTIFICAT_FILE,
    ],
    aliases: &[("convention", "CONVENTION_FORMATION"), ("certificat", CERTIFICAT_FILE)],
    closed: false,
});

const OBJET: &[Field] =
    &[required("typeObjet", TYPE_OBJET), required("idObjet", Reference).unless(Supply::Numbers)];

const TYPE_OBJET: Shape = Shape::Choice(Choice {
    names: &[DOSSIER_OBJECT, FACTURE_OBJECT],
    aliases: &[("dossier", DOSSIER_OBJECT)],
    closed: false,
});

/// Only the path of the OPCOs' call is known, so `rupture` has no known field.
pub const RUPTURE: &[Field] = &[required("numeroInterne", Reference), required("rupture", Section(&[]))];
