//! Computes a function of the calendar once for each run of rows in the same minute or second.
//!
//! Events come nearly in time order, and DataFusion looks up the zone and works out the date for every row. As with
//! [`entries`](crate::entries), this happens just before physical planning.

use std::sync::Arc;

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, FieldRef, Int64Type, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};

use crate::Result;
use crate::instants::{Grid, Span};

const COARSE_PARTS: [&str; 9] = ["minute", "hour", "day", "dow", "doy", "week", "month", "quarter", "year"];
/// The letters of a pattern that give nothing finer than a minute, and those that give seconds.
const MINUTE_LETTERS: &str = "%AaBbCDdeFGgHhIjklMmnPpRtUuVvWwYyZz";
const SECOND_LETTERS: &str = "STXcrs";

/// Wraps a call whose only argument that varies is a time, if it reads no fraction of a second.
pub(crate) fn per_run(value: Expr, input: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &value else { return Ok(Transformed::no(value)) };
    let Some(own) = PerRun::of(call, input) else { return Ok(Transformed::no(value)) };
    Ok(Transformed::yes(ScalarUDF::from(own).call(call.args.clone())))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PerRun {
    function: Arc<ScalarUDF>,
    /// Which argument is the time.
    time: usize,
    /// The result changes only at its points, which are in the time's own unit.
    grid: Grid,
}

impl PerRun {
    fn of(call: &ScalarFunction, input: &DFSchema) -> Option<Self> {
        let text = |value: &Expr| Some(value.as_literal()?.try_as_str()??.to_owned());
        let (time, has_seconds) = match (call.name(), &call.args[..]) {
            ("date_part" | "date_trunc", [part, _]) => {
                COARSE_PARTS.contains(&text(part)?.to_lowercase().as_str()).then_some((1, false))?
            }
            ("to_char", [_, pattern]) => (0, has_seconds(&text(pattern)?)?),
            _ => return None,
        };
        let DataType::Timestamp(unit, zone) = call.args[time].get_type(input).ok()? else {
            return None;
        };
        // Other zones were once off by parts of a minute.
        let is_by_minute = !has_seconds && zone.is_none_or(|zone| &*zone == "UTC");
        let second = match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        };
        let grid = Grid::new(if is_by_minute { 60 * second } else { second }, 0);
        Some(Self { function: Arc::clone(&call.func), time, grid })
    }
}

/// None if the pattern may give something finer.
fn has_seconds(pattern: &str) -> Option<bool> {
    let (mut letters, mut has_seconds) = (pattern.chars(), false);
    while letters.any(|letter| letter == '%') {
        let letter = letters.next()?;
        has_seconds |= SECOND_LETTERS.contains(letter);
        (SECOND_LETTERS.contains(letter) || MINUTE_LETTERS.contains(letter)).then_some(())?;
    }
    Some(has_seconds)
}

impl ScalarUDFImpl for PerRun {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = call.args[self.time].to_array(call.number_rows)?;
        if times.null_count() > 0 {
            return self.function.invoke_with_args(call);
        }
        let (mut firsts, mut run) = (Vec::new(), Span::NEVER);
        let number = |(row, &time): (usize, &i64)| {
            if !run.contains(time) {
                run = Span::new(self.grid.floor(time), self.grid.after(time));
                firsts.push(row as u32);
            }
            firsts.len() as u32 - 1
        };
        let integers = cast(&times, &DataType::Int64)?;
        let runs = integers.as_primitive::<Int64Type>().values().iter().enumerate().map(number);
        let runs = UInt32Array::from(runs.collect::<Vec<_>>());
        let count = firsts.len();
        (call.args[self.time], call.number_rows) =
            (take(&times, &UInt32Array::from(firsts), None)?.into(), count);
        Ok(take(&self.function.invoke_with_args(call)?.into_array(count)?, &runs, None)?.into())
    }
}
