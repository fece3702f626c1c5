//! Samples in memory, and the three ways to ask about them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, TimestampMillisecondType};
use bifrons_engine::{Evaluator, Plan, Progress, Span, Streams};
use bifrons_log::Log;
use bifrons_metrics::{Labels, Writer};
use bifrons_promql::{Answer, Compiled, Options, Promql, Timing, Value};
use tokio::runtime::{Builder, Runtime};

/// As deep a stack as the library gives its queries.
pub const STACK_BYTES: usize = 64 << 20;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().thread_stack_size(STACK_BYTES).build().expect("a runtime starts")
});

/// The points of each series, by the text of its labels.
pub type Points = BTreeMap<String, Vec<(i64, f64)>>;

pub struct Store {
    log: Log,
    /// The streams that queries read. Samples go to the last.
    pub streams: Vec<String>,
}

impl Store {
    pub fn new() -> Self {
        Self { log: Log::scratch(), streams: vec!["metrics".to_owned()] }
    }

    pub fn add(&self, series: impl IntoIterator<Item = (Labels, Vec<(i64, f64)>)>) -> Result<()> {
        let mut writer = Writer::new(&self.log, &self.streams[self.streams.len() - 1]);
        series.into_iter().for_each(|(labels, samples)| writer.add(labels, samples));
        Ok(writer.commit().map(drop)?)
    }

    pub fn snapshot(&self) -> Streams {
        self.log.snapshot().into()
    }

    pub fn compile(&self, text: &str, timing: Timing) -> Result<Compiled> {
        Ok(bifrons_promql::compile(
            &bifrons_promql::parse(text)?,
            &Options::new(self.streams.clone(), timing),
        )?)
    }

    pub fn answer(&self, text: &str, timing: Timing) -> Result<Answer> {
        let compiled = self.compile(text, timing)?;
        Ok(RUNTIME.block_on(compiled.answer(self.snapshot(), Default::default()))?)
    }

    pub fn at(&self, text: &str, time: i64) -> Result<Points> {
        Ok(points(&self.answer(text, Timing::Instant(time))?.value, time).into_iter().collect())
    }

    pub fn over(&self, text: &str, start_ms: i64, end_ms: i64, step_ms: i64) -> Result<Points> {
        Ok(points(&self.answer(text, Timing::Range { start_ms, end_ms, step_ms })?.value, 0)
            .into_iter()
            .collect())
    }

    /// The evaluator of a continuous query, whose plan has been through bytes.
    pub fn continuous(&self, text: &str, step_ms: i64, live: bool) -> Result<Evaluator> {
        let bytes = self.compile(text, Timing::Every { step_ms })?.plan().to_bytes()?;
        let plan = Plan::from_bytes(&bytes, |_| Arc::new(Promql::default()))?;
        Ok(Evaluator::new(plan, bifrons_engine::Options { live, ..Default::default() }))
    }

    pub fn rows(&self, evaluator: &mut Evaluator, span: Span) -> Result<Points> {
        let (instants, mut points) = (evaluator.plan().schedule().instants(span), Points::new());
        let mut evaluation = evaluator.evaluate(instants, span.since, self.snapshot());
        while let Some(progress) = RUNTIME.block_on(evaluation.next())? {
            let Progress::Rows(rows) = progress else {
                continue;
            };
            let times = rows["window_end"].as_primitive::<TimestampMillisecondType>();
            let (labels, values) =
                (rows["labels"].as_string::<i32>(), rows["value"].as_primitive::<Float64Type>());
            for row in 0..rows.num_rows() {
                points
                    .entry(labels.value(row).to_owned())
                    .or_default()
                    .push((times.value(row), values.value(row)));
            }
        }
        Ok(points)
    }
}

/// The series of a value, in its order. `time` is that of an instant query.
pub fn points(value: &Value, time: i64) -> Vec<(String, Vec<(i64, f64)>)> {
    match value {
        Value::String(_) => Vec::new(),
        Value::Scalar(value) => vec![("{}".to_owned(), vec![(time, *value)])],
        Value::Vector(series) => {
            series.iter().map(|(labels, value)| (labels.to_string(), vec![(time, *value)])).collect()
        }
        Value::Matrix(series) => {
            let points =
                |times: &[i64], values: &[f64]| times.iter().copied().zip(values.iter().copied()).collect();
            series
                .iter()
                .map(|series| (series.labels.to_string(), points(&series.times, &series.values)))
                .collect()
        }
    }
}

/// Whether both have the same series and times, and values within a relative `tolerance`.
pub fn agree(one: &Points, other: &Points, tolerance: f64) -> bool {
    let is_near = |(&(time, x), &(other_time, y)): (&(i64, f64), &(i64, f64))| {
        let is_close = (x - y).abs() < tolerance * (x.abs() + y.abs()).min(f64::MAX);
        time == other_time && (x == y || x.is_nan() && y.is_nan() || is_close)
    };
    let is_same =
        |(one, other): (&Vec<_>, &Vec<_>)| one.len() == other.len() && one.iter().zip(other).all(is_near);
    one.keys().eq(other.keys()) && one.values().zip(other.values()).all(is_same)
}
