//! Parquet's hybrid of run-length encoding and bit packing, which holds dictionary keys and validity.
//!
//! The `parquet` crate keeps its own private, and its writer hashes every row to find a key that we already
//! have. A width here is 1 to 16 bits, or 24: a part has fewer than 2^24 rows, and so fewer distinct values.

/// The narrowest supported width that holds keys below `entries`.
pub(super) fn width_for(entries: usize) -> u8 {
    match usize::BITS - entries.saturating_sub(1).leading_zeros() {
        0 => 1,
        bits @ 1..=16 => bits as u8,
        _ => 24,
    }
}

/// Appends `count` times the same key.
pub(super) fn write_run(key: i32, count: usize, width: u8, out: &mut Vec<u8>) {
    write_varint(count << 1, out);
    out.extend_from_slice(&key.to_le_bytes()[..usize::from(width.div_ceil(8))]);
}

/// Announces `count` packed keys, whose bytes must follow, padded to a multiple of eight keys.
pub(super) fn write_packed_header(count: usize, out: &mut Vec<u8>) {
    write_varint(count.div_ceil(8) << 1 | 1, out);
}

/// Appends `keys`, packed.
pub(super) fn write_packed(keys: &[i32], width: u8, out: &mut Vec<u8>) {
    write_packed_header(keys.len(), out);
    let end = out.len() + keys.len().div_ceil(8) * usize::from(width);
    out.reserve(end + 8 - out.len());
    match width {
        8 => out.extend(keys.iter().map(|&key| key as u8)),
        16 => out.extend(keys.iter().flat_map(|&key| (key as u16).to_le_bytes())),
        _ => {
            let (mut pending, mut bits) = (0_u64, 0);
            for &key in keys {
                pending |= u64::from(key.cast_unsigned()) << bits;
                bits += width;
                if bits >= 32 {
                    out.extend_from_slice(&(pending as u32).to_le_bytes());
                    (pending, bits) = (pending >> 32, bits - 32);
                }
            }
            out.extend_from_slice(&pending.to_le_bytes());
        }
    }
    out.resize(end, 0);
}

/// A stretch of keys.
pub(super) enum Stretch<'a> {
    Run { key: u32, count: usize },
    Packed(&'a [u8]),
}

/// Takes the next stretch from the front of `bytes`.
pub(super) fn next_stretch<'a>(bytes: &mut &'a [u8], width: u8) -> Option<Stretch<'a>> {
    let header = read_varint(bytes)?;
    if header & 1 == 1 {
        return bytes.split_off(..(header >> 1) * usize::from(width)).map(Stretch::Packed);
    }
    let key = bytes.split_off(..usize::from(width.div_ceil(8)))?;
    let key = key.iter().rev().fold(0, |key, &byte| key << 8 | u32::from(byte));
    Some(Stretch::Run { key, count: header >> 1 })
}

/// Decodes `count` keys and passes each through `map`. `None` means that the bytes are malformed.
pub(super) fn read<T: Copy>(
    mut bytes: &[u8],
    width: u8,
    count: usize,
    map: impl Fn(u32) -> T + Copy,
) -> Option<Vec<T>> {
    let mut out = Vec::with_capacity(count + 8);
    while out.len() < count {
        match next_stretch(&mut bytes, width)? {
            Stretch::Run { key, count: repeats } => out.resize(count.min(out.len() + repeats), map(key)),
            Stretch::Packed(packed) => unpack(packed, width, map, &mut out)?,
        }
    }
    out.truncate(count);
    Some(out)
}

fn unpack<T: Copy>(packed: &[u8], width: u8, map: impl Fn(u32) -> T + Copy, out: &mut Vec<T>) -> Option<()> {
    macro_rules! by_width {
        ($($bits:literal)*) => {
            match width {
                8 => out.extend(packed.iter().map(|&key| map(key.into()))),
                16 => out.extend(packed.as_chunks().0.iter().map(|&key| map(u16::from_le_bytes(key).into()))),
                24 => out.extend(packed.as_chunks().0.iter().map(|&[a, b, c]| map(u32::from_le_bytes([a, b, c, 0])))),
                $($bits => unpack_narrow::<T, $bits>(packed, map, out),)*
                _ => return None,
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 9 10 11 12 13 14 15);
    Some(())
}

/// Eight keys take `WIDTH` bytes, so one load holds them all, and the shifts are constants.
fn unpack_narrow<T: Copy, const WIDTH: usize>(packed: &[u8], map: impl Fn(u32) -> T, out: &mut Vec<T>) {
    let eight = |bytes: [u8; 16]| -> [T; 8] {
        let word = u128::from_le_bytes(bytes);
        std::array::from_fn(|index| map((word >> (index * WIDTH)) as u32 & ((1 << WIDTH) - 1)))
    };
    let mut rest = packed;
    while let Some(&bytes) = rest.first_chunk() {
        out.extend_from_slice(&eight(bytes));
        rest = &rest[WIDTH..];
    }
    for last in rest.chunks(WIDTH) {
        let mut bytes = [0; 16];
        bytes[..last.len()].copy_from_slice(last);
        out.extend_from_slice(&eight(bytes));
    }
}

fn write_varint(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = *bytes.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
