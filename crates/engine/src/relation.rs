//! The algebra in which front ends write plans.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, Extension, Filter, LogicalPlan, Projection, Union, cast};

use crate::Result;
use crate::columns::{INSTANT, SINCE, UNTIL, flat_field, schema_of, values};
use crate::instants::Grid;
use crate::node::{Call, Change, JoinKind, Limit, Node, Order, Scan, Step};
use crate::reach::Reach;
use crate::window::Sliding;

/// A reference to a column by its exact name.
pub fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// A bag of rows that changes over time.
///
/// Each method is described by what it does at any one instant. A dictionary column stays one only through
/// methods that treat each row by itself.
#[derive(Clone, Debug)]
pub struct Relation(pub(crate) Arc<LogicalPlan>);

impl Relation {
    /// The events in a window, as the columns `fields` that its source reads.
    pub fn scan(scan: Scan, fields: Vec<FieldRef>) -> Result<Self> {
        node(Step::Scan(scan), [], None, schema_of(fields))
    }

    /// The rows that [`Language::table`](crate::Language::table) makes of `description`.
    pub fn table(description: String, fields: Vec<FieldRef>) -> Result<Self> {
        node(Step::Table(description), [], None, schema_of(fields))
    }

    /// One row, which holds the instant itself in the column `name`.
    pub fn clock(name: &str) -> Result<Self> {
        node(Step::Clock, [], None, schema_of([instant_field(name)]))
    }

    /// The columns, in order.
    pub fn fields(&self) -> &[FieldRef] {
        values(self.0.schema().fields())
    }

    /// Whether the rows are the same at every instant.
    pub fn is_constant(&self) -> bool {
        crate::reach::is_constant(&self.0)
    }

    /// The events that the rows depend on.
    pub fn reaches(&self) -> Vec<Reach> {
        Reach::all(&self.0)
    }

    /// Sliding windows, with their streams, of which one holds an event whenever there is a row that stems from
    /// any. For a join, those are its left side's.
    pub fn drivers(&self) -> Vec<(String, Sliding)> {
        Reach::drivers(&self.0)
    }

    /// The rows that satisfy `predicate`.
    pub fn filter(self, predicate: Expr) -> Result<Self> {
        Ok(Self(Arc::new(LogicalPlan::Filter(Filter::try_new(predicate, self.0)?))))
    }

    /// Named expressions over each row.
    pub fn project(self, columns: impl IntoIterator<Item = (String, Expr)>) -> Result<Self> {
        let named =
            |(name, value): (String, Expr)| if value == column(&name) { value } else { value.alias(name) };
        let expressions: Vec<_> = columns.into_iter().map(named).chain([SINCE, UNTIL].map(column)).collect();
        let unchanged = self.0.schema().fields().iter().map(|field| column(field.name()));
        if unchanged.eq(expressions.iter().cloned()) {
            return Ok(self);
        }
        Ok(Self(Arc::new(LogicalPlan::Projection(Projection::try_new(expressions, self.0)?))))
    }

    /// The rows of all `relations`, which have the same columns.
    pub fn union(relations: Vec<Self>) -> Result<Self> {
        let flat = |relation: Self| {
            let flat = |field: &FieldRef| {
                let (value, flat) = (column(field.name()), flat_field(field));
                let same = flat.data_type() == field.data_type();
                (field.name().clone(), if same { value } else { cast(value, flat.data_type().clone()) })
            };
            let columns: Vec<_> = relation.fields().iter().map(flat).collect();
            Ok(relation.project(columns)?.0)
        };
        let inputs = relations.into_iter().map(flat).collect::<Result<_>>()?;
        Ok(Self(Arc::new(LogicalPlan::Union(Union::try_new(inputs)?))))
    }

    /// Each distinct row once.
    pub fn distinct(self) -> Result<Self> {
        self.unary(Step::Distinct)
    }

    /// A row for each distinct value of `keys`, with the aggregates of its rows. Without keys there is exactly
    /// one row, even when the input is empty.
    pub fn aggregate(self, keys: Vec<String>, calls: Vec<(Call, FieldRef)>) -> Result<Self> {
        let (calls, results): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let fields = keys.iter().map(|key| self.field(key)).chain(results.into_iter().map(Ok));
        let schema = schema_of(fields.collect::<Result<Vec<_>>>()?);
        node(Step::Aggregate { keys, calls }, [self], None, schema)
    }

