//! The frames of a summary as two hidden streams of the log, which is how they get into a bucket.
//!
//! A row is a frame, with its offset for a time. Records have a stream apart from panes, so that opening a summary
//! reads no pane. A pane is committed after the events that it summarises, and any history that the log is left
//! with is a prefix of its commits. So no crash or takeover leaves a summary of events that were lost.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::TimestampMillisecondType;
use bifrons_log::{Commit, Error, Log, PartFilter, StreamSpec, StreamView, TIME, WeakLog};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::frames::{Frames, Kind, PASSING, Place, next_id};

const PREFIX: &str = "bifrons:summary/";
const PANES: &str = "/panes";
const RECORDS: &str = "/records";
const PAYLOAD: &str = "payload";
/// Panes are committed with the next record, or once there are this many bytes of them.
const PENDING_BYTES_MAX: usize = 1 << 20;
/// Neighbouring panes are read one after another, and share a part.
const PARTS_KEPT: usize = 8;

pub(super) struct Logged {
    id: u64,
    log: WeakLog,
    /// What the names of both streams begin with.
    name: String,
    /// The log's count of failed syncs at the start.
    rollbacks: u64,
    end: AtomicU64,
    state: Mutex<State>,
    parts: Cache<u64, RecordBatch>,
}

#[derive(Default)]
struct State {
    /// The frames that no commit has taken yet, in order of offset.
    pending: Vec<(Kind, u64, Vec<u8>)>,
    pending_bytes: usize,
    is_discarded: bool,
    /// The panes as they were when they were discarded.
    last_panes: Option<Arc<StreamView>>,
}

impl Logged {
    /// Frames under a name that no stream has had. Nothing is committed before the second is appended.
    pub(super) fn create(log: &WeakLog) -> io::Result<Self> {
        let log = log.upgrade().map_err(from_log)?;
        let name = format!("{PREFIX}{}-{}", log.snapshot_unsynced().next_stream_id(), next_id());
        Ok(Self::new(&log, name, 0))
    }

    /// All that `log` has, each with the payloads of its records.
    pub(super) fn all(log: &Log) -> Vec<(Self, io::Result<Vec<Vec<u8>>>)> {
        let snapshot = log.snapshot_unsynced();
        let open = |records: &Arc<StreamView>| {
            let name = records.name().strip_suffix(RECORDS).filter(|name| name.starts_with(PREFIX))?;
            let both = snapshot.stream(&[name, PANES].concat()).into_iter().chain([records]);
            let end = both.filter_map(|stream| Some(stream.time_span()?.1 + 1)).max().unwrap_or(0);
            Some((Self::new(log, name.to_owned(), end.cast_unsigned()), payloads(records).map_err(from_log)))
        };
        snapshot.streams().filter_map(open).collect()
    }

    fn new(log: &Log, name: String, end: u64) -> Self {
        Self {
            id: next_id(),
            log: log.downgrade(),
            name,
            rollbacks: log.health().rollbacks,
            end: end.into(),
            state: Mutex::default(),
            parts: Cache::new(PARTS_KEPT),
        }
    }

    fn stream(&self, suffix: &str) -> String {
        [&self.name, suffix].concat()
    }

    /// This does not wait for the sync. If that fails, no later commit succeeds.
    fn commit(&self, frames: &[(Kind, u64, Vec<u8>)]) -> Result<(), Error> {
        let mut commit = Commit::new().built_on(self.rollbacks);
        for (kind, suffix) in [(Kind::Pane, PANES), (Kind::Record, RECORDS)] {
            let frames: Vec<_> = frames.iter().filter(|frame| frame.0 == kind).collect();
            let times =
                TimestampMillisecondArray::from_iter_values(frames.iter().map(|it| it.1.cast_signed()));
            let payloads = BinaryArray::from_iter_values(frames.iter().map(|it| &it.2));
            let rows = RecordBatch::try_from_iter([
                (TIME, Arc::new(times) as ArrayRef),
                (PAYLOAD, Arc::new(payloads)),
            ])?;
            let spec = StreamSpec { kind: bifrons_log::Kind::Blobs, schema: rows.schema(), cluster_by: None };
            commit = commit.append(self.stream(suffix), spec, rows);
        }
        self.log.upgrade()?.append(commit).accepted().map(drop)
    }

    fn panes(&self) -> Result<Option<Arc<StreamView>>, Error> {
        Ok(self.log.upgrade()?.snapshot_unsynced().stream(&self.stream(PANES)).cloned())
    }
}

impl Frames for Logged {
    fn id(&self) -> u64 {
        self.id
    }

    fn bytes(&self) -> u64 {
        self.end.load(Relaxed)
    }

    fn append(&self, kind: Kind, payload: &[u8]) -> io::Result<Place> {
        let bytes = u32::try_from(payload.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        let state = &mut *self.state.lock();
        if state.is_discarded {
            return Err(io::Error::new(PASSING, "the summary has been removed"));
        }
        let offset = self.end.fetch_add(u64::from(bytes).max(1), Relaxed);
        state.pending.push((kind, offset, payload.to_vec()));
        if kind == Kind::Record && offset > 0 || state.pending_bytes + payload.len() >= PENDING_BYTES_MAX {
            self.commit(&state.pending).inspect_err(|_| drop(state.pending.pop())).map_err(from_log)?;
            (state.pending, state.pending_bytes) = (Vec::new(), 0);
        } else {
            state.pending_bytes += payload.len();
        }
        Ok(Place { offset, bytes })
    }

    fn read(&self, place: Place) -> io::Result<Vec<u8>> {
        let state = self.state.lock();
        if let Ok(index) = state.pending.binary_search_by_key(&place.offset, |frame| frame.1) {
            return Ok(state.pending[index].2.clone());
        }
        let panes =
            if state.is_discarded { state.last_panes.clone() } else { self.panes().map_err(from_log)? };
        drop(state);
        let time = place.offset.cast_signed();
        let filter = PartFilter { time: time..=time, ..PartFilter::default() };
        for part in panes.iter().flat_map(|panes| panes.parts(&filter)) {
            let rows = self.parts.get_or_insert_with(&part.id(), || part.read_all()).map_err(from_log)?;
            if let Ok(row) =
                rows[TIME].as_primitive::<TimestampMillisecondType>().values().binary_search(&time)
            {
                return Ok(rows[PAYLOAD].as_binary::<i32>().value(row).to_vec());
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }

    fn has_gaps(&self) -> bool {
        self.log.upgrade().is_ok_and(|log| log.health().rollbacks != self.rollbacks)
    }

    fn discard(&self) {
        let state = &mut *self.state.lock();
        if let (false, Ok(log)) = (std::mem::replace(&mut state.is_discarded, true), self.log.upgrade()) {
            state.last_panes = self.panes().ok().flatten();
            // Streams that stay are taken up again at the next start, and removed then.
            drop(
                log.append(
                    Commit::new().delete_stream(self.stream(PANES)).delete_stream(self.stream(RECORDS)),
                ),
            );
        }
    }
}

fn payloads(stream: &StreamView) -> Result<Vec<Vec<u8>>, Error> {
    let mut all = Vec::new();
    for rows in stream.rows_from(0) {
        all.extend(rows?[PAYLOAD].as_binary::<i32>().iter().flatten().map(<[u8]>::to_vec));
    }
    Ok(all)
}

fn from_log(error: Error) -> io::Error {
    let is_passing =
        matches!(error, Error::Bucket { .. } | Error::Closed | Error::Fenced(_) | Error::RolledBack);
    io::Error::new(if is_passing { PASSING } else { io::ErrorKind::Other }, error)
}
