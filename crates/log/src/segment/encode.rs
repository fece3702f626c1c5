//! The fast way from a column to a Parquet column chunk: a dictionary page and one page of keys.
//!
//! It serves the columns whose keys are known without hashing: dictionaries, integers in a narrow range, and
//! sorted integers that repeat. The pages are standard. Every other column goes through the `parquet` crate.

use std::borrow::Cow;

use arrow::array::{Array, AsArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::UInt8Type;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use super::footer::Coding;
use super::hybrid;
use crate::columns;
use crate::error::{Error, Result};

/// Runs pay from this mean length.
const RUN_ROWS_MIN: usize = 16;
/// Longer strings are left out of Parquet's statistics.
const STATISTIC_BYTES_MAX: usize = 256;

/// A column as a dictionary and the keys of its rows that are not null.
pub(super) struct Keyed<'a> {
    pub coding: Coding,
    /// In Parquet's plain encoding.
    dictionary: Vec<u8>,
    entries: usize,
    keys: Keys<'a>,
    statistics: Statistics,
}

enum Keys<'a> {
    Each(Cow<'a, [i32]>),
    /// Entry 0 so many times, then entry 1, and so on.
    Runs(Vec<usize>),
}

impl<'a> Keyed<'a> {
    /// `None` if the column does not suit.
    pub fn of(array: &'a dyn Array) -> Option<Self> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let null_count = Some(array.null_count() as u64);
        if let Some((dictionary, entries)) = columns::as_dictionary(array) {
            return Some(Self::strings(valid(dictionary.keys().values(), nulls), entries, null_count));
        }
        if let Some(bytes) = array.as_primitive_opt::<UInt8Type>() {
            let values = valid(bytes.values(), nulls);
            let bound = |value: Option<u8>| value.map(i32::from);
            let (least, greatest) =
                (bound(values.iter().copied().min()), bound(values.iter().copied().max()));
            let (base, top) = (least.unwrap_or(0), greatest.unwrap_or(0));
            return Some(Self {
                coding: Coding::Offsets(base.into()),
                dictionary: (base..=top).flat_map(i32::to_le_bytes).collect(),
                entries: (top - base + 1) as usize,
                keys: Keys::Each(values.iter().map(|&value| i32::from(value) - base).collect()),
                statistics: Statistics::int32(least, greatest, None, null_count, false),
            });
        }
        Self::integers(&valid(columns::as_integers(array)?, nulls), null_count)
    }

    fn strings(keys: Cow<'a, [i32]>, entries: &StringArray, null_count: Option<u64>) -> Self {
        let mut dictionary = Vec::with_capacity(entries.value_data().len() + 4 * entries.len());
        for entry in entries.iter().flatten() {
            dictionary.extend_from_slice(&(entry.len() as u32).to_le_bytes());
            dictionary.extend_from_slice(entry.as_bytes());
        }
        let bounds = arrow::compute::min_string(entries).zip(arrow::compute::max_string(entries));
        let bounds =
            bounds.filter(|(least, greatest)| least.len().max(greatest.len()) <= STATISTIC_BYTES_MAX);
        let (least, greatest) = bounds.map(|(least, greatest)| (least.into(), greatest.into())).unzip();
        let statistics = Statistics::byte_array(least, greatest, None, null_count, false);
        Self {
            coding: Coding::Strings,
            dictionary,
            entries: entries.len(),
            keys: Keys::Each(keys),
            statistics,
        }
    }

    fn integers(values: &[i64], null_count: Option<u64>) -> Option<Self> {
        let statistics = |span: Option<(i64, i64)>| {
            Statistics::int64(span.map(|span| span.0), span.map(|span| span.1), None, null_count, false)
        };
        if let Some(runs) = sorted_runs(values) {
            return Some(Self {
                coding: Coding::Integers,
                dictionary: runs.iter().flat_map(|run| run[0].to_le_bytes()).collect(),
                entries: runs.len(),
                keys: Keys::Runs(runs.iter().map(|run| run.len()).collect()),
                statistics: statistics(values.first().copied().zip(values.last().copied())),
            });
        }
        let (base, top) = columns::span(values)?;
        // The dictionary lists the whole range, used or not, so it must be small beside the rows.
        let entries = usize::try_from(top.abs_diff(base)).ok()?.checked_add(1)?;
        (entries <= (values.len() / 2).max(256)).then(|| Self {
            coding: Coding::Offsets(base),
            dictionary: (base..=top).flat_map(i64::to_le_bytes).collect(),
            entries,
            keys: Keys::Each(values.iter().map(|&value| (value - base) as i32).collect()),
            statistics: statistics(Some((base, top))),
        })
    }

