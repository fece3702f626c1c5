//! What the log adds to a segment's Parquet footer.
//!
//! The manifest holds the checksum of the footer, and the footer those of the column chunks. So a read
//! verifies exactly the bytes that it uses, and a file cannot be mistaken for another.

use std::ops::Range;

use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ParquetMetaDataReader;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::part::Statistics;

/// The footer's key for a JSON array of [`RowGroup`].
pub(super) const ROW_GROUPS_KEY: &str = "bifrons.row_groups";
/// The footer's key for the name of the stream, which is there for outside readers.
pub(super) const STREAM_KEY: &str = "bifrons.stream";

/// A range of a file's bytes, and their CRC-32.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub offset: u64,
    pub bytes: usize,
    pub checksum: u32,
}

impl Extent {
    pub fn of(file: &[u8], start: usize, end: usize) -> Self {
        Self { offset: start as u64, bytes: end - start, checksum: crc32fast::hash(&file[start..end]) }
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.bytes as u64
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct RowGroup {
    pub statistics: Statistics,
    /// One for each stored column.
    pub chunks: Vec<Chunk>,
}

/// The bytes of one column in one row group; for a nested column, those of all its leaves.
#[derive(Serialize, Deserialize)]
pub(super) struct Chunk {
    pub extent: Extent,
    /// The column's first leaf in the Parquet schema.
    pub leaf: usize,
    pub coding: Coding,
}

/// Which decoder is fastest for a chunk. Any Parquet reader can decode each of them.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Coding {
    /// Keys into a dictionary of strings.
    Strings,
    /// Keys into a dictionary of 64-bit integers.
    Integers,
    /// Keys into a dictionary that counts up from this number, and so need not be read.
    Offsets(i64),
    /// Whatever the `parquet` crate wrote.
    Library,
}

pub(super) struct Footer {
    pub parquet: ArrowReaderMetadata,
    pub row_groups: Vec<RowGroup>,
}

impl Footer {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parquet = ParquetMetaDataReader::decode_metadata(bytes)?;
        let mut pairs = parquet.file_metadata().key_value_metadata().into_iter().flatten();
        let json = pairs.find(|pair| pair.key == ROW_GROUPS_KEY).and_then(|pair| pair.value.as_deref());
        let row_groups = serde_json::from_str(json.unwrap_or_default()).map_err(Error::internal)?;
        let parquet = ArrowReaderMetadata::try_new(parquet.into(), ArrowReaderOptions::new())?;
        Ok(Self { parquet, row_groups })
    }
}
