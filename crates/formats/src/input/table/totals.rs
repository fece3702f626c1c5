//! The row of totals that spreadsheets put below a table. As data, it would double each sum.
//!
//! A table with times refuses such a row, which has none. In any other it is the last row, begins with a label
//! such as `Total`, and has a number that is the sum of those above it. A label alone is not enough: it may be a name.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, sum};
use arrow::datatypes::{DataType, Float64Type};

use super::column_name;
use crate::output::values::{Plain, Values};

const LABELS: [&str; 10] =
    ["total", "totals", "subtotal", "sum", "gesamt", "gesamtergebnis", "summe", "totaal", "totale", "totalt"];
/// The rows above may have been rounded after they were added up.
const TOLERANCE: f64 = 1e-3;

/// Holds back the latest batch of a table, since that may be the last.
#[derive(Default)]
pub(super) struct Totals {
    /// For each column, the sum of the batches that have been handed on.
    sums: Vec<f64>,
    rows: usize,
    held: Option<RecordBatch>,
}

impl Totals {
    /// Takes a batch that has rows, and hands on the one before it.
    pub fn exchange(&mut self, batch: RecordBatch) -> Option<RecordBatch> {
        self.held.replace(batch).inspect(|earlier| self.add(earlier))
    }

    /// The last batch, less its row of totals. If it had one, also what shows that.
    pub fn finish(mut self) -> Option<(RecordBatch, Option<String>)> {
        let batch = self.held.take()?;
        let rows = batch.num_rows() - 1;
        let (above, last) = (batch.slice(0, rows), batch.slice(rows, 1));
        let is_filled = |cell: &&ArrayRef| cell.logical_null_count() == 0 && !cell.data_type().is_temporal();
        let Some(label) = last.columns().iter().find(is_filled).and_then(label) else {
            return Some((batch, None));
        };
        self.add(&above);
        let tolerance = if self.rows > 1 { TOLERANCE } else { 0.0 };
        let is_sum = |(column, &above): (&ArrayRef, &f64)| {
            above != 0.0 && (total(column) - above).abs() <= tolerance * above.abs()
        };
        let Some(index) = last.columns().iter().zip(&self.sums).position(is_sum) else {
            return Some((batch, None));
        };
        let name = column_name(batch.schema_ref().field(index));
        let cause = format!(
            "the last row says \"{label}\" and has the sum of {name}, so it is no data: remove it, or skip bad records"
        );
        Some((above, Some(cause)))
    }

    fn add(&mut self, batch: &RecordBatch) {
        self.rows += batch.num_rows();
        self.sums.resize(batch.num_columns(), 0.0);
        self.sums.iter_mut().zip(batch.columns()).for_each(|(sum, column)| *sum += total(column));
    }
}

/// The sum of a column of numbers, and 0 for any other.
fn total(column: &ArrayRef) -> f64 {
    let numbers = column.data_type().is_numeric().then(|| cast(column, &DataType::Float64).ok()).flatten();
    numbers.and_then(|numbers| sum(numbers.as_primitive::<Float64Type>())).unwrap_or(0.0)
}

/// The text of a column's first row, if that is like `Total`, `Grand total` or `Sum:`.
fn label(column: &ArrayRef) -> Option<String> {
    let mut values = Values::new(column).ok()?;
    let Plain::Text(text) = values.plain(0, &mut Vec::new()) else { return None };
    let is_label = |word: &str| LABELS.iter().any(|label| label.eq_ignore_ascii_case(word));
    text.split(|letter: char| !letter.is_alphabetic() && letter != '_').any(is_label).then(|| text.to_owned())
}
