//! The unit of reading: one row group of a segment, or one batch in memory.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, downcast_integer_array, new_null_array,
};
use arrow::datatypes::{ArrowNativeType, DataType, Int64Type, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::segment::SegmentFile;
use crate::spec::{POSITION, SERIES, Shape, TIME};
use crate::{columns, widen};

/// Which parts a reader needs. A part that passes may also hold other rows, which the reader must skip.
#[derive(Clone, Debug)]
pub struct PartFilter<'a> {
    /// The event times, in milliseconds.
    pub time: RangeInclusive<i64>,
    /// The least position.
    pub from_position: u64,
    /// The value of the cluster column. A stream without such a column ignores it.
    pub cluster: Option<&'a str>,
}

impl Default for PartFilter<'_> {
    /// Lets every part pass.
    fn default() -> Self {
        Self { time: i64::MIN..=i64::MAX, from_position: 0, cluster: None }
    }
}

impl PartFilter<'_> {
    pub(crate) fn admits_spans(&self, time_span: (i64, i64), position_span: (u64, u64)) -> bool {
        time_span.0.max(*self.time.start()) <= time_span.1.min(*self.time.end())
            && position_span.1 >= self.from_position
    }

    pub(crate) fn admits(&self, statistics: &Statistics) -> bool {
        let is_within = |(cluster, (least, greatest)): (&str, &(String, String))| {
            least.as_str() <= cluster && cluster <= greatest.as_str()
        };
        self.admits_spans(statistics.time_span, statistics.position_span)
            && self.cluster.zip(statistics.cluster_span.as_ref()).is_none_or(is_within)
    }
}

/// What is known of a part without reading it. Spans include both ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub rows: usize,
    pub time_span: (i64, i64),
    pub position_span: (u64, u64),
    pub is_sorted_by_time: bool,
    pub cluster_span: Option<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<SeriesSpan>,
    /// One for each stored column.
    pub null_counts: Vec<usize>,
    /// One for each stored column.
    pub constants: Vec<Option<i64>>,
}

/// The series of some samples.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SeriesSpan {
    /// The least and the greatest.
    pub span: (i64, i64),
    /// How many runs of one series the samples form.
    pub runs: usize,
}

impl SeriesSpan {
    fn of(series: &[i64]) -> Option<Self> {
        let changes = series.iter().zip(series.get(1..)?).filter(|(a, b)| a != b).count();
        Some(Self { span: columns::span(series)?, runs: changes + 1 })
    }

    /// Whether any of the `sorted` series lies within the span.
    pub fn meets(self, sorted: &[i64]) -> bool {
        sorted.get(sorted.partition_point(|&key| key < self.span.0)).is_some_and(|&key| key <= self.span.1)
    }
}

impl Statistics {
    /// Describes a batch of stored rows.
    pub fn of(batch: &RecordBatch, shape: &Shape) -> Result<Self> {
        let times = columns::integers(batch, TIME)?;
        let is_sorted_by_time = times.is_sorted();
        let time_span = match times {
            [first, .., last] if is_sorted_by_time => (*first, *last),
            _ => columns::span(times).unwrap_or_default(),
        };
        let (first, last) = columns::span(columns::integers(batch, POSITION)?).unwrap_or_default();
        let cluster = shape.spec.cluster_by.as_ref().and_then(|name| batch.column_by_name(name));
        Ok(Self {
            rows: batch.num_rows(),
            time_span,
            position_span: (first.cast_unsigned(), last.cast_unsigned()),
            is_sorted_by_time,
            cluster_span: cluster.and_then(|column| cluster_span(column)),
            series: if shape.has_series() { SeriesSpan::of(columns::integers(batch, SERIES)?) } else { None },
            null_counts: batch.columns().iter().map(|column| column.logical_null_count()).collect(),
            constants: batch.columns().iter().map(|column| constant(column)).collect(),
        })
    }

