//! Samples as they are read: decoded, in runs of one series, and cached for all queries.

use std::sync::{Arc, LazyLock};

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Float64Type, Int64Type, TimestampMillisecondType};
use bifrons_log::{Part, Result, SERIES, TIME};
use itertools::{Itertools, izip};
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use crate::samples::{Sample, VALUE, column};

const CACHE_BYTES: u64 = 768 << 20;

/// The samples of some parts, by series and time, without repeats.
#[derive(Default)]
pub(crate) struct Runs {
    /// One for each run, rising.
    pub keys: Vec<i64>,
    runs: Vec<Run>,
    /// Neighbours that were scraped together share theirs.
    times_ms: Vec<i64>,
    values: ScalarBuffer<f64>,
}

#[derive(Clone, Copy)]
struct Run {
    first_time: u32,
    first_value: u32,
    samples: u32,
}

/// The ids of the first and the last part, which neighbour each other in a hot tail or are the same. Without the
/// last, the runs have only their keys.
type Name = (u64, Option<u64>);

#[derive(Clone)]
struct Bytes;

impl Weighter<Name, Arc<Runs>> for Bytes {
    fn weight(&self, _: &Name, runs: &Arc<Runs>) -> u64 {
        const ENTRY_BYTES: usize = 256;
        let words = runs.keys.capacity() + runs.times_ms.capacity() + runs.values.len();
        (ENTRY_BYTES + 8 * words + size_of::<Run>() * runs.runs.capacity()) as u64
    }
}

static CACHE: LazyLock<Cache<Name, Arc<Runs>, Bytes>> = LazyLock::new(|| {
    // One shard, since a whole hot tail must fit into one.
    let mut options = quick_cache::OptionsBuilder::new();
    options.shards(1).estimated_items_capacity(4096).weight_capacity(CACHE_BYTES);
    let options = options.build().expect("the options are constants that the cache accepts");
    Cache::with_options(options, Bytes, Default::default(), DefaultLifecycle::default())
});

impl Runs {
    /// Of one part, or of neighbours in a hot tail.
    pub fn of(parts: &[Part]) -> Result<Arc<Self>> {
        let (Some(first), Some(last)) = (parts.first(), parts.last()) else { return Ok(Arc::default()) };
        CACHE.get_or_insert_with(&(first.id(), Some(last.id())), || Self::decode(parts).map(Arc::new))
    }

    /// Only the keys, which are much cheaper to read.
    pub fn keys_of(part: &Part) -> Result<Arc<Self>> {
        CACHE.get_or_insert_with(&(part.id(), None), || {
            let keys = column::<Int64Type>(part, SERIES)?.iter().copied().dedup().sorted().dedup().collect();
            Ok(Arc::new(Self { keys, ..Self::default() }))
        })
    }

    /// The same as [`Self::of`], past the cache.
    pub fn decode(parts: &[Part]) -> Result<Self> {
        let mut samples = Vec::new();
        for part in parts {
            let keys = column::<Int64Type>(part, SERIES)?;
            let times_ms = column::<TimestampMillisecondType>(part, TIME)?;
            let values = column::<Float64Type>(part, VALUE)?;
            if parts.len() == 1
                && let Some(runs) = Self::of_sorted(&keys, &times_ms, values.clone())
            {
                return Ok(runs);
            }
            samples.extend(izip!(&keys, &times_ms, &values).map(|(&key, &time_ms, &value)| Sample {
                key,
                time_ms,
                value,
            }));
        }
        samples.sort_by_key(Sample::identity);
        samples.dedup_by_key(|sample| sample.identity());
        let (keys, times_ms): (Vec<_>, Vec<_>) = samples.iter().map(Sample::identity).unzip();
        Ok(Self::of_sorted(&keys, &times_ms, samples.iter().map(|sample| sample.value).collect())
            .unwrap_or_default())
    }

    /// `None` unless the keys rise, and the times within each.
    fn of_sorted(keys: &[i64], times_ms: &[i64], values: ScalarBuffer<f64>) -> Option<Self> {
        let (mut all, mut start) = (Self { values, ..Self::default() }, 0);
        for run in keys.chunk_by(|a, b| a == b) {
            let own_ms = &times_ms[start..start + run.len()];
            if all.keys.last() >= run.first() {
                return None;
            }
            if all.runs.last().is_none_or(|last| all.times_ms[last.first_time as usize..] != *own_ms) {
                own_ms.is_sorted_by(|a, b| a < b).then(|| all.times_ms.extend_from_slice(own_ms))?;
            }
            let first_time = (all.times_ms.len() - run.len()) as u32;
            all.keys.push(run[0]);
            all.runs.push(Run { first_time, first_value: start as u32, samples: run.len() as u32 });
            start += run.len();
        }
        all.times_ms.shrink_to_fit();
        Some(all)
    }

    /// The times and values of one run.
    pub fn get(&self, run: usize) -> (&[i64], &[f64]) {
        let Run { first_time, first_value, samples } = self.runs[run];
        let times_ms = &self.times_ms[first_time as usize..][..samples as usize];
        (times_ms, &self.values[first_value as usize..][..samples as usize])
    }
}
