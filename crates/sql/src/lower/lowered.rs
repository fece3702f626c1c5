//! A node of the SQL plan as a relation, with what is known of its rows.

use std::rc::Rc;

use arrow::datatypes::{DataType, FieldRef};
use bifrons_engine::{Grid, Order, Relation, Result, column};
use bifrons_formats::time;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, ScalarValue, internal_datafusion_err, not_impl_err};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast, lit};

use super::Lowering;
use super::time::Time;

/// A column of the SQL node.
#[derive(Clone, Debug)]
pub(super) struct Value {
    /// The relation's column. Without one it is an exact time, which costs nothing until something reads it.
    pub(super) name: Option<String>,
    pub(super) time: Option<Time>,
}

impl Value {
    pub(super) fn stored(name: String, time: Option<Time>) -> Self {
        Self { name: Some(name), time }
    }

    pub(super) fn instant(lead_ms: i64) -> Self {
        Self { name: None, time: Some(Time::exact(lead_ms)) }
    }
}

/// When rows are known, from the soonest to the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    /// Each stems from events that stay as they are, and can be told from their positions in the log.
    Arrival,
    /// Each is right as soon as it is there, though its instant may get more.
    Prompt,
    /// The same, and some are there thanks to `EMIT WHEN`.
    Early,
    /// They are groups of such rows, which `EMIT WHEN` can call complete.
    Grouped,
    /// Only when the watermark has passed.
    Watermark,
}

/// The instants of a relation that changes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    pub(super) grid: Grid,
    /// Whether each row holds at one instant.
    pub(super) is_single: bool,
    pub(super) pace: Pace,
}

#[derive(Clone)]
pub(super) struct Lowered {
    pub(super) lowering: Rc<Lowering>,
    pub(super) relation: Relation,
    /// That of the SQL node. Text in the relation may be a dictionary all the same.
    pub(super) schema: DFSchemaRef,
    /// One for each field of the schema.
    pub(super) values: Vec<Value>,
    /// None if the rows are the same at all instants.
    pub(super) clock: Option<Clock>,
    /// The relation's columns that tell the rows of an instant apart, if they are groups.
    pub(super) key: Option<Vec<String>>,
    /// The order of an instant's rows, in columns that are nothing else.
    pub(super) order: Vec<Order>,
    /// About how many rows there are in all.
    pub(super) rows: f64,
}

impl Lowered {
    /// Other rows at the same instants, which are no groups and in no order.
    pub(super) fn with(&self, relation: Relation, values: Vec<Value>) -> Self {
        Self { relation, values, key: None, order: Vec::new(), ..self.clone() }
    }

    pub(super) fn apply(&mut self, step: impl FnOnce(Relation) -> Result<Relation>) -> Result<()> {
        self.relation = step(self.relation.clone())?;
        Ok(())
    }

    pub(super) fn slow_down(&mut self, pace: Pace) {
        self.clock.iter_mut().for_each(|clock| clock.pace = clock.pace.max(pace));
    }

    pub(super) fn value(&self, column: &Column) -> Option<&Value> {
        self.values.get(self.schema.maybe_index_of_column(column)?)
    }

    pub(super) fn time(&self, value: &Expr) -> Option<Time> {
        self.clock.and(Time::of(value, &|column| self.value(column)?.time))
    }

    pub(super) fn field(&self, name: &str) -> Result<FieldRef> {
        let field = self.relation.fields().iter().find(|field| field.name() == name).cloned();
        field.ok_or_else(|| internal_datafusion_err!("the column {name} is gone"))
    }

    /// A column that holds the instant. Rows that hold at several are repeated for each.
    pub(super) fn instant(&mut self) -> Result<String> {
        let is_it = |value: &&Value| value.time == Some(Time::exact(0));
        let mut stored =
            self.values.iter().filter(is_it).filter_map(|value| self.field(value.name.as_deref()?).ok());
        match stored.find(|field| *field.data_type() == time::data_type()) {
            Some(field) => Ok(field.name().clone()),
            None => self.tick(),
        }
    }

    /// Makes the relation single, whatever it is said to be, and gives the column of its instants.
    pub(super) fn tick(&mut self) -> Result<String> {
        let name = self.lowering.name("instant");
        self.apply(|relation| relation.tick(&name))?;
        self.clock.iter_mut().for_each(|clock| clock.is_single = true);
        Ok(name)
    }

    pub(super) fn make_single(&mut self) -> Result<()> {
        if self.clock.is_some_and(|clock| !clock.is_single) { self.tick().map(drop) } else { Ok(()) }
    }

    /// Gives the wanted exact times a column.
    pub(super) fn store_times(&mut self, is_wanted: impl Fn(usize) -> bool) -> Result<()> {
        let wanted: Vec<_> = (0..self.values.len())
            .filter(|&index| self.values[index].name.is_none() && is_wanted(index))
            .collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let instant = self.instant()?;
        let computed = |&index: &usize| {
            let field = self.schema.field(index);
            (field.name().clone(), exact(column(&instant), &self.values[index], field.data_type()))
        };
        let names = self.add(wanted.iter().map(computed).collect())?;
        wanted.into_iter().zip(names).for_each(|(index, name)| self.values[index].name = Some(name));
        Ok(())
    }

