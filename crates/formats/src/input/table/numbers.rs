//! Numbers as programs and people write them.

use super::scan::{POWERS, digits};

/// A double holds every integer up to this one.
pub(super) const EXACT_MAX: i64 = 1 << f64::MANTISSA_DIGITS;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
}

/// The digits of a number before any decimal mark, whether it is negative, and where they end.
#[inline(always)]
fn whole_part(text: &[u8], at: usize) -> Option<(u64, bool, usize)> {
    let (mut start, (mut value, mut length)) = (at, digits(text, at));
    if length == 0 && text.get(at) == Some(&b'-') {
        start += 1;
        (value, length) = digits(text, start);
    }
    let is_padded = (length > 1) & (*text.get(start)? == b'0');
    ((1..=18).contains(&length) & !is_padded).then_some((value, start > at, start + length))
}

/// Reads an integer like `-12` at `at`, and says where it ends.
#[inline(always)]
pub(super) fn plain_integer(text: &[u8], at: usize) -> Option<(i64, usize)> {
    let (value, is_negative, end) = whole_part(text, at)?;
    Some((if is_negative { -(value as i64) } else { value as i64 }, end))
}

/// Reads a number like `-12` or `0.5` at `at`, and says where it ends. It leaves all else to [`spell`].
#[inline(always)]
pub(super) fn plain(text: &[u8], at: usize, decimal_mark: Option<u8>) -> Option<(Number, usize)> {
    let (whole, is_negative, point) = whole_part(text, at)?;
    if decimal_mark.is_none() || text.get(point).copied() != decimal_mark {
        return Some((Number::Integer(if is_negative { -(whole as i64) } else { whole as i64 }), point));
    }
    let (fraction, length) = digits(text, point + 1);
    let (start, end) = (at + usize::from(is_negative), point + 1 + length);
    let size = match (end - start <= 20).then(|| whole * POWERS[length] + fraction) {
        // Both are exact, so their quotient is correctly rounded.
        Some(mantissa) if mantissa <= EXACT_MAX as u64 => {
            mantissa as i64 as f64 / POWERS[length] as i64 as f64
        }
        _ => lexical_core::parse(&text[start..end]).ok()?,
    };
    (length > 0).then_some((Number::Float(if is_negative { -size } else { size }), end))
}

/// What a number looks like.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Form {
    Whole,
    /// It has a decimal mark or an exponent, or is NaN or infinite.
    Fraction,
    /// `007` or `+4512345678`, which is a number only to a column that is declared as one.
    Code,
}

/// Puts into `spelling` the number in `cell` as Rust writes it, without the marks between thousands.
pub(super) fn spell(cell: &str, decimal_mark: u8, spelling: &mut String) -> Option<Form> {
    fn split_digits(text: &str) -> (&str, &str) {
        text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
    }
    spelling.clear();
    spelling.extend(cell.starts_with(['-', '−']).then_some('-'));
    let unsigned = cell.strip_prefix(['-', '−', '+']).unwrap_or(cell);
    if ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(unsigned)) {
        spelling.push_str(unsigned);
        return Some(Form::Fraction);
    }
    let (first, mut rest) = split_digits(unsigned);
    spelling.push_str(first);
    let is_group_mark =
        |&mark: &char| ".,'’\u{A0}\u{202F}".contains(mark) && mark != char::from(decimal_mark);
    if let Some(mark) = rest.chars().next().filter(is_group_mark) {
        while let Some((group, after)) = rest.strip_prefix(mark).map(split_digits) {
            if group.len() != 3 || !(1..=3).contains(&first.len()) || first.starts_with('0') {
                return None;
            }
            spelling.push_str(group);
            rest = after;
        }
    }
    let is_whole = rest.is_empty();
    let (fraction, exponent) = rest.strip_prefix(char::from(decimal_mark)).map_or(("", rest), split_digits);
    let power =
        exponent.strip_prefix(['e', 'E']).map(|power| power.strip_prefix(['-', '+']).unwrap_or(power));
    let is_power = |power: &str| (1..=3).contains(&power.len()) && split_digits(power).1.is_empty();
    if (first.is_empty() && fraction.is_empty()) || !(exponent.is_empty() || power.is_some_and(is_power)) {
        return None;
    }
    spelling.extend([if fraction.is_empty() { "" } else { "." }, fraction, exponent]);
    // An identifier such as `12e999` only looks like a number.
    if !exponent.is_empty() && spelling.parse().is_ok_and(f64::is_infinite) {
        return None;
    }
    let is_phone = cell.starts_with('+') && is_whole && first.len() > 6;
    Some(match is_whole {
        _ if is_phone || (first.len() > 1 && first.starts_with('0')) => Form::Code,
        true => Form::Whole,
        false => Form::Fraction,
    })
}

/// The integer that a spelling such as `12`, `12.00` or `1.2e1` is.
pub(super) fn integer(spelling: &str) -> Option<i64> {
    let (whole, fraction) = spelling.split_once('.').unwrap_or((spelling, ""));
    if !spelling.contains(['e', 'E']) {
        return whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'));
    }
    let value: f64 = spelling.parse().ok()?;
    (value.fract() == 0.0 && value.abs() <= EXACT_MAX as f64).then_some(value as i64)
}

/// Whether a cell that is not text means that there is no value.
pub(super) fn is_missing(cell: &str) -> bool {
    cell.is_empty() || is_null_word(cell) || ["-", "?", "None", "none"].contains(&cell)
}

/// Whether it means that even in a column that holds nothing else.
pub(super) fn is_null_word(cell: &str) -> bool {
    ["NA", "N/A", "#N/A", "NULL", "\\N"].iter().any(|word| word.eq_ignore_ascii_case(cell))
}
