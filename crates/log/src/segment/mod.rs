//! Segments: immutable, sorted runs of one stream's rows.
//!
//! A segment is a Parquet file, or in a scratch log perhaps the same row groups in memory. Its summary is in
//! the manifest, so opening a store reads no segment. The statistics of its row groups are read on first use.

mod decode;
mod encode;
mod footer;
mod hybrid;
mod store;
mod write;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub(crate) use self::footer::Extent;
use self::store::Reservation;
pub(crate) use self::store::{SegmentFile, SegmentStore};
use self::write::SegmentWriter;
use crate::columns;
use crate::error::Result;
use crate::layout::Run;
use crate::part::{Part, SeriesSpan, Source, Statistics, shift_span};
use crate::spec::Shape;

/// What the manifest says of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub file: u64,
    pub rows: usize,
    pub time_span: (i64, i64),
    pub position_span: (u64, u64),
    /// What to add to the positions in the file. A load numbers its events before it knows where they go.
    pub position_shift: i64,
    /// The size of the rows when decoded, which bounds what compaction merges.
    pub memory_bytes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<SeriesSpan>,
    pub footer: Extent,
}

impl Summary {
    const EMPTY: Self = Self {
        file: 0,
        rows: 0,
        time_span: (i64::MAX, i64::MIN),
        position_span: (u64::MAX, 0),
        position_shift: 0,
        memory_bytes: 0,
        series: None,
        footer: Extent { offset: 0, bytes: 0, checksum: 0 },
    };

    fn include(&mut self, part: &Statistics, memory_bytes: usize) {
        self.rows += part.rows;
        self.time_span = unite(self.time_span, part.time_span);
        self.position_span = unite(self.position_span, part.position_span);
        self.memory_bytes += memory_bytes;
        let both =
            |a: SeriesSpan, b: SeriesSpan| SeriesSpan { span: unite(a.span, b.span), runs: a.runs + b.runs };
        self.series = self.series.into_iter().chain(part.series).reduce(both);
    }

    pub fn file_bytes(&self) -> u64 {
        self.footer.range().end
    }
}

/// The least span that covers two others.
pub(crate) fn unite<T: Ord>(a: (T, T), b: (T, T)) -> (T, T) {
    (a.0.min(b.0), a.1.max(b.1))
}

pub(crate) struct Segment {
    pub summary: Summary,
    shape: Arc<Shape>,
    body: Body,
}

enum Body {
    File(Arc<SegmentFile>, OnceLock<Vec<Part>>),
    Memory(Option<Arc<Reservation>>, Vec<Part>),
}

impl Segment {
    /// Sorts and stores a run. The file is synced, but its folder is not.
    pub fn write(store: &Arc<SegmentStore>, stream: &str, shape: &Arc<Shape>, run: Run) -> Result<Arc<Self>> {
        let mut summary = Summary::EMPTY;
        summary.position_span = run.cohort.unwrap_or(summary.position_span);
        let reservation = store.reserve_memory(run.bytes());
        let body = if let Some(reservation) = reservation {
            let (mut parts, groups) = (Vec::new(), run.as_groups(shape)?);
            for group in groups.map_or_else(|| run.arrange(shape)?.collect(), Ok)? {
                let bytes = columns::memory_bytes(&group);
                let part = Part::in_memory(shape, group)?;
                summary.include(part.statistics(), bytes);
                parts.push(part);
            }
            Body::Memory(Some(Arc::new(reservation)), parts)
        } else {
            let mut groups = run.arrange(shape)?.peekable();
            let mut writer = SegmentWriter::new(shape, groups.peek().and_then(|first| first.as_ref().ok()))?;
            for group in groups {
                let group = group?;
                let statistics = Statistics::of(&group, shape)?;
                summary.include(&statistics, columns::memory_bytes(&group));
                writer.write(&group, statistics)?;
            }
            let (bytes, footer) = writer.finish(stream)?;
            let file = store.create(bytes.into(), footer)?;
            (summary.file, summary.footer) = (file.number, footer);
            Body::File(file, OnceLock::new())
        };
        Ok(Arc::new(Self { summary, shape: shape.clone(), body }))
    }

    pub fn existing(store: &Arc<SegmentStore>, shape: &Arc<Shape>, summary: Summary) -> Arc<Self> {
        let body = Body::File(store.existing(summary.file, summary.footer), OnceLock::new());
        Arc::new(Self { summary, shape: shape.clone(), body })
    }

    /// The same segment, whose rows are these parts.
    pub fn in_memory(&self, parts: Vec<Part>) -> Arc<Self> {
        Arc::new(Self {
            summary: self.summary.clone(),
            shape: self.shape.clone(),
            body: Body::Memory(None, parts),
        })
    }

    /// The same rows, with `shift` added to every position.
    pub fn shifted(self: &Arc<Self>, shift: i64) -> Result<Arc<Self>> {
        if shift == 0 {
            return Ok(self.clone());
        }
        let mut summary = self.summary.clone();
        summary.position_span = shift_span(summary.position_span, shift);
        summary.position_shift += shift;
        let body = match &self.body {
            Body::File(file, _) => Body::File(file.clone(), OnceLock::new()),
            Body::Memory(reservation, parts) => {
                let parts = parts.iter().map(|part| part.shifted(shift)).collect::<Result<_>>()?;
                Body::Memory(reservation.clone(), parts)
            }
        };
        Ok(Arc::new(Self { summary, shape: self.shape.clone(), body }))
    }

    pub fn file(&self) -> Option<&Arc<SegmentFile>> {
        match &self.body {
            Body::File(file, _) => Some(file),
            Body::Memory(..) => None,
        }
    }

    pub fn parts(&self) -> Result<&[Part]> {
        let (file, cached) = match &self.body {
            Body::File(file, cached) => (file, cached),
            Body::Memory(_, parts) => return Ok(parts),
        };
        if let Some(parts) = cached.get() {
            return Ok(parts);
        }
        let position_shift = self.summary.position_shift;
        let (schema, statistics) = file.describe()?;
        let part = |(index, statistics): (usize, Statistics)| {
            let source = Source::RowGroup { file: file.clone(), index, position_shift };
            Part::new(&self.shape, schema.clone(), statistics.shifted(position_shift), source)
        };
        let parts = statistics.into_iter().enumerate().map(part).collect();
        Ok(cached.get_or_init(|| parts))
    }

    /// Says that [`Self::parts`] is about to be called, so that a bucket can be asked for many footers at once.
    pub fn expect(&self) {
        if let Body::File(file, cached) = &self.body
            && cached.get().is_none()
        {
            file.expect();
        }
    }

    /// Adds the parts that are wanted to `out`.
    pub fn select(&self, is_wanted: impl Fn(&Statistics) -> bool, out: &mut Vec<Part>) {
        let Summary { rows, time_span, position_span, series, .. } = self.summary;
        match self.parts() {
            Ok(parts) => out.extend(parts.iter().filter(|part| is_wanted(part.statistics())).cloned()),
            Err(error) => {
                let statistics =
                    Statistics { rows, time_span, position_span, series, ..Statistics::default() };
                let schema = self.shape.stored.clone();
                out.push(Part::new(&self.shape, schema, statistics, Source::Unreadable(error)));
            }
        }
    }
}
