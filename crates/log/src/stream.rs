//! One stream as a snapshot sees it: its segments, and the hot tail that is only in the write-ahead log.

use std::any::Any;
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;

use crate::error::Result;
use crate::layout::{self, PART_ROWS_MAX};
use crate::part::{self, Part, PartFilter, SeriesSpan};
use crate::receipts::{self, Receipts};
use crate::segment::{Segment, unite};
use crate::spec::{POSITION, Shape, StreamSpec};
use crate::{columns, widen};

/// Parts of the tail with fewer rows are merged, once there are [`TINY_PARTS_MAX`] of them in a row.
const TINY_PART_ROWS: usize = 2048;
const TINY_PARTS_MAX: usize = 16;

/// An immutable view of a stream.
#[derive(Clone)]
pub struct StreamView {
    name: Arc<str>,
    id: u64,
    pub(crate) shape: Arc<Shape>,
    pub(crate) next_position: u64,
    pub(crate) horizon_ms: Option<i64>,
    pub(crate) settled_position: u64,
    pub(crate) cache: Arc<OnceLock<Arc<dyn Any + Send + Sync>>>,
    pub(crate) segments: Arc<Segments>,
    /// In order of position, as are the rows within each part.
    pub(crate) tail: Vec<Part>,
    /// Apart from those of commits, so that a busy client cannot make the stream forget its files.
    pub(crate) load_receipts: Receipts,
    pub(crate) commit_receipts: Receipts,
}

impl StreamView {
    pub(crate) fn new(name: Arc<str>, id: u64, shape: Arc<Shape>) -> Self {
        Self {
            name,
            id,
            shape,
            next_position: 0,
            horizon_ms: None,
            settled_position: 0,
            cache: Arc::default(),
            segments: Arc::default(),
            tail: Vec::new(),
            load_receipts: Receipts::default(),
            commit_receipts: Receipts::default(),
        }
    }

    /// The name, which may be any text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A number that is unique in the store, survives restarts, and is new after a deletion or replacement.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What the stream holds, with the widest schema that it has had.
    pub fn spec(&self) -> &StreamSpec {
        &self.shape.spec
    }

    /// The position that the next event will get. Positions count from 0.
    pub fn next_position(&self) -> u64 {
        self.next_position
    }

    /// The number of events that are stored.
    pub fn events(&self) -> u64 {
        self.segments.rows + self.tail.iter().map(|part| part.rows() as u64).sum::<u64>()
    }

    /// The least and the greatest event time, in milliseconds; `None` if the stream is empty.
    pub fn time_span(&self) -> Option<(i64, i64)> {
        self.segments.time_span().into_iter().chain(self.tail.iter().map(Part::time_span)).reduce(unite)
    }

    /// The least and greatest time and the number of rows of each segment and hot part. This reads no file.
    pub fn extents(&self) -> impl Iterator<Item = ((i64, i64), usize)> {
        let segments =
            self.segments.list.iter().map(|segment| (segment.summary.time_span, segment.summary.rows));
        segments.chain(self.tail.iter().map(|part| (part.time_span(), part.rows())))
    }

    /// The time before which retention has deleted events, if it has been applied.
    pub fn horizon_ms(&self) -> Option<i64> {
        self.horizon_ms
    }

    /// A reader that has come to an earlier position than this may take old events for new ones.
    ///
    /// It is 0 but for metrics. A position would take as much room as its sample, so compaction raises old ones to
    /// a common value, short of [`Options::position_in_use`](crate::Options::position_in_use).
    pub fn settled_position(&self) -> u64 {
        self.settled_position
    }

