//! The bodies that the callers send, made from `samples/`. Each job has its own apprentice and invoice
//! number, since the relay sends the same paperwork only once.

use std::path::Path;

use anyhow::{Context, Result};
use base64_simd::STANDARD;
use serde_json::{Value, json};

use crate::stub::marker;

/// Stands for the job's marker.
const PLACEHOLDER: &str = "@MARKER@";
/// Stands for the NIR of the job's apprentice.
const NIR_PLACEHOLDER: &str = "@NIR@";

pub struct Paperwork {
    /// Its REST route, below the OPCO's id.
    pub route: &'static str,
    /// How many calls deliver it.
    pub calls: u8,
    /// The JSON text, cut where the job's marker goes, and each piece cut where its NIR goes.
    pieces: Vec<Vec<String>>,
}

impl Paperwork {
    pub fn dossier(file: Option<&Path>) -> Result<Self> {
        Ok(Self::new("dossiers", 1, &marked_dossier(file)?))
    }

    /// A convention whose PDF is padded with random bytes, which no store can compress.
    pub fn convention(file_bytes: usize) -> Result<Self> {
        let mut body = sample("convention")?;
        let mut file = STANDARD.decode_to_vec(body["_files"]["convention"].as_str().unwrap_or_default())?;
        let mut padding = vec![0; file_bytes];
        rand::fill(&mut padding[..]);
        file.extend(padding);
        file.extend(b"\n%%EOF\n");
        body["_files"]["convention"] = STANDARD.encode_to_string(file).into();
        body["numeroInterneDossier"] = PLACEHOLDER.into();
        body["apprenti"]["nom"] = PLACEHOLDER.into();
        Ok(Self::new("conventions", 1, &body))
    }

    /// Dossier, convention, facture and certificat. The relay has to fill in the dossier's numbers; the
    /// DECA number is given, so that no step waits for it.
    pub fn composite(dossier: Option<&Path>) -> Result<Self> {
        let mut body = json!({ "dossier": marked_dossier(dossier)?, "facture": marked_facture()? });
        for step in ["convention", "certificat"] {
            body[step] = sample(step)?;
            remove(&mut body[step], "numeroInterneDossier");
            body[step]["apprenti"]["nom"] = PLACEHOLDER.into();
        }
        Ok(Self::new("dossiers/complet", 4, &body))
    }

    /// A dossier, and a facture that the relay has to give the dossier's DECA number.
    pub fn awaiting_deca(dossier: Option<&Path>) -> Result<Self> {
        let mut body = json!({ "dossier": marked_dossier(dossier)?, "facture": marked_facture()? });
        for line in body["facture"]["lignes"].as_array_mut().into_iter().flatten() {
            remove(line, "numeroDeca");
        }
        Ok(Self::new("dossiers/complet", 2, &body))
    }

    fn new(route: &'static str, calls: u8, body: &Value) -> Self {
        let cut = |piece: &str| piece.split(NIR_PLACEHOLDER).map(String::from).collect();
        Self { route, calls, pieces: body.to_string().split(PLACEHOLDER).map(cut).collect() }
    }

    pub fn of_job(&self, index: usize) -> String {
        let (marker, nir) = (marker(index), nir(index));
        let mut parts = Vec::new();
        for piece in &self.pieces {
            parts.extend(piece.iter().flat_map(|text| [text.as_str(), &nir]));
            parts.pop();
            parts.push(&marker);
        }
        parts.pop();
        parts.concat()
    }
}

/// A well-formed NIR, which differs for each of the first 73 million jobs. None ends in 000000 or 999999,
/// which the relay takes for a placeholder.
fn nir(index: usize) -> String {
    let (rank, commune, department) = (1 + index % 990, 1 + index / 990 % 990, 21 + index / (990 * 990) % 75);
    format!("20703{department}{commune:03}{rank:03}")
}

fn marked_dossier(file: Option<&Path>) -> Result<Value> {
    let mut body = file.map_or_else(|| sample("dossier"), read)?;
    let apprentice = body.pointer_mut("/cerfa/apprenti").and_then(Value::as_object_mut);
    let apprentice = apprentice.context("the dossier has no cerfa.apprenti")?;
    apprentice.insert("nom".into(), PLACEHOLDER.into());
    apprentice.insert("nir".into(), NIR_PLACEHOLDER.into());
    Ok(body)
}

/// It leaves the dossier's number for the relay to fill in.
fn marked_facture() -> Result<Value> {
    let mut body = sample("facture")?;
    for line in body["lignes"].as_array_mut().into_iter().flatten() {
        remove(line, "numeroDossier");
    }
    body["numero"] = PLACEHOLDER.into();
    Ok(body)
}

fn sample(name: &str) -> Result<Value> {
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("samples/{name}.json")))
}

fn read(file: &Path) -> Result<Value> {
    let parse = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
    parse().with_context(|| format!("cannot read {}", file.display()))
}

fn remove(object: &mut Value, key: &str) {
    if let Some(object) = object.as_object_mut() {
        object.remove(key);
    }
}
