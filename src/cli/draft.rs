//! Turns files on disk into requests.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    args::{Sources, WorkType},
    error::{Error, Result},
};
use crate::{
    job::Kind,
    paperwork,
    proto::{Composite, File, Paperwork, SubmitJobRequest, submit_job_request::Work},
    view::work,
};

const LARGEST_REQUEST: u64 = 32 << 20;
const ATTACHMENT_EXTENSIONS: [&str; 4] = ["pdf", "jpg", "jpeg", "png"];
/// The step name of the file that goes with paperwork other than a composite.
const ONLY_STEP: &str = "";

/// The JSON files that the command names, each folder's in the order of their names.
pub fn json_files(sources: &Sources) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in &sources.paths {
        if !path.is_dir() {
            found.push(path.clone());
            continue;
        }
        let entries = fs::read_dir(path).and_then(|list| list.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(|error| Error::unreadable(path, error))?;
        entries.retain(|entry| is_visible_json(entry));
        if entries.is_empty() {
            return Err(Error::usage(format!("{} holds no .json file", path.display())));
        }
        entries.sort();
        found.extend(entries);
    }
    if found.len() > 1 && !sources.files.is_empty() {
        return Err(Error::usage("--file goes with one JSON file; for many, put NAME.pdf beside NAME.json"));
    }
    Ok(found)
}

/// Hidden files are left out: macOS leaves a `._NAME.json` beside each file on shared drives.
fn is_visible_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        && !path.is_dir()
}

/// Reads one request, with an idempotency key that depends on its content alone.
pub fn request(path: &Path, sources: &Sources) -> Result<SubmitJobRequest> {
    let mut bytes_left = LARGEST_REQUEST;
    let json =
        paperwork::utf8(read(path, &mut bytes_left)?).map_err(|fault| Error::invalid(fault.message))?;
    let mut body: Value = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::invalid(format!("not valid JSON: {error}")))?;
    let work_type = sources.work.map_or_else(|| infer_type(&body), Ok)?;

    let steps = steps_without_file(work_type, &body);
    let attached = if sources.files.is_empty() {
        files_beside(path, &steps)?
    } else {
        files_named(&sources.files, &steps)?
    };
    let files = attached.into_iter().map(|(step, path)| Ok((step, read(&path, &mut bytes_left)?)));
    let files = files.collect::<Result<BTreeMap<_, _>>>()?;

    body.sort_all_objects();
    Ok(SubmitJobRequest {
        opco_id: sources.opco.clone().unwrap_or_default(),
        idempotency_key: content_key(&body, &files),
        work: Some(to_work(work_type, json, &body, &files)),
        ..Default::default()
    })
}

fn read(path: &Path, bytes_left: &mut u64) -> Result<Bytes> {
    let mut content = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(*bytes_left + 1).read_to_end(&mut content));
    let length = read.map_err(|error| Error::unreadable(path, error))?;
    *bytes_left = bytes_left.checked_sub(length as u64).ok_or_else(|| {
        Error::too_large(format!("{} takes the request past {} MiB", path.display(), LARGEST_REQUEST >> 20))
    })?;
    Ok(content.into())
}

/// Tells the type of paperwork from the top-level fields that only one type has.
fn infer_type(body: &Value) -> Result<WorkType> {
    let has = |field: &&str| body.get(field).is_some();
    let mut fitting = WorkType::all().into_iter().filter(|work_type| match *work_type {
        WorkType::Single(kind) => {
            paperwork::rules(kind).recognised_by.iter().any(|fields| fields.iter().all(has))
        }
        WorkType::Composite => has(&"dossier"),
    });
    match (fitting.next(), fitting.next()) {
        (Some(only), None) => Ok(only),
        _ => Err(Error::usage("its fields do not tell what paperwork this is: say so with --type")),
    }
}

