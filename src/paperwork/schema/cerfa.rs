//! The fields of a dossier, from the V2 schema. The V1 schema is not known, so only the sections and
//! the fields that a look-up matches on are required.

use super::Shape::{Date, Flag, Id, List, Number, Reference, Section, Text, Whole};
use super::{COUNT, Field, SIRET, Shape, TEXT, UAI, expected, nullable, one_of, optional, required};
use crate::paperwork::identifier::Identifier::{Deca, Department, Email, Nir, Phone, PostCode};

pub const DOSSIER: &[Field] = &[required("cerfa", Section(CERFA))];

const CERFA: &[Field] = &[
    required("employeur", Section(EMPLOYEUR)),
    required("apprenti", Section(APPRENTI)),
    required("maitre1", Section(MAITRE)),
    optional("maitre2", Section(MAITRE)),
    required("formation", Section(FORMATION)),
    required("contrat", Section(CONTRAT)),
    required("organismeFormation", Section(ORGANISME)),
    optional("organismeFormationLieuFormationPrincipal", Section(LIEU_DE_FORMATION)),
    expected("versionCERFA", one_of(&["10103*14", "10103*13", "10103*10", "10103*09"])),
    expected("CERFASignatureProbante", Flag),
    expected("CERFAAttestationExactitudeInformations", Flag),
    expected("CERFAAttestationConformiteContratApprenti", Flag),
    expected("CERFAAttestationSigneCFA", Flag),
    expected("CERFAAttestationSigneEmployeurApprenti", Flag),
    expected("CERFAEngagementDispositionPieces", Flag),
    optional("etat", ETAT),
    nullable("numeroInterne", Reference),
    nullable("numeroExterne", Reference),
    nullable("commentaireEtat", TEXT),
    nullable("numeroDeca", TEXT),
];

/// The schema itself has the misspelt `RUTPURE`.
const ETAT: Shape = one_of(&[
    "TRANSMIS",
    "EN_COURS_INSTRUCTION",
    "ENGAGE",
    "ANNULE",
    "REFUSE",
    "RUTPURE",
    "RUPTURE",
    "SOLDE",
]);

const DIPLOME: Shape = Whole(&[
    13..=13,
    25..=26,
    33..=35,
    38..=38,
    41..=44,
    49..=49,
    54..=55,
    58..=58,
    61..=64,
    69..=69,
    71..=76,
    79..=80,
]);

const HOURS: Shape = Whole(&[0..=9999]);

const EMPLOYEUR: &[Field] = &[
    expected("denomination", Text(80)),
    required("siret", SIRET),
    expected("naf", Text(6)),
    expected("nombreDeSalaries", COUNT),
    expected("codeIdcc", Text(4)),
    expected("telephone", Id(Phone)),
    expected("courriel", Id(Email)),
    expected("adresse", Section(ADRESSE)),
    expected("typeEmployeur", Whole(&[11..=16, 21..=29])),
    nullable("employeurSpecifique", Whole(&[0..=4])),
    expected("caisseComplementaire", Text(200)),
    expected("attestationEligibilite", Flag),
    expected("attestationPieces", Flag),
    optional("nom", Text(200)),
    nullable("prenom", Text(50)),
    optional("codeIdccConventionAppliquee", Text(4)),
    nullable("regimeSpecifique", Flag),
    nullable("libelleIdcc", Text(500)),
];

const APPRENTI: &[Field] = &[
    required("nom", Text(200)),
    expected("nomUsage", Text(200)),
    required("prenom", Text(50)),
    expected("sexe", one_of(&["M", "F"])),
    expected("nationalite", Whole(&[1..=3])),
    expected("dateNaissance", Date),
    expected("departementNaissance", Id(Department)),
    expected("communeNaissance", Text(200)),
    expected("nir", Id(Nir)),
    expected("regimeSocial", Whole(&[1..=2])),
    expected("handicap", Flag),
    expected("situationAvantContrat", Whole(&[1..=12])),
    expected("diplome", DIPLOME),
    expected("derniereClasse", Whole(&[1..=1, 11..=12, 21..=22, 31..=32, 40..=42])),
    expected("diplomePrepare", DIPLOME),
    expected("intituleDiplomePrepare", Text(500)),
    expected("telephone", Id(Phone)),
    expected("courriel", Id(Email)),
    expected("adresse", Section(ADRESSE)),
    expected("inscriptionSportifDeHautNiveau", Flag),
    optional("responsableLegal", Section(RESPONSABLE_LEGAL)),
    optional("droitsRqthExtensionBOE", Flag),
    optional("droitsRqthEquivalenceJeune", Flag),
    optional("projetCreationRepriseEntreprise", Flag),
];

