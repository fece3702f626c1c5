//! The durable log of Bifrons: named streams of Arrow rows, each with an event time and a position.
//!
//! Small writes are [`Commit`]s, which share one write-ahead log and stay in memory as a stream's *hot tail*
//! until they are flushed to Parquet *segments*. Large ones go through a [`Loader`] straight to segments. A
//! reader takes a [`Snapshot`], asks a stream for the [`Part`]s that may matter, and reads them by column.
//! A store is a folder, or a prefix in a bucket ([`BucketOptions`]).
//! The log knows no query language. `docs/storage.md` describes the files and what survives a crash.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMillisecondArray};
//! use bifrons_log::{Commit, Kind, Log, PartFilter, StreamSpec};
//!
//! let batch = RecordBatch::try_from_iter([
//!     ("time", Arc::new(TimestampMillisecondArray::from(vec![2_000, 1_000])) as ArrayRef),
//!     ("speed", Arc::new(Int64Array::from(vec![52, 50]))),
//! ])?;
//! let spec = StreamSpec { kind: Kind::Quads, schema: batch.schema(), cluster_by: None };
//!
//! let folder = tempfile::tempdir()?;
//! let log = Log::open(&folder)?;
//! let appended = log.append(Commit::new().append("traffic", spec, batch)).wait()?;
//! assert_eq!(appended.positions[0], 0..2);
//!
//! let snapshot = log.snapshot();
//! let traffic = snapshot.stream("traffic").ok_or("no such stream")?;
//! let parts = traffic.parts(&PartFilter { time: 0..=1_500, ..PartFilter::default() });
//! assert_eq!(parts[0].read("speed")?.len(), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bucket;
mod checkpoint;
mod columns;
mod commit;
mod envelope;
mod error;
mod files;
mod layout;
mod ledger;
mod loader;
mod log;
mod manifest;
mod merger;
mod ordered;
mod pages;
mod parcel;
mod part;
mod receipts;
mod recovery;
mod rewrite;
mod segment;
mod snapshot;
mod spec;
mod stream;
mod verify;
mod wal;
mod widen;
mod writer;

pub use self::bucket::{BucketOptions, BucketSettings, is_bucket};
pub use self::commit::{Appended, COMMIT_BYTES_MAX, Commit, RECORD_BYTES_MAX};
pub use self::error::{Error, Result};
pub use self::loader::{LoadOptions, Loaded, Loader};
pub use self::log::{Health, Log, Options, WeakLog};
pub use self::manifest::FORMAT_VERSION;
pub use self::ordered::{EMPTY, REVISION, Revision, SEQ};
pub use self::part::{Part, PartFilter};
pub use self::receipts::RECEIPTS_KEPT;
pub use self::snapshot::Snapshot;
pub use self::spec::{Kind, POSITION, SERIES, StreamSpec, TIME, is_storable};
pub use self::stream::StreamView;
pub use self::verify::{Damage, Verified};
pub use self::writer::{Pending, SyncHold};