    /// The statistics after `shift` is added to every position.
    pub fn shifted(mut self, shift: i64) -> Self {
        self.position_span = shift_span(self.position_span, shift);
        if let Some(Some(position)) = self.constants.last_mut() {
            *position += shift;
        }
        self
    }
}

pub(crate) fn shift_span((first, last): (u64, u64), shift: i64) -> (u64, u64) {
    (first.wrapping_add_signed(shift), last.wrapping_add_signed(shift))
}

fn cluster_span(column: &dyn Array) -> Option<(String, String)> {
    let (dictionary, names) = columns::as_dictionary(column)?;
    let mut is_used = vec![names.len() == 1; names.len()];
    if names.len() > 1 {
        dictionary.keys().values().iter().for_each(|&key| is_used[key as usize] = true);
    }
    let used = (0..names.len()).filter(|&key| is_used[key]).map(|key| names.value(key));
    Some((used.clone().min()?.to_owned(), used.max()?.to_owned()))
}

fn constant(column: &dyn Array) -> Option<i64> {
    fn only<T: ArrowNativeType>(values: &[T]) -> Option<i64> {
        let first = *values.first()?;
        // Whole blocks are compared without a branch, which the compiler turns into vector instructions.
        let is_same = |block: &[T]| block.iter().fold(true, |same, value| same & (*value == first));
        values.chunks(256).all(is_same).then(|| first.to_i64())?
    }
    if column.null_count() > 0 {
        return None;
    }
    downcast_integer_array!(
        column => only(column.values()),
        _ => only(columns::as_integers(column)?),
    )
}

/// Up to 131,072 rows of a stream, at least one, with statistics. It stays readable for as long as it lives.
#[derive(Clone)]
pub struct Part {
    content: Arc<Content>,
    /// The shape in which it is read.
    shape: Arc<Shape>,
}

struct Content {
    id: u64,
    /// The columns as they are stored, which may be narrower.
    schema: SchemaRef,
    statistics: Statistics,
    source: Source,
}

/// Where the rows of a part are.
pub(crate) enum Source {
    Memory(RecordBatch),
    RowGroup {
        file: Arc<SegmentFile>,
        index: usize,
        position_shift: i64,
    },
    /// A whole segment whose footer cannot be read. Pruning cannot fail, so the error waits for the read.
    Unreadable(Error),
}

