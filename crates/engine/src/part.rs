//! Reading one part of the log: the rows wanted from it, and a cache of its decoded columns.

use std::cell::RefCell;
use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Range;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::{Int64Type, TimestampMillisecondType};
use bifrons_log::{Part, Snapshot};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use xxhash_rust::xxh3::xxh3_128;

use crate::instants::Span;
use crate::scope::Events;
use crate::{Error, Result};

/// Turns stored events into the rows that a language works on.
pub trait Source: Debug + Send + Sync {
    /// Drops the events that do not match from `rows`. This is called once for each part.
    fn select(&self, part: &PartReader, rows: &mut Selection) -> Result<()>;

    /// The columns of a batch of the rows that remain.
    fn read(&self, part: &PartReader, rows: &Selection) -> Result<Vec<ArrayRef>>;
}

/// Some rows of a part, in order.
#[derive(Clone, Debug)]
pub enum Selection {
    /// Consecutive rows.
    Range(Range<usize>),
    /// Any rows.
    Rows(UInt32Array),
}

impl Selection {
    /// The number of rows.
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Rows(rows) => rows.len(),
        }
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Keeps the rows for which `wanted`, given the row's number in the part, is true.
    pub fn retain(&mut self, mut wanted: impl FnMut(usize) -> bool) {
        // Writing every row and advancing only past the wanted ones has no branch to mispredict.
        let (mut kept, mut count) = (vec![0; self.len()], 0);
        let mut offer = |row: u32| {
            kept[count] = row;
            count += usize::from(wanted(row as usize));
        };
        match self {
            Self::Range(range) => range.clone().for_each(|row| offer(row as u32)),
            Self::Rows(rows) => rows.values().iter().for_each(|&row| offer(row)),
        }
        if count < self.len() {
            kept.truncate(count);
            *self = Self::Rows(kept.into());
        }
    }

    /// At most `count` of these rows, from the one at `start`.
    pub(crate) fn slice(&self, start: usize, count: usize) -> Self {
        let count = count.min(self.len() - start);
        match self {
            Self::Range(range) => Self::Range(range.start + start..range.start + start + count),
            Self::Rows(rows) => Self::Rows(rows.slice(start, count)),
        }
    }

    /// These rows of a whole column of integers.
    pub(crate) fn values_of(&self, column: &ScalarBuffer<i64>) -> ScalarBuffer<i64> {
        match self {
            Self::Range(range) => column.slice(range.start, range.len()),
            Self::Rows(rows) => rows.values().iter().map(|&row| column[row as usize]).collect(),
        }
    }

    /// These rows of a whole column of the part.
    pub fn of(&self, column: &dyn Array) -> Result<ArrayRef> {
        Ok(match self {
            Self::Range(range) => column.slice(range.start, range.len()),
            Self::Rows(rows) => take(column, rows, None)?,
        })
    }
}

#[derive(Clone)]
pub(crate) struct ColumnBytes;

impl Weighter<ColumnKey, ArrayRef> for ColumnBytes {
    fn weight(&self, _: &ColumnKey, column: &ArrayRef) -> u64 {
        const ENTRY_BYTES: usize = 256;
        (column.get_array_memory_size() + ENTRY_BYTES) as u64
    }
}

