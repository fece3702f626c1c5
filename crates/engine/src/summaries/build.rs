//! Builds the panes of a summary from the log. Backfill, upkeep and the repair after late events are all the same:
//! some of the narrowest panes are built anew, and then the wider ones that contain them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Field, Schema};
use bifrons_planner::Sketch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{exec_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use futures::{StreamExt, TryStreamExt};

use super::dialect::Dialect;
use super::flow::Flow;
use super::frames::Place;
use super::outline::{Body, Read, Target};
use super::stored::{Commit, PaneId, Stored};
use crate::columns::{Spans, bytes_of, values};
use crate::evaluator::Options;
use crate::exec::with_scope;
use crate::instants::{Grid, Instants, Span};
use crate::node::Scan;
use crate::operators::aggregate::Recipe;
use crate::panes::Panes;
use crate::physical::{self, SESSION, Width};
use crate::plan::{Plan, Schedule};
use crate::scope::{Events, Scope, Streams};
use crate::window::{Sliding, Window};
use crate::{Error, Result};

/// One task reads about this many events, which bounds its memory.
const CHUNK_EVENTS: usize = 1 << 20;

/// What some of an aggregate's events turned out to be like.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The rows that they made.
    pub rows: usize,
    /// The groups of a summary that those fell into.
    pub groups: usize,
    /// The bytes of those groups, if they can be stored.
    pub bytes: Option<usize>,
}

impl Target {
    /// Aggregates the events of `times` to see what they are like, if each row stems from one event. This needs no
    /// runtime.
    pub async fn sample(&self, streams: &Streams, times: Span, options: &Options) -> Result<Option<Sample>> {
        let Some(builder) = Builder::new(self, None, Window::Fixed(times), options).await? else {
            return Ok(None);
        };
        let (mut panes, rows) = builder.fill(streams, times).await?;
        let groups = panes.to_batch()?;
        let bytes = builder.export(&groups).ok().filter(|_| panes.is_portable()).map(|pane| bytes_of(&pane));
        Ok(Some(Sample { rows, groups: groups.num_rows(), bytes }))
    }

    /// How many times as many runs its summary reads within `times` as it does itself.
    pub fn breadth(&self, streams: &Streams, times: Span) -> Result<f64> {
        let Body::Aggregate { input, .. } = &self.body else { return Ok(1.0) };
        let Some(Flow { scan, opened, .. }) = Flow::of(input, &*self.language, None)? else { return Ok(1.0) };
        let count = |source| {
            let Some(source) = self.language.runs(source)? else { return Ok(1.0) };
            let runs = source.open(streams, std::slice::from_ref(&scan.stream), times)?;
            Result::<_>::Ok(runs.count().max(1) as f64)
        };
        Ok(count(&opened)? / count(&scan.source)?)
    }

