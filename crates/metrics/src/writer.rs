//! From samples with labels to the rows of a stream, each sample once.
//!
//! Senders mostly send each series in order, so only a sample that is no newer than its series is looked up in the
//! log.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_log::{Commit, Kind, Loader, Log, Part, PartFilter, Result, Snapshot, StreamView};
use itertools::Itertools;

use crate::index::{Index, generation, number};
use crate::labels::{LABELS_BYTES_MAX, Labels};
use crate::metadata::{self, Metadata};
use crate::replicas::{Election, Replica, replica};
use crate::runs::Runs;
use crate::samples::{self, Sample};
use crate::spellings::{Sender, Spellings};
use crate::walk::{Series, Walk};

/// The spellings are forgotten when there are this many, and several for each series.
const SPELLINGS_KEPT: usize = 1 << 20;

/// Prepares the samples for one stream. What [`Self::admit`] gives must be appended before it is called again.
pub struct Writer {
    log: Log,
    stream: String,
    replica_label: Option<String>,
    spellings: Spellings,
    /// The count of failed syncs at which the keys in `spellings` were right.
    rollbacks: u64,
    /// The id that the stream of series had then. A [`Sweep`](crate::Sweep) changes it.
    generation: Option<u64>,
    /// By the number of a series. One that is left from a forgotten series only causes a look at the log.
    states: Vec<State>,
    /// No sample is newer than this but those that `states` knows of.
    floor_ms: i64,
    /// The id and the next position of the stream, unless someone else writes to it.
    expected: Option<(u64, u64)>,
    /// The same when the writer was made.
    first: Option<(u64, u64)>,
    pending: Pending,
}

#[derive(Clone, Copy)]
struct State {
    newest_ms: i64,
    election: Election,
}

#[derive(Default)]
struct Pending {
    samples: Vec<(Sample, Option<Replica>)>,
    /// Those that have no key yet. A provisional key is the complement of a place here.
    labels: Vec<Labels>,
    metadata: BTreeSet<Metadata>,
}

/// Samples that are ready to be appended.
#[derive(Debug)]
pub struct Admitted {
    /// The rows, as [`spec`](crate::spec) describes them.
    pub rows: RecordBatch,
    /// The samples that were left out because their series has one with the same time.
    pub repeated: u64,
    /// Those that were left out because another replica supplies their series.
    pub from_standby: u64,
    /// The rows must be [built on](Commit::built_on) this number.
    pub rollbacks: u64,
}

impl Writer {
    /// A writer to `stream`, which need not exist yet.
    pub fn new(log: &Log, stream: &str) -> Self {
        Self {
            log: log.clone(),
            stream: stream.to_owned(),
            replica_label: None,
            spellings: Spellings::new(),
            rollbacks: log.health().rollbacks,
            generation: None,
            states: Vec::new(),
            floor_ms: i64::MIN,
            expected: None,
            first: log.snapshot().stream(stream).map(|stream| (stream.id(), stream.next_position())),
            pending: Pending::default(),
        }
    }

    /// Takes series that differ only in this label for one, which one replica at a time supplies.
    #[must_use]
    pub fn with_replica_label(self, replica_label: Option<String>) -> Self {
        Self { replica_label, ..self }
    }

    /// Adds samples of one series: times in milliseconds, and values.
    pub fn add(&mut self, labels: Labels, samples: impl IntoIterator<Item = (i64, f64)>) {
        let sender = self.sender(labels);
        samples.into_iter().for_each(|(time_ms, value)| self.push(sender, time_ms, value));
    }

    /// Adds the samples of a part from another log, of which `snapshot` is.
    pub fn add_part(&mut self, snapshot: &Snapshot, part: &Part) -> Result<()> {
        let runs = Runs::decode(std::slice::from_ref(part))?;
        Index::of(snapshot)?.with_labels(|labels_of| {
            for (run, &key) in runs.keys.iter().enumerate() {
                let (Some(labels), (times_ms, values)) = (labels_of(key), runs.get(run)) else {
                    continue;
                };
                self.add(labels.clone(), times_ms.iter().copied().zip(values.iter().copied()));
            }
        });
        Ok(())
    }

