//! Describes the input of an aggregate in terms that do not depend on the query, so that queries can share panes.
//!
//! A *flow* is one scan under filters, projections and joins with constant data. Each of its columns is known by
//! the expression that computes it from the events, whatever it is called. A filter on one label is *lifted*: its
//! column becomes one more key, and the filter is applied to the groups when they are read. So the panes are the
//! same for every value of the label.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use xxhash_rust::xxh3::xxh3_128;

use super::vintage::identity;
use crate::Result;
use crate::columns::{SINCE, UNTIL, values};
use crate::instants::Span;
use crate::language::Language;
use crate::node::{Node, Scan, Step};
use crate::reach::{Reach, is_constant};
use crate::relation::{Relation, column, node};
use crate::window::Window;

/// A longer expression is known by its hash, so that nested ones do not double in length.
const CONTENT_BYTES_MAX: usize = 200;

/// A flow, up to some step.
pub(super) struct Flow {
    /// The scan at its bottom.
    pub(super) scan: Scan,
    /// The source that a summary reads in place of that scan's.
    pub(super) opened: String,
    /// The only event times that it reads. Like a window, they are no part of what a summary holds.
    pub(super) times: Span,
    /// The constant data that it is joined with.
    pub(super) joined: Vec<Reach>,
    /// What decides its rows, apart from the window and the lifted filters.
    pub(super) rows: Vec<String>,
    /// What each column holds.
    pub(super) contents: HashMap<String, String>,
    /// The columns of the lifted filters, by their content, each under a name of its own.
    pub(super) lifted: BTreeMap<String, FieldRef>,
    /// The lifted filters, over those columns.
    pub(super) predicates: Vec<Expr>,
    /// Its rows in another window, without the lifted filters and with their columns, if that was asked for.
    pub(super) relation: Option<Relation>,
}

impl Flow {
    /// The flow that `plan` is, if it is one.
    pub(super) fn of(
        plan: &LogicalPlan,
        language: &dyn Language,
        window: Option<Window>,
    ) -> Result<Option<Self>> {
        let (mut steps, mut bottom) = (Vec::new(), plan);
        let scan = loop {
            let is_passed = match (bottom, Node::of(bottom)) {
                (_, Some(Node { step: Step::Scan(scan), .. })) => break scan,
                (LogicalPlan::Filter(_), _) => true,
                (LogicalPlan::Projection(projection), _) => {
                    projection.expr.ends_with(&[SINCE, UNTIL].map(column))
                }
                (_, Some(Node { step: Step::Join { .. }, inputs, .. })) => is_constant(&inputs[1]),
                _ => false,
            };
            if !is_passed || bottom.expressions().iter().any(Expr::is_volatile) {
                return Ok(None);
            }
            steps.push(bottom);
            bottom = bottom.inputs()[0];
        };
        // A lifted column could not pass a join, whose output is fixed.
        let unjoined = steps.iter().take_while(|step| Node::of(step).is_none()).count();
        let opened =
            language.dialect().open(scan, values(bottom.schema().fields()), unjoined == steps.len())?;
        let names = opened.fields.iter().map(|field| field.name().clone());
        let source = opened.scan.source.clone();
        let relation =
            window.map(|window| Relation::scan(Scan { window, ..opened.scan }, opened.fields.clone()));
        let mut flow = Self {
            scan: scan.clone(),
            opened: source,
            times: opened.times,
            joined: Vec::new(),
            rows: vec![format!("{:?} {}", scan.cluster, opened.selection)],
            contents: names.zip(opened.contents).collect(),
            lifted: BTreeMap::new(),
            predicates: Vec::new(),
            relation: relation.transpose()?,
        };
        opened.predicates.iter().try_for_each(|predicate| flow.lift(predicate, &opened.fields))?;
        for (depth, step) in steps.into_iter().enumerate().rev() {
            match (step, Node::of(step)) {
                (LogicalPlan::Filter(filter), _) => {
                    flow.filter(&filter.predicate, filter.input.schema().fields(), depth < unjoined)?;
                }
                (LogicalPlan::Projection(projection), _) => {
                    flow.project(&projection.expr, projection.schema.fields())?
                }
                (_, Some(join)) if flow.join(join, language)? => {}
                _ => return Ok(None),
            }
        }
        Ok(Some(flow))
    }

    fn filter(&mut self, predicate: &Expr, fields: &[FieldRef], may_lift: bool) -> Result<()> {
        let (lifted, kept): (Vec<_>, Vec<_>) = split_conjunction(predicate)
            .into_iter()
            .partition(|conjunct| may_lift && picks_labels(conjunct, fields));
        for conjunct in &kept {
            self.rows.push(self.content(conjunct)?);
        }
        if let Some(kept) = conjunction(kept.into_iter().cloned()) {
            self.then(|relation| relation.filter(kept))?;
        }
        lifted.into_iter().try_for_each(|conjunct| self.lift(conjunct, fields))
    }

