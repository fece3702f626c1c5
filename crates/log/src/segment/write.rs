//! From sorted row groups to the bytes of a Parquet file.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use zstd::bulk::Compressor;

use super::encode::Keyed;
use super::footer::{Chunk, Coding, Extent, ROW_GROUPS_KEY, RowGroup, STREAM_KEY};
use crate::error::{Error, Result};
use crate::layout::PART_ROWS_MAX;
use crate::part::Statistics;
use crate::spec::Shape;

const ZSTD_LEVEL: i32 = 1;
/// If this many values all differ, a column has hundreds of thousands.
const SAMPLE_ROWS: usize = 1024;

/// Builds a segment in memory, so that it can be stored with one write.
pub(super) struct SegmentWriter {
    file: SerializedFileWriter<Vec<u8>>,
    library: ArrowRowGroupWriterFactory,
    zstd: Compressor<'static>,
    row_groups: Vec<RowGroup>,
}

impl SegmentWriter {
    /// The `first` row group stands for all in the choice of encodings.
    pub fn new(shape: &Shape, first: Option<&RecordBatch>) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_data_page_row_count_limit(PART_ROWS_MAX);
        for field in shape.stored.fields() {
            let encoding = match field.data_type() {
                whole if whole.is_integer() || whole.is_temporal() => Encoding::DELTA_BINARY_PACKED,
                // Within a series, most bytes of a value seldom change.
                DataType::Float64 if shape.has_series() => Encoding::BYTE_STREAM_SPLIT,
                DataType::Float64 if first.is_some_and(|first| seldom_repeats(&first[field.name()])) => {
                    Encoding::PLAIN
                }
                _ => continue,
            };
            let path = ColumnPath::new(vec![field.name().clone()]);
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, encoding);
        }
        let writer = ArrowWriter::try_new(Vec::new(), Arc::clone(&shape.stored), Some(properties.build()))?;
        let (file, library) = writer.into_serialized_writer()?;
        let zstd = Compressor::new(ZSTD_LEVEL).map_err(Error::internal)?;
        Ok(Self { file, library, zstd, row_groups: Vec::new() })
    }

    pub fn write(&mut self, batch: &RecordBatch, statistics: Statistics) -> Result<()> {
        let leaves = self.file.schema_descr().columns().to_vec();
        let mut library = self.library.create_column_writers(self.row_groups.len())?.into_iter().enumerate();
        let mut next_leaf = || library.next().ok_or_else(|| Error::internal("a column has no leaf"));
        let mut row_group = self.file.next_row_group()?;
        let mut written = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if let Some(keyed) = Keyed::of(array) {
                let (leaf, _) = next_leaf()?;
                written.push((keyed.coding, leaf, leaf));
                let (bytes, closed) = keyed.into_chunk(array, leaves[leaf].clone(), &mut self.zstd)?;
                row_group.append_column(&bytes, closed)?;
                continue;
            }
            let first = written.last().map_or(0, |(_, _, last)| last + 1);
            let columns = compute_leaves(field, array)?;
            written.push((Coding::Library, first, first + columns.len() - 1));
            for column in &columns {
                let (_, mut writer) = next_leaf()?;
                writer.write(column)?;
                writer.close()?.append_to_row_group(&mut row_group)?;
            }
        }
        let metadata = row_group.close()?;
        self.file.flush().map_err(Error::internal)?;
        let chunk = |(coding, leaf, last_leaf)| {
            let (start, _) = metadata.column(leaf).byte_range();
            let (last_start, last_bytes) = metadata.column(last_leaf).byte_range();
            let extent = Extent::of(self.file.inner(), start as usize, (last_start + last_bytes) as usize);
            Chunk { extent, leaf, coding }
        };
        let chunks = written.into_iter().map(chunk).collect();
        self.row_groups.push(RowGroup { statistics, chunks });
        Ok(())
    }

    /// The file, and where its footer is.
    pub fn finish(mut self, stream: &str) -> Result<(Vec<u8>, Extent)> {
        let row_groups = serde_json::to_string(&self.row_groups).map_err(Error::internal)?;
        self.file.append_key_value_metadata(KeyValue::new(STREAM_KEY.into(), stream.to_owned()));
        self.file.append_key_value_metadata(KeyValue::new(ROW_GROUPS_KEY.into(), row_groups));
        let start = self.file.bytes_written();
        let file = self.file.into_inner()?;
        let footer = Extent::of(&file, start, file.len());
        Ok((file, footer))
    }
}

/// Whether a dictionary of these floats would only overflow, after the library has spent most of its time on it.
fn seldom_repeats(floats: &dyn Array) -> bool {
    let floats = floats.as_primitive::<Float64Type>().values();
    let (step, mut seen) = (floats.len() / SAMPLE_ROWS, HashSet::new());
    step > 0 && floats.iter().step_by(step).all(|float| seen.insert(float.to_bits()))
}
