//! Which XML Schema datatypes are numbers, and the values of their lexical forms.

use crate::{Number, decimal};

/// The namespace of XML Schema's datatypes.
pub(crate) const XSD: &str = "http://www.w3.org/2001/XMLSchema#";

/// A numeric datatype.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Numeric {
    /// `xsd:integer` or a type derived from it, with its bounds.
    Integer {
        min: i128,
        max: i128,
    },
    Decimal,
    Float,
    Double,
}

impl Numeric {
    /// `xsd:integer` itself.
    pub const INTEGER: Self = Self::Integer { min: i128::MIN, max: i128::MAX };

    /// The datatype with this name in the [`XSD`] namespace.
    pub fn named(name: &str) -> Option<Self> {
        let signed = |bits: u32| Self::Integer { min: -(1 << (bits - 1)), max: (1 << (bits - 1)) - 1 };
        let unsigned = |bits: u32| Self::Integer { min: 0, max: (1 << bits) - 1 };
        Some(match name {
            "integer" => Self::INTEGER,
            "decimal" => Self::Decimal,
            "float" => Self::Float,
            "double" => Self::Double,
            "byte" => signed(8),
            "short" => signed(16),
            "int" => signed(32),
            "long" => signed(64),
            "unsignedByte" => unsigned(8),
            "unsignedShort" => unsigned(16),
            "unsignedInt" => unsigned(32),
            "unsignedLong" => unsigned(64),
            "positiveInteger" => Self::Integer { min: 1, max: i128::MAX },
            "nonNegativeInteger" => Self::Integer { min: 0, max: i128::MAX },
            "negativeInteger" => Self::Integer { min: i128::MIN, max: -1 },
            "nonPositiveInteger" => Self::Integer { min: i128::MIN, max: 0 },
            _ => return None,
        })
    }

    /// The value of a lexical form. An integer beyond 64 bits is held as a decimal, if it fits one.
    pub fn parse(self, lexical: &str) -> Option<Number> {
        match self {
            Self::Integer { min, max } => {
                let value = lexical.parse().ok().filter(|value| (min..=max).contains(value))?;
                let wide = || value.checked_mul(decimal::ONE).map(Number::Decimal);
                i64::try_from(value).ok().map(Number::Integer).or_else(wide)
            }
            Self::Decimal => decimal::parse(lexical).map(Number::Decimal),
            Self::Float => lexical.parse().ok().map(Number::Float),
            Self::Double => lexical.parse().ok().map(Number::Double),
        }
    }

    /// The nearest double, for a valid lexical form that is too large for [`Numeric::parse`].
    pub fn approximate(self, lexical: &str) -> Option<f64> {
        decimal::digits_of(lexical)?;
        let value: f64 = lexical.parse().ok()?;
        match self {
            // The cast saturates, so an unbounded type admits any size.
            Self::Integer { min, max } => {
                let admitted =
                    (min..=max).contains(&(value as i128)) && (min == i128::MIN || max == i128::MAX);
                (admitted && !lexical.contains('.')).then_some(value)
            }
            _ => Some(value),
        }
    }
}
