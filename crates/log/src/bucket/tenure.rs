//! A writer's hold on a bucket, from its open to its close.
//!
//! The manifest is replaced only on condition that it is the one which the writer saw last. A new writer begins by
//! replacing it with a copy that has its own name, after which no write of the old one can succeed. No clock is
//! involved. Nor can the old one harm a segment: it writes those of its own epoch only, and removes only what
//! its own manifests had dropped, or what none ever named.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::client::Tag;
use super::segments::BucketSegments;
use super::{lease, unique_name};
use crate::error::{Error, Result};
use crate::files::Area;
use crate::manifest;
use crate::pages::Pages;

pub(super) const MANIFEST: &str = "manifest";
/// Each epoch has this many numbers for segments.
const EPOCH_SEGMENTS: u64 = 10_000_000_000;
/// How often a write is tried that is refused though the manifest is still the writer's own.
const ATTEMPTS_MAX: usize = 8;

/// What the manifest in a bucket says beyond the state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Custody {
    /// Rises with each manifest, so that no two have the same content, and so the same tag.
    pub generation: u64,
    /// Rises with each writer.
    pub epoch: u64,
    /// The name of the tenure.
    pub writer: String,
    /// Who has the store, for people to read. `None` once it is closed.
    pub holder: Option<String>,
    /// Dropped segments that wait for their removal. One that is not listed starts to wait at the next open.
    pub retired: Vec<Retirement>,
}

/// A segment, the first manifest without it, and when that was written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Retirement {
    pub number: u64,
    pub generation: u64,
    pub at_ms: i64,
}

pub(crate) struct Tenure {
    segments: Arc<BucketSegments>,
    pub(super) name: String,
    pub(super) epoch: u64,
    /// That of the manifest as it was last seen. `None` if there was none.
    pub(super) tag: Option<Tag>,
    /// Those that the next manifest can name.
    pub pages: Pages,
    /// No retired segment is looked at before then.
    next_sweep: Instant,
    confirmed: Instant,
}

impl Tenure {
    pub(super) fn new(segments: Arc<BucketSegments>) -> Self {
        Self {
            segments,
            name: unique_name(),
            epoch: 0,
            tag: None,
            pages: Pages::default(),
            next_sweep: Instant::now(),
            confirmed: Instant::now(),
        }
    }

    /// The least number that a segment of this writer has.
    pub(super) fn first_number(&self) -> u64 {
        self.epoch * EPOCH_SEGMENTS
    }

    pub fn custody(&self, generation: u64, is_open: bool, retired: Vec<Retirement>) -> Custody {
        let host = rustix::system::uname();
        let holder = || format!("process {} on {}", std::process::id(), host.nodename().to_string_lossy());
        Custody {
            generation,
            epoch: self.epoch,
            writer: self.name.clone(),
            holder: is_open.then(holder),
            retired,
        }
    }

    /// Replaces the manifest. After any error but [`Error::Fenced`], that may have happened or may yet.
    pub fn publish(&mut self, manifest: Bytes) -> Result<()> {
        for _ in 0..ATTEMPTS_MAX {
            let (sent, expected) = (manifest.clone(), self.tag.clone());
            let client = &self.segments.client;
            if let Some(tag) =
                client.run(|client| async move { client.put_if(MANIFEST, sent, expected).await })?
            {
                self.tag = Some(tag);
                return Ok(());
            }
            // What is there may be this very write, or an earlier one, whose reply was lost.
            if self.look()?.is_some_and(|found| found == manifest) {
                return Ok(());
            }
        }
        let cause = "the server refuses a conditional write whose condition holds".into();
        Err(Error::Bucket { action: "write", path: self.segments.client.path(MANIFEST), cause })
    }

    /// Fails with [`Error::Fenced`] if another writer has taken over. This asks at most once an `interval`.
    pub fn confirm(&mut self, interval: Duration) -> Result<()> {
        if self.confirmed.elapsed() < interval {
            return Ok(());
        }
        self.confirmed = Instant::now();
        let tag = self.segments.client.run(|client| async move { client.tag(MANIFEST).await })?;
        if tag == self.tag { Ok(()) } else { self.look().map(drop) }
    }

    /// Reads the manifest, which must be the one that was seen last, or else one of this writer's.
    fn look(&mut self) -> Result<Option<Bytes>> {
        let client = &self.segments.client;
        let (found, tag) = client.run(|client| async move { client.get(MANIFEST).await })?.unzip();
        if tag != self.tag {
            let path = client.path(MANIFEST);
            let found = found.as_ref().ok_or_else(|| Error::damaged(&path, "it is missing"))?;
            if manifest::custody(found, &path)?.writer != self.name {
                return Err(Error::Fenced(client.location.to_path_buf()));
            }
            self.tag = tag;
        }
        Ok(found)
    }

    /// Removes abandoned segments, and those of `unused` that no reader can need. Gives the numbers of all that
    /// went. What a failure leaves is tried again later.
    pub fn sweep(&mut self, unused: impl Iterator<Item = Retirement>) -> Vec<u64> {
        const SWEEPS_PER_GRACE: u32 = 16;
        let (grace, now) = (self.segments.grace, Instant::now());
        if now < self.next_sweep {
            return Vec::new();
        }
        let due: Vec<_> = unused.filter(|each| lease::has_passed(each.at_ms, grace)).collect();
        let abandoned = self.segments.abandoned.lock().clone();
        if due.is_empty() && abandoned.is_empty() {
            return Vec::new();
        }
        let count = abandoned.len();
        let removed = self.remove(abandoned, due, grace);
        self.next_sweep = Instant::now() + grace / SWEEPS_PER_GRACE;
        match &removed {
            Ok(_) => drop(self.segments.abandoned.lock().drain(..count)),
            Err(error) => tracing::warn!("cannot remove old segments: {error}"),
        }
        removed.unwrap_or_default()
    }

    fn remove(&self, mut numbers: Vec<u64>, due: Vec<Retirement>, grace: Duration) -> Result<Vec<u64>> {
        self.segments.client.run(|client| async move {
            let oldest = lease::oldest(&client, grace).await?.unwrap_or(u64::MAX);
            numbers.extend(due.iter().filter(|each| each.generation <= oldest).map(|each| each.number));
            client.remove(numbers.iter().map(|&number| Area::Segments.name(number)).collect()).await?;
            Ok(numbers)
        })
    }

    pub fn has_abandoned(&self) -> bool {
        !self.segments.abandoned.lock().is_empty()
    }

    /// Protects the snapshots that outlive the tenure as a reader's are.
    pub fn end(self, oldest_generation: u64) {
        self.segments.pin(oldest_generation);
    }
}
