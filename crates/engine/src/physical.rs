//! Turns a logical plan into a physical one, which is then reused for every evaluation.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::Schema;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::config::SessionConfig;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use crate::Result;
use crate::calendar::per_run;
use crate::columns::{flat_field, positions, values};
use crate::division::{Cut, Merge, Replay, Supplied};
use crate::entries::per_entry;
use crate::exec::{Held, Operator, OperatorExec};
use crate::language::Language;
use crate::node::{JoinKind, Node, Step};
use crate::operators::aggregate::{Aggregate, Recipe};
use crate::operators::closure::Closure;
use crate::operators::distinct::Distinct;
use crate::operators::expand::Expand;
use crate::operators::history::{History, Recall, Whole};
use crate::operators::join::{Condition, Join, Side};
use crate::operators::keep::Kept;
use crate::operators::leaves::{Clock, Table};
use crate::operators::limit::LimitOperator;
use crate::operators::linger::Linger;
use crate::operators::retime::{Changes, Trail};
use crate::operators::rolling::Rolling;
use crate::operators::scan::ScanOperator;
use crate::operators::seasonal::Seasonal;
use crate::operators::spans::{Early, Meet, Respanned, RewindowOperator, Shift, Tick};

use crate::ordered::Gather;
use crate::plan::Plan;
use crate::reach::{Reach, is_constant};
use crate::summaries::{PlannedOperator, Reader};

/// A session without optimiser rules: front ends hand over finished plans, and DataFusion's physical rules would
/// tie a plan to one execution.
pub(crate) static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    SessionStateBuilder::new()
        .with_config(SessionConfig::new().with_target_partitions(1))
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(Vec::new())
        .build()
});

/// How many partitions the nodes of a physical plan have.
#[derive(Clone, Copy)]
pub(crate) struct Width {
    /// For nodes that change with the instant. One is right when each core has instants of its own.
    pub(crate) changing: usize,
    /// For the others, which run once for all instants.
    pub(crate) constant: usize,
}

pub(crate) async fn plan(plan: &Plan, width: Width) -> Result<Arc<dyn ExecutionPlan>> {
    let (readers, supplied) = (plan.readers.clone(), plan.supplied.clone());
    let planner = Planner { language: Arc::clone(&plan.language), readers, supplied, width };
    DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(planner)])
        .create_physical_plan(&with_shortcuts(plan.logical.clone())?, &*SESSION)
        .await
}

/// The same plan, whose filters and projections do not compute the same value for row after row.
fn with_shortcuts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |plan: LogicalPlan| match &plan {
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => {
            let input = Arc::clone(plan.inputs()[0].schema());
            plan.map_expressions(|value| {
                let value = value.transform_down(|part| per_entry(part, &input))?.data;
                value.transform_up(|part| per_run(part, &input))
            })
        }
        _ => Ok(Transformed::no(plan)),
    };
    Ok(plan.transform_up(rewrite)?.data)
}

struct Planner {
    language: Arc<dyn Language>,
    readers: Vec<Arc<Reader>>,
    supplied: Vec<Supplied>,
    width: Width,
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        node.as_any().downcast_ref().map(|node| self.operator(node, inputs)).transpose()
    }
}