const RESPONSABLE_LEGAL: &[Field] = &[
    expected("nom", Text(200)),
    expected("prenom", Text(50)),
    expected("courriel", Id(Email)),
    expected("adresse", Section(ADRESSE_SANS_PAYS)),
];

const MAITRE: &[Field] = &[
    expected("nom", Text(200)),
    expected("prenom", Text(50)),
    expected("dateNaissance", Date),
    expected("courriel", Id(Email)),
    optional("emploiOccupe", Text(300)),
    optional("intituleDiplomeObtenu", Text(500)),
    optional("niveauDiplomeObtenu", Whole(&[3..=8])),
    // This field exists only in V1.
    optional("nir", Id(Nir)),
];

const FORMATION: &[Field] = &[
    expected("rncp", Text(9)),
    expected("codeDiplome", Text(8)),
    expected("typeDiplome", DIPLOME),
    expected("intituleQualification", Text(500)),
    expected("dateDebutFormation", Date),
    expected("dateFinFormation", Date),
    expected("dureeFormation", HOURS),
    expected("nombreHeuresEnDistanciel", HOURS),
];

const CONTRAT: &[Field] = &[
    expected("modeContractuel", Whole(&[1..=4])),
    expected("typeContratApp", Whole(&[11..=11, 21..=23, 31..=38])),
    expected("dateConclusion", Date),
    required("dateDebutContrat", Date),
    expected("dateFormationPratiqueEmployeur", Date),
    expected("dateFinContrat", Date),
    expected("lieuSignatureContrat", TEXT),
    expected("dureeTravailHebdoHeures", Whole(&[0..=99])),
    expected("dureeTravailHebdoMinutes", Whole(&[0..=59])),
    expected("travailRisque", Flag),
    expected("salaireEmbauche", Number),
    expected("remunerationsAnnuelles", List(REMUNERATION)),
    nullable("numeroContratPrecedent", Id(Deca)),
    nullable("noContrat", TEXT),
    nullable("noAvenant", TEXT),
    nullable("dateRupture", Date),
    nullable("typeDerogation", Whole(&[11..=12, 21..=22, 50..=50, 60..=60])),
    nullable("avantageNourriture", Number),
    nullable("avantageLogement", Number),
    nullable("autreAvantageEnNature", Flag),
    optional("motifReductionDureeContrat", Whole(&[1..=4])),
    optional("anneeFormationEntreeContrat", COUNT),
    nullable("dateEffetAvenant", Date),
];

const REMUNERATION: &[Field] = &[
    expected("dateDebut", Date),
    expected("dateFin", Date),
    expected("taux", Number),
    expected("typeSalaire", one_of(&["SMIC", "SMC"])),
    expected("ordre", TEXT),
];

const ORGANISME: &[Field] = &[
    expected("denomination", Text(80)),
    expected("formationInterne", Flag),
    expected("siret", SIRET),
    expected("uaiCfa", UAI),
    expected("adresse", Section(ADRESSE)),
    expected("lieuFormationIdentique", Flag),
    nullable("visaCfa", Flag),
];

const LIEU_DE_FORMATION: &[Field] = &[
    expected("denomination", Text(80)),
    expected("siret", SIRET),
    optional("uaiCfa", UAI),
    expected("adresse", Section(ADRESSE)),
];

const ADRESSE: &[Field] = &[
    expected("codePays", Text(50)),
    expected("adresse1", Text(200)),
    expected("codePostal", Id(PostCode)),
    expected("commune", Text(50)),
    nullable("adresse2", Text(50)),
    nullable("numero", COUNT),
    nullable("voie", TEXT),
    nullable("complement", TEXT),
];

const ADRESSE_SANS_PAYS: &[Field] = ADRESSE.split_at(1).1;
