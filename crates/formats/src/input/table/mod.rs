//! Tables: CSV, JSON and Parquet to batches with the user's columns.
//!
//! Text at the top level is `Dictionary(Int32, Utf8)`, whose entries may repeat or be unused. Times are
//! milliseconds in UTC. The time column is stored as `time` and is the only one without nulls. A stream's schema
//! only ever widens: by a column or a field, from `Null` to a type, or from `Int64` to `Float64`.
//!
//! | Step | Modules |
//! |---|---|
//! | Where a record and its values are | `syntax`, over `csv` with `dialect`, and `json` with `lexer` |
//! | What a value means to its column | `cells`, with `numbers` and `times` |
//! | Which columns there are | `survey`, then `widen` and `event_time` |
//! | What they hold | `layout`, `record` and `column`, with `projection` |
//! | Whole inputs, and messages | `file` with `totals`, `parquet`, and `builder` |

mod builder;
mod cells;
mod column;
mod csv;
mod dialect;
mod event_time;
mod fault;
pub(super) mod file;
mod json;
mod layout;
mod lexer;
mod numbers;
mod options;
pub(super) mod parquet;
mod projection;
mod record;
mod scan;
mod survey;
mod syntax;
mod times;
mod totals;
mod widen;

use arrow::datatypes::Field;
pub use builder::TableBuilder;
pub use options::{DateOrder, DeclaredColumn, EpochUnit, Metadata, TableOptions};
pub use projection::Projection;

use super::Timing;
use crate::time::RANGE_MS;

/// In a field's metadata: the user's name for a column that is stored under another.
const NAME_KEY: &str = "name";
/// In a field's metadata: it is the time of a static table.
const HIDDEN_KEY: &str = "hidden";

/// The key in a field's metadata which says that it, or the field within it that has this path, holds integers
/// that would lose digits if it were widened.
fn large_key(path: &str) -> String {
    format!("large {path}")
}

/// The name by which the user knows a column of a table stream.
pub fn column_name(field: &Field) -> &str {
    field.metadata().get(NAME_KEY).unwrap_or(field.name())
}

/// Whether this is the `time` of a static table, which is 0 and is not the user's.
pub fn is_hidden(field: &Field) -> bool {
    field.metadata().contains_key(HIDDEN_KEY)
}

/// What a broker says about a message. What it leaves out is null in a column of [`Metadata`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Envelope<'a> {
    /// The record's key.
    pub key: Option<&'a [u8]>,
    /// The topic that it came from.
    pub topic: Option<&'a str>,
    /// The partition of that topic.
    pub partition: Option<i32>,
    /// Its offset in that partition.
    pub offset: Option<i64>,
    /// The time that the broker has for it.
    pub timestamp_ms: Option<i64>,
    /// When it arrived here.
    pub arrival_ms: i64,
}

impl Envelope<'_> {
    fn of_clock(timing: &Timing) -> Option<Self> {
        if let Timing::Clock(arrival_ms) = *timing {
            Some(Self { arrival_ms, ..Self::default() })
        } else {
            None
        }
    }

    fn number(&self, wanted: Metadata) -> Option<i64> {
        match wanted {
            Metadata::Partition => self.partition.map(i64::from),
            Metadata::Offset => self.offset,
            Metadata::Timestamp => {
                self.timestamp_ms.filter(|time_ms| RANGE_MS.contains(time_ms)).or(Some(self.arrival_ms))
            }
            Metadata::Arrival => Some(self.arrival_ms),
            Metadata::Key | Metadata::Topic | Metadata::Payload => None,
        }
    }

    fn bytes(&self, wanted: Metadata) -> Option<&[u8]> {
        match wanted {
            Metadata::Key => self.key,
            Metadata::Topic => self.topic.map(str::as_bytes),
            _ => None,
        }
    }
}
