//! Numbers the distinct keys of an operator, so that everything after works on small integers.
//!
//! A key is compared by a 128-bit code: the value itself for one column of numbers or short text, and otherwise a hash
//! under a secret that is random for each process, at which width a collision is not a practical concern.
//! Nulls are equal to each other.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Float64Type, Int32Type};
use arrow::row::{RowConverter, SortField};
use xxhash_rust::xxh3::xxh3_128_with_secret;

use crate::Result;
use crate::columns::{BATCH_ROWS, flat_field, flatten, gather};
use crate::numbering::Numbering;

/// The number of a key that is not in the table.
pub(crate) const ABSENT: u32 = u32::MAX;

static SECRET: LazyLock<[u8; 192]> = LazyLock::new(|| {
    let random = RandomState::new();
    std::array::from_fn(|index| random.hash_one(index) as u8)
});

/// The distinct keys seen so far, numbered in order of appearance.
#[derive(Default)]
pub(crate) struct KeyTable {
    numbers: Numbering,
    dictionary: DictionaryNumbers,
}

impl KeyTable {
    /// Makes room, for an operator whose keys are mostly distinct.
    pub(crate) fn reserve(&mut self, keys: usize) {
        self.numbers.reserve(keys);
    }

    pub(crate) fn len(&self) -> usize {
        self.numbers.codes().len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.numbers.bytes()
    }

    /// The number of each row's key. New keys are added.
    pub(crate) fn intern(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        number_rows(columns, rows, &mut self.dictionary, &mut self.numbers)
    }

    /// The table for looking up alone.
    pub(crate) fn finish(self) -> KeyIndex {
        /// A larger sieve would miss the cache as the table does.
        const KEYS_MAX: usize = 1 << 18;
        let words =
            if (64..=KEYS_MAX).contains(&self.len()) { (self.len() / 2).next_power_of_two() } else { 0 };
        let mut sieve = vec![0; words];
        for &key in self.numbers.codes().iter().filter(|_| words > 0) {
            let (word, bit) = place(key, words);
            sieve[word] |= bit;
        }
        KeyIndex { numbers: self.numbers, sieve }
    }
}

/// A [`KeyTable`] that is complete, behind a sieve of bits that turns most absent keys away at a glance.
pub(crate) struct KeyIndex {
    numbers: Numbering,
    sieve: Vec<u64>,
}

impl KeyIndex {
    /// The number of each row's key, or [`ABSENT`].
    pub(crate) fn find(
        &self,
        columns: &[ArrayRef],
        rows: usize,
        seen: &mut DictionaryNumbers,
    ) -> Result<Vec<u32>> {
        number_rows(columns, rows, seen, self)
    }
}

/// What gives the codes of rows their numbers.
trait Numbers {
    fn number(&mut self, code: i128) -> u32;

    /// Prepares for the numbers of these codes.
    fn expect(&self, codes: &[i128]);

    fn of_all(&mut self, codes: &[i128]) -> Vec<u32> {
        const AT_ONCE: usize = 128;
        let (mut numbers, mut previous) = (Vec::with_capacity(codes.len()), None);
        for codes in codes.chunks(AT_ONCE) {
            self.expect(codes);
            // Operators emit the rows of a key together, so the previous row often has the answer.
            numbers.extend(codes.iter().map(|&code| match previous {
                Some((known, number)) if known == code => number,
                _ => previous.insert((code, self.number(code))).1,
            }));
        }
        numbers
    }
}

impl Numbers for &mut Numbering {
    #[inline(always)]
    fn number(&mut self, code: i128) -> u32 {
        self.intern(code)
    }

    fn expect(&self, codes: &[i128]) {
        self.warm(codes);
    }
}

impl Numbers for &KeyIndex {
    #[inline(always)]
    fn number(&mut self, code: i128) -> u32 {
        let (word, bit) = place(code, self.sieve.len());
        if self.sieve.get(word).is_some_and(|word| word & bit == 0) {
            return ABSENT;
        }
        self.numbers.find(code).unwrap_or(ABSENT)
    }

    fn expect(&self, codes: &[i128]) {
        if self.sieve.is_empty() {
            self.numbers.warm(codes);
        }
    }
}

/// A key's word and bit in a sieve, whose length is a power of two.
#[inline]
fn place(code: i128, words: usize) -> (usize, u64) {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    let mixed = (code as u64 ^ (code >> 64) as u64).wrapping_mul(GOLDEN_RATIO);
    ((mixed >> 40) as usize & words.wrapping_sub(1), 1 << (mixed >> 58))
}

/// A [`KeyTable`] that can give its keys back.
pub(crate) struct Keys {
    fields: Vec<FieldRef>,
    table: KeyTable,
    /// For each column, the values of the keys in order of their numbers, in pieces.
    pieces: Vec<Vec<ArrayRef>>,
    pieces_bytes: usize,
}

