//! Faults and warnings with their paths. No message quotes a text that the caller sent as a value.

use std::fmt::{self, Display};

use crate::job::Detail;

/// Keeps a refusal small enough to read and to send.
const MAX_LISTED: usize = 200;
const MAX_KEY_CHARS: usize = 64;

/// The path of a field in a request. It is a linked list on the stack, and is formatted only for a
/// fault or a warning.
#[derive(Clone, Copy)]
pub enum Path<'p> {
    Root,
    Key(&'p Path<'p>, &'p str),
    Index(&'p Path<'p>, usize),
}

impl<'p> Path<'p> {
    pub fn key(&'p self, key: &'p str) -> Self {
        Self::Key(self, key)
    }

    pub fn index(&'p self, index: usize) -> Self {
        Self::Index(self, index)
    }
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Key(Self::Root, key) => write!(f, "{key:.MAX_KEY_CHARS$}"),
            Self::Key(parent, key) => write!(f, "{parent}.{key:.MAX_KEY_CHARS$}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

#[derive(Default)]
struct Remarks {
    listed: Vec<Detail>,
    unlisted: usize,
}

impl Remarks {
    fn add(&mut self, path: &Path<'_>, message: impl Display) {
        if self.listed.len() < MAX_LISTED {
            self.listed.push(Detail::new(path.to_string(), message.to_string()));
        } else {
            self.unlisted += 1;
        }
    }

    fn close(mut self) -> Vec<Detail> {
        if self.unlisted > 0 {
            self.listed.push(Detail::new("", format!("and {} more", self.unlisted)));
        }
        self.listed
    }
}

pub struct Report {
    faults: Remarks,
    warnings: Option<Remarks>,
}

impl Report {
    pub fn new(wants_warnings: bool) -> Self {
        Self { faults: Remarks::default(), warnings: wants_warnings.then(Remarks::default) }
    }

    pub fn wants_warnings(&self) -> bool {
        self.warnings.is_some()
    }

    pub fn fault(&mut self, path: &Path<'_>, message: impl Display) {
        self.faults.add(path, message);
    }

    pub fn warn(&mut self, path: &Path<'_>, message: impl Display) {
        if let Some(warnings) = &mut self.warnings {
            warnings.add(path, message);
        }
    }

    /// Adds the faults of another report to this one. Its warnings are dropped.
    pub fn absorb(&mut self, other: Self) {
        let capacity = MAX_LISTED - self.faults.listed.len();
        self.faults.unlisted += other.faults.unlisted + other.faults.listed.len().saturating_sub(capacity);
        self.faults.listed.extend(other.faults.listed.into_iter().take(capacity));
    }

    /// The warnings, or the faults if there is any.
    pub fn finish(self) -> Result<Vec<Detail>, Vec<Detail>> {
        if self.faults.listed.is_empty() {
            Ok(self.warnings.map(Remarks::close).unwrap_or_default())
        } else {
            Err(self.faults.close())
        }
    }
}

/// Lists names for a message, as in "a, b or c".
pub fn in_words(names: impl Iterator<Item = impl Display>, conjunction: &str) -> String {
    match &Vec::from_iter(names.map(|name| name.to_string()))[..] {
        [others @ .., last] if !others.is_empty() => format!("{} {conjunction} {last}", others.join(", ")),
        names => names.concat(),
    }
}