impl Planner {
    fn operator(&self, node: &Node, inputs: &[Arc<dyn ExecutionPlan>]) -> Result<Arc<dyn ExecutionPlan>> {
        let language = self.language.as_ref();
        let place = Place { node, inputs, partitions: self.partitions(node, inputs) };
        let input = |index: usize| node.inputs[index].schema().as_arrow();
        let history =
            || History { reaches: Reach::all(&node.inputs[0]), drivers: Reach::drivers(&node.inputs[0]) };
        if let Some(rolling) = Rolling::of(node, language)? {
            return Ok(place.run(rolling));
        }
        Ok(match &node.step {
            Step::Scan(scan) => {
                place.run(ScanOperator { scan: scan.clone(), source: language.source(&scan.source)? })
            }
            Step::Table(description) => place.run(Table(language.table(description)?)),
            Step::Clock => place.run(Clock),
            Step::Distinct => place.run(Distinct),
            Step::Aggregate { keys, calls } => {
                place.run(Aggregate(Arc::new(Recipe::new(language, input(0), keys, calls)?)))
            }
            Step::Planned(planned) => {
                place.run(PlannedOperator::new(planned, node, language, &self.readers)?)
            }
            Step::Cut(Cut::Panes { index, keys, calls, window, .. }) => {
                let recipe = Recipe::new(language, input(0), keys, calls)?;
                place.run(Merge::new(recipe, language.dialect(), *window, *index, &self.supplied)?)
            }
            Step::Cut(Cut::Rows { index }) => place.run(Replay::new(*index, &self.supplied)?),
            Step::Join { kind, on } => place.run(join(node, *kind, on)?),
            Step::Closure { node, next, along } => {
                place.run(Closure::new(input(0), input(1), node, next, along)?)
            }
            Step::Limit(limit) => {
                place.run(LimitOperator { limit: limit.clone(), constant: is_constant(&node.inputs[0]) })
            }
            Step::Trail { grid, duration_ms } => place.run(Trail { grid: *grid, duration_ms: *duration_ms }),
            Step::Changes(change) => place.run(Changes(*change)),
            Step::Shift { later_ms } => place.run(Respanned(Shift { later_ms: *later_ms })),
            Step::Tick => place.run(Tick),
            Step::Rewindow(rewindow) => {
                let time = input(0).index_of(&rewindow.time)?;
                place.run(Respanned(RewindowOperator { rewindow: rewindow.clone(), time }))
            }
            Step::Meet => place.run(Respanned(Meet)),
            Step::Early { is_complete } => {
                place.run(Respanned(Early { is_complete: input(0).index_of(is_complete)? }))
            }
            &Step::Whole { grid, bounds } => {
                place.run(Whole { history: history(), grid, bounds, cores: self.width.constant })
            }
            Step::Recall { keys, depth } => {
                let keys = positions(input(0), keys)?;
                place.run(Recall { history: history(), keys, depth: *depth, memories: Default::default() })
            }
            Step::Linger { keys, duration_ms } => {
                place.run(Linger { keys: positions(input(0), keys)?, duration_ms: *duration_ms })
            }
            Step::Seasonal(season) => place.run(Seasonal::new(season.clone(), Reach::all(&node.inputs[0]))),
            Step::Custom(custom) => place.run(language.operator(&custom.description)?),
            Step::Gather => place.run(Gather),
            Step::Expand(order) => {
                let names: Vec<_> =
                    node.schema.fields().iter().skip(1).map(|field| field.name().clone()).collect();
                place.run(Expand { order: order.clone(), output: positions(input(0), &names)? })
            }
            Step::Keep => place.run(Kept::<Held>::new(Reach::all(&node.inputs[0]))),
        })
    }

    fn partitions(&self, node: &Node, inputs: &[Arc<dyn ExecutionPlan>]) -> usize {
        match &node.step {
            Step::Table(_) | Step::Clock | Step::Expand(_) => 1,
            Step::Whole { .. } | Step::Custom(_) | Step::Gather | Step::Cut(Cut::Rows { .. }) => 1,
            Step::Join { .. }
            | Step::Trail { .. }
            | Step::Changes(_)
            | Step::Shift { .. }
            | Step::Tick
            | Step::Rewindow(_)
            | Step::Meet
            | Step::Early { .. } => inputs[0].output_partitioning().partition_count(),
            Step::Scan(scan) if !scan.window.is_fixed() => self.width.changing,
            Step::Keep => self.width.changing,
            _ if node.inputs.iter().all(is_constant) => self.width.constant,
            _ => self.width.changing,
        }
    }
}

/// Where an operator goes in the physical plan.
struct Place<'a> {
    node: &'a Node,
    inputs: &'a [Arc<dyn ExecutionPlan>],
    partitions: usize,
}

impl Place<'_> {
    fn run(&self, operator: impl Operator) -> Arc<dyn ExecutionPlan> {
        Arc::new(OperatorExec::new(
            operator,
            self.inputs,
            Arc::clone(self.node.schema.inner()),
            self.partitions,
        ))
    }
}

fn join(node: &Node, kind: JoinKind, on: &[String]) -> Result<Join> {
    let (left, right) = (node.inputs[0].schema().as_arrow(), node.inputs[1].schema().as_arrow());
    let condition = |predicate: &Expr| {
        let mut names: Vec<_> = predicate.column_refs().into_iter().map(|column| column.name()).collect();
        names.sort_unstable();
        let field = |name: &&str| {
            let (_, field) = left.fields().find(name).or_else(|| right.fields().find(name))?;
            Some(flat_field(field))
        };
        let schema = Arc::new(Schema::new(names.iter().filter_map(field).collect::<Vec<_>>()));
        let predicate =
            SESSION.create_physical_expr(predicate.clone(), &DFSchema::try_from(Arc::clone(&schema))?)?;
        Result::<_>::Ok(Condition {
            predicate,
            schema,
            columns: names.iter().map(|name| Side::of(name, left, right)).collect(),
        })
    };
    Ok(Join {
        kind,
        left_keys: positions(left, on)?,
        right_keys: positions(right, on)?,
        condition: node.condition.as_ref().map(condition).transpose()?,
        output: values(node.schema.fields())
            .iter()
            .map(|field| Side::of(field.name(), left, right))
            .collect(),
        kept: is_constant(&node.inputs[1]).then(|| Kept::new(Reach::all(&node.inputs[1]))),
    })
}
