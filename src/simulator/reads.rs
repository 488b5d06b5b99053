//! Answers GET requests. A key sees only the records of its own CFA.

use chrono::{DateTime, Days, Utc};
use serde_json::{Value, json};

use super::billing::Account;
use super::dialect::PageShape;
use super::lossy;
use super::records::{Dossier, Invoice};
use super::reply::ApiError;
use super::request::Request;
use super::schedule::midnight;
use super::state::Opco;

pub struct Read<'a> {
    pub request: &'a Request,
    pub opco: &'a Opco,
}

impl Read<'_> {
    pub fn answer(&self) -> Result<Value, ApiError> {
        let dialect = self.request.dialect;
        match self.request.call.path.as_str() {
            "/v1/status" => {
                let versions: &[&str] = if dialect.v2 { &["v1", "v2"] } else { &["v1"] };
                Ok(json!({ "status": "healthy", "supportedVersions": versions, "uptime": 86400 }))
            }
            "/v2/cfakeyinfo" if dialect.v2 => self.key_info(),
            "/v1/dossiers" if dialect.dossiers => self.dossier(self.required("numeroInterne")?),
            "/v2/dossiers" if dialect.v2 => match self.query("numeroExterne") {
                Some(numero) => {
                    let deca = Some(self.required("numeroDeca")?);
                    self.show(numero, |found| {
                        found.numero_externe == numero && found.numero_deca.as_deref() == deca
                    })
                }
                None => self.dossier(self.required("numeroInterne")?),
            },
            "/v1/dossiers/liste" if dialect.dossiers => {
                let numbers = self.required("numerosInternes")?.split(',');
                numbers.clone().try_for_each(|numero| self.check_allowed(numero))?;
                Ok(
                    json!({ "dossiers": numbers.filter_map(|numero| self.dossier(numero).ok()).collect::<Value>() }),
                )
            }
            "/v1/dossiers/etats" if dialect.dossiers => Ok(self.own_dossiers().map(state_row).collect()),
            "/v2/dossiers/etats" if dialect.v2 => {
                let since = self.query("dateModification").map(parse_time).transpose()?;
                let changed =
                    self.own_dossiers().filter(|dossier| since.is_none_or(|t| dossier.modified >= t));
                self.page("EtatDossierResult", changed.collect(), state_row)
            }
            "/v2/factures/etats" if dialect.v2 => self.invoices(),
            _ => Err(ApiError::new(404, "no such call at this OPCO")),
        }
    }

    fn query(&self, name: &str) -> Option<&str> {
        self.request.call.query.get(name).map(String::as_str)
    }

    fn required(&self, name: &str) -> Result<&str, ApiError> {
        self.query(name).ok_or_else(|| ApiError::new(400, format!("the query lacks {name}")))
    }

    fn is_own(&self, api_key: &str) -> bool {
        self.opco.keys.same_cfa(api_key, &self.request.call.api_key)
    }

    /// All records lag by the same time, so they become visible in the order in which they were written.
    fn is_visible(&self, api_key: &str, created: DateTime<Utc>) -> bool {
        let (call, lag) = (&self.request.call, self.opco.settings.read_lag);
        self.is_own(api_key) && (lag.is_zero() || (call.time - created).to_std().is_ok_and(|age| age >= lag))
    }

    fn own_dossiers(&self) -> impl Iterator<Item = &Dossier> {
        self.opco.records.dossiers.iter().filter(|dossier| self.is_visible(&dossier.api_key, dossier.created))
    }

    fn dossier(&self, numero: &str) -> Result<Value, ApiError> {
        self.show(numero, |found| found.numero_interne == numero)
    }

    fn check_allowed(&self, numero_interne: &str) -> Result<(), ApiError> {
        if self.opco.settings.forbidden_dossiers.iter().any(|forbidden| forbidden == numero_interne) {
            return Err(ApiError::new(403, format!("the dossier {numero_interne} may not be read")));
        }
        Ok(())
    }

    fn show(&self, numero: &str, fits: impl Fn(&Dossier) -> bool) -> Result<Value, ApiError> {
        match self.opco.records.dossier(numero).filter(|dossier| fits(dossier)) {
            Some(dossier) if !self.is_own(&dossier.api_key) => {
                Err(ApiError::new(403, "the dossier belongs to another CFA"))
            }
            Some(dossier) if self.is_visible(&dossier.api_key, dossier.created) => {
                self.check_allowed(&dossier.numero_interne)?;
                Ok(full_dossier(dossier, self.opco))
            }
            _ => Err(ApiError::new(self.request.dialect.not_found, "no such dossier")),
        }
    }

    fn key_info(&self) -> Result<Value, ApiError> {
        self.required("siren")?;
        let key = self.required("XAPIKEY")?;
        let settings = &self.opco.settings;
        Ok(if settings.refuses_key(key) {
            json!({ "status": "error", "dateFinValidite": null, "comment": format!("the key {key} has expired") })
        } else {
            let expiry = settings.key_expiries.get(key).copied();
            let end = expiry.unwrap_or_else(|| settings.now() + Days::new(365)).date_naive();
            json!({ "status": "success", "dateFinValidite": end, "comment": null })
        })
    }

    fn invoices(&self) -> Result<Value, ApiError> {
        let records = &self.opco.records;
        let interne = |cited: &str| records.dossier(cited).map_or(cited, |d| &d.numero_interne).to_owned();
        let wanted = self.query("numeroInterneDossier");
        let invoices = records.invoices.iter().filter(|invoice| {
            self.is_visible(&invoice.api_key, invoice.created)
                && wanted
                    .is_none_or(|wanted| invoice.dossiers.iter().any(|(cited, _)| interne(cited) == wanted))
        });
        self.page("factures", invoices.collect(), |invoice: &Invoice| {
            let dossiers = invoice.dossiers.iter().map(|(cited, montant)| {
                json!({ "numeroInterneDossier": interne(cited), "numeroExterneDossier": cited, "montant": montant })
            });
            json!({
                "numeroInterneFacture": invoice.numero_interne_facture,
                "referenceFactureCFA": (!invoice.numero.is_empty()).then_some(&invoice.numero),
                "montantFacture": invoice.montant,
                "etatFacture": invoice.etat,
                "referenceVirement": invoice.reference_virement,
                "dateReglement": invoice.date_reglement,
                "commentaire": invoice.commentaire,
                "organismeFormation": { "siret": invoice.siret, "iban": invoice.iban },
                "dossiers": dossiers.collect::<Value>(),
            })
        })
    }

    fn page<T>(&self, list: &str, all: Vec<&T>, row: impl Fn(&T) -> Value) -> Result<Value, ApiError> {
        let settings = &self.opco.settings;
        let asked = self.required("numeroPage")?.parse::<usize>().ok().filter(|&page| page >= 1);
        let asked = asked.ok_or_else(|| ApiError::new(400, "numeroPage starts at 1"))?;
        let number = if settings.ignore_page_number { 1 } else { asked };
        let skipped = (number - 1).saturating_mul(settings.page_size);
        let rows: Vec<Value> =
            all.iter().skip(skipped).take(settings.page_size).map(|item| row(item)).collect();

        let mut page = json!({ "total": all.len(), "page": number, "count": rows.len() });
        match settings.page_shape.unwrap_or(self.request.dialect.pages) {
            PageShape::Bare => page = rows.into(),
            PageShape::NoEmptyList if all.is_empty() => {}
            PageShape::Usual | PageShape::NoEmptyList => page[list] = rows.into(),
            PageShape::LowerCase => page[list.replace("Etat", "etat")] = rows.into(),
            PageShape::Wrapped => {
                page[list] = rows.into();
                page = vec![page].into();
            }
        }
        Ok(page)
    }
}