impl Keys {
    pub(crate) fn new(fields: &[FieldRef]) -> Self {
        let fields: Vec<_> = fields.iter().map(flat_field).collect();
        let pieces = fields.iter().map(|field| vec![new_empty_array(field.data_type())]).collect();
        Self { fields, table: KeyTable::default(), pieces, pieces_bytes: 0 }
    }

    pub(crate) fn reserve(&mut self, keys: usize) {
        self.table.reserve(keys);
    }

    pub(crate) fn fields(&self) -> &[FieldRef] {
        &self.fields
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.table.bytes() + self.pieces_bytes
    }

    /// The number of each row's key. New keys are added.
    pub(crate) fn intern(&mut self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let known = self.len();
        let numbers = self.table.intern(columns, rows)?;
        self.keep_new(known, &numbers, columns, |row| row as u32).map(|()| numbers)
    }

    /// The same for the keys that have the `wanted` numbers in `other`.
    pub(crate) fn intern_from(&mut self, other: &mut Self, wanted: &[u32]) -> Result<Vec<u32>> {
        let (known, codes) = (self.len(), other.table.numbers.codes());
        let mut numbers = Vec::with_capacity(wanted.len());
        for wanted in wanted.chunks(BATCH_ROWS) {
            let codes: Vec<_> = wanted.iter().map(|&number| codes[number as usize]).collect();
            numbers.extend((&mut self.table.numbers).of_all(&codes));
        }
        self.keep_new(known, &numbers, &other.columns()?, |index| wanted[index]).map(|()| numbers)
    }

    /// Keeps the values of the keys after the first `known`, each from the `row` of its first place in `numbers`.
    fn keep_new(
        &mut self,
        known: usize,
        numbers: &[u32],
        columns: &[ArrayRef],
        row: impl Fn(usize) -> u32,
    ) -> Result<()> {
        if self.len() == known {
            return Ok(());
        }
        let mut first_rows = Vec::with_capacity(self.len() - known);
        for (index, &number) in numbers.iter().enumerate() {
            if number as usize == known + first_rows.len() {
                first_rows.push(row(index));
            }
        }
        for (pieces, piece) in self.pieces.iter_mut().zip(gather(columns, &UInt32Array::from(first_rows))?) {
            self.pieces_bytes += piece.get_array_memory_size();
            pieces.push(piece);
        }
        Ok(())
    }

    /// The keys as columns, in which a key's row is its number.
    pub(crate) fn columns(&mut self) -> Result<Vec<ArrayRef>> {
        let whole = |pieces: &mut Vec<ArrayRef>| {
            *pieces = vec![concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?];
            Ok(Arc::clone(&pieces[0]))
        };
        self.pieces.iter_mut().map(whole).collect()
    }
}

/// The numbers of one dictionary's entries. Successive batches share a dictionary, so that each of its
/// keys is looked up once.
#[derive(Default)]
pub(crate) struct DictionaryNumbers {
    entries: Option<ArrayRef>,
    codes: ScalarBuffer<i128>,
    numbers: Vec<u32>,
}

impl DictionaryNumbers {
    const UNKNOWN: u32 = ABSENT - 1;
    /// With more entries than this, too few would be met twice.
    const ENTRIES_PER_ROW_MAX: usize = 4;

    fn switch_to(&mut self, entries: &ArrayRef) -> Result<()> {
        if !self.entries.as_ref().is_some_and(|known| known.to_data().ptr_eq(&entries.to_data())) {
            let numbers = vec![Self::UNKNOWN; entries.len()];
            *self = Self { entries: Some(Arc::clone(entries)), codes: codes(entries)?, numbers };
        }
        Ok(())
    }
}

fn number_rows(
    columns: &[ArrayRef],
    rows: usize,
    seen: &mut DictionaryNumbers,
    mut table: impl Numbers,
) -> Result<Vec<u32>> {
    if columns.is_empty() {
        return Ok(if rows == 0 { Vec::new() } else { vec![table.number(0); rows] });
    }
    if let [column] = columns
        && let Some(dictionary) = column.as_dictionary_opt::<Int32Type>()
        && dictionary.null_count() == 0
        && dictionary.values().len() <= DictionaryNumbers::ENTRIES_PER_ROW_MAX * rows
    {
        seen.switch_to(dictionary.values())?;
        let (numbers, codes) = (&mut seen.numbers[..], &seen.codes[..]);
        let number = |&entry: &i32| {
            let number = &mut numbers[entry as usize];
            if *number == DictionaryNumbers::UNKNOWN {
                *number = table.number(codes[entry as usize]);
            }
            *number
        };
        return Ok(dictionary.keys().values().iter().map(number).collect());
    }
    Ok(table.of_all(&row_codes(columns)?))
}

fn row_codes(columns: &[ArrayRef]) -> Result<ScalarBuffer<i128>> {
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
    all & ((1 << (8 * length)) - 1) | (length as i128) << 120
}
