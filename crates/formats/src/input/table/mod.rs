//! Tables.
#![allow(dead_code, missing_docs)]

mod options;

use arrow::datatypes::{Field, SchemaRef};
use arrow::record_batch::RecordBatch;
pub use options::{DateOrder, DeclaredColumn, EpochUnit, Metadata, TableOptions};

use super::{InputFormat, ReadError, ReadOptions};

/// The name by which the user knows a column of a table stream.
pub fn column_name(field: &Field) -> &str {
    field.metadata().get("name").unwrap_or(field.name())
}

/// Whether this is the `time` of a static table, which is 0 and is not the user's.
pub fn is_hidden(field: &Field) -> bool {
    field.metadata().contains_key("hidden")
}

/// What a broker says about a message.
#[derive(Debug, Clone, Copy, Default)]
pub struct Envelope<'a> {
    pub key: Option<&'a [u8]>,
    pub topic: Option<&'a str>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp_ms: Option<i64>,
    pub arrival_ms: i64,
}

pub struct TableBuilder(());

pub(super) fn pending() -> ReadError {
    ReadError::Usage("tables cannot be read yet".into())
}

impl TableBuilder {
    pub fn new(_options: &ReadOptions) -> Result<Self, ReadError> {
        Ok(Self(()))
    }
    pub fn add(&mut self, _: &[u8], _: InputFormat, _: &Envelope<'_>) -> Result<u64, ReadError> {
        Err(pending())
    }
    pub fn add_lines(
        &mut self,
        _: &[u8],
        _: InputFormat,
        _: &Envelope<'_>,
        _: impl FnMut(&[u8], ReadError),
    ) -> u64 {
        0
    }
    pub fn adopt(&mut self, _schema: &SchemaRef) {}
    pub fn schema(&self) -> Option<SchemaRef> {
        None
    }
    pub fn len(&self) -> usize {
        0
    }
    pub fn is_empty(&self) -> bool {
        true
    }
    pub fn finish(&mut self) -> RecordBatch {
        RecordBatch::new_empty(arrow::datatypes::Schema::empty().into())
    }
}
