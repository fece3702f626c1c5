//! Streams of every kind as tables.

mod quads;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Field, Float64Type};
use bifrons_engine::{Error, PartReader, Result, Scan, Selection, Source, Span, Streams, Window};
use bifrons_formats::input::{column_name, is_hidden};
use bifrons_formats::time;
use bifrons_log::{Kind, SERIES, Snapshot, StreamView};
use bifrons_metrics::{Table as Metrics, VALUE, is_stale};
use serde::{Deserialize, Serialize};

pub(crate) use self::quads::cluster;
use crate::language::from_json;

/// What a scan reads of each event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) kind: Kind,
    /// By the names that [`columns`] gives their fields.
    pub(crate) columns: Vec<String>,
    /// The only event times that are wanted, if its window holds others too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) times: Option<Span>,
}

/// The columns of a stream, each with the name by which users know it.
pub(crate) fn columns(stream: &StreamView, streams: &Streams) -> Result<Vec<(String, Field)>> {
    let fields = match stream.spec().kind {
        Kind::Quads | Kind::Graph => quads::fields(),
        Kind::Metrics => metrics(streams.snapshot_of(stream.name()))?.schema().fields().to_vec(),
        Kind::Table | Kind::Results | Kind::Blobs => stream.spec().schema.fields().to_vec(),
    };
    let named = |field: &Arc<Field>| {
        (
            column_name(field).to_owned(),
            Field::new(field.name(), field.data_type().clone(), field.is_nullable()),
        )
    };
    Ok(fields.iter().filter(|field| !is_hidden(field)).map(named).collect())
}

/// Whether a stream's rows have no time.
pub(crate) fn is_static(stream: &StreamView) -> bool {
    stream.spec().kind == Kind::Graph || stream.spec().schema.fields().iter().any(|field| is_hidden(field))
}

fn metrics(snapshot: Option<&Snapshot>) -> Result<Metrics> {
    Metrics::of(snapshot.unwrap_or(&Snapshot::default())).map_err(|error| Error::External(Box::new(error)))
}

impl Source for Reading {
    fn select(&self, part: &PartReader, rows: &mut Selection) -> Result<()> {
        let (first, last) = part.part().time_span();
        match self.times {
            Some(times) if times.intersect(Span::through(first, last)).is_empty() => {
                *rows = Selection::Range(0..0)
            }
            Some(times) if !times.contains(first) || !times.contains(last) => {
                let own = part.times()?;
                rows.retain(|row| times.contains(own[row]));
            }
            _ => {}
        }
        if self.kind == Kind::Metrics {
            let values = part.column(VALUE)?;
            let values = values.as_primitive::<Float64Type>().values();
            rows.retain(|row| !is_stale(values[row]));
        }
        Ok(())
    }

    fn read(&self, part: &PartReader, rows: &Selection) -> Result<Vec<ArrayRef>> {
        let whole = |name: &str| match self.kind {
            _ if name == bifrons_log::TIME => part.column(name),
            Kind::Quads | Kind::Graph => quads::column(part, name),
            Kind::Metrics if name != VALUE => part.derived(name, "label", || {
                let labels = metrics(part.snapshot())?.column(name, &part.column(SERIES)?);
                labels.map_err(|error| Error::External(Box::new(error)))
            }),
            _ => part.column(name),
        };
        self.columns.iter().map(|name| rows.of(&whole(name)?)).collect()
    }
}

/// A scan in words.
pub(crate) fn describe(scan: &Scan) -> String {
    let columns =
        from_json::<Reading>(&scan.source).map(|reading| reading.columns.join(", ")).unwrap_or_default();
    let end = |time_ms: i64| {
        if time_ms == i64::MIN || time_ms == i64::MAX { "…".to_owned() } else { time::format(time_ms) }
    };
    let window = match scan.window {
        Window::Fixed(Span::ALWAYS) => "all of it".to_owned(),
        Window::Fixed(times) => format!("[{}, {})", end(times.since), end(times.until)),
        Window::Sliding(window) if window.grid.step_ms() == 1 && window.range_ms == 1 => {
            "each event".to_owned()
        }
        Window::Sliding(window) => format!("{} ms every {} ms", window.range_ms, window.grid.step_ms()),
    };
    format!("{} ({columns}): {window}", scan.stream)
}
