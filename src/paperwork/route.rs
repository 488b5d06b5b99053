//! Picks the call that carries each part at this OPCO, and shapes the part for that call.

use sha2::{Digest, Sha256};

use super::file::File;
use super::json::Value;
use super::kinds::rules;
use super::parts::Part;
use super::report::{Path, Report};
use super::schema::{CERTIFICAT_FILE, CONVENTION, DOSSIER_OBJECT, FACTURE_OBJECT, Shape, Supply};
use super::{Refusal, Step, coherence};
use crate::job::{Call, CallBody, FileRule, Kind, RegisterKeys};

pub struct Route {
    supply: Supply,
    certificat_as_document: bool,
    has_facture: bool,
}

impl Route {
    pub fn choose(parts: &[Part<'_>], offers: &dyn Fn(Call) -> bool) -> Result<Self, Refusal> {
        let has = |kind| parts.iter().any(|part| part.kind == kind);
        let supply = match parts.first().map(|part| part.path) {
            None | Some(Path::Root) => Supply::Nothing,
            Some(_) if has(Kind::Dossier) && has(Kind::Convention) && offers(Call::DossierV2) => {
                Supply::Cerfa
            }
            Some(_) => Supply::Numbers,
        };
        let certificat_as_document = has(Kind::Certificat) && !offers(Call::Certificat);
        let route = Self { supply, certificat_as_document, has_facture: has(Kind::Facture) };
        match parts.iter().find(|part| route.call(part.kind).is_some_and(|call| !offers(call))) {
            Some(part) => Err(Refusal::Unsupported(part.kind)),
            None => Ok(route),
        }
    }

    pub fn supplies(&self) -> Supply {
        self.supply
    }

    /// Whether dossier and convention go in one call.
    pub fn merges(&self) -> bool {
        self.supply == Supply::Cerfa
    }

    fn call(&self, kind: Kind) -> Option<Call> {
        match kind {
            Kind::Dossier if self.merges() => Some(Call::DossierV2),
            Kind::Convention if self.merges() => None,
            Kind::Certificat if self.certificat_as_document => Some(Call::Document),
            _ => Some(kind.spec().call),
        }
    }

    /// Reports the faults that depend on the chosen calls, such as a file that one of them needs.
    pub fn check(&self, part: &Part<'_>, report: &mut Report) {
        match part.kind {
            _ if !part.is_readable() => {}
            Kind::Dossier if self.merges() && *part.body.get("convention") != Value::Null => {
                report.fault(&part.path.key("convention"), "clashes with the convention of the composite");
            }
            Kind::Dossier => coherence::refuse_termination(part, report),
            kind if kind.spec().file == FileRule::Required && !part.file_given => {
                part.file_fault(report, "the file is required")
            }
            Kind::Certificat if self.certificat_as_document && !part.file_given => part.file_fault(
                report,
                "the file is required: this OPCO takes a certificat only as a document, so without its file \
                 nothing of it would arrive",
            ),
            Kind::Document if self.supply != Supply::Nothing => self.check_objects(part, report),
            _ => {}
        }
    }

    fn check_objects(&self, document: &Part<'_>, report: &mut Report) {
        let objects = document.body.get("objets").items().iter().enumerate();
        for (index, object) in objects.filter(|(_, object)| object.get("idObjet").is_blank()) {
            let message = match object.get("typeObjet").scalar() {
                None | Some(DOSSIER_OBJECT) => continue,
                Some(FACTURE_OBJECT) if self.has_facture => continue,
                Some(FACTURE_OBJECT) => "is required: the composite has no facture to take the number from",
                Some(_) => "is required: only the number of a dossier or a facture can be filled in",
            };
            report.fault(&document.path.key("objets").index(index).key("idObjet"), message);
        }
    }

    /// Builds each part's call and body. The parts must have no fault.
    pub fn steps(&self, mut parts: Vec<Part<'_>>, existing_dossier: Option<&str>) -> Vec<Step> {
        // The same parts for another dossier are another request.
        let filled_from = existing_dossier.filter(|_| self.supply != Supply::Nothing);
        let digest_of = |part: &Part<'_>| {
            let own = digest(part.kind, &part.body, file_of(part));
            filled_from
                .map_or(own, |number| Sha256::new_with_prefix(own).chain_update(number).finalize().into())
        };
        let mut steps = Vec::from_iter(parts.iter().map(|part| Step {
            kind: part.kind,
            digest: digest_of(part),
            send: None,
            precedes_facture: self.has_facture && part.kind == Kind::Document && cites_only_dossiers(part),
        }));
        // Made here to spare the worker a second parse. Later steps get theirs once their numbers are known.
        let first = parts
            .first()
            .filter(|_| filled_from.is_none())
            .filter(|part| self.call(part.kind).is_some_and(|call| call.spec().kind == part.kind));
        let mut keys =
            first.map(|part| register_keys(part.kind, &part.body, file_of(part), Some(steps[0].digest)));
        if self.merges()
            && let [dossier, convention, ..] = &mut parts[..]
        {
            merge(dossier, convention);
        }
        for (step, mut part) in steps.iter_mut().zip(parts) {
            if part.kind == Kind::Certificat && self.certificat_as_document {
                part.body = self.certificat_document(&part.body);
            } else if part.kind == Kind::Document && part.body.get("objets").is_blank() {
                part.body.set("objets", Value::List(vec![object(DOSSIER_OBJECT, None)]));
            } else if let Some(member) = rules(part.kind).sent_member {
                part.body = part.body.take(member);
            }
            step.send =
                self.call(part.kind).map(|call| (call, CallBody { keys: keys.take(), ..call_body(part) }));
        }
        steps
    }

