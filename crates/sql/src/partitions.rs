//! Whether a query can run on each partition of its streams by itself.
//!
//! It can if its rows over all events are the union of its rows over each partition. So whatever brings rows together
//! must do so by a column that tells their partition. This follows such columns up the optimised plan. It is cautious:
//! a column that is computed from one is not one.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, GroupingSet, JoinType, LogicalPlan, Operator, TableScan,
};
use itertools::Itertools;

use crate::planning::{Clause, ClauseNode, Origin, Provided, Shape};

/// A column whose equal values are all in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Divider {
    /// The number of the partition.
    Number,
    /// The key from which producers compute that number. It divides rows only if they all do so in the same way.
    Key,
}

/// What a column of a stream divides by, given the names of both.
pub type Dividers<'a> = &'a dyn Fn(&str, &str) -> Option<Divider>;

/// Whether a query can run on each partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Division {
    /// It can, wherever its events are.
    Any,
    /// It can, if each key is in one partition.
    ByKey,
    /// It cannot, for this reason.
    Refused(String),
}

pub(crate) fn division(plan: &LogicalPlan, dividers: Dividers<'_>) -> Division {
    let mut check = Check { dividers, needs_keys: false, view: None };
    match check.plan(plan) {
        Ok(rows) if !rows.is_divided => {
            Division::Refused("it reads no stream, so each partition would repeat its rows".into())
        }
        Ok(_) if check.needs_keys => Division::ByKey,
        Ok(_) => Division::Any,
        Err(reason) => Division::Refused(match check.view {
            Some(view) => format!("in {view}, {reason}"),
            None => reason,
        }),
    }
}

/// The rows of a node.
#[derive(Default)]
struct Rows {
    /// Whether each partition has its own share of them. If not, each has them all, as of a static table.
    is_divided: bool,
    /// Columns beyond the last of these divide nothing.
    columns: Vec<Option<Divider>>,
}

impl Rows {
    fn column(&self, index: usize) -> Option<Divider> {
        self.columns.get(index).copied().flatten()
    }

    fn divider(&self, value: &Expr, schema: &DFSchema) -> Option<Divider> {
        self.column(place(value, schema)?)
    }
}

/// The column that `value` is, if only under another name or in a type that keeps its values apart.
fn place(value: &Expr, schema: &DFSchema) -> Option<usize> {
    match value {
        Expr::Column(column) => schema.maybe_index_of_column(column),
        Expr::Alias(alias) => place(&alias.expr, schema),
        Expr::Cast(cast) if cast.field.data_type().is_string() => place(&cast.expr, schema),
        _ => None,
    }
}

type Outcome<T = Rows> = Result<T, String>;

struct Check<'a> {
    dividers: Dividers<'a>,
    needs_keys: bool,
    /// The innermost view or named subquery around the node that is refused.
    view: Option<String>,
}

