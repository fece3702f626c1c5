//! `OVER`. A partition is either within one instant, or is followed along its time with a bounded reach.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use bifrons_engine::{Custom, Depth, Relation, Result, SINCE};
use datafusion::common::{ScalarValue, not_impl_datafusion_err, not_impl_err};
use datafusion::logical_expr::expr::{
    AggregateFunctionParams, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Operator, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use itertools::Itertools;

use super::call::Native;
use super::lowered::{Lowered, Pace, Value};
use super::retime::each_event;
use super::time::Time;
use crate::calendar::Length;
use crate::language::json;
use crate::operators::frame::{Bound, Frame};
use crate::operators::over::{Call, Over, SortKey};

const UNBOUNDED: &str =
    "an OVER function neither has window_end in its PARTITION BY, nor looks a bounded way along the time";

/// How many rows of each partition can satisfy `conditions`, if they bound the one function, a `row_number()`.
pub(super) fn first_rows(window: &Window, conditions: &[&Expr]) -> Option<usize> {
    let [only] = &window.window_expr[..] else { return None };
    let number = window
        .schema
        .columns()
        .pop()
        .filter(|_| function(only).is_ok_and(|own| own.fun.name() == "row_number"))?;
    let bound = |condition: &&Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::LtEq | Operator::Lt, right }) => {
            integer(right)
                .filter(|_| left.try_as_col().is_some_and(|own| own.name == number.name))?
                .try_into()
                .ok()
        }
        _ => None,
    };
    conditions.iter().filter_map(bound).min()
}

fn function(value: &Expr) -> Result<&WindowFunction> {
    match value {
        Expr::WindowFunction(function) => Ok(function),
        Expr::Alias(alias) => function(&alias.expr),
        other => not_impl_err!("{other} with OVER"),
    }
}

fn integer(value: &Expr) -> Option<i64> {
    value.as_literal()?.cast_to(&DataType::Int64).ok()?.try_into().ok()
}

/// What the calls along the time need beyond the rows of their instants.
#[derive(Default)]
struct Needs {
    rows_before: usize,
    margins_ms: (i64, i64),
}

impl Needs {
    /// None if there is no bound.
    fn of(calls: &[Call], first_rows: Option<usize>) -> Option<Self> {
        let mut needs = Self::default();
        for call in calls {
            let frame = match *call {
                // A later row's number is too large, whatever it is.
                Call::RowNumber => Frame { start: Bound::Rows(-(first_rows? as i64)), end: Bound::Rows(0) },
                Call::Pick {
                    frame: Frame { start: Bound::Unbounded, end: Bound::Rows(end) },
                    index: index @ ..0,
                    ignores_nulls: false,
                    ..
                } => Frame { start: Bound::Rows(end + index + 1), end: Bound::Rows(end) },
                Call::Pick { frame, .. } | Call::Fold { frame, .. } => frame,
                _ => return None,
            };
            for bound in [frame.start, frame.end] {
                match bound {
                    Bound::Rows(rows @ ..=0) => {
                        needs.rows_before = needs.rows_before.max(rows.unsigned_abs() as usize)
                    }
                    Bound::Range(later_ms) => {
                        let (before_ms, after_ms) = needs.margins_ms;
                        needs.margins_ms = (before_ms.max(-later_ms as i64), after_ms.max(later_ms as i64));
                    }
                    Bound::Peers => {}
                    Bound::Rows(_) | Bound::Unbounded => return None,
                }
            }
        }
        Some(needs)
    }
}

impl Lowered {
    pub(super) fn over(mut self, window: &Window, first_rows: Option<usize>) -> Result<Self> {
        let (functions, first) =
            (window.window_expr.iter().map(function).collect::<Result<Vec<_>>>()?, self.values.len());
        self.order.clear();
        let is_alike = |a: &&WindowFunction, b: &&WindowFunction| {
            (&a.params.partition_by, &a.params.order_by) == (&b.params.partition_by, &b.params.order_by)
        };
        // The schema grows with the values, so that it says which of them an expression means.
        self.schema = window.schema.clone();
        for alike in functions.chunk_by(is_alike) {
            self.over_alike(alike, first_rows)?;
        }
        self.conform(&window.schema, first).map(|()| self)
    }