    fn certificat_document(&self, certificat: &Value<'_>) -> Value<'static> {
        let mut objects = vec![object(DOSSIER_OBJECT, certificat.get("numeroInterneDossier").scalar())];
        let invoice = certificat.get("numeroInterneFacture").scalar();
        if invoice.is_some() || self.has_facture {
            objects.push(object(FACTURE_OBJECT, invoice));
        }
        Value::Object(vec![
            ("typeFichier".into(), Value::Text(CERTIFICAT_FILE.into())),
            ("objets".into(), Value::List(objects)),
        ])
    }
}

fn cites_only_dossiers(document: &Part<'_>) -> bool {
    let mut objects = document.body.get("objets").items().iter();
    objects.all(|object| object.get("typeObjet").scalar() == Some(DOSSIER_OBJECT))
}

/// The fields that are dropped from a convention sent in one call with its dossier, which repeats them.
pub fn left_out_of_v2() -> impl Iterator<Item = &'static str> {
    CONVENTION.iter().filter(|field| field.supplied_by.is_some()).map(|field| field.name)
}

fn merge<'a>(dossier: &mut Part<'a>, convention: &mut Part<'a>) {
    for name in left_out_of_v2() {
        convention.body.take(name);
    }
    dossier.body.set("convention", std::mem::replace(&mut convention.body, Value::Null));
    dossier.file = convention.file.take();
}

/// An entry of `objets`. A missing id is filled in when the step is sent.
fn object(kind: &'static str, id: Option<&str>) -> Value<'static> {
    let mut members = vec![("typeObjet".into(), Value::Text(kind.into()))];
    members.extend(id.map(|id| ("idObjet".into(), Value::Text(id.to_owned().into()))));
    Value::Object(members)
}

/// The inverse of [`merge`]: the convention of a V2 dossier, with what it repeats of the cerfa put back.
pub(super) fn detach_convention(mut dossier: Value<'_>) -> Value<'_> {
    let (mut convention, mut cerfa) = (dossier.take("convention"), dossier.take("cerfa"));
    for field in CONVENTION.iter().filter(|field| field.supplied_by == Some(Supply::Cerfa)) {
        if let Shape::Section(repeated) = field.shape {
            let mut section = cerfa.take(field.name);
            let members = repeated.iter().map(|inner| (inner.name.into(), section.take(inner.name)));
            convention
                .set(field.name, Value::Object(members.filter(|(_, value)| !value.is_blank()).collect()));
        }
    }
    convention
}

/// `with_file` is the digest of the body and its file, if the caller has it already.
pub(super) fn register_keys(
    kind: Kind,
    body: &Value<'_>,
    file: &[u8],
    with_file: Option<[u8; 32]>,
) -> RegisterKeys {
    let rules = rules(kind);
    let counted = if rules.file_is_content { file } else { &[] };
    let known = with_file.filter(|_| counted.len() == file.len());
    (rules.keys)(body, known.unwrap_or_else(|| digest(kind, body, counted)))
}

fn digest(kind: Kind, body: &Value<'_>, file: &[u8]) -> [u8; 32] {
    // No separator is needed between the JSON and the file: the JSON ends at its closing brace.
    Sha256::new_with_prefix(kind.name())
        .chain_update(body.to_canonical())
        .chain_update(file)
        .finalize()
        .into()
}

fn file_of<'a>(part: &'a Part<'_>) -> &'a [u8] {
    part.file.as_ref().map_or(&[], |file| &file.bytes)
}

fn call_body(part: Part<'_>) -> CallBody {
    let json = part.body.to_json();
    match part.file {
        Some(File { bytes, media_type }) => {
            CallBody { json, file: bytes, media_type: media_type.into(), ..CallBody::default() }
                .with_file_sha256()
        }
        None => CallBody { json, ..CallBody::default() },
    }
}
