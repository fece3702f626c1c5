//! Operators that run their input over all of its history, a slice at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;

use crate::Result;
use crate::columns::{Chosen, SpanColumns, Spans, concatenate, pick, values};
use crate::exec::{Batches, Blocking, Held, Operator, Run};
use crate::groups::Groups;
use crate::instants::{Grid, Instants, Span};
use crate::ordered::{in_order, run_ahead};
use crate::plan::extent;
use crate::reach::{Reach, Stamp};
use crate::scope::Scope;
use crate::slices::Slices;
use crate::timing::Depth;
use crate::window::{Sliding, Window};

/// What an input reads, and which windows decide its first and last instant.
pub(crate) struct History {
    pub(crate) reaches: Vec<Reach>,
    pub(crate) drivers: Vec<(String, Sliding)>,
}

impl History {
    /// `scope` at those of its instants at which the input can have rows, in slices.
    fn slices(&self, scope: Scope) -> Result<impl Iterator<Item = Scope> + Send + use<>> {
        let span = extent(&self.drivers, &scope.streams)?.unwrap_or(Span::NEVER).intersect(scope.span());
        let mut slices = Slices::new(&self.reaches, &scope.instants, vec![span], &scope.streams, 1);
        slices.skip_learning();
        let scope = Scope { recalled: Arc::clone(&slices.recalled), ..scope };
        Ok(slices.map(move |slice| scope.at(slice.instants)))
    }
}

pub(crate) struct Whole {
    pub(crate) history: History,
    pub(crate) grid: Grid,
    pub(crate) bounds: Span,
    pub(crate) cores: usize,
}

impl Operator for Whole {
    type Shared = ();

    async fn prepare(&self, _: &Run) -> Result<Arc<()>> {
        Ok(Arc::new(()))
    }

    fn stream(self: Arc<Self>, _: Arc<()>, run: Run, _: usize) -> Result<Batches> {
        let bounds = run.scope.only.map_or(self.bounds, |only| only.times.intersect(self.bounds));
        let slices =
            self.history.slices(Scope::new(run.scope.streams.clone(), Instants::on(self.grid, bounds)))?;
        let at_once = if self.history.reaches.iter().any(|reach| reach.recalls) { 1 } else { self.cores + 1 };
        let schema = Arc::clone(&run.schema);
        let start = move |slice| {
            let input = run.again(slice).and_then(|run| run.inputs(0));
            std::future::ready(input.map(|partitions| run_ahead(in_order(partitions))))
        };
        let always = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            SpanColumns::repeat(Span::ALWAYS, batch.num_rows())
                .with_values(&schema, values(batch.columns()).to_vec())
        };
        Ok(futures::stream::iter(slices).map(start).buffered(at_once).try_flatten().map(always).boxed())
    }
}

pub(crate) struct Recall {
    pub(crate) history: History,
    pub(crate) keys: Vec<usize>,
    pub(crate) depth: Depth,
    /// In order of time. The gaps between them grow with their age, so a late event costs about its lateness.
    pub(crate) memories: Mutex<Vec<Memory>>,
}

/// The rows that are recalled at one time.
pub(crate) struct Memory {
    time: i64,
    held: Arc<Held>,
    stamp: Stamp,
}

impl Blocking for Recall {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let (scope, mut memories) = (&run.scope, self.memories.lock().await);
        let Span { since, until } = scope.span();
        memories.retain_mut(|memory| memory.stamp.renew(&scope.streams));
        let (from, mut recalled) = match memories.iter().rfind(|memory| memory.time <= since) {
            Some(memory) => (memory.time, Arc::clone(&memory.held)),
            None => (i64::MIN, run.hold(RecordBatch::new_empty(Arc::clone(&run.schema)))?),
        };
        for slice in self.history.slices(scope.within(Span::new(from, since)))? {
            let rows = run.again(slice.clone())?.collect(0).await?;
            recalled = run.hold(self.latest(&joined(&recalled, &rows)?, &slice)?)?;
        }
        let rows = run.hold(joined(&recalled, &*run.collect(0).await?)?)?;
        // What is known of an open instant is not all there will be.
        match scope.closed_through {
            None => self.keep(&mut memories, run, until, run.hold(self.latest(&rows.rows, scope)?)?),
            Some(closed) if since <= scope.instants.next_point(closed) => {
                self.keep(&mut memories, run, since, recalled)
            }
            Some(_) => {}
        }
        Ok(rows)
    }
}

fn joined(earlier: &Held, later: &Held) -> Result<RecordBatch> {
    concatenate(earlier.rows.schema_ref(), &[earlier.rows.clone(), later.rows.clone()])
}

impl Recall {
    const MEMORIES_MAX: usize = 6;

    /// Those of `rows` that are recalled at the end of `scope`, which is after all of them.
    fn latest(&self, rows: &RecordBatch, scope: &Scope) -> Result<RecordBatch> {
        let (spans, mut chosen, time) = (Spans::of(rows), Chosen::default(), scope.span().until);
        let instant = |row: u32| spans.get(row as usize).since;
        let groups = Groups::by(&pick(rows, &self.keys), rows.num_rows(), instant)?;
        for own in groups.iter() {
            let count = match self.depth {
                Depth::Rows(count) => {
                    let oldest = own.get(own.len().saturating_sub(count)).map(|&row| instant(row));
                    own.iter().rev().take_while(|&&row| Some(instant(row)) >= oldest).count()
                }
                Depth::Gap(gap_ms) => {
                    // A session that ends at `time` has yet to be given.
                    let mut next = time.saturating_sub(1);
                    let is_near = |&&row: &&u32| {
                        std::mem::replace(&mut next, instant(row)) < instant(row).saturating_add(gap_ms)
                    };
                    own.iter().rev().take_while(is_near).count()
                }
            };
            own[own.len() - count..].iter().for_each(|&row| chosen.push(row, spans.get(row as usize)));
        }
        scope.recalled.fetch_max(chosen.len(), Relaxed);
        chosen.taken_from(rows.schema_ref(), values(rows.columns()))
    }

    fn keep(&self, memories: &mut Vec<Memory>, run: &Run, time: i64, held: Arc<Held>) {
        let Err(place) = memories.binary_search_by_key(&time, |memory| memory.time) else { return };
        let before = |reach: &Reach| {
            let times = reach.window.reads(Span::new(i64::MIN, time));
            let times = if reach.window.is_fixed() { times } else { Span::new(i64::MIN, times.until) };
            Reach { window: Window::Fixed(times), ..reach.clone() }
        };
        let reaches: Vec<_> = self.history.reaches.iter().map(before).collect();
        memories.insert(place, Memory { time, held, stamp: Stamp::new(&reaches, &run.scope.streams) });
        if memories.len() > Self::MEMORIES_MAX {
            let newest = memories[memories.len() - 1].time;
            let age = |index: usize| newest.abs_diff(memories[index].time) as f64 + 1.0;
            let widened = |index: &usize| age(index - 1) / age(index + 1);
            let least_missed = (1..memories.len() - 1).min_by(|a, b| widened(a).total_cmp(&widened(b)));
            memories.remove(least_missed.unwrap_or(0));
        }
    }
}