fn parse_time(text: &str) -> Result<DateTime<Utc>, ApiError> {
    let time = text.parse().or_else(|_| text.parse().map(midnight));
    time.map_err(|_| ApiError::new(400, "dateModification must be a date or a date-time"))
}

fn state_row(dossier: &Dossier) -> Value {
    json!({
        "numeroInterne": dossier.numero_interne,
        "numeroExterne": dossier.numero_externe,
        "numeroDeca": dossier.numero_deca,
        "etat": dossier.etat,
    })
}

fn full_dossier(dossier: &Dossier, opco: &Opco) -> Value {
    let mut cerfa: serde_json::Map<_, _> = serde_json::from_str(dossier.cerfa.get()).unwrap_or_default();
    lossy::apply(&mut cerfa, &opco.settings);
    if let Some(Value::Object(contrat)) = cerfa.get_mut("contrat") {
        contrat.insert("noContrat".into(), json!(dossier.numero_deca));
        contrat.extend(dossier.date_rupture.map(|day| ("dateRupture".into(), json!(day))));
    }
    cerfa.insert("numeroInterne".into(), json!(dossier.numero_interne));
    cerfa.insert("numeroExterne".into(), json!(dossier.numero_externe));
    cerfa.insert("etat".into(), json!(dossier.etat));
    cerfa.insert("commentaireEtat".into(), json!(dossier.commentaire_etat));
    let cerfa = Value::from(cerfa);
    let mut full = match &dossier.schedule {
        Some(schedule) => {
            Account::of(dossier, &opco.records.invoices).show(schedule, &cerfa["organismeFormation"]["siret"])
        }
        None => json!({
            "echeances": [{
                "numero": 1,
                "codification": "1",
                "montantTotal": dossier.engagement,
                "montantRegle": 0,
                "montantEnCoursInstruction": 0,
            }],
            "engagementsFraisAnnexe": [],
        }),
    };
    full["engagement"] = dossier.engagement.into();
    full["cerfa"] = cerfa;
    full
}
