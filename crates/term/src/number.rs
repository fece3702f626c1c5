//! SPARQL's numbers and their arithmetic.
//!
//! Operands are promoted along integer, decimal, float, double. Integers and decimals never wrap:
//! a result out of range is `None`, as is their division by zero.

use std::cmp::Ordering;

use crate::decimal::{self, ONE};

/// The value of a numeric literal. Numbers compare by value, whatever their types.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// An `xsd:integer`, or a type derived from it.
    Integer(i64),
    /// An `xsd:decimal`, multiplied by [`Number::DECIMAL_ONE`].
    Decimal(i128),
    /// An `xsd:float`.
    Float(f32),
    /// An `xsd:double`.
    Double(f64),
}

/// Two operands of one type.
enum Promoted {
    Integers(i64, i64),
    Decimals(i128, i128),
    Floats(f32, f32),
    Doubles(f64, f64),
}

impl Number {
    /// The decimal 1, which is 10^18.
    pub const DECIMAL_ONE: i128 = ONE;

    #[inline(always)]
    fn promote(self, other: Self) -> Promoted {
        let widen = |integer: i64| i128::from(integer) * ONE;
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Promoted::Integers(left, right),
            (Self::Decimal(left), Self::Decimal(right)) => Promoted::Decimals(left, right),
            (Self::Integer(left), Self::Decimal(right)) => Promoted::Decimals(widen(left), right),
            (Self::Decimal(left), Self::Integer(right)) => Promoted::Decimals(left, widen(right)),
            (Self::Double(_), _) | (_, Self::Double(_)) => Promoted::Doubles(self.to_f64(), other.to_f64()),
            (Self::Float(_), _) | (_, Self::Float(_)) => Promoted::Floats(self.to_f32(), other.to_f32()),
        }
    }

    /// The sum.
    #[inline(always)]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(match self.promote(other) {
            Promoted::Integers(left, right) => Self::Integer(left.checked_add(right)?),
            Promoted::Decimals(left, right) => Self::Decimal(left.checked_add(right)?),
            Promoted::Floats(left, right) => Self::Float(left + right),
            Promoted::Doubles(left, right) => Self::Double(left + right),
        })
    }

    /// The difference.
    #[inline(always)]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        Some(match self.promote(other) {
            Promoted::Integers(left, right) => Self::Integer(left.checked_sub(right)?),
            Promoted::Decimals(left, right) => Self::Decimal(left.checked_sub(right)?),
            Promoted::Floats(left, right) => Self::Float(left - right),
            Promoted::Doubles(left, right) => Self::Double(left - right),
        })
    }

    /// The product. A decimal one is truncated toward zero at 18 places.
    #[inline(always)]
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        Some(match self.promote(other) {
            Promoted::Integers(left, right) => Self::Integer(left.checked_mul(right)?),
            Promoted::Decimals(left, right) => Self::Decimal(decimal::multiply(left, right)?),
            Promoted::Floats(left, right) => Self::Float(left * right),
            Promoted::Doubles(left, right) => Self::Double(left * right),
        })
    }

    /// The quotient. That of two integers is a decimal, which is truncated toward zero at 18 places.
    #[inline(always)]
    pub fn checked_div(self, other: Self) -> Option<Self> {
        Some(match self.promote(other) {
            Promoted::Integers(left, right) => {
                Self::Decimal((i128::from(left) * ONE).checked_div(right.into())?)
            }
            Promoted::Decimals(left, right) => Self::Decimal(decimal::divide(left, right)?),
            Promoted::Floats(left, right) => Self::Float(left / right),
            Promoted::Doubles(left, right) => Self::Double(left / right),
        })
    }

    /// The number with the other sign.
    #[inline]
    pub fn checked_neg(self) -> Option<Self> {
        Some(match self {
            Self::Integer(value) => Self::Integer(value.checked_neg()?),
            Self::Decimal(value) => Self::Decimal(value.checked_neg()?),
            Self::Float(value) => Self::Float(-value),
            Self::Double(value) => Self::Double(-value),
        })
    }

    pub(crate) fn checked_abs(self) -> Option<Self> {
        Some(match self {
            Self::Integer(value) => Self::Integer(value.checked_abs()?),
            Self::Decimal(value) => Self::Decimal(value.checked_abs()?),
            Self::Float(value) => Self::Float(value.abs()),
            Self::Double(value) => Self::Double(value.abs()),
        })
    }

    pub(crate) fn checked_floor(self) -> Option<Self> {
        self.to_whole(decimal::floor, f64::floor)
    }

    pub(crate) fn checked_ceil(self) -> Option<Self> {
        self.to_whole(|value| decimal::floor(value.checked_add(ONE - 1)?), f64::ceil)
    }

    /// The nearest whole number. Halves go up, so -2.5 gives -2.
    pub(crate) fn checked_round(self) -> Option<Self> {
        self.to_whole(
            |value| decimal::floor(value.checked_add(ONE / 2)?),
            |value| oxsdatatypes::Double::from(value).round().into(),
        )
    }

    fn to_whole(self, exact: impl Fn(i128) -> Option<i128>, floating: impl Fn(f64) -> f64) -> Option<Self> {
        Some(match self {
            Self::Integer(_) => self,
            Self::Decimal(value) => Self::Decimal(exact(value)?),
            Self::Float(value) => Self::Float(floating(value.into()) as f32),
            Self::Double(value) => Self::Double(floating(value)),
        })
    }

    /// The nearest double.
    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Decimal(value) => decimal::to_f64(value),
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    #[inline]
    pub(crate) fn to_f32(self) -> f32 {
        self.to_f64() as f32
    }

    /// The value times [`Number::DECIMAL_ONE`]. A float or double gives the digits it is displayed with.
    #[inline(always)]
    pub fn to_decimal(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(i128::from(value) * ONE),
            Self::Decimal(value) => Some(value),
            Self::Float(value) => decimal::parse(&value.to_string()),
            Self::Double(value) => decimal::from_f64(value),
        }
    }

    /// The value without its fraction.
    pub(crate) fn to_integer(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Decimal(value) => i64::try_from(value / ONE).ok(),
            Self::Float(_) | Self::Double(_) => {
                let value = self.to_f64();
                i64::try_from(value as i128).ok().filter(|_| !value.is_nan())
            }
        }
    }

    /// The effective boolean value: false for zero and NaN.
    #[inline]
    pub(crate) fn is_true(self) -> bool {
        self.partial_cmp(&Self::Integer(0)).is_some_and(Ordering::is_ne)
    }
}

impl PartialEq for Number {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match self.promote(*other) {
            Promoted::Integers(left, right) => Some(left.cmp(&right)),
            Promoted::Decimals(left, right) => Some(left.cmp(&right)),
            Promoted::Floats(left, right) => left.partial_cmp(&right),
            Promoted::Doubles(left, right) => left.partial_cmp(&right),
        }
    }
}
