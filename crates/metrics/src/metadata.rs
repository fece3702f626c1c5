//! The type, help and unit of metrics. Senders repeat them all the time, and only what is new is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use bifrons_log::{Commit, Error, Kind, Log, Result, Snapshot, StreamSpec, TIME};
use parking_lot::Mutex;

use crate::samples::time_column;

/// The stream that has a row for each [`Metadata`].
pub const METADATA_STREAM: &str = "bifrons:metadata";
const COLUMNS: [&str; 4] = ["name", "type", "help", "unit"];

/// What a target says about a family of metrics.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metadata {
    /// The family's name.
    pub name: String,
    /// Such as `counter` or `unknown`.
    pub kind: String,
    /// A description.
    pub help: String,
    /// Such as `seconds`.
    pub unit: String,
}

#[derive(Default)]
struct Known {
    position: u64,
    all: Arc<BTreeSet<Metadata>>,
}

/// All that has been said, in order of name. Targets may disagree about a family.
pub fn metadata(snapshot: &Snapshot) -> Result<Arc<BTreeSet<Metadata>>> {
    let Some(stream) = snapshot.stream(METADATA_STREAM) else { return Ok(Arc::default()) };
    let known = stream.cache::<Mutex<Known>>();
    let mut known = known.lock();
    for rows in stream.rows_from(known.position) {
        let rows = rows?;
        let columns = COLUMNS.map(|name| rows.column_by_name(name)?.as_string_opt::<i32>());
        let [Some(names), Some(kinds), Some(helps), Some(units)] = columns else {
            return Err(Error::Internal("the stream of metadata has other columns".into()));
        };
        Arc::make_mut(&mut known.all).extend((0..rows.num_rows()).map(|row| {
            let [name, kind, help, unit] =
                [names, kinds, helps, units].map(|column| column.value(row).to_owned());
            Metadata { name, kind, help, unit }
        }));
        known.position += rows.num_rows() as u64;
    }
    Ok(known.all.clone())
}

/// Adds what is new in `said` to the log, without waiting for the sync.
pub(crate) fn store(log: &Log, said: BTreeSet<Metadata>) -> Result<()> {
    let known = metadata(&log.snapshot_unsynced())?;
    let new: Vec<_> =
        said.difference(&known).map(|each| [&each.name, &each.kind, &each.help, &each.unit]).collect();
    if new.is_empty() {
        return Ok(());
    }
    let text = |(index, name)| {
        (name, Arc::new(StringArray::from_iter_values(new.iter().map(|row: &[_; 4]| row[index]))) as ArrayRef)
    };
    let time = (TIME, time_column(vec![0; new.len()]) as ArrayRef);
    let rows = RecordBatch::try_from_iter([time].into_iter().chain((0_usize..).zip(COLUMNS).map(text)))?;
    let spec = StreamSpec { kind: Kind::Table, schema: rows.schema(), cluster_by: None };
    log.append(Commit::new().append(METADATA_STREAM, spec, rows)).accepted().map(drop)
}
