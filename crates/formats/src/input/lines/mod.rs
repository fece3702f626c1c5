//! Event lines, N-Quads and N-Triples: one statement a line.
//!
//! The caller's thread reads and cuts chunks of whole lines. Workers take turns to parse a chunk into
//! one batch, and batches are handed on in order. As many chunks are in memory as there are cores.

mod chunks;
mod parser;
mod speller;

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{LazyLock, mpsc};
use std::{io, thread};

use arrow::record_batch::RecordBatch;

use super::source::Source;
use super::{InputFormat, QuadBuilder, ReadError, ReadOptions, Summary, Timing};
use chunks::Chunks;
pub(super) use parser::parse;
pub(super) use speller::Speller;

/// The longest line that is read.
pub const LINE_BYTES_MAX: usize = 16 << 20;

/// About 75,000 typical lines.
const CHUNK_BYTES: usize = 6 << 20;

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

/// A chunk's batch, summary and count of line ends. Line numbers in it count from the chunk's start.
type Parsed = Result<(RecordBatch, Summary, u64), ReadError>;

fn parse_chunk(builder: &mut QuadBuilder, name: &str, chunk: &[u8], rules: Rules) -> Parsed {
    let (summary, lines) = parse(builder, name, chunk, rules)?;
    Ok((builder.finish(), summary, lines))
}

/// A thread that takes a buffer and its chunk's length, and returns the buffer with the result. It ends when
/// this is dropped. Its channels fail only if it has panicked, which its scope then passes on.
struct Worker {
    chunks: mpsc::Sender<(Vec<u8>, usize)>,
    results: mpsc::Receiver<(Vec<u8>, Parsed)>,
}

impl Worker {
    fn spawn<'scope>(
        scope: &'scope thread::Scope<'scope, '_>,
        name: &'scope str,
        rules: Rules,
    ) -> io::Result<Self> {
        let (chunks, inbox) = mpsc::channel::<(Vec<u8>, usize)>();
        let (outbox, results) = mpsc::channel();
        thread::Builder::new().name("parse-lines".into()).spawn_scoped(scope, move || {
            let mut builder = QuadBuilder::new();
            inbox.into_iter().try_for_each(|(buffer, length)| {
                let parsed = parse_chunk(&mut builder, name, &buffer[..length], rules);
                outbox.send((buffer, parsed)).ok()
            })
        })?;
        Ok(Self { chunks, results })
    }

    fn start(&self, buffer: Vec<u8>, length: usize) -> io::Result<()> {
        self.chunks.send((buffer, length)).map_err(io::Error::other)
    }

    fn wait(&self) -> io::Result<(Vec<u8>, Parsed)> {
        self.results.recv().map_err(io::Error::other)
    }
}

/// Reads a whole input for a parser of lines, which says what is wrong with a bad one. It counts no events.
pub fn read_lines<E: From<ReadError>>(
    input: super::Input<'_>,
    options: &ReadOptions,
    mut parse: impl FnMut(&str) -> Result<Result<(), String>, E>,
) -> Result<Summary, E> {
    let mut source = Source::open(input, options.bytes_max)?;
    let (name, mut summary, mut buffer, mut number) =
        (source.name.clone(), Summary::default(), Vec::new(), 0);
    let mut chunks = Chunks::new(&mut source, CHUNK_BYTES, LINE_BYTES_MAX);
    while !chunks.is_exhausted() {
        let length = chunks.next(&mut buffer).map_err(|error| ReadError::unreadable(&name, error))?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let line;
            (line, rest) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            rest = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
            number += 1;
            let outcome = match simdutf8::basic::from_utf8(line) {
                _ if line.len() > LINE_BYTES_MAX => {
                    Err(format!("the line is over {} MiB long", LINE_BYTES_MAX >> 20))
                }
                Ok(line) => parse(line)?,
                Err(_) => Err("this is not UTF-8 text: save it as UTF-8".into()),
            };
            if let Err(cause) = outcome {
                summary.skip(options.skip_bad, || super::BadInput::new(&name, Some(number), line, &cause))?;
            }
        }
    }
    Ok(Summary { hash: source.hash(), ..summary })
}

pub(super) fn read<E: From<ReadError>>(
    source: &mut Source<'_>,
    rules: Rules,
    mut sink: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<Summary, E> {
    let name = &source.name.clone();
    let unreadable = |error| ReadError::unreadable(name, error);
    let mut chunks = Chunks::new(&mut *source, CHUNK_BYTES, LINE_BYTES_MAX);
    let mut total = Total::default();
    thread::scope(|scope| {
        let (mut busy, mut idle, mut buffer) = (VecDeque::<Worker>::new(), None, Vec::new());
        loop {
            let length = chunks.next(&mut buffer).map_err(unreadable)?;
            if chunks.is_exhausted() {
                // This thread has nothing left to read. So an input of one chunk never leaves it.
                let last = parse_chunk(&mut QuadBuilder::new(), name, &buffer[..length], rules);
                for worker in busy {
                    total.add(worker.wait().map_err(unreadable)?.1, &mut sink)?;
                }
                return total.add(last, &mut sink);
            }
            let worker =
                idle.take().map_or_else(|| Worker::spawn(scope, name, rules), Ok).map_err(unreadable)?;
            worker.start(std::mem::take(&mut buffer), length).map_err(unreadable)?;
            busy.push_back(worker);
            if busy.len() >= *THREADS
                && let Some(oldest) = busy.pop_front()
            {
                let parsed;
                (buffer, parsed) = oldest.wait().map_err(unreadable)?;
                idle = Some(oldest);
                total.add(parsed, &mut sink)?;
            }
        }
    })?;
    Ok(Summary { hash: source.hash(), ..total.summary })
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
