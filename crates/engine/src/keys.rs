//! Numbers the distinct keys of an operator by their [`codes`], so that everything after works on small
//! integers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::concat;
use arrow::datatypes::{FieldRef, Int32Type, Int64Type};

use crate::Result;
use crate::codes::{codes, row_codes};
use crate::columns::{BATCH_ROWS, flat_field, gather};
use crate::numbering::Numbering;

/// The number of a key that is not in the table.
pub(crate) const ABSENT: u32 = u32::MAX;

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
        let mut numbers = vec![0; codes.len()];
        for (numbers, codes) in numbers.chunks_mut(AT_ONCE).zip(codes.chunks(AT_ONCE)) {
            self.expect(codes);
            for (number, &code) in numbers.iter_mut().zip(codes) {
                *number = self.number(code);
            }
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
/// keys is looked up once. Small integers are the entries of a dictionary too.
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

    /// The numbers of a column's rows, if they are entries.
    fn of(&mut self, column: &ArrayRef, table: &mut impl Numbers) -> Result<Option<Vec<u32>>> {
        let entries_max = Self::ENTRIES_PER_ROW_MAX * column.len();
        if column.null_count() > 0 {
            return Ok(None);
        }
        if let Some(integers) = column.as_primitive_opt::<Int64Type>().map(|own| own.values()) {
            let bound = integers.iter().fold(0, |bits, &value| bits | value as usize);
            return Ok((bound < entries_max).then(|| {
                if self.entries.take().is_some() {
                    self.numbers.clear();
                }
                self.numbers.resize(self.numbers.len().max(bound + 1), Self::UNKNOWN);
                let entries = integers.iter().map(|&value| value as usize);
                remembered(&mut self.numbers, entries, |entry| table.number(entry as i128))
            }));
        }
        let dictionary =
            column.as_dictionary_opt::<Int32Type>().filter(|own| own.values().len() <= entries_max);
        let Some((keys, entries)) = dictionary.map(|own| (own.keys().values(), own.values())) else {
            return Ok(None);
        };
        if !self.entries.as_ref().is_some_and(|known| known.to_data().ptr_eq(&entries.to_data())) {
            let numbers = vec![Self::UNKNOWN; entries.len()];
            *self = Self { entries: Some(Arc::clone(entries)), codes: codes(entries)?, numbers };
        }
        let entries = keys.iter().map(|&entry| entry as usize);
        Ok(Some(remembered(&mut self.numbers, entries, |entry| table.number(self.codes[entry]))))
    }
}

#[inline(always)]
fn remembered(
    numbers: &mut [u32],
    entries: impl Iterator<Item = usize>,
    mut number_of: impl FnMut(usize) -> u32,
) -> Vec<u32> {
    let number = |entry: usize| {
        if numbers[entry] == DictionaryNumbers::UNKNOWN {
            numbers[entry] = number_of(entry);
        }
        numbers[entry]
    };
    entries.map(number).collect()
}

fn number_rows(
    columns: &[ArrayRef],
    rows: usize,
    seen: &mut DictionaryNumbers,
    mut table: impl Numbers,
) -> Result<Vec<u32>> {
    Ok(match columns {
        _ if rows == 0 => Vec::new(),
        [] => vec![table.number(0); rows],
        [column] if let Some(numbers) = seen.of(column, &mut table)? => numbers,
        _ => table.of_all(&row_codes(columns)?),
    })
}
