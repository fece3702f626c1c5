//! Queries that show only the rows which have entered or left, across a change of constant data.
//!
//! A plan finds what has entered or left by evaluating the instant before as well, over the same snapshot. After
//! a static graph or a fixed window has changed, that is not what the instant before has held. So the first
//! instant after a change is a *seam*: its whole rows are compared with those of the instant before over the
//! constant data of that time.
//!
//! A query's progress names that data by positions, so a restart can put it together again: a stream only grows,
//! and the store [keeps](crate::graphs::earlier_name) the static graphs that a progress names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use bifrons_engine::{Change, Events, Instants, Plan, Span, Streams, Window};
use bifrons_log::{Log, Snapshot};
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use super::rows::{Rows, too_large};
use super::{historical, late};
use crate::error::Result;
use crate::graphs::{STATIC_STREAM, earlier_name};
use crate::query::Prepared;
use crate::records::{self, PROGRESS};
use crate::streams::copy;

/// The constant data of a query at some moment.
#[derive(Clone, Serialize, Deserialize)]
struct Constants {
    /// The id and the next position of each of its streams, if that existed.
    ends: BTreeMap<String, Option<(u64, u64)>>,
    /// The snapshot of that moment, until the query stops.
    #[serde(skip)]
    streams: Option<Streams>,
}

impl PartialEq for Constants {
    fn eq(&self, other: &Self) -> bool {
        self.ends == other.ends
    }
}

impl fmt::Debug for Constants {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ends.fmt(formatter)
    }
}

impl Constants {
    fn of(plan: &Plan, streams: &Streams) -> Self {
        let end = |name: &str| streams.get(name).map(|stream| (stream.id(), stream.next_position()));
        let fixed = plan.reaches().iter().filter(|reach| reach.window.is_fixed());
        let ends = fixed.map(|reach| (reach.stream.clone(), end(&reach.stream))).collect();
        Self { ends, streams: Some(streams.clone()) }
    }

    fn have_changed(&self, plan: &Plan, now: &Streams) -> Result<bool> {
        for reach in plan.reaches().iter().filter(|reach| reach.window.is_fixed()) {
            let (id, end) = self.ends.get(&reach.stream).copied().flatten().unzip();
            if id != now.get(&reach.stream).map(|stream| stream.id()) {
                return Ok(true);
            }
            let added = Events { times: reach.window.reads(Span::ALWAYS), from_position: end.unwrap_or(0) };
            for part in now.parts(&reach.stream, reach.cluster.as_deref(), added) {
                if !late::panes(&part, added, &[])?.is_empty() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// What `plan` reads at `instant_ms`: its constant data as it was, and the rest as it is `now`. A stream that has
    /// been deleted since is empty.
    fn streams(&self, plan: &Plan, instant_ms: i64, now: &Streams) -> Result<Streams> {
        let earlier = Log::scratch();
        for (name, &then) in &self.ends {
            let Some(stream) = now.get(name).filter(|it| then != Some((it.id(), it.next_position()))) else {
                continue;
            };
            let held = self.streams.as_ref().and_then(|streams| streams.get(name));
            let (source, end) = match then {
                Some((id, end)) if id == stream.id() => (stream, end),
                Some((id, _)) if let Some(kept) = held.or(now.get(&earlier_name(id))) => (kept, u64::MAX),
                _ => (stream, 0),
            };
            let windows =
                plan.reaches().iter().filter(|reach| reach.stream == *name).map(|reach| reach.window);
            let read = |window: Window| window.reads(Span::through(instant_ms, instant_ms));
            let fixed: Vec<_> = windows.clone().filter(|window| window.is_fixed()).map(read).collect();
            let times = windows.map(read).reduce(Span::hull);
            let wanted = |time, position| position < end || !fixed.iter().any(|times| times.contains(time));
            copy(source, times.unwrap_or(Span::ALWAYS), wanted, &earlier, name)?;
        }
        Ok(std::iter::once(earlier.snapshot()).chain(now.snapshots().iter().cloned()).collect())
    }
}

/// The first instant after a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seam {
    pub instant_ms: i64,
    before_ms: i64,
    before: Constants,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seams {
    /// What the newest instant was evaluated over.
    latest: Option<Constants>,
    /// The latest seam, which its revisions need too.
    pub seam: Option<Seam>,
}

impl Seams {
    /// The ids of the versions of the static graphs that they name.
    pub fn graph_ids(&self) -> Vec<Option<u64>> {
        let all = self.latest.iter().chain(self.seam.iter().map(|seam| &seam.before));
        all.filter_map(|constants| Some(constants.ends.get(STATIC_STREAM)?.map(|(id, _)| id))).collect()
    }
}

/// The versions of the static graphs that queries may yet compare with, if any query compares.
pub(crate) fn graphs_in_use(snapshot: &Snapshot) -> Result<Option<BTreeSet<u64>>> {
    let all = records::all::<Progress>(snapshot, PROGRESS)?;
    let ids: Vec<_> = all.iter().flat_map(|(_, progress)| progress.seams.graph_ids()).collect();
    Ok((!ids.is_empty()).then(|| ids.into_iter().flatten().collect()))
}

/// Notes that `instants`, which are new, are about to be evaluated over `streams`.
pub(super) fn approach(
    progress: &mut Progress,
    plan: &Plan,
    instants: &Instants,
    streams: &Streams,
) -> Result<()> {
    let (Some(instant_ms), seams) = (instants.first(), &mut progress.seams) else { return Ok(()) };
    let evaluated = instants.within(Span::new(progress.first_ms.unwrap_or(instant_ms), instant_ms));
    if let Some((before, before_ms)) =
        seams.latest.replace(Constants::of(plan, streams)).zip(evaluated.last())
        && before.have_changed(plan, streams)?
    {
        seams.seam = Some(Seam { instant_ms, before_ms, before });
    }
    Ok(())
}

impl Seam {
    /// Adds its rows to `rows`.
    pub async fn rows(&self, query: &Prepared, streams: &Streams, mut rows: Rows) -> Result<Rows> {
        let whole = query.with(query.front.whole());
        let at = async |instant_ms, plan, streams| {
            let rows = historical::evaluate(&whole, plan, streams, Instants::at(instant_ms)).await?;
            Result::<_>::Ok(rows.ok_or_else(too_large)?.take()?.1)
        };
        let plan = whole.compile(streams)?.plan;
        let earlier = self.before.streams(&plan, self.before_ms, streams)?;
        let old = at(self.before_ms, whole.compile(&earlier)?.plan, &earlier).await?;
        let new = at(self.instant_ms, plan, streams).await?;
        let (shown, other) =
            if query.front.change() == Some(Change::Entered) { (&new, &old) } else { (&old, &new) };
        let converter = RowConverter::new(
            shown.columns().iter().map(|it| SortField::new(it.data_type().clone())).collect(),
        )?;
        let (shown_cells, other_cells) =
            (converter.convert_columns(shown.columns())?, converter.convert_columns(other.columns())?);
        // Rows without columns are all equal, and the converter gives none for them.
        let cells = |all: &'_ arrow::row::Rows, row| {
            if row < all.num_rows() { all.row(row).data().to_vec() } else { Vec::new() }
        };
        let mut seen: HashSet<_> = (0..other.num_rows()).map(|row| cells(&other_cells, row)).collect();
        let is_news: BooleanArray =
            (0..shown.num_rows()).map(|row| Some(seen.insert(cells(&shown_cells, row)))).collect();
        rows.push_at(self.instant_ms, filter_record_batch(shown, &is_news)?);
        Ok(rows)
    }
}
