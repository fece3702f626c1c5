//! The layout of a term's id.
//!
//! The low byte is a tag, and the 118 bits above it and the sign are its payload:
//!
//! | Tag                                   | Payload                                                 |
//! |---------------------------------------|---------------------------------------------------------|
//! | boolean, instant, duration, integer   | the value                                               |
//! | decimal, double, float; plus padding  | the value times 10^18, or its bits                      |
//! | a number written otherwise, by type   | the value in 64 bits, then 54 of the spelling's hash    |
//! | IRI, blank, string, tagged, other     | 118 bits of the spelling's hash                         |
//!
//! The first two rows are *inline*: the id gives back the spelling. Each term has one id, because
//! a term that can be inline always is. The hash is XXH3 under a secret drawn when the process
//! starts, so ids mean nothing in another process and are never stored.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use arrow::datatypes::DataType;
use bifrons_time::DURATION_MS_MAX;
use xxhash_rust::xxh3::xxh3_128_with_secret;

use crate::Number;
use crate::decimal::{PLACES, STEP};

/// The Arrow type of a column of ids. Every id is within its 38 digits.
pub const TERM_TYPE: DataType = DataType::Decimal128(38, 0);

/// The low byte of an id.
pub(crate) mod tag {
    pub const UNBOUND: u8 = 0;
    pub const IRI: u8 = 1;
    pub const BLANK: u8 = 2;
    pub const STRING: u8 = 3;
    /// A string with a language tag.
    pub const TAGGED: u8 = 4;
    /// A literal whose id says nothing about its value.
    pub const OTHER: u8 = 5;
    pub const WRITTEN_INTEGER: u8 = 6;
    pub const WRITTEN_DECIMAL: u8 = 7;
    pub const WRITTEN_DOUBLE: u8 = 8;
    pub const WRITTEN_FLOAT: u8 = 9;
    pub const BOOLEAN: u8 = 10;
    pub const INSTANT: u8 = 11;
    pub const INTEGER: u8 = 12;
    pub const DURATION: u8 = 13;
    /// This tag and the next two each start a range, in which the low five bits are the padding.
    pub const DECIMAL: u8 = 32;
    pub const DOUBLE: u8 = 64;
    pub const FLOAT: u8 = 96;
    pub const END: u8 = 128;
}

const TAG_BITS: u32 = 8;
const PAYLOAD_BITS: u32 = 118;
/// A written decimal's 64 bits are its digits above the number of them that follow the point.
const SCALE_BITS: u32 = 5;

static SECRET: LazyLock<[u8; 192]> = LazyLock::new(|| {
    let random = RandomState::new();
    std::array::from_fn(|index| random.hash_one(index) as u8)
});

/// The secret hash of `bytes`, in as many bits as a payload has.
#[inline]
pub(crate) fn digest(bytes: &[u8]) -> i128 {
    (xxh3_128_with_secret(bytes, &*SECRET) >> (128 - PAYLOAD_BITS)).cast_signed()
}

/// The id of an RDF term. Two ids are equal exactly when the terms are, in datatype and lexical form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Term(pub i128);

impl Term {
    /// No term: an unbound variable, or the result of an error.
    pub const UNBOUND: Self = Self(0);

    #[inline(always)]
    pub(crate) const fn new(tag: u8, payload: i128) -> Self {
        Self(payload << TAG_BITS | tag as i128)
    }

