//! What a plan aggregates, as the planner sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use bifrons_planner::{Kind, Shape};
use datafusion::logical_expr::{Expr, LogicalPlan};
use xxhash_rust::xxh3::xxh3_128;

use super::dialect::{Dialect, Meaning, Ranking};
use super::flow::Flow;
use super::rewrite::without_distinct;
use crate::Result;
use crate::columns::values;
use crate::language::Language;
use crate::node::{Call, Limit, Node, Scan, Step};
use crate::plan::Plan;
use crate::reach::Mark;
use crate::relation::column;
use crate::scope::Streams;

/// The aggregates of a plan and the events that they read.
#[derive(Default)]
pub struct Outline {
    /// The aggregates, each after those that it reads.
    pub targets: Vec<Target>,
    /// What is read outside any of them.
    pub reads: Vec<Read>,
}

/// A scan.
#[derive(Clone, Debug)]
pub struct Read {
    /// The scan.
    pub scan: Scan,
    /// How many columns it has.
    pub columns: usize,
}

/// An aggregate or a top-k.
#[derive(Clone)]
pub struct Target {
    /// What it computes, in words.
    pub name: String,
    /// Which sketches could stand in for it.
    pub kind: Kind,
    /// How many values it computes for each group.
    pub measures: usize,
    /// Whether it has more than one group.
    pub is_grouped: bool,
    /// The earlier targets that it reads.
    pub inputs: Vec<usize>,
    /// The events that it reads itself.
    pub reads: Vec<Read>,
    /// Whether a live query can add new events to its panes.
    pub is_incremental: bool,
    /// What a summary must hold to answer it, if one can.
    pub shape: Option<Shape>,
    /// The way from the root to the node that it replaces, as the index of each input.
    pub(super) path: Vec<usize>,
    pub(super) body: Body,
    pub(super) language: Arc<dyn Language>,
}

#[derive(Clone)]
pub(super) enum Body {
    /// For a distinct count, `input` has the repeats that a sketch ignores by itself.
    Aggregate {
        keys: Vec<String>,
        calls: Vec<(Call, FieldRef)>,
        input: LogicalPlan,
    },
    Top(Ranked),
}

/// A ranking, with the expression that gives its group if no column does.
pub(super) type Ranked = (Ranking, Option<Expr>);

impl Plan {
    /// The plan's aggregates. Their shapes are of the streams as they are in `streams`.
    pub fn outline(&self, streams: &Streams) -> Result<Outline> {
        let dialect = self.language.dialect();
        let mut walk =
            Walk { plan: self, dialect: &*dialect, streams, path: Vec::new(), targets: Vec::new() };
        let (_, reads) = walk.visit(&self.logical, None)?;
        Ok(Outline { targets: walk.targets, reads })
    }
}

struct Walk<'a> {
    plan: &'a Plan,
    dialect: &'a dyn Dialect,
    streams: &'a Streams,
    path: Vec<usize>,
    targets: Vec<Target>,
}

/// The targets and scans under a node that no target there reads.
type Below = (Vec<usize>, Vec<Read>);

