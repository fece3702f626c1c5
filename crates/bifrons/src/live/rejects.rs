//! Records that could not be read, as a table that SQL can query.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, DictionaryArray, Int64Array, RecordBatch, TimestampMillisecondArray,
};
use arrow::datatypes::{Int32Type, SchemaRef};
use bifrons_formats::time;
use bifrons_log::TIME;

/// The stream of rejected records. Its columns are `time` (of arrival), `stream`, `source`, `reason`, `size`,
/// `bytes`, and `text`, which has the bytes if they are UTF-8.
pub const REJECTS_STREAM: &str = "bifrons:rejects";

/// How much of a record, and of each text about it, is kept.
const KEPT_BYTES_MAX: usize = 64 << 10;

/// A record that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The record as it arrived. Its first 64 KiB are kept.
    pub bytes: Vec<u8>,
    /// What is wrong with it.
    pub reason: String,
}

pub(crate) fn schema() -> SchemaRef {
    rows("", "", &[], 0).schema()
}

/// The rows of `rejects`, which `source` has sent to `stream`.
pub(super) fn rows(stream: &str, source: &str, rejects: &[Reject], time_ms: i64) -> RecordBatch {
    let all = || rejects.iter();
    let times =
        TimestampMillisecondArray::from_value(time_ms, rejects.len()).with_data_type(time::data_type());
    let sizes = Int64Array::from_iter_values(all().map(|reject| reject.bytes.len() as i64));
    let bytes = all().map(|reject| &reject.bytes[..reject.bytes.len().min(KEPT_BYTES_MAX)]);
    RecordBatch::try_from_iter_with_nullable([
        (TIME, Arc::new(times) as ArrayRef, false),
        ("stream", texts(all().map(|_| Some(stream))), true),
        ("source", texts(all().map(|_| Some(source))), true),
        ("reason", texts(all().map(|reject| Some(reject.reason.as_str()))), true),
        ("size", Arc::new(sizes), true),
        ("text", texts(all().map(|reject| str::from_utf8(&reject.bytes).ok())), true),
        ("bytes", Arc::new(BinaryArray::from_iter_values(bytes)), true),
    ])
    .expect("each column has a cell for each reject")
}

fn texts<'a>(cells: impl Iterator<Item = Option<&'a str>>) -> ArrayRef {
    let kept = cells.map(|cell| cell.map(|text| &text[..text.floor_char_boundary(KEPT_BYTES_MAX)]));
    Arc::new(kept.collect::<DictionaryArray<Int32Type>>())
}
