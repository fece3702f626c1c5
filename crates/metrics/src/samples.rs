//! The rows of a stream of metrics.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, Float64Array, Int64Array, RecordBatch, TimestampMillisecondArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Float64Type, Int64Type, Schema, SchemaRef, TimeUnit,
    TimestampMillisecondType,
};
use bifrons_log::{Error, Kind, Part, Result, SERIES, Snapshot, StreamSpec, TIME};
use itertools::{Itertools, izip};

/// The name of the column of values.
pub const VALUE: &str = "value";

/// The value that says that a series has ended. It is a NaN, so only [`is_stale`] tells it from others.
pub const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

/// Whether `value` is [`STALE`].
#[inline]
pub fn is_stale(value: f64) -> bool {
    value.to_bits() == STALE.to_bits()
}

pub(crate) fn time_field() -> Field {
    Field::new(TIME, DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), false)
}

pub(crate) fn time_column(times_ms: Vec<i64>) -> Arc<TimestampMillisecondArray> {
    Arc::new(TimestampMillisecondArray::from(times_ms).with_timezone("UTC"))
}

/// What a stream of metrics is like.
pub fn spec() -> StreamSpec {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let (series, value) =
            (Field::new(SERIES, DataType::Int64, false), Field::new(VALUE, DataType::Float64, false));
        Arc::new(Schema::new(vec![time_field(), series, value]))
    });
    StreamSpec { kind: Kind::Metrics, schema: SCHEMA.clone(), cluster_by: None }
}

/// The names of all streams of metrics, in order. An earlier snapshot hides a stream of a later one.
pub fn streams(snapshots: &[Snapshot]) -> Vec<String> {
    let visible = snapshots.iter().flat_map(Snapshot::streams).unique_by(|stream| stream.name());
    let metrics = visible.filter(|stream| stream.spec().kind == Kind::Metrics);
    metrics.map(|stream| stream.name().to_owned()).sorted().collect()
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub key: i64,
    pub time_ms: i64,
    pub value: f64,
}

impl Sample {
    /// What makes a sample the repeat of another.
    pub fn identity(&self) -> (i64, i64) {
        (self.key, self.time_ms)
    }
}

pub(crate) fn batch(samples: &[Sample]) -> Result<RecordBatch> {
    let times = time_column(samples.iter().map(|sample| sample.time_ms).collect());
    let keys = Int64Array::from_iter_values(samples.iter().map(|sample| sample.key));
    let values = Float64Array::from_iter_values(samples.iter().map(|sample| sample.value));
    Ok(RecordBatch::try_new(spec().schema, vec![times, Arc::new(keys), Arc::new(values)])?)
}

/// The samples of a part.
pub(crate) fn of(part: &Part) -> Result<Vec<Sample>> {
    let (keys, values) = (column::<Int64Type>(part, SERIES)?, column::<Float64Type>(part, VALUE)?);
    let times_ms = column::<TimestampMillisecondType>(part, TIME)?;
    Ok(izip!(&keys, &times_ms, &values)
        .map(|(&key, &time_ms, &value)| Sample { key, time_ms, value })
        .collect())
}

pub(crate) fn column<T: ArrowPrimitiveType>(part: &Part, name: &str) -> Result<ScalarBuffer<T::Native>> {
    let values = part.read(name)?.as_primitive_opt::<T>().map(|array| array.values().clone());
    values.ok_or_else(|| {
        Error::Internal(format!("the column {name:?} of a stream of metrics has another type"))
    })
}
