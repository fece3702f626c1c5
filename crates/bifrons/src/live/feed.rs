//! What is known of one stream beside its events: its settings, its watermark and the queries that wait on it.
//!
//! An append holds the lock from before its commit until the watermark has moved. So a query that reads the
//! watermark first and takes its snapshot afterwards has every event that moved it.

use std::sync::Arc;

use bifrons_log::{Commit, Log, PartFilter, Snapshot, StreamView, SyncHold, TIME};
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::clock::Now;
use super::runner::Run;
use super::stored::times;
use super::watermark::{Reading, Watermark};
use crate::error::Result;
use crate::records::{self, SETTINGS, WATERMARK};
use crate::streams::StreamSettings;

/// An event that is further ahead of the clock moves no watermark.
const AHEAD_MS_MAX: i64 = 60_000;

/// The latest event time that is not in the future.
pub(super) fn present_ms(now: Now) -> i64 {
    now.wall_ms.saturating_add(AHEAD_MS_MAX)
}

pub(super) struct Feed {
    name: String,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub settings: StreamSettings,
    pub tally: Tally,
    /// The log's count of failed syncs when the above was restored; `None` until then.
    rollbacks: Option<u64>,
    waiters: HashMap<u64, Waiter>,
}

/// What a stream's events add up to. It is stored with each append.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub watermark: Watermark,
    pub future_events: u64,
    #[serde(default)]
    pub late_events: u64,
    /// The time of the first append since a load last moved the stream on.
    #[serde(default)]
    pub live_since_ms: Option<i64>,
    /// The position up to which events are accounted for. Those beyond it came by a load.
    pub position: u64,
}

struct Waiter {
    run: Arc<Run>,
    interest: Option<Interest>,
    /// The earliest event time that has arrived since the query looked.
    earliest_ms: i64,
    /// How many events have.
    events: u64,
}

/// What is worth waking a query for. A thousand queries that woke for each append would do little else.
#[derive(Clone, Copy)]
pub(super) struct Interest {
    pub events_before_ms: i64,
    pub watermark_ms: Option<i64>,
    /// So many events, whatever their times.
    pub events: Option<u64>,
}

impl Interest {
    /// In each event.
    pub const EVENTS: Self = Self { events_before_ms: i64::MAX, watermark_ms: None, events: None };
}

impl Waiter {
    /// Whether to wake the query, which then has to state its interest anew.
    fn take_if_due(&mut self, watermark_ms: Option<i64>) -> bool {
        let is_due = |interest: &mut Interest| {
            self.earliest_ms < interest.events_before_ms
                || interest.watermark_ms.is_some() && watermark_ms >= interest.watermark_ms
        };
        self.interest.take_if(is_due).is_some()
    }
}

/// A locked feed that is up to date with `snapshot`, which may be unsynced.
pub(super) struct Current<'a> {
    name: &'a str,
    pub state: MutexGuard<'a, State>,
    pub snapshot: Snapshot,
    pub reading: Reading,
    rollbacks: u64,
}

impl Feed {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), state: Mutex::default() }
    }

    pub fn lock(&self, log: &Log, now: Now) -> Result<Current<'_>> {
        let mut state = self.state.lock();
        let (rollbacks, snapshot) = (log.health().rollbacks, log.snapshot_unsynced());
        if state.rollbacks != Some(rollbacks) {
            state.settings = records::get(&snapshot, SETTINGS, &self.name)?.unwrap_or_default();
            state.tally = records::get(&snapshot, WATERMARK, &self.name)?.unwrap_or_default();
            state.tally.watermark.resume(now.steady_ms);
            state.rollbacks = Some(rollbacks);
            state.wake_all();
        }
        if let Some(stream) = snapshot.stream(&self.name)
            && stream.next_position() > state.tally.position
        {
            if let Some(newest_ms) = newest_through(stream, present_ms(now))? {
                if Some(newest_ms) > state.tally.watermark.newest_ms() {
                    state.tally.live_since_ms = None;
                }
                state.tally.watermark.load(newest_ms, now.steady_ms);
            }
            state.tally.position = stream.next_position();
            state.wake_all();
        }
        let State { tally, settings, .. } = &mut *state;
        let reading = tally.watermark.read(settings, now.steady_ms);
        Ok(Current { name: &self.name, state, snapshot, reading, rollbacks })
    }

    /// Runs `delete` while no append is under way, and forgets what was known of the stream.
    pub fn reset<T>(&self, delete: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        state.rollbacks = None;
        delete()
    }

    /// Stops telling a query about the stream.
    pub fn leave(&self, run: &Run) {
        self.state.lock().waiters.remove(&run.number);
    }
}

impl State {
    pub fn wake_all(&self) {
        self.waiters.values().for_each(|waiter| waiter.run.wake(None));
    }
}

impl Current<'_> {
    /// A commit that a failed sync since [`Feed::lock`] makes void.
    pub fn commit(&self) -> Commit {
        Commit::new().built_on(self.rollbacks)
    }

    /// Makes `commit` such a one, and has it store `tally`.
    pub fn commit_with(&self, tally: &Tally, commit: Commit) -> Commit {
        let stored = Tally { watermark: tally.watermark.stored(), ..*tally };
        commit.built_on(self.rollbacks).put(records::key(WATERMARK, self.name), records::encode(&stored))
    }

    /// Notes that a query is about to see all events so far.
    pub fn look(&mut self, run: &Arc<Run>) {
        let waiter = Waiter { run: Arc::clone(run), interest: None, earliest_ms: i64::MAX, events: 0 };
        self.state.waiters.insert(run.number, waiter);
    }

    /// Wakes a query for what it is interested in, also if that has happened since it looked.
    pub fn watch(&mut self, run: &Run, interest: Interest) {
        if let Some(waiter) = self.state.waiters.get_mut(&run.number) {
            waiter.interest = Some(interest);
            if waiter.take_if_due(self.reading.watermark_ms) {
                run.wake(None);
            }
        }
    }

    /// Tells the queries of an append. Those that wake share `hold`, so that their results join its sync.
    pub fn announce(
        &mut self,
        events: u64,
        earliest_ms: i64,
        watermark_ms: Option<i64>,
        hold: Option<SyncHold>,
    ) {
        let hold = hold.map(Arc::new);
        for waiter in self.state.waiters.values_mut() {
            waiter.earliest_ms = waiter.earliest_ms.min(earliest_ms);
            if waiter.take_if_due(watermark_ms) {
                waiter.run.wake(hold.clone());
            }
            waiter.events += events;
            if waiter.interest.take_if(|it| it.events.is_some_and(|enough| waiter.events >= enough)).is_some()
            {
                waiter.run.wake(None);
            }
        }
    }
}

/// The newest event time that is not after `last_ms`.
pub(super) fn newest_through(stream: &StreamView, last_ms: i64) -> Result<Option<i64>> {
    let newest_ms = stream.time_span().map(|(_, newest_ms)| newest_ms);
    if newest_ms <= Some(last_ms) {
        return Ok(newest_ms);
    }
    let mut newest_ms = None;
    for part in stream.parts(&PartFilter { time: i64::MIN..=last_ms, ..PartFilter::default() }) {
        newest_ms = newest_ms.max(match part.time_span() {
            (_, own_ms) if own_ms <= last_ms => Some(own_ms),
            _ => times(&part.read(TIME)?).iter().copied().filter(|&time| time <= last_ms).max(),
        });
    }
    Ok(newest_ms)
}
