//! Queries that show only the rows which have entered or left, across a change of constant data.
//!
//! A plan finds what has entered or left by evaluating the instant before as well, over the same snapshot. After
//! a static graph or a fixed window has changed, that is not what the instant before has held. So the first
//! instant after a change is a *seam*: its whole rows are compared with those of the instant before over the
//! snapshot of that time.

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use bifrons_engine::{Change, Events, Instants, Plan, Span, Streams};
use hashbrown::HashSet;

use super::rows::{Rows, too_large};
use super::{historical, late};
use crate::error::Result;
use crate::query::Prepared;

/// An instant, with the snapshot over which it was evaluated.
#[derive(Clone)]
pub(super) struct Evaluated {
    instant_ms: i64,
    streams: Streams,
}

#[derive(Clone, Default)]
pub(super) struct Seams {
    latest: Option<Evaluated>,
    /// The latest seam and the instant before it, which its revisions need too.
    seam: Option<(i64, Evaluated)>,
}

impl Seams {
    /// The latest seam, if it is within `span`, and the instant before it.
    pub fn within(&self, span: Span) -> Option<(i64, Evaluated)> {
        self.seam.clone().filter(|(seam_ms, _)| span.contains(*seam_ms))
    }

    /// Notes that `instants`, which are new, are about to be evaluated over `streams`.
    pub fn approach(&mut self, plan: &Plan, instants: &Instants, streams: &Streams) -> Result<()> {
        if let Some((first_ms, latest)) = instants.first().zip(self.latest.as_ref())
            && instants.next_point(latest.instant_ms) == first_ms
            && has_changed(plan, &latest.streams, streams)?
        {
            self.seam = Some((first_ms, latest.clone()));
        }
        Ok(())
    }

    /// Notes the newest instant that has been evaluated.
    pub fn leave(&mut self, query: &Prepared, plan: &Plan, instant_ms: i64, streams: &Streams) {
        let has_constants = plan.reaches().iter().any(|reach| reach.window.is_fixed());
        if has_constants && query.front.change().is_some() {
            self.latest = Some(Evaluated { instant_ms, streams: streams.clone() });
        }
    }
}

fn has_changed(plan: &Plan, before: &Streams, now: &Streams) -> Result<bool> {
    for reach in plan.reaches().iter().filter(|reach| reach.window.is_fixed()) {
        let [old, new] = [before, now].map(|streams| streams.get(&reach.stream));
        if old.map(|stream| stream.id()) != new.map(|stream| stream.id()) {
            return Ok(true);
        }
        let from_position = old.map_or(0, |stream| stream.next_position());
        let added = Events { times: reach.window.reads(Span::ALWAYS), from_position };
        for part in now.parts(&reach.stream, reach.cluster.as_deref(), added) {
            if !late::panes(&part, added, &[])?.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Adds the rows of the seam at `instant_ms` to `rows`.
pub(super) async fn rows(
    query: &Prepared,
    instant_ms: i64,
    before: &Evaluated,
    streams: &Streams,
    mut rows: Rows,
) -> Result<Rows> {
    let whole = query.with(query.front.whole());
    let at = async |instant_ms, streams| {
        let plan = whole.compile(streams)?.plan;
        let rows = historical::evaluate(&whole, plan, streams, Instants::at(instant_ms)).await?;
        Result::<_>::Ok(rows.ok_or_else(too_large)?.take()?.1)
    };
    let (old, new) = (at(before.instant_ms, &before.streams).await?, at(instant_ms, streams).await?);
    let (shown, other) =
        if query.front.change() == Some(Change::Entered) { (&new, &old) } else { (&old, &new) };
    let converter =
        RowConverter::new(shown.columns().iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
    let (shown_cells, other_cells) =
        (converter.convert_columns(shown.columns())?, converter.convert_columns(other.columns())?);
    // Rows without columns are all equal, and the converter gives none for them.
    let cells = |all: &'_ arrow::row::Rows, row| {
        if row < all.num_rows() { all.row(row).data().to_vec() } else { Vec::new() }
    };
    let mut seen: HashSet<_> = (0..other.num_rows()).map(|row| cells(&other_cells, row)).collect();
    let is_news: BooleanArray =
        (0..shown.num_rows()).map(|row| Some(seen.insert(cells(&shown_cells, row)))).collect();
    rows.push_at(instant_ms, filter_record_batch(shown, &is_news)?);
    Ok(rows)
}