    /// The bytes of the column chunk for `array`, of which this was made, and their description.
    pub fn into_chunk(
        self,
        array: &dyn Array,
        column: ColumnDescPtr,
        zstd: &mut Compressor<'_>,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let dictionary = Page::DictionaryPage {
            buf: zstd.compress(&self.dictionary).map_err(Error::internal)?.into(),
            num_values: self.entries as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let mut body = if column.max_def_level() > 0 { validity(array) } else { Vec::new() };
        let validity_bytes = body.len();
        let (keys, plain_bytes) = self.encode_keys(zstd)?;
        body.extend_from_slice(&keys);
        let data = Page::DataPageV2 {
            buf: body.into(),
            num_values: array.len() as u32,
            encoding: Encoding::RLE_DICTIONARY,
            num_nulls: array.null_count() as u32,
            num_rows: array.len() as u32,
            def_levels_byte_len: validity_bytes as u32,
            rep_levels_byte_len: 0,
            is_compressed: plain_bytes.is_some(),
            statistics: None,
        };
        let mut sink = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let first = pages.write_page(CompressedPage::new(dictionary, self.dictionary.len()))?;
        let data_bytes = validity_bytes + plain_bytes.unwrap_or(keys.len());
        let second = pages.write_page(CompressedPage::new(data, data_bytes))?;
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size((first.uncompressed_size + second.uncompressed_size) as i64)
            .set_num_values(array.len() as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(second.offset as i64)
            .set_statistics(self.statistics)
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: array.len() as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes, closed))
    }

    /// The encoded keys and, if they are compressed, their size before that.
    fn encode_keys(&self, zstd: &mut Compressor<'_>) -> Result<(Vec<u8>, Option<usize>)> {
        let width = hybrid::width_for(self.entries);
        // zstd finds repeats and skew only among whole bytes.
        let byte_width = width.next_multiple_of(8);
        let mut plain = vec![byte_width];
        let keys = match &self.keys {
            Keys::Each(keys) if self.entries > 1 => keys,
            Keys::Each(keys) => return Ok((encode_runs(&[keys.len()], width), None)),
            Keys::Runs(counts) => return Ok((encode_runs(counts, width), None)),
        };
        hybrid::write_packed(keys, byte_width, &mut plain);
        let compressed = zstd.compress(&plain).map_err(Error::internal)?;
        // Bit packing alone is read about twice as fast, so compression must save an eighth of its size.
        let packed_bytes = keys.len() * usize::from(width) / 8;
        if compressed.len() < packed_bytes - packed_bytes / 8 {
            return Ok((compressed, Some(plain.len())));
        }
        let mut packed = vec![width];
        hybrid::write_packed(keys, width, &mut packed);
        Ok((packed, None))
    }
}

fn encode_runs(counts: &[usize], width: u8) -> Vec<u8> {
    let mut out = vec![width];
    for (key, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        hybrid::write_run(key as i32, count, width, &mut out);
    }
    out
}

/// The runs of equal values, if they rise and are long.
fn sorted_runs(values: &[i64]) -> Option<Vec<&[i64]>> {
    let mut runs: Vec<&[i64]> = Vec::new();
    for run in values.chunk_by(|a, b| a == b) {
        if runs.len() > values.len() / RUN_ROWS_MIN || runs.last().is_some_and(|last| last[0] > run[0]) {
            return None;
        }
        runs.push(run);
    }
    Some(runs)
}

fn valid<'a, T: Copy>(values: &'a [T], nulls: Option<&NullBuffer>) -> Cow<'a, [T]> {
    match nulls {
        Some(nulls) => nulls.valid_indices().map(|row| values[row]).collect(),
        None => Cow::Borrowed(values),
    }
}

/// The definition levels of a flat column. Packed one bit wide, they are Arrow's validity bitmap.
fn validity(array: &dyn Array) -> Vec<u8> {
    let mut out = Vec::new();
    match array.nulls() {
        Some(nulls) if (1..array.len()).contains(&nulls.null_count()) => {
            hybrid::write_packed_header(array.len(), &mut out);
            out.extend_from_slice(&nulls.inner().sliced()[..array.len().div_ceil(8)]);
        }
        _ => hybrid::write_run(i32::from(array.null_count() == 0), array.len(), 1, &mut out),
    }
    out
}
