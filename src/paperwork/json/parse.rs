//! Builds the tree in one pass, within the request's limits, and decodes files as it meets them.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, Peek};

use super::{FILES, Member, Text, Value, sorted};
use crate::job::Detail;
use crate::paperwork::limits::{Allowance, Limits};
use crate::paperwork::report::{Path, Report};
use crate::paperwork::{encoding, file};

/// A tree can take tens of times the memory of its text. So when a text might be over the size limit,
/// the parser stops building after this many bytes, measures the rest, and parses again if it fits.
const MEASURE_FIRST_ABOVE: usize = 64 << 10;

/// Up to this many keys, comparing every pair is faster than sorting.
const FEW_KEYS: usize = 32;

/// Where a value sits in a request. It tells the parser which strings are base64 files.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Composite,
    Documents,
    Body,
    Files,
    File,
    Plain,
}

impl Role {
    fn of_member(self, key: &str) -> Self {
        match self {
            Self::Composite | Self::Body if key == FILES => Self::Files,
            Self::Composite if key == "documents" => Self::Documents,
            Self::Composite => Self::Body,
            Self::Files => Self::File,
            Self::Documents | Self::Body | Self::File | Self::Plain => Self::Plain,
        }
    }
}

/// Gives `None`, with a fault in the report, for a text that is not JSON, and `Err` past a size limit.
pub fn parse<'a>(
    text: &'a str,
    role: Role,
    path: &Path<'_>,
    allowance: &mut Allowance,
    report: &mut Report,
) -> Result<Option<Value<'a>>, Detail> {
    let text = text.strip_prefix('\u{FEFF}').unwrap_or(text);
    let might_overrun = text.len() > allowance.json_bytes_left();
    let mut parser =
        Parser::new(text, *allowance, if might_overrun { MEASURE_FIRST_ABOVE } else { usize::MAX });
    let mut outcome = parser.whole(role, path);
    if outcome.is_ok() && !parser.building {
        parser = Parser::new(text, *allowance, usize::MAX);
        outcome = parser.whole(role, path);
    }
    *allowance = parser.allowance;
    report.absorb(parser.faults);
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Unreadable) => Ok(None),
        Err(Stop::TooLarge(detail)) => Err(*detail),
    }
}

/// For JSON that is not a request: a stored body, or an OPCO's reply.
pub fn parse_plain(text: &str) -> Option<Value<'_>> {
    let limits = Limits { json_bytes: usize::MAX, json_depth: Limits::MAX_JSON_DEPTH, files: 0 };
    parse(text, Role::Plain, &Path::Root, &mut Allowance::new(limits), &mut Report::new(false)).ok()?
}

enum Stop {
    /// The reason is in `Parser::faults`.
    Unreadable,
    TooLarge(Box<Detail>),
}

impl From<Detail> for Stop {
    fn from(detail: Detail) -> Self {
        Self::TooLarge(Box::new(detail))
    }
}

