//! Identifiers: their forms, their checksums, and the ways in which people space them out.

/// La Poste has too many establishments for the Luhn checksum, so its SIRETs follow another rule.
const LA_POSTE_SIREN: &[u8] = b"356000000";
const NIR_LENGTH: usize = 13;

#[derive(Clone, Copy)]
pub enum Identifier {
    Siret,
    Nir,
    Iban,
    Phone,
    Email,
    Uai,
    PostCode,
    Department,
    Deca,
}

impl Identifier {
    /// The text without separators. `None` leaves the text as sent: it is already in that form, or
    /// would still be malformed.
    pub fn tidied(self, text: &str) -> Option<String> {
        if !matches!(self, Self::Siret | Self::Nir | Self::Iban | Self::Phone)
            || self.has_form(text.as_bytes())
        {
            return None;
        }
        let is_separator = |c: &char| c.is_whitespace() || matches!(c, '.' | '-');
        let mut compact: String = text.chars().filter(|c| !is_separator(c)).collect();
        compact.make_ascii_uppercase();
        // A NIR's two-digit check key is dropped only if it matches, or a typing mistake would be hidden.
        if matches!(self, Self::Nir) && nir_key_matches(compact.as_bytes()) == Some(true) {
            compact.truncate(NIR_LENGTH);
            return Some(compact);
        }
        let keyed_nir = matches!(self, Self::Nir) && nir_key_matches(compact.as_bytes()).is_some();
        (keyed_nir || self.has_form(compact.as_bytes())).then_some(compact)
    }

    /// Why an OPCO is likely to refuse this tidied text.
    pub fn warning(self, text: &str) -> Option<&'static str> {
        let bytes = text.as_bytes();
        match self {
            Self::Nir if nir_key_matches(bytes) == Some(false) => {
                Some("does not match its two-digit key: check it for a typing mistake")
            }
            Self::Phone => (!(10..=13).contains(&text.chars().count())).then_some(self.form()),
            _ if !self.has_form(bytes) => Some(self.form()),
            Self::Siret if !siret_adds_up(bytes) => {
                Some("fails the SIRET checksum: check it for a typing mistake")
            }
            Self::Iban if !iban_adds_up(bytes) => {
                Some("fails the IBAN checksum: check it for a typing mistake")
            }
            _ => None,
        }
    }

    fn has_form(self, text: &[u8]) -> bool {
        match self {
            Self::Siret => text.len() == 14 && digits(text),
            // The digits for sex, month and place are not checked: provisional numbers and births
            // abroad break the usual rules.
            Self::Nir => text.len() == NIR_LENGTH && digits_or_corsica(text, 6),
            Self::Iban => {
                (15..=34).contains(&text.len())
                    && text[..2].iter().all(u8::is_ascii_uppercase)
                    && digits(&text[2..4])
                    && text.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
            }
            Self::Phone => text.len() >= 6 && digits(text.strip_prefix(b"+").unwrap_or(text)),
            Self::Email => {
                let mut sides = text.split(|byte| *byte == b'@');
                text.len() <= 200
                    && !text.iter().any(u8::is_ascii_whitespace)
                    && sides.clone().count() == 2
                    && sides.all(|side| !side.is_empty())
            }
            Self::Uai => text.len() == 8 && digits(&text[..7]) && text[7].is_ascii_alphabetic(),
            Self::PostCode => text.len() == 5 && digits(text),
            Self::Department => {
                (1..=3).contains(&text.len())
                    && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'A' | b'B'))
            }
            Self::Deca => text.len() == 15 && digits_or_corsica(text, 2),
        }
    }

    fn form(self) -> &'static str {
        match self {
            Self::Siret => "should be a SIRET of 14 digits",
            Self::Nir => "should be a NIR of 13 characters, or 15 with its key",
            Self::Iban => "should be an IBAN: two letters, two digits, then the account",
            Self::Phone => "should be a phone number of 10 to 13 characters",
            Self::Email => "should be an e-mail address of at most 200 characters",
            Self::Uai => "should be a UAI: 7 digits and a letter",
            Self::PostCode => "should be a post code of 5 digits",
            Self::Department => "should be the number of a department, such as 44, 2A or 971",
            Self::Deca => "should be a DECA number of 15 characters",
        }
    }
}

fn digits(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_digit)
}

/// Whether the text is all digits, apart from the letter of the Corsican departments 2A and 2B.
fn digits_or_corsica(text: &[u8], letter_at: usize) -> bool {
    let is_letter = |index: usize, byte: u8| index == letter_at && matches!(byte, b'A' | b'B');
    text.iter().enumerate().all(|(index, &byte)| byte.is_ascii_digit() || is_letter(index, byte))
}

/// `None` unless the text is a NIR followed by two digits.
fn nir_key_matches(text: &[u8]) -> Option<bool> {
    if text.len() != NIR_LENGTH + 2 || !digits_or_corsica(text, 6) {
        return None;
    }
    let value = |digits: &[u8]| {
        digits.iter().fold(0, |sum, &byte| sum * 10 + i64::from(char::from(byte).to_digit(10).unwrap_or(0)))
    };
    // 2A counts as 19 and 2B as 18; `value` has read both as 20.
    let corsica = match text[6] {
        b'A' => 1_000_000,
        b'B' => 2_000_000,
        _ => 0,
    };
    let (nir, key) = text.split_at(NIR_LENGTH);
    Some(97 - (value(nir) - corsica).rem_euclid(97) == value(key))
}

fn siret_adds_up(siret: &[u8]) -> bool {
    let digits = || siret.iter().map(|byte| u32::from(byte - b'0'));
    let doubled = |digit: u32| digit * 2 / 10 + digit * 2 % 10;
    let luhn: u32 =
        digits().enumerate().map(|(at, digit)| if at % 2 == 0 { doubled(digit) } else { digit }).sum();
    luhn.is_multiple_of(10) || (siret.starts_with(LA_POSTE_SIREN) && digits().sum::<u32>().is_multiple_of(5))
}

fn iban_adds_up(iban: &[u8]) -> bool {
    let (head, account) = iban.split_at(4);
    let values = account.iter().chain(head).filter_map(|&byte| char::from(byte).to_digit(36));
    values.fold(0, |rest, value| (rest * if value < 10 { 10 } else { 100 } + value) % 97) == 1
}