    /// The number of samples that wait for [`Self::admit`].
    pub fn pending(&self) -> usize {
        self.pending.samples.len()
    }

    /// Drops them.
    pub fn discard(&mut self) {
        self.pending = Pending::default();
        self.spellings.discard();
    }

    /// The series that `spelling` names. `parse` is called only if it is new.
    pub(crate) fn spelled(
        &mut self,
        spelling: &[u8],
        parse: impl FnOnce() -> Result<Labels, String>,
    ) -> Result<Sender, String> {
        if self.pending.samples.is_empty() && self.pending.labels.is_empty() {
            let generation = generation(&self.log.snapshot_unsynced());
            if std::mem::replace(&mut self.generation, generation) != generation {
                self.spellings = Spellings::new();
            }
        }
        let digest = self.spellings.digest(spelling);
        if let Some(sender) = self.spellings.get(digest) {
            return Ok(sender);
        }
        if spelling.len() > LABELS_BYTES_MAX {
            return Err(format!("the labels are longer than the limit of {} KiB", LABELS_BYTES_MAX >> 10));
        }
        let labels = parse()?;
        labels.check()?;
        let sender = self.sender(labels);
        self.spellings.insert(digest, sender);
        Ok(sender)
    }

    fn sender(&mut self, labels: Labels) -> Sender {
        let marker = self.replica_label.as_ref().and_then(|name| labels.find(name));
        let replica = marker.map(|label| replica(label.value()));
        let others = marker.map(|marker| labels.iter().filter(|label| *label != marker).cloned().collect());
        self.pending.labels.push(others.unwrap_or(labels));
        Sender { key: -(self.pending.labels.len() as i64), replica }
    }

    pub(crate) fn push(&mut self, Sender { key, replica }: Sender, time_ms: i64, value: f64) {
        self.pending.samples.push((Sample { key, time_ms, value }, replica));
    }

    /// Has the samples so far kept, whichever replica they are from.
    pub(crate) fn exempt_from_election(&mut self) {
        self.pending.samples.iter_mut().for_each(|(_, replica)| *replica = None);
    }

    pub(crate) fn describe(&mut self, metadata: Metadata) {
        self.pending.metadata.insert(metadata);
    }

    /// Puts new series and metadata into the log, and gives those of the added samples that are to be stored.
    ///
    /// If they go to a `loader`, its rows so far count as stored.
    pub fn admit(&mut self, loader: Option<&mut Loader>) -> Result<Admitted> {
        let offered = self.give_keys().inspect_err(|_| self.spellings = Spellings::new())?;
        let snapshot = self.log.snapshot_unsynced();
        let stream = snapshot.stream(&self.stream).filter(|stream| stream.spec().kind == Kind::Metrics);
        let actual = stream.map(|stream| (stream.id(), stream.next_position()));
        if actual != self.expected {
            self.floor_ms = stream.and_then(|stream| stream.time_span()).map_or(i64::MIN, |(_, last)| last);
        }
        let (mut kept, mut doubtful) = (Vec::with_capacity(offered.len()), Vec::new());
        for (sample, replica) in &offered {
            if self.states.len() <= number(sample.key) {
                self.states.resize(
                    number(sample.key) + 1,
                    State { newest_ms: i64::MIN, election: Election::default() },
                );
            }
            let State { newest_ms, election } = &mut self.states[number(sample.key)];
            if replica.is_none_or(|replica| election.admits(replica, sample, *newest_ms)) {
                if sample.time_ms > self.floor_ms.max(*newest_ms) { &mut kept } else { &mut doubtful }
                    .push(*sample);
                *newest_ms = sample.time_ms.max(*newest_ms);
            }
        }
        let elected = kept.len() + doubtful.len();
        if !doubtful.is_empty() {
            let staged = loader.map(|loader| loader.staged().map(Arc::new)).transpose()?;
            kept.extend(unstored(doubtful, &stream.cloned().into_iter().chain(staged).collect_vec())?);
            kept.sort_by_key(Sample::identity);
            kept.dedup_by_key(|sample| sample.identity());
        }
        self.expected = actual.map(|(id, position)| (id, position + kept.len() as u64));
        let (repeated, from_standby) = ((elected - kept.len()) as u64, (offered.len() - elected) as u64);
        Ok(Admitted { rows: samples::batch(&kept)?, repeated, from_standby, rollbacks: self.rollbacks })
    }

