//! Validates posted paperwork: enough to catch a wrong mapping, far less than an OPCO does.

use chrono::DateTime;
use serde_json::Value;

use super::reply::ApiError;

const LINE_NATURES: [&str; 6] =
    ["PEDAGOGIE", "PREMIEREQUIPEMENT", "HEBERGEMENT", "RESTAURATION", "MOBILITE", "MAJORATION_RQTH"];
const FILE_TYPES: [&str; 5] = [
    "CONVENTION_FORMATION",
    "CONVENTION_REDUCTION_DUREE",
    "CONVENTION_MOBILITE",
    "FACTURE",
    "CERTIFICAT_REALISATION",
];
const PARTIES: [&str; 4] = ["employeur.siret", "apprenti.nom", "apprenti.prenom", "organismeFormation.siret"];
const PERIODS: [&str; 4] = [
    "contrat.dateDebutContrat",
    "contrat.dateFinContrat",
    "formation.dateDebutFormation",
    "formation.dateFinFormation",
];

pub struct Checks<'a> {
    body: &'a Value,
    problems: Vec<(String, String)>,
}

impl<'a> Checks<'a> {
    pub fn run(body: &'a Value, rules: fn(&mut Self)) -> Result<(), ApiError> {
        let mut checks = Self { body, problems: Vec::new() };
        checks.expect("_files", "is not a known field", Value::is_null);
        rules(&mut checks);
        if checks.problems.is_empty() {
            Ok(())
        } else {
            Err(ApiError { status: 400, problems: checks.problems })
        }
    }

    pub fn dossier(&mut self) {
        for section in ["employeur", "apprenti", "maitre1", "formation", "contrat", "organismeFormation"] {
            self.expect(&format!("cerfa.{section}"), "is required", Value::is_object);
        }
        for path in ["cerfa.employeur.siret", "cerfa.organismeFormation.siret"] {
            self.expect(path, "must be 14 digits", |value| {
                value.as_str().is_some_and(|text| text.bytes().filter(u8::is_ascii_digit).count() == 14)
            });
        }
        for path in PERIODS.into_iter().chain(["apprenti.dateNaissance"]) {
            self.date_time(&format!("cerfa.{path}"));
        }
    }

    pub fn dossier_with_convention(&mut self) {
        self.dossier();
        self.expect("convention._files", "is not a known field", Value::is_null);
        self.expect("convention.couts", "is required", Value::is_object);
        self.date_time("convention.dateSignature");
    }

    pub fn convention(&mut self) {
        self.cites_dossier();
        PERIODS.into_iter().for_each(|path| self.date_time(path));
    }

    pub fn facture(&mut self) {
        self.text("numero");
        self.date_time("dateEmission");
        for line in self.items("lignes") {
            self.one_of(&format!("{line}.natureLigne"), &LINE_NATURES);
        }
    }

    pub fn document(&mut self) {
        self.one_of("typeFichier", &FILE_TYPES);
        for object in self.items("objets") {
            self.one_of(&format!("{object}.typeObjet"), &["DOSSIER_APPRENTISSAGE", "FACTURE"]);
            self.text(&format!("{object}.idObjet"));
        }
    }

    pub fn certificat(&mut self) {
        self.cites_dossier();
        self.one_of("typeCertificat", &["Intermediaire", "Final"]);
    }

    fn cites_dossier(&mut self) {
        PARTIES.into_iter().chain(["numeroInterneDossier"]).for_each(|path| self.text(path));
    }

    fn at(&self, path: &str) -> &'a Value {
        path.split('.').fold(self.body, |value, key| key.parse::<usize>().map_or(&value[key], |i| &value[i]))
    }

    fn expect(&mut self, path: &str, message: &str, test: impl Fn(&Value) -> bool) {
        if !test(self.at(path)) {
            self.problems.push((path.into(), message.into()));
        }
    }

    fn text(&mut self, path: &str) {
        self.expect(path, "is required", |value| value.as_str().is_some_and(|text| !text.is_empty()));
    }

    fn date_time(&mut self, path: &str) {
        self.expect(path, "must be a date-time", |value| {
            value.as_str().is_some_and(|text| text.parse::<DateTime<chrono::FixedOffset>>().is_ok())
        });
    }

    fn one_of(&mut self, path: &str, allowed: &[&str]) {
        let message = format!("must be one of {}", allowed.join(", "));
        self.expect(path, &message, |value| value.as_str().is_some_and(|text| allowed.contains(&text)));
    }

    /// Requires a non-empty list, and returns the path of each item.
    fn items(&mut self, path: &str) -> Vec<String> {
        let count = self.at(path).as_array().map_or(0, Vec::len);
        self.expect(path, "needs at least one item", |_| count > 0);
        (0..count).map(|index| format!("{path}.{index}")).collect()
    }
}
