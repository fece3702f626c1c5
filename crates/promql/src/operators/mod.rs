//! The steps that are particular to PromQL. Each takes whole vectors, divides their series into groups by their
//! labels, and then goes through the instants of one group after another.

mod histogram;
mod matching;
mod pinned;
mod ranking;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use bifrons_engine::{BATCH_ROWS, Batches, CustomOperator, Instants, Invocation, Result, Spans};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

pub(crate) use self::pinned::Pinned;
use crate::language::Shared;
use crate::syntax::{Grouping, Operation};
use crate::vector::{self, Track};

/// What a step does. Its inputs are one vector or two, and then its scalar parameters.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    /// Puts each series' points in order, and refuses two at one instant.
    Settle,
    /// The same, with the labels as an answer shows them, and in their order.
    Show,
    /// A binary operator between two vectors.
    Match(Operation),
    /// `topk` or `bottomk`.
    Top { is_descending: bool, grouping: Grouping },
    /// Orders the series by their values at the only instant.
    Sort { is_descending: bool },
    /// With the positions of its fraction and of its vector.
    HistogramQuantile([String; 2]),
    /// With the position of its vector.
    HistogramFraction(String),
}

/// An action with what it needs to know of its inputs.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) action: Action,
    pub(crate) inputs: usize,
    /// Whether the inputs are the same at every instant, so that any one instant gives the rows for all.
    pub(crate) is_constant: bool,
}

/// How a plan describes one of these operators.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Description {
    Step(Step),
    Pinned(Pinned),
}

impl Description {
    pub(crate) fn into_operator(self, shared: &Arc<Shared>) -> Arc<dyn CustomOperator> {
        match self {
            Self::Step(step) => Arc::new(Operator { step, shared: Arc::clone(shared) }),
            Self::Pinned(pinned) => Arc::new(pinned),
        }
    }
}

#[derive(Debug)]
struct Operator {
    step: Step,
    shared: Arc<Shared>,
}

impl CustomOperator for Operator {
    fn run(self: Arc<Self>, call: Invocation) -> Result<Batches> {
        let batches = async move {
            let rows = self.rows(&call).await?;
            let starts = (0..rows.num_rows()).step_by(BATCH_ROWS);
            let slice = move |start: usize| Ok(rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start)));
            Result::<_>::Ok(futures::stream::iter(starts.map(slice)))
        };
        Ok(futures::stream::once(batches).try_flatten().boxed())
    }
}

impl Operator {
    async fn rows(&self, call: &Invocation) -> Result<RecordBatch> {
        let (Step { action, inputs, is_constant }, shared) = (&self.step, &*self.shared);
        let (instants, memory) =
            (if *is_constant { Instants::at(0) } else { call.instants().clone() }, call.memory());
        let name = |series| {
            if matches!(action, Action::Show) { shared.registry.lock().shown(series) } else { series }
        };
        let count = if matches!(action, Action::Match(_)) { 2 } else { 1 };
        let (mut vectors, mut parameters) = (Vec::new(), Vec::new());
        for input in 0..count {
            vectors
                .push(vector::collect(call.input(input, instants.clone())?, &instants, &memory, name).await?);
        }
        for input in count..*inputs {
            parameters.push(Parameter::new(call.collect(input, instants.clone(), None).await?.rows()));
        }
        let mut tracks = vectors.swap_remove(0);
        match action {
            Action::Settle => {}
            Action::Show => {
                let registry = shared.registry.lock();
                tracks.sort_by_key(|track| registry.labels(track.id));
            }
            Action::Match(operation) => {
                tracks = matching::apply(shared, operation, tracks, vectors.swap_remove(0))?
            }
            Action::Top { is_descending, grouping } => {
                tracks = ranking::top(shared, &tracks, grouping, &parameters[0], *is_descending)?;
            }
            Action::Sort { is_descending } => ranking::sort(&mut tracks, *is_descending),
            Action::HistogramQuantile(positions) => {
                tracks = histogram::quantile(shared, &tracks, &parameters[0], positions)?
            }
            Action::HistogramFraction(position) => {
                tracks = histogram::fraction(shared, &tracks, &parameters, position)?
            }
        }
        vector::batch(&tracks, (!is_constant).then(|| instants.step_ms()), call.schema())
    }
}

/// A scalar at each instant: the times at which it changes, with its value from then on.
struct Parameter(Vec<(i64, f64)>);

impl Parameter {
    fn new(rows: &RecordBatch) -> Self {
        let values = rows.column(1).as_primitive::<Float64Type>().values().iter().copied();
        let mut changes: Vec<_> = Spans::of(rows).iter().map(|span| span.since).zip(values).collect();
        changes.sort_by_key(|&(since, _)| since);
        Self(changes)
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|&(_, value)| value)
    }

    fn at(&self, time: i64) -> f64 {
        self.0[..self.0.partition_point(|&(since, _)| since <= time)]
            .last()
            .map_or(f64::NAN, |&(_, value)| value)
    }
}

/// A track without points for each of `tracks`.
fn emptied(tracks: &[Track]) -> Vec<Track> {
    tracks.iter().map(|track| Track::new(track.id)).collect()
}
