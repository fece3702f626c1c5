//! A set of changes that is stored whole or not at all, and its form in the write-ahead log.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::columns;
use crate::envelope::{self, Cursor};
use crate::error::{Error, Result};
use crate::receipts;
use crate::segment::{Segment, SegmentStore, Summary};
use crate::spec::{Kind, Shape, StreamSpec};

/// The largest commit. More than this goes through a [`Loader`](crate::Loader).
pub const COMMIT_BYTES_MAX: usize = 512 << 20;
/// The largest record, key and value together. Every manifest holds all records.
pub const RECORD_BYTES_MAX: usize = 16 << 20;

/// Changes to streams and records, applied in order and atomically by [`Log::append`](crate::Log::append).
#[derive(Clone, Default)]
#[must_use]
pub struct Commit {
    pub(crate) operations: Vec<Operation>,
    pub(crate) receipt: Option<Receipt>,
    pub(crate) rollbacks: Option<u64>,
}

/// What became of a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Appended {
    /// The positions of each batch, in the order of [`Commit::append`]. Empty for a repeat.
    pub positions: Vec<Range<u64>>,
    /// Whether the receipt was known, so that the whole commit was ignored.
    pub repeated: bool,
}

#[derive(Clone)]
pub(crate) enum Operation {
    Append { stream: String, spec: StreamSpec, batch: RecordBatch },
    Load(Load),
    DeleteStream { stream: String },
    Put { key: String, value: Bytes },
    Remove { key: String },
}

/// Segments that are already on disk and now join a stream.
#[derive(Clone)]
pub(crate) struct Load {
    pub stream: String,
    pub shape: Arc<Shape>,
    pub segments: Vec<Arc<Segment>>,
    /// The positions in the files.
    pub positions: Range<u64>,
    pub replace: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub stream: String,
    /// The commit is a repeat if any is known.
    pub digests: Vec<u128>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    operations: Vec<StoredOperation>,
    receipt: Option<Receipt>,
}

/// An operation without its attachment: the rows of `Append`, the schema of `Load`, the value of `Put`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredOperation {
    Append { target: Target },
    Load { target: Target, segments: Vec<Summary>, positions: Range<u64>, replace: bool },
    DeleteStream { stream: String },
    Put { key: String },
    Remove { key: String },
}

/// A stream's name, and its spec without the schema.
#[derive(Serialize, Deserialize)]
pub(crate) struct Target {
    pub name: String,
    kind: Kind,
    cluster_by: Option<String>,
}

impl Target {
    pub fn new(name: &str, spec: &StreamSpec) -> Self {
        Self { name: name.to_owned(), kind: spec.kind, cluster_by: spec.cluster_by.clone() }
    }

    pub fn spec(&self, rows: &RecordBatch) -> StreamSpec {
        StreamSpec { kind: self.kind, schema: rows.schema(), cluster_by: self.cluster_by.clone() }
    }
}

impl Commit {
    /// A commit that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends rows to a stream, creating it if need be. An empty batch only creates or widens it.
    pub fn append(self, stream: impl Into<String>, spec: StreamSpec, batch: RecordBatch) -> Self {
        self.with(Operation::Append { stream: stream.into(), spec, batch })
    }

    /// Deletes a stream with its events and receipts, if it exists.
    pub fn delete_stream(self, stream: impl Into<String>) -> Self {
        self.with(Operation::DeleteStream { stream: stream.into() })
    }

    /// Sets a record.
    pub fn put(self, key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.with(Operation::Put { key: key.into(), value: value.into() })
    }

    /// Deletes a record, if it exists.
    pub fn remove(self, key: impl Into<String>) -> Self {
        self.with(Operation::Remove { key: key.into() })
    }

    /// Makes the whole commit a repeat, to be ignored, if `stream` has seen `receipt` before.
    ///
    /// The stream must exist or be created by this commit. It remembers [`RECEIPTS_KEPT`](crate::RECEIPTS_KEPT).
    pub fn receipt(mut self, stream: impl Into<String>, receipt: &str) -> Self {
        self.receipt = Some(Receipt { stream: stream.into(), digests: vec![receipts::digest(receipt)] });
        self
    }

    /// Has the commit refused unless [`Health::rollbacks`](crate::Health::rollbacks) is still this number. Read
    /// it before taking the unsynced snapshot from which the commit is derived. Of several, the least counts.
    pub fn built_on(mut self, rollbacks: u64) -> Self {
        self.rollbacks = Some(self.rollbacks.map_or(rollbacks, |earlier| earlier.min(rollbacks)));
        self
    }

