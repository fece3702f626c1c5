//! From a spelling or a stored pair to an id, and from an inline id back to its spelling.

use std::fmt::{Display, Write};

use bifrons_time::{format_duration, parse_duration};
use oxsdatatypes::{Double, Float};

use crate::datatype::{Numeric, XSD};
use crate::decimal::{self, PLACES, STEP};
use crate::notation::{PADDING_MAX, Plain, padding_over};
use crate::spelling::Spelled;
use crate::term::tag;
use crate::{Number, Packed, Term, instant, packed};

/// The powers of ten that are exact as doubles.
const POWERS_OF_TEN: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
    1e19, 1e20, 1e21, 1e22,
];

impl Term {
    /// The id of the term with this [spelling](crate::spelling).
    #[inline]
    pub fn of(spelling: &str) -> Self {
        match spelling.as_bytes() {
            [b'<', ..] => Self::hashed(tag::IRI, spelling),
            [b'_', ..] => Self::hashed(tag::BLANK, spelling),
            [b'"', .., b'"'] => Self::hashed(tag::STRING, spelling),
            [b'"', .., last] if *last != b'>' => Self::hashed(tag::TAGGED, spelling),
            _ => Packed::of(spelling)
                .map(Self::from_packed)
                .or_else(|| Self::of_xsd(spelling))
                .unwrap_or_else(|| Self::hashed(tag::OTHER, spelling)),
        }
    }

    /// The id of a typed literal, if it can carry the value.
    fn of_xsd(spelling: &str) -> Option<Self> {
        let Spelled::Literal { lexical, datatype, .. } = Spelled::parse(spelling) else { return None };
        match (datatype.strip_prefix(XSD)?, lexical.as_ref()) {
            ("boolean", "true") => Some(Self::boolean(true)),
            ("boolean", "false") => Some(Self::boolean(false)),
            ("dateTime", lexical) => instant::parse_canonical(lexical).map(Self::date_time),
            ("dayTimeDuration", lexical) => {
                let (sign, length) = lexical.strip_prefix('-').map_or((1, lexical), |length| (-1, length));
                let length_ms = sign * parse_duration(length).ok()?;
                Self::duration(length_ms).filter(|_| format_duration(length_ms) == lexical)
            }
            (name, lexical) => {
                let number = Numeric::named(name)?.parse(lexical)?;
                let inline = || Some(Self::from_number(number)?.padded(padding(name, number, lexical)?));
                Some(inline().unwrap_or_else(|| Self::written(number, spelling)))
            }
        }
    }

    /// The id of a stored number. A form that [`Packed::of`] never gives is [`Term::UNBOUND`].
    #[inline(always)]
    pub fn from_packed(Packed { digits, form }: Packed) -> Self {
        let count = form & PADDING_MAX;
        match form - count {
            packed::INTEGER if count == 0 => Self::integer(digits),
            packed::DECIMAL => STEP.get(usize::from(count)).map_or(Self::UNBOUND, |&step| {
                Self::new(tag::DECIMAL, i128::from(digits) * i128::from(step))
                    .padded(zeros_ending(digits, count))
            }),
            packed::DOUBLE_DIGITS => POWERS_OF_TEN.get(usize::from(count)).map_or(Self::UNBOUND, |power| {
                Self::double(digits as f64 / power).padded(zeros_ending(digits, count))
            }),
            packed::DOUBLE_BITS => Self::double(f64::from_bits(digits.cast_unsigned())).padded(count),
            _ => Self::UNBOUND,
        }
    }

    /// Appends the spelling of an inline term, and says whether this is one.
    #[inline]
    pub(crate) fn spell_inline(self, out: &mut String) -> bool {
        let (bits, padding) = (self.payload() as u64, self.tag() & PADDING_MAX);
        match self.tag() {
            tag::INTEGER => out.push_str(itoa::Buffer::new().format(bits.cast_signed())),
            tag::DECIMAL..tag::DOUBLE => decimal::spell(self.payload(), padding, out),
            tag::DOUBLE..tag::FLOAT => {
                typed("double", out, |out| write_padded(Double::from(f64::from_bits(bits)), padding, out));
            }
            tag::FLOAT..tag::END => {
                typed("float", out, |out| {
                    write_padded(Float::from(f32::from_bits(bits as u32)), padding, out)
                });
            }
            tag::BOOLEAN => {
                typed("boolean", out, |out| out.push_str(if bits == 0 { "false" } else { "true" }))
            }
            tag::INSTANT => typed("dateTime", out, |out| instant::write(bits.cast_signed(), out)),
            tag::DURATION => {
                typed("dayTimeDuration", out, |out| out.push_str(&format_duration(bits.cast_signed())))
            }
            _ => return false,
        }
        true
    }
}

/// The padding with which an inline `number` would give back `lexical` and the datatype `name`.
fn padding(name: &str, number: Number, lexical: &str) -> Option<u8> {
    match (name, number) {
        ("decimal", Number::Decimal(value)) => {
            let plain = Plain::parse(lexical)?;
            (plain.fraction.len() <= PLACES && plain.negative == (value < 0)).then_some(plain.padding() as u8)
        }
        ("float" | "double", _) if matches!(lexical, "INF" | "-INF" | "NaN") => Some(0),
        ("float", Number::Float(value)) => padding_over(value, lexical),
        // Every other integer or double that is inline has a stored form, and never comes here.
        _ => None,
    }
}

/// How many of the last `scale` digits are zeros that end the number.
#[inline(always)]
fn zeros_ending(digits: i64, scale: u8) -> u8 {
    let magnitude = digits.unsigned_abs();
    // One zero is too common to branch on, and two are rare.
    if scale < 2 || !magnitude.is_multiple_of(100) {
        return u8::from(magnitude.is_multiple_of(10)).min(scale);
    }
    let (mut rest, mut zeros) = (magnitude / 100, 2);
    while zeros < scale && rest.is_multiple_of(10) {
        (rest, zeros) = (rest / 10, zeros + 1);
    }
    zeros
}

#[inline]
fn typed(name: &str, out: &mut String, write_lexical: impl FnOnce(&mut String)) {
    out.push('"');
    write_lexical(out);
    out.extend(["\"^^<", XSD, name, ">"]);
}

fn write_padded(value: impl Display, padding: u8, out: &mut String) {
    let start = out.len();
    // Writing to a string cannot fail.
    let _ = write!(out, "{value}");
    if padding > 0 && !out[start..].contains('.') {
        out.push('.');
    }
    out.extend(std::iter::repeat_n('0', padding.into()));
}
