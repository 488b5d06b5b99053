//! Checks each field of a body against its table in `schema`, and tidies it: a date, an identifier or
//! a choice that can only mean one thing is rewritten in the form that the OPCOs take.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::date::Date;
use super::json::{Member, Text, Value};
use super::kinds::rules;
use super::parts::Part;
use super::report::{Path, Report};
use super::schema::{Choice, Field, Need, Shape, Supply};

pub fn tidy(part: &mut Part<'_>, supply: Supply, report: &mut Report) {
    if let Value::Object(members) = &mut part.body {
        Checker { supply, report }.section(members, rules(part.kind).fields, &part.path);
    }
}

struct Checker<'r> {
    supply: Supply,
    report: &'r mut Report,
}

impl Checker<'_> {
    fn section(&mut self, members: &mut [Member<'_>], fields: &[Field], path: &Path<'_>) {
        // One bit for each field of the table.
        let mut given = 0_u64;
        for (key, value) in members {
            let path = path.key(key);
            let Some(index) = fields.iter().position(|field| field.name == key) else {
                self.unknown(key, fields, &path);
                continue;
            };
            let field = &fields[index];
            if !value.is_blank() {
                given |= 1 << index;
                self.value(value, field, &path);
            } else if field.need == Need::Optional && *value == Value::Null {
                self.report.warn(&path, "should be left out rather than null");
            } else if matches!(field.need, Need::Optional | Need::Nullable)
                && *value != Value::Null
                && !matches!(field.shape, Shape::Text(_))
            {
                self.report.warn(&path, "should be left out rather than empty");
            }
        }
        for (index, field) in fields.iter().enumerate() {
            if given & (1 << index) == 0 {
                self.missing(field, &path.key(field.name));
            }
        }
    }

    fn unknown(&mut self, key: &str, fields: &[Field], path: &Path<'_>) {
        match fields.iter().find(|field| field.name.eq_ignore_ascii_case(key)) {
            Some(field) => {
                self.report.warn(path, format_args!("is not a known field, but `{}` is", field.name))
            }
            None => self.report.warn(path, "is not a known field: it is sent as it is, and may be refused"),
        }
    }

    fn missing(&mut self, field: &Field, path: &Path<'_>) {
        if field.supplied_by.is_some_and(|needed| needed <= self.supply) {
            return;
        }
        match field.need {
            Need::Required => self.report.fault(path, "is required, and is missing or empty"),
            Need::Expected => {
                self.report.warn(path, "is missing or empty, and the OPCO is likely to require it")
            }
            Need::Optional | Need::Nullable => {}
        }
    }

    fn value(&mut self, value: &mut Value<'_>, field: &Field, path: &Path<'_>) {
        match (&field.shape, value) {
            // Nothing is known of its fields, so none is worth a warning.
            (Shape::Section([]), Value::Object(_)) => {}
            (Shape::Section(fields), Value::Object(members)) => self.section(members, fields, path),
            (Shape::List(fields), Value::List(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    match item {
                        Value::Object(members) => self.section(members, fields, &path.index(index)),
                        _ => self.mistyped(field, &path.index(index), "an object"),
                    }
                }
            }
            (Shape::Date, Value::Text(text)) => self.date(text, path),
            (Shape::Date, Value::Number(_)) => {
                self.report.fault(path, "must be a date in quotes, not a number")
            }
            (Shape::Choice(choice), Value::Text(text)) => self.choice(text, choice, path),
            (Shape::Id(identifier), Value::Text(text)) => {
                if let Some(tidied) = identifier.tidied(text) {
                    *text = tidied.into();
                }
                if self.report.wants_warnings()
                    && let Some(warning) = identifier.warning(text)
                {
                    self.report.warn(path, warning);
                }
            }
            (Shape::Text(limit), Value::Text(text)) => {
                if text.len() > *limit && text.chars().count() > *limit {
                    self.report.warn(path, format_args!("should be at most {limit} characters long"));
                }
            }
            (Shape::Whole(ranges), Value::Number(digits)) => self.whole(digits, ranges, path),
            // A server that reads the comma as a thousands separator would pay a hundred times the sum.
            (Shape::Number, Value::Text(text)) if text.contains(',') => {
                self.report.fault(path, "must be a number without quotes, with a dot before its decimals");
            }
            (Shape::Number | Shape::Reference, Value::Number(_))
            | (Shape::Reference, Value::Text(_))
            | (Shape::Flag, Value::Bool(_)) => {}
            (shape, _) => self.mistyped(field, path, type_name(shape)),
        }
    }

    fn mistyped(&mut self, field: &Field, path: &Path<'_>, wanted: &str) {
        self.fault_or_warn(field.need == Need::Required, path, wanted);
    }

    fn fault_or_warn(&mut self, surely_wrong: bool, path: &Path<'_>, wanted: impl Display) {
        if surely_wrong {
            self.report.fault(path, format_args!("must be {wanted}"));
        } else {
            self.report.warn(path, format_args!("should be {wanted}"));
        }
    }

    fn date(&mut self, text: &mut Text<'_>, path: &Path<'_>) {
        match Date::read(text).map(|date| date.completed()) {
            Ok(Some(date_time)) => *text = date_time.into(),
            Ok(None) if self.report.wants_warnings() && text.contains(char::is_whitespace) => {
                self.report.warn(path, "should have a T between its date and its time, and no space");
            }
            Ok(None) => {}
            Err(message) => self.report.fault(path, message),
        }
    }

    fn choice(&mut self, text: &mut Text<'_>, choice: &Choice, path: &Path<'_>) {
        match choice.name_for(text) {
            Some(name) => *text = name.into(),
            None => {
                self.fault_or_warn(choice.closed, path, format_args!("one of {}", choice.names.join(", ")))
            }
        }
    }

    fn whole(&mut self, digits: &str, ranges: &[RangeInclusive<u32>], path: &Path<'_>) {
        let allowed = |number: u32| ranges.iter().any(|range| range.contains(&number));
        if !self.report.wants_warnings() || digits.parse().is_ok_and(allowed) {
            return;
        }
        let spell = |range: &RangeInclusive<u32>| match (*range.start(), *range.end()) {
            (low, u32::MAX) => format!("{low} or more"),
            (low, high) if low == high => low.to_string(),
            (low, high) => format!("{low} to {high}"),
        };
        let ranges: Vec<_> = ranges.iter().map(spell).collect();
        self.report.warn(path, format_args!("should be a whole number: {}", ranges.join(", ")));
    }
}

fn type_name(shape: &Shape) -> &'static str {
    match shape {
        Shape::Text(_) | Shape::Id(_) | Shape::Choice(_) => "a string, in quotes",
        Shape::Reference => "a string or a number",
        Shape::Flag => "true or false, without quotes",
        Shape::Number => "a number, without quotes",
        Shape::Whole(_) => "a whole number, without quotes",
        Shape::Date => "a date, in quotes",
        Shape::Section(_) => "an object",
        Shape::List(_) => "a list",
    }
}
