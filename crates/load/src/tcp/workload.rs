//! The two streams: their columns, the ranges of their values, and the making of their records.

use std::{io::Write, num::NonZeroUsize, path::Path, thread};

use itertools::Itertools;

use super::table::{self, Row};
use crate::{Payloads, Result};

/// Every run and rank sends the same values unless it is given another seed.
pub const DEFAULT_SEED: u64 = 1_531_445_423;
/// Each block of records has a seed of its own, so the values do not depend on the number of threads.
const BLOCK_RECORDS: u64 = 16_384;

/// One of the two streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// `ad_id,user_id,cost,event_time`
    Ads,
    /// `purchase_id,user_id,ad_id,value,event_time`
    Checkouts,
}

impl Stream {
    /// `ads` or `checkouts`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ads => "ads",
            Self::Checkouts => "checkouts",
        }
    }

    /// The columns before `event_time` on the wire: some integer ids, then one amount.
    pub fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Ads => &["ad_id", "user_id", "cost"],
            Self::Checkouts => &["purchase_id", "user_id", "ad_id", "value"],
        }
    }

    /// The columns in the order of a config file, with their default ranges.
    fn defaults(self) -> &'static [(&'static str, i64, i64)] {
        match self {
            Self::Ads => &[("ad_id", 1, 1000), ("user_id", 0, 100), ("cost", 10, 100)],
            Self::Checkouts => {
                &[("purchase_id", 0, 10_000), ("ad_id", 0, 1000), ("user_id", 0, 100), ("value", 10, 100)]
            }
        }
    }
}

/// The least and the greatest value of each of a stream's columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranges {
    stream: Stream,
    /// In the order of the wire.
    bounds: Vec<(i64, i64)>,
}

impl Ranges {
    /// The built-in ranges.
    pub fn default_for(stream: Stream) -> Self {
        Self::new(stream, stream.defaults().to_vec())
    }

    fn new(stream: Stream, mut named: Vec<(&str, i64, i64)>) -> Self {
        named.sort_by_key(|(name, ..)| stream.columns().iter().position(|column| column == name));
        Self { stream, bounds: named.into_iter().map(|(_, min, max)| (min, max)).collect() }
    }

    /// Reads a config file: a header, which may be left out, and one row of `min,max` pairs by position.
    pub fn read(stream: Stream, path: &Path) -> Result<Self> {
        let columns = stream.defaults().iter().map(|(name, ..)| *name);
        let header: Vec<_> = columns
            .clone()
            .flat_map(|name| ["first", "second"].map(|end| format!("{name}_range_{end}")))
            .collect();
        let expected =
            format!("{} numbers: min,max for each of {}", header.len(), columns.clone().join(", "));

        let text = table::read(path)?;
        let mut values: Option<Row> = None;
        // Columns that a header names after the ranges are ignored.
        let mut width_max = header.len();
        for row in table::rows(path, &text) {
            let row = row?;
            if values.is_some() {
                return Err(row.error("a config file has one row of ranges, after its header"));
            } else if !row.is_header() {
                values = Some(row);
            } else if row.names().starts_with(&header) {
                width_max = row.fields.len();
            } else if header.iter().all(|name| row.names().contains(name)) {
                return Err(
                    row.error(format!("ranges are read by position; the order is {}", header.join(",")))
                );
            }
        }
        let row = values.ok_or_else(|| table::file_error(path, format!("there is no row of {expected}")))?;
        if !(header.len()..=width_max).contains(&row.fields.len()) {
            return Err(row.error(format!("found {} fields, but expected {expected}", row.fields.len())));
        }
        let range = |(position, name): (usize, &'static str)| {
            let (min, max) = (row.bound(2 * position, name)?, row.bound(2 * position + 1, name)?);
            if min > max {
                return Err(row.error(format!("the minimum of {name}, {min}, is above its maximum, {max}")));
            }
            Ok((name, min, max))
        };
        Ok(Self::new(stream, columns.enumerate().map(range).collect::<Result<_>>()?))
    }

    /// Makes `count` records on `threads` threads. Ids include both bounds; amounts exclude the upper one.
    pub fn generate(&self, count: u64, seed: u64, threads: NonZeroUsize) -> Payloads {
        let mut seeds = fastrand::Rng::with_seed(seed.wrapping_add(self.stream as u64));
        let blocks: Vec<_> = (0..count.div_ceil(BLOCK_RECORDS))
            .map(|block| (seeds.u64(..), BLOCK_RECORDS.min(count - block * BLOCK_RECORDS)))
            .collect();
        thread::scope(|scope| {
            let shares = blocks.chunks(blocks.len().div_ceil(threads.get()).max(1));
            let makers: Vec<_> = shares.map(|share| scope.spawn(|| self.generate_blocks(share))).collect();
            let joined = makers.into_iter().map(crate::join).reduce(|mut all, part| {
                all.append(&part);
                all
            });
            joined.unwrap_or_default()
        })
    }

    fn generate_blocks(&self, blocks: &[(u64, u64)]) -> Payloads {
        let (mut payloads, mut line, mut digits) = (Payloads::default(), Vec::new(), itoa::Buffer::new());
        let (&(min, max), ids) = self.bounds.split_last().expect("every stream has an amount");
        let (min, max) = (min as f64, max as f64);
        for &(seed, records) in blocks {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..records {
                line.clear();
                for &(min, max) in ids {
                    line.extend_from_slice(digits.format(random.i64(min..=max)).as_bytes());
                    line.push(b',');
                }
                // Rounding can reach the upper bound.
                let amount = (min + random.f64() * (max - min)).min(max.next_down()).max(min);
                write!(line, "{amount},").expect("writing to memory succeeds");
                payloads.push(&line, b"\n");
            }
        }
        payloads
    }
}
