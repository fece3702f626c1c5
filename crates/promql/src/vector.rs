//! An instant vector at many instants, held series by series, for what needs more than one row at a time.

use std::sync::Arc;

use arrow::array::{AsArray, Float64Array, RecordBatch, UInt32Array};
use arrow::datatypes::{
    DataType, Field, FieldRef, Float64Type, SchemaRef, TimeUnit, TimestampMillisecondType, UInt32Type,
};
use bifrons_engine::{Batches, Error, Instants, Result, Span, SpanColumns, Spans};
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::HashMap;
use futures::TryStreamExt;

use crate::VALUE;
use crate::registry::SeriesId;

pub(crate) const SERIES: &str = "series";
/// The column of a range vector's relation that has the time of each sample.
pub(crate) const TIME: &str = "time";

/// How many points one vector may hold. This is Prometheus's default for the samples of a query.
const POINTS_MAX: usize = 50_000_000;

/// The columns of an instant vector.
pub(crate) fn vector_fields() -> Vec<FieldRef> {
    vec![
        Arc::new(Field::new(SERIES, DataType::UInt32, true)),
        Arc::new(Field::new(VALUE, DataType::Float64, true)),
    ]
}

/// The columns of a range vector.
pub(crate) fn sample_fields() -> Vec<FieldRef> {
    let time = Field::new(TIME, DataType::Timestamp(TimeUnit::Millisecond, None), true);
    vector_fields().into_iter().chain([Arc::new(time)]).collect()
}

/// The points of one series, in the order of their times.
#[derive(Debug, Default)]
pub(crate) struct Track {
    pub(crate) id: SeriesId,
    pub(crate) times: Vec<i64>,
    pub(crate) values: Vec<f64>,
}

impl Track {
    pub(crate) fn new(id: SeriesId) -> Self {
        Self { id, ..Self::default() }
    }

    #[inline]
    pub(crate) fn push(&mut self, time: i64, value: f64) {
        self.times.push(time);
        self.values.push(value);
    }

    /// Puts the points in order and keeps one for each time. Says whether there was only one.
    fn settle(&mut self) -> bool {
        if self.times.is_sorted_by(|earlier, later| earlier < later) {
            return true;
        }
        let mut points: Vec<_> = self.times.iter().copied().zip(self.values.iter().copied()).collect();
        let count = points.len();
        points.sort_by_key(|&(time, _)| time);
        points.dedup_by_key(|&mut (time, _)| time);
        (self.times, self.values) = points.into_iter().unzip();
        self.times.len() == count
    }
}

/// The tracks of a relation, in the order in which they first appear in it. `name` may make one series of several.
///
/// An instant vector has a point for each of `instants` at which a row holds, and a range vector one for each row.
pub(crate) async fn collect(
    mut batches: Batches,
    instants: &Instants,
    memory: &MemoryReservation,
    mut name: impl FnMut(SeriesId) -> SeriesId,
) -> Result<Vec<Track>> {
    let (mut tracks, mut places, mut points) = (Vec::<Track>::new(), HashMap::default(), 0);
    let (Some(first), step_ms, mut is_range) = (instants.first(), instants.step_ms(), false) else {
        return Ok(tracks);
    };
    let within = Span::new(first, instants.span().until);
    while let Some(batch) = batches.try_next().await? {
        let (values, spans) = (batch.column(1).as_primitive::<Float64Type>().values(), Spans::of(&batch));
        let times =
            batch.column_by_name(TIME).map(|times| times.as_primitive::<TimestampMillisecondType>().values());
        let (mut end, before) = (0, points);
        is_range = times.is_some();
        for run in batch.column(0).as_primitive::<UInt32Type>().values().chunk_by(PartialEq::eq) {
            let (id, rows) = (name(run[0]), end..end + run.len());
            let place = *places.entry(id).or_insert(tracks.len());
            tracks.extend((place == tracks.len()).then(|| Track::new(id)));
            let track = &mut tracks[place];
            track.times.reserve(rows.len());
            track.values.reserve(rows.len());
            (end, points) = (rows.end, points - track.times.len());
            for row in rows {
                let (mut span, value) = (spans.get(row).intersect(within), values[row]);
                // A span begins at an instant, since all windows close on the query's own grid.
                while !span.is_empty() {
                    track.push(times.map_or(span.since, |times| times[row]), value);
                    span.since = if is_range { span.until } else { span.since.saturating_add(step_ms) };
                }
            }
            points += track.times.len();
            if points > POINTS_MAX {
                return Err(Error::Execution(format!(
                    "the query needs more than {POINTS_MAX} points at once; select fewer series, or use a longer step"
                )));
            }
        }
        memory.try_grow((points - before) * size_of::<(i64, f64)>())?;
    }
    tracks.retain(|track| !track.times.is_empty());
    // A sample that two streams have counts once.
    if tracks.iter_mut().all(|track| track.settle() || is_range) {
        Ok(tracks)
    } else {
        Err(Error::Execution("vector cannot contain metrics with the same labelset".to_owned()))
    }
}

/// The relation of some tracks, in which a point holds for `length_ms`.
pub(crate) fn batch(tracks: &[Track], length_ms: Option<i64>, schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = tracks.iter().map(|track| track.times.len()).sum();
    let (mut series, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
    let mut spans = SpanColumns::with_capacity(rows);
    for track in tracks {
        values.extend_from_slice(&track.values);
        series.resize(values.len(), track.id);
        for &time in &track.times {
            spans.push(
                length_ms.map_or(Span::ALWAYS, |length_ms| Span::new(time, time.saturating_add(length_ms))),
            );
        }
    }
    spans.with_values(schema, vec![Arc::new(UInt32Array::from(series)), Arc::new(Float64Array::from(values))])
}

/// The places of the tracks that have the same key, for each key in the order in which they first appear.
pub(crate) fn groups(keys: impl IntoIterator<Item = (usize, SeriesId)>) -> Vec<(SeriesId, Vec<usize>)> {
    let (mut groups, mut places) = (Vec::<(SeriesId, Vec<usize>)>::new(), HashMap::default());
    for (member, key) in keys {
        let place = *places.entry(key).or_insert(groups.len());
        groups.extend((place == groups.len()).then(|| (key, Vec::new())));
        groups[place].1.push(member);
    }
    groups
}

/// Visits each time at which any of `members` has a point, with those that do and their values, in order.
pub(crate) fn each_instant(
    tracks: &[Track],
    members: &[usize],
    mut visit: impl FnMut(i64, &mut [(usize, f64)]) -> Result<()>,
) -> Result<()> {
    let rest = |&member: &usize| (member, &tracks[member].times[..], &tracks[member].values[..]);
    let mut rests: Vec<_> = members.iter().map(rest).collect();
    let mut present = Vec::with_capacity(members.len());
    let mut next = rests.iter().filter_map(|(_, times, _)| times.first().copied()).min().unwrap_or(i64::MAX);
    while next < i64::MAX {
        let time = std::mem::replace(&mut next, i64::MAX);
        present.clear();
        for (member, times, values) in &mut rests {
            if times.first() == Some(&time) {
                present.push((*member, values[0]));
                (*times, *values) = (&times[1..], &values[1..]);
            }
            next = times.first().map_or(next, |&later| next.min(later));
        }
        visit(time, &mut present)?;
    }
    Ok(())
}
