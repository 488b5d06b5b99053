//! A JSON tree that borrows from the request, and keeps the order of keys and the digits of numbers.

mod parse;
mod write;

use std::borrow::Cow;

use bytes::Bytes;

pub use parse::{Role, parse, parse_plain};

/// The key under which a body holds its file.
pub const FILES: &str = "_files";

/// A key or a string. `Borrowed` promises that nothing in it needs an escape, so it is written
/// without being scanned. Text from anywhere but the parser or a literal must be `Owned`.
pub type Text<'a> = Cow<'a, str>;

pub type Member<'a> = (Text<'a>, Value<'a>);

#[derive(PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Text<'a>),
    List(Vec<Value<'a>>),
    Object(Vec<Member<'a>>),
    /// A string under `_files`, decoded as it was read, or why it could not be.
    File(Box<Result<Bytes, String>>),
}

impl<'a> Value<'a> {
    /// The member of that name. One that is missing reads as `null`.
    pub fn get(&self, key: &str) -> &Self {
        let Self::Object(members) = self else { return &Self::Null };
        members.iter().find(|(name, _)| name == key).map_or(&Self::Null, |(_, value)| value)
    }

    /// Replaces or appends a member of an object.
    pub fn set(&mut self, key: &'static str, value: Self) {
        if let Some(present) = self.get_mut(key) {
            *present = value;
        } else if let Self::Object(members) = self {
            members.push((key.into(), value));
        }
    }

    /// Removes a member. One that is missing reads as `null`.
    pub fn take(&mut self, key: &str) -> Self {
        let Self::Object(members) = self else { return Self::Null };
        members.iter().position(|(name, _)| name == key).map_or(Self::Null, |index| members.remove(index).1)
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// The items of the list under `key`.
    pub fn items_mut(&mut self, key: &str) -> &mut [Self] {
        if let Some(Self::List(items)) = self.get_mut(key) { items } else { &mut [] }
    }

    pub fn members(&self) -> &[Member<'a>] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    /// A string that is not blank, or the digits of a number.
    pub fn scalar(&self) -> Option<&str> {
        match self {
            Self::Text(text) if !self.is_blank() => Some(text),
            Self::Number(digits) => Some(digits),
            _ => None,
        }
    }

    /// Whether the value counts as left out: `null`, whitespace or an empty list.
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Text(text) => text.chars().all(char::is_whitespace),
            Self::List(items) => items.is_empty(),
            Self::Bool(_) | Self::Number(_) | Self::Object(_) | Self::File(_) => false,
        }
    }

    fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Self::Object(members) = self else { return None };
        members.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }
}

/// The members in an order that depends on their keys alone. Stored digests depend on this order.
fn sorted<'m, 'a>(members: &'m [Member<'a>]) -> Vec<&'m Member<'a>> {
    let mut sorted: Vec<_> = members.iter().collect();
    // Comparing lengths first is faster than comparing text.
    sorted.sort_unstable_by(|(a, _), (b, _)| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
    sorted
}
