//! The results that a run gives only once: that of a query without a sliding window, and the rows of a baseline.

use bifrons_engine::{Evaluator, Instants, Options, Plan, Span, Streams};
use itertools::Itertools;

use super::publish::Publisher;
use super::results::{BASELINE_REVISION, Entry};
use super::rows::{RESULT_BYTES_MAX, Rows, too_large};
use crate::error::Result;
use crate::front::Baseline;
use crate::query::Prepared;

/// Publishes the one result of a query without a sliding window.
pub(super) async fn publish_answer(
    query: &Prepared,
    streams: &Streams,
    now_ms: i64,
    out: &mut Publisher,
) -> Result<()> {
    let plan = query.compile(streams)?.plan;
    let instant_ms = end_ms(&plan).unwrap_or(now_ms);
    let (_, rows) =
        evaluate(query, plan, streams, Instants::at(now_ms)).await?.ok_or_else(too_large)?.take()?;
    out.add(&rows, &[Entry { instant_ms, revision: 0, rows: 0..rows.num_rows() }])
}

/// Publishes the rows of a baseline of `query`, as it is at `instant_ms`. They only inform, so rows beyond the
/// limit of a result do not fail the query.
pub(super) async fn publish_baseline(
    query: &Prepared,
    baseline: Baseline,
    streams: &Streams,
    instant_ms: i64,
    out: &mut Publisher,
) -> Result<()> {
    let plan = query.with(baseline.front).compile(streams)?.plan;
    let only_ms = plan.schedule().grids.is_empty().then(|| end_ms(&plan).unwrap_or(instant_ms));
    let instants = baseline.instants.map_or(Instants::at(instant_ms), |instants| instants(instant_ms));
    let Some(rows) = evaluate(query, plan, streams, instants).await? else {
        tracing::warn!("the rows of a baseline are used, but are too many to be published as a result");
        return Ok(());
    };
    let (mut instances, rows) = rows.take_by_instant()?;
    instances.extend(only_ms.map(|instant_ms| (instant_ms, 0..rows.num_rows())));
    let entry = |(instant_ms, rows)| Entry { instant_ms, revision: BASELINE_REVISION, rows };
    out.add(&rows, &instances.into_iter().map(entry).collect_vec())
}

/// The latest end of a fixed window. Static data has none.
fn end_ms(plan: &Plan) -> Option<i64> {
    let fixed = plan.reaches().iter().filter(|reach| reach.window.is_fixed());
    fixed.map(|reach| reach.window.reads(Span::ALWAYS)).filter(|it| *it != Span::ALWAYS).map(Span::last).max()
}

/// All rows of a plan of `query`, or `None` if they are too many for one commit.
pub(super) async fn evaluate(
    query: &Prepared,
    plan: Plan,
    streams: &Streams,
    instants: Instants,
) -> Result<Option<Rows>> {
    let (no_rows, since) = (Rows::of(&plan), instants.span().since);
    let mut evaluator = Evaluator::new(plan, Options { live: false, ..query.store.evaluation_options() });
    no_rows.gather(evaluator.evaluate(instants, since, streams.clone()), RESULT_BYTES_MAX).await
}
