//! The results that a run gives only once: that of a query without a sliding window, and the rows of the block
//! of `USING BASELINE … LAST|AGGREGATE`, which Janus reports beside the live ones.

use bifrons_engine::{Evaluator, Instants, Options, Progress, Span, Streams};
use bifrons_janusql::{Extent, Operator};
use itertools::Itertools;
use spargebra::algebra::GraphPattern;

use super::publish::{Publisher, RESULT_BYTES_MAX, Rows, too_large};
use super::results::{BASELINE_REVISION, Entry};
use crate::error::Result;
use crate::query::Query;

/// The query whose rows are those of the baseline's block, with the variables that the whole query shows.
pub(super) fn baseline_query(query: &Query) -> Result<Option<Query>> {
    let mut parsed = query.parsed.clone();
    let Some(baseline) = parsed.baseline.take() else { return Ok(None) };
    let in_scope = |pattern: &GraphPattern| {
        let mut variables = Vec::new();
        pattern.on_in_scope_variable(|variable| variables.push(variable.clone()));
        variables.into_iter().unique().collect_vec()
    };
    let own = in_scope(&baseline.block);
    let shown =
        in_scope(parsed.pattern()).into_iter().filter(|variable| own.contains(variable)).collect_vec();
    let variables = if shown.is_empty() { own } else { shown };
    parsed.sparql = spargebra::Query::Select {
        dataset: parsed.sparql.dataset().cloned(),
        pattern: GraphPattern::Project { inner: Box::new(baseline.block), variables },
        base_iri: parsed.sparql.base_iri().cloned(),
    };
    let windows = parsed.windows.into_iter().zip(query.bindings.iter().cloned());
    let bindings;
    (parsed.windows, bindings) = windows.filter(|(window, _)| window.name == baseline.window).unzip();
    parsed.operator = Operator::Rstream;
    Query::new(query.store.clone(), query.text.clone(), parsed, bindings).map(Some)
}

/// Whether the baseline's rows depend on the query's instant.
pub(super) fn has_sliding_baseline(query: &Query) -> bool {
    let window = query.parsed.baseline.as_ref().and_then(|baseline| query.parsed.window(&baseline.window));
    window.is_some_and(|window| matches!(window.extent, Extent::Offset { .. }))
}

/// Publishes the one result of a query without a sliding window.
pub(super) async fn publish_answer(
    query: &Query,
    streams: &Streams,
    now_ms: i64,
    out: &mut Publisher,
) -> Result<()> {
    let rows = evaluate(query, streams, Instants::at(now_ms)).await?.ok_or_else(too_large)?;
    let (_, variables) = rows.take()?;
    out.add(
        &variables,
        &[Entry { instant_ms: end_ms(query, now_ms), revision: 0, rows: 0..variables.num_rows() }],
    )
}

/// Publishes the rows of the baseline, if there is one: for a sliding window, those of each instance that it
/// pools at `instant_ms`. They only inform, so rows beyond the limit of a result do not fail the query.
pub(super) async fn publish_baseline(
    query: &Query,
    streams: &Streams,
    instant_ms: i64,
    out: &mut Publisher,
) -> Result<()> {
    let Some(baseline) = baseline_query(query)? else { return Ok(()) };
    let instants = match baseline.parsed.windows.first().map(|window| window.extent) {
        Some(Extent::Offset { offset_ms, range_ms, step_ms, origin_ms }) => {
            let grid = bifrons_engine::Grid::new(step_ms, origin_ms);
            let first_ms = grid.floor(instant_ms);
            Instants::new([grid], Span::through(first_ms, first_ms.saturating_add(offset_ms - range_ms)))
        }
        _ => Instants::at(instant_ms),
    };
    let Some(rows) = evaluate(&baseline, streams, instants).await? else {
        tracing::warn!("the rows of a baseline are used, but are too many to be published as a result");
        return Ok(());
    };
    let (mut instances, variables) = rows.take()?;
    if !baseline.is_continuous() {
        instances = vec![(end_ms(&baseline, instant_ms), 0..variables.num_rows())];
    }
    let entry = |(instant_ms, rows)| Entry { instant_ms, revision: BASELINE_REVISION, rows };
    out.add(&variables, &instances.into_iter().map(entry).collect_vec())
}

fn end_ms(query: &Query, otherwise_ms: i64) -> i64 {
    let ends = query.parsed.windows.iter().filter_map(|window| match window.extent {
        Extent::Fixed { end_ms, .. } => Some(end_ms),
        _ => None,
    });
    ends.max().unwrap_or(otherwise_ms)
}

/// All rows, or `None` if they are too many for one commit.
pub(super) async fn evaluate(query: &Query, streams: &Streams, instants: Instants) -> Result<Option<Rows>> {
    let options = Options { live: false, ..query.store.evaluation_options() };
    let mut evaluator = Evaluator::new(query.plan(streams)?, options);
    let (mut rows, since) = (Rows::new(evaluator.plan().schema()), instants.span().since);
    let mut evaluation = evaluator.evaluate(instants, since, streams.clone());
    while let Some(step) = evaluation.next().await? {
        if let Progress::Rows(batch) = step {
            rows.push(batch);
        }
        if rows.bytes > RESULT_BYTES_MAX {
            return Ok(None);
        }
    }
    Ok(Some(rows))
}
