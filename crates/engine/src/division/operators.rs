//! Both sides of a cut: what the first stage makes of a piece, and how the second takes that in.

use std::num::NonZero;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::common::internal_datafusion_err;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt};

use super::{Cut, Piece, Supplied};
use crate::Result;
use crate::columns::{BATCH_ROWS, Spans};
use crate::evaluator::{Evaluator, Options};
use crate::exec::{Batches, Blocking, Held, Operator, Run};
use crate::instants::{Grid, Instants, Span};
use crate::node::{Node, Step};
use crate::operators::aggregate::{Filled, Recipe};
use crate::panes::Panes;
use crate::plan::{Plan, Schedule};
use crate::scope::{Events, Scope, Streams};
use crate::summaries::Dialect;
use crate::window::Window;

/// Panes are worth sending if each stands for this many rows, or if they fill no more than a batch.
const ROWS_PER_PANE_MIN: usize = 4;

impl Plan {
    /// What a piece of this plan's [`Division`](super::Division) gives to the second stage, on one core.
    pub async fn evaluate_piece(&self, piece: Piece, streams: Streams, options: Options) -> Result<Batches> {
        let (cut, input) =
            find(&self.logical, piece.cut).ok_or_else(|| internal_datafusion_err!("a piece has no cut"))?;
        let memory = MemoryConsumer::new("piece").register(&options.memory);
        let plan = Self::new(input.clone(), Schedule::default(), Arc::clone(&self.language))?;
        let scope = Scope::new(streams, Instants::on(Grid::new(1, 0), Span::ALWAYS));
        let mut evaluator = Evaluator::new(plan, Options { cores: NonZero::<usize>::MIN, ..options });
        let mut batches =
            evaluator.evaluate_in(Scope { only: Some(Events::within(piece.times)), ..scope }).await?;
        let Cut::Panes { keys, calls, within, .. } = cut else { return Ok(batches) };

        let recipe = Recipe::new(&*self.language, input.schema().as_arrow(), keys, calls)?;
        let (mut filled, mut rows) = (recipe.empty(memory), 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            recipe.add(&mut filled, futures::stream::iter([Ok(batch)]).boxed(), *within).await?;
        }
        let panes = export(filled.panes, keys.len(), rows, &*self.language.dialect())?;
        // Even no panes are a batch, which tells them from panes that were not sent.
        let slices = panes.into_iter().flat_map(|panes| {
            let starts = (0..panes.num_rows().max(1)).step_by(BATCH_ROWS);
            starts.map(move |start| Ok(panes.slice(start, BATCH_ROWS.min(panes.num_rows() - start))))
        });
        Ok(futures::stream::iter(slices).boxed())
    }
}

/// The cut of this index, and its input.
fn find(plan: &LogicalPlan, index: usize) -> Option<(&Cut, &LogicalPlan)> {
    match Node::of(plan) {
        Some(Node { step: Step::Cut(cut), inputs, .. }) if cut.index() == index => Some((cut, &inputs[0])),
        _ => plan.inputs().into_iter().find_map(|input| find(input, index)),
    }
}

/// The panes of so many `rows` in a form for any process, if they have one and are worth sending.
fn export(mut panes: Panes, keys: usize, rows: usize, dialect: &dyn Dialect) -> Result<Option<RecordBatch>> {
    if panes.len() > BATCH_ROWS.max(rows / ROWS_PER_PANE_MIN) || !panes.is_portable() {
        return Ok(None);
    }
    let batch = panes.to_batch()?;
    let (keys, rest) = batch.columns().split_at(keys);
    let Some(keys) = keys.iter().map(|key| dialect.export(key)).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let columns = keys.iter().chain(rest).enumerate();
    let columns = columns.map(|(index, column)| (index.to_string(), Arc::clone(column), true));
    Ok(Some(RecordBatch::try_from_iter_with_nullable(columns)?))
}

fn pieces_of(supplied: &[Supplied], cut: usize) -> Result<Vec<Supplied>> {
    let own: Vec<_> = supplied.iter().filter(|(piece, _)| piece.cut == cut).cloned().collect();
    Some(own).filter(|own| !own.is_empty()).ok_or_else(|| internal_datafusion_err!("a cut has no pieces"))
}

/// An aggregate from the panes of its pieces.
pub(crate) struct Merge {
    recipe: Arc<Recipe>,
    dialect: Arc<dyn Dialect>,
    window: Window,
    pieces: Vec<Supplied>,
}

impl Merge {
    pub(crate) fn new(
        recipe: Recipe,
        dialect: Arc<dyn Dialect>,
        window: Window,
        cut: usize,
        supplied: &[Supplied],
    ) -> Result<Self> {
        Ok(Self { recipe: Arc::new(recipe), dialect, window, pieces: pieces_of(supplied, cut)? })
    }

    /// Adds those of some exported panes that hold `within` the scope.
    fn add(&self, panes: &RecordBatch, within: Span, filled: &mut Filled) -> Result<()> {
        let holds = Spans::of(panes).iter().map(|span| Some(!span.intersect(within).is_empty()));
        let panes = filter_record_batch(panes, &holds.collect::<BooleanArray>())?;
        let (keys, states) = panes.columns().split_at(self.recipe.keys.len());
        let keys: Vec<ArrayRef> = keys.iter().map(|key| self.dialect.import(key)).collect::<Result<_>>()?;
        filled.panes.add_states(
            &keys,
            Spans::of(&panes).iter().map(|span| span.intersect(within)),
            states,
        )?;
        filled.account()
    }
}

impl Blocking for Merge {
    /// Pieces are added in the order of time, which the folds of runs rely on.
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let (within, mut filled) = (run.scope.span(), self.recipe.empty(run.memory()));
        for (piece, panes) in &self.pieces {
            let times = piece.times.intersect(self.window.reads(within));
            if times.is_empty() {
                continue;
            }
            if panes.is_empty() {
                let run =
                    run.again(Scope { only: Some(Events::within(times)), ..Scope::clone(&run.scope) })?;
                filled.absorb(self.recipe.fill(&run, within).await?)?;
            }
            panes.iter().try_for_each(|panes| self.add(panes, within, &mut filled))?;
        }
        run.hold(filled.panes.finish(&run.scope.instants, &run.schema)?)
    }
}

/// The rows of its pieces, in order.
pub(crate) struct Replay(Vec<Supplied>);

impl Replay {
    pub(crate) fn new(cut: usize, supplied: &[Supplied]) -> Result<Self> {
        pieces_of(supplied, cut).map(Self)
    }
}

impl Operator for Replay {
    type Shared = ();

    async fn prepare(&self, _: &Run) -> Result<Arc<()>> {
        Ok(Arc::new(()))
    }

    fn stream(self: Arc<Self>, _: Arc<()>, run: Run, _: usize) -> Result<Batches> {
        let typed =
            |rows: &RecordBatch| Ok(RecordBatch::try_new(Arc::clone(&run.schema), rows.columns().to_vec())?);
        let batches: Vec<_> = self.0.iter().flat_map(|(_, rows)| rows.iter()).map(typed).collect();
        Ok(futures::stream::iter(batches).boxed())
    }
}
