//! Compares each row of an aggregate with the rows of its key in earlier periods.
//!
//! A backtest remembers the values of the last periods, so that it computes each instant once. A live query
//! evaluates its input once more for each period, and so keeps nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::Float64Type;

use super::expand::Walk;
use crate::Result;
use crate::columns::{SpanColumns, gather, pick, positions, values};
use crate::exec::{Blocking, Held, Run};
use crate::instants::{Instants, Span};
use crate::keys::KeyTable;
use crate::reach::{Mark, Reach};
use crate::seasons::{Baseline, Season, larger, smaller};

pub(crate) struct Seasonal {
    season: Season,
    reaches: Vec<Reach>,
    /// With how far the streams had got.
    remembered: Mutex<(Vec<Mark>, Arc<Mutex<History>>)>,
}

/// The values of the input at some stretches of instants, by where each begins.
#[derive(Default)]
struct History {
    keys: KeyTable,
    stretches: BTreeMap<i64, Arc<Stretch>>,
}

/// A cell for each row and instant within `span`, in the order of the instants.
struct Stretch {
    span: Span,
    /// The instants that have cells, each with where its cells begin. The last entry ends them.
    instants: Vec<(i64, usize)>,
    keys: Vec<u32>,
    values: Vec<f64>,
}

impl Stretch {
    fn cells(&self, index: usize) -> std::ops::Range<usize> {
        self.instants[index].1..self.instants[index + 1].1
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The stretch that has an instant.
fn covering(stretches: &BTreeMap<i64, Arc<Stretch>>, time: i64) -> Option<&Stretch> {
    let (_, stretch) = stretches.range(..=time).next_back()?;
    stretch.span.contains(time).then_some(stretch)
}

impl Blocking for Seasonal {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let (history, instants, periods) = (self.history(run), &run.scope.instants, self.season.periods);
        let own = run.collect(0).await?;
        let (stretch, rows) = self.remember(&history, &own, instants)?;
        let (clock, all) = (self.season.clock(), instants.within(Span::ALWAYS));
        let times = &stretch.instants[..stretch.instants.len() - 1];
        let earlier = |&(time, _): &(i64, usize)| {
            let (clock, all) = (&clock, &all);
            (1..=periods).map(move |back| all.before(clock(time, back)?.saturating_add(1)))
        };
        let earlier: Vec<_> = times.iter().flat_map(earlier).collect();

        let mut known = lock(&history).stretches.clone();
        for back in 0..periods {
            let wanted: Vec<_> = earlier.iter().skip(back).step_by(periods).flatten().copied().collect();
            let last = wanted.iter().copied().max().unwrap_or_default();
            for time in wanted {
                if covering(&known, time).is_none() {
                    let next = known.range(time..).next().map_or(i64::MAX, |(&since, _)| since);
                    let missing = instants.within(Span::new(time, next.min(last + 1)));
                    let rows = run.again(run.scope.at(missing.clone()))?.collect(0).await?;
                    known.insert(time, self.remember(&history, &rows, &missing)?.0);
                }
            }
        }
        let keys = {
            let mut history = lock(&history);
            let oldest = clock(instants.span().since, periods + 1).unwrap_or(i64::MIN);
            history.stretches.retain(|_, stretch| stretch.span.until > oldest);
            history.keys.len()
        };

        let mut columns = gather(values(own.rows.columns()), &rows.into())?;
        columns.extend(self.statistics(&stretch, &earlier, &known, keys));
        let mut spans = SpanColumns::with_capacity(stretch.keys.len());
        for (index, &(time, _)) in times.iter().enumerate() {
            spans.push_repeated(Span::new(time, instants.next_point(time)), stretch.cells(index).len());
        }
        run.hold(spans.with_values(&run.schema, columns)?)
    }
}

impl Seasonal {
    pub(crate) fn new(season: Season, reaches: Vec<Reach>) -> Self {
        Self { season, reaches, remembered: Mutex::default() }
    }

    fn history(&self, run: &Run) -> Arc<Mutex<History>> {
        if run.scope.live {
            return Arc::default();
        }
        let marks: Vec<_> =
            self.reaches.iter().map(|reach| Mark::of(&run.scope.streams, &reach.stream)).collect();
        let mut remembered = lock(&self.remembered);
        if remembered.0 != marks {
            *remembered = (marks, Arc::default());
        }
        Arc::clone(&remembered.1)
    }

