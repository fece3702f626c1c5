//! A limit on the functions that make a text or a list as long as they are told to. Their memory is in no pool, so
//! `range(10000000000)` would otherwise end the process.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::kernels::length::length;
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit};
use bifrons_engine::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use itertools::izip;

const LIMITED: [&str; 9] = [
    "replace",
    "regexp_replace",
    "repeat",
    "lpad",
    "rpad",
    "array_repeat",
    "array_resize",
    "range",
    "generate_series",
];
/// What one call may make for a batch of rows.
const MADE_BYTES_MAX: usize = 256 << 20;
const ITEM_BYTES: f64 = 8.0;

/// Refuses a constant that is too large to be copied for each row of a batch.
pub(super) fn check_constants(plan: &LogicalPlan) -> Result<()> {
    const CONSTANT_BYTES_MAX: usize = 128 << 10;
    let is_large = |part: &Expr| Ok(part.as_literal().is_some_and(|value| value.size() > CONSTANT_BYTES_MAX));
    let is_at_fault = |node: &LogicalPlan| {
        let has_rows = node.inputs().iter().any(|input| !matches!(input, LogicalPlan::EmptyRelation(_)));
        Ok(has_rows && node.expressions().iter().any(|value| value.exists(is_large).unwrap_or(false)))
    };
    if plan.exists(is_at_fault)? {
        return plan_err!("a constant beside a table takes more than {} KiB", CONSTANT_BYTES_MAX >> 10);
    }
    Ok(())
}

/// The function, under the limit if it needs one.
pub(super) fn limited(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    if LIMITED.contains(&function.name()) { Arc::new(Limited(function).into()) } else { function }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limited(Arc<ScalarUDF>);

impl ScalarUDFImpl for Limited {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // Arguments that cannot be measured are null or wrong, which is the function's own affair.
        if !made_bytes(self.name(), &call.args).is_some_and(|bytes| bytes > MADE_BYTES_MAX as f64) {
            return self.0.invoke_with_args(call);
        }
        let limit_mib = MADE_BYTES_MAX >> 20;
        let excess =
            || exec_err!("{} could make more than the limit of {limit_mib} MiB at once", self.name());
        if call.number_rows <= 1 || !self.name().ends_with("replace") {
            return excess();
        }
        // Few texts match as often as they could, which half of them at a time can safely show.
        let half = |start, number_rows| {
            let slice = |argument: &ColumnarValue| match argument {
                ColumnarValue::Array(column) => column.slice(start, number_rows).into(),
                scalar => scalar.clone(),
            };
            let args = call.args.iter().map(slice).collect();
            self.invoke_with_args(ScalarFunctionArgs { args, number_rows, ..call.clone() })?
                .into_array(number_rows)
        };
        let middle = call.number_rows / 2;
        let (first, second) = (half(0, middle)?, half(middle, call.number_rows - middle)?);
        if first.to_data().get_slice_memory_size()? + second.to_data().get_slice_memory_size()?
            > MADE_BYTES_MAX
        {
            return excess();
        }
        Ok(concat(&[&first, &second])?.into())
    }
}

/// About how large a result will be. For a replacement, it is the most that it can be.
fn made_bytes(function: &str, arguments: &[ColumnarValue]) -> Option<f64> {
    let columns = ColumnarValue::values_to_arrays(arguments).ok()?;
    let sum = |column| Some(numbers(column)?.iter().map(|number| number.max(0.0)).sum::<f64>());
    let item_bytes =
        |items: &ArrayRef| Some(items.to_data().get_slice_memory_size().ok()? as f64 / items.len() as f64);
    Some(match (function, &columns[..]) {
        ("repeat", [texts, counts]) => {
            let rows = izip!(numbers(&length(texts).ok()?)?, numbers(counts)?);
            rows.map(|(bytes, count)| bytes * count.max(0.0)).sum()
        }
        ("replace" | "regexp_replace", [texts, _, replacements, ..]) => {
            let rows = izip!(numbers(&length(texts).ok()?)?, numbers(&length(replacements).ok()?)?);
            rows.map(|(bytes, each)| ((bytes + 1.0) * (each + 1.0)).max(0.0)).sum()
        }
        ("lpad" | "rpad", [_, lengths, ..]) => sum(lengths)?,
        ("array_repeat", [items, counts]) => sum(counts)? * item_bytes(items)?,
        ("array_resize", [_, lengths, items]) => sum(lengths)? * item_bytes(items)?.max(ITEM_BYTES),
        ("array_resize", [_, lengths]) | (_, [lengths]) => sum(lengths)? * ITEM_BYTES,
        (_, [starts, stops, steps @ ..]) => {
            let steps = steps.first().map_or(Some(vec![1.0; starts.len()]), numbers)?;
            let rows = izip!(numbers(starts)?, numbers(stops)?, steps).filter(|&(.., step)| step != 0.0);
            rows.map(|(start, stop, step)| ((stop - start) / step).max(0.0) * ITEM_BYTES).sum()
        }
        _ => return None,
    })
}

/// Times and intervals are milliseconds, and null is NaN, which `max` passes over.
fn numbers(column: &ArrayRef) -> Option<Vec<f64>> {
    const DAY_MS: f64 = 86_400_000.0;
    if let Some(intervals) = column.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let ms = |IntervalMonthDayNano { months, days, nanoseconds }| {
            (f64::from(months) * 30.0 + f64::from(days)) * DAY_MS + nanoseconds as f64 / 1e6
        };
        return Some(intervals.iter().map(|interval| interval.map_or(f64::NAN, ms)).collect());
    }
    let times = column
        .data_type()
        .is_temporal()
        .then(|| cast(column, &DataType::Timestamp(TimeUnit::Millisecond, None)));
    let numbers = cast(times.transpose().ok()?.as_ref().unwrap_or(column), &DataType::Float64).ok()?;
    Some(numbers.as_primitive::<Float64Type>().iter().map(|number| number.unwrap_or(f64::NAN)).collect())
}
