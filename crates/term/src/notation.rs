//! Numbers in plain notation: no `+`, no leading zero, no exponent.
//!
//! Such a lexical form is its value's shortest form followed by some *padding*, the zeros that end
//! its fraction. `20.50` is 20.5 with a padding of one, and `3.00` is 3 with a padding of two. So a
//! value and a small count give back the text exactly.

use std::fmt::Display;

/// The most padding that an id or a stored form can record.
pub(crate) const PADDING_MAX: u8 = 31;

/// A lexical form that matches `-?(0|[1-9][0-9]*)(\.[0-9]+)?`.
#[derive(Clone, Copy)]
pub(crate) struct Plain<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    /// Empty if there is no point.
    pub fraction: &'a [u8],
}

impl<'a> Plain<'a> {
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        let (negative, unsigned) = match text.as_bytes() {
            [b'-', rest @ ..] => (true, rest),
            all => (false, all),
        };
        let (whole, rest) =
            unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let fraction = match rest {
            [] => rest,
            [b'.', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => digits,
            _ => return None,
        };
        matches!(whole, [_] | [b'1'..=b'9', ..]).then_some(Self { negative, whole, fraction })
    }

    /// All the digits as one integer, if it fits. Negative zero has none, as it would lose its sign.
    #[inline]
    pub fn digits(self) -> Option<i64> {
        let push = |sum: u64, digit: &u8| sum.checked_mul(10)?.checked_add(u64::from(digit - b'0'));
        let magnitude = self.fraction.iter().try_fold(self.whole.iter().try_fold(0, push)?, push)?;
        match (self.negative, magnitude) {
            (true, 0) => None,
            (true, _) => 0_i64.checked_sub_unsigned(magnitude),
            (false, _) => i64::try_from(magnitude).ok(),
        }
    }

    /// The number of zeros that end the fraction.
    pub fn padding(self) -> usize {
        self.fraction.iter().rev().take_while(|&&digit| digit == b'0').count()
    }
}

/// The padding of `lexical`, if the rest of it is exactly how `value` is displayed.
pub(crate) fn padding_over(value: impl Display, lexical: &str) -> Option<u8> {
    let plain = Plain::parse(lexical)?;
    let padding = plain.padding();
    let point = usize::from(padding > 0 && padding == plain.fraction.len());
    let shortest = &lexical[..lexical.len() - padding - point];
    u8::try_from(padding).ok().filter(|&padding| padding <= PADDING_MAX && value.to_string() == shortest)
}