struct Parser<'a> {
    text: &'a str,
    jiter: Jiter<'a>,
    allowance: Allowance,
    faults: Report,
    depth: usize,
    /// The length of the base64 read so far, which does not count towards `json_bytes`.
    file_bytes: usize,
    build_up_to: usize,
    /// When false, values are measured and dropped.
    building: bool,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, allowance: Allowance, build_up_to: usize) -> Self {
        let (jiter, faults) = (Jiter::new(text.as_bytes()), Report::new(false));
        Self { text, jiter, allowance, faults, depth: 0, file_bytes: 0, build_up_to, building: true }
    }

    fn whole(&mut self, role: Role, path: &Path<'_>) -> Result<Value<'a>, Stop> {
        if self.text.trim_ascii_start().is_empty() {
            self.faults.fault(path, "the JSON is empty");
            return Err(Stop::Unreadable);
        }
        let peek = self.jiter.peek().map_err(|error| self.broken(error, path))?;
        let value = self.value(peek, role, path)?;
        self.jiter.finish().map_err(|error| self.broken(error, path))?;
        self.allowance.take_json(self.text.len() - self.file_bytes)?;
        Ok(value)
    }

    #[inline]
    fn value(&mut self, peek: Peek, role: Role, path: &Path<'_>) -> Result<Value<'a>, Stop> {
        let start = self.jiter.current_index();
        let scalar = match peek {
            Peek::Object | Peek::Array => return self.container(peek, role, path),
            Peek::String if role == Role::File => return self.file(path),
            Peek::String => self.string().map(Value::Text),
            Peek::Null => self.jiter.known_null().map(|()| Value::Null),
            Peek::True | Peek::False => self.jiter.known_bool(peek).map(Value::Bool),
            _ => {
                let text = self.text;
                self.jiter
                    .known_number_bytes(peek)
                    .map(|digits| Value::Number(&text[start..][..digits.len()]))
            }
        };
        scalar.map_err(|error| self.broken(error, path))
    }

    fn container(&mut self, peek: Peek, role: Role, path: &Path<'_>) -> Result<Value<'a>, Stop> {
        let limit = self.allowance.depth();
        if self.depth == limit {
            let position = encoding::position(self.text.as_bytes(), self.jiter.current_index());
            self.faults
                .fault(path, format_args!("is past the limit of {limit} levels (json_depth), at {position}"));
            return Err(Stop::Unreadable);
        }
        self.depth += 1;
        let container = if peek == Peek::Object { self.object(role, path) } else { self.list(role, path) };
        self.depth -= 1;
        container
    }

    fn list(&mut self, role: Role, path: &Path<'_>) -> Result<Value<'a>, Stop> {
        let item_role = if role == Role::Documents { Role::Body } else { Role::Plain };
        let (mut items, mut index) = (Vec::new(), 0);
        let mut next = self.jiter.known_array();
        while let Some(peek) = next.map_err(|error| self.broken(error, path))? {
            let item = self.value(peek, item_role, &path.index(index))?;
            if self.keeps()? {
                items.push(item);
            }
            index += 1;
            next = self.jiter.array_step();
        }
        Ok(Value::List(items))
    }

    fn object(&mut self, role: Role, path: &Path<'_>) -> Result<Value<'a>, Stop> {
        let (text, mut members) = (self.text, Vec::new());
        let mut next = self.jiter.known_object().map(|key| key.map(|key| borrow(text, key)));
        while let Some(key) = next.map_err(|error| self.broken(error, path))? {
            let path = path.key(&key);
            let peek = self.jiter.peek().map_err(|error| self.broken(error, &path))?;
            let value = self.value(peek, role.of_member(&key), &path)?;
            if self.keeps()? {
                members.push((key, value));
            }
            next = self.jiter.next_key().map(|key| key.map(|key| borrow(text, key)));
        }
        self.refuse_repeated_keys(&members, path);
        Ok(Value::Object(members))
    }

    fn string(&mut self) -> Result<Text<'a>, JiterError> {
        let text = self.text;
        self.jiter.known_str().map(|string| borrow(text, string))
    }

    fn file(&mut self, path: &Path<'_>) -> Result<Value<'a>, Stop> {
        self.allowance.take_file()?;
        let (start, building) = (self.jiter.current_index(), self.building);
        let read = self.jiter.known_str().map(|base64| building.then(|| file::decode(base64)));
        let decoded = read.map_err(|error| self.broken(error, path))?;
        self.file_bytes += self.jiter.current_index() - start;
        Ok(decoded.map_or(Value::Null, |decoded| Value::File(Box::new(decoded))))
    }

    /// Whether the value just read goes into the tree. Fails once the size limit is passed.
    #[inline]
    fn keeps(&mut self) -> Result<bool, Stop> {
        let json_bytes = self.jiter.current_index() - self.file_bytes;
        if json_bytes > self.allowance.json_bytes_left() {
            self.allowance.take_json(json_bytes)?;
        }
        self.building = json_bytes <= self.build_up_to;
        Ok(self.building)
    }

    fn refuse_repeated_keys(&mut self, members: &[Member<'a>], path: &Path<'_>) {
        let seen_before = |index: usize| members[..index].iter().any(|(key, _)| *key == members[index].0);
        if members.len() <= FEW_KEYS && !(1..members.len()).any(seen_before) {
            return;
        }
        for same in sorted(members).chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() > 1) {
            self.faults.fault(&path.key(&same[0].0), "is given more than once");
        }
    }

    #[cold]
    fn broken(&mut self, error: JiterError, path: &Path<'_>) -> Stop {
        let position = encoding::position(self.text.as_bytes(), error.index);
        let cause = match error.error_type {
            _ if self.text.as_bytes().get(error.index) == Some(&0) => "a NUL byte, as in UTF-16 text".into(),
            JiterErrorType::JsonError(cause) => cause.to_string(),
            JiterErrorType::WrongType { .. } => "expected value".into(),
        };
        self.faults.fault(path, format_args!("is not valid JSON at {position}: {cause}"));
        Stop::Unreadable
    }
}

/// For a string without escapes, jiter returns a slice of `text`, but with a lifetime that ends at its
/// next call. Slicing `text` at the same address gives the longer lifetime without a copy.
#[inline]
fn borrow<'a>(text: &'a str, string: &str) -> Text<'a> {
    let start = string.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    match text.get(start..start.wrapping_add(string.len())) {
        Some(same) => Cow::Borrowed(same),
        None => Cow::Owned(string.to_owned()),
    }
}