    pub(crate) fn with(mut self, operation: Operation) -> Self {
        self.operations.push(operation);
        self
    }

    /// Whether the commit adds or drops segments, which calls for a new manifest.
    pub(crate) fn changes_segments(&self) -> bool {
        self.operations.iter().any(|each| matches!(each, Operation::Load(_) | Operation::DeleteStream { .. }))
    }

    /// Makes the checks that need no state, and returns about how many bytes the commit takes.
    pub(crate) fn conform(&mut self) -> Result<usize> {
        let mut bytes = 0;
        for operation in &mut self.operations {
            match operation {
                Operation::Append { stream, spec, batch } => {
                    spec.validate(stream)?;
                    *batch = spec.conform(batch, stream)?;
                    bytes += columns::memory_bytes(batch);
                }
                Operation::Put { key, value } if key.len() + value.len() > RECORD_BYTES_MAX => {
                    return Err(too_large("record", key.len() + value.len(), RECORD_BYTES_MAX));
                }
                Operation::Put { key, value } => bytes += key.len() + value.len(),
                Operation::Load(_) | Operation::DeleteStream { .. } | Operation::Remove { .. } => {}
            }
        }
        if bytes > COMMIT_BYTES_MAX { Err(too_large("commit", bytes, COMMIT_BYTES_MAX)) } else { Ok(bytes) }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        let operations = self.operations.iter().map(Operation::stored).collect();
        envelope::write_header(&Header { operations, receipt: self.receipt.clone() }, out)?;
        for operation in &self.operations {
            match operation {
                Operation::Append { batch, .. } => envelope::write_batch(batch, out)?,
                Operation::Load(load) => {
                    envelope::write_batch(&RecordBatch::new_empty(load.shape.spec.schema.clone()), out)?;
                }
                Operation::Put { value, .. } => envelope::write_bytes(value, out),
                Operation::DeleteStream { .. } | Operation::Remove { .. } => {}
            }
        }
        Ok(())
    }

    pub(crate) fn decode(cursor: &mut Cursor<'_>, store: &Arc<SegmentStore>) -> Result<Self> {
        let Header { operations, receipt } = cursor.header()?;
        let operations = operations.into_iter().map(|stored| stored.restore(cursor, store));
        Ok(Self { operations: operations.collect::<Result<_>>()?, receipt, rollbacks: None })
    }
}

fn too_large(what: &str, bytes: usize, bytes_max: usize) -> Error {
    Error::Invalid(format!("a {what} of {bytes} bytes exceeds the limit of {} MiB", bytes_max >> 20))
}

impl Operation {
    fn stored(&self) -> StoredOperation {
        match self {
            Self::Append { stream, spec, .. } => {
                StoredOperation::Append { target: Target::new(stream, spec) }
            }
            Self::Load(load) => StoredOperation::Load {
                target: Target::new(&load.stream, &load.shape.spec),
                segments: load.segments.iter().map(|segment| segment.summary.clone()).collect(),
                positions: load.positions.clone(),
                replace: load.replace,
            },
            Self::DeleteStream { stream } => StoredOperation::DeleteStream { stream: stream.clone() },
            Self::Put { key, .. } => StoredOperation::Put { key: key.clone() },
            Self::Remove { key } => StoredOperation::Remove { key: key.clone() },
        }
    }
}

impl StoredOperation {
    fn restore(self, cursor: &mut Cursor<'_>, store: &Arc<SegmentStore>) -> Result<Operation> {
        Ok(match self {
            Self::Append { target } => {
                let batch = cursor.batch()?;
                Operation::Append { spec: target.spec(&batch), stream: target.name, batch }
            }
            Self::Load { target, segments, positions, replace } => {
                let shape = Shape::new(target.spec(&cursor.batch()?));
                let segments =
                    segments.into_iter().map(|each| Segment::existing(store, &shape, each)).collect();
                Operation::Load(Load { stream: target.name, shape, segments, positions, replace })
            }
            Self::DeleteStream { stream } => Operation::DeleteStream { stream },
            Self::Put { key } => Operation::Put { key, value: Bytes::copy_from_slice(cursor.bytes()?) },
            Self::Remove { key } => Operation::Remove { key },
        })
    }
}
