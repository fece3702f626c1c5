//! Event lines, N-Quads and N-Triples: one statement a line.
//!
//! The caller's thread reads and cuts chunks of whole lines. Each chunk is parsed on a thread of its own into
//! one batch, and batches are handed on in order. As many chunks are in memory as there are cores.

mod chunks;
mod parser;
mod speller;

use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::thread;

use arrow::record_batch::RecordBatch;

use super::source::Source;
use super::{InputFormat, QuadBuilder, ReadError, ReadOptions, Summary, Timing};
use chunks::Chunks;
pub(super) use parser::parse;
pub(super) use speller::Speller;

/// The longest line that is read.
pub const LINE_BYTES_MAX: usize = 16 << 20;

/// About 100,000 typical lines.
const CHUNK_BYTES: usize = 8 << 20;

/// Past 16 threads, the one that reads cannot keep up.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(16));

/// What a line may look like.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub format: InputFormat,
    /// The time of a line without a timestamp, or none if that is an error.
    pub default_time_ms: Option<i64>,
    pub skip_bad: bool,
}

impl Rules {
    /// The rules of an input in which each line makes an event by itself.
    pub fn of_independent_lines(format: InputFormat, options: &ReadOptions) -> Option<Self> {
        let default_time_ms = match (format, &options.timing) {
            (InputFormat::EventLines, Timing::Stated) => None,
            (InputFormat::EventLines, Timing::Clock(time_ms)) => Some(*time_ms),
            _ => return None,
        };
        Some(Self { format, default_time_ms, skip_bad: options.skip_bad })
    }
}

/// What one chunk needs, reused for later ones.
#[derive(Default)]
struct Worker {
    buffer: Vec<u8>,
    builder: QuadBuilder,
}

/// A chunk's batch, summary and count of line ends. Line numbers in it count from the chunk's start.
type Parsed = Result<(RecordBatch, Summary, u64), ReadError>;

impl Worker {
    fn parse(&mut self, name: &str, length: usize, rules: Rules) -> Parsed {
        let (summary, lines) = parse(&mut self.builder, name, &self.buffer[..length], rules)?;
        Ok((self.builder.finish(), summary, lines))
    }
}

pub(super) fn read<E: From<ReadError>>(
    source: &mut Source<'_>,
    rules: Rules,
    mut sink: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<Summary, E> {
    let name = &source.name.clone();
    let mut chunks = Chunks::new(&mut *source, CHUNK_BYTES, LINE_BYTES_MAX);
    let mut total = Total::default();
    thread::scope(|scope| {
        let mut running: VecDeque<thread::ScopedJoinHandle<'_, (Worker, Parsed)>> = VecDeque::new();
        let mut worker = Worker::default();
        let unreadable = |error| ReadError::unreadable(name, error);
        loop {
            let length = chunks.next(&mut worker.buffer).map_err(unreadable)?;
            if chunks.is_exhausted() {
                let last = worker.parse(name, length, rules);
                running.into_iter().try_for_each(|thread| total.add(join(thread).1, &mut sink))?;
                return total.add(last, &mut sink);
            }
            let mut busy = std::mem::take(&mut worker);
            let work = move || {
                let parsed = busy.parse(name, length, rules);
                (busy, parsed)
            };
            running.push_back(thread::Builder::new().spawn_scoped(scope, work).map_err(unreadable)?);
            if running.len() >= *THREADS
                && let Some((idle, parsed)) = running.pop_front().map(join)
            {
                worker = idle;
                total.add(parsed, &mut sink)?;
            }
        }
    })?;
    Ok(Summary { hash: source.hash(), ..total.summary })
}

fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// The chunks so far.
#[derive(Default)]
struct Total {
    summary: Summary,
    lines: u64,
}

impl Total {
    fn add<E: From<ReadError>>(
        &mut self,
        mut parsed: Parsed,
        sink: &mut impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Err(ReadError::Bad(bad)) | Ok((_, Summary { first_skipped: Some(bad), .. }, _)) = &mut parsed {
            bad.line = bad.line.map(|line| self.lines + line);
        }
        let (batch, summary, lines) = parsed?;
        self.lines += lines;
        self.summary.events += summary.events;
        self.summary.skipped += summary.skipped;
        self.summary.first_skipped = self.summary.first_skipped.take().or(summary.first_skipped);
        if batch.num_rows() == 0 { Ok(()) } else { sink(batch) }
    }
}
