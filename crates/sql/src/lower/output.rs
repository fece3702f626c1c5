//! The end of a plan: the rows of each instant, under the names that the query gives its columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use bifrons_engine::{Emission, HIDDEN_INSTANT, INSTANT, Plan, Result, Schedule, Window, column};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};

use super::lowered::{Lowered, Pace, Value, exact};
use crate::{Compiled, Sql};

impl Lowered {
    pub(super) fn output(mut self) -> Result<Compiled> {
        // A row belongs to the instant at which all that it depends on is known.
        let ahead = self.relation.reaches().into_iter().filter_map(|reach| match reach.window {
            Window::Sliding(window) => Some(window.range_ms - 1 - window.offset_ms),
            Window::Fixed(_) => None,
        });
        self.shift(ahead.max().unwrap_or(0).max(0))?;
        self.prune()?;
        let position = |name: &String| self.values.iter().position(|value| value.name.as_ref() == Some(name));
        let key = self.key.as_ref().and_then(|key| {
            key.iter().map(|name| Some(self.schema.field(position(name)?).name().clone())).collect()
        });

        let schedule = Schedule {
            grids: self.clock.iter().map(|clock| clock.grid).collect(),
            drivers: self.relation.drivers(),
        };
        let rows = self.relation.expand(self.order.clone())?;
        let shown = |(value, field): (&Value, &FieldRef)| {
            let own = value
                .name
                .as_deref()
                .map_or_else(|| exact(column(INSTANT), value, field.data_type()), column);
            Ok(own.cast_to(&storable(field.data_type()), rows.schema())?.alias(field.name()))
        };
        let instant = self.clock.map(|_| Ok(column(INSTANT).alias(HIDDEN_INSTANT)));
        let columns = instant.into_iter().chain(self.values.iter().zip(self.schema.fields()).map(shown));
        let logical = LogicalPlan::Projection(Projection::try_new(
            columns.collect::<Result<Vec<Expr>>>()?,
            Arc::new(rows),
        )?);

        let plan = Plan::new(logical, schedule, Arc::new(Sql::new(self.lowering.tables.take())))?;
        let emission = self.clock.map(|clock| match clock.pace {
            Pace::Arrival => Emission::Arrival,
            Pace::Early => Emission::Early,
            Pace::Prompt | Pace::Grouped | Pace::Watermark => Emission::Watermark,
        });
        let plan = emission.into_iter().fold(plan, Plan::sparse);
        Ok(Compiled {
            plan,
            is_ordered: !self.order.is_empty(),
            key,
            calendar_step_ms: self.lowering.calendar_step_ms.get(),
            refusal: self.lowering.refusal.take(),
        })
    }
}

/// The nearest type that the log can store.
fn storable(data_type: &DataType) -> DataType {
    let nested = |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(storable(field.data_type())));
    match data_type {
        DataType::Dictionary(_, values) => storable(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(nested(item))
        }
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(nested).collect()),
        DataType::BinaryView | DataType::FixedSizeBinary(_) => DataType::Binary,
        own if own.is_decimal() && !bifrons_log::is_storable(own) => DataType::Float64,
        own if bifrons_log::is_storable(own) => own.clone(),
        _ => DataType::Utf8,
    }
}
