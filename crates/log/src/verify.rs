//! Verifying every byte of a store's segments.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::error::{Error, Result};
use crate::snapshot::Snapshot;

/// Enough to keep a disk, or the link to a bucket, busy.
const READERS: usize = 8;

/// What [`Snapshot::verify`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Verified {
    /// How many segments were read.
    pub segments: usize,
    /// Their size.
    pub bytes: u64,
    /// Those that are damaged or missing, in order of stream and position.
    pub damaged: Vec<Damage>,
}

/// A segment that cannot be read, and what it held.
#[derive(Debug)]
#[non_exhaustive]
pub struct Damage {
    /// The name of its stream.
    pub stream: String,
    /// The number of its events.
    pub events: usize,
    /// Their least and greatest time, in milliseconds.
    pub time_span: (i64, i64),
    /// Names the file, and what is wrong with it.
    pub error: Error,
}

impl Snapshot {
    /// Reads every segment, never from a cache, and compares it with its checksums. Opening the store has done that
    /// for the manifest and the write-ahead log. This fails only if the object store does.
    pub fn verify(&self) -> Result<Verified> {
        let segments =
            self.streams().flat_map(|stream| stream.segments.list.iter().map(move |it| (stream, it)));
        let (segments, next) = (segments.collect::<Vec<_>>(), AtomicUsize::new(0));
        let read = || {
            let mut damaged = Vec::new();
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some((stream, segment)) = segments.get(index) else { return Ok(damaged) };
                match segment.file().map_or(Ok(()), |file| file.verify()) {
                    Ok(()) => {}
                    Err(error @ Error::Bucket { .. }) => return Err(error),
                    Err(error) => {
                        let (events, time_span) = (segment.summary.rows, segment.summary.time_span);
                        damaged
                            .push((index, Damage { stream: stream.name().into(), events, time_span, error }));
                    }
                }
            }
        };
        let found = thread::scope(|scope| {
            let readers = [(); READERS].map(|()| scope.spawn(read));
            readers.map(|reader| reader.join().map_err(|_| Error::internal("a reader panicked"))?)
        });
        let mut damaged: Vec<_> =
            found.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        damaged.sort_by_key(|&(index, _)| index);
        Ok(Verified {
            segments: segments.len(),
            bytes: self.streams().map(|stream| stream.segment_bytes()).sum(),
            damaged: damaged.into_iter().map(|(_, damage)| damage).collect(),
        })
    }
}
