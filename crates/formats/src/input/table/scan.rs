//! Finds bytes and reads digits eight at a time, since most cells are shorter than a call to `memchr` is long.

const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = ONES * 0x80;

/// The powers of ten that fit.
pub(super) const POWERS: [u64; 20] = {
    let (mut powers, mut exponent) = ([1; 20], 1);
    while exponent < 20 {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The eight bytes from `at` on, with zeros beyond the end.
#[inline(always)]
fn word(text: &[u8], at: usize) -> u64 {
    #[cold]
    fn padded(rest: &[u8]) -> u64 {
        rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }
    match text.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => padded(text.get(at..).unwrap_or_default()),
    }
}

/// Where the first of three bytes is from `at` on, or else the end. None of them is zero.
#[inline(always)]
pub(super) fn find(text: &[u8], mut at: usize, wanted: [u8; 3]) -> usize {
    for _ in 0..3 {
        let word = word(text, at);
        // A borrow can mark a byte wrongly, but only above one that is marked rightly.
        let hits = wanted.iter().fold(0, |hits, &byte| {
            let difference = word ^ (ONES * u64::from(byte));
            hits | (difference.wrapping_sub(ONES) & !difference)
        }) & HIGH_BITS;
        if hits != 0 {
            return at + hits.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    let rest = text.get(at..).unwrap_or_default();
    memchr::memchr3(wanted[0], wanted[1], wanted[2], rest).map_or(text.len(), |offset| at + offset)
}

/// The value of up to eight digits at `at`, and how many they are.
#[inline(always)]
fn eight_digits(text: &[u8], at: usize) -> (u64, usize) {
    let word = word(text, at) ^ (ONES * b'0' as u64);
    let count = ((word.wrapping_add(ONES * 0x76) | word) & HIGH_BITS).trailing_zeros() / 8;
    let word = word.unbounded_shl(64 - 8 * count);
    let pairs = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize)
}

/// The value of the digits from `at` on, which wraps past 19 of them, and how many they are.
#[inline(always)]
pub(super) fn digits(text: &[u8], at: usize) -> (u64, usize) {
    let (mut value, mut length) = eight_digits(text, at);
    let mut count = length;
    while count == 8 {
        let more;
        (more, count) = eight_digits(text, at + length);
        value = value.wrapping_mul(POWERS[count]).wrapping_add(more);
        length += count;
    }
    (value, length)
}

/// Where the line that holds `at` ends, with its LF, CRLF or CR. None if the text ends first.
pub(super) fn line_end(text: &[u8], at: usize) -> Option<usize> {
    let end = at + memchr::memchr2(b'\n', b'\r', &text[at..])?;
    Some(end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// How many lines end in `text`.
pub(super) fn count_lines(text: &[u8]) -> u64 {
    let count = |byte| memchr::memchr_iter(byte, text).count() as u64;
    Some(count(b'\n')).filter(|&count| count > 0).unwrap_or_else(|| count(b'\r'))
}
