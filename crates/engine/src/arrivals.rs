//! Evaluation by position in the log: the rows whose last input has just been stored.
//!
//! The new rows of a filter, a projection or a union are those of its new input. The new rows of a join are the
//! new left rows with all right rows, and the old left rows with the new right ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::Result;
use crate::instants::Span;
use crate::part::{PartReader, RECENT};
use crate::reach::Reach;
use crate::scope::{Events, Streams};
use crate::window::Window;

/// For each stream, the positions of its new events. Those beyond do not exist yet.
pub type Positions = BTreeMap<String, Range<u64>>;

/// Which events a part of the plan is to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Age {
    Old,
    New,
    Any,
}

#[derive(Clone)]
pub(crate) struct Arrivals {
    pub(crate) positions: Arc<Positions>,
    pub(crate) age: Age,
    /// What the two sides of the join below are to read, if that differs.
    pub(crate) sides: Option<[Age; 2]>,
}

impl Arrivals {
    /// The positions to read in a stream.
    pub(crate) fn of(&self, stream: &str) -> Range<u64> {
        let new = self.positions.get(stream).cloned().unwrap_or(u64::MAX..u64::MAX);
        match self.age {
            Age::Old => 0..new.start,
            Age::New => new,
            Age::Any => 0..new.end,
        }
    }
}

/// The instants that new events can have a part in, in order and apart. One stray time does not stretch them
/// over all the history in between.
pub(crate) fn affected(reaches: &[Reach], positions: &Positions, streams: &Streams) -> Result<Vec<Span>> {
    /// Events within one such stretch of time are taken together.
    const BUCKET_BITS: u32 = 16;
    let mut spans = Vec::new();
    for reach in reaches {
        let (Window::Sliding(window), Some(new)) = (reach.window, positions.get(&reach.stream)) else {
            continue;
        };
        let events = Events { times: Span::ALWAYS, from_position: new.start };
        let parts = streams.parts(&reach.stream, reach.cluster.as_deref(), events);
        let mut buckets = HashMap::<i64, (i64, i64)>::new();
        for part in parts.into_iter().filter(|part| part.position_span().0 < new.end) {
            let part = PartReader::new(part, Some(&RECENT));
            let (times, mut rows) = (part.times()?, part.select(events)?);
            part.keep_before(new.end, &mut rows)?;
            let mut note = |run: &[i64]| {
                let (first, last) = buckets.entry(run[0] >> BUCKET_BITS).or_insert((run[0], run[0]));
                run.iter().for_each(|&time| (*first, *last) = (time.min(*first), time.max(*last)));
            };
            rows.values_of(&times).chunk_by(|a, b| a >> BUCKET_BITS == b >> BUCKET_BITS).for_each(&mut note);
        }
        let holds = |(first, last)| Span::new(window.holds(first).since, window.holds(last).until);
        spans.extend(buckets.into_values().map(holds));
    }
    spans.sort_unstable();
    spans.dedup_by(|later, earlier| {
        let is_near = later.since <= earlier.until.saturating_add(1 << BUCKET_BITS);
        if is_near {
            earlier.until = earlier.until.max(later.until);
        }
        is_near
    });
    Ok(spans)
}
