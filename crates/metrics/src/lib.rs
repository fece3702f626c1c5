//! Metrics in the log: how samples get in, and how a selector gets them out.
//!
//! A stream of metrics has a row for each sample: its time, the key of its series and its value. The labels of
//! all series of a log are in one more stream, [`SERIES_STREAM`], from which the label index is built in memory.
//! A [`Writer`] gives series their keys and leaves out the samples that are stored already. A [`Selection`]
//! finds series by their labels and reads each in order of time. A [`Table`] shows labels as columns. A [`Sweep`]
//! forgets the series that have no sample left.
//!
//! ```
//! use bifrons_log::Log;
//! use bifrons_metrics::{Labels, Matcher, NAME, Operator, Selection, Writer};
//!
//! let log = Log::scratch();
//! let mut writer = Writer::new(&log, "metrics");
//! let up: Labels = [(NAME, "up"), ("job", "node")].into_iter().collect();
//! writer.add(up.clone(), [(2_000, 0.0), (1_000, 1.0), (2_000, 0.0)]);
//! writer.commit()?;
//!
//! let matchers = [Matcher::new("job", Operator::Matches, "no.*")?];
//! let selection = Selection::new(&[log.snapshot()], &["metrics".into()], &matchers)?;
//! assert_eq!(selection.labels(0), &up);
//! selection.reader(0..=5_000).read(0..1, |_, times_ms, values| {
//!     assert_eq!((times_ms, values), (&[1_000, 2_000][..], &[1.0, 0.0][..]));
//! })?;
//! # Ok::<(), bifrons_metrics::Error>(())
//! ```

mod index;
mod labels;
mod matcher;
mod metadata;
pub mod remote;
mod replicas;
mod runs;
mod samples;
mod selection;
mod spellings;
mod sweep;
mod table;
mod text;
mod walk;
mod writer;

pub use bifrons_log::{Error, Result};

pub use self::index::SERIES_STREAM;
pub use self::labels::{LABELS_BYTES_MAX, Label, Labels, NAME};
pub use self::matcher::{Matcher, Operator, anchored};
pub use self::metadata::{METADATA_STREAM, Metadata, metadata};
pub use self::samples::{STALE, VALUE, is_stale, spec, streams};
pub use self::selection::{Reader, Selection};
pub use self::sweep::Sweep;
pub use self::table::Table;
pub use self::text::{Dialect, TextParser};
pub use self::writer::{Admitted, Writer};
