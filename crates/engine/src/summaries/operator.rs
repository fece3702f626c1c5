//! The operator behind an aggregate for which the planner has chosen more than to read its window.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use bifrons_planner::Sketch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_plan::PhysicalExpr;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::dialect::{Dialect, Ranking};
use super::flow::Flow;
use super::outline::{Body, Target};
use super::sketches::Heaviest;
use super::stored::{Piece, Stored};
use crate::columns::pick;
use crate::exec::{Blocking, Held, Run};
use crate::instants::{Instants, Span};
use crate::language::Language;
use crate::node::{Call, Node, Scan, Step};
use crate::operators::aggregate::{Filled, Recipe};
use crate::operators::standing::Standing;
use crate::physical::SESSION;
use crate::relation::column;
use crate::scope::{Events, Scope};
use crate::window::Window;
use crate::{Error, Result};

/// How many edges are read at once. A single window has two.
const EDGES_AT_ONCE: usize = 2;

/// The step of such an aggregate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum Planned {
    Aggregate {
        keys: Vec<String>,
        calls: Vec<Call>,
        supply: Supply,
    },
    /// The rows that a sketch takes for the heaviest, with equal ones added up.
    Heaviest {
        ranking: Ranking,
        sketch: Sketch,
        are_counts: bool,
    },
}

/// Where an aggregate's panes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum Supply {
    Rebuilt,
    Held,
    /// The plan's reader of this index. A plan that was sent to another process has none, and reads the log.
    Summary(usize),
}

impl fmt::Display for Planned {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aggregate { keys, calls, supply } => {
                write!(out, "{} ({supply:?})", Step::Aggregate { keys: keys.clone(), calls: calls.clone() })
            }
            Self::Heaviest { ranking, sketch, .. } => {
                write!(out, "The heaviest {} by {sketch}", ranking.count)
            }
        }
    }
}

pub(crate) struct PlannedOperator {
    recipe: Arc<Recipe>,
    way: Way,
}

enum Way {
    Rebuilt,
    Held(Box<Standing>),
    Summary(Arc<Reader>),
    Heaviest(Arc<Heaviest>),
}

impl PlannedOperator {
    pub(crate) fn new(
        planned: &Planned,
        node: &Node,
        language: &dyn Language,
        readers: &[Arc<Reader>],
    ) -> Result<Self> {
        let input = node.inputs[0].schema().as_arrow();
        Ok(match planned {
            Planned::Aggregate { keys, calls, supply } => {
                let way = match *supply {
                    Supply::Rebuilt => None,
                    Supply::Held => Standing::of(&node.inputs[0]).map(Box::new).map(Way::Held),
                    Supply::Summary(index) => readers.get(index).cloned().map(Way::Summary),
                };
                Self {
                    recipe: Arc::new(Recipe::new(language, input, keys, calls)?),
                    way: way.unwrap_or(Way::Rebuilt),
                }
            }
            Planned::Heaviest { ranking, sketch, are_counts } => {
                let heaviest =
                    Arc::new(Heaviest::new(ranking, *sketch, *are_counts, input, language.dialect())?);
                Self { recipe: Arc::new(heaviest.recipe(input)), way: Way::Heaviest(heaviest) }
            }
        })
    }
}

impl Blocking for PlannedOperator {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let (recipe, instants) = (&self.recipe, &run.scope.instants);
        let mut filled = match &self.way {
            Way::Rebuilt => recipe.fill(run, Span::ALWAYS).await?,
            Way::Held(standing) => match standing.advance(recipe, run).await? {
                Some(rows) => return run.hold(rows),
                None => recipe.fill(run, instants.span()).await?,
            },
            Way::Summary(reader) => reader.fill(recipe, run).await?,
            Way::Heaviest(heaviest) => {
                let mut filled = recipe.fill(run, instants.span()).await?;
                return run.hold(heaviest.rows(&mut filled.panes, instants, &run.schema)?);
            }
        };
        run.hold(filled.panes.finish(instants, &run.schema)?)
    }
}

/// Answers an aggregate from a summary, and from the log where that has no panes.
#[derive(Debug)]
pub(crate) struct Reader {
    stored: Arc<Stored>,
    scan: Scan,
    times: Span,
    dialect: Arc<dyn Dialect>,
    /// The columns of a pane that have the aggregate's keys, and its states.
    keys: Vec<usize>,
    states: Vec<usize>,
    /// The lifted filters, the columns that they expect, and where a pane has those.
    filter: Option<(Arc<dyn PhysicalExpr>, SchemaRef, Vec<usize>)>,
}

