//! One summary: the states of an aggregate by pane, in a hierarchy of widths.
//!
//! # Contract
//!
//! Every pane of any level that lies within `covered` holds the events of its times that the stream had at
//! `position`. One that is absent had none. A reader gets panes only for times that nothing has changed since, and
//! reads the log for the rest: the edges of its window, late events, and whatever is newer than its own snapshot.
//!
//! # Layout
//!
//! Its [frames](super::frames) begin with a [`Title`]. A pane is an Arrow IPC stream of its exported keys and encoded
//! states. After each batch of panes comes a [`Commit`], which puts them in force. Memory holds the index, and a
//! cache of panes that all summaries share.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bifrons_planner::{Size, Summary};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::file::FrameFile;
use super::frames::{Frames, Kind, PASSING, Place};
use super::logged::Logged;
use super::shelf::{PaneCache, Site};
use super::vintage::visit_new_times;
use crate::instants::{Grid, Span};
use crate::node::Scan;
use crate::scope::{Events, Streams};
use crate::{Error, Result};

/// States are encoded by the folds of one release, so any other rebuilds them.
const VERSION: &str = concat!("bifrons summary 1 ", env!("CARGO_PKG_VERSION"));
/// No pane is wider than about a thousand years.
const LENGTH_MS_MAX: i64 = 1 << 47;

#[derive(Serialize, Deserialize)]
struct Title {
    version: String,
    summary: Summary,
    size: Size,
}

/// A pane's level and first millisecond.
pub(super) type PaneId = (usize, i64);

/// A change of the index.
#[derive(Serialize, Deserialize)]
pub(super) struct Commit {
    pub(super) position: u64,
    pub(super) covered: Span,
    /// Each with the stream's position when it was built.
    pub(super) panes: BTreeMap<PaneId, (Place, u64)>,
}

/// A pane that can be loaded, whatever becomes of its summary.
pub(super) struct Pane(Arc<dyn Frames>, Place);

/// Some event times, and the pane that has them unless the log must be read.
pub(super) struct Piece {
    pub(super) times: Span,
    pub(super) pane: Option<Pane>,
}

pub(super) struct Index {
    pub(super) frames: Arc<dyn Frames>,
    /// All commits as one.
    pub(super) now: Commit,
}

/// A summary that has been built, as far as it has.
pub struct Stored {
    title: Title,
    /// The grid of each level, narrowest first.
    pub(super) grids: Vec<Grid>,
    site: Site,
    pub(super) index: RwLock<Index>,
    /// Held while it is extended. Another process's summary has none.
    pub(super) writer: Option<tokio::sync::Mutex<()>>,
    is_damaged: AtomicBool,
    cache: Arc<PaneCache>,
}

impl Stored {
    /// An empty summary.
    pub(super) fn create(
        summary: Summary,
        size: Size,
        site: Site,
        cache: Arc<PaneCache>,
    ) -> io::Result<Self> {
        let title = Title { version: VERSION.to_owned(), summary, size };
        let frames = new_frames(&title, &site, |_| Ok(()))?;
        Ok(Self::new(title, frames, Some(site), cache))
    }

    /// The summary in a file, unless that is damaged or of another version.
    pub(super) fn open(path: &Path, is_writable: bool, cache: Arc<PaneCache>) -> Option<Self> {
        let file = std::fs::File::options().read(true).write(is_writable).open(path).ok()?;
        // The writer before may have closed the store while it was still adding panes.
        is_writable.then(|| file.try_lock()).transpose().ok()?;
        let (frames, records) = FrameFile::open(file);
        if is_writable {
            frames.cut_tail().ok()?;
        }
        Self::restore(Arc::new(frames), &records, is_writable.then(|| Site::Path(path.to_owned())), cache)
    }

    /// The summary whose frames have these records. Only one that may be written has a site.
    pub(super) fn restore(
        frames: Arc<dyn Frames>,
        records: &[Vec<u8>],
        site: Option<Site>,
        cache: Arc<PaneCache>,
    ) -> Option<Self> {
        let title =
            postcard::from_bytes::<Title>(records.first()?).ok().filter(|title| title.version == VERSION)?;
        let stored = Self::new(title, frames, site, cache);
        for record in &records[1..] {
            stored.apply(postcard::from_bytes(record).ok()?);
        }
        Some(stored)
    }

    fn new(title: Title, frames: Arc<dyn Frames>, site: Option<Site>, cache: Arc<PaneCache>) -> Self {
        let layout = title.summary.layout;
        let now = Commit { position: 0, covered: Span::NEVER, panes: BTreeMap::new() };
        Self {
            title,
            grids: layout
                .widths_ms(LENGTH_MS_MAX)
                .map(|width_ms| Grid::new(width_ms, layout.origin_ms))
                .collect(),
            index: RwLock::new(Index { frames, now }),
            writer: site.is_some().then(Default::default),
            site: site.unwrap_or(Site::Nowhere),
            is_damaged: AtomicBool::new(false),
            cache,
        }
    }

