//! Whole columns of terms.
//!
//! A column is a `Decimal128Array` of ids, in which null is unbound, or a dictionary with `Int32`
//! keys over one. Every function here reads both, and reads an array of any other type as unbound.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, LargeBinaryArray, NullBufferBuilder, StringArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{Decimal128Type, Int32Type};

use crate::packed::{DECIMAL, INTEGER};
use crate::{Lexicon, Packed, TERM_TYPE, Term, order};

/// The [`Packed::form`] of each number in a column.
#[derive(Clone, Copy, Debug)]
pub enum Forms<'a> {
    /// One form for all.
    All(u8),
    /// A form for each.
    Each(&'a [u8]),
}

fn array(ids: ScalarBuffer<i128>, nulls: Option<NullBuffer>) -> Decimal128Array {
    Decimal128Array::new(ids, nulls).with_data_type(TERM_TYPE)
}

/// The id of each spelling. [`Lexicon::learn`] makes them known.
pub fn identify(spellings: &StringArray) -> Decimal128Array {
    let ids: Vec<_> = spellings.iter().map(|spelling| spelling.map_or(0, |text| Term::of(text).0)).collect();
    array(ids.into(), spellings.nulls().cloned())
}

/// The id of each stored number.
pub fn unpack(digits: &[i64], forms: Forms<'_>) -> Decimal128Array {
    let id = |digits: i64, form: u8| Term::from_packed(Packed { digits, form }).0;
    /// A loop compiled for one form.
    fn all<const FORM: u8>(digits: &[i64]) -> Vec<i128> {
        digits.iter().map(|&digits| Term::from_packed(Packed { digits, form: FORM }).0).collect()
    }
    let ids = match forms {
        Forms::All(INTEGER) => all::<INTEGER>(digits),
        Forms::All(form) if form == DECIMAL + 1 => all::<{ DECIMAL + 1 }>(digits),
        Forms::All(form) if form == DECIMAL + 2 => all::<{ DECIMAL + 2 }>(digits),
        Forms::All(form) => digits.iter().map(|&digits| id(digits, form)).collect(),
        Forms::Each(forms) => digits.iter().zip(forms).map(|(&digits, &form)| id(digits, form)).collect(),
    };
    array(ids.into(), None)
}

/// The id in each row, with 0 for null. A flat column without nulls is not copied.
pub fn terms(column: &dyn Array) -> ScalarBuffer<i128> {
    if let Some(dictionary) = column.as_dictionary_opt::<Int32Type>() {
        let (keys, values) = (dictionary.keys(), terms(dictionary.values()));
        return without_nulls(gather(&values, keys.values()), keys.nulls());
    }
    match column.as_primitive_opt::<Decimal128Type>() {
        Some(ids) if ids.null_count() == 0 => ids.values().clone(),
        Some(ids) => without_nulls(ids.values().to_vec(), ids.nulls()),
        None => vec![0; column.len()].into(),
    }
}

/// The value of each key. The key under a null may be out of range.
pub(crate) fn gather(values: &[i128], keys: &[i32]) -> Vec<i128> {
    keys.iter().map(|&key| values.get(key as usize).copied().unwrap_or(0)).collect()
}

fn without_nulls(mut ids: Vec<i128>, nulls: Option<&NullBuffer>) -> ScalarBuffer<i128> {
    if let Some(nulls) = nulls {
        (!nulls.inner()).set_indices().for_each(|row| ids[row] = 0);
    }
    ids.into()
}

/// A flat column of these ids, in which 0 becomes null.
pub fn from_terms(ids: Vec<i128>) -> ArrayRef {
    from_buffer(ids.into())
}

pub(crate) fn from_buffer(ids: ScalarBuffer<i128>) -> ArrayRef {
    let bound = NullBuffer::new(BooleanBuffer::collect_bool(ids.len(), |row| Term(ids[row]).is_bound()));
    Arc::new(array(ids, Some(bound).filter(|bound| bound.null_count() > 0)))
}

/// The spelling of each term, with null for one that is unbound or that the lexicon does not know.
///
/// # Panics
///
/// If the spellings exceed the 2 GiB that a `StringArray` holds.
pub fn spell(column: &dyn Array, lexicon: &Lexicon) -> StringArray {
    /// After this many rows, their mean length says how much room the rest need.
    const SAMPLE_ROWS: usize = 32;
    lexicon.prepare(column);
    let (ids, view) = (terms(column), lexicon.view());
    let mut text = String::new();
    let mut ends = Vec::with_capacity(ids.len() + 1);
    let mut nulls = NullBufferBuilder::new(ids.len());
    ends.push(0);
    for (row, &id) in ids.iter().enumerate() {
        if row == SAMPLE_ROWS {
            text.reserve((text.len() / SAMPLE_ROWS + 4).min(128) * ids.len());
        }
        nulls.append(view.spell(Term(id), &mut text));
        ends.push(text.len() as i32);
    }
    assert!(i32::try_from(text.len()).is_ok(), "the spellings of one batch exceed 2 GiB");
    StringArray::new(OffsetBuffer::new(ends.into()), text.into_bytes().into(), nulls.finish())
}

/// A `LargeBinary` array without nulls whose order is that of [`Lexicon::compare`], also between
/// batches. Two keys are equal only if their terms are.
pub fn order_keys(column: &dyn Array, lexicon: &Lexicon) -> ArrayRef {
    lexicon.prepare(column);
    let (ids, view) = (terms(column), lexicon.view());
    let (mut bytes, mut scratch) = (Vec::with_capacity(ids.len() * 32), String::new());
    let ends = ids.iter().map(|&id| {
        order::write_key(Term(id), &view, &mut scratch, &mut bytes);
        bytes.len() as i64
    });
    let offsets = OffsetBuffer::new(std::iter::once(0).chain(ends).collect());
    Arc::new(LargeBinaryArray::new(offsets, bytes.into(), None))
}

/// For each term, one that stands for its kind. Of the terms of one kind, only the least and the greatest matter to
/// whether any is less or greater than some value.
pub fn kinds(column: &dyn Array, lexicon: &Lexicon) -> ArrayRef {
    lexicon.prepare(column);
    let view = lexicon.view();
    from_terms(terms(column).iter().map(|&id| order::kind(Term(id), &view).0).collect())
}