/// The steps that can take a file and hold none under `_files`.
fn steps_without_file(work_type: WorkType, body: &Value) -> Vec<String> {
    let steps: Vec<(String, &Value)> = match work_type {
        WorkType::Single(kind) if kind.takes_file() => vec![(ONLY_STEP.into(), body)],
        WorkType::Single(_) => Vec::new(),
        WorkType::Composite => parts_taking_files(body).map(|(_, step, part)| (step, part)).collect(),
    };
    let lacks_file = |part: &Value| {
        let mut embedded = part["_files"].as_object().into_iter().flat_map(|files| files.values());
        part.is_object() && embedded.all(Value::is_null)
    };
    steps.into_iter().filter(|(_, part)| lacks_file(part)).map(|(step, _)| step).collect()
}

/// The parts of a composite that can take a file, each with its kind and the name of its step.
fn parts_taking_files(body: &Value) -> impl Iterator<Item = (Kind, String, &Value)> {
    Kind::of_composite().filter(|kind| kind.takes_file()).flat_map(|kind| {
        let key = kind.key_in_composite();
        let given = &body[&key];
        if !kind.is_list_in_composite() {
            return vec![(kind, key, given)];
        }
        let listed = given.as_array().into_iter().flatten().enumerate();
        listed.map(|(index, part)| (kind, format!("{key}[{index}]"), part)).collect()
    })
}

fn files_beside(json: &Path, steps: &[String]) -> Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for step in steps {
        let dot = if step == ONLY_STEP { "" } else { "." };
        let mut found = ATTACHMENT_EXTENSIONS.iter().filter_map(|extension| {
            let cases = [extension.to_string(), extension.to_uppercase()];
            cases
                .map(|case| json.with_extension(format!("{step}{dot}{case}")))
                .into_iter()
                .find(|path| path.exists())
        });
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => {
                let (one, other) = (one.display(), other.display());
                return Err(Error::usage(format!("both {one} and {other} could go with it: remove one")));
            }
            (one, _) => files.extend(one.map(|path| (step.clone(), path))),
        }
    }
    Ok(files)
}

fn files_named(arguments: &[String], steps: &[String]) -> Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for argument in arguments {
        let (step, path) = match (steps, argument.split_once('=')) {
            (_, Some((step, path))) if steps.iter().any(|open| open == step) => (step, path),
            ([only], _) if only == ONLY_STEP => (ONLY_STEP, argument.as_str()),
            ([], _) => {
                return Err(Error::usage(
                    "--file has no place: this takes no file, or holds it under _files",
                ));
            }
            _ => {
                let steps = steps.join(", ");
                return Err(Error::usage(format!(
                    "--file {argument}: expected STEP=FILE, for one of {steps}"
                )));
            }
        };
        if files.insert(step.to_owned(), path.into()).is_some() {
            return Err(Error::usage(format!("--file {argument}: a step takes one file")));
        }
    }
    Ok(files)
}

/// The default idempotency key. It ignores the file's name, whitespace, key order and every flag, since
/// none of them changes the paperwork. Never change how it is computed: a folder that is submitted
/// again would no longer find its jobs.
fn content_key(sorted_body: &Value, files: &BTreeMap<String, Bytes>) -> String {
    let mut digest = Sha256::new_with_prefix(sorted_body.to_string());
    for (step, content) in files {
        digest.update(step);
        digest.update(Sha256::digest(content));
    }
    format!("content-{}", hex::encode(digest.finalize()))
}

fn to_work(work_type: WorkType, json: String, body: &Value, files: &BTreeMap<String, Bytes>) -> Work {
    let part = |json, step: &str| Paperwork {
        json,
        file: files.get(step).map(|content| File { content: content.clone() }),
    };
    match work_type {
        WorkType::Single(kind) => work::single(kind, part(json, ONLY_STEP)),
        WorkType::Composite => {
            let mut composite = Composite { json, ..Default::default() };
            for (kind, step, _) in parts_taking_files(body) {
                // Files are matched to a list's entries by position, so an entry without one is kept.
                if files.contains_key(&step) || kind.is_list_in_composite() {
                    work::add_part(&mut composite, kind, part(String::new(), &step));
                }
            }
            Work::Composite(composite)
        }
    }
}