impl Part {
    pub(crate) fn new(shape: &Arc<Shape>, schema: SchemaRef, statistics: Statistics, source: Source) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { content: Arc::new(Content { id, schema, statistics, source }), shape: shape.clone() }
    }

    pub(crate) fn in_memory(shape: &Arc<Shape>, batch: RecordBatch) -> Result<Self> {
        let arrays = batch.columns().iter().map(columns::trim).collect::<Result<_>>()?;
        let batch = RecordBatch::try_new(batch.schema(), arrays)?;
        Ok(Self::new(shape, batch.schema(), Statistics::of(&batch, shape)?, Source::Memory(batch)))
    }

    /// Has the part read in the present shape of its stream.
    pub(crate) fn widen(&mut self, shape: &Arc<Shape>) {
        if !Arc::ptr_eq(&self.shape, shape) {
            self.shape = shape.clone();
        }
    }

    pub(crate) fn statistics(&self) -> &Statistics {
        &self.content.statistics
    }

    /// A copy in memory, with `shift` added to every position.
    pub(crate) fn shifted(&self, shift: i64) -> Result<Self> {
        let (_, mut arrays, _) = self.read_all()?.into_parts();
        if let Some(positions) = arrays.last_mut() {
            *positions = shift_positions(positions, shift);
        }
        Self::in_memory(&self.shape, RecordBatch::try_new(self.shape.stored.clone(), arrays)?)
    }

    /// A key for caches: in this process, no part with other content has the same id.
    pub fn id(&self) -> u64 {
        const CONTENT_BITS: u32 = 40;
        self.content.id ^ self.shape.version << CONTENT_BITS
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.content.statistics.rows
    }

    /// The least and the greatest event time, in milliseconds.
    pub fn time_span(&self) -> (i64, i64) {
        self.content.statistics.time_span
    }

    /// The least and the greatest position. Those between may be in other parts.
    pub fn position_span(&self) -> (u64, u64) {
        self.content.statistics.position_span
    }

    /// In a stream of metrics, the least and the greatest [`SERIES`].
    pub fn series_span(&self) -> (i64, i64) {
        self.content.statistics.series.map_or((i64::MIN, i64::MAX), |series| series.span)
    }

    /// Whether the times of the rows never fall.
    pub fn is_sorted_by_time(&self) -> bool {
        self.content.statistics.is_sorted_by_time
    }

    /// The value of the cluster column, if all rows share it.
    pub fn cluster(&self) -> Option<&str> {
        let (least, greatest) = self.content.statistics.cluster_span.as_ref()?;
        (least == greatest).then_some(least)
    }

    /// The number of nulls in a column; 0 if the stream has no such column.
    pub fn null_count(&self, column: &str) -> usize {
        match self.index_of(column) {
            Some(index) => self.content.statistics.null_counts.get(index).copied().unwrap_or(0),
            None => self.type_of(column).map_or(0, |_| self.rows()),
        }
    }

    /// The value of an integer or time column, if all rows share it and none is null.
    pub fn constant_integer(&self, column: &str) -> Option<i64> {
        let constant = self.content.statistics.constants.get(self.index_of(column)?)?;
        constant.filter(|_| self.type_of(column) != Some(&DataType::Float64))
    }

    /// Reads a whole column, or [`POSITION`], in the type that the stream has for it. A dictionary stays one, of
    /// at most about twice the rows.
    pub fn read(&self, column: &str) -> Result<ArrayRef> {
        let unknown = || Error::Invalid(format!("the stream has no column {column:?}"));
        let data_type = self.type_of(column).ok_or_else(unknown)?;
        let array = match (&self.content.source, self.index_of(column)) {
            (Source::Unreadable(error), _) => return Err(error.clone()),
            (_, None) => new_null_array(data_type, self.rows()),
            (Source::Memory(batch), Some(column_index)) => batch.column(column_index).clone(),
            (Source::RowGroup { file, index, position_shift }, Some(column_index)) => {
                let array = file.read(*index, column_index)?;
                let is_shifted = *position_shift != 0 && column == POSITION;
                if is_shifted { shift_positions(&array, *position_shift) } else { array }
            }
        };
        widen::array(&array, data_type)
    }

    /// Reads all columns of the stream, followed by [`POSITION`].
    pub fn read_all(&self) -> Result<RecordBatch> {
        let schema = &self.shape.stored;
        if let Source::Memory(batch) = &self.content.source {
            return widen::batch(batch, schema);
        }
        let arrays = schema.fields().iter().map(|field| self.read(field.name())).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(schema.clone(), arrays)?)
    }

    fn index_of(&self, column: &str) -> Option<usize> {
        self.content.schema.fields().find(column).map(|(index, _)| index)
    }

    fn type_of(&self, column: &str) -> Option<&DataType> {
        self.shape.stored.fields().find(column).map(|(_, field)| field.data_type())
    }
}

/// The rows of `parts` as one batch.
pub(crate) fn read_together(shape: &Shape, parts: &[Part]) -> Result<RecordBatch> {
    columns::concat(&shape.stored, &parts.iter().map(Part::read_all).collect::<Result<Vec<_>>>()?)
}

fn shift_positions(positions: &ArrayRef, shift: i64) -> ArrayRef {
    let shifted: Int64Array = positions.as_primitive::<Int64Type>().unary(|position| position + shift);
    Arc::new(shifted)
}

impl fmt::Debug for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Part").field(&self.content.id).field(&self.content.statistics).finish()
    }
}
