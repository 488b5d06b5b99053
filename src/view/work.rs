//! Converts between kinds of paperwork and the `work` of a `SubmitJobRequest`, in both directions.

use strum::{EnumCount, VariantArray};

use crate::{
    job::{JobType, Kind},
    paperwork::{Input, Request},
    proto::{self, Composite, Paperwork, submit_job_request::Work},
};

const _: () = assert!(
    proto::JobType::VARIANTS.len() == JobType::COUNT + 1,
    "JobType in job.proto must list each stored job type, and UNSPECIFIED"
);

pub fn single(kind: Kind, paperwork: Paperwork) -> Work {
    match kind {
        Kind::Dossier => Work::Dossier(paperwork),
        Kind::Convention => Work::Convention(paperwork),
        Kind::Facture => Work::Facture(paperwork),
        Kind::Certificat => Work::Certificat(paperwork),
        Kind::Document => Work::Document(paperwork),
        Kind::Rupture => Work::Rupture(paperwork),
    }
}

pub fn into_request(work: Work) -> Request {
    match work {
        Work::Dossier(paperwork) => Request::Single(Kind::Dossier, input(paperwork)),
        Work::Convention(paperwork) => Request::Single(Kind::Convention, input(paperwork)),
        Work::Facture(paperwork) => Request::Single(Kind::Facture, input(paperwork)),
        Work::Certificat(paperwork) => Request::Single(Kind::Certificat, input(paperwork)),
        Work::Document(paperwork) => Request::Single(Kind::Document, input(paperwork)),
        Work::Rupture(paperwork) => Request::Single(Kind::Rupture, input(paperwork)),
        Work::Composite(mut composite) => {
            let mut parts = Vec::new();
            for kind in Kind::of_composite() {
                match field(&mut composite, kind) {
                    Field::One(part) => parts.extend(part.take().map(|part| (kind, input(part)))),
                    Field::Many(list) => parts.extend(list.drain(..).map(|part| (kind, input(part)))),
                    Field::None => {}
                }
            }
            Request::Composite { json: Some(composite.json).filter(|json| !json.is_empty()), parts }
        }
    }
}

/// Returns false, and adds nothing, if the composite cannot hold one more part of this kind.
pub fn add_part(composite: &mut Composite, kind: Kind, paperwork: Paperwork) -> bool {
    match field(composite, kind) {
        Field::One(part @ None) => *part = Some(paperwork),
        Field::Many(list) => list.push(paperwork),
        Field::One(Some(_)) | Field::None => return false,
    }
    true
}

enum Field<'a> {
    One(&'a mut Option<Paperwork>),
    Many(&'a mut Vec<Paperwork>),
    None,
}

fn field(composite: &mut Composite, kind: Kind) -> Field<'_> {
    match kind {
        Kind::Dossier => Field::One(&mut composite.dossier),
        Kind::Convention => Field::One(&mut composite.convention),
        Kind::Facture => Field::One(&mut composite.facture),
        Kind::Certificat => Field::One(&mut composite.certificat),
        Kind::Document => Field::Many(&mut composite.documents),
        Kind::Rupture => Field::None,
    }
}

fn input(paperwork: Paperwork) -> Input {
    Input { json: paperwork.json, file: paperwork.file.map(|file| file.content) }
}
