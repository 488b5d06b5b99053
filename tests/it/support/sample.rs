//! The bodies in `samples/`, each made unique so that the ledger can tell them apart.

use std::sync::atomic::{AtomicU32, Ordering};

use base64_simd::STANDARD;
use opco_relay::simulator::Upload;
use serde_json::{Value, json};

use super::proto::submit_job_request::Work;
use super::proto::{Composite, File, Paperwork};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Dossier,
    Convention,
    Facture,
    Certificat,
    Document,
    Composite,
}

impl Kind {
    pub const PLAIN: [Self; 5] =
        [Self::Dossier, Self::Convention, Self::Facture, Self::Certificat, Self::Document];

    pub fn route(self) -> &'static str {
        match self {
            Self::Dossier => "dossiers",
            Self::Convention => "conventions",
            Self::Facture => "factures",
            Self::Certificat => "certificats",
            Self::Document => "documents",
            Self::Composite => "dossiers/complet",
        }
    }

    /// As in `_files` and in a composite.
    pub fn name(self) -> &'static str {
        self.route().trim_end_matches('s')
    }

    /// The file in `samples/`, untouched.
    pub fn text(self) -> &'static str {
        opco_relay::devstack::sample(self.name()).expect("a composite is made of the other samples")
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub kind: Kind,
    /// A unique text that appears in the JSON of every part, and in every file.
    pub marker: String,
    /// As REST takes it.
    pub body: Value,
}

impl Sample {
    pub fn dossier() -> Self {
        Self::of(Kind::Dossier)
    }

    /// A composite has a dossier, a convention, a facture and a certificat.
    pub fn of(kind: Kind) -> Self {
        if kind == Kind::Composite {
            return Self::composite(&[Kind::Convention, Kind::Facture, Kind::Certificat]);
        }
        let serial = serial();
        Self { kind, marker: marker(serial), body: body(kind, serial) }
    }

    /// A dossier and these parts, which leave out the numbers that only the OPCO can give.
    pub fn composite(parts: &[Kind]) -> Self {
        let serial = serial();
        let mut whole = json!({ "dossier": body(Kind::Dossier, serial) });
        let mut documents = Vec::new();
        for &kind in parts {
            let mut part = body(kind, serial);
            remove(&mut part, &["numeroInterneDossier", "numeroDossier", "numeroDeca", "idObjet"]);
            if kind == Kind::Document {
                documents.push(part);
                whole["documents"] = json!(documents);
            } else {
                whole[kind.name()] = part;
            }
        }
        Self { kind: Kind::Composite, marker: marker(serial), body: whole }
    }

    /// Sets the value at a JSON pointer, whose last key may be new.
    pub fn with(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.body.pointer_mut(parent).unwrap()[key] = value.into();
        self
    }

    pub fn without(mut self, pointer: &str) -> Self {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.body.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(key).unwrap();
        self
    }

    pub fn with_file(self, content: &[u8]) -> Self {
        let files = json!({ self.kind.name(): STANDARD.encode_to_string(content) });
        self.with("/_files", files)
    }

    /// The JSON and the file of a plain sample, apart.
    pub fn paperwork(&self) -> Paperwork {
        split(&self.body)
    }

    pub fn file(&self) -> Option<Vec<u8>> {
        self.paperwork().file.map(|file| file.content.into())
    }

    /// What the ledger should show of its PDFs, in the order of delivery.
    pub fn uploads(&self) -> Vec<Upload> {
        let parts = match self.work() {
            Work::Composite(all) => [all.convention, all.facture, all.certificat]
                .into_iter()
                .flatten()
                .chain(all.documents)
                .collect(),
            _ => vec![self.paperwork()],
        };
        parts
            .into_iter()
            .filter_map(|part| Some(Upload::of(&part.file?.content, "application/pdf")))
            .collect()
    }

    pub fn work(&self) -> Work {
        let part = |kind: Kind| self.body.get(kind.name()).map(split);
        match self.kind {
            Kind::Dossier => Work::Dossier(self.paperwork()),
            Kind::Convention => Work::Convention(self.paperwork()),
            Kind::Facture => Work::Facture(self.paperwork()),
            Kind::Certificat => Work::Certificat(self.paperwork()),
            Kind::Document => Work::Document(self.paperwork()),
            Kind::Composite => Work::Composite(Composite {
                dossier: part(Kind::Dossier),
                convention: part(Kind::Convention),
                facture: part(Kind::Facture),
                certificat: part(Kind::Certificat),
                documents: self.body["documents"].as_array().into_iter().flatten().map(split).collect(),
                json: String::new(),
            }),
        }
    }
}

fn serial() -> u32 {
    // A NIR that ends in six zeros is read as a filler.
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn marker(serial: u32) -> String {
    format!("Marque-{serial:07}")
}

fn body(kind: Kind, serial: u32) -> Value {
    let mut body: Value = serde_json::from_str(kind.text()).unwrap();
    let marker = marker(serial);
    if let Some(file) = body.pointer_mut(&format!("/_files/{}", kind.name())) {
        let content = STANDARD.decode_to_vec(file.as_str().unwrap()).unwrap();
        *file = STANDARD.encode_to_string([&content, format!("%{marker}\n").as_bytes()].concat()).into();
    }
    match kind {
        Kind::Dossier => {
            body["cerfa"]["apprenti"]["nom"] = marker.into();
            body["cerfa"]["apprenti"]["nir"] = format!("2070344{serial:06}").into();
        }
        Kind::Convention | Kind::Certificat => body["apprenti"]["nom"] = marker.into(),
        Kind::Facture => body["numero"] = marker.into(),
        Kind::Document | Kind::Composite => body["reference"] = marker.into(),
    }
    body
}

fn remove(value: &mut Value, keys: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
            fields.values_mut().for_each(|field| remove(field, keys));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, keys)),
        _ => {}
    }
}

fn split(body: &Value) -> Paperwork {
    let mut json = body.as_object().unwrap().clone();
    let files = json.remove("_files").unwrap_or_default();
    let encoded = files.as_object().and_then(|files| files.values().next()?.as_str());
    let file = encoded.map(|encoded| File { content: STANDARD.decode_to_vec(encoded).unwrap().into() });
    Paperwork { json: Value::Object(json).to_string(), file }
}