    fn lift(&mut self, predicate: &Expr, fields: &[FieldRef]) -> Result<()> {
        let Some(field) = only_column(predicate, fields) else { return Ok(()) };
        let content = self.content(&column(field.name()))?;
        if !self.lifted.contains_key(&content) {
            let name = format!("$lifted{}", self.lifted.len());
            self.lifted.insert(
                content.clone(),
                Arc::new(field.as_ref().clone().with_name(&name).with_nullable(true)),
            );
            self.then(|relation| {
                let all = relation.fields().iter().map(|field| (field.name().clone(), column(field.name())));
                let all: Vec<_> = all.chain([(name, column(field.name()))]).collect();
                relation.project(all)
            })?;
        }
        self.predicates.push(renamed(predicate, |_| self.lifted[&content].name().clone())?);
        Ok(())
    }

    fn project(&mut self, expressions: &[Expr], fields: &[FieldRef]) -> Result<()> {
        let named = values(fields).iter().zip(expressions);
        let named: Vec<_> =
            named.map(|(field, value)| (field.name().clone(), value.clone().unalias())).collect();
        let contents = named.iter().map(|(name, value)| Ok((name.clone(), self.content(value)?)));
        self.contents = contents.collect::<Result<_>>()?;
        let lifted: Vec<_> =
            self.lifted.values().map(|field| (field.name().clone(), column(field.name()))).collect();
        self.then(|relation| relation.project(named.into_iter().chain(lifted)))
    }

    /// Passes a join, unless its constant side is not the same each time.
    fn join(&mut self, join: &Node, language: &dyn Language) -> Result<bool> {
        let Some(right) = identity(&join.inputs[1], None, language) else { return Ok(false) };
        // Columns are matched by name here, so the names matter.
        let left: BTreeMap<_, _> = self.contents.iter().collect();
        let condition = join.condition.as_ref().map(ToString::to_string);
        self.rows.push(format!("{:?} {condition:?} {left:?} {right}", join.step));
        self.joined.extend(Reach::all(&join.inputs[1]));
        for field in values(join.schema.fields()) {
            self.contents.entry(field.name().clone()).or_insert_with(|| format!("{} (joined)", field.name()));
        }
        let (right, schema) = (Relation(Arc::new(join.inputs[1].clone())), Arc::clone(join.schema.inner()));
        self.then(|left| node(join.step.clone(), [left, right], join.condition.clone(), schema))?;
        Ok(true)
    }

    fn then(&mut self, step: impl FnOnce(Relation) -> Result<Relation>) -> Result<()> {
        self.relation = self.relation.take().map(step).transpose()?;
        Ok(())
    }

    /// What an expression over the columns holds.
    pub(super) fn content(&self, value: &Expr) -> Result<String> {
        let inlined = renamed(value, |name| match (self.contents.get(name), value) {
            (Some(content), Expr::Column(_)) => content.clone(),
            (Some(content), _) => format!("[{content}]"),
            (None, _) => name.to_owned(),
        })?;
        let text = inlined.to_string();
        Ok(if text.len() > CONTENT_BYTES_MAX { format!("#{:x}", xxh3_128(text.as_bytes())) } else { text })
    }
}

/// The one column that a predicate is about.
fn only_column<'a>(predicate: &Expr, fields: &'a [FieldRef]) -> Option<&'a FieldRef> {
    let columns = Vec::from_iter(predicate.column_refs());
    let [only] = columns[..] else { return None };
    fields.iter().find(|field| *field.name() == only.name && ![SINCE, UNTIL].contains(&only.name()))
}

/// Whether a predicate picks among the values of a column that is likely to have few.
fn picks_labels(predicate: &Expr, fields: &[FieldRef]) -> bool {
    only_column(predicate, fields).is_some_and(|field| match field.data_type() {
        DataType::Dictionary(..) | DataType::Utf8 | DataType::Utf8View | DataType::Boolean => true,
        other => other.is_integer() && is_equality(predicate),
    })
}

fn is_equality(predicate: &Expr) -> bool {
    match predicate {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            is_equality(left) && is_equality(right)
        }
        other => matches!(other, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }) | Expr::InList(_)),
    }
}

fn renamed(value: &Expr, rename: impl Fn(&str) -> String) -> Result<Expr> {
    let rename = |part| match part {
        Expr::Column(own) => Ok(Transformed::yes(column(&rename(&own.name)))),
        other => Ok(Transformed::no(other)),
    };
    Ok(value.clone().transform_up(rename)?.data)
}
