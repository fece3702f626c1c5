//! The 128-bit code by which a key is compared.
//!
//! It is the value itself for one column of numbers or short text. Otherwise it is a hash under a secret that is
//! random for each process, at which width a collision is not a practical concern. Nulls are equal to each other.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type};
use arrow::row::{RowConverter, SortField};
use xxhash_rust::xxh3::xxh3_128_with_secret;

use crate::Result;
use crate::columns::flatten;

static SECRET: LazyLock<[u8; 192]> = LazyLock::new(|| {
    let random = RandomState::new();
    std::array::from_fn(|index| random.hash_one(index) as u8)
});

/// A code for each row of one column or more.
pub(crate) fn row_codes(columns: &[ArrayRef]) -> Result<ScalarBuffer<i128>> {
    let secret = &*SECRET;
    let mut all = codes(&columns[0])?;
    for column in &columns[1..] {
        let mix = |(left, right): (&i128, &i128)| {
            xxh3_128_with_secret([left.to_le_bytes(), right.to_le_bytes()].as_flattened(), secret) as i128
        };
        all = all.iter().zip(&codes(column)?).map(mix).collect();
    }
    Ok(all)
}

/// A code for each value of a column. Within one process, equal codes mean equal values.
pub fn codes(column: &ArrayRef) -> Result<ScalarBuffer<i128>> {
    let secret = &*SECRET;
    let hash = |bytes: &[u8]| xxh3_128_with_secret(bytes, secret) as i128;
    // No text is these bytes, and no narrower number is likely to be their hash.
    let null = hash(b"\xff");
    let all: ScalarBuffer<i128> = match column.data_type() {
        DataType::Decimal128(..) => column.as_primitive::<Decimal128Type>().values().clone(),
        DataType::Utf8 => {
            let (offsets, bytes) =
                (column.as_string::<i32>().offsets(), column.as_string::<i32>().value_data());
            let code = |ends: &[i32]| {
                let (rest, length) = (&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                if length < size_of::<i128>() { spelled(rest, length) } else { hash(&rest[..length]) }
            };
            offsets.windows(2).map(code).collect()
        }
        // Adding zero makes the two zeros one.
        DataType::Float64 => column
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .map(|value| (value + 0.0).to_bits().into())
            .collect(),
        DataType::Dictionary(..) => match column.as_dictionary_opt::<Int32Type>() {
            Some(dictionary) if dictionary.values().len() <= dictionary.len() => {
                let entries = codes(dictionary.values())?;
                let code = |&entry: &i32| entries.get(entry as usize).copied().unwrap_or(null);
                dictionary.keys().values().iter().map(code).collect()
            }
            _ => return codes(&flatten(column)?),
        },
        other => match other.primitive_width() {
            Some(4) => {
                column.to_data().buffer::<u32>(0)[..column.len()].iter().map(|&bits| bits.into()).collect()
            }
            Some(8) => {
                column.to_data().buffer::<u64>(0)[..column.len()].iter().map(|&bits| bits.into()).collect()
            }
            _ => {
                let converter = RowConverter::new(vec![SortField::new(other.clone())])?;
                converter
                    .convert_columns(std::slice::from_ref(column))?
                    .iter()
                    .map(|row| hash(row.data()))
                    .collect()
            }
        },
    };
    Ok(match column.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            all.iter().zip(nulls).map(|(&code, is_valid)| if is_valid { code } else { null }).collect()
        }
        None => all,
    })
}

/// The first `length` of `bytes`, which are fewer than 16, below their length.
#[inline(always)]
fn spelled(bytes: &[u8], length: usize) -> i128 {
    let padded = || std::array::from_fn(|index| bytes.get(index).map_or(0, |&byte| byte));
    let all = i128::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
    /// The bits of each length. Shifting 128 of them by a variable is slow.
    const MASKS: [i128; 16] = {
        let (mut masks, mut length) = ([0; 16], 1);
        while length < 16 {
            (masks[length], length) = (masks[length - 1] << 8 | 0xFF, length + 1);
        }
        masks
    };
    all & MASKS[length] | (length as i128) << 120
}
