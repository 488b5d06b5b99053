//! Everything that the commands print passes through here, because an OPCO's message or a file's
//! name could hold terminal escape sequences.

use std::{
    io::{self, Write},
    path::Path,
};

use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::json;

use super::{error::Error, tables};
use crate::{
    proto::{Detail, Job},
    view::JobView,
};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// A JSON object with an extra first field: the name of the file that it is about.
#[derive(Serialize)]
struct WithFile<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(flatten)]
    object: T,
}

impl Output {
    pub fn job(self, job: Job) -> io::Result<()> {
        if self.json { object(None, JobView::from(job)) } else { tables::job(&job) }
    }

    pub fn error(self, file: Option<&Path>, error: &Error) -> io::Result<()> {
        if self.json {
            return object(file, json!({"error": error.view()}));
        }
        let file = file.map(|path| format!("{}: ", path.display())).unwrap_or_default();
        note(&format!("error: {file}{} ({})", error.message, error.code))?;
        match &error.details[..] {
            [only] if error.message.ends_with(&only.message) => Ok(()),
            details => details.iter().try_for_each(|detail| note(&remark(detail))),
        }
    }
}

pub fn remark(detail: &Detail) -> String {
    let separator = if detail.path.is_empty() { "" } else { ": " };
    format!("  {}{separator}{}", detail.path, detail.message)
}

/// Prints one line of the command's result, on standard output.
pub fn line(text: &str) -> io::Result<()> {
    write(io::stdout(), &escape_controls(text))
}

/// Prints one line on standard error.
pub fn note(text: &str) -> io::Result<()> {
    write(io::stderr(), &escape_controls(text))
}

/// Prints one line of JSON on standard output.
pub fn object(file: Option<&Path>, object: impl Serialize) -> io::Result<()> {
    let file = file.map(|path| path.display().to_string());
    line(&serde_json::to_string(&WithFile { file, object })?)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| escape_controls(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    write(io::stdout(), &table.trim_fmt())
}

fn write(mut stream: impl Write, text: &str) -> io::Result<()> {
    match writeln!(stream, "{text}") {
        // A closed pipe, as with `| head`, must not stop a folder half way through being sent.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Keeps text on one line, and escapes control and bidirectional characters. The escapes are JSON's,
/// so a JSON text keeps its value.
fn escape_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => safe.push(' '),
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => safe.push(character),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(escape_controls("Zoé\x1b[2J\r\n\u{9b}\u{202e}"), r"Zoé\u001b[2J  \u009b\u202e");
    }

    #[test]
    fn json_keeps_its_value_on_one_line() {
        let text = "{\n\t\"nom\": \"Zoé\\n\u{9b}\u{202e}\"\r\n}";
        let value = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(value(&escape_controls(text)), value(text));
        assert!(!escape_controls(text).contains(char::is_control));
    }
}
