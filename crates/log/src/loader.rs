//! Bulk loading: rows go straight to segments, and one small commit then adds those to the stream.
//!
//! Until that commit nothing names the files. They are removed if the loader fails or is dropped, and at the
//! next open if the process is killed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arrow::array::RecordBatch;

use crate::commit::{Commit, Load, Operation, Receipt};
use crate::error::{Error, Result};
use crate::files::Area;
use crate::layout::{self, PART_ROWS_MAX, Run};
use crate::log::Log;
use crate::receipts;
use crate::segment::Segment;
use crate::spec::{Shape, StreamSpec};
use crate::stream::{Segments, StreamView};

/// Each encoder holds a segment's rows, and this many outrun any parser.
const ENCODERS_MAX: usize = 6;

/// How a load ends.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Names the inputs, for example by their hashes. If the stream has seen any, the whole load is ignored.
    pub receipts: Vec<String>,
    /// Replaces the stream, whatever it held and whichever receipts it knew.
    pub replace: bool,
}

/// What became of a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loaded {
    /// The number of events that were added.
    pub events: u64,
    /// Whether a receipt was known, so that none were.
    pub repeated: bool,
}

/// Adds any number of rows to a stream, all or nothing, in bounded memory. Made by [`Log::loader`].
#[must_use = "a load changes nothing until it is committed"]
pub struct Loader {
    log: Log,
    stream: String,
    shape: Arc<Shape>,
    /// The positions so far. They are final unless the stream changes during the load, or is replaced by it.
    positions: Range<u64>,
    run: Run,
    encoders: VecDeque<JoinHandle<Result<Arc<Segment>>>>,
    segments: Vec<Arc<Segment>>,
    commit: Commit,
    /// The first failure. It stays, so that a load with a gap cannot be committed.
    status: Result<()>,
}

impl Loader {
    pub(crate) fn new(log: Log, stream: String, spec: StreamSpec) -> Self {
        let status = log.writer().and_then(|_| spec.validate(&stream));
        let first = log.snapshot_unsynced().stream(&stream).map_or(0, |stream| stream.next_position());
        let (run, encoders, segments, commit) = Default::default();
        Self {
            log,
            stream,
            shape: Shape::new(spec),
            positions: first..first,
            run,
            encoders,
            segments,
            commit,
            status,
        }
    }

    /// Adds rows, whose positions follow those pushed before, and whose schema may
    /// [widen](StreamSpec::widen) that of the load. Blocks while all encoders are busy.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if self.status.is_ok() {
            self.status = self.add(&batch);
        }
        self.status.clone()
    }

    /// Does for the load what [`Commit::built_on`] does.
    pub fn build_on(&mut self, rollbacks: u64) {
        self.commit = std::mem::take(&mut self.commit).built_on(rollbacks);
    }

    /// Does for the load what [`Commit::put`] does.
    pub fn put(&mut self, key: String, value: Vec<u8>) {
        self.commit = std::mem::take(&mut self.commit).put(key, value);
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let segment_rows = self.shape.segment_rows(self.log.writer()?.options.segment_rows);
        let mut spec = self.shape.spec.clone();
        let batch = spec.conform(batch, &self.stream)?;
        self.shape.change(spec);
        for slice in layout::slices(&batch, PART_ROWS_MAX.min(segment_rows)) {
            let slice = self.shape.number(&slice, self.positions.end)?;
            self.positions.end += slice.num_rows() as u64;
            if let Some(full) = self.run.push(slice, segment_rows) {
                self.encode(full)?;
            }
        }
        Ok(())
    }

    fn encode(&mut self, mut run: Run) -> Result<()> {
        // No reader stops within a load, so its samples need no positions of their own.
        run.settled_position = run.last_position().filter(|_| self.shape.has_series());
        let cores = thread::available_parallelism().map_or(1, usize::from);
        self.collect(cores.min(ENCODERS_MAX) - 1)?;
        let (store, stream, shape) =
            (self.log.writer()?.store.clone(), self.stream.clone(), self.shape.clone());
        // A thread of its own rather than a pool's, because the caller may itself be blocking that pool.
        let encoder = thread::Builder::new().name("log-encode".into()).spawn(move || {
            run.detect_scatter()?;
            Segment::write(&store, &stream, &shape, run)
        });
        self.encoders.push_back(encoder.map_err(Error::internal)?);
        Ok(())
    }

    /// Waits until at most `running_max` encoders are left.
    fn collect(&mut self, running_max: usize) -> Result<()> {
        while self.encoders.len() > running_max
            && let Some(encoder) = self.encoders.pop_front()
        {
            self.segments.push(encoder.join().map_err(|_| Error::internal("an encoder panicked"))??);
        }
        Ok(())
    }

    fn encode_all(&mut self) -> Result<()> {
        if self.status.is_ok() {
            self.status =
                self.run.take().map_or(Ok(()), |run| self.encode(run)).and_then(|()| self.collect(0));
        }
        self.status.clone()
    }

    /// The rows that have been pushed so far, as a stream of their own. This ends the current segment.
    pub fn staged(&mut self) -> Result<StreamView> {
        self.encode_all()?;
        let mut stream = StreamView::new(self.stream.as_str().into(), u64::MAX, self.shape.clone());
        stream.segments = Segments::new(self.segments.iter().cloned());
        Ok(stream)
    }

    /// Makes the rows durable and visible, creating the stream if need be, also when there are none.
    pub fn commit(mut self, options: LoadOptions) -> Result<Loaded> {
        self.encode_all()?;
        let writer = self.log.writer()?;
        writer.store.files.sync_names(Area::Segments)?;
        let mut commit = std::mem::take(&mut self.commit).with(Operation::Load(Load {
            stream: self.stream.clone(),
            shape: self.shape.clone(),
            segments: self.segments.clone(),
            positions: self.positions.clone(),
            replace: options.replace,
        }));
        let digests = options.receipts.iter().map(|receipt| receipts::digest(receipt)).collect();
        commit.receipt = Some(Receipt { stream: self.stream.clone(), digests });
        // No checkpoint may fall between the commit and the adoption of its files.
        let mut ledger = writer.ledger.lock();
        let pending = writer.submit(commit)?;
        if !pending.accepted()?.repeated {
            ledger.adopt(self.segments.iter().filter_map(|segment| segment.file()));
        }
        let repeated = pending.wait()?.repeated;
        Ok(Loaded { events: if repeated { 0 } else { self.positions.end - self.positions.start }, repeated })
    }
}

impl Drop for Loader {
    /// Waits for the encoders, so that their files are gone before the store can be opened again.
    fn drop(&mut self) {
        self.encoders.drain(..).for_each(|encoder| drop(encoder.join()));
        self.segments.clear();
    }
}
