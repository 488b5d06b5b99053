//! Everything that the commands print passes through here, because an OPCO's message or a file's
//! name could hold terminal escape sequences.

use std::{
    io::{self, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use comfy_table::{ColumnConstraint, Table, Width, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use super::{error::Error, tables};
use crate::{
    proto::{Detail, Job},
    view::JobView,
};

const COLUMN_GAP: u16 = 2;

static STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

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

    /// Reports a change that has no other result.
    pub fn done(self, status: &str, sentence: &str) -> io::Result<()> {
        if self.json { object(None, json!({"status": status})) } else { line(sentence) }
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
    print(&escape_controls(text))
}

/// Prints a `name: value` line for each value that is not empty.
pub fn fields<const N: usize>(fields: [(&str, &str); N]) -> io::Result<()> {
    let mut filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    filled.try_for_each(|(name, value)| line(&format!("{name}: {value}")))
}

/// Prints one line on standard error.
pub fn note(text: &str) -> io::Result<()> {
    write(io::stderr(), &escape_controls(text)).map(drop)
}

/// Prints one line of JSON on standard output.
pub fn object(file: Option<&Path>, object: impl Serialize) -> io::Result<()> {
    let file = file.map(|path| path.display().to_string());
    line(&serde_json::to_string(&WithFile { file, object })?)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
    PagedTable::new(header).print(rows)
}

/// A table that is printed a page at a time. A column widens if a later page needs it, and never narrows.
pub struct PagedTable<const N: usize> {
    /// Taken when the first page is printed.
    header: Option<[String; N]>,
    widths: [u16; N],
}

impl<const N: usize> PagedTable<N> {
    pub fn new(header: [&str; N]) -> Self {
        Self { header: Some(header.map(Into::into)), widths: [0; N] }
    }

    pub fn print(&mut self, rows: impl Iterator<Item = [String; N]>) -> io::Result<()> {
        let mut table = Table::new();
        let rows = self.header.take().into_iter().chain(rows);
        table.load_style(presets::NOTHING).add_rows(rows.map(|row| row.map(|cell| escape_controls(&cell))));
        if table.is_empty() {
            return Ok(());
        }
        let needed = table.column_max_content_widths();
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = needed.saturating_add(COLUMN_GAP).max(*width);
            column
                .set_padding((0, COLUMN_GAP))
                .set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(*width)));
        }
        print(&table.trim_fmt())
    }
}

/// Drawn on standard error, and only when that is a terminal.
pub fn progress_bar(doing: &'static str, total: usize) -> ProgressBar {
    if total == 1 {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("a fixed template");
    ProgressBar::new(total as u64).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

/// Whether standard output has lost its reader, as with `| head`.
pub fn is_closed() -> bool {
    STDOUT_CLOSED.load(Ordering::Relaxed)
}

fn print(text: &str) -> io::Result<()> {
    STDOUT_CLOSED.fetch_or(!write(io::stdout(), text)?, Ordering::Relaxed);
    Ok(())
}

/// Returns whether the stream still has a reader.
fn write(mut stream: impl Write, text: &str) -> io::Result<bool> {
    match writeln!(stream, "{text}") {
        // A closed pipe must not stop a folder half way through being sent.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Keeps text on one line, and escapes control and bidirectional characters. The escapes are JSON's,
/// so a JSON text keeps its value.
fn escape_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => safe.push(' '),
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{61c}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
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
