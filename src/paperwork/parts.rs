//! Splits a request, whether it is one JSON text or several, into its pieces of paperwork, each with its file.

use bytes::Bytes;

use super::file::File;
use super::json::{self, FILES, Role, Value};
use super::limits::{Allowance, Limits};
use super::report::{Path, Report};
use super::{Input, Refusal, Request, in_words};
use crate::job::{Detail, Kind};

const DOCUMENTS: Path<'static> = Path::Key(&Path::Root, "documents");

pub struct Part<'a> {
    pub kind: Kind,
    /// Where the part is in the request: the root, unless it is in a composite.
    pub path: Path<'static>,
    /// An object without its `_files`, or `null` when a fault says why it could not be read.
    pub body: Value<'a>,
    pub file: Option<File>,
    /// True also for a file that was refused, so that it is not reported as missing too.
    pub file_given: bool,
}

impl Part<'_> {
    pub fn is_readable(&self) -> bool {
        matches!(self.body, Value::Object(_))
    }

    pub fn file_fault(&self, report: &mut Report, message: impl std::fmt::Display) {
        report.fault(&self.path.key(FILES).key(self.kind.name()), message);
    }
}

/// The parts come in the order of delivery. `Err` is only for a request past a limit.
pub fn split<'a>(
    request: &'a Request,
    limits: Limits,
    report: &mut Report,
) -> Result<Vec<Part<'a>>, Refusal> {
    let mut splitter = Splitter { allowance: Allowance::new(limits), report, parts: Vec::new() };
    match request {
        Request::Single(kind, input) => splitter.input(*kind, Path::Root, input),
        Request::Composite { json: None, parts } => splitter.separate_texts(parts),
        Request::Composite { json: Some(json), parts } => splitter.one_text(json, parts),
    }
    .map_err(Refusal::TooLarge)?;
    Ok(splitter.parts)
}

struct Splitter<'a, 'r> {
    allowance: Allowance,
    report: &'r mut Report,
    parts: Vec<Part<'a>>,
}