impl Reader {
    pub(super) fn new(target: &Target, stored: Arc<Stored>) -> Result<Self> {
        let unfit = || internal_datafusion_err!("{} was given a summary that does not cover it", target.name);
        let (dialect, shape) = (target.language.dialect(), &stored.summary().shape);
        let Body::Aggregate { keys, calls, input } = &target.body else { return Err(unfit()) };
        let flow = Flow::of(input, &*target.language, None)?.ok_or_else(unfit)?;
        let key = |content: &String| shape.keys.iter().position(|own| own == content).ok_or_else(unfit);
        let state = |content: String| shape.states.iter().position(|own| *own == content).ok_or_else(unfit);
        let filter = conjunction(flow.predicates.clone()).map(|predicate| {
            let schema = Arc::new(Schema::new(flow.lifted.values().cloned().collect::<Vec<_>>()));
            let predicate =
                SESSION.create_physical_expr(predicate, &DFSchema::try_from(Arc::clone(&schema))?)?;
            Result::<_>::Ok((predicate, schema, flow.lifted.keys().map(key).collect::<Result<_>>()?))
        });
        let states = calls
            .iter()
            .map(|(call, _)| Ok(shape.keys.len() + state(target.state(call, &flow, &*dialect)?)?));
        Ok(Self {
            keys: keys.iter().map(|name| key(&flow.content(&column(name))?)).collect::<Result<_>>()?,
            states: states.collect::<Result<_>>()?,
            filter: filter.transpose()?,
            scan: flow.scan,
            times: flow.times,
            dialect,
            stored,
        })
    }

    /// The panes of the scope. They are added in the order of time, which the folds of runs rely on.
    async fn fill(&self, recipe: &Arc<Recipe>, run: &Run) -> Result<Filled> {
        let (within, window) = (run.scope.span(), self.scan.window);
        let pieces = self.stored.pieces(&self.cuts(within), self.times, &self.scan, &run.scope.streams)?;
        let read = |times| {
            let (recipe, run) = (
                Arc::clone(recipe),
                run.again(Scope { only: Some(Events::within(times)), ..Scope::clone(&run.scope) }),
            );
            async move { recipe.fill(&run?, within).await }
        };
        let edges: Vec<_> =
            pieces.iter().filter(|piece| piece.pane.is_none()).map(|piece| piece.times).collect();
        if edges.len() == pieces.len() {
            return recipe.fill(run, within).await;
        }
        let edges =
            futures::stream::iter(edges).map(|times| SpawnedTask::spawn(read(times))).buffered(EDGES_AT_ONCE);
        let mut edges = edges.map(|edge| edge.map_err(|error| Error::ExecutionJoin(Box::new(error)))?);
        let mut filled = recipe.empty(run.memory());
        for Piece { times, pane } in pieces {
            let Some(pane) = pane else {
                edges.try_next().await?.map(|edge| filled.absorb(edge)).transpose()?;
                continue;
            };
            let holds = match window {
                Window::Sliding(window) => window.holds(times.since).intersect(within),
                Window::Fixed(_) => within,
            };
            match self.stored.load(&pane) {
                _ if holds.is_empty() => {}
                Ok(rows) => self.add(&rows, holds, &mut filled)?,
                Err(_) => filled.absorb(read(times).await?)?,
            }
        }
        Ok(filled)
    }

    /// The event times, in order, at which a window of these instants begins or ends.
    fn cuts(&self, instants: Span) -> Vec<i64> {
        let all = self.scan.window.reads(instants);
        let mut cuts = vec![all.since, all.until];
        if let Window::Sliding(window) = self.scan.window {
            let closes =
                Instants::on(window.grid, Span::new(window.grid.floor(instants.since), instants.until));
            // With many more instants than panes, the events are cheaper.
            let span = closes.span();
            if span.until.abs_diff(span.since) / window.grid.step_ms().cast_unsigned()
                > 1024 + self.stored.panes() as u64
            {
                return Vec::new();
            }
            cuts.extend(
                closes.iter().map(|close| window.content(close)).flat_map(|held| [held.since, held.until]),
            );
        }
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }

    /// Adds the groups of a pane that pass the lifted filters. Those that agree in the aggregate's keys merge.
    fn add(&self, pane: &RecordBatch, holds: Span, filled: &mut Filled) -> Result<()> {
        let mut pane = pane.clone();
        if let Some((predicate, schema, columns)) = &self.filter {
            let typed = columns.iter().zip(schema.fields()).map(|(&index, field)| {
                Ok(cast(&self.dialect.import(pane.column(index))?, field.data_type())?)
            });
            let labels = RecordBatch::try_new(Arc::clone(schema), typed.collect::<Result<_>>()?)?;
            pane = filter_record_batch(
                &pane,
                predicate.evaluate(&labels)?.into_array(labels.num_rows())?.as_boolean(),
            )?;
        }
        let keys: Vec<ArrayRef> =
            self.keys.iter().map(|&key| self.dialect.import(pane.column(key))).collect::<Result<_>>()?;
        filled.panes.add_states(
            &keys,
            std::iter::repeat_n(holds, pane.num_rows()),
            &pick(&pane, &self.states),
        )?;
        filled.account()
    }
}