    /// Brings a summary of this aggregate's own shape up to `streams`, which must be synced. It then covers as much
    /// of `wanted` as has events, and nothing before `oldest_ms`. If another is doing the same, this does nothing.
    pub async fn extend(
        &self,
        stored: &Arc<Stored>,
        streams: &Streams,
        wanted: Span,
        oldest_ms: i64,
        options: &Options,
    ) -> Result<()> {
        let Some(_writing) = stored.writer.as_ref().and_then(|writer| writer.try_lock().ok()) else {
            return Ok(());
        };
        let Some(Read { scan, .. }) = self.reads.first() else { return Ok(()) };
        let Some(stream) = streams.get(&scan.stream) else { return Ok(()) };
        if stored.is_damaged() {
            stored.tidy()?;
        }

        let (grid, position) = (stored.grids[0], stream.next_position());
        let Commit { position: known, covered: before, .. } = stored.index.read().now;
        let Some((first_ms, last_ms)) = stream.time_span().filter(|_| known <= position) else {
            return Ok(());
        };
        let ceiling = |time: i64| grid.after(time.saturating_sub(1));
        let oldest_ms =
            grid.floor(oldest_ms.max(first_ms)).max(stream.horizon_ms().map_or(i64::MIN, ceiling));
        // The pane of the newest event is still filling.
        let wanted = Span::new(
            grid.floor(wanted.since).max(oldest_ms),
            ceiling(wanted.until).min(grid.floor(last_ms)),
        );
        let mut covered = Span::new(before.since.max(oldest_ms), before.until);
        if covered.is_empty() {
            covered = Span::new(wanted.since, wanted.since);
        }
        let changed = stored.changed(scan, streams, covered, known)?;
        let mut chunks = joined(changed.into_iter().map(|start| Span::new(start, grid.after(start))));
        chunks = chunks.into_iter().flat_map(|times| divided(times, grid, scan, streams)).collect();
        let repairs = chunks.len();
        if !wanted.is_empty() {
            chunks.extend(divided(Span::new(covered.until, wanted.until), grid, scan, streams));
            chunks.extend(
                divided(Span::new(wanted.since, covered.since), grid, scan, streams).into_iter().rev(),
            );
        }
        if chunks.is_empty() {
            // Nothing is worth a write, but readers need not look at these positions again.
            let now = &mut stored.index.write().now;
            now.position = if covered == before { position } else { now.position };
            return Ok(());
        }

        let width_ms = grid.step_ms();
        let window = Window::Sliding(Sliding { grid, offset_ms: width_ms, range_ms: width_ms });
        let builder = Builder::new(self, stored.summary().sketch, window, options).await?;
        let Some(builder) = builder.map(Arc::new) else {
            return not_impl_err!("{} has no summary", self.name);
        };
        let build = |times| {
            let (builder, stored, streams) = (Arc::clone(&builder), Arc::clone(stored), streams.clone());
            SpawnedTask::spawn(async move {
                Result::<_>::Ok((times, builder.build(&stored, &streams, times).await?))
            })
        };
        let built = futures::stream::iter(chunks).map(build).buffered(options.cores.get());
        let (mut built, mut done) =
            (built.map(|task| task.map_err(|error| Error::ExecutionJoin(Box::new(error)))?), 0);
        while let Some((times, panes)) = built.try_next().await? {
            done += 1;
            covered = covered.hull(times);
            let panes = panes.into_iter().map(|(start, place)| ((0, start), (place, position))).collect();
            // Until the last repair is in, readers must go on seeing the late events as new.
            let mut commit =
                Commit { position: if done < repairs { known } else { position }, covered, panes };
            builder.add_wider(stored, times, position, &mut commit)?;
            stored.commit(commit)?;
        }
        Ok(stored.tidy()?)
    }
}

/// Spans in order, with neighbours as one.
fn joined(spans: impl Iterator<Item = Span>) -> Vec<Span> {
    let mut all = Vec::<Span>::new();
    for span in spans {
        match all.last_mut() {
            Some(last) if last.until == span.since => last.until = span.until,
            _ => all.push(span),
        }
    }
    all
}

/// `times` in chunks that begin and end on `grid`.
fn divided(times: Span, grid: Grid, scan: &Scan, streams: &Streams) -> Vec<Span> {
    let parts = streams.parts(&scan.stream, scan.cluster.as_deref(), Events::within(times));
    let mut starts: Vec<_> = parts.iter().map(|part| (grid.floor(part.time_span().0), part.rows())).collect();
    starts.sort_unstable();
    let (mut chunks, mut since, mut events) = (Vec::new(), times.since, 0);
    for (start, rows) in starts {
        if events >= CHUNK_EVENTS && start > since {
            chunks.push(Span::new(since, start));
            (since, events) = (start, 0);
        }
        events += rows;
    }
    chunks.extend(Some(Span::new(since, times.until)).filter(|last| !last.is_empty()));
    chunks
}

/// Aggregates events by the keys and states of a target's shape.
struct Builder {
    input: Arc<dyn ExecutionPlan>,
    recipe: Recipe,
    dialect: Arc<dyn Dialect>,
    memory: MemoryReservation,
}

impl Builder {
    async fn new(
        target: &Target,
        sketch: Option<Sketch>,
        window: Window,
        options: &Options,
    ) -> Result<Option<Self>> {
        let (Body::Aggregate { input, .. }, dialect) = (&target.body, target.language.dialect()) else {
            return Ok(None);
        };
        let Some(mut flow) = Flow::of(input, &*target.language, Some(window))? else { return Ok(None) };
        let Some(rows) = flow.relation.take() else { return Ok(None) };
        let (columns, calls) = (target.columns(&flow, &*dialect)?, target.calls(sketch));
        let keys: Vec<_> = columns.keys.into_values().collect();
        let calls: Vec<_> = columns.states.into_values().map(|index| calls[index].clone()).collect();
        let recipe = Recipe::new(&*target.language, rows.0.schema().as_arrow(), &keys, &calls)?;
        let plan =
            Plan::new(Arc::unwrap_or_clone(rows.0), Schedule::default(), Arc::clone(&target.language))?;
        let input = physical::plan(&plan, Width { changing: 1, constant: 1 }).await?;
        Ok(Some(Self {
            input,
            recipe,
            dialect,
            memory: MemoryConsumer::new("summary").register(&options.memory),
        }))
    }

