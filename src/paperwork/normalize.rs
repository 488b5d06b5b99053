//! One spelling for the many ways in which a caller or an OPCO writes a name, a number or a day.
//!
//! The register's identities are built from these, and are stored for years: keep their results stable.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta};

/// One spelling for all the spellings of a number, an e-mail address or a name.
pub fn canonical(text: &str) -> String {
    let compact: String = text.split_whitespace().collect();
    decimal(&compact).unwrap_or_else(|| if text.contains('@') { compact.to_lowercase() } else { fold(text) })
}

fn decimal(text: &str) -> Option<String> {
    let (sign, digits) = text.strip_prefix('-').map_or(("", text), |digits| ("-", digits));
    let (whole, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    Some([sign, whole, if fraction.is_empty() { "" } else { "." }, fraction].concat())
}

/// Letters and digits alone, in lower-case ASCII.
pub fn fold(text: &str) -> String {
    let mut folded = deunicode::deunicode(text);
    folded.retain(|c| c.is_ascii_alphanumeric());
    folded.make_ascii_lowercase();
    folded
}

/// A state, whatever its case and accents. The API's own schema misspells `RUPTURE`.
pub fn plain_state(etat: &str) -> String {
    fold(etat).replace("rutpure", "rupture")
}

/// The 13 characters of a NIR, without its key. None for one that is partly hidden, and for a
/// placeholder, which ends in six 0s or six 9s and which many people share.
pub fn nir(text: &str) -> Option<String> {
    let mut nir = fold(text);
    if !matches!(nir.len(), 13 | 15) || !nir.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a' | b'b')) {
        return None;
    }
    nir.truncate(13);
    (!nir.ends_with("000000") && !nir.ends_with("999999")).then_some(nir)
}

/// A calendar day, which an OPCO may give back in another format or time zone.
#[derive(Clone, Copy, Debug)]
pub struct Day {
    pub written: NaiveDate,
    /// The day that its writer meant. A French midnight written in UTC falls on the day before.
    pub meant: NaiveDate,
    in_utc: NaiveDate,
}

impl Day {
    /// None for text that is no date, and for the year 1, which .NET writes for an unset date.
    pub fn read(text: &str) -> Option<Self> {
        let (date, time) = text.split_at_checked("2026-09-01".len())?;
        if !time.is_empty() && !time.starts_with(['T', ' ']) {
            return None;
        }
        let written = date.parse().or_else(|_| NaiveDate::parse_from_str(date, "%d/%m/%Y")).ok()?;
        let mut day = Self { written, meant: written, in_utc: written };
        if !matches!(time, "" | "T00:00:00Z") {
            // France is at most two hours ahead of UTC.
            let in_france = |utc: NaiveDateTime| (utc + TimeDelta::hours(2)).date();
            match text.parse::<DateTime<FixedOffset>>() {
                Ok(instant) if instant.offset().local_minus_utc() != 0 => {
                    day.in_utc = instant.naive_utc().date()
                }
                Ok(instant) => day.meant = in_france(instant.naive_utc()),
                // A time with no zone may be in UTC.
                Err(_) => day.meant = text.replacen(' ', "T", 1).parse().map_or(written, in_france),
            }
        }
        (written.year() > 1).then_some(day)
    }

    /// Each day that an OPCO may take this for, without repeats.
    pub fn readings(self) -> Vec<NaiveDate> {
        let mut days = vec![self.meant, self.written, self.in_utc];
        days.sort_unstable();
        days.dedup();
        days
    }

    /// Whether an OPCO that was sent this day may give it back as `held`.
    pub fn is(self, held: Self) -> bool {
        self.written == held.written || self.readings().contains(&held.meant)
    }
}
