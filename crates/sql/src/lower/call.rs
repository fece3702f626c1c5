//! Which of DataFusion's aggregates are ours.

use arrow::datatypes::DataType;
use bifrons_engine::{Call, Result};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunctionParams;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, ExprSchemable, lit, when};

use super::lowered::Lowered;
use crate::folds::{Function, Kind};

/// A call of an aggregate whose states merge.
pub(super) struct Native {
    pub(super) function: Function,
    /// Null in the rows that do not count.
    pub(super) argument: Option<Expr>,
    /// What [`Function::Best`] goes by, or the other variable of [`Function::Pairs`].
    second: Option<(Expr, Kind)>,
}

impl Native {
    pub(super) fn of(name: &str, call: &AggregateFunctionParams, schema: &DFSchema) -> Option<Self> {
        if name == "first_value" {
            return Self::best(call, schema);
        }
        let (mut argument, rest) = call.args.split_first()?;
        let is_integer = |value: &Expr| {
            value.get_type(schema).is_ok_and(|own| own.is_integer() && own != DataType::UInt64)
        };
        // The planner widens integers first, which is slower and no more exact.
        if let Expr::Cast(cast) = argument
            && ["avg", "sum"].contains(&name)
            && matches!(cast.field.data_type(), DataType::Int64 | DataType::Float64)
            && is_integer(&cast.expr)
            && (name == "avg" || is_integer(argument))
        {
            argument = &cast.expr;
        }
        let data_type = argument.get_type(schema).ok()?;
        let by_type = |integer, float, text| match &data_type {
            DataType::Timestamp(..) | DataType::Date32 => {
                Some(integer).filter(|_| ["min", "max"].contains(&name))
            }
            DataType::Utf8 => text,
            // A column that has had no value yet has no type.
            DataType::Null => Some(float),
            own => is_integer(argument).then_some(integer).or(own.is_floating().then_some(float)),
        };
        let is_float = matches!(data_type, DataType::Float64 | DataType::Null);
        let function = match (name, rest) {
            ("count", []) if call.distinct => {
                Some(Function::CountDistinct).filter(|_| !data_type.is_nested())?
            }
            ("count", []) => Function::Count,
            ("min", []) => by_type(Function::IntegerMin, Function::Min, Some(Function::TextMin))?,
            ("max", []) => by_type(Function::IntegerMax, Function::Max, Some(Function::TextMax))?,
            _ if call.distinct => return None,
            ("sum", []) => by_type(Function::IntegerSum, Function::Sum, None)?,
            ("avg", []) => by_type(Function::IntegerAvg, Function::Avg, None)?,
            ("var" | "var_pop" | "stddev" | "stddev_pop", []) if is_float => name.parse().ok()?,
            ("bool_and", []) => Function::IntegerMin,
            ("bool_or", []) => Function::IntegerMax,
            (_, [_]) if matches!(name.parse(), Ok(Function::Pairs(_))) => name.parse().ok()?,
            ("median", []) if is_float => Function::Quantile(0.5),
            ("percentile_cont", [Expr::Literal(ScalarValue::Float64(Some(fraction @ 0.0..=1.0)), _)])
                if is_float =>
            {
                Function::Quantile(if call.order_by.iter().all(|key| key.asc) {
                    *fraction
                } else {
                    1.0 - fraction
                })
            }
            _ => return None,
        };
        let counts_all =
            function == Function::Count && argument.as_literal().is_some_and(|value| !value.is_null());
        let argument = match call.filter.as_deref() {
            Some(filter) => {
                Some(when(filter.clone(), if counts_all { lit(true) } else { argument.clone() }).end().ok()?)
            }
            None => Some(argument.clone()).filter(|_| !counts_all),
        };
        let second = rest.first().filter(|_| matches!(function, Function::Pairs(_)));
        Some(Self { function, argument, second: second.map(|value| (value.clone(), Kind::Float)) })
    }

    /// `first_value` in the order of one key and then of the value, if it passes over nulls, as it does when it stands for `max_by`.
    fn best(call: &AggregateFunctionParams, schema: &DFSchema) -> Option<Self> {
        let ([value], [by, ties @ ..]) = (&call.args[..], &call.order_by[..]) else { return None };
        if ties.iter().any(|tie| tie.asc || tie.expr != *value) {
            return None;
        }
        let mut conditions = call.filter.as_deref().map(split_conjunction).unwrap_or_default();
        let guards = [value, &by.expr].map(|own| own.clone().is_not_null());
        for (own, guard) in [value, &by.expr].into_iter().zip(&guards) {
            if own.nullable(schema).ok()? && !conditions.contains(&guard) {
                return None;
            }
        }
        conditions.retain(|condition| !guards.contains(condition));
        let kind = |value: &Expr| match value.get_type(schema).ok()? {
            DataType::Utf8 => Some(Kind::Text),
            DataType::Float64 => Some(Kind::Float),
            DataType::Int64 | DataType::Int32 | DataType::Timestamp(..) => Some(Kind::Integer),
            _ => None,
        };
        let argument = match conjunction(conditions.into_iter().cloned()) {
            Some(filter) => when(filter, value.clone()).end().ok()?,
            None => value.clone(),
        };
        Some(Self {
            function: Function::Best { value: kind(value)?, is_largest: !by.asc },
            argument: Some(argument),
            second: Some((by.expr.clone(), kind(&by.expr).filter(|&kind| kind != Kind::Text)?)),
        })
    }

    /// The call over columns of `input`, which gets them.
    pub(super) fn bind(&self, input: &mut Lowered) -> Result<Call> {
        let mut arguments = match (&self.argument, self.function.argument()) {
            (Some(value), Some(data_type)) => vec![input.column_as(value, &data_type)?],
            (value, _) => input.columns(value.as_slice())?,
        };
        if let Some((value, kind)) = &self.second {
            arguments.push(input.column_as(value, &kind.data_type())?);
        }
        Ok(Call { function: self.function.to_string(), arguments })
    }
}