    /// Adds the values of functions that have the same partitions and order.
    fn over_alike(&mut self, functions: &[&WindowFunction], first_rows: Option<usize>) -> Result<()> {
        let WindowFunctionParams { partition_by, order_by, .. } = &functions[0].params;
        let mut needs = None;
        let within_instant = self.align(partition_by)?;
        if within_instant.is_some() {
            self.make_single()?;
            self.slow_down(Pace::Watermark);
        } else if let Some(clock) = self.clock {
            let calls: Vec<_> = functions.iter().map(|own| self.clone().call(own)).try_collect()?;
            let first = order_by.first().filter(|key| key.asc);
            let time = first.and_then(|key| self.time(&key.expr)).filter(|time| time.is_bounded());
            match time.zip(Needs::of(&calls, first_rows)) {
                Some((time, own)) => {
                    if !time.follows(clock.grid) {
                        self.rewindow(first.map(|key| &key.expr), time, each_event())?;
                    }
                    let spread_ms = first
                        .and_then(|key| self.time(&key.expr))
                        .map_or(0, |time| time.lead_ms.1 - time.lead_ms.0);
                    let widen =
                        |margin_ms: i64| if margin_ms > 0 { margin_ms.saturating_add(spread_ms) } else { 0 };
                    self.make_single()?;
                    self.slow_down(if own.margins_ms.1 > 0 || clock.pace > Pace::Early {
                        Pace::Watermark
                    } else {
                        Pace::Prompt
                    });
                    needs =
                        Some(Needs { margins_ms: (widen(own.margins_ms.0), widen(own.margins_ms.1)), ..own });
                }
                None => self.whole(UNBOUNDED)?,
            }
        }
        let is_exact =
            |index: usize| within_instant.as_ref().and_then(|times| times[index]?.offset_ms()).is_some();
        let keys = partition_by
            .iter()
            .enumerate()
            .filter(|(index, _)| !is_exact(*index))
            .map(|(_, key)| key.clone())
            .collect_vec();
        let mut keys = self.columns(&keys)?;
        keys.extend(within_instant.map(|_| SINCE.to_owned()));
        let order = self.columns(&order_by.iter().map(|key| key.expr.clone()).collect_vec())?;
        let order = order.into_iter().zip(order_by).map(|(column, key)| SortKey {
            column,
            descending: !key.asc,
            nulls_first: key.nulls_first,
        });
        let calls: Vec<_> = functions.iter().map(|own| self.call(own)).try_collect()?;
        let margins_ms = needs.as_ref().map_or((0, 0), |needs| needs.margins_ms);
        if let Some(Needs { rows_before: count @ 1.., .. }) = needs {
            self.apply(|relation| relation.recall(keys.clone(), Depth::Rows(count)))?;
        }
        let label = format!("Over {}", functions.iter().map(|own| own.fun.name()).join(", "));
        let names =
            self.run_over(Over { keys, order: order.collect(), calls, first_rows, margins_ms }, &label)?;
        self.values.extend(names.into_iter().map(|name| Value::stored(name, None::<Time>)));
        // The rows that were only looked at are at other instants.
        needs.map_or(Ok(()), |_| self.tick().map(drop))
    }

    /// Runs the operator, and gives the names of its new columns.
    pub(super) fn run_over(&mut self, over: Over, label: &str) -> Result<Vec<String>> {
        let flat = |field: &FieldRef| match field.data_type() {
            DataType::Dictionary(_, text) => Field::new(field.name(), (**text).clone(), true),
            other => Field::new(field.name(), other.clone(), true),
        };
        let mut fields = self.relation.fields().iter().map(flat).collect_vec();
        let names = over.calls.iter().map(|_| self.lowering.name("over")).collect_vec();
        for (call, name) in over.calls.iter().zip(&names) {
            let input = |name: &str| {
                fields
                    .iter()
                    .find(|field| field.name() == name)
                    .map_or(DataType::Null, |field| field.data_type().clone())
            };
            fields.push(Field::new(name, call.data_type(input)?, true));
        }
        let (before_ms, after_ms) = over.margins_ms;
        let widened = self.relation.reaches().into_iter().map(|reach| {
            // A margin counts as far as it reaches another instant.
            let whole = |margin_ms: i64, step_ms: i64| margin_ms - margin_ms % step_ms;
            reach.sliding(|window| {
                window
                    .widened(whole(before_ms, window.grid.step_ms()), whole(after_ms, window.grid.step_ms()))
            })
        });
        let reaches = (over.margins_ms != (0, 0)).then(|| widened.collect());
        let custom = Custom {
            label: label.to_owned(),
            description: json(&crate::operators::Operator::Over(over)),
            reaches,
        };
        self.apply(|relation| {
            Relation::custom(custom, vec![relation], fields.into_iter().map(Arc::new).collect())
        })?;
        Ok(names)
    }