    /// The same for those that `expressions` read.
    pub(super) fn store_times_in<'a>(
        &mut self,
        expressions: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<()> {
        let columns = expressions.into_iter().flat_map(Expr::column_refs);
        let read: Vec<_> = columns.filter_map(|column| self.schema.maybe_index_of_column(column)).collect();
        self.store_times(|index| read.contains(&index))
    }

    /// Adds computed columns, each given with a hint for its name, and tells their names.
    pub(super) fn add(&mut self, columns: Vec<(String, Expr)>) -> Result<Vec<String>> {
        let mut all = keep(self.relation.fields().iter().map(|field| field.name()));
        let mut name = |(hint, value): (String, Expr)| match value {
            Expr::Column(own) => own.name,
            computed => all.push_mut((self.lowering.name(&hint), computed)).0.clone(),
        };
        let names = columns.into_iter().map(&mut name).collect();
        self.apply(|relation| relation.project(all)).map(|()| names)
    }

    /// The columns that hold the values of SQL expressions.
    pub(super) fn columns(&mut self, expressions: &[Expr]) -> Result<Vec<String>> {
        self.store_times_in(expressions)?;
        let computed = |value: &Expr| Ok((value.schema_name().to_string(), self.translate(value)?));
        self.add(expressions.iter().map(computed).collect::<Result<_>>()?)
    }

    /// The same for one expression, as a column of exactly this type.
    pub(super) fn column_as(&mut self, value: &Expr, data_type: &DataType) -> Result<String> {
        let name = self.columns(std::slice::from_ref(value))?.remove(0);
        self.convert(name, data_type)
    }

    pub(super) fn convert(&mut self, name: String, data_type: &DataType) -> Result<String> {
        if self.field(&name)?.data_type() == data_type {
            return Ok(name);
        }
        let value =
            if data_type.is_null() { lit(ScalarValue::Null) } else { cast(column(&name), data_type.clone()) };
        Ok(self.add(vec![(name, value)])?.remove(0))
    }

    /// Gives the values from `first` on the types of `schema`.
    pub(super) fn conform(&mut self, schema: &DFSchemaRef, first: usize) -> Result<()> {
        for index in first..self.values.len() {
            if let Some(name) = self.values[index].name.clone() {
                self.values[index].name = Some(self.convert(name, schema.field(index).data_type())?);
            }
        }
        self.schema = schema.clone();
        self.prune()
    }

    /// Drops the columns that nothing refers to.
    pub(super) fn prune(&mut self) -> Result<()> {
        let stored = self.values.iter().filter_map(|value| value.name.as_ref());
        let kept: Vec<_> = stored.chain(self.order.iter().map(|key| &key.column)).cloned().collect();
        self.key.take_if(|key| !key.iter().all(|name| kept.contains(name)));
        let fields =
            self.relation.fields().iter().map(|field| field.name()).filter(|name| kept.contains(name));
        let columns = keep(fields);
        self.apply(|relation| relation.project(columns))
    }

    /// A SQL expression over the relation's columns. Its exact times must be stored.
    pub(super) fn translate(&self, value: &Expr) -> Result<Expr> {
        let name =
            |own: &Column| self.value(own).and_then(|value| value.name.as_deref()).ok_or_else(|| gone(own));
        let bare = |value: &Expr| value.try_as_col().map_or(Ok(value.clone()), |own| name(own).map(column));
        let translate = |value: Expr| {
            // A dictionary is compared entry by entry, and copied for anything else.
            let own = match &value {
                Expr::Column(own) => match self.field(name(own)?)?.data_type() {
                    DataType::Dictionary(_, text) => cast(column(name(own)?), (**text).clone()),
                    _ => column(name(own)?),
                },
                Expr::BinaryExpr(BinaryExpr { left, op, right })
                    if matches!(op, Operator::Eq | Operator::NotEq)
                        && left.try_as_col().is_some()
                        && right.as_literal().is_some() =>
                {
                    Expr::BinaryExpr(BinaryExpr::new(Box::new(bare(left)?), *op, right.clone()))
                }
                Expr::IsNull(inner) if inner.try_as_col().is_some() => bare(inner)?.is_null(),
                Expr::IsNotNull(inner) if inner.try_as_col().is_some() => bare(inner)?.is_not_null(),
                Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::OuterReferenceColumn(..) => {
                    return not_impl_err!("a subquery in this place; write it as a join");
                }
                _ => return Ok(Transformed::no(value)),
            };
            Ok(Transformed::new(own, true, TreeNodeRecursion::Jump))
        };
        match value.clone().unalias_nested().data {
            whole @ Expr::Column(_) => bare(&whole),
            whole => Ok(whole.transform_down(translate)?.data),
        }
    }
}

fn gone(column: &Column) -> bifrons_engine::Error {
    internal_datafusion_err!("the column {column} is gone")
}

/// Columns of a projection that stay as they are.
pub(super) fn keep<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<(String, Expr)> {
    names.into_iter().map(|name| (name.clone(), column(name))).collect()
}

/// An exact time of this type, from the instant.
pub(super) fn exact(instant: Expr, value: &Value, data_type: &DataType) -> Expr {
    let time = match value.time.and_then(Time::offset_ms).unwrap_or(0) {
        0 => instant,
        lead_ms => cast(cast(instant, DataType::Int64) + lit(lead_ms), time::data_type()),
    };
    if *data_type == time::data_type() { time } else { cast(time, data_type.clone()) }
}
