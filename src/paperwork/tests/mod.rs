//! Tests of reading, through the public functions, on the sample bodies.

mod composites;
mod files;
mod golden;
mod identities;
mod matching;
mod properties;
mod refusals;
mod tidying;
mod warnings;

use serde_json::{Value, json};

use super::{numbers::fill, *};

const PDF: &[u8] = b"%PDF-1.4 content";

fn sample_text(kind: Kind) -> &'static str {
    kind.spec().sample
}

fn sample(kind: Kind) -> Value {
    serde_json::from_str(sample_text(kind)).unwrap()
}

/// Sets the value at a dotted path, such as `lignes.0.montant`.
fn with(mut body: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut body, |at, step| match step.parse::<usize>() {
        Ok(index) => &mut at[index],
        Err(_) => &mut at[step],
    }) = value;
    body
}

fn without(mut body: Value, paths: &[&str]) -> Value {
    for path in paths {
        let pointer = pointer(path);
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        body.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(key).unwrap();
    }
    body
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

fn input(json: impl ToString, file: Option<&[u8]>) -> Input {
    Input { json: json.to_string(), file: file.map(Bytes::copy_from_slice) }
}

fn single(kind: Kind, json: impl ToString) -> Request {
    Request::Single(kind, input(json, None))
}

fn composite(json: impl ToString) -> Request {
    Request::Composite { json: Some(json.to_string()), parts: Vec::new() }
}

/// A dry run at an OPCO that has every call but those named.
fn read_lacking(lacking: &[Call], request: Request) -> Result<Reading, Refusal> {
    let warnings_as_of = NaiveDate::from_ymd_opt(2027, 1, 1);
    read(
        request,
        &Options { offers: &|call| !lacking.contains(&call), limits: Limits::default(), warnings_as_of },
    )
}

fn submit_within(limits: Limits, request: Request) -> Result<Reading, Refusal> {
    read(request, &Options { offers: &|_| true, limits, warnings_as_of: None })
}

fn submit(request: Request) -> Result<Reading, Refusal> {
    submit_within(Limits::default(), request)
}

fn first_step(request: Request) -> Step {
    submit(request).unwrap().steps.remove(0)
}

fn call_body(step: &Step) -> &CallBody {
    &step.send.as_ref().unwrap().1
}

fn sent(step: &Step) -> Value {
    serde_json::from_slice(&call_body(step).json).unwrap()
}

fn faults(outcome: Result<Reading, Refusal>) -> Vec<Detail> {
    match outcome {
        Err(Refusal::Invalid(faults)) => faults,
        other => panic!("expected faults, got {other:?}"),
    }
}

fn paths(details: &[Detail]) -> Vec<&str> {
    let mut paths: Vec<_> = details.iter().map(|detail| detail.path.as_str()).collect();
    paths.sort_unstable();
    paths
}

#[track_caller]
fn assert_only(details: &[Detail], path: &str, words: &str) {
    assert_eq!(paths(details), [path], "{details:?}");
    assert!(details[0].message.contains(words), "{details:?} lacks {words:?}");
}

#[track_caller]
fn assert_fault(request: Request, path: &str, words: &str) {
    assert_only(&faults(submit(request)), path, words);
}
