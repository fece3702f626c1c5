//! Reading series after series from the streams of one log.
//!
//! Parts are divided by series as well as by time, so a walk holds only those that span the series at hand.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bifrons_log::{Part, Result, StreamView};

use crate::runs::Runs;

/// Parts that are decoded together.
struct Block {
    parts: Vec<Part>,
    keys: (i64, i64),
    times_ms: (i64, i64),
}

impl Block {
    fn new(parts: &[Part]) -> Self {
        let cover = |span: fn(&Part) -> (i64, i64)| {
            parts.iter().map(span).fold((i64::MAX, i64::MIN), |all, own| (all.0.min(own.0), all.1.max(own.1)))
        };
        Self { parts: parts.to_vec(), keys: cover(Part::series_span), times_ms: cover(Part::time_span) }
    }

    fn is_within(&self, times_ms: &RangeInclusive<i64>) -> bool {
        times_ms.contains(&self.times_ms.0) && times_ms.contains(&self.times_ms.1)
    }
}

/// The blocks that may hold samples of the `sorted` keys within `times_ms`.
///
/// A hot tail has many small parts in order of arrival. It is cut as its length is written in binary, so there
/// are few blocks, and the large ones stay the same, and cached, while it grows.
fn blocks(streams: &[Arc<StreamView>], sorted: &[i64], times_ms: &RangeInclusive<i64>) -> Vec<Block> {
    let mut blocks = Vec::new();
    for stream in streams {
        blocks.extend(stream.series_parts(sorted, times_ms.clone()).chunks(1).map(Block::new));
        let mut rest = stream.hot_parts();
        while let Some(parts) = rest.len().checked_ilog2().and_then(|bit| rest.split_off(..1 << bit)) {
            let meets = |part: &Part| {
                part.time_span().0 <= *times_ms.end() && part.time_span().1 >= *times_ms.start()
            };
            blocks.extend(parts.iter().any(meets).then(|| Block::new(parts)));
        }
    }
    blocks
}

/// Which of the `sorted` keys have a sample within `times_ms`.
pub(crate) fn present(
    streams: &[Arc<StreamView>],
    sorted: &[i64],
    times_ms: &RangeInclusive<i64>,
) -> Result<Vec<bool>> {
    let mut is_present = vec![false; sorted.len()];
    let mut blocks = blocks(streams, sorted, times_ms);
    blocks.sort_by_key(|block| !block.is_within(times_ms));
    for block in blocks {
        let first = sorted.partition_point(|&key| key < block.keys.0);
        let within = first..sorted.partition_point(|&key| key <= block.keys.1);
        if !is_present[within.clone()].contains(&false) {
            continue;
        }
        let is_whole = block.is_within(times_ms);
        let runs = match &block.parts[..] {
            [part] if is_whole => Runs::keys_of(part)?,
            parts => Runs::of(parts)?,
        };
        let mut cursor = Cursor::new(runs, &block, is_whole);
        for index in within {
            is_present[index] |=
                cursor.seek(sorted[index]) && (is_whole || !cursor.run(times_ms).0.is_empty());
        }
    }
    Ok(is_present)
}

struct Cursor {
    runs: Arc<Runs>,
    at: usize,
    last_key: i64,
    first_ms: i64,
    /// Whether all of the block's times are wanted.
    is_whole: bool,
}

impl Cursor {
    fn new(runs: Arc<Runs>, block: &Block, is_whole: bool) -> Self {
        Self { runs, at: 0, last_key: block.keys.1, first_ms: block.times_ms.0, is_whole }
    }

    /// Goes on to the run of `key`, and says whether there is one. It is mostly the next.
    fn seek(&mut self, key: i64) -> bool {
        let (rest, mut reach) = (&self.runs.keys[self.at..], 1);
        while rest.get(reach).is_some_and(|&other| other < key) {
            reach *= 2;
        }
        self.at += rest[..reach.min(rest.len())].partition_point(|&other| other < key);
        self.runs.keys.get(self.at) == Some(&key)
    }

    fn run(&self, wanted_ms: &RangeInclusive<i64>) -> (&[i64], &[f64]) {
        let (times_ms, values) = self.runs.get(self.at);
        if self.is_whole {
            return (times_ms, values);
        }
        let end = times_ms.partition_point(|time_ms| time_ms <= wanted_ms.end());
        let start = times_ms[..end].partition_point(|time_ms| time_ms < wanted_ms.start());
        (&times_ms[start..end], &values[start..end])
    }
}

/// Goes through series, fastest in order of key.
pub(crate) struct Walk {
    times_ms: RangeInclusive<i64>,
    /// In order of their least key.
    blocks: Vec<Block>,
    next_block: usize,
    /// In order of time.
    cursors: Vec<Cursor>,
    key: i64,
}

impl Walk {
    pub fn new(streams: &[Arc<StreamView>], sorted: &[i64], times_ms: RangeInclusive<i64>) -> Self {
        let mut blocks = blocks(streams, sorted, &times_ms);
        blocks.sort_by_key(|block| block.keys.0);
        Self { times_ms, blocks, next_block: 0, cursors: Vec::new(), key: i64::MIN }
    }

    /// Appends the samples of one series to `series`.
    pub fn read(&mut self, key: i64, series: &mut Series) -> Result<()> {
        if key < std::mem::replace(&mut self.key, key) {
            (self.next_block, self.cursors) = (0, Vec::new());
        }
        self.cursors.retain(|cursor| cursor.last_key >= key);
        while let Some(block) = self.blocks.get(self.next_block).filter(|block| block.keys.0 <= key) {
            if block.keys.1 >= key {
                let cursor = Cursor::new(Runs::of(&block.parts)?, block, block.is_within(&self.times_ms));
                let place = self.cursors.partition_point(|other| other.first_ms <= cursor.first_ms);
                self.cursors.insert(place, cursor);
            }
            self.next_block += 1;
        }
        for cursor in &mut self.cursors {
            if cursor.seek(key) {
                series.extend(cursor.run(&self.times_ms));
            }
        }
        Ok(())
    }
}

/// The samples of one series, gathered from its runs.
#[derive(Default)]
pub(crate) struct Series {
    times_ms: Vec<i64>,
    values: Vec<f64>,
    is_disordered: bool,
}

impl Series {
    pub fn clear(&mut self) {
        self.times_ms.clear();
        self.values.clear();
    }

    fn extend(&mut self, (times_ms, values): (&[i64], &[f64])) {
        self.is_disordered |= times_ms.first().is_some_and(|first| self.times_ms.last() >= Some(first));
        self.times_ms.extend_from_slice(times_ms);
        self.values.extend_from_slice(values);
    }

    /// The times, which rise, and the values.
    pub fn sorted(&mut self) -> (&[i64], &[f64]) {
        if std::mem::take(&mut self.is_disordered) {
            let mut samples: Vec<_> = self.times_ms.drain(..).zip(self.values.drain(..)).collect();
            samples.sort_by_key(|(time_ms, _)| *time_ms);
            samples.dedup_by_key(|(time_ms, _)| *time_ms);
            (self.times_ms, self.values) = samples.into_iter().unzip();
        }
        (&self.times_ms, &self.values)
    }
}
