//! The known fields of each body, as tables. A field that is in no table is sent to the OPCO unchanged.

#![expect(clippy::single_range_in_vec_init, reason = "`Shape::Whole` takes a list of ranges")]

mod cerfa;
mod papers;

use std::ops::RangeInclusive;

pub use cerfa::DOSSIER;
pub use papers::*;

use super::identifier::Identifier;

pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub need: Need,
    /// The caller may leave the field out when the rest of the request supplies at least this.
    pub supplied_by: Option<Supply>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Leaving it out, or giving another type, is a fault.
    Required,
    /// Leaving it out earns a warning.
    Expected,
    /// May be left out, but `null` earns a warning.
    Optional,
    Nullable,
}

/// What a part need not say itself, because the rest of its request supplies it. Each level includes
/// those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Supply {
    Nothing,
    /// In a composite: the numbers that earlier steps get from the OPCO.
    Numbers,
    /// Where dossier and convention go in one call: all that the cerfa says.
    Cerfa,
}

pub enum Shape {
    /// A string of at most so many characters.
    Text(usize),
    /// An identifier, as a string or a JSON number.
    Reference,
    Flag,
    Number,
    /// A whole number in one of these ranges.
    Whole(&'static [RangeInclusive<u32>]),
    Date,
    Id(Identifier),
    Choice(Choice),
    Section(&'static [Field]),
    /// A list of sections.
    List(&'static [Field]),
}

pub struct Choice {
    pub names: &'static [&'static str],
    /// Other spellings, in lower case, each with the name that it means.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Whether the names are known to be the only ones, so that any other is a fault.
    pub closed: bool,
}

impl Choice {
    pub fn name_for(&self, text: &str) -> Option<&'static str> {
        let text = text.trim();
        self.names.iter().copied().find(|name| name.eq_ignore_ascii_case(text)).or_else(|| {
            let text = text.to_lowercase();
            self.aliases.iter().find(|(alias, _)| *alias == text).map(|(_, name)| *name)
        })
    }
}

const TEXT: Shape = Shape::Text(usize::MAX);
const COUNT: Shape = Shape::Whole(&[0..=u32::MAX]);
const SIRET: Shape = Shape::Id(Identifier::Siret);
const UAI: Shape = Shape::Id(Identifier::Uai);

const fn one_of(names: &'static [&'static str]) -> Shape {
    Shape::Choice(Choice { names, aliases: &[], closed: false })
}

const fn required(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, need: Need::Required, supplied_by: None }
}

const fn expected(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, need: Need::Expected, supplied_by: None }
}

const fn optional(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, need: Need::Optional, supplied_by: None }
}

const fn nullable(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, need: Need::Nullable, supplied_by: None }
}

impl Field {
    const fn unless(mut self, supply: Supply) -> Self {
        self.supplied_by = Some(supply);
        self
    }
}