    /// The panes of the events of `times`, and how many rows those made.
    async fn fill(&self, streams: &Streams, times: Span) -> Result<(Panes, usize)> {
        let scope = Scope::new(streams.clone(), Instants::on(Grid::new(1, 0), Span::ALWAYS));
        let scope = Arc::new(Scope { only: Some(Events::within(times)), ..scope });
        let mut batches = reset_plan_states(Arc::clone(&self.input))?
            .execute(0, with_scope(&TaskContext::from(&*SESSION), scope))?;
        let (mut filled, mut rows) = (self.recipe.empty(self.memory.new_empty()), 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            self.recipe.add(&mut filled, futures::stream::iter([Ok(batch)]).boxed(), Span::ALWAYS).await?;
        }
        Ok((filled.panes, rows))
    }

    /// Writes the narrowest panes of `times`, and gives their starts.
    async fn build(&self, stored: &Stored, streams: &Streams, times: Span) -> Result<Vec<(i64, Place)>> {
        let (mut panes, _) = self.fill(streams, times).await?;
        if !panes.is_portable() {
            return not_impl_err!("a state holds a value that cannot be stored");
        }
        let (groups, mut rows) = (panes.to_batch()?, BTreeMap::<_, Vec<u32>>::new());
        for (row, span) in (0..).zip(Spans::of(&groups).iter()) {
            rows.entry(span.since.saturating_sub(stored.grids[0].step_ms())).or_default().push(row);
        }
        let groups = self.export(&groups)?;
        let write = |(start, rows)| {
            Ok((start, stored.write(&take_record_batch(&groups, &UInt32Array::from(rows))?)?))
        };
        rows.into_iter().map(write).collect()
    }

    /// The keys and states of [`Panes::to_batch`], as they are stored.
    fn export(&self, groups: &RecordBatch) -> Result<RecordBatch> {
        let (keys, states) = values(groups.columns()).split_at(self.recipe.keys.len());
        let keys = keys.iter().map(|key| self.dialect.export(key)).collect::<Option<Vec<_>>>();
        let Some(keys) = keys else { return not_impl_err!("a key holds a value that cannot be stored") };
        pane_of([&keys, states].concat(), groups.num_rows())
    }

    /// Adds to `commit` the wider panes that overlap `times` and lie within what it covers.
    fn add_wider(&self, stored: &Stored, times: Span, position: u64, commit: &mut Commit) -> Result<()> {
        for (level, grid) in stored.grids.iter().enumerate().skip(1) {
            let overlapping = Span::new(grid.floor(times.since), grid.after(times.last()));
            let range: std::ops::Range<PaneId> =
                (level - 1, overlapping.since)..(level - 1, overlapping.until);
            let mut narrower: BTreeMap<_, _> =
                stored.index.read().now.panes.range(range.clone()).map(|(id, pane)| (id.1, pane.0)).collect();
            narrower.extend(commit.panes.range(range).map(|(id, pane)| (id.1, pane.0)));
            for start in narrower.keys().map(|&start| grid.floor(start)).collect::<BTreeSet<_>>() {
                let times = Span::new(start, grid.after(start));
                if times.intersect(commit.covered) == times {
                    let pane =
                        self.merged(stored, narrower.range(times.since..times.until).map(|pane| *pane.1))?;
                    commit.panes.insert((level, start), (pane, position));
                }
            }
        }
        Ok(())
    }

    /// Writes some panes as one. Their keys stay as they were exported.
    fn merged(&self, stored: &Stored, places: impl Iterator<Item = Place>) -> Result<Place> {
        let (mut merged, keys) = (None, self.recipe.keys.len());
        for place in places {
            let pane = stored.load(&stored.pane(place))?;
            let merged = merged.get_or_insert_with(|| {
                Panes::new(&pane.schema_ref().fields()[..keys], &self.recipe.functions)
            });
            let (keys, states) = pane.columns().split_at(keys);
            merged.add_states(keys, std::iter::repeat_n(Span::ALWAYS, pane.num_rows()), states)?;
        }
        let groups = merged.ok_or_else(|| exec_datafusion_err!("no panes were merged"))?.to_batch()?;
        stored.write(&pane_of(values(groups.columns()).to_vec(), groups.num_rows())?)
    }
}

fn pane_of(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields: Vec<_> =
        columns.iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}
