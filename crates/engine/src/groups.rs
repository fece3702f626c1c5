//! A counting sort of rows by the numbers of their keys.

use arrow::array::ArrayRef;

use crate::Result;
use crate::keys::KeyTable;

/// Row numbers, grouped by key.
pub struct Groups {
    /// Where each key's rows begin in `rows`, and where the last key's end.
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Groups {
    /// Groups `rows` rows by their values in `keys`, and puts each group in the order of `rank`. Rows of equal
    /// rank keep their order.
    pub fn by<R: Ord>(keys: &[ArrayRef], rows: usize, rank: impl Fn(u32) -> R) -> Result<Self> {
        let mut table = KeyTable::default();
        let numbers = table.intern(keys, rows)?;
        Ok(Self::new(pairs(&numbers), table.len(), rank))
    }

    /// The same with only the first `count` rows of each group, which saves sorting the others.
    pub fn first_by<R: Ord>(
        keys: &[ArrayRef],
        rows: usize,
        count: usize,
        rank: impl Fn(u32) -> R,
    ) -> Result<Self> {
        let (mut all, mut first) =
            (Self::by(keys, rows, |_| ())?, Self { starts: vec![0], rows: Vec::new() });
        for bounds in all.starts.windows(2) {
            let mut own = &mut all.rows[bounds[0] as usize..bounds[1] as usize];
            if count < own.len() {
                // Most rows lose against the last of the first few, which one comparison shows.
                let bar = own[..count].iter().map(|&row| rank(row)).max();
                let mut contenders = count;
                for index in count..own.len() {
                    own[contenders] = own[index];
                    contenders += usize::from(bar.as_ref().is_some_and(|bar| rank(own[index]) < *bar));
                }
                own = &mut own[..contenders];
            }
            if count < own.len() {
                own = own.select_nth_unstable_by_key(count, |&row| (rank(row), row)).0;
            }
            own.sort_unstable_by_key(|&row| (rank(row), row));
            first.rows.extend_from_slice(own);
            first.starts.push(first.rows.len() as u32);
        }
        Ok(first)
    }

    /// The rows of each key, in the order in which the keys first appear.
    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        self.starts.windows(2).map(|bounds| &self.rows[bounds[0] as usize..bounds[1] as usize])
    }

    /// Groups `(row, key)` pairs by key, and puts each group in the order of `rank`, which is cheapest when the
    /// rows already come that way.
    pub(crate) fn new<R: Ord>(
        pairs: impl Iterator<Item = (u32, u32)> + Clone,
        keys: usize,
        rank: impl Fn(u32) -> R,
    ) -> Self {
        let mut starts = vec![0_u32; keys + 2];
        pairs.clone().for_each(|(_, key)| starts[key as usize + 2] += 1);
        for key in 2..starts.len() {
            starts[key] += starts[key - 1];
        }
        let mut rows = vec![0; starts[keys + 1] as usize];
        pairs.for_each(|(row, key)| {
            let next = &mut starts[key as usize + 1];
            rows[*next as usize] = row;
            *next += 1;
        });
        starts.pop();
        for bounds in starts.windows(2) {
            rows[bounds[0] as usize..bounds[1] as usize].sort_by_key(|&row| rank(row));
        }
        Self { starts, rows }
    }

    /// Where the rows of `key` lie in [`Self::rows`].
    #[inline]
    pub(crate) fn range(&self, key: u32) -> std::ops::Range<usize> {
        self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize
    }

    /// The rows of one key.
    pub(crate) fn of(&self, key: u32) -> &[u32] {
        &self.rows[self.range(key)]
    }

    /// All rows, key by key.
    pub(crate) fn rows(&self) -> &[u32] {
        &self.rows
    }

    /// All rows, key by key.
    pub fn into_rows(self) -> Vec<u32> {
        self.rows
    }
}

/// The `(row, key)` pairs of a list of keys.
pub(crate) fn pairs(keys: &[u32]) -> impl Iterator<Item = (u32, u32)> + Clone {
    keys.iter().enumerate().map(|(row, &key)| (row as u32, key))
}