    /// A function over columns of the relation, which gets them.
    fn call(&mut self, function: &WindowFunction) -> Result<Call> {
        let (name, params) = (function.fun.name(), &function.params);
        let constant = |value: &Expr| {
            integer(value).ok_or_else(|| not_impl_datafusion_err!("{name} with a number that is no constant"))
        };
        let ignores_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
        let (value, frame, index, default) = match (name, &params.args[..]) {
            ("row_number", _) => return Ok(Call::RowNumber),
            ("rank", _) => return Ok(Call::Rank),
            ("dense_rank", _) => return Ok(Call::DenseRank),
            ("percent_rank", _) => return Ok(Call::PercentRank),
            ("cume_dist", _) => return Ok(Call::CumeDist),
            ("ntile", [tiles]) if constant(tiles)? > 0 => return Ok(Call::Ntile(constant(tiles)? as usize)),
            ("lag" | "lead", [value, rest @ ..]) => {
                let rows = rest.first().map_or(Ok(1), constant)?.clamp(-i64::from(u32::MAX), u32::MAX.into());
                let (start, end, index) = match if name == "lag" { -rows } else { rows } {
                    0 => (Bound::Rows(0), Bound::Rows(0), 0),
                    back @ ..0 => (Bound::Unbounded, Bound::Rows(-1), back),
                    ahead => (Bound::Rows(1), Bound::Unbounded, ahead - 1),
                };
                (value, Frame { start, end }, index, rest.get(1))
            }
            ("first_value", [value]) => (value, frame(&params.window_frame)?, 0, None),
            ("last_value", [value]) => (value, frame(&params.window_frame)?, -1, None),
            ("nth_value", [value, nth]) if constant(nth)? > 0 => {
                (value, frame(&params.window_frame)?, constant(nth)? - 1, None)
            }
            _ => {
                let (args, filter) = (params.args.clone(), params.filter.clone());
                let call = AggregateFunctionParams {
                    args,
                    distinct: params.distinct,
                    filter,
                    order_by: Vec::new(),
                    null_treatment: None,
                };
                let native = Native::of(name, &call, &self.schema)
                    .ok_or_else(|| not_impl_datafusion_err!("{name} with OVER, for these arguments"))?;
                let bifrons_engine::Call { function, arguments } = native.bind(self)?;
                return Ok(Call::Fold { function, arguments, frame: frame(&params.window_frame)? });
            }
        };
        let data_type = value.get_type(&self.schema)?;
        let default = default.map(|default| self.column_as(default, &data_type)).transpose()?;
        Ok(Call::Pick { value: self.column_as(value, &data_type)?, frame, index, ignores_nulls, default })
    }
}

fn frame(frame: &WindowFrame) -> Result<Frame> {
    let unsupported = || not_impl_datafusion_err!("the frame {frame}");
    let bound = |bound: &WindowFrameBound| {
        let (distance, sign) = match bound {
            _ if bound.is_unbounded() => return Ok(Bound::Unbounded),
            WindowFrameBound::CurrentRow if frame.units == WindowFrameUnits::Rows => {
                return Ok(Bound::Rows(0));
            }
            WindowFrameBound::CurrentRow => return Ok(Bound::Peers),
            WindowFrameBound::Preceding(distance) => (distance, -1.0),
            WindowFrameBound::Following(distance) => (distance, 1.0),
        };
        let distance = match (Length::of(distance), distance.cast_to(&DataType::Float64)) {
            (Some(length), _) => length.ms().ok_or_else(unsupported)? as f64,
            (_, Ok(ScalarValue::Float64(Some(distance)))) => distance,
            _ => return Err(unsupported()),
        };
        match frame.units {
            WindowFrameUnits::Rows => Ok(Bound::Rows((sign * distance.min(u32::MAX.into())) as i64)),
            WindowFrameUnits::Range => Ok(Bound::Range(sign * distance)),
            WindowFrameUnits::Groups => Err(unsupported()),
        }
    };
    Ok(Frame { start: bound(&frame.start_bound)?, end: bound(&frame.end_bound)? })
}