    #[inline(always)]
    pub(crate) const fn tag(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub(crate) const fn payload(self) -> i128 {
        self.0 >> TAG_BITS
    }

    /// Bits that are evenly spread, in an id that is not inline.
    #[inline]
    pub(crate) const fn hash_bits(self) -> usize {
        (self.payload() >> 64) as usize
    }

    #[inline]
    pub(crate) fn hashed(tag: u8, spelling: &str) -> Self {
        Self::new(tag, digest(spelling.as_bytes()))
    }

    /// The id of a number that is not inline. It carries the value if 64 bits can hold that.
    pub(crate) fn written(number: Number, spelling: &str) -> Self {
        let (tag, value) = match number {
            Number::Integer(value) => (tag::WRITTEN_INTEGER, value.cast_unsigned()),
            Number::Double(value) => (tag::WRITTEN_DOUBLE, value.to_bits()),
            Number::Float(value) => (tag::WRITTEN_FLOAT, value.to_bits().into()),
            Number::Decimal(value) => {
                let scale = STEP.iter().position(|&step| value % i128::from(step) == 0).unwrap_or(PLACES);
                let digits = i64::try_from(value / i128::from(STEP[scale])).ok();
                match digits.and_then(|digits| digits.checked_mul(1 << SCALE_BITS)) {
                    Some(shifted) => (tag::WRITTEN_DECIMAL, shifted.cast_unsigned() | scale as u64),
                    None => return Self::hashed(tag::OTHER, spelling),
                }
            }
        };
        Self::new(tag, digest(spelling.as_bytes()) >> 64 << 64 | i128::from(value))
    }

    /// The `xsd:boolean` in its canonical form.
    #[inline(always)]
    pub const fn boolean(value: bool) -> Self {
        Self::new(tag::BOOLEAN, value as i128)
    }

    /// The `xsd:integer` in its canonical form.
    #[inline(always)]
    pub const fn integer(value: i64) -> Self {
        // Two plain shifts, where a 128-bit one is slow on some processors.
        let (high, low) = (value >> (64 - TAG_BITS), (value as u64) << TAG_BITS | tag::INTEGER as u64);
        Self((high as i128) << 64 | low as i128)
    }

    /// The `xsd:double` in its shortest plain form.
    #[inline(always)]
    pub const fn double(value: f64) -> Self {
        Self::new(tag::DOUBLE, if value.is_nan() { f64::NAN } else { value }.to_bits() as i128)
    }

    #[inline(always)]
    pub(crate) const fn float(value: f32) -> Self {
        Self::new(tag::FLOAT, if value.is_nan() { f32::NAN } else { value }.to_bits() as i128)
    }

    /// The `xsd:dateTime` in UTC that is `time_ms` after the epoch.
    #[inline(always)]
    pub const fn date_time(time_ms: i64) -> Self {
        Self::new(tag::INSTANT, time_ms as i128)
    }

    /// The `xsd:dayTimeDuration` in its canonical form, unless it is too long to be inline.
    #[inline(always)]
    pub(crate) fn duration(length_ms: i64) -> Option<Self> {
        (length_ms.unsigned_abs() <= DURATION_MS_MAX.unsigned_abs())
            .then(|| Self::new(tag::DURATION, length_ms.into()))
    }

    /// The id of a computed number. Only a decimal beyond ±3.3 × 10^17 has none, and needs
    /// [`Lexicon::of_number`](crate::Lexicon::of_number).
    #[inline(always)]
    pub fn from_number(number: Number) -> Option<Self> {
        match number {
            Number::Integer(value) => Some(Self::integer(value)),
            Number::Decimal(value) => {
                matches!(value >> PAYLOAD_BITS, 0 | -1).then(|| Self::new(tag::DECIMAL, value))
            }
            Number::Float(value) => Some(Self::float(value)),
            Number::Double(value) => Some(Self::double(value)),
        }
    }

    /// This decimal, double or float, followed by zeros.
    #[inline(always)]
    pub(crate) const fn padded(self, padding: u8) -> Self {
        Self(self.0 | padding as i128)
    }

    /// The value of a canonical `xsd:integer`. For `"007"` or an `xsd:int`, see [`Term::number`].
    #[inline(always)]
    pub fn as_integer(self) -> Option<i64> {
        (self.tag() == tag::INTEGER).then_some(self.payload() as i64)
    }

    /// The value, times 10^18, of an inline `xsd:decimal` or a canonical `xsd:integer`.
    #[inline(always)]
    pub fn as_decimal(self) -> Option<i128> {
        match self.tag() {
            tag::DECIMAL..tag::DOUBLE => Some(self.payload()),
            _ => self.as_integer().map(|value| i128::from(value) * Number::DECIMAL_ONE),
        }
    }

    /// The value of an inline `xsd:double`.
    #[inline(always)]
    pub fn as_double(self) -> Option<f64> {
        (tag::DOUBLE..tag::FLOAT).contains(&self.tag()).then(|| f64::from_bits(self.payload() as u64))
    }

    /// The value of a canonical `xsd:boolean`.
    #[inline(always)]
    pub fn as_boolean(self) -> Option<bool> {
        (self.tag() == tag::BOOLEAN).then_some(self.payload() as u8 != 0)
    }

    /// The milliseconds since the epoch of a canonical `xsd:dateTime` in UTC.
    #[inline(always)]
    pub fn as_date_time_ms(self) -> Option<i64> {
        (self.tag() == tag::INSTANT).then_some(self.payload() as i64)
    }

    /// The milliseconds of an inline `xsd:dayTimeDuration`.
    #[inline(always)]
    pub(crate) fn as_duration_ms(self) -> Option<i64> {
        (self.tag() == tag::DURATION).then_some(self.payload() as i64)
    }

    /// The order of two inline instants, or of two inline durations.
    #[inline(always)]
    pub(crate) fn compare_times(self, other: Self) -> Option<Ordering> {
        let are_alike = self.tag() == other.tag() && matches!(self.tag(), tag::INSTANT | tag::DURATION);
        are_alike.then(|| self.0.cmp(&other.0))
    }

    /// The value of a number, however it is written. A few very long ones need
    /// [`Lexicon::number`](crate::Lexicon::number).
    #[inline(always)]
    pub fn number(self) -> Option<Number> {
        let bits = self.payload() as u64;
        Some(match self.tag() {
            tag::INTEGER | tag::WRITTEN_INTEGER => Number::Integer(bits.cast_signed()),
            tag::DECIMAL..tag::DOUBLE => Number::Decimal(self.payload()),
            tag::DOUBLE..tag::FLOAT | tag::WRITTEN_DOUBLE => Number::Double(f64::from_bits(bits)),
            tag::FLOAT..tag::END | tag::WRITTEN_FLOAT => Number::Float(f32::from_bits(bits as u32)),
            tag::WRITTEN_DECIMAL => {
                let step = *STEP.get(bits as usize % (1 << SCALE_BITS))?;
                Number::Decimal(i128::from(bits.cast_signed() >> SCALE_BITS) * i128::from(step))
            }
            _ => return None,
        })
    }

    /// Whether this is a term at all.
    #[inline(always)]
    pub const fn is_bound(self) -> bool {
        self.tag() != tag::UNBOUND
    }

    /// Whether this is an IRI.
    #[inline]
    pub const fn is_iri(self) -> bool {
        self.tag() == tag::IRI
    }

    /// Whether this is a blank node.
    #[inline]
    pub const fn is_blank(self) -> bool {
        self.tag() == tag::BLANK
    }

    /// Whether this is a literal.
    #[inline]
    pub const fn is_literal(self) -> bool {
        self.tag() >= tag::STRING
    }

    /// Whether only a [`Lexicon`](crate::Lexicon) can give this term's spelling.
    #[inline(always)]
    pub const fn needs_lexicon(self) -> bool {
        matches!(self.tag(), tag::IRI..tag::BOOLEAN)
    }
}
