//! Rewrites a plan by the planner's decisions. Each changes one node, and leaves its columns as they are.

use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::datatypes::FieldRef;
use bifrons_planner::{Choice, Kind, Method, Sketch};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::logical_expr::{Expr, LogicalPlan, cast, lit};

use super::dialect::{Dialect, Meaning};
use super::operator::{Planned, Reader, Supply};
use super::outline::{Body, Outline, Target};
use super::sketches::Sketched;
use super::stored::Stored;
use crate::Result;
use crate::columns::values;
use crate::node::{Call, Node, Step};
use crate::plan::Plan;
use crate::relation::{Relation, column, node};

/// How one [`Target`] is computed.
#[derive(Clone, Default)]
pub struct Decision {
    /// What the planner chose.
    pub choice: Choice,
    /// The summary that it reads, if any.
    pub stored: Option<Arc<Stored>>,
}

impl Plan {
    /// The plan that carries out a decision for each target of its `outline`.
    pub fn decided(mut self, outline: &Outline, decisions: &[Decision]) -> Result<Self> {
        for (target, Decision { choice, stored }) in outline.targets.iter().zip(decisions) {
            let supply = match (choice.method, stored) {
                (_, Some(stored)) => {
                    self.readers.push(Arc::new(Reader::new(target, Arc::clone(stored))?));
                    Some(Supply::Summary(self.readers.len() - 1))
                }
                (Method::Held, _) => Some(Supply::Held),
                (Method::Rebuilt, _) => Some(Supply::Rebuilt),
                _ => None,
            };
            if supply.is_some() || choice.sketch.is_some() {
                let change = |plan| Ok(Arc::unwrap_or_clone(target.rewritten(plan, *choice, supply)?.0));
                self.logical = change_at(self.logical, &target.path, &change)?;
            }
        }
        Ok(self)
    }
}

impl Target {
    /// What takes the place of `plan`, the node that this target stands for.
    fn rewritten(&self, plan: LogicalPlan, choice: Choice, supply: Option<Supply>) -> Result<Relation> {
        let (relation, schema) = (|plan| Relation(Arc::new(plan)), Arc::clone(plan.schema().inner()));
        match (&self.body, choice.sketch) {
            (Body::Aggregate { keys, .. }, sketch) => {
                let (keys, calls, mut input) = (keys.clone(), self.calls(sketch), plan.inputs()[0].clone());
                if sketch.is_some() && self.kind == (Kind::DistinctCount { is_held: false }) {
                    input = without_distinct(input)?;
                }
                let step = match supply {
                    Some(supply) => Step::Planned(Planned::Aggregate { keys, calls, supply }),
                    None => Step::Aggregate { keys, calls },
                };
                node(step, [relation(input)], None, schema)
            }
            (Body::Top((ranking, group)), Some(sketch)) => {
                let own = || {
                    values(schema.fields()).iter().map(|field| (field.name().clone(), column(field.name())))
                };
                let group = group.clone().map(|group| ("$group".to_owned(), group));
                let mut ranking = ranking.clone();
                ranking.groups.extend(group.iter().map(|group| group.0.clone()));
                let rows = if choice.is_direct { unsummed(plan, &*self.language.dialect())? } else { plan };
                let rows = relation(rows).project(own().chain(group))?;
                let are_counts = matches!(self.kind, Kind::Top { is_non_negative: true, .. });
                let (step, wider) =
                    (Planned::Heaviest { ranking, sketch, are_counts }, Arc::clone(rows.0.schema().inner()));
                node(Step::Planned(step), [rows], None, wider)?.project(own())
            }
            (Body::Top(_), None) => Ok(relation(plan)),
        }
    }

    /// Its calls, with `sketch` in the place of those that it can stand in for.
    pub(super) fn calls(&self, sketch: Option<Sketch>) -> Vec<Call> {
        let (Body::Aggregate { calls, .. }, dialect) = (&self.body, self.language.dialect()) else {
            return Vec::new();
        };
        let sketched = |(call, result): &(Call, FieldRef)| {
            let quantile = match dialect.meaning(&call.function) {
                Meaning::Quantile(fraction, nan) => Some((fraction, nan)),
                _ if self.counts_distinct(call) => None,
                _ => return call.clone(),
            };
            let sketched =
                sketch.map(|sketch| Sketched { sketch, quantile, result: result.data_type().to_string() });
            sketched.map_or_else(
                || call.clone(),
                |sketched| Call { function: sketched.to_function(), ..call.clone() },
            )
        };
        calls.iter().map(sketched).collect()
    }
}

fn change_at(
    plan: LogicalPlan,
    path: &[usize],
    change: &dyn Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let Some((&next, rest)) = path.split_first() else { return change(plan) };
    let mut indices = 0..;
    let changed = plan.map_children(|input| match indices.next() {
        Some(index) if index == next => change_at(input, rest, change).map(Transformed::yes),
        _ => Ok(Transformed::no(input)),
    });
    Ok(changed?.data)
}

/// The same rows with repeats.
pub(super) fn without_distinct(plan: LogicalPlan) -> Result<LogicalPlan> {
    match (&plan, Node::of(&plan)) {
        (_, Some(Node { step: Step::Distinct, inputs, schema, .. })) => {
            let columns = values(schema.fields()).iter().map(|field| (field, column(field.name())));
            typed(Relation(Arc::new(without_distinct(inputs[0].clone())?)), columns)
        }
        (LogicalPlan::Filter(_) | LogicalPlan::Projection(_), _) => {
            Ok(plan.map_children(|input| without_distinct(input).map(Transformed::yes))?.data)
        }
        _ => Ok(plan),
    }
}

/// The rows that the sums under some projections add up, in the place of those sums.
fn unsummed(plan: LogicalPlan, dialect: &dyn Dialect) -> Result<LogicalPlan> {
    let Some(Node { step, inputs, schema, .. }) = Node::of(&plan) else {
        return Ok(plan.map_children(|input| unsummed(input, dialect).map(Transformed::yes))?.data);
    };
    let (Step::Aggregate { calls, .. }, [keys @ .., result]) = (step, values(schema.fields())) else {
        return internal_err!("a top-k was said to rank sums, but reads {step}");
    };
    let (mut rows, argument) =
        (Relation(Arc::new(inputs[0].clone())), calls[0].arguments.first().map(|name| column(name)));
    let weight = match argument {
        Some(argument) if dialect.meaning(&calls[0].function) == Meaning::Sum => argument,
        counted => {
            rows = counted.into_iter().try_fold(rows, |rows, counted| rows.filter(counted.is_not_null()))?;
            let one = dialect.results(Float64Array::from(vec![1.0]), true, result.data_type())?;
            lit(ScalarValue::try_from_array(&one, 0)?)
        }
    };
    typed(rows, keys.iter().map(|key| (key, column(key.name()))).chain([(result, weight)]))
}

/// A projection to some fields, with a cast where a column has another type.
fn typed<'a>(rows: Relation, columns: impl Iterator<Item = (&'a FieldRef, Expr)>) -> Result<LogicalPlan> {
    let typed = |(field, value): (&FieldRef, Expr)| {
        let is_it = |own: &FieldRef| column(own.name()) == value && own.data_type() == field.data_type();
        (
            field.name().clone(),
            if rows.fields().iter().any(is_it) { value } else { cast(value, field.data_type().clone()) },
        )
    };
    let columns: Vec<_> = columns.map(typed).collect();
    Ok(Arc::unwrap_or_clone(rows.project(columns)?.0))
}
