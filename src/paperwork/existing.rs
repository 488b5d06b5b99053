//! Paperwork for a dossier that the OPCO already holds, which the request names by its `numeroInterne`.

use super::json::Value;
use super::kinds::rules;
use super::parts::Part;
use super::report::{Path, Report};
use crate::job::Kind;

const NUMBER: &str = "numeroInterne";
const MAX_NUMBER_BYTES: usize = 255;

/// The number of the dossier that the request starts from. A composite's dossier that has only this number
/// is taken out of `parts`, since nothing is sent for it.
pub fn take_dossier(parts: &mut Vec<Part<'_>>, report: &mut Report) -> Option<String> {
    let first = parts.first_mut()?;
    if let Some(sent) = rules(first.kind).sent_member {
        refuse_other_members(first, &[NUMBER, sent], report);
        let number = number(first, report)?;
        // It is part of the content, so `7` and `"7"` would otherwise be two terminations.
        first.body.set(NUMBER, Value::Text(number.clone().into()));
        return Some(number);
    }
    let is_named = first.kind == Kind::Dossier
        && !matches!(first.path, Path::Root)
        && first.body.get("cerfa").is_blank()
        && !first.body.get(NUMBER).is_blank();
    if !is_named {
        return None;
    }
    let dossier = parts.remove(0);
    refuse_other_members(&dossier, &[NUMBER], report);
    if parts.is_empty() {
        report.fault(
            &dossier.path,
            "names a dossier that the OPCO holds, and the composite has nothing to send for it",
        );
    }
    let number = number(&dossier, report);
    if number.is_none() {
        report.fault(&dossier.path.key(NUMBER), "must be a string or a number");
    }
    Some(number.unwrap_or_default())
}

fn number(part: &Part<'_>, report: &mut Report) -> Option<String> {
    let number = part.body.get(NUMBER).scalar()?.trim();
    if number.len() > MAX_NUMBER_BYTES {
        report.fault(
            &part.path.key(NUMBER),
            format_args!("is longer than the limit of {MAX_NUMBER_BYTES} bytes"),
        );
    }
    Some(number.to_owned())
}

fn refuse_other_members(part: &Part<'_>, known: &[&str], report: &mut Report) {
    let others =
        part.body.members().iter().filter(|(key, value)| !known.contains(&&**key) && *value != Value::Null);
    for (key, _) in others {
        report
            .fault(&part.path.key(key), format_args!("would not be sent: give only {}", known.join(" and ")));
    }
}
