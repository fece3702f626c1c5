//! Arrow kernels that keep dictionaries small.
//!
//! Arrow's own `concat` and `take` carry every dictionary entry along, used or not, and may repeat entries.
//! These keep only the entries in use, and look at each string once per input rather than once per row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int32Array, NullBufferBuilder, RecordBatch, StringArray,
    UInt32Array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, SchemaRef, TimestampMillisecondType};
use foldhash::{HashMap, HashMapExt};

use crate::error::{Error, Result};
use crate::widen;

/// A column of dictionary-encoded strings.
pub(crate) type Dictionary = DictionaryArray<Int32Type>;

pub(crate) fn is_dictionary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(key, value) if **key == DataType::Int32 && **value == DataType::Utf8)
}

pub(crate) fn as_dictionary(array: &dyn Array) -> Option<(&Dictionary, &StringArray)> {
    let dictionary = array.as_dictionary_opt::<Int32Type>()?;
    Some((dictionary, dictionary.values().as_string_opt()?))
}

/// The values of a column of 64-bit integers or of timestamps in milliseconds.
pub(crate) fn as_integers(array: &dyn Array) -> Option<&[i64]> {
    let integers = array.as_primitive_opt::<Int64Type>().map(|array| array.values().as_ref());
    integers.or_else(|| Some(array.as_primitive_opt::<TimestampMillisecondType>()?.values().as_ref()))
}

/// The values of the time or position column of a batch.
pub(crate) fn integers<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a [i64]> {
    let values = batch.column_by_name(name).and_then(|column| as_integers(column));
    values.ok_or_else(|| Error::internal(format!("a batch lacks its column {name:?}")))
}

/// The least and the greatest of `values`.
pub(crate) fn span(values: &[i64]) -> Option<(i64, i64)> {
    let first = *values.first()?;
    Some(values.iter().fold((first, first), |(least, greatest), &v| (least.min(v), greatest.max(v))))
}

/// The bytes that the rows of a batch take in memory.
pub(crate) fn memory_bytes(batch: &RecordBatch) -> usize {
    let bytes = |column: &ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}

/// Rebuilds a dictionary that is much larger than its column, or that has null entries.
pub(crate) fn trim(array: &ArrayRef) -> Result<ArrayRef> {
    match as_dictionary(array) {
        Some((_, entries)) if entries.len() > 2 * array.len() + 16 || entries.null_count() > 0 => {
            unite(&[array])
        }
        _ => Ok(array.clone()),
    }
}

/// Joins batches end to end, under a schema that is at least as wide as theirs.
///
/// In the result, the entries of a dictionary are distinct and in use.
pub(crate) fn concat(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    if batches.is_empty() {
        return Ok(RecordBatch::new_empty(schema.clone()));
    }
    let batches = batches.iter().map(|batch| widen::batch(batch, schema)).collect::<Result<Vec<_>>>()?;
    let column = |(index, field): (usize, &Arc<Field>)| {
        let arrays: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
        if is_dictionary(field.data_type()) { unite(&arrays) } else { Ok(arrow::compute::concat(&arrays)?) }
    };
    let arrays = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema.clone(), arrays)?)
}

/// The given rows of a batch, with dictionaries that hold only their entries.
pub(crate) fn take(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let column = |array: &ArrayRef| -> Result<ArrayRef> {
        let Some((dictionary, entries)) = as_dictionary(array) else {
            return Ok(arrow::compute::take(array, rows, None)?);
        };
        let nulls = match dictionary.nulls() {
            Some(nulls) if nulls.null_count() == nulls.len() => Some(NullBuffer::new_null(rows.len())),
            Some(nulls) if nulls.null_count() > 0 => {
                Some(rows.values().iter().map(|&row| nulls.is_valid(row as usize)).collect())
            }
            _ => None,
        };
        let old_keys: &[i32] = dictionary.keys().values();
        let mut keys: Vec<i32> = rows.values().iter().map(|&row| old_keys[row as usize]).collect();
        let mut used = Vec::new();
        rekey(&mut keys, nulls.as_ref(), entries, |entry| {
            used.push(entry);
            used.len() as i32 - 1
        });
        assemble(keys, nulls, &used)
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(column).collect::<Result<_>>()?)?)
}

fn unite(arrays: &[&dyn Array]) -> Result<ArrayRef> {
    let rows = arrays.iter().map(|array| array.len()).sum();
    let (mut keys, mut all_nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
    let entry_counts =
        arrays.iter().filter_map(|array| Some(as_dictionary(*array)?.1.len().min(array.len())));
    let (mut used, mut known) = (Vec::new(), HashMap::with_capacity(entry_counts.sum::<usize>() / 2));
    for array in arrays {
        let (dictionary, entries) =
            as_dictionary(*array).ok_or_else(|| Error::internal("a column is no dictionary"))?;
        let nulls = dictionary.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let start = keys.len();
        keys.extend_from_slice(dictionary.keys().values());
        rekey(&mut keys[start..], nulls.as_ref(), entries, |entry| {
            *known.entry(entry).or_insert_with(|| {
                used.push(entry);
                used.len() as i32 - 1
            })
        });
        match &nulls {
            Some(nulls) => all_nulls.append_buffer(nulls),
            None => all_nulls.append_n_non_nulls(array.len()),
        }
    }
    assemble(keys, all_nulls.finish(), &used)
}

/// Replaces each key by what `new_key` gives for its entry, asking once for each entry in use.
fn rekey<'a>(
    keys: &mut [i32],
    nulls: Option<&NullBuffer>,
    entries: &'a StringArray,
    mut new_key: impl FnMut(&'a str) -> i32,
) {
    let mut table = vec![-1; entries.len()];
    let mut translate = |keys: &mut [i32]| {
        for key in keys {
            let slot = &mut table[*key as usize];
            if *slot < 0 {
                *slot = new_key(entries.value(*key as usize));
            }
            *key = *slot;
        }
    };
    let Some(nulls) = nulls else { return translate(keys) };
    // The keys of nulls become 0, so that a reader may look them up before it looks at validity.
    let mut done = 0;
    for (start, end) in nulls.valid_slices() {
        keys[done..start].fill(0);
        translate(&mut keys[start..end]);
        done = end;
    }
    keys[done..].fill(0);
}

fn assemble(keys: Vec<i32>, nulls: Option<NullBuffer>, entries: &[&str]) -> Result<ArrayRef> {
    if i32::try_from(entries.iter().map(|entry| entry.len()).sum::<usize>()).is_err() {
        return Err(Error::Invalid("the distinct strings of a column exceed 2 GiB".into()));
    }
    let entries = Arc::new(StringArray::from_iter_values(entries));
    Ok(Arc::new(Dictionary::try_new(Int32Array::try_new(keys.into(), nulls)?, entries)?))
}
