//! What a stream holds, its settings, and how bytes become its events.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{cast, concat_batches, filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimestampMillisecondType};
use bifrons_engine::{Span, Streams};
use bifrons_formats::input::{self, InputFormat, ReadOptions, TableBuilder, TableOptions};
use bifrons_formats::output::Shape;
use bifrons_formats::{quads, time};
use bifrons_log::{Commit, Kind, Log, PartFilter, StreamSpec, StreamView, TIME};
use itertools::Itertools;
use oxrdf::Literal;
use oxrdf::vocab::xsd;
use serde::{Deserialize, Serialize};

use crate::alerts;
use crate::error::{Error, Result};
use crate::live::REJECTS_STREAM;
use crate::records::{self, SETTINGS};
use crate::store::Store;

/// Begins the names of the streams that Bifrons keeps for itself.
pub const RESERVED_PREFIX: &str = "bifrons:";

/// What a stream holds. Its first events decide that, or the columns that are declared for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamKind {
    /// RDF quads.
    Rdf,
    /// Rows with a time.
    Table,
    /// Rows without a time, which a load replaces.
    StaticTable,
    /// Samples of metrics.
    Metrics,
}

impl StreamKind {
    pub(crate) fn of(stream: &StreamView) -> Option<Self> {
        let StreamSpec { kind, schema, .. } = stream.spec();
        match kind {
            Kind::Quads => (stream.next_position() > 0).then_some(Self::Rdf),
            Kind::Table if schema.field_with_name(TIME).is_ok_and(input::is_hidden) => {
                Some(Self::StaticTable)
            }
            Kind::Table => Some(Self::Table),
            Kind::Metrics => Some(Self::Metrics),
            Kind::Graph | Kind::Results | Kind::Blobs => None,
        }
    }

    /// What a stream of this kind holds, in words.
    pub(crate) fn content(self) -> &'static str {
        match self {
            Self::Rdf => "RDF events",
            Self::Table => "table rows",
            Self::StaticTable => "a static table",
            Self::Metrics => "metrics",
        }
    }

    /// Refuses to put data of this kind into a stream of another.
    pub(crate) fn check(self, stream: Option<&Arc<StreamView>>) -> Result<()> {
        match stream.and_then(|stream| Some((stream.name(), Self::of(stream)?))) {
            Some((name, kind)) if kind != self => Err(Error::Invalid(format!(
                "the stream \"{name}\" holds {}, so it cannot take {}; use another name, or delete it first",
                kind.content(),
                self.content()
            ))),
            _ => Ok(()),
        }
    }
}

/// How a stream reads its input, and treats time and repeats. These are stored with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StreamSettings {
    /// How far the watermark stays behind the events, so that disorder within it causes no revision.
    pub delay_ms: u64,
    /// After this much silence, a source without a backlog no longer holds the watermark. The default is 5 s.
    pub idle_ms: u64,
    /// Events that are this much older than the newest are deleted, unless a registered query still reads them.
    pub retention_ms: Option<u64>,
    /// If this is not empty, an appended event is ignored when the stream has one with the same time and the
    /// same values in these columns. Those of RDF are `subject`, `predicate`, `object` and `graph`.
    pub event_key: Vec<String>,
    /// The format of input that does not say which it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<InputFormat>,
    /// How to read a table.
    #[serde(skip_serializing_if = "is_default")]
    pub table: TableOptions,
}

fn is_default(options: &TableOptions) -> bool {
    *options == TableOptions::default()
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self {
            delay_ms: 0,
            idle_ms: 5_000,
            retention_ms: None,
            event_key: Vec::new(),
            format: None,
            table: TableOptions::default(),
        }
    }
}

impl StreamSettings {
    /// Adds these settings to `commit`, with the stream if it is not `existing`, and its declared columns.
    pub(crate) fn store(
        &self,
        name: &str,
        existing: Option<&Arc<StreamView>>,
        commit: Commit,
    ) -> Result<Commit> {
        if own_schema(name).is_none() {
            check_name(name)?;
        }
        let commit = commit.put(records::key(SETTINGS, name), records::encode(self));
        let is_declared = self.table.columns.iter().any(|column| column.from.is_none());
        let options = ReadOptions { table: self.table.clone(), ..ReadOptions::default() };
        match TableBuilder::new(&options)?.schema().filter(|_| is_declared) {
            Some(schema) => {
                StreamKind::Table.check(existing)?;
                Ok(commit.append(name, spec_of(&schema), RecordBatch::new_empty(schema)))
            }
            None if existing.is_none() => Ok(create(commit, name)),
            None => Ok(commit),
        }
    }
}