impl Check<'_> {
    fn plan(&mut self, plan: &LogicalPlan) -> Outcome {
        let rows = self.node(plan);
        if let (Err(_), LogicalPlan::SubqueryAlias(alias)) = (&rows, plan)
            && !alias.alias.table().starts_with("__")
        {
            self.view.get_or_insert_with(|| alias.alias.to_string());
        }
        rows
    }

    fn node(&mut self, plan: &LogicalPlan) -> Outcome {
        let mut inputs: Vec<_> = plan.inputs().into_iter().map(|input| self.plan(input)).try_collect()?;
        self.subqueries(plan)?;
        match plan {
            LogicalPlan::TableScan(scan) => return Ok(self.scan(scan)),
            _ if inputs.iter().all(|input| !input.is_divided) => return Ok(Rows::default()),
            LogicalPlan::Union(_) => return union(&inputs),
            LogicalPlan::Join(join) => {
                let pairs = join.on.iter().map(|(left, right)| (left, right));
                let pairs = pairs.chain(equalities(&join.filter)).collect_vec();
                return self.join(plan, join.join_type, &pairs, &inputs);
            }
            _ => {}
        }
        if let Some(ClauseNode { clause: Clause::Asof { .. }, expressions, .. }) = ClauseNode::of(plan) {
            return self.join(plan, JoinType::Left, &equalities(expressions).collect_vec(), &inputs);
        }
        let (rows, schema) = (inputs.swap_remove(0), plan.inputs()[0].schema());
        let columns = match (plan, ClauseNode::of(plan)) {
            (LogicalPlan::Projection(projection), _) => {
                projection.expr.iter().map(|value| rows.divider(value, schema)).collect()
            }
            (LogicalPlan::Unnest(unnest), _) => {
                unnest.dependency_indices.iter().map(|&index| rows.column(index)).collect()
            }
            (LogicalPlan::Aggregate(aggregate), _) => self.aggregate(aggregate, &rows)?,
            (LogicalPlan::Window(window), _) => {
                for call in &window.window_expr {
                    let Expr::WindowFunction(call) = call.clone().unalias_nested().data else {
                        return Err(format!("{call} needs the rows of all partitions"));
                    };
                    let clause = format!("the PARTITION BY of {}", call.fun.name());
                    self.require(&clause, &call.params.partition_by, &rows, schema)?;
                }
                rows.columns
            }
            (_, Some(ClauseNode { clause: Clause::Windows(Shape::Session { .. }), expressions, .. })) => {
                self.require("the keys of SESSION", &expressions[1..], &rows, schema)?;
                rows.columns
            }
            (LogicalPlan::Sort(sort), _) if sort.fetch.is_none() => rows.columns,
            (LogicalPlan::Sort(_) | LogicalPlan::Limit(_), _) => {
                return Err("LIMIT counts the rows of all partitions".into());
            }
            // The other clauses work within a row, or within a group of the aggregate beneath them.
            (LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_), _)
            | (_, Some(_)) => rows.columns,
            _ => return Err(format!("{} needs the rows of all partitions", plan.display())),
        };
        Ok(Rows { is_divided: true, columns })
    }

    /// Those that the optimiser has not made into joins.
    fn subqueries(&mut self, plan: &LogicalPlan) -> Outcome<()> {
        let mut reads_stream = false;
        drop(plan.apply_subqueries(|subquery| {
            reads_stream |= self.plan(subquery).map_or(true, |rows| rows.is_divided);
            Ok(TreeNodeRecursion::Continue)
        }));
        match reads_stream {
            true => Err("a subquery reads a stream, and is not tied to the partition key".into()),
            false => Ok(()),
        }
    }

    fn scan(&self, scan: &TableScan) -> Rows {
        let origin = scan.source.downcast_ref::<Provided>().map(|table| &table.origin);
        let Some(Origin::Stream { name, is_static: false, columns, .. }) = origin else {
            return Rows::default();
        };
        let wanted = scan.projection.clone().unwrap_or_else(|| (0..columns.len()).collect());
        let divider = |index: usize| (self.dividers)(name, &columns[index].0);
        Rows { is_divided: true, columns: wanted.into_iter().map(divider).collect() }
    }

    /// Refuses a clause none of whose `keys` divides the rows.
    fn require(&mut self, clause: &str, keys: &[Expr], rows: &Rows, schema: &DFSchema) -> Outcome<()> {
        let best = keys.iter().filter_map(|key| rows.divider(key, schema)).min();
        self.rely_on(best).ok_or_else(|| match keys {
            [] => format!("{clause} is absent, and must have the partition key"),
            _ => format!("{clause} ({}) lacks the partition key", keys.iter().map(name).join(", ")),
        })
    }

    fn rely_on(&mut self, divider: Option<Divider>) -> Option<()> {
        divider.map(|divider| self.needs_keys |= divider == Divider::Key)
    }

    fn aggregate(&mut self, aggregate: &Aggregate, rows: &Rows) -> Outcome<Vec<Option<Divider>>> {
        let schema = aggregate.input.schema();
        match &aggregate.group_expr[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                sets.iter().try_for_each(|keys| self.require("a grouping set", keys, rows, schema))?;
                // A set that leaves a column out has nulls in it.
                Ok(Vec::new())
            }
            [Expr::GroupingSet(_)] => Err("ROLLUP and CUBE have a total over all partitions".into()),
            keys => {
                let clause = if aggregate.aggr_expr.is_empty() { "DISTINCT or GROUP BY" } else { "GROUP BY" };
                self.require(clause, keys, rows, schema)?;
                Ok(keys.iter().unique().map(|key| rows.divider(key, schema)).collect())
            }
        }
    }

    /// `equal` are the pairs of values that the condition equates.
    fn join(
        &mut self,
        plan: &LogicalPlan,
        kind: JoinType,
        equal: &[(&Expr, &Expr)],
        sides: &[Rows],
    ) -> Outcome {
        use JoinType::{
            Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi,
        };
        let [left, right] = [0, 1].map(|side| plan.inputs()[side].schema());
        let places = |one, other| Some([place(one, left)?, place(other, right)?]);
        let pairs =
            equal.iter().filter_map(|&(one, other)| places(one, other).or_else(|| places(other, one)));
        let pairs = pairs.collect_vec();
        let mut columns = [(0, left), (1, right)].map(|(side, schema)| {
            (0..schema.fields().len()).map(|index| sides[side].column(index)).collect_vec()
        });
        if sides.iter().all(|side| side.is_divided) {
            let shared =
                |&[one, other]: &[usize; 2]| columns[0][one].filter(|&it| Some(it) == columns[1][other]);
            self.rely_on(pairs.iter().filter_map(shared).min()).ok_or_else(|| {
                let on =
                    equal.iter().map(|(one, other)| format!("{} = {}", name(one), name(other))).join(", ");
                let on = if on.is_empty() { on } else { format!(" on {on}") };
                format!("a join of streams{on} does not equate their partition keys")
            })?;
        }
        // The side whose rows come out once, or with nulls, according to what all of the other side holds.
        let decided: &[usize] = match kind {
            Inner => &[],
            Left | LeftSemi | LeftAnti | LeftMark => &[0],
            Right | RightSemi | RightAnti | RightMark => &[1],
            Full => &[0, 1],
        };
        if decided.iter().any(|&side| !sides[side].is_divided) {
            return Err("a join keeps or drops the rows of a static table by what all partitions hold".into());
        }
        for [one, other] in pairs.into_iter().filter(|_| kind == Inner) {
            let divider = columns[0][one].or(columns[1][other]);
            (columns[0][one], columns[1][other]) = (divider, columns[1][other].or(divider));
        }
        // Nulls in the place of a missing match are in every partition.
        let [left, right] = columns;
        let columns = match kind {
            Inner => [left, right].concat(),
            Left | LeftSemi | LeftAnti | LeftMark => left,
            Right => [vec![None; left.len()], right].concat(),
            RightSemi | RightAnti | RightMark => right,
            Full => Vec::new(),
        };
        Ok(Rows { is_divided: true, columns })
    }
}

fn union(inputs: &[Rows]) -> Outcome {
    if !inputs.iter().all(|input| input.is_divided) {
        return Err("a UNION has a part that reads no stream, whose rows each partition would repeat".into());
    }
    let shared = |index| inputs.iter().map(|input| input.column(index)).all_equal_value().ok().flatten();
    Ok(Rows { is_divided: true, columns: (0..inputs[0].columns.len()).map(shared).collect() })
}

fn equalities<'a>(
    conditions: impl IntoIterator<Item = &'a Expr>,
) -> impl Iterator<Item = (&'a Expr, &'a Expr)> {
    conditions.into_iter().flat_map(split_conjunction).filter_map(|condition| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
            Some((&**left, &**right))
        }
        _ => None,
    })
}

fn name(value: &Expr) -> String {
    match value {
        Expr::Column(column) => column.name.clone(),
        other => other.human_display().to_string(),
    }
}
