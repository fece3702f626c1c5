//! Following a store that another process writes. Live operation needs a store of its own, so this copies.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use bifrons_log::{
    BucketOptions, Commit, Error as LogError, LoadOptions, Log, Snapshot, StreamView, is_bucket,
};
use itertools::Either;

use crate::error::{Error, Result};
use crate::graphs::STATIC_STREAM;
use crate::live::{Append, Live};
use crate::records::VIEW;
use crate::runtime::RUNTIME;
use crate::store::Store;
use crate::streams::{StreamKind, is_listed};

const PAUSE: Duration = Duration::from_millis(200);
/// A look replays the write-ahead log. The pause is at least this many times as long as that took.
const PAUSE_PER_LOOK: u32 = 10;

/// Copies the events of a store into a [scratch](Store::scratch) one, first those it has and then those it gets.
pub struct Mirror {
    location: PathBuf,
    bucket: BucketOptions,
    copy: Store,
    copied: Vec<Copied>,
}

struct Copied {
    stream: String,
    /// `None` until the stream exists.
    id: Option<u64>,
    position: u64,
}

impl Mirror {
    /// Copies static data, views, and the names and columns of the streams, so that a query binds as it would there.
    pub fn open(location: &Path, bucket: &BucketOptions, copy: &Store) -> Result<Self> {
        let mirror = Self {
            location: location.to_owned(),
            bucket: bucket.clone(),
            copy: copy.clone(),
            copied: Vec::new(),
        };
        let snapshot = look(location, bucket)?;
        for stream in snapshot.streams() {
            if is_static(stream) {
                mirror.load(&snapshot, stream)?;
            } else if is_listed(stream) {
                copy.log.loader(stream.name(), stream.spec().clone()).commit(LoadOptions::default())?;
            }
        }
        let views =
            snapshot.records(VIEW).fold(Commit::new(), |all, (key, text)| all.put(key, text.to_vec()));
        copy.log.append(views).wait()?;
        Ok(mirror)
    }

    /// Copies the history of a stream, which need not exist yet, and has [`Self::run`] follow it.
    pub fn add(&mut self, name: &str) -> Result<()> {
        let snapshot = look(&self.location, &self.bucket)?;
        let stream = snapshot.stream(name);
        if stream.is_some_and(|stream| is_static(stream)) {
            return Ok(());
        }
        stream.map(|stream| self.load(&snapshot, stream)).transpose()?;
        let (id, position) = stream.map(|stream| (stream.id(), stream.next_position())).unzip();
        self.copied.push(Copied { stream: name.to_owned(), id, position: position.unwrap_or(0) });
        Ok(())
    }

    fn load(&self, snapshot: &Snapshot, stream: &StreamView) -> Result<()> {
        let mut loader = self.copy.log.loader(stream.name(), stream.spec().clone());
        for batch in rows(snapshot, stream, 0, &self.copy) {
            loader.push(batch?)?;
        }
        Ok(loader.commit(LoadOptions::default()).map(drop)?)
    }

    /// Appends to `live`, which operates the copy, whatever the streams get from now on. It returns only to fail.
    ///
    /// This needs a Tokio runtime with a timer.
    pub async fn run(mut self, live: &Live) -> Result<std::convert::Infallible> {
        let least = if is_bucket(&self.location) { self.bucket.publish_interval / 2 } else { PAUSE };
        loop {
            let (start, location, bucket) = (Instant::now(), self.location.clone(), self.bucket.clone());
            let snapshot = match RUNTIME.spawn_blocking(move || look(&location, &bucket)).await? {
                Err(Error::Store(error @ LogError::Bucket { .. })) => {
                    tracing::warn!("{error}; trying again");
                    tokio::time::sleep(least).await;
                    continue;
                }
                looked => looked?,
            };
            let pause = least.max(start.elapsed() * PAUSE_PER_LOOK);
            for copied in &mut self.copied {
                copied.catch_up(&snapshot, live).await?;
            }
            drop(snapshot);
            tokio::time::sleep(pause).await;
        }
    }
}

impl Copied {
    async fn catch_up(&mut self, snapshot: &Snapshot, live: &Live) -> Result<()> {
        let stream = snapshot.stream(&self.stream);
        let (id, end) = stream.map(|stream| (stream.id(), stream.next_position())).unzip();
        if self.id.is_some() && (id != self.id || end < Some(self.position)) {
            return Err(Error::Conflict(format!("the stream \"{}\" was deleted or cut back", self.stream)));
        }
        let Some(stream) = stream else { return Ok(()) };
        for batch in rows(snapshot, stream, self.position, live.store()) {
            let append = Append::new(&self.stream, vec![batch?]);
            live.submit_as(append, stream.spec().clone(), Commit::new()).await?.await?;
        }
        (self.id, self.position) = (id, stream.next_position());
        Ok(())
    }
}

fn look(location: &Path, bucket: &BucketOptions) -> Result<Snapshot> {
    Ok(Log::open_read_only_with(location, bucket)?.snapshot())
}

fn is_static(stream: &StreamView) -> bool {
    stream.name() == STATIC_STREAM || StreamKind::of(stream) == Some(StreamKind::StaticTable)
}

/// The events of `stream` from `position` on, as `copy` takes them.
fn rows<'a>(
    snapshot: &'a Snapshot,
    stream: &StreamView,
    position: u64,
    copy: &Store,
) -> impl Iterator<Item = Result<RecordBatch>> + use<'a> {
    if StreamKind::of(stream) == Some(StreamKind::Metrics) {
        return Either::Left(crate::metrics::copy(snapshot, stream, position, copy));
    }
    Either::Right(stream.rows_from(position).map(|batch| {
        let mut batch = batch?;
        batch.remove_column(batch.num_columns() - 1);
        Ok(batch)
    }))
}