/// How to read bytes that are meant for one stream. [`Store::decoding`] gives it.
#[derive(Clone, Debug)]
pub struct Decoding {
    /// The format of input that does not say which it has.
    pub format: Option<InputFormat>,
    /// For [`input::read`], or a builder of [`input`].
    pub options: ReadOptions,
}

/// The format of a file of events, for a stream that may have `declared` one. Event lines are what a path means that
/// says nothing.
pub fn format_of_path(path: &Path, declared: Option<InputFormat>) -> Result<InputFormat, input::ReadError> {
    match (InputFormat::of_stream_path(path), declared) {
        (Ok(InputFormat::EventLines) | Err(_), Some(declared)) => Ok(declared),
        (told, _) => told,
    }
}

impl Store {
    /// The settings of a stream. One that has none, or does not exist, has the default ones.
    pub fn settings(&self, stream: &str) -> Result<StreamSettings> {
        let streams = self.streams();
        let stored = streams.snapshots().iter().map(|snapshot| records::get(snapshot, SETTINGS, stream));
        Ok(stored.flatten_ok().next().transpose()?.unwrap_or_default())
    }

    /// Completes `given` with the settings of a stream and the columns that it has so far.
    pub fn decoding(&self, stream: &str, given: ReadOptions) -> Result<Decoding> {
        let StreamSettings { format, table: stored, .. } = self.settings(stream)?;
        let (snapshot, own) = (self.log.snapshot_unsynced(), given.table);
        let existing = snapshot.stream(stream).filter(|it| StreamKind::of(it) == Some(StreamKind::Table));
        let schema = existing.map(|stream| Arc::clone(&stream.spec().schema));
        let table = TableOptions { schema, ..own.or(stored) };
        Ok(Decoding { format, options: ReadOptions { table, ..given } })
    }

    /// Up to `count` of the events that a stream got last, the last first, and what their cells are.
    pub fn newest(&self, name: &str, count: usize) -> Result<(RecordBatch, Shape)> {
        let streams = self.streams();
        let stream = streams.get(name).filter(|it| is_listed(it)).ok_or_else(|| not_found(name))?;
        if stream.spec().kind == Kind::Metrics
            && let Some(snapshot) = streams.snapshots().iter().find(|it| it.stream(name).is_some())
        {
            return Ok((crate::metrics::newest(snapshot, stream, count)?, Shape::Rows));
        }
        let from_position = stream.next_position().saturating_sub(count as u64);
        let (shown, mut batches) = (columns(stream), Vec::new());
        for batch in stream.rows_from(from_position) {
            let batch = batch?;
            let columns = shown_fields(stream).map(|field| Arc::clone(&batch[field.name()])).collect();
            batches.push(RecordBatch::try_new(Arc::clone(&shown), columns)?);
        }
        let all = concat_batches(&shown, &batches)?;
        let backwards: UInt32Array = (0..all.num_rows() as u32).rev().collect();
        let newest = take_record_batch(&all, &backwards)?;
        Ok(if stream.spec().kind == Kind::Quads {
            (as_terms(&newest)?, Shape::Solutions)
        } else {
            (newest, Shape::Rows)
        })
    }
}

