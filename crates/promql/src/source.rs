//! Reads the samples of the series that a selector matches, one series after another.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Float64Array, TimestampMillisecondArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use bifrons_engine::{BATCH_ROWS, Error, Result, RunBatch, RunSource, Runs, Span, Streams};
use bifrons_metrics::{Matcher, NAME, Operator, Reader, Selection, is_stale};

use crate::language::{Shared, unreadable};
use crate::syntax;

/// Ends the description of a scan that keeps the marks of stale series.
const WITH_STALE: &str = " with stale marks";

/// The source of a scan. It is described by its matchers, as PromQL writes them.
#[derive(Debug)]
pub(crate) struct Selector {
    matchers: Vec<Matcher>,
    with_stale: bool,
    shared: Arc<Shared>,
}

impl Selector {
    pub(crate) fn new(matchers: Vec<Matcher>, with_stale: bool, shared: &Arc<Shared>) -> Self {
        Self { matchers, with_stale, shared: Arc::clone(shared) }
    }

    pub(crate) fn parse(description: &str, shared: &Arc<Shared>) -> Result<Self> {
        let matchers = description.strip_suffix(WITH_STALE);
        Ok(Self::new(
            syntax::matchers(matchers.unwrap_or(description)).map_err(unreadable)?,
            matchers.is_some(),
            shared,
        ))
    }

    /// The selector of its whole metric, and the matchers that pick its own series from those, if it has both.
    pub(crate) fn widened(&self) -> Option<(Self, Vec<Matcher>)> {
        let is_name = |matcher: &Matcher| matcher.name() == NAME && matcher.operator() == Operator::Equal;
        let (name, picks): (Vec<_>, Vec<_>) = self.matchers.iter().cloned().partition(is_name);
        let is_named = name.iter().any(|name| !name.value().is_empty());
        (is_named && !picks.is_empty()).then(|| (Self::new(name, self.with_stale, &self.shared), picks))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matchers: Vec<_> = self.matchers.iter().map(Matcher::to_string).collect();
        write!(out, "{{{}}}{}", matchers.join(", "), if self.with_stale { WITH_STALE } else { "" })
    }
}

impl RunSource for Selector {
    fn open(&self, streams: &Streams, names: &[String], times: Span) -> Result<Box<dyn Runs>> {
        let selection = Selection::new(streams.snapshots(), names, &self.matchers).map_err(unread)?;
        self.shared.registry.lock().reserve(selection.len());
        Ok(Box::new(Selected {
            selection,
            times,
            with_stale: self.with_stale,
            shared: Arc::clone(&self.shared),
        }))
    }
}

fn unread(error: bifrons_metrics::Error) -> Error {
    Error::External(Box::new(error))
}

#[derive(Clone)]
struct Selected {
    selection: Selection,
    times: Span,
    with_stale: bool,
    shared: Arc<Shared>,
}

impl Runs for Selected {
    fn count(&self) -> usize {
        self.selection.len()
    }

    fn read(
        &self,
        mut series: Range<usize>,
        runs_max: usize,
    ) -> Box<dyn Iterator<Item = Result<RunBatch>> + Send> {
        let (selected, mut reader) =
            (self.clone(), self.selection.reader(self.times.since..=self.times.last()));
        Box::new(std::iter::from_fn(move || {
            (!series.is_empty()).then(|| selected.batch(&mut reader, &mut series, runs_max))
        }))
    }
}

impl Selected {
    /// Takes series from the front of `rest` until they fill a batch.
    fn batch(&self, reader: &mut Reader, rest: &mut Range<usize>, runs_max: usize) -> Result<RunBatch> {
        const SAMPLES: usize = 2 * BATCH_ROWS;
        let capacity = if rest.len() > 16 { SAMPLES + SAMPLES / 8 } else { 0 };
        let (mut times, mut values) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let (mut found, mut ends) = (Vec::new(), Vec::new());
        while times.len() < SAMPLES
            && found.len() < runs_max
            && let Some(series) = rest.next()
        {
            let add = |_, own_times: &[i64], own_values: &[f64]| {
                // Only a NaN can be a mark, and a pass without a branch shows that there is none.
                if self.with_stale || !own_values.iter().fold(false, |any, value| any | value.is_nan()) {
                    times.extend_from_slice(own_times);
                    values.extend_from_slice(own_values);
                } else {
                    for (&time, &value) in
                        own_times.iter().zip(own_values).filter(|(_, value)| !is_stale(**value))
                    {
                        times.push(time);
                        values.push(value);
                    }
                }
                found.push(series);
                ends.push(times.len() as u32);
            };
            reader.read(series..series + 1, add).map_err(unread)?;
        }
        let mut registry = self.shared.registry.lock();
        let keys = UInt32Array::from_iter_values(
            found.into_iter().map(|series| registry.add(self.selection.labels(series))),
        );
        let times = ScalarBuffer::from(times);
        let columns = vec![
            Arc::new(Float64Array::from(values)) as _,
            Arc::new(TimestampMillisecondArray::new(times.clone(), None)) as _,
        ];
        Ok(RunBatch { keys: Arc::new(keys), ends, times, columns })
    }
}