    /// Joins rows that agree in the columns `on`, nulls included, and satisfy `condition`.
    ///
    /// The result has the columns `output`, from the left where both sides have the name. In a
    /// [mark join](JoinKind::Mark), the name that the left lacks is the flag. The right side is held in
    /// memory, and between evaluations too if it is constant.
    pub fn join(
        self,
        right: Self,
        kind: JoinKind,
        on: Vec<String>,
        condition: Option<Expr>,
        output: &[String],
    ) -> Result<Self> {
        let field = |name: &String| match (self.field(name), kind) {
            (Ok(field), _) => Ok(field),
            (Err(_), JoinKind::Mark) => Ok(Arc::new(Field::new(name, DataType::Boolean, true))),
            (Err(_), _) => right.field(name),
        };
        let schema = schema_of(output.iter().map(field).collect::<Result<Vec<_>>>()?);
        node(Step::Join { kind, on }, [self, right], condition, schema)
    }

    /// The distinct rows that result from replacing the column `node` by what zero or more `edges` lead to.
    /// An edge goes from its `node` to its `next`, for rows that agree with it in the columns `along`.
    pub fn closure(self, edges: Self, node: &str, next: &str, along: Vec<String>) -> Result<Self> {
        let schema = self.flat_schema();
        let step = Step::Closure { node: node.to_owned(), next: next.to_owned(), along };
        self::node(step, [self, edges], None, schema)
    }

    /// The first rows of each group.
    pub fn limit(self, limit: Limit) -> Result<Self> {
        self.unary(Step::Limit(limit))
    }

    /// The rows of every point of `grid` within the last `duration_ms`, a multiple of its step, pooled. The
    /// input changes only at those points.
    pub fn trail(self, grid: Grid, duration_ms: i64) -> Result<Self> {
        self.unary(Step::Trail { grid, duration_ms })
    }

    /// The distinct rows that differ from the instant before. At a query's first instant, all have entered.
    pub fn changes(self, change: Change) -> Result<Self> {
        self.distinct()?.unary(Step::Changes(change))
    }

    /// Leaves the algebra: an ordinary plan with each row once for each of its instants, under [`INSTANT`],
    /// sorted by that and then by `order`, whose columns are dropped.
    pub fn expand(self, order: Vec<Order>) -> Result<LogicalPlan> {
        let kept = self.fields().iter().filter(|field| order.iter().all(|key| key.column != *field.name()));
        let fields: Vec<_> = std::iter::once(instant_field(INSTANT)).chain(kept.map(flat_field)).collect();
        Ok(Arc::unwrap_or_clone(node(Step::Expand(order), [self], None, Arc::new(Schema::new(fields)))?.0))
    }

    /// Leaves the algebra with each row once, in no order of time, and with its span in the last two columns.
    pub fn stretches(self) -> LogicalPlan {
        Arc::unwrap_or_clone(self.0)
    }

    pub(crate) fn keep(self) -> Result<Self> {
        self.unary(Step::Keep)
    }

    pub(crate) fn unary(self, step: Step) -> Result<Self> {
        let schema = self.flat_schema();
        node(step, [self], None, schema)
    }

    pub(crate) fn flat_schema(&self) -> SchemaRef {
        schema_of(self.fields().iter().map(flat_field))
    }

    fn field(&self, name: &str) -> Result<FieldRef> {
        Ok(flat_field(self.0.schema().field_with_unqualified_name(name)?))
    }
}

pub(crate) fn instant_field(name: &str) -> FieldRef {
    Arc::new(Field::new(name, DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), false))
}

pub(crate) fn node(
    step: Step,
    inputs: impl IntoIterator<Item = Relation>,
    condition: Option<Expr>,
    schema: SchemaRef,
) -> Result<Relation> {
    let inputs = inputs.into_iter().map(|input| Arc::unwrap_or_clone(input.0)).collect();
    let node = Node { step, inputs, condition, schema: Arc::new(DFSchema::try_from(schema)?) };
    Ok(Relation(Arc::new(LogicalPlan::Extension(Extension { node: Arc::new(node) }))))
}
