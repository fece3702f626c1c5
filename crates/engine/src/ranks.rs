//! The order of rows by several columns, in a form that is quick to compare.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};

use crate::Result;

/// Each row's columns as bytes that sort as they do.
pub struct Ranks {
    rows: Rows,
    /// The first eight bytes of each, which decide most comparisons.
    prefixes: Vec<u64>,
}

/// The place of one row among its [`Ranks`].
#[derive(Clone, Copy)]
pub struct Rank<'a> {
    prefix: u64,
    row: usize,
    rows: &'a Rows,
}

impl Ranks {
    /// Without a column, all rows are equal.
    pub fn new(order: impl IntoIterator<Item = (ArrayRef, SortOptions)>) -> Result<Self> {
        let field = |(column, options): (ArrayRef, _)| {
            (SortField::new_with_options(column.data_type().clone(), options), column)
        };
        let (fields, columns): (Vec<_>, Vec<_>) = order.into_iter().map(field).unzip();
        let rows = RowConverter::new(fields)?.convert_columns(&columns)?;
        let prefix = |bytes: &[u8]| match bytes.first_chunk() {
            Some(&first) => u64::from_be_bytes(first),
            None => u64::from_be_bytes(std::array::from_fn(|index| bytes.get(index).map_or(0, |&byte| byte))),
        };
        Ok(Self { prefixes: rows.iter().map(|row| prefix(row.data())).collect(), rows })
    }

    /// The rank of a row.
    #[inline]
    pub fn of(&self, row: u32) -> Option<Rank<'_>> {
        Some(Rank { prefix: *self.prefixes.get(row as usize)?, row: row as usize, rows: &self.rows })
    }
}

impl Ord for Rank<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.prefix.cmp(&other.prefix).then_with(|| self.rows.row(self.row).cmp(&other.rows.row(other.row)))
    }
}

impl PartialOrd for Rank<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Rank<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Rank<'_> {}