impl<'a> Splitter<'a, '_> {
    fn input(&mut self, kind: Kind, path: Path<'static>, input: &'a Input) -> Result<(), Detail> {
        let body = json::parse(&input.json, Role::Body, &path, &mut self.allowance, self.report)?;
        self.add(kind, path, body, input.file.clone())
    }

    fn separate_texts(&mut self, inputs: &'a [(Kind, Input)]) -> Result<(), Detail> {
        for kind in Kind::of_composite() {
            let inputs = self.inputs_of(kind, inputs)?;
            self.require_dossier(kind, inputs.len());
            for (index, input) in inputs.into_iter().enumerate() {
                self.input(kind, path_in_composite(kind, index), input)?;
            }
        }
        Ok(())
    }

    fn one_text(&mut self, text: &'a str, files: &'a [(Kind, Input)]) -> Result<(), Detail> {
        let whole = json::parse(text, Role::Composite, &Path::Root, &mut self.allowance, self.report)?;
        let Some(mut whole) = self.object(whole, &Path::Root) else { return Ok(()) };
        for kind in Kind::of_composite() {
            let (bodies, files) = (self.bodies_of(kind, &mut whole)?, self.inputs_of(kind, files)?);
            self.require_dossier(kind, bodies.len());
            for (index, input) in files.iter().enumerate() {
                let path = path_in_composite(kind, index);
                if !input.json.is_empty() {
                    self.report.fault(&path, "has JSON of its own beside the JSON of the whole composite");
                } else if input.file.is_some() && index >= bodies.len() {
                    self.report.fault(&path, "is missing, although a file was sent for it");
                }
            }
            for (index, body) in bodies.into_iter().enumerate() {
                let file = files.get(index).and_then(|input| input.file.clone());
                self.add(kind, path_in_composite(kind, index), Some(body), file)?;
            }
        }
        for (key, _) in whole.members() {
            let keys = in_words(Kind::of_composite().map(Kind::key_in_composite), "and");
            let message =
                format!("is not part of a composite, which takes {keys}, each with its own `_files`");
            self.report.fault(&Path::Root.key(key), message);
        }
        Ok(())
    }

    fn bodies_of(&mut self, kind: Kind, whole: &mut Value<'a>) -> Result<Vec<Value<'a>>, Detail> {
        let many = kind.is_list_in_composite();
        Ok(match whole.take(if many { "documents" } else { kind.name() }) {
            Value::Null => Vec::new(),
            body if !many => vec![body],
            Value::List(bodies) => {
                self.allowance.admit_documents(bodies.len())?;
                bodies
            }
            _ => {
                self.report.fault(&DOCUMENTS, "must be a list");
                Vec::new()
            }
        })
    }

    fn inputs_of(&mut self, kind: Kind, inputs: &'a [(Kind, Input)]) -> Result<Vec<&'a Input>, Detail> {
        let mut inputs: Vec<_> =
            inputs.iter().filter(|(of, _)| *of == kind).map(|(_, input)| input).collect();
        if kind.is_list_in_composite() {
            self.allowance.admit_documents(inputs.len())?;
        } else if inputs.len() > 1 {
            self.report.fault(&path_in_composite(kind, 0), "is given more than once");
            inputs.truncate(1);
        }
        Ok(inputs)
    }

    fn require_dossier(&mut self, kind: Kind, count: usize) {
        if kind == Kind::Dossier && count == 0 {
            self.report
                .fault(&path_in_composite(kind, 0), "is required: a composite starts with its dossier");
        }
    }

    fn object(&mut self, parsed: Option<Value<'a>>, path: &Path<'_>) -> Option<Value<'a>> {
        let object = parsed?;
        if !matches!(object, Value::Object(_)) {
            self.report.fault(path, "must be a JSON object");
            return None;
        }
        Some(object)
    }

    fn add(
        &mut self,
        kind: Kind,
        path: Path<'static>,
        parsed: Option<Value<'a>>,
        attached: Option<Bytes>,
    ) -> Result<(), Detail> {
        if attached.is_some() {
            self.allowance.take_file()?;
        }
        let mut body = self.object(parsed, &path).unwrap_or(Value::Null);
        let inline = self.inline_file(kind, body.take(FILES), &path.key(FILES));
        let given = match (inline, attached) {
            (None, None) => None,
            _ if !kind.takes_file() => {
                Some(Err(format!("a {kind} takes no file: send it as a convention or a document")))
            }
            (Some(_), Some(_)) => {
                Some(Err("the file is given twice, in `_files` and beside the JSON".into()))
            }
            (inline, attached) => inline.or(attached.map(Ok)),
        };
        let mut part = Part { kind, path, body, file: None, file_given: given.is_some() };
        match given.map(|bytes| File::recognise(bytes?).map_err(String::from)).transpose() {
            Ok(file) => part.file = file,
            Err(message) => part.file_fault(self.report, message),
        }
        self.parts.push(part);
        Ok(())
    }

    fn inline_file(
        &mut self,
        kind: Kind,
        mut files: Value<'a>,
        path: &Path<'_>,
    ) -> Option<Result<Bytes, String>> {
        let name = kind.name();
        if !files.is_blank() && !matches!(files, Value::Object(_)) {
            return Some(Err(format!("`_files` must be an object, such as {{\"{name}\": \"<base64>\"}}")));
        }
        let own = files.take(name);
        for (key, _) in files.members().iter().filter(|(_, file)| *file != Value::Null) {
            let reason = if kind.takes_file() {
                format!("the one file of a {name} is `_files.{name}`")
            } else {
                format!("a {name} takes no file")
            };
            self.report.fault(&path.key(key), format_args!("would not be sent: {reason}"));
        }
        match own {
            Value::Null => None,
            Value::File(decoded) => Some(*decoded),
            _ => Some(Err("must be a string of base64".into())),
        }
    }
}

fn path_in_composite(kind: Kind, index: usize) -> Path<'static> {
    if kind.is_list_in_composite() {
        Path::Index(&DOCUMENTS, index)
    } else {
        Path::Key(&Path::Root, kind.name())
    }
}