impl Walk<'_> {
    /// Visits a node whose rows are about to be ranked, if `ranked` says so.
    fn visit(&mut self, plan: &LogicalPlan, ranked: Option<Ranked>) -> Result<Below> {
        let step = Node::of(plan).map(|node| &node.step);
        // A ranking sinks as far as its columns do, to where the rows are narrowest.
        let sunk = ranked
            .as_ref()
            .filter(|ranked| ranked.1.is_none())
            .and_then(|ranked| self.beneath(plan, &ranked.0));
        let ranked = ranked.filter(|_| sunk.is_none());
        let mut first = sunk.map(|ranking| (ranking, None)).or_else(|| self.ranking(Node::of(plan)?));
        let (mut inputs, mut reads) = Below::default();
        for (index, input) in plan.inputs().into_iter().enumerate() {
            self.path.push(index);
            let below = self.visit(input, first.take())?;
            self.path.pop();
            inputs.extend(below.0);
            reads.extend(below.1);
        }
        match step {
            Some(Step::Scan(scan)) => {
                reads.push(Read { scan: scan.clone(), columns: values(plan.schema().fields()).len() })
            }
            Some(Step::Aggregate { keys, calls }) => {
                let target = self.aggregate(plan, keys, calls, (inputs, reads))?;
                (inputs, reads) = self.add(target);
            }
            _ => {}
        }
        Ok(match ranked {
            Some(ranking) => self.add(self.top(plan, ranking, (inputs, reads))),
            None => (inputs, reads),
        })
    }

    fn add(&mut self, target: Target) -> Below {
        self.targets.push(target);
        (vec![self.targets.len() - 1], Vec::new())
    }

    fn ranking(&self, node: &Node) -> Option<Ranked> {
        /// With more rows than this, a sketch's heap would be no smaller than its input.
        const COUNT_MAX: usize = 100_000;
        let ranked = match &node.step {
            Step::Limit(Limit { groups, order, skip, keep }) => {
                let weight = order.first().filter(|first| first.descending)?.column.clone();
                (Ranking { count: skip.saturating_add(*keep), groups: groups.clone(), weight }, None)
            }
            Step::Custom(custom) => {
                let table = node.inputs.get(1).and_then(Node::of).and_then(|second| match &second.step {
                    Step::Table(description) => Some(description.as_str()),
                    _ => None,
                });
                self.dialect
                    .ranking(&custom.description, table)
                    .map(|(ranking, group)| (ranking, Some(group)))?
            }
            _ => return None,
        };
        (1..=COUNT_MAX).contains(&ranked.0.count).then_some(ranked)
    }

    /// The same ranking of the input of a projection, if that only passes its columns on.
    fn beneath(&self, plan: &LogicalPlan, ranking: &Ranking) -> Option<Ranking> {
        let LogicalPlan::Projection(projection) = plan else { return None };
        let source = |name: &String| {
            projection
                .schema
                .inner()
                .index_of(name)
                .ok()
                .map(|index| projection.expr[index].clone().unalias())
        };
        let weight = match source(&ranking.weight)? {
            Expr::ScalarFunction(call) if self.dialect.keeps_order(call.name()) => call.args.first()?.clone(),
            other => other,
        };
        let name = |value: Expr| Some(value.try_as_col()?.name.clone());
        let groups = ranking.groups.iter().map(|group| name(source(group)?)).collect::<Option<_>>()?;
        Some(Ranking { count: ranking.count, groups, weight: name(weight)? })
    }

    fn target(&self, name: String, kind: Kind, body: Body, (inputs, reads): Below) -> Target {
        let (measures, is_grouped) = match &body {
            Body::Aggregate { keys, calls, .. } => (calls.len(), !keys.is_empty()),
            Body::Top((ranking, group)) => (1, group.is_some() || !ranking.groups.is_empty()),
        };
        let (path, language) = (self.path.clone(), Arc::clone(&self.plan.language));
        Target {
            name,
            kind,
            measures,
            is_grouped,
            inputs,
            reads,
            is_incremental: false,
            shape: None,
            path,
            body,
            language,
        }
    }

    fn top(&self, plan: &LogicalPlan, (ranking, group): Ranked, below: Below) -> Target {
        // A projection could make the rows of two sums alike, and a sketch would add those up.
        let sums = ranked_sums(plan, &ranking.weight).filter(|_| group.is_some() || Node::of(plan).is_some());
        let sums = sums.map(|call| self.dialect.meaning(&call.function));
        let sums = sums.filter(|meaning| matches!(meaning, Meaning::Count | Meaning::Sum));
        let kind = Kind::Top {
            count: ranking.count,
            is_non_negative: sums == Some(Meaning::Count),
            ranks_sums: sums.is_some(),
        };
        let name = format!("top {} by {}", ranking.count, ranking.weight);
        self.target(name, kind, Body::Top((ranking, group)), below)
    }

    fn aggregate(&self, plan: &LogicalPlan, keys: &[String], calls: &[Call], below: Below) -> Result<Target> {
        let meanings: Vec<_> = calls.iter().map(|call| self.dialect.meaning(&call.function)).collect();
        let (mut input, mut kind) = (plan.inputs()[0].clone(), Kind::Accumulator);
        if counts_distinct(&input, keys, calls, &meanings) {
            (input, kind) = (without_distinct(input)?, Kind::DistinctCount { is_held: false });
        } else if meanings.iter().any(|meaning| matches!(meaning, Meaning::Quantile(..))) {
            kind = Kind::Quantile;
        } else if meanings.contains(&Meaning::Distinct) {
            kind = Kind::DistinctCount { is_held: true };
        }
        let flow = Flow::of(&input, &*self.plan.language, None)?;
        let word =
            |name: &String| flow.as_ref().and_then(|flow| flow.contents.get(name)).unwrap_or(name).clone();
        let words = |names: &[String]| names.iter().map(word).collect::<Vec<_>>().join(", ");
        let distinct = if kind == (Kind::DistinctCount { is_held: false }) { "distinct " } else { "" };
        let name: Vec<_> = calls
            .iter()
            .map(|call| format!("{}({distinct}{})", call.function, words(&call.arguments)))
            .collect();
        let name =
            [name.join(", "), if keys.is_empty() { String::new() } else { format!(" by {}", words(keys)) }]
                .concat();
        let results = values(plan.schema().fields())[keys.len()..].iter().cloned();
        let body = Body::Aggregate {
            keys: keys.to_vec(),
            calls: calls.iter().cloned().zip(results).collect(),
            input,
        };
        let mut target = self.target(name, kind, body, below);
        if let Some(flow) = flow {
            target.is_incremental = self.plan.language.runs(&flow.scan.source)?.is_none();
            let is_storable = match kind {
                Kind::DistinctCount { .. } => self.dialect.has_plain_values(),
                _ => !meanings.contains(&Meaning::Distinct),
            };
            if is_storable && !meanings.contains(&Meaning::Opaque) {
                let columns = target.columns(&flow, self.dialect)?;
                let (keys, states) =
                    (columns.keys.into_keys().collect(), columns.states.into_keys().collect());
                target.shape =
                    Some(Shape { stream: flow.scan.stream.clone(), rows: self.rows(&flow), keys, states });
            }
        }
        Ok(target)
    }

    /// Identifies the rows of a flow. A stream that is replaced or widened has other rows, as does a join whose
    /// constant side has changed.
    fn rows(&self, flow: &Flow) -> String {
        let stream = self.streams.get(&flow.scan.stream);
        let types =
            stream.iter().flat_map(|stream| stream.spec().schema.fields()).map(|field| field.data_type());
        let types: Vec<&DataType> = types.collect();
        let joined: Vec<_> = flow.joined.iter().map(|reach| Mark::of(self.streams, &reach.stream)).collect();
        let text = format!("{:?} {:?} {types:?} {joined:?}", flow.rows, stream.map(|stream| stream.id()));
        format!("{:032x}", xxh3_128(text.as_bytes()))
    }
}

