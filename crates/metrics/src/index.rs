//! The label index: from labels to series, and back.
//!
//! A series has a *place*, which is its position in [`SERIES_STREAM`], and a *key*, which samples carry. The key's
//! low half is the series' *number*: the least that no other had. Its high half is the same for all series of a metric,
//! so that sorting by key keeps them together. The index is only a cache of that stream, and catches up on use.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, MapBuilder, RecordBatch, StringBuilder};
use arrow::datatypes::Int64Type;
use bifrons_log::{Commit, Error, Kind, Log, Result, SERIES, Snapshot, StreamSpec, TIME};
use hashbrown::{HashMap, HashTable};
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};

use crate::labels::{Label, Labels, NAME};
use crate::matcher::{Matcher, Operator};
use crate::samples::time_column;

/// The stream that has a row for each series of a log, with its key and its labels.
pub const SERIES_STREAM: &str = "bifrons:series";
const LABELS: &str = "labels";

/// The number of the series with this key.
pub(crate) fn number(key: i64) -> usize {
    key as u32 as usize
}

/// The id of the stream of series. Within one, a key always means the same series.
pub(crate) fn generation(snapshot: &Snapshot) -> Option<u64> {
    snapshot.stream(SERIES_STREAM).map(|stream| stream.id())
}

/// The series of one snapshot.
#[derive(Clone, Default)]
pub(crate) struct Index {
    shared: Arc<Shared>,
    /// Later snapshots have more.
    count: usize,
}

#[derive(Default)]
struct Shared {
    known: RwLock<Known>,
    /// Held from choosing keys until they are in the log.
    registering: Mutex<()>,
}

#[derive(Default)]
struct Known {
    /// By place.
    series: Vec<(i64, Labels)>,
    /// The places, by the hash of their labels, which is beside each.
    places: HashTable<(u64, u32)>,
    /// The same by number.
    numbered: Vec<Option<u32>>,
    /// All numbers below this one are taken.
    first_free: usize,
    /// By label name.
    values: HashMap<String, HashTable<Posting>>,
}

/// The series that have a label, in order. They share this copy of it.
struct Posting {
    label: Label,
    places: Vec<u32>,
}

impl Index {
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let Some(stream) = snapshot.stream(SERIES_STREAM) else { return Ok(Self::default()) };
        let (shared, count) = (stream.cache::<Shared>(), stream.next_position() as usize);
        if shared.known.read().series.len() < count {
            let mut known = shared.known.write();
            stream.rows_from(known.series.len() as u64).try_for_each(|rows| known.extend(&rows?))?;
        }
        Ok(Self { shared, count })
    }

    /// The keys of `wanted`. New series are added to the log, where they last unless [`bifrons_log::Health`] counts
    /// more than these `rollbacks`.
    pub fn register(log: &Log, rollbacks: u64, wanted: &[Labels]) -> Result<Vec<i64>> {
        let append = |series: &[(i64, &Labels)]| {
            let (spec, rows) = rows(series)?;
            log.append(Commit::new().built_on(rollbacks).append(SERIES_STREAM, spec, rows))
                .accepted()
                .map(drop)
        };
        if log.snapshot_unsynced().stream(SERIES_STREAM).is_none() {
            append(&[])?;
        }
        let shared = Self::of(&log.snapshot_unsynced())?.shared;
        let _alone = shared.registering.lock();
        let index = Self::of(&log.snapshot_unsynced())?;
        let known = index.shared.known.read();
        let (mut new, mut new_keys, mut metrics) = (Vec::new(), HashMap::new(), HashMap::new());
        let mut free =
            (known.first_free..).filter(|&number| known.numbered.get(number).is_none_or(Option::is_none));
        let key = |labels| {
            known.key(labels).unwrap_or_else(|| {
                *new_keys.entry(labels).or_insert_with(|| {
                    let (number, name) =
                        (free.next().unwrap_or(0) as i64, labels.get(NAME).unwrap_or_default());
                    let of_metric = |places: &[u32]| known.series[places[0] as usize].0 >> 32;
                    let first = || known.posting(NAME, name).map_or(number, of_metric);
                    let key = *metrics.entry(name).or_insert_with(first) << 32 | number;
                    new.push((key, labels));
                    key
                })
            })
        };
        let keys = wanted.iter().map(key).collect();
        drop(known);
        if i32::try_from(index.count + new.len()).is_err() {
            return Err(Error::Invalid(format!("a store has room for {} series", i32::MAX)));
        }
        if !new.is_empty() {
            append(&new)?;
        }
        Ok(keys)
    }

    /// The series that pass all `matchers`, in order of key.
    pub fn select(&self, matchers: &[Matcher]) -> Vec<(i64, Labels)> {
        let known = self.shared.known.read();
        let (mut places, applied) = match known.narrowest(matchers) {
            Some((postings, matcher)) => (postings.concat(), Some(matcher)),
            None => ((0..self.count as u32).collect(), None),
        };
        places.retain(|&place| (place as usize) < self.count);
        for matcher in matchers.iter().filter(|&matcher| Some(matcher) != applied) {
            let mut verdicts = HashMap::new();
            places.retain(|&place| {
                let label = known.series[place as usize].1.find(matcher.name());
                *verdicts.entry(label).or_insert_with(|| matcher.matches(label.map_or("", Label::value)))
            });
        }
        let mut series = places.iter().map(|&place| known.series[place as usize].clone()).collect_vec();
        series.sort_by_key(|(key, _)| *key);
        series
    }

    /// The names of all labels, in order.
    pub fn names(&self) -> Vec<String> {
        self.shared.known.read().values.keys().cloned().sorted().collect()
    }

    /// Lends out a function from a key to its labels.
    pub fn with_labels<T>(&self, read: impl for<'a> FnOnce(&dyn Fn(i64) -> Option<&'a Labels>) -> T) -> T {
        let known = self.shared.known.read();
        read(&|key| Some(&known.series[(*known.numbered.get(number(key))?)? as usize].1))
    }

    /// The series that came after those of `earlier`, which is of the same generation.
    pub fn since(&self, earlier: &Self) -> Vec<(i64, Labels)> {
        self.shared.known.read().series.get(earlier.count..self.count).unwrap_or_default().to_vec()
    }
}

