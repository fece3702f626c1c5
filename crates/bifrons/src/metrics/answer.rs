//! Instant and range queries, answered series by series.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bifrons_engine::{Reach, Span, Streams};
use bifrons_metrics::Selection;
use bifrons_planner::{Bound, Goals};
use bifrons_promql::{Answer, Compiled, Options, Query, Timing};
use datafusion::common::runtime::SpawnedTask;

use crate::error::{Error, Result};
use crate::planning::Request;
use crate::runtime::{RUNTIME, blocking, offload};
use crate::store::Store;

/// Such a query is planned in less time than it takes to wake another thread for it.
const SHORT_BYTES_MAX: usize = 512;

/// A query as Prometheus's API takes it.
#[derive(Clone, Debug)]
pub struct Question {
    /// PromQL.
    pub text: String,
    /// An instant or a range.
    pub timing: Timing,
    /// How old a sample may be for an instant selector to see it. The default is five minutes.
    pub lookback_ms: Option<i64>,
    /// The error and the latency that it allows.
    pub goals: Goals,
}

/// What the answer to a [`Question`] rests on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Basis {
    /// It has no selector.
    Nothing,
    /// The store has no series for any of its selectors.
    Unknown,
    /// The samples of these times.
    Times(RangeInclusive<i64>),
}

impl Question {
    fn compile(&self, query: &Query, streams: &Streams) -> Result<Compiled> {
        let mut options = Options::new(bifrons_metrics::streams(streams.snapshots()), self.timing);
        options.lookback_ms = self.lookback_ms.unwrap_or(options.lookback_ms);
        Ok(bifrons_promql::compile(query, &options)?)
    }
}

impl Store {
    /// Answers an instant or range query. Dropping the future cancels it. The bounds of any error are among the infos.
    pub async fn promql(&self, question: Question) -> Result<Answer> {
        question.goals.check().map_err(Error::Invalid)?;
        let (store, is_short) = (self.clone(), question.text.len() <= SHORT_BYTES_MAX);
        let admit = move || {
            let (query, streams, goals) =
                (bifrons_promql::parse(&question.text)?, store.streams(), question.goals.clone());
            let compiled = question.compile(&query, &streams)?;
            let recompile =
                Arc::new(move |streams: &Streams| Ok(question.compile(&query, streams)?.plan().clone()));
            let (plan, options) = (compiled.plan().clone(), store.evaluation_options());
            let request = Request { plan, streams: &streams, goals: &goals, options, recompile };
            Result::<_>::Ok((store.planning.admit(request, &compiled.instants()?)?, compiled))
        };
        let task = {
            let _runtime = RUNTIME.enter();
            SpawnedTask::spawn(async move {
                let (run, compiled) = if is_short { admit() } else { blocking(admit) }?;
                let bounds: Vec<_> = run.bounds.iter().map(Bound::to_string).collect();
                let mut answer = run.answer(&compiled).await?;
                answer.infos.extend(bounds);
                Ok(answer)
            })
        };
        task.await?
    }

    /// What a query would read, so that a caller can tell whether the store has all of it.
    pub async fn promql_basis(&self, question: Question) -> Result<Basis> {
        let streams = self.streams();
        let basis = move || {
            let (query, snapshots) = (bifrons_promql::parse(&question.text)?, streams.snapshots());
            let (compiled, names) =
                (question.compile(&query, &streams)?, bifrons_metrics::streams(snapshots));
            let instants = compiled.instants()?.span();
            let spans = compiled.plan().reaches().iter().map(|reach: &Reach| reach.window.reads(instants));
            let (since, until) =
                spans.fold((i64::MAX, i64::MIN), |all, own| (all.0.min(own.since), all.1.max(own.until)));
            for matchers in query.selectors() {
                if !Selection::new(snapshots, &names, matchers)?.is_empty() {
                    return Ok(Basis::Times(since..=Span::new(since, until).last()));
                }
            }
            Ok(if query.selectors().is_empty() { Basis::Nothing } else { Basis::Unknown })
        };
        offload(basis).await
    }
}

/// Reads a selector alone, such as `up{job="api"}`.
pub fn selector(text: &str) -> Result<Vec<bifrons_metrics::Matcher>> {
    Ok(bifrons_promql::selector(text)?)
}
