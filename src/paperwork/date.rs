//! Reads dates in the formats that people type. No time zone is applied, so the day never shifts.

use chrono::NaiveDate;

const UNREADABLE: &str = "is not a date: write 2026-09-01, 01/09/2026 (day first) or 2026-09-01T00:00:00Z";

pub struct Date {
    /// The day as written, whatever the UTC offset.
    pub day: NaiveDate,
    has_time: bool,
}

impl Date {
    pub fn read(text: &str) -> Result<Self, &'static str> {
        let text = text.trim().as_bytes();
        let (date, time) =
            text.split_at(text.iter().position(|byte| b"Tt ".contains(byte)).unwrap_or(text.len()));
        let separator = *date.iter().find(|byte| b"-/.".contains(byte)).ok_or(UNREADABLE)?;
        let mut fields = date.split(|byte| *byte == separator);
        let (Some(first), Some(month), Some(last), None) =
            (fields.next(), fields.next(), fields.next(), fields.next())
        else {
            return Err(UNREADABLE);
        };
        let (year, day) = if first.len() == 4 { (first, last) } else { (last, first) };
        let (Some(y), Some(m), Some(d)) = (number(year, 4), number(month, 2), number(day, 2)) else {
            return Err(UNREADABLE);
        };
        if year.len() < 4 {
            return Err("needs a year of four digits");
        }
        let day = NaiveDate::from_ymd_opt(y.into(), m.into(), d.into())
            .ok_or("is not a day of the calendar: write year-month-day or day/month/year")?;
        let is_iso = first.len() == 4 && date.len() == 10 && separator == b'-';
        match time {
            [] => Ok(Self { day, has_time: false }),
            [_, time @ ..] if is_iso && is_time(time) => Ok(Self { day, has_time: true }),
            _ => Err(UNREADABLE),
        }
    }

    /// The date-time to send for a date without a time. Midnight UTC is the same day in mainland France.
    pub fn completed(&self) -> Option<String> {
        (!self.has_time).then(|| format!("{}T00:00:00Z", self.day))
    }
}

fn number(digits: &[u8], max_digits: usize) -> Option<u16> {
    let readable = (1..=max_digits).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    readable.then(|| digits.iter().fold(0, |number, digit| number * 10 + u16::from(digit - b'0')))
}

/// `HH:MM`, then optional seconds, fraction and offset. The OPCOs' own examples write `+0000`.
fn is_time(time: &[u8]) -> bool {
    let below = |digits: [u8; 2], limit: u16| number(&digits, 2).is_some_and(|number| number < limit);
    let (clock, offset) =
        time.split_at(time.iter().position(|byte| b"Zz+-".contains(byte)).unwrap_or(time.len()));
    let [h1, h2, b':', m1, m2, ref seconds @ ..] = *clock else { return false };
    let seconds_fit = match *seconds {
        [] => true,
        [b':', s1, s2] => below([s1, s2], 61),
        [b':', s1, s2, b'.', ref fraction @ ..] => {
            below([s1, s2], 61) && !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    };
    let offset_fits = match *offset {
        [] | [b'Z' | b'z'] => true,
        [b'+' | b'-', h1, h2] => below([h1, h2], 24),
        [b'+' | b'-', h1, h2, m1, m2] | [b'+' | b'-', h1, h2, b':', m1, m2] => {
            below([h1, h2], 24) && below([m1, m2], 60)
        }
        _ => false,
    };
    below([h1, h2], 24) && below([m1, m2], 60) && seconds_fit && offset_fits
}
