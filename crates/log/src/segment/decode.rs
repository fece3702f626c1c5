//! From the verified bytes of a column chunk to an Arrow array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, StringArray, TimestampMillisecondArray, UInt8Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::footer::{Chunk, Coding};
use super::hybrid::{self, Stretch};
use crate::columns::Dictionary;
use crate::error::{Error, Result};

/// Decodes the column `column` of the row group `group`, given the bytes that `chunk` describes.
pub(super) fn decode(
    metadata: &ArrowReaderMetadata,
    group: usize,
    column: usize,
    chunk: &Chunk,
    bytes: Bytes,
) -> Result<ArrayRef> {
    let window = Window { offset: chunk.extent.offset, bytes };
    let row_group = metadata.metadata().row_group(group);
    let rows = row_group.num_rows() as usize;
    if chunk.coding == Coding::Library {
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(window, metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), [column]))
            .with_batch_size(rows)
            .build()?;
        return Ok(reader.next().ok_or_else(malformed)??.column(0).clone());
    }
    let mut pages = SerializedPageReader::new(Arc::new(window), row_group.column(chunk.leaf), rows, None)?;
    let dictionary = if let Coding::Offsets(_) = chunk.coding {
        pages.skip_next_page()?;
        Bytes::new()
    } else {
        pages.get_next_page()?.ok_or_else(malformed)?.buffer().clone()
    };
    let Some(Page::DataPageV2 { buf, num_nulls, def_levels_byte_len, .. }) = pages.get_next_page()? else {
        return Err(malformed());
    };
    let data_type = metadata.schema().field(column).data_type();
    if num_nulls as usize == rows {
        return Ok(new_null_array(data_type, rows));
    }
    let (validity, keys) = buf.split_at_checked(def_levels_byte_len as usize).ok_or_else(malformed)?;
    let nulls = if num_nulls > 0 { Some(read_validity(validity, rows)?) } else { None };
    Keys { bytes: keys, rows, nulls }.look_up(chunk.coding, &dictionary, data_type)
}

struct Keys<'a> {
    bytes: &'a [u8],
    rows: usize,
    nulls: Option<NullBuffer>,
}

impl Keys<'_> {
    fn look_up(self, coding: Coding, dictionary: &[u8], data_type: &DataType) -> Result<ArrayRef> {
        let integers = match (coding, data_type) {
            (Coding::Strings, _) => {
                let keys = Int32Array::try_new(self.map(u32::cast_signed)?.into(), self.nulls)?;
                return Ok(Arc::new(Dictionary::try_new(keys, Arc::new(read_strings(dictionary)?))?));
            }
            (Coding::Offsets(base), DataType::UInt8) => {
                let bytes = self.map(move |key| (base as u8).wrapping_add(key as u8))?;
                return Ok(Arc::new(UInt8Array::try_new(bytes.into(), self.nulls)?));
            }
            (Coding::Offsets(base), _) => self.map(move |key| base.wrapping_add(key.into()))?,
            _ => {
                let entries = dictionary.as_chunks().0;
                self.map(|key| entries.get(key as usize).map_or(0, |&entry| i64::from_le_bytes(entry)))?
            }
        };
        Ok(match data_type {
            DataType::Timestamp(_, zone) => Arc::new(
                TimestampMillisecondArray::try_new(integers.into(), self.nulls)?
                    .with_timezone_opt(zone.clone()),
            ),
            _ => Arc::new(Int64Array::try_new(integers.into(), self.nulls)?),
        })
    }

    /// One value for each row, zero where it is null.
    fn map<T: Copy + Default>(&self, map: impl Fn(u32) -> T + Copy) -> Result<Vec<T>> {
        let (&width, keys) = self.bytes.split_first().ok_or_else(malformed)?;
        let count = self.rows - self.nulls.as_ref().map_or(0, NullBuffer::null_count);
        let values = hybrid::read(keys, width, count, map).ok_or_else(malformed)?;
        let Some(nulls) = &self.nulls else { return Ok(values) };
        let mut spread = vec![T::default(); self.rows];
        for (row, value) in nulls.valid_indices().zip(values) {
            spread[row] = value;
        }
        Ok(spread)
    }
}

fn read_validity(mut bytes: &[u8], rows: usize) -> Result<NullBuffer> {
    match hybrid::next_stretch(&mut bytes, 1) {
        Some(Stretch::Packed(bits)) if bits.len() * 8 >= rows => {
            Ok(NullBuffer::new(BooleanBuffer::new(Buffer::from(bits), 0, rows)))
        }
        _ => Err(malformed()),
    }
}

fn read_strings(mut plain: &[u8]) -> Result<StringArray> {
    let (mut text, mut offsets) = (Vec::with_capacity(plain.len()), vec![0]);
    while let Some((&length, rest)) = plain.split_first_chunk() {
        let (entry, rest) =
            rest.split_at_checked(u32::from_le_bytes(length) as usize).ok_or_else(malformed)?;
        text.extend_from_slice(entry);
        offsets.push(i32::try_from(text.len()).map_err(|_| malformed())?);
        plain = rest;
    }
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), None)?)
}

fn malformed() -> Error {
    Error::internal("a page is malformed")
}

/// The bytes of a file from `offset` on, so that the `parquet` crate sees only what has been verified.
struct Window {
    offset: u64,
    bytes: Bytes,
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let outside = || ParquetError::General("a page lies outside its column".into());
        self.bytes.get_bytes(start.checked_sub(self.offset).ok_or_else(outside)?, length)
    }
}
