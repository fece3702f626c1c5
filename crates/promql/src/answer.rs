//! The result of an instant or range query, series by series, as Prometheus's API gives it.

use bifrons_engine::{Error, Evaluator, Instants, Options, Plan, Result, Span, Streams};
use bifrons_metrics::Labels;
use datafusion::execution::memory_pool::MemoryConsumer;

use crate::language::WARNING;
use crate::vector::{self, Track};
use crate::{Compiled, Timing, Type};

/// A value, and the remarks that its author should see.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// What the query gave.
    pub value: Value,
    /// What is likely to be a mistake.
    pub warnings: Vec<String>,
    /// What may be one.
    pub infos: Vec<String>,
}

/// What a query gives. All but a matrix hold at the query's only instant.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A number.
    Scalar(f64),
    /// A text.
    String(String),
    /// A value for each series, in the order that `sort` or `topk` gave them.
    Vector(Vec<(Labels, f64)>),
    /// A range vector, or anything at the instants of a range, in the order of the labels.
    Matrix(Vec<Series>),
}

/// The points of one series, of which there is at least one.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// Its labels.
    pub labels: Labels,
    /// The time of each point, in milliseconds and rising.
    pub times: Vec<i64>,
    /// The value of each point.
    pub values: Vec<f64>,
}

impl Compiled {
    /// The instants of an instant or range query.
    pub fn instants(&self) -> Result<Instants> {
        Ok(self.plan.schedule().instants(match self.timing {
            Timing::Instant(time) => Span::through(time, time),
            Timing::Range { start_ms, end_ms, .. } => Span::through(start_ms, end_ms),
            Timing::Every { .. } => {
                return Err(Error::Internal("a continuous query has rows, and no answer".to_owned()));
            }
        }))
    }

    /// Evaluates an instant or range query. Dropping the future cancels it.
    pub async fn answer(&self, streams: Streams, options: Options) -> Result<Answer> {
        self.answer_by(self.plan.clone(), self.instants()?, streams, options).await
    }

    /// The same for some of its instants, by what the planner has made of its plan.
    pub async fn answer_by(
        &self,
        plan: Plan,
        instants: Instants,
        streams: Streams,
        options: Options,
    ) -> Result<Answer> {
        let shared = &self.language.shared;
        let memory = MemoryConsumer::new("answer").register(&options.memory);
        let batches = Evaluator::new(plan, options).evaluate_whole(instants.clone(), streams).await?;
        let tracks =
            vector::collect(batches, &instants, &memory, |series| shared.registry.lock().shown(series))
                .await?;
        let hints = self.hints.iter().filter(|_| !tracks.is_empty());
        let (warnings, infos) =
            shared.notes.lock().iter().chain(hints).cloned().partition(|note| note.starts_with(WARNING));
        Ok(Answer { value: self.value(tracks), warnings, infos })
    }

    fn value(&self, tracks: Vec<Track>) -> Value {
        let registry = self.language.shared.registry.lock();
        let labels = |track: &Track| registry.labels(track.id).clone();
        match (self.timing, self.gives) {
            (_, Type::String) => Value::String(self.string.clone().unwrap_or_default()),
            (Timing::Instant(_), Type::Scalar) => {
                Value::Scalar(tracks.first().map_or(f64::NAN, |track| track.values[0]))
            }
            (Timing::Instant(_), Type::Vector) => {
                Value::Vector(tracks.iter().map(|track| (labels(track), track.values[0])).collect())
            }
            _ => {
                let series = |track: Track| Series {
                    labels: labels(&track),
                    times: track.times,
                    values: track.values,
                };
                let mut matrix: Vec<_> = tracks.into_iter().map(series).collect();
                matrix.sort_by(|one, other| one.labels.cmp(&other.labels));
                Value::Matrix(matrix)
            }
        }
    }
}
