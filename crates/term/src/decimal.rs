//! Decimals as `i128` counts of 10^-18.
//!
//! A result with more than 18 places is truncated toward zero, and one out of range is `None`.
//! `oxsdatatypes` has the same representation, but refuses a product that it would have to truncate.

use arrow::datatypes::i256;

/// The number of places after the point.
pub(crate) const PLACES: usize = 18;
/// The decimal 1.
pub(crate) const ONE: i128 = UNIT as i128;
const UNIT: u64 = 10_u64.pow(PLACES as u32);

/// `STEP[n]` is the decimal 10^-n.
pub(crate) const STEP: [i64; PLACES + 1] = {
    let mut steps = [1; PLACES + 1];
    let mut scale = 0;
    while scale < PLACES {
        steps[scale] = 10_i64.pow((PLACES - scale) as u32);
        scale += 1;
    }
    steps
};

/// 10^18 is 2^18, which a shift divides by, times this.
const FIVES: u128 = 5_u128.pow(PLACES as u32);

/// `dividend / FIVES`, for a dividend below 2^127.
///
/// The compiler would call a routine for this. Multiplying by 2^169 / `FIVES`, rounded up, is faster
/// and exact (Granlund and Montgomery, "Division by invariant integers using multiplication", 4.2).
#[inline(always)]
fn divide_by_fives(dividend: u128) -> u128 {
    const RECIPROCAL: u128 = (((1 << 105) / FIVES) << 64) + (((1 << 105) % FIVES) << 64) / FIVES + 1;
    dividend.carrying_mul(RECIPROCAL, 0).1 >> (169 - 128)
}

/// The whole part and the fraction of a magnitude.
#[inline]
fn split(magnitude: u128) -> (u128, u64) {
    let whole = divide_by_fives(magnitude >> PLACES);
    (whole, (magnitude - whole * u128::from(UNIT)) as u64)
}

#[inline(always)]
fn signed(magnitude: u128, negative: bool) -> Option<i128> {
    if negative { 0_i128.checked_sub_unsigned(magnitude) } else { i128::try_from(magnitude).ok() }
}

#[inline(always)]
pub(crate) fn multiply(left: i128, right: i128) -> Option<i128> {
    let (low, high) = left.unsigned_abs().carrying_mul(right.unsigned_abs(), 0);
    let magnitude = if high < 1 << (PLACES - 1) {
        divide_by_fives(high << (128 - PLACES) | low >> PLACES)
    } else if high < u128::from(UNIT) {
        // A product above some 44 million takes long division, in two digits of 64 bits.
        let (upper, remainder) = split(high << 64 | low >> 64);
        upper << 64 | split(u128::from(remainder) << 64 | u128::from(low as u64)).0
    } else {
        return None;
    };
    signed(magnitude, (left ^ right) < 0)
}

#[inline]
pub(crate) fn divide(dividend: i128, divisor: i128) -> Option<i128> {
    if let (whole, 0) = split(divisor.unsigned_abs()) {
        return signed(dividend.unsigned_abs().checked_div(whole)?, (dividend ^ divisor) < 0);
    }
    match dividend.checked_mul(ONE) {
        Some(scaled) => scaled.checked_div(divisor),
        None => (i256::from_i128(dividend).wrapping_mul(i256::from_i128(ONE)))
            .checked_div(i256::from_i128(divisor))?
            .to_i128(),
    }
}

/// The greatest whole decimal that is not above `value`.
pub(crate) fn floor(value: i128) -> Option<i128> {
    let (_, fraction) = split(value.unsigned_abs());
    value.checked_sub(i128::from(if value < 0 && fraction > 0 { UNIT - fraction } else { fraction }))
}

/// The nearest double. Being correctly rounded, it keeps the order of decimals.
#[inline]
pub(crate) fn to_f64(value: i128) -> f64 {
    // A dividend of 105 bits leaves a quotient of 63 or 64, which is enough to round if its last bit
    // records whether anything was dropped.
    const SPARE_BITS: u32 = 128 - 105;
    if value == 0 {
        return 0.0;
    }
    let shift = value.unsigned_abs().leading_zeros();
    let aligned = value.unsigned_abs() << shift;
    let quotient = divide_by_fives(aligned >> SPARE_BITS);
    let inexact = (quotient * FIVES) << SPARE_BITS != aligned;
    let power_of_two = f64::from_bits(u64::from(1023 + SPARE_BITS - PLACES as u32 - shift) << 52);
    let magnitude = (quotient as u64 | u64::from(inexact)) as f64 * power_of_two;
    if value < 0 { -magnitude } else { magnitude }
}

/// The decimal with the digits that `value` is displayed with: 0.1, not 0.100000000000000005.
pub(crate) fn from_f64(value: f64) -> Option<i128> {
    // Readings mostly have few digits, and those need no formatting.
    let millionths = (value * 1e6) as i64;
    if millionths.unsigned_abs() < 10_u64.pow(15) && millionths as f64 / 1e6 == value {
        return Some(i128::from(millionths) * i128::from(STEP[6]));
    }
    parse(&value.to_string())
}

/// The digits before and after the point, if `lexical` is a lexical form of `xsd:decimal`.
pub(crate) fn digits_of(lexical: &str) -> Option<(&str, &str)> {
    let unsigned = lexical.strip_prefix(['+', '-']).unwrap_or(lexical);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    (whole.len() + fraction.len() > 0 && digits.all(|byte| byte.is_ascii_digit()))
        .then_some((whole, fraction))
}

/// Reads any lexical form of `xsd:decimal`.
pub(crate) fn parse(lexical: &str) -> Option<i128> {
    let (whole, fraction) = digits_of(lexical)?;
    let fraction = &fraction[..fraction.len().min(PLACES)];
    let digits = (whole.bytes().chain(fraction.bytes()))
        .try_fold(0_u128, |sum, digit| sum.checked_mul(10)?.checked_add(u128::from(digit - b'0')))?;
    signed(digits.checked_mul(STEP[fraction.len()] as u128)?, lexical.starts_with('-'))
}

/// Appends the spelling of the `xsd:decimal` that is `value` followed by `padding` zeros.
#[inline]
pub(crate) fn spell(value: i128, padding: u8, out: &mut String) {
    let (whole, fraction) = split(value.unsigned_abs());
    let bare = fraction > 0 || padding > 0;
    let mut digits = itoa::Buffer::new();
    if !bare {
        out.push('"');
    }
    if value < 0 {
        out.push('-');
    }
    out.push_str(match u64::try_from(whole) {
        Ok(narrow) => digits.format(narrow),
        Err(_) => digits.format(whole),
    });
    if !bare {
        return out.push_str("\"^^<http://www.w3.org/2001/XMLSchema#decimal>");
    }
    out.push('.');
    // A leading 1, dropped again, keeps the fraction's leading zeros. Short fractions skip most digits.
    let (marked, tail) = (UNIT + fraction, STEP[3] as u64);
    let text = digits.format(if fraction.is_multiple_of(tail) { marked / tail } else { marked });
    let length = text.bytes().rposition(|digit| digit != b'0').unwrap_or(0);
    out.push_str(&text[1..=length]);
    out.extend(std::iter::repeat_n('0', padding.into()));
}
