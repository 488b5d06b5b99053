//! From a stored step to what is sent for it, and to what the register keeps once it has arrived.

use bytes::Bytes;

use super::dossier_facts::DossierFacts;
use super::fields::{Fields, is_number_field};
use super::json::{self, Value};
use super::numbers::{MissingNumber, Numbers, fill};
use super::route::{detach_convention, register_keys};
use crate::job::{Call, CallBody, Detail, Job, Kind, RegisterKeys};

/// A piece of paperwork that has reached an OPCO.
#[derive(Clone)]
pub struct Delivered {
    pub step: usize,
    pub call: Call,
    pub keys: RegisterKeys,
    /// The number that the OPCO gave it, for a kind that gets one.
    pub number: Option<String>,
    /// The OPCO's reply as JSON text, reduced to its status and numbers.
    pub numbers: String,
}

impl Delivered {
    pub fn new(step: usize, call: Call, keys: RegisterKeys, result: &str) -> Self {
        let reply = Fields::parse(result.trim_start()).unwrap_or_default();
        let is_kept = |(key, json): &(&str, &str)| {
            (*key == "status" || is_number_field(key)) && !json.starts_with(['{', '['])
        };
        let kept = Vec::from_iter(
            reply
                .iter()
                .filter(is_kept)
                .map(|(key, json)| format!("{}:{json}", serde_json::Value::from(key))),
        );
        let number = call.spec().number_field.and_then(|field| reply.text(field));
        Self { step, call, keys, number, numbers: format!("{{{}}}", kept.join(",")) }
    }
}

impl Numbers {
    /// The numbers that the job's completed steps, and its reads, have given.
    pub fn of(job: &Job) -> Self {
        let mut numbers = Self::default();
        for (&step, result) in &job.outcome().results {
            numbers.learn(job.history().steps[step as usize].kind(), result);
        }
        numbers.add(DossierFacts::of(job));
        numbers
    }
}

/// Makes the stored body of the job's present step ready to send: with the numbers of earlier steps
/// filled in, and with its keys.
pub fn prepare(
    job: &Job,
    body: &CallBody,
    numbers: impl FnOnce() -> Numbers,
) -> Result<CallBody, MissingNumber> {
    match job.step() {
        0 if body.keys.is_some() => Ok(body.clone()),
        0 if !job.starts_from_existing_dossier() => with_keys(job.call(), body, body.json.clone()),
        step if step != job.payload_step() => convention_of(body, &numbers()),
        _ => with_keys(job.call(), body, fill(job.call(), &body.json, &numbers())?),
    }
}

/// What the job's present step delivered by sending the prepared `body`, to which the OPCO replied `result`.
pub fn delivered(job: &Job, body: &CallBody, result: &str) -> Vec<Delivered> {
    let mut delivered =
        vec![Delivered::new(job.step(), job.call(), body.keys.clone().unwrap_or_default(), result)];
    if job.call() == Call::DossierV2 {
        let mut numbers = Numbers::default();
        numbers.learn(Kind::Dossier, result);
        let keys = convention_of(body, &numbers).ok().and_then(|convention| convention.keys);
        delivered.extend(keys.map(|keys| Delivered::new(job.step() + 1, Call::Convention, keys, result)));
    }
    delivered
}

/// The convention in the body of a V2 dossier, as it would be sent by itself.
fn convention_of(dossier: &CallBody, numbers: &Numbers) -> Result<CallBody, MissingNumber> {
    let convention = detach_convention(parse(&dossier.json)?).to_json();
    with_keys(Call::Convention, dossier, fill(Call::Convention, &convention, numbers)?)
}

fn with_keys(call: Call, stored: &CallBody, json: Bytes) -> Result<CallBody, MissingNumber> {
    let mut tree = parse(&json)?;
    if call == Call::DossierV2 {
        tree.take("convention");
    }
    let keys = Some(register_keys(call.spec().kind, &tree, &stored.file, None));
    Ok(CallBody { json: json.clone(), keys, ..stored.clone() })
}

pub(super) fn parse(json: &[u8]) -> Result<Value<'_>, MissingNumber> {
    let tree = str::from_utf8(json).ok().and_then(json::parse_plain);
    tree.ok_or_else(|| MissingNumber::Other(Detail::new("", "the stored step is not JSON")))
}
