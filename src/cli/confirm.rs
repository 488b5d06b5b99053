//! Asks before a command that cannot be undone.

use std::io::{self, IsTerminal};

use super::{
    args::Consent,
    error::{Error, Result},
    output::note,
};

impl Consent {
    /// `effect` is a sentence that says what will be lost.
    pub(super) fn obtain(self, effect: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Error::usage(format!("{effect} Add --yes to go on.")));
        }
        note(&format!("{effect} Type yes to go on."))?;
        match io::stdin().lines().next() {
            Some(Ok(answer)) if answer.trim().eq_ignore_ascii_case("yes") => Ok(()),
            _ => Err(Error::usage("not confirmed, so nothing was removed")),
        }
    }
}