    /// A load of what this writer has admitted, less the samples that others have stored meanwhile. They must wait
    /// from this call until it is committed.
    pub fn recheck(&self, mut loader: Loader) -> Result<Loader> {
        let snapshot = self.log.snapshot_unsynced();
        let Some(stream) = snapshot.stream(&self.stream).filter(|stream| stream.spec().kind == Kind::Metrics)
        else {
            return Ok(loader);
        };
        let from_position =
            self.first.filter(|&(id, _)| id == stream.id()).map_or(0, |(_, position)| position);
        let meets = |part: &Part| {
            let (first_ms, last_ms) = part.time_span();
            !stream.parts(&PartFilter { time: first_ms..=last_ms, from_position, cluster: None }).is_empty()
        };
        let parts = loader.staged()?.parts(&PartFilter::default());
        if !parts.iter().any(meets) {
            return Ok(loader);
        }
        let mut checked = self.log.loader(&self.stream, samples::spec());
        checked.build_on(self.rollbacks);
        for part in &parts {
            let all = samples::of(part)?;
            let kept = if meets(part) { unstored(all, std::slice::from_ref(stream))? } else { all };
            checked.push(samples::batch(&kept)?)?;
        }
        Ok(checked)
    }

    /// Admits the added samples, appends them and waits for the sync.
    pub fn commit(&mut self) -> Result<Admitted> {
        let admitted = self.admit(None)?;
        let commit = Commit::new().built_on(admitted.rollbacks);
        self.log.append(commit.append(&self.stream, samples::spec(), admitted.rows.clone())).wait()?;
        Ok(admitted)
    }

    /// Takes the pending samples, each with the key of its series.
    fn give_keys(&mut self) -> Result<Vec<(Sample, Option<Replica>)>> {
        let Pending { mut samples, labels, metadata } = std::mem::take(&mut self.pending);
        let health = self.log.health();
        if std::mem::replace(&mut self.rollbacks, health.rollbacks) != health.rollbacks {
            return Err(health.write_error.unwrap_or(bifrons_log::Error::RolledBack));
        }
        if !metadata.is_empty() {
            metadata::store(&self.log, metadata)?;
        }
        if labels.is_empty() {
            return Ok(samples);
        }
        let keys = Index::register(&self.log, self.rollbacks, &labels)?;
        let lasting = |key: i64| if key < 0 { keys[!key as usize] } else { key };
        samples.iter_mut().for_each(|(sample, _)| sample.key = lasting(sample.key));
        self.spellings.settle(lasting);
        if self.spellings.len() > SPELLINGS_KEPT + 4 * self.states.len() {
            self.spellings = Spellings::new();
        }
        Ok(samples)
    }
}

/// Those of `samples` that `streams` lack.
fn unstored(mut samples: Vec<Sample>, streams: &[Arc<StreamView>]) -> Result<Vec<Sample>> {
    samples.sort_by_key(Sample::identity);
    let keys = samples.iter().map(|sample| sample.key).dedup().collect_vec();
    let (first_ms, last_ms) =
        samples.iter().map(|sample| sample.time_ms).minmax().into_option().unwrap_or_default();
    let (mut walk, mut stored) = (Walk::new(streams, &keys, first_ms..=last_ms), Series::default());
    let mut missing = Vec::new();
    for run in samples.chunk_by(|a, b| a.key == b.key) {
        stored.clear();
        walk.read(run[0].key, &mut stored)?;
        let (times_ms, _) = stored.sorted();
        missing.extend(run.iter().filter(|sample| times_ms.binary_search(&sample.time_ms).is_err()));
    }
    Ok(missing)
}