    /// What it holds.
    pub fn summary(&self) -> &Summary {
        &self.title.summary
    }

    /// The size of its panes, as it was estimated when it was made.
    pub fn size(&self) -> Size {
        self.title.size
    }

    /// The event times that it has panes for.
    pub fn covered(&self) -> Span {
        self.index.read().now.covered
    }

    /// How many panes it has.
    pub(super) fn panes(&self) -> usize {
        self.index.read().now.panes.len()
    }

    /// The size of its frames.
    pub fn disk_bytes(&self) -> u64 {
        self.index.read().frames.bytes()
    }

    /// Deletes it where it is kept, unless it is another process's.
    pub(super) fn discard(&self) {
        match &self.site {
            // A file that stays is taken up again at the next start, and removed then.
            Site::Path(path) => drop(std::fs::remove_file(path)),
            Site::Log(_) => self.frames().discard(),
            Site::Nowhere => {}
        }
    }

    fn frames(&self) -> Arc<dyn Frames> {
        Arc::clone(&self.index.read().frames)
    }

    /// Tiles the times between each two of `cuts`, in order. Only panes within `times` are used.
    pub(super) fn pieces(
        &self,
        cuts: &[i64],
        times: Span,
        scan: &Scan,
        streams: &Streams,
    ) -> Result<Vec<Piece>> {
        let (Some(stream), [first, .., last]) = (streams.get(&scan.stream), cuts) else {
            return Ok(Vec::new());
        };
        let index = self.index.read();
        let kept = Span::new(stream.horizon_ms().unwrap_or(i64::MIN), i64::MAX);
        let usable = index.now.covered.intersect(kept).intersect(times).intersect(Span::new(*first, *last));
        let changed = self.changed(scan, streams, usable, index.now.position)?;
        let mut tiler =
            Tiler { grids: &self.grids, index: &index, position: stream.next_position(), pieces: Vec::new() };
        for stretch in cuts.windows(2).map(|ends| Span::new(ends[0], ends[1])) {
            let (mut time, tiled) = (stretch.since, stretch.intersect(usable));
            if !tiled.is_empty() {
                let stops = changed.range(self.grids[0].floor(tiled.since)..tiled.until).copied();
                let mut from = tiled.since;
                for stop in stops.chain([tiled.until]) {
                    if from < stop {
                        tiler.log(Span::new(time, from));
                        tiler.tile(self.grids.len(), Span::new(from, stop));
                        time = stop;
                    }
                    from = self.grids[0].after(stop);
                }
            }
            tiler.log(Span::new(time, stretch.until));
        }
        let has_events =
            |times| !streams.parts(&scan.stream, scan.cluster.as_deref(), Events::within(times)).is_empty();
        tiler.pieces.retain(|piece| piece.pane.is_some() || has_events(piece.times));
        Ok(tiler.pieces)
    }

    /// The starts of the narrowest panes within `times` that have had an event since `position`.
    pub(super) fn changed(
        &self,
        scan: &Scan,
        streams: &Streams,
        times: Span,
        position: u64,
    ) -> Result<BTreeSet<i64>> {
        let (mut starts, mut latest, grid) = (BTreeSet::new(), Span::NEVER, self.grids[0]);
        let events = Events { times, from_position: position };
        visit_new_times(streams, &scan.stream, scan.cluster.as_deref(), events, |time| {
            if !latest.contains(time) {
                latest = Span::new(grid.floor(time), grid.after(time));
                starts.insert(latest.since);
            }
        })?;
        Ok(starts)
    }

    /// The groups of a pane. If they are damaged, the summary will be built anew.
    pub(super) fn load(&self, Pane(frames, place): &Pane) -> io::Result<RecordBatch> {
        let read = || {
            let payload = frames.read(*place)?;
            let pane =
                StreamReader::try_new(&payload[..], None).and_then(|mut panes| panes.next().transpose());
            pane.map_err(io::Error::other)?.ok_or(io::ErrorKind::InvalidData.into())
        };
        self.cache
            .get_or_insert_with(&(frames.id(), place.offset), read)
            .inspect_err(|error| self.note(error))
    }

    fn note(&self, failed_read: &io::Error) {
        self.is_damaged.fetch_or(failed_read.kind() != PASSING, Relaxed);
    }

