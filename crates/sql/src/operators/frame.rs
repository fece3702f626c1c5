//! Which rows of its partition a window function takes in.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// From one row to another, both included, counted from the current row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub(crate) start: Bound,
    pub(crate) end: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Bound {
    /// The partition's own.
    Unbounded,
    /// So many rows later.
    Rows(i64),
    /// So much further in the one key of the order. Times count in milliseconds.
    Range(f64),
    /// That of the rows which are equal in the order.
    Peers,
}

/// Rows that are arranged by partition, and in order within each.
pub(crate) struct Arranged {
    pub(crate) partitions: Vec<Range<usize>>,
    /// For each row, those of its partition that are equal to it in the order.
    pub(crate) peers: Vec<Range<usize>>,
    /// The first key of the order as a number that never falls within a partition, if a frame needs that.
    pub(crate) ranks: Vec<f64>,
}

impl Arranged {
    /// Each row with its partition.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (usize, &Range<usize>)> {
        self.partitions.iter().flat_map(|partition| partition.clone().map(move |row| (row, partition)))
    }

    /// The frame of each row. Neither end of one precedes that of the one before.
    pub(crate) fn frames(&self, frame: Frame) -> impl Iterator<Item = Range<usize>> {
        let (mut start, mut end) = (0, 0);
        self.rows().map(move |(row, partition)| {
            let by_rows =
                |rows: i64| row.saturating_add_signed(rows as isize).clamp(partition.start, partition.end);
            let passing = |from: usize, is_passed: &dyn Fn(&f64) -> bool| {
                let from = from.max(partition.start);
                from + self.ranks[from..partition.end].iter().take_while(|rank| is_passed(rank)).count()
            };
            start = match frame.start {
                Bound::Unbounded => partition.start,
                Bound::Rows(rows) => by_rows(rows),
                Bound::Range(distance) => passing(start, &|&rank| rank < self.ranks[row] + distance),
                Bound::Peers => self.peers[row].start,
            };
            end = match frame.end {
                Bound::Unbounded => partition.end,
                Bound::Rows(rows) => by_rows(rows.saturating_add(1)),
                Bound::Range(distance) => passing(end, &|&rank| rank <= self.ranks[row] + distance),
                Bound::Peers => self.peers[row].end,
            };
            start..end
        })
    }
}
