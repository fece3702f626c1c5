//! From matchers to series and their samples. Equal labels are one series, whichever streams and logs hold it.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bifrons_log::{Kind, Result, Snapshot, StreamView};
use hashbrown::HashMap;
use itertools::Itertools;

use crate::index::Index;
use crate::labels::Labels;
use crate::matcher::Matcher;
use crate::walk::{self, Series, Walk};

/// The series that pass some matchers, numbered from 0 in the order in which they are stored.
///
/// Making it reads no sample, so a series may have none. It is cheap to clone.
#[derive(Clone)]
pub struct Selection(Arc<Selected>);

struct Selected {
    labels: Vec<Labels>,
    sources: Vec<Source>,
}

/// The share of one log.
struct Source {
    streams: Vec<Arc<StreamView>>,
    sorted_keys: Vec<i64>,
    /// For each series of the selection, its place in `sorted_keys`. The first log needs none.
    places: Option<HashMap<usize, usize>>,
}

impl Source {
    fn place(&self, series: usize) -> Option<usize> {
        let place = self.places.as_ref().map_or(Some(series), |places| places.get(&series).copied());
        place.filter(|&place| place < self.sorted_keys.len())
    }
}

impl Selection {
    /// Selects from the streams of metrics among `names`, each in the first snapshot that has it.
    pub fn new(snapshots: &[Snapshot], names: &[String], matchers: &[Matcher]) -> Result<Self> {
        let (mut all, mut sources): (Vec<Labels>, Vec<Source>) = Default::default();
        for (rank, snapshot) in snapshots.iter().enumerate() {
            let shown = names
                .iter()
                .filter(|name| snapshots[..rank].iter().all(|above| above.stream(name).is_none()));
            let streams = shown.filter_map(|name| snapshot.stream(name));
            let streams = streams.filter(|stream| stream.spec().kind == Kind::Metrics).cloned().collect_vec();
            if streams.is_empty() {
                continue;
            }
            let (sorted_keys, labels): (_, Vec<_>) =
                Index::of(snapshot)?.select(matchers).into_iter().unzip();
            let places = if sources.is_empty() {
                all = labels;
                None
            } else {
                Some(merge(&mut all, labels))
            };
            sources.push(Source { streams, sorted_keys, places });
        }
        Ok(Self(Arc::new(Selected { labels: all, sources })))
    }

    /// The number of series.
    pub fn len(&self) -> usize {
        self.0.labels.len()
    }

    /// Whether there is no series.
    pub fn is_empty(&self) -> bool {
        self.0.labels.is_empty()
    }

    /// The labels of a series, which must be below [`Self::len`].
    pub fn labels(&self, series: usize) -> &Labels {
        &self.0.labels[series]
    }

    /// The labels of the series that have a sample within `times_ms`.
    pub fn present(&self, times_ms: RangeInclusive<i64>) -> Result<impl Iterator<Item = &Labels>> {
        let in_source = |source: &Source| walk::present(&source.streams, &source.sorted_keys, &times_ms);
        let marks: Vec<_> = self.0.sources.iter().map(in_source).try_collect()?;
        let is_present = move |&series: &usize| {
            let mut sources = self.0.sources.iter().zip(&marks);
            sources.any(|(source, marks)| source.place(series).is_some_and(|place| marks[place]))
        };
        Ok((0..self.len()).filter(is_present).map(|series| self.labels(series)))
    }

    /// A reader of the samples within `times_ms`. Each thread takes its own.
    pub fn reader(&self, times_ms: RangeInclusive<i64>) -> Reader {
        let walk = |source: &Source| Walk::new(&source.streams, &source.sorted_keys, times_ms.clone());
        Reader {
            selection: self.clone(),
            walks: self.0.sources.iter().map(walk).collect(),
            series: Series::default(),
        }
    }
}

/// Adds those of `more` that `all` lacks. Returns, by place in `all`, the place in `more`.
fn merge(all: &mut Vec<Labels>, more: Vec<Labels>) -> HashMap<usize, usize> {
    let known: HashMap<_, _> = all.iter().cloned().zip(0..).collect();
    let place = |labels: Labels| {
        known.get(&labels).copied().unwrap_or_else(|| {
            all.push(labels);
            all.len() - 1
        })
    };
    more.into_iter().map(place).zip(0..).collect()
}

/// Reads the series of a [`Selection`], fastest in their order.
pub struct Reader {
    selection: Selection,
    walks: Vec<Walk>,
    series: Series,
}

impl Reader {
    /// Calls `visit` for each of `series` that has samples, with its number, their times in milliseconds, which
    /// rise, and their values, which may be [stale](crate::STALE).
    pub fn read(&mut self, series: Range<usize>, mut visit: impl FnMut(usize, &[i64], &[f64])) -> Result<()> {
        for number in series {
            self.series.clear();
            for (source, walk) in self.selection.0.sources.iter().zip(&mut self.walks) {
                if let Some(place) = source.place(number) {
                    walk.read(source.sorted_keys[place], &mut self.series)?;
                }
            }
            let (times_ms, values) = self.series.sorted();
            if !times_ms.is_empty() {
                visit(number, times_ms, values);
            }
        }
        Ok(())
    }
}