    /// Whether a pane has turned out to be unreadable. The next [`Target::extend`](super::Target::extend) starts afresh.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Relaxed) || self.frames().has_gaps()
    }

    pub(super) fn pane(&self, place: Place) -> Pane {
        Pane(self.frames(), place)
    }

    /// Writes a pane, which a commit has yet to put in force.
    pub(super) fn write(&self, pane: &RecordBatch) -> Result<Place> {
        let mut writer = StreamWriter::try_new(Vec::new(), pane.schema_ref())?;
        writer.write(pane)?;
        Ok(self.frames().append(Kind::Pane, &writer.into_inner()?)?)
    }

    pub(super) fn commit(&self, commit: Commit) -> io::Result<()> {
        record(&*self.frames(), &commit)?;
        self.apply(commit);
        Ok(())
    }

    fn apply(&self, commit: Commit) {
        let now = &mut self.index.write().now;
        if commit.covered.since > now.covered.since {
            now.panes.retain(|&(_, start), _| start >= commit.covered.since);
        }
        now.panes.extend(commit.panes);
        (now.position, now.covered) = (commit.position, commit.covered);
    }

    /// Moves to a new file if the old one is mostly panes that were replaced or dropped, or to an empty one if it
    /// is damaged. Only the writer may call this.
    pub(super) fn tidy(&self) -> io::Result<()> {
        /// A file is left alone while it has no more than this to lose.
        const SLACK_BYTES: u64 = 1 << 20;
        let (old, mut now) = {
            let Index { frames, now } = &*self.index.read();
            let live_bytes = || now.panes.values().map(|(place, _)| u64::from(place.bytes)).sum::<u64>();
            if self.is_damaged.swap(false, Relaxed) || frames.has_gaps() {
                (Arc::clone(frames), Commit { position: 0, covered: Span::NEVER, panes: BTreeMap::new() })
            } else if frames.bytes() > SLACK_BYTES && frames.bytes() - SLACK_BYTES > 2 * live_bytes() {
                (Arc::clone(frames), Commit { panes: now.panes.clone(), ..*now })
            } else {
                return Ok(());
            }
        };
        let frames = new_frames(&self.title, &self.site, |frames| {
            for (place, _) in now.panes.values_mut() {
                *place =
                    frames.append(Kind::Pane, &old.read(*place).inspect_err(|error| self.note(error))?)?;
            }
            record(frames, &now)
        })?;
        *self.index.write() = Index { frames, now };
        old.discard();
        Ok(())
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.summary().fmt(out)
    }
}

/// Whether a summary failed to be extended only for now, as when its bucket cannot be reached.
pub fn is_passing(error: &Error) -> bool {
    match error.find_root() {
        Error::IoError(cause) => cause.kind() == PASSING,
        Error::External(cause) => matches!(cause.downcast_ref(), Some(bifrons_log::Error::Bucket { .. })),
        _ => false,
    }
}

/// Frames with a title and whatever `fill` adds. Their file then takes the place of any at the site.
fn new_frames(
    title: &Title,
    site: &Site,
    fill: impl FnOnce(&dyn Frames) -> io::Result<()>,
) -> io::Result<Arc<dyn Frames>> {
    let in_file = |file: std::fs::File| -> io::Result<Arc<dyn Frames>> {
        file.try_lock()?;
        Ok(Arc::new(FrameFile::open(file).0))
    };
    let (frames, rename) = match site {
        Site::Nowhere => (in_file(tempfile::tempfile()?)?, None),
        Site::Path(path) => {
            let folder = path.parent().unwrap_or(path);
            std::fs::create_dir_all(folder)?;
            let (file, name) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
            (in_file(file)?, Some((name, path)))
        }
        Site::Log(log) => (Arc::new(Logged::create(log)?) as _, None),
    };
    record(&*frames, title).and_then(|()| fill(&*frames)).inspect_err(|_| frames.discard())?;
    rename.map(|(name, path)| name.persist(path)).transpose()?;
    Ok(frames)
}

fn record(frames: &dyn Frames, record: &impl Serialize) -> io::Result<()> {
    frames.append(Kind::Record, &postcard::to_allocvec(record).map_err(io::Error::other)?).map(drop)
}

/// Covers times with the widest panes that fit.
struct Tiler<'a> {
    grids: &'a [Grid],
    index: &'a Index,
    /// The position of the reader's snapshot.
    position: u64,
    pieces: Vec<Piece>,
}

impl Tiler<'_> {
    /// Tiles `times` with panes of the narrowest so many `levels`.
    fn tile(&mut self, levels: usize, times: Span) {
        let Some(level) = levels.checked_sub(1).filter(|_| !times.is_empty()) else { return self.log(times) };
        let grid = self.grids[level];
        let whole = Span::new(grid.after(times.since.saturating_sub(1)), grid.floor(times.until));
        if whole.is_empty() {
            return self.tile(level, times);
        }
        self.tile(level, Span::new(times.since, whole.since));
        for (&(_, start), &(place, position)) in
            self.index.now.panes.range((level, whole.since)..(level, whole.until))
        {
            let times = Span::new(start, grid.after(start));
            if position > self.position {
                self.tile(level, times);
            } else {
                self.pieces.push(Piece { times, pane: Some(Pane(Arc::clone(&self.index.frames), place)) });
            }
        }
        self.tile(level, Span::new(whole.until, times.until));
    }

    fn log(&mut self, times: Span) {
        match self.pieces.last_mut() {
            _ if times.is_empty() => {}
            // Whatever lies between two such pieces has no pane, and so no rows.
            Some(Piece { times: earlier, pane: None }) => earlier.until = times.until,
            _ => self.pieces.push(Piece { times, pane: None }),
        }
    }
}