/// RDF events as solutions, in which the time is a term too.
fn as_terms(events: &RecordBatch) -> Result<RecordBatch> {
    let literal = |ms| Literal::new_typed_literal(time::format(ms), xsd::DATE_TIME).to_string();
    let mut columns = Vec::<(_, ArrayRef)>::new();
    for (field, column) in events.schema_ref().fields().iter().zip(events.columns()) {
        columns.push((
            field.name(),
            match column.as_primitive_opt::<TimestampMillisecondType>() {
                Some(times) => {
                    Arc::new(StringArray::from_iter_values(times.values().iter().copied().map(literal)))
                }
                None => cast(column, &DataType::Utf8)?,
            },
        ));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// The names and types of a stream's columns, as its users know them.
pub(crate) fn columns(stream: &StreamView) -> SchemaRef {
    let named = |field: &Field| Field::new(input::column_name(field), field.data_type().clone(), true);
    Arc::new(Schema::new(shown_fields(stream).map(named).collect_vec()))
}

fn shown_fields(stream: &StreamView) -> impl Iterator<Item = &Field> {
    let is_shown = |field: &&Field| match stream.spec().kind {
        Kind::Quads => !field.data_type().is_integer(),
        _ => !input::is_hidden(field),
    };
    stream.spec().schema.fields().iter().map(AsRef::as_ref).filter(is_shown)
}

/// Whether users see the stream: it is neither static graphs nor results.
pub(crate) fn is_listed(stream: &StreamView) -> bool {
    !stream.name().starts_with(RESERVED_PREFIX) || [REJECTS_STREAM, alerts::ALL].contains(&stream.name())
}

/// The streams that users see, in order of name.
pub(crate) fn listed(streams: &Streams) -> Vec<&Arc<StreamView>> {
    let all = streams.snapshots().iter().flat_map(|snapshot| snapshot.streams()).filter(|it| is_listed(it));
    all.sorted_by_key(|stream| stream.name()).dedup_by(|one, other| one.name() == other.name()).collect()
}

/// Makes the stream `name` of `log` a copy of the parts of `source` that touch `times`. Of their events it has those
/// whose time and position are `wanted`.
pub(crate) fn copy(
    source: &StreamView,
    times: Span,
    wanted: impl Fn(i64, u64) -> bool,
    log: &Log,
    name: &str,
) -> Result<()> {
    let mut loader = log.loader(name, source.spec().clone());
    for part in source.parts(&PartFilter { time: times.since..=times.last(), ..PartFilter::default() }) {
        let mut rows = part.read_all()?;
        let positions = rows.remove_column(rows.num_columns() - 1);
        let (own, positions) =
            (rows[TIME].as_primitive::<TimestampMillisecondType>(), positions.as_primitive::<Int64Type>());
        let pairs = own.values().iter().zip(positions.values());
        let is_wanted: BooleanArray =
            pairs.map(|(&time, at)| Some(wanted(time, at.cast_unsigned()))).collect();
        loader.push(filter_record_batch(&rows, &is_wanted)?)?;
    }
    Ok(loader.commit(bifrons_log::LoadOptions { receipts: Vec::new(), replace: true }).map(drop)?)
}

pub(crate) fn not_found(name: &str) -> Error {
    Error::NotFound(format!("there is no stream \"{name}\""))
}

/// What a stream of quads is like. Clustering by predicate lets a triple pattern read only its own.
pub(crate) fn quads_spec(kind: Kind) -> StreamSpec {
    StreamSpec { kind, schema: quads::schema(), cluster_by: Some(quads::PREDICATE.to_owned()) }
}

/// What a stream is like whose events a reader gives with these columns.
pub(crate) fn spec_of(schema: &SchemaRef) -> StreamSpec {
    if schema.fields() == quads::schema().fields() {
        return quads_spec(Kind::Quads);
    }
    StreamSpec { kind: Kind::Table, schema: Arc::clone(schema), cluster_by: None }
}

/// The columns of a table that Bifrons fills itself, and users may read.
pub(crate) fn own_schema(name: &str) -> Option<SchemaRef> {
    match name {
        REJECTS_STREAM => Some(crate::live::rejects_schema()),
        alerts::ALL => Some(alerts::schema()),
        _ => None,
    }
}

/// Adds the creation of a stream to `commit`. Its first events decide what it holds.
pub(crate) fn create(commit: Commit, name: &str) -> Commit {
    let schema = own_schema(name).unwrap_or_else(quads::schema);
    commit.append(name, spec_of(&schema), RecordBatch::new_empty(schema))
}

/// Refuses a name that a user's stream cannot have.
pub(crate) fn check_name(stream: &str) -> Result<()> {
    if stream.is_empty() || stream.starts_with(RESERVED_PREFIX) {
        return Err(Error::Invalid(format!(
            "the name of a stream cannot be empty or begin with \"{RESERVED_PREFIX}\""
        )));
    }
    Ok(())
}