/// The columns of a summary's panes, by what they hold. Keys come first, and each kind in this order.
pub(super) struct Columns {
    /// The column of the flow that has each key.
    pub(super) keys: BTreeMap<String, String>,
    /// The index of the first call that has each state.
    pub(super) states: BTreeMap<String, usize>,
}

impl Target {
    /// Whether its keys are numbers that mean nothing to another query.
    pub fn has_numbered_keys(&self) -> bool {
        !self.language.dialect().has_plain_values()
    }

    /// The columns of the summary that this aggregate builds.
    pub(super) fn columns(&self, flow: &Flow, dialect: &dyn Dialect) -> Result<Columns> {
        let mut columns = Columns { keys: BTreeMap::new(), states: BTreeMap::new() };
        if let Body::Aggregate { keys, calls, .. } = &self.body {
            columns
                .keys
                .extend(flow.lifted.iter().map(|(content, field)| (content.clone(), field.name().clone())));
            for key in keys {
                columns.keys.insert(flow.content(&column(key))?, key.clone());
            }
            for (index, (call, _)) in calls.iter().enumerate() {
                columns.states.entry(self.state(call, flow, dialect)?).or_insert(index);
            }
        }
        Ok(columns)
    }

    /// Whether a call of its counts distinct values, by itself or because its input has no repeats.
    pub(super) fn counts_distinct(&self, call: &Call) -> bool {
        match self.kind {
            Kind::DistinctCount { is_held } => {
                !is_held || self.language.dialect().meaning(&call.function) == Meaning::Distinct
            }
            _ => false,
        }
    }

    /// What the state of a call holds.
    pub(super) fn state(&self, call: &Call, flow: &Flow, dialect: &dyn Dialect) -> Result<String> {
        let arguments =
            call.arguments.iter().map(|name| flow.content(&column(name))).collect::<Result<Vec<_>>>()?;
        let function = match dialect.meaning(&call.function) {
            _ if self.counts_distinct(call) => "distinct",
            Meaning::Quantile(..) => "quantiles",
            _ => &call.function,
        };
        Ok(format!("{function}({})", arguments.join(", ")))
    }
}

/// Whether all `calls` count one column of an input that is distinct in that column and the keys.
fn counts_distinct(input: &LogicalPlan, keys: &[String], calls: &[Call], meanings: &[Meaning]) -> bool {
    let Some([counted]) = calls.first().map(|call| &call.arguments[..]) else { return false };
    let is_needed = |field: &FieldRef| field.name() == counted || keys.contains(field.name());
    Node::of(input)
        .is_some_and(|node| node.step == Step::Distinct && values(node.schema.fields()).iter().all(is_needed))
        && calls.iter().all(|call| call.arguments == calls[0].arguments)
        && meanings.iter().all(|&meaning| meaning == Meaning::Count)
}

/// The call whose result is the column `weight` of `plan`, if it is the only one of its aggregate, and the
/// projections between pass that result on as it is.
fn ranked_sums<'a>(plan: &'a LogicalPlan, weight: &str) -> Option<&'a Call> {
    match (plan, Node::of(plan)) {
        (_, Some(Node { step: Step::Aggregate { calls, .. }, schema, .. })) if calls.len() == 1 => {
            (values(schema.fields()).last()?.name() == weight).then(|| &calls[0])
        }
        (LogicalPlan::Projection(projection), _) => {
            let sources: Vec<_> = projection.expr.iter().map(|value| value.clone().unalias()).collect();
            let source = sources[projection.schema.inner().index_of(weight).ok()?].try_as_col()?;
            let uses = sources.iter().filter(|value| value.column_refs().contains(source)).count();
            ranked_sums(&projection.input, &source.name).filter(|_| uses == 1)
        }
        _ => None,
    }
}