    /// Adds the input's rows at `instants` to the history. Also gives the row of each cell.
    fn remember(
        &self,
        history: &Mutex<History>,
        held: &Arc<Held>,
        instants: &Instants,
    ) -> Result<(Arc<Stretch>, Vec<u32>)> {
        let batch: &RecordBatch = &held.rows;
        let keys = pick(batch, &positions(batch.schema_ref(), &self.season.keys)?);
        let keys = lock(history).keys.intern(&keys, batch.num_rows())?;
        let values =
            batch.column(batch.schema_ref().index_of(&self.season.value)?).as_primitive::<Float64Type>();
        let values: Vec<_> = values.iter().map(|value| value.unwrap_or(f64::NAN)).collect();
        let (mut walk, mut rows, mut times) =
            (Walk::new(Arc::clone(held), instants.clone()), Vec::new(), Vec::new());
        while let Some((time, present)) = walk.next_instant() {
            times.push((time, rows.len()));
            rows.extend_from_slice(present);
        }
        times.push((i64::MAX, rows.len()));
        let stretch = Arc::new(Stretch {
            span: instants.span(),
            instants: times,
            keys: rows.iter().map(|&row| keys[row as usize]).collect(),
            values: rows.iter().map(|&row| values[row as usize]).collect(),
        });
        lock(history).stretches.insert(stretch.span.since, Arc::clone(&stretch));
        Ok((stretch, rows))
    }

    /// The output columns for the cells of `own`. `earlier` has, for each of its instants, those of all periods.
    fn statistics(
        &self,
        own: &Stretch,
        earlier: &[Option<i64>],
        known: &BTreeMap<i64, Arc<Stretch>>,
        keys: usize,
    ) -> Vec<ArrayRef> {
        let Season { periods, ref outputs, .. } = self.season;
        let mut columns = vec![Vec::with_capacity(own.keys.len()); outputs.len()];
        // For each key its latest cell so far, and for each cell of an instant the values found, in order.
        let (mut cell_of, mut found, mut counts) = (vec![usize::MAX; keys], Vec::new(), Vec::new());
        for (index, earlier) in earlier.chunks(periods).enumerate() {
            let cells = own.cells(index);
            cells.clone().for_each(|cell| cell_of[own.keys[cell] as usize] = cell);
            found.resize(cells.len() * periods, 0.0);
            counts.clear();
            counts.resize(cells.len(), 0);
            for &time in earlier.iter().flatten() {
                let Some(stretch) = covering(known, time) else { continue };
                let Ok(index) = stretch.instants.binary_search_by_key(&time, |(time, _)| *time) else {
                    continue;
                };
                for (&key, &value) in
                    stretch.keys[stretch.cells(index)].iter().zip(&stretch.values[stretch.cells(index)])
                {
                    let place = cell_of[key as usize].wrapping_sub(cells.start);
                    if let Some(count) = counts.get_mut(place).filter(|_| value.is_finite()) {
                        *count += 1;
                        insert_sorted(&mut found[place * periods..][..*count], value);
                    }
                }
            }
            for ((cell, found), &count) in cells.zip(found.chunks(periods)).zip(&counts) {
                let baseline = Baseline::of(&found[..count], periods);
                for (column, (_, statistic)) in columns.iter_mut().zip(outputs) {
                    column.push(statistic.of(own.values[cell], baseline));
                }
            }
        }
        let array = |values: Vec<f64>| {
            let known = BooleanBuffer::collect_bool(values.len(), |cell| !values[cell].is_nan());
            Arc::new(Float64Array::new(values.into(), Some(NullBuffer::new(known)))) as ArrayRef
        };
        columns.into_iter().map(array).collect()
    }
}

/// Puts `value` among the sorted values before the last place, without a branch to mispredict.
#[inline]
fn insert_sorted(places: &mut [f64], mut value: f64) {
    if let Some((last, sorted)) = places.split_last_mut() {
        for place in sorted {
            (*place, value) = (smaller(*place, value), larger(*place, value));
        }
        *last = value;
    }
}
