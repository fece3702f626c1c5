//! Whether an instant's rows have really changed.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use bifrons_term::spelling::{FRESH_LABEL_PREFIX, Spelled};
use oxrdf::vocab::xsd;

/// Sums of floats depend on the order of their terms by less than this share.
const TOLERANCE: f64 = 1e-9;

/// Whether two batches of spellings hold the same rows, and if `is_ordered` in the same order. Floats may differ
/// by rounding, and the blank nodes that a query makes by their labels.
pub(super) fn same_rows(one: &RecordBatch, other: &RecordBatch, is_ordered: bool) -> bool {
    if one.num_rows() != other.num_rows() {
        return false;
    }
    if one.columns() == other.columns() {
        return true;
    }
    let [one, other] = [one, other].map(|batch| {
        let mut rows: Vec<_> = (0..batch.num_rows()).map(|row| Row::of(batch, row)).collect();
        if !is_ordered {
            rows.sort_unstable_by(Row::order);
        }
        rows
    });
    let is_near = |(a, b): (&f64, &f64)| {
        a.total_cmp(b).is_eq() || (a - b).is_finite() && (a - b).abs() <= TOLERANCE * a.abs().max(b.abs())
    };
    let is_same = |(a, b): (&Row, &Row)| a.exact == b.exact && a.floats.iter().zip(&b.floats).all(is_near);
    one.iter().zip(&other).all(is_same)
}

#[derive(Default)]
struct Row<'a> {
    /// Each cell, with a placeholder for a float or a fresh blank node.
    exact: Vec<Option<&'a str>>,
    floats: Vec<f64>,
}

impl<'a> Row<'a> {
    fn of(batch: &'a RecordBatch, row: usize) -> Self {
        let mut cells = Self::default();
        for column in batch.columns() {
            let column: &StringArray = column.as_string();
            let cell = column.is_valid(row).then(|| cells.exact_part(column.value(row)));
            cells.exact.push(cell);
        }
        cells
    }

    fn exact_part(&mut self, spelling: &'a str) -> &'a str {
        match Spelled::parse(spelling) {
            Spelled::Blank(label) if label.starts_with(FRESH_LABEL_PREFIX) => FRESH_LABEL_PREFIX,
            Spelled::Literal { lexical, datatype, .. }
                if [xsd::DOUBLE.as_str(), xsd::FLOAT.as_str()].contains(&datatype)
                    && let Ok(value) = lexical.parse() =>
            {
                self.floats.push(value);
                datatype
            }
            _ => spelling,
        }
    }

    fn order(&self, other: &Self) -> Ordering {
        let mut floats = self.floats.iter().zip(&other.floats).map(|(a, b)| a.total_cmp(b));
        self.exact
            .cmp(&other.exact)
            .then_with(|| floats.find(|order| order.is_ne()).unwrap_or(Ordering::Equal))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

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
        same_rows(&one, &other, is_ordered)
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
