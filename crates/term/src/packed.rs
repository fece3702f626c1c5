//! The stored form of a number, which lets a scan of numbers read no text.
//!
//! The top three bits of `form` say how to read `digits`, and the low five are a count:
//!
//! | `form`   | Datatype      | `digits`                   | Count                          |
//! |----------|---------------|----------------------------|--------------------------------|
//! | 0        | `xsd:integer` | the value                  |                                |
//! | 32 + n   | `xsd:decimal` | the digits without a point | digits after the point, 0..=18 |
//! | 64 + n   | `xsd:double`  | likewise, at most 15       | digits after the point, 0..=22 |
//! | 96 + n   | `xsd:double`  | the IEEE 754 bits          | zeros that end the fraction    |
//!
//! These values are written to disk: add forms, and never change one.

use crate::notation::{Plain, padding_over};

pub(crate) const INTEGER: u8 = 0;
pub(crate) const DECIMAL: u8 = 32;
pub(crate) const DOUBLE_DIGITS: u8 = 64;
pub(crate) const DOUBLE_BITS: u8 = 96;

/// With more digits before its point, a decimal might not fit in an id.
const DECIMAL_WHOLE_DIGITS_MAX: usize = 17;
const DECIMAL_SCALE_MAX: usize = 18;
/// Up to 15 digits survive a trip through a double, and powers of ten up to 10^22 are exact doubles.
const DOUBLE_DIGITS_LIMIT: u64 = 10_u64.pow(15);
const DOUBLE_SCALE_MAX: usize = 22;

/// A number in plain notation, as a pair that gives back the exact term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packed {
    /// The number's digits, or its bits.
    pub digits: i64,
    /// The datatype, and how to read `digits`.
    pub form: u8,
}

impl Packed {
    /// Packs the term with this spelling, if the pair alone gives it back.
    #[inline]
    pub fn of(spelling: &str) -> Option<Self> {
        match spelling.strip_prefix('"') {
            Some(quoted) => Self::of_quoted(quoted),
            None => match Plain::parse(spelling)? {
                plain if plain.fraction.is_empty() => Some(Self { digits: plain.digits()?, form: INTEGER }),
                plain => Self::decimal(plain),
            },
        }
    }

    fn of_quoted(quoted: &str) -> Option<Self> {
        if let Some(lexical) = quoted.strip_suffix("\"^^<http://www.w3.org/2001/XMLSchema#double>") {
            return Self::double(lexical);
        }
        Self::decimal(Plain::parse(quoted.strip_suffix("\"^^<http://www.w3.org/2001/XMLSchema#decimal>")?)?)
    }

    #[inline]
    fn decimal(plain: Plain<'_>) -> Option<Self> {
        let scale = plain.fraction.len();
        if plain.whole.len() > DECIMAL_WHOLE_DIGITS_MAX || scale > DECIMAL_SCALE_MAX {
            return None;
        }
        Some(Self { digits: plain.digits()?, form: DECIMAL + scale as u8 })
    }

    fn double(lexical: &str) -> Option<Self> {
        let plain = Plain::parse(lexical)?;
        let scale = plain.fraction.len();
        if let Some(digits) = plain.digits()
            && digits.unsigned_abs() < DOUBLE_DIGITS_LIMIT
            && scale <= DOUBLE_SCALE_MAX
        {
            return Some(Self { digits, form: DOUBLE_DIGITS + scale as u8 });
        }
        let value: f64 = lexical.parse().ok()?;
        Some(Self {
            digits: value.to_bits().cast_signed(),
            form: DOUBLE_BITS + padding_over(value, lexical)?,
        })
    }
}