/// A part's id, the hash of a column's name, and what was made of the column.
type ColumnKey = (u64, u128, &'static str);

/// Decoded columns, for all queries.
pub(crate) type ColumnCache = LazyLock<Cache<ColumnKey, ArrayRef, ColumnBytes>>;

/// For sliding windows. The next slice, another window and other live queries read a part again soon or never.
pub(crate) static RECENT: ColumnCache = LazyLock::new(|| cache(96 << 20, ColumnBytes));
/// For static graphs and fixed windows, which one query after another reads.
pub(crate) static LASTING: ColumnCache = LazyLock::new(|| cache(512 << 20, ColumnBytes));

pub(crate) fn cache<K: Eq + Hash, V: Clone, W: Weighter<K, V> + Clone>(
    bytes: u64,
    weighter: W,
) -> Cache<K, V, W> {
    // One shard, since a column must fit into a shard, and room for columns that have been read only once.
    let mut options = OptionsBuilder::new();
    options.shards(1).estimated_items_capacity(1024).weight_capacity(bytes).hot_allocation(0.5);
    let options = options.build().expect("the options are constants that the cache accepts");
    Cache::with_options(options, weighter, Default::default(), DefaultLifecycle::default())
}

/// A part, with its columns behind the cache.
pub struct PartReader {
    part: Part,
    snapshot: Option<Snapshot>,
    cache: Option<&'static ColumnCache>,
    /// The columns used so far, which last as long as the reader whatever the cache does.
    used: RefCell<Vec<(ColumnKey, ArrayRef)>>,
}

impl PartReader {
    pub(crate) fn new(part: Part, cache: Option<&'static ColumnCache>) -> Self {
        Self { part, snapshot: None, cache, used: RefCell::default() }
    }

    pub(crate) fn within(self, snapshot: Option<Snapshot>) -> Self {
        Self { snapshot, ..self }
    }

    /// The snapshot that has the part, for a source whose events refer to another stream.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    /// The part, for its statistics.
    pub fn part(&self) -> &Part {
        &self.part
    }

    /// A whole column as it is stored.
    pub fn column(&self, name: &str) -> Result<ArrayRef> {
        self.derived(name, "", || self.column_in_passing(name))
    }

    /// The same, for a column that is not worth caching because what is derived from it is.
    pub fn column_in_passing(&self, name: &str) -> Result<ArrayRef> {
        self.remembered((self.part.id(), xxh3_128(name.as_bytes()), "in passing"), || {
            self.part.read(name).map_err(|error| Error::External(Box::new(error)))
        })
    }

    /// What `make` derives from the column `name`, known to the cache as `form`.
    pub fn derived(
        &self,
        name: &str,
        form: &'static str,
        make: impl FnOnce() -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let key = (self.part.id(), xxh3_128(name.as_bytes()), form);
        self.remembered(key, || match self.cache {
            Some(cache) => cache.get_or_insert_with(&key, make),
            None => make(),
        })
    }

    fn remembered(&self, key: ColumnKey, make: impl FnOnce() -> Result<ArrayRef>) -> Result<ArrayRef> {
        if let Some((_, column)) = self.used.borrow().iter().find(|(used, _)| *used == key) {
            return Ok(column.clone());
        }
        let column = make()?;
        self.used.borrow_mut().push((key, column.clone()));
        Ok(column)
    }

    /// The event time of every row.
    pub fn times(&self) -> Result<ScalarBuffer<i64>> {
        Ok(self.column("time")?.as_primitive::<TimestampMillisecondType>().values().clone())
    }

    /// From the earliest to the latest event time.
    pub(crate) fn time_span(&self) -> Span {
        let (first, last) = self.part.time_span();
        Span::through(first, last)
    }

    /// The rows that are among `events`. No column is read where the statistics decide.
    pub(crate) fn select(&self, events: Events) -> Result<Selection> {
        let mut rows = Selection::Range(0..self.part.rows());
        if self.time_span().intersect(events.times) != self.time_span() {
            let times = self.times()?;
            if self.part.is_sorted_by_time() {
                let row_at = |time| times.partition_point(|&other| other < time);
                rows = Selection::Range(row_at(events.times.since)..row_at(events.times.until));
            } else {
                rows.retain(|row| events.times.contains(times[row]));
            }
        }
        if self.part.position_span().0 < events.from_position {
            self.keep_positions(events.from_position..u64::MAX, &mut rows)?;
        }
        Ok(rows)
    }

    /// Drops the rows from position `end` on.
    pub(crate) fn keep_before(&self, end: u64, rows: &mut Selection) -> Result<()> {
        if self.part.position_span().1 < end { Ok(()) } else { self.keep_positions(0..end, rows) }
    }

    fn keep_positions(&self, wanted: Range<u64>, rows: &mut Selection) -> Result<()> {
        let positions = self.column("position")?;
        let positions = positions.as_primitive::<Int64Type>().values();
        rows.retain(|row| wanted.contains(&(positions[row] as u64)));
        Ok(())
    }
}
