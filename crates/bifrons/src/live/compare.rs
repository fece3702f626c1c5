//! Whether an instant's rows have really changed.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::row::{RowConverter, SortField};
use bifrons_term::spelling::{FRESH_LABEL_PREFIX, Spelled};
use itertools::Itertools;
use oxrdf::vocab::xsd;

use crate::error::Result;

/// Sums of floats depend on the order of their terms by less than this share.
const TOLERANCE: f64 = 1e-9;

/// What makes two results of a query alike.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Likeness {
    /// Whether the order of the rows matters.
    pub is_ordered: bool,
    /// Whether the cells are spellings of terms.
    pub is_spelled: bool,
}

/// Whether two batches hold the same rows. Floats may differ by rounding, and the blank nodes that a query makes
/// by their labels. `before` may have its columns in another order, or lack some, or have narrower ones.
pub(super) fn same_rows(before: &RecordBatch, now: &RecordBatch, likeness: Likeness) -> Result<bool> {
    let count = now.num_rows();
    if before.num_rows() != count {
        return Ok(false);
    }
    let widened = |field: &Arc<Field>| match before.column_by_name(field.name()) {
        Some(column) => cast(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), count)),
    };
    let before: Vec<_> = now.schema_ref().fields().iter().map(widened).try_collect()?;
    if before == now.columns() {
        return Ok(true);
    }
    let (one, other) = (Cells::of(&before, likeness)?, Cells::of(now.columns(), likeness)?);
    let converter =
        RowConverter::new(one.exact.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
    let (one_exact, other_exact) =
        (converter.convert_columns(&one.exact)?, converter.convert_columns(&other.exact)?);
    let [one_order, other_order] = [(&one, &one_exact), (&other, &other_exact)].map(|(cells, exact)| {
        let mut order = (0..count).collect_vec();
        if !likeness.is_ordered {
            order.sort_unstable_by(|&a, &b| {
                let floats = cells.floats.iter().map(|column| column[a].total_cmp(&column[b]));
                floats.fold(exact.row(a).cmp(&exact.row(b)), Ordering::then)
            });
        }
        order
    });
    Ok(one_order.into_iter().zip(other_order).all(|(a, b)| {
        one_exact.row(a) == other_exact.row(b)
            && one.floats.iter().zip(&other.floats).all(|(one, other)| is_near(one[a], other[b]))
    }))
}

fn is_near(a: f64, b: f64) -> bool {
    a == b
        || a.is_nan() && b.is_nan()
        || (a - b).is_finite() && (a - b).abs() <= TOLERANCE * a.abs().max(b.abs())
}

/// Columns, divided into what must be equal and what must be near.
#[derive(Default)]
struct Cells {
    /// One for each column. Of a float, it only tells that there is one.
    exact: Vec<ArrayRef>,
    /// They are 0 where a cell has no float.
    floats: Vec<Vec<f64>>,
}

impl Cells {
    fn of(columns: &[ArrayRef], likeness: Likeness) -> Result<Self> {
        let mut cells = Self::default();
        for column in columns {
            if likeness.is_spelled {
                let parts = column.as_string::<i32>().iter().map(|cell| cell.map(split).unzip());
                let (exact, floats): (Vec<_>, Vec<_>) = parts.unzip();
                cells.exact.push(Arc::new(StringArray::from(exact)));
                cells.floats.push(floats.into_iter().map(Option::unwrap_or_default).collect());
            } else if column.data_type().is_floating() {
                let floats = cast(column, &DataType::Float64)?;
                let floats = floats.as_primitive::<Float64Type>();
                cells.exact.push(Arc::new(floats.unary::<_, Float64Type>(|_| 0.0)));
                cells.floats.push(floats.iter().map(Option::unwrap_or_default).collect());
            } else {
                cells.exact.push(Arc::clone(column));
            }
        }
        Ok(cells)
    }
}

/// The part of a term that must be equal, and its value if it is a float.
fn split(spelling: &str) -> (&str, f64) {
    match Spelled::parse(spelling) {
        Spelled::Blank(label) if label.starts_with(FRESH_LABEL_PREFIX) => (FRESH_LABEL_PREFIX, 0.0),
        Spelled::Literal { lexical, datatype, .. }
            if [xsd::DOUBLE.as_str(), xsd::FLOAT.as_str()].contains(&datatype)
                && let Ok(value) = lexical.parse() =>
        {
            (datatype, value)
        }
        _ => (spelling, 0.0),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array};

    use super::*;

    fn same(one: &[&str], other: &[&str], is_ordered: bool) -> bool {
        let [one, other] = [one, other].map(|cells| {
            let spell = |cell: &&str| match cell.strip_prefix('~') {
                Some(number) => format!("\"{number}\"^^{}", xsd::DOUBLE),
                None => (*cell).to_owned(),
            };
            let column = StringArray::from_iter_values(cells.iter().map(spell));
            RecordBatch::try_from_iter([("x", Arc::new(column) as _)]).unwrap()
        });
        same_rows(&one, &other, Likeness { is_ordered, is_spelled: true }).unwrap()
    }

    #[test]
    fn typed_rows_are_compared_by_name_and_in_their_wider_type() {
        let floats = |values: &[Option<f64>]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
        let before =
            RecordBatch::try_from_iter([("x", Arc::new(Int64Array::from(vec![3, 0])) as _)]).unwrap();
        let same = |x: &[Option<f64>], y: &[Option<f64>]| {
            let now = RecordBatch::try_from_iter([("y", floats(y)), ("x", floats(x))]).unwrap();
            same_rows(&before, &now, Likeness::default()).unwrap()
        };
        assert!(same(&[Some(0.0), Some(3.0 + 1e-12)], &[None, None]));
        assert!(!same(&[None, Some(3.0)], &[None, None]));
        assert!(!same(&[Some(0.0), Some(3.0)], &[None, Some(0.0)]));
    }

    #[test]
    fn only_rounding_order_and_fresh_labels_are_no_change() {
        assert!(same(&["~0.3", "~NaN", "1"], &["1", "~0.30000000000000004", "~NaN"], false));
        assert!(same(&["_:fresh-1"], &["_:fresh-2"], false));
        assert!(!same(&["_:a"], &["_:b"], false));
        assert!(!same(&["~1e-12"], &["~2e-12"], false));
        assert!(!same(&["~INF"], &["~1e300"], false));
        assert!(!same(&["0.3"], &["0.3000000000001"], false));
        assert!(!same(&["1", "1", "2"], &["1", "2", "2"], false));
        assert!(!same(&["1", "2"], &["2", "1"], true));
    }
}
