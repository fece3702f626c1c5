//! The operators over a [`RunSource`]: its scan, and an aggregate by its key that takes the scan's place.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use futures::StreamExt;

use crate::Result;
use crate::columns::{BATCH_ROWS, SpanColumns, positions};
use crate::exec::{Batches, Operator, Run};
use crate::instants::Span;
use crate::language::Language;
use crate::node::{Call, Node, Scan, Step};
use crate::panes::{AggregateFunction, Frames};
use crate::runs::{RunBatch, RunSource, Runs};
use crate::summaries::function;
use crate::window::Window;

/// Reads runs, and turns each batch of them into rows by itself.
pub(crate) struct Rolling {
    source: Arc<dyn RunSource>,
    streams: Vec<String>,
    window: Window,
    /// Without aggregates, each event is a row.
    calls: Option<Vec<BoundCall>>,
}

/// An aggregate, with its arguments among a batch's columns.
type BoundCall = (Arc<dyn AggregateFunction>, Vec<usize>);

impl Rolling {
    /// The operator for `node`, if that is a scan of runs, or aggregates such scans of any streams by their key.
    pub(crate) fn of(node: &Node, language: &dyn Language) -> Result<Option<Self>> {
        let (scans, calls) = match &node.step {
            Step::Scan(scan) => (vec![scan], None),
            Step::Aggregate { keys, calls }
                if *keys == [node.inputs[0].schema().field(0).name().as_str()] =>
            {
                (like_scans(&node.inputs[0]).unwrap_or_default(), Some(calls))
            }
            _ => return Ok(None),
        };
        let Some(first) = scans.first() else { return Ok(None) };
        let Some(source) = language.runs(&first.source)? else { return Ok(None) };
        let bind = |call: &Call| {
            let after_key = Schema::new(&node.inputs[0].schema().fields()[1..]);
            Ok((function(language, &call.function)?, positions(&after_key, &call.arguments)?))
        };
        let calls = calls.map(|calls| calls.iter().map(bind).collect::<Result<_>>()).transpose()?;
        let streams = scans.iter().map(|scan| scan.stream.clone()).collect();
        Ok(Some(Self { source, streams, window: first.window, calls }))
    }

    fn rows(&self, batch: &RunBatch, within: Span, schema: &SchemaRef) -> Result<RecordBatch> {
        let Some(calls) = &self.calls else { return self.events(batch, schema) };
        let each_instant = calls.iter().any(|(function, _)| function.needs_each_instant());
        let mut frames = Frames::new(batch, self.window, within, each_instant);
        let mut columns =
            vec![take(&batch.keys, &UInt32Array::from(std::mem::take(&mut frames.runs)), None)?];
        for (function, arguments) in calls {
            let arguments: Vec<_> =
                arguments.iter().map(|&column| Arc::clone(&batch.columns[column])).collect();
            columns.push(function.frame_results(&frames, &arguments));
        }
        frames.into_spans().with_values(schema, columns)
    }

    fn events(&self, batch: &RunBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let runs = (0..).zip(batch.runs()).flat_map(|(run, rows)| rows.map(move |_| run));
        let mut columns = vec![take(&batch.keys, &UInt32Array::from_iter_values(runs), None)?];
        columns.extend_from_slice(&batch.columns);
        let holds = |&time: &i64| match self.window {
            Window::Sliding(window) => window.holds(time),
            Window::Fixed(_) => Span::ALWAYS,
        };
        batch.times.iter().map(holds).collect::<SpanColumns>().with_values(schema, columns)
    }
}

/// The scans that make up `plan`, if they differ in nothing but their streams.
fn like_scans(plan: &LogicalPlan) -> Option<Vec<&Scan>> {
    let inputs = if matches!(plan, LogicalPlan::Union(_)) { plan.inputs() } else { vec![plan] };
    let scan = |input| match &Node::of(input)?.step {
        Step::Scan(scan) => Some(scan),
        _ => None,
    };
    let scans: Vec<_> = inputs.into_iter().map(scan).collect::<Option<_>>()?;
    scans
        .windows(2)
        .all(|pair| (&pair[0].source, pair[0].window) == (&pair[1].source, pair[1].window))
        .then_some(scans)
}

impl Operator for Rolling {
    type Shared = Box<dyn Runs>;

    async fn prepare(&self, run: &Run) -> Result<Arc<Self::Shared>> {
        let times = run.scope.only.map_or(self.window.reads(run.scope.span()), |events| events.times);
        self.source.open(&run.scope.streams, &self.streams, times).map(Arc::new)
    }

    fn stream(self: Arc<Self>, runs: Arc<Self::Shared>, run: Run, partition: usize) -> Result<Batches> {
        let Span { since, until } = run.scope.span();
        let instants = match self.window {
            Window::Sliding(window) => until.abs_diff(since).div_ceil(window.grid.step_ms() as u64).max(1),
            Window::Fixed(_) => 1,
        };
        let batches = runs.read(run.share(runs.count(), partition), BATCH_ROWS.div_ceil(instants as usize));
        Ok(futures::stream::iter(batches.map(move |batch| self.rows(&batch?, run.scope.span(), &run.schema)))
            .boxed())
    }
}