    /// A value that all views of this stream share, for what one reader derives from its rows. It is replaced
    /// when a failed sync takes rows back.
    pub fn cache<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.cache.get_or_init(|| Arc::new(T::default())).clone().downcast().unwrap_or_default()
    }

    /// Whether a load or commit with this receipt would be ignored as a repeat.
    pub fn has_receipt(&self, receipt: &str) -> bool {
        self.has_digest(receipts::digest(receipt))
    }

    pub(crate) fn has_digest(&self, digest: u128) -> bool {
        self.load_receipts.contains(digest) || self.commit_receipts.contains(digest)
    }

    /// The Parquet files. They hold all events but those of the hot tail; see [`Log::flush`](crate::Log::flush).
    pub fn segment_paths(&self) -> Vec<PathBuf> {
        self.segments.list.iter().filter_map(|segment| Some(segment.file()?.path())).collect()
    }

    /// The size of the Parquet files.
    pub fn segment_bytes(&self) -> u64 {
        self.segments.list.iter().map(|segment| segment.summary.file_bytes()).sum()
    }

    /// The parts that may hold rows which pass `filter`: those of the segments, oldest first, then the tail.
    ///
    /// This reads a segment's footer the first time that the segment passes. If it cannot, one part stands
    /// for the segment, and reading that part gives the error.
    pub fn parts(&self, filter: &PartFilter<'_>) -> Vec<Part> {
        let mut parts = Vec::new();
        self.segments.candidates(filter).for_each(|segment| segment.expect());
        for segment in self.segments.candidates(filter) {
            segment.select(|part| filter.admits(part), &mut parts);
        }
        let start = self.tail.partition_point(|part| part.position_span().1 < filter.from_position);
        parts.extend(self.tail[start..].iter().filter(|part| filter.admits(part.statistics())).cloned());
        parts.iter_mut().for_each(|part| part.widen(&self.shape));
        parts
    }

    /// The parts of the segments that may hold samples of the `sorted` series within `time`.
    pub fn series_parts(&self, sorted: &[i64], time: RangeInclusive<i64>) -> Vec<Part> {
        let (filter, mut parts) = (PartFilter { time, ..PartFilter::default() }, Vec::new());
        let meets = |series: Option<SeriesSpan>| series.is_some_and(|series| series.meets(sorted));
        let candidates = || self.segments.candidates(&filter).filter(|each| meets(each.summary.series));
        candidates().for_each(|segment| segment.expect());
        for segment in candidates() {
            segment.select(|part| filter.admits(part) && meets(part.series), &mut parts);
        }
        parts
    }

    /// The parts of the hot tail, in order of arrival.
    pub fn hot_parts(&self) -> &[Part] {
        &self.tail
    }

    /// Adds a batch that conforms to the tail, and returns its positions.
    pub(crate) fn append(&mut self, batch: &RecordBatch) -> Result<Range<u64>> {
        let first = self.next_position;
        self.extend_tail(&self.shape.number(&widen::batch(batch, &self.shape.spec.schema)?, first)?)?;
        self.next_position += batch.num_rows() as u64;
        Ok(first..self.next_position)
    }

    /// Adds rows that have their positions to the tail.
    pub(crate) fn extend_tail(&mut self, numbered: &RecordBatch) -> Result<()> {
        for slice in layout::slices(numbered, PART_ROWS_MAX) {
            self.tail.push(Part::in_memory(&self.shape, slice)?);
        }
        self.merge_tiny_parts()
    }

    /// Merges the newest parts, but no older part that is much larger than those behind it together. So a row
    /// is copied only a logarithmic number of times.
    fn merge_tiny_parts(&mut self) -> Result<()> {
        let tiny = self.tail.iter().rev().take_while(|part| part.rows() < TINY_PART_ROWS).count();
        if tiny < TINY_PARTS_MAX {
            return Ok(());
        }
        let (mut start, mut rows) = (self.tail.len(), 0);
        for (count, part) in self.tail.iter().rev().take(tiny).enumerate() {
            if count >= TINY_PARTS_MAX / 2 && part.rows() > rows {
                break;
            }
            (start, rows) = (start - 1, rows + part.rows());
        }
        let merged = Part::in_memory(&self.shape, part::read_together(&self.shape, &self.tail[start..])?)?;
        self.tail.truncate(start);
        self.tail.push(merged);
        Ok(())
    }

    /// Forgets the rows of the tail before `position`.
    pub(crate) fn cut_tail(&mut self, position: u64) -> Result<()> {
        self.tail.retain(|part| part.position_span().1 >= position);
        if let Some(part) = self.tail.first_mut().filter(|part| part.position_span().0 < position) {
            let batch = part.read_all()?;
            let start =
                columns::integers(&batch, POSITION)?.partition_point(|&p| p.cast_unsigned() < position);
            *part = Part::in_memory(&self.shape, batch.slice(start, batch.num_rows() - start))?;
        }
        Ok(())
    }
}

impl fmt::Debug for StreamView {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("StreamView");
        fields.field("name", &self.name).field("id", &self.id).field("next_position", &self.next_position);
        fields.finish_non_exhaustive()
    }
}

/// A stream's segments in order of position, with running bounds for binary search.
#[derive(Default)]
pub(crate) struct Segments {
    pub list: Vec<Arc<Segment>>,
    /// For each segment, the greatest time and position in it and all before it.
    reach: Vec<(i64, u64)>,
    /// For each segment, the least time in it and all after it.
    floor: Vec<i64>,
    rows: u64,
}

impl Segments {
    pub fn new(segments: impl IntoIterator<Item = Arc<Segment>>) -> Arc<Self> {
        let mut list: Vec<_> = segments.into_iter().collect();
        list.sort_by_key(|segment| segment.summary.position_span);
        let (mut reach, mut floor) = (Vec::new(), Vec::new());
        let (mut greatest, mut least) = ((i64::MIN, 0), i64::MAX);
        for (forward, backward) in list.iter().zip(list.iter().rev()) {
            let summary = &forward.summary;
            greatest = (greatest.0.max(summary.time_span.1), greatest.1.max(summary.position_span.1));
            reach.push(greatest);
            least = least.min(backward.summary.time_span.0);
            floor.push(least);
        }
        floor.reverse();
        let rows = list.iter().map(|segment| segment.summary.rows as u64).sum();
        Arc::new(Self { list, reach, floor, rows })
    }

    fn time_span(&self) -> Option<(i64, i64)> {
        Some((*self.floor.first()?, self.reach.last()?.0))
    }

    fn candidates(&self, filter: &PartFilter<'_>) -> impl Iterator<Item = &Arc<Segment>> {
        let is_before =
            |&(time, position): &(i64, u64)| time < *filter.time.start() || position < filter.from_position;
        let end = self.floor.partition_point(|time| time <= filter.time.end());
        let within = self.list.get(self.reach.partition_point(is_before)..end).unwrap_or_default();
        within.iter().filter(|each| filter.admits_spans(each.summary.time_span, each.summary.position_span))
    }
}