impl Known {
    fn extend(&mut self, rows: &RecordBatch) -> Result<()> {
        let columns = || {
            let keys = rows.column_by_name(SERIES)?.as_primitive_opt::<Int64Type>()?.values();
            let maps = rows.column_by_name(LABELS)?.as_map_opt()?;
            Some((
                keys,
                maps.value_offsets(),
                maps.keys().as_string_opt::<i32>()?,
                maps.values().as_string_opt::<i32>()?,
            ))
        };
        let (keys, offsets, names, values) =
            columns().ok_or_else(|| Error::Internal("the stream of series has other columns".into()))?;
        let mut shared = Vec::new();
        for (&key, &[start, end]) in keys.iter().zip(offsets.array_windows()) {
            let place = self.series.len() as u32;
            shared.clear();
            for entry in start as usize..end as usize {
                let (name, value) = (names.value(entry), values.value(entry));
                let is_same = |posting: &Posting| posting.label.value() == value;
                let posting = self.values.entry_ref(name).or_default();
                let posting =
                    posting.entry(Label::hash_of(name, value), is_same, |each| each.label.own_hash());
                let posting =
                    posting.or_insert_with(|| Posting { label: Label::new(name, value), places: Vec::new() });
                let posting = posting.into_mut();
                posting.places.push(place);
                shared.push(posting.label.clone());
            }
            let labels = Labels::sorted(&shared);
            self.places.insert_unique(labels.own_hash(), (labels.own_hash(), place), |(hash, _)| *hash);
            self.series.push((key, labels));
            self.numbered.resize(self.numbered.len().max(number(key) + 1), None);
            self.numbered[number(key)] = Some(place);
        }
        self.first_free +=
            self.numbered[self.first_free..].iter().take_while(|place| place.is_some()).count();
        Ok(())
    }

    fn key(&self, labels: &Labels) -> Option<i64> {
        let hash = labels.own_hash();
        let found =
            self.places.find(hash, |&(own, place)| own == hash && self.series[place as usize].1 == *labels);
        found.map(|&(_, place)| self.series[place as usize].0)
    }

    fn posting(&self, name: &str, value: &str) -> Option<&[u32]> {
        let posting =
            self.values.get(name)?.find(Label::hash_of(name, value), |each| each.label.value() == value);
        posting.map(|posting| &posting.places[..])
    }

    /// Of the matchers that need their label, the one with the fewest series, and their postings.
    fn narrowest<'a>(&self, matchers: &'a [Matcher]) -> Option<(Vec<&[u32]>, &'a Matcher)> {
        let (mut best, mut fewest) = (None, usize::MAX);
        let needing = matchers.iter().filter(|matcher| !matcher.matches(""));
        for matcher in needing.sorted_by_key(|matcher| matcher.operator() != Operator::Equal) {
            let values = self.values.get(matcher.name());
            let postings: Vec<&[u32]> = if matcher.operator() == Operator::Equal {
                self.posting(matcher.name(), matcher.value()).into_iter().collect()
            } else if values.map_or(0, HashTable::len) < fewest {
                let passing = values.into_iter().flatten().filter(|each| matcher.matches(each.label.value()));
                passing.map(|posting| &posting.places[..]).collect()
            } else {
                continue;
            };
            let count = postings.iter().map(|places| places.len()).sum();
            if count < fewest {
                (best, fewest) = (Some((postings, matcher)), count);
            }
        }
        best
    }
}

/// Rows for the stream of series, and what that is like.
pub(crate) fn rows(series: &[(i64, &Labels)]) -> Result<(StreamSpec, RecordBatch)> {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for (_, labels) in series {
        for label in labels.iter() {
            maps.keys().append_value(label.name());
            maps.values().append_value(label.value());
        }
        maps.append(true)?;
    }
    let rows = RecordBatch::try_from_iter([
        (TIME, time_column(vec![0; series.len()]) as ArrayRef),
        (SERIES, Arc::new(Int64Array::from_iter_values(series.iter().map(|(key, _)| *key)))),
        (LABELS, Arc::new(maps.finish())),
    ])?;
    Ok((StreamSpec { kind: Kind::Table, schema: rows.schema(), cluster_by: None }, rows))
}
