//! Sums of money in exact decimal, since 0.1 + 0.2 must be 0.3 on an invoice.

use std::fmt;

/// Enough for every digit that a binary float prints for a cent.
const DECIMALS: u32 = 20;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Amount(i128);

impl Amount {
    /// Reads a JSON number. `None` when it is too large or too fine to be held exactly.
    pub fn read(number: &str) -> Option<Self> {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = fraction.trim_end_matches('0');
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let shift = DECIMALS
            .checked_add_signed(exponent.parse().ok()?)?
            .checked_sub(fraction.len().try_into().ok()?)?;
        digits.checked_mul(10_i128.checked_pow(shift)?).map(Self)
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self)
    }

    pub fn minus(self, other: Self) -> Option<Self> {
        self.0.checked_sub(other.0).map(Self)
    }

    /// To the nearest cent, since an OPCO's sums may have passed through binary floats.
    pub fn cents(self) -> i128 {
        let cent = 10_i128.pow(DECIMALS - 2);
        self.0.saturating_add(cent / 2).div_euclid(cent)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, one) = (self.0.unsigned_abs(), 10_u128.pow(DECIMALS));
        let sign = if self.0 < 0 { "-" } else { "" };
        let fraction = format!("{:0width$}", size % one, width = DECIMALS as usize);
        write!(f, "{sign}{}.{:0<2}", size / one, fraction.trim_end_matches('0'))
    }
}
