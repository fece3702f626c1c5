//! Parses [chunks](super::chunks) on all cores.
//!
//! The caller's thread reads and cuts. Workers take turns to parse a chunk, and the results are handed on in
//! order. As many chunks are in memory as there are cores.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::mpsc;
use std::thread;

use arrow::record_batch::RecordBatch;

use super::chunks::Chunks;
use super::{ReadError, Summary};
use crate::THREADS;

#[derive(Clone, Copy)]
pub(super) struct Chunk<'a> {
    pub text: &'a [u8],
    pub is_first: bool,
    pub is_last: bool,
}

/// A chunk that is not the last, in a buffer that is used again.
#[derive(Default)]
struct Job {
    buffer: Vec<u8>,
    length: usize,
    is_first: bool,
}

impl Job {
    fn chunk(&self) -> Chunk<'_> {
        Chunk { text: &self.buffer[..self.length], is_first: self.is_first, is_last: false }
    }
}

/// A thread that returns each job with its result. It ends when this is dropped. Its channels fail only if it
/// has panicked, which its scope then passes on.
struct Worker<T> {
    jobs: mpsc::Sender<Job>,
    results: mpsc::Receiver<(Job, T)>,
}

impl<T: Send> Worker<T> {
    fn spawn<'scope, S: Default>(
        scope: &'scope thread::Scope<'scope, '_>,
        parse: &'scope (impl Fn(&mut S, Chunk<'_>) -> T + Sync),
    ) -> io::Result<Self>
    where
        T: 'scope,
    {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (outbox, results) = mpsc::channel();
        thread::Builder::new().name("parse".into()).spawn_scoped(scope, move || {
            let mut state = S::default();
            inbox.into_iter().try_for_each(|job| {
                let parsed = parse(&mut state, job.chunk());
                outbox.send((job, parsed)).ok()
            })
        })?;
        Ok(Self { jobs, results })
    }

    fn wait(&self) -> io::Result<(Job, T)> {
        self.results.recv().map_err(io::Error::other)
    }
}

/// Calls `parse` on any thread, with a state that the thread keeps, and then `consume` on this one.
pub(super) fn parse_in_order<S: Default, T: Send, E: From<ReadError>>(
    name: &str,
    mut chunks: Chunks<impl Read>,
    cut: impl Fn(&[u8]) -> Option<usize>,
    parse: impl Fn(&mut S, Chunk<'_>) -> T + Sync,
    mut consume: impl FnMut(Chunk<'_>, T) -> Result<(), E>,
) -> Result<(), E> {
    let unreadable = |error| ReadError::unreadable(name, error);
    thread::scope(|scope| {
        let (mut busy, mut idle) = (VecDeque::<Worker<T>>::new(), None);
        let mut job = Job { is_first: true, ..Job::default() };
        loop {
            job.length = chunks.next(&mut job.buffer, &cut).map_err(unreadable)?;
            if chunks.is_exhausted() {
                // This thread has nothing left to read. So an input of one chunk never leaves it.
                let last = Chunk { is_last: true, ..job.chunk() };
                let parsed = parse(&mut S::default(), last);
                for worker in busy {
                    let (job, parsed) = worker.wait().map_err(unreadable)?;
                    consume(job.chunk(), parsed)?;
                }
                return consume(last, parsed);
            }
            let worker = idle.take().map_or_else(|| Worker::spawn(scope, &parse), Ok).map_err(unreadable)?;
            worker.jobs.send(std::mem::take(&mut job)).map_err(io::Error::other).map_err(unreadable)?;
            busy.push_back(worker);
            if busy.len() >= *THREADS
                && let Some(oldest) = busy.pop_front()
            {
                let (done, parsed) = oldest.wait().map_err(unreadable)?;
                idle = Some(oldest);
                consume(done.chunk(), parsed)?;
                job.buffer = done.buffer;
            }
        }
    })
}

/// A chunk's batch, summary and count of line ends. Line numbers in it count from the chunk's start.
pub(super) type Parsed = Result<(RecordBatch, Summary, u64), ReadError>;

/// The chunks so far.
#[derive(Default)]
pub(super) struct Total {
    pub summary: Summary,
    pub lines: u64,
}

impl Total {
    pub fn add<E: From<ReadError>>(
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
