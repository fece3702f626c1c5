//! Storing events. A request is stored whole or not at all, and answered once it is synced.
//!
//! A body that fits in memory becomes one commit of the write-ahead log. A longer one, and one of metrics,
//! streams into segments, as a file does.

use std::path::Path;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use bifrons::arrow::array::RecordBatch;
use bifrons::input::{
    self, BadInput, Input, InputFormat, ReadError, ReadOptions, Summary, TableOptions, Timing,
};
use bifrons::live::{Append, Appended};
use bifrons::{Decoding, LoadOptions, Loaded, Repeats, Source, Store};
use serde::{Deserialize, Serialize};

use crate::error::{Refusal, Result, blocking};
use crate::extract::{Name, Parameters};
use crate::limits::{HELD_TEXT_BYTES_MAX, IDEMPOTENCY_KEY_BYTES_MAX};
use crate::table_words::{Around, TableWords};
use crate::upload::{self, Held, SMALL_BYTES, Upload};
use crate::values::Flag;
use crate::{App, Shared};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reading {
    format: Option<String>,
    /// What the sender calls the body. Its extension tells the format, and errors use it. No file is opened.
    file_name: Option<String>,
    #[serde(alias = "skip-bad")]
    skip_bad: Flag,
    /// The time column of a table, or the predicate that gives RDF its times.
    #[serde(alias = "time-predicate", alias = "time_predicate")]
    time: Option<String>,
    base_iri: Option<String>,
    /// Names the sender, which then has a watermark of its own.
    source: String,
    #[serde(flatten)]
    table: TableWords<Self>,
}

impl Around for Reading {
    const FIELDS: &str = "format, file_name, skip_bad, base_iri, source";
}

impl Reading {
    fn body_name(&self) -> String {
        self.file_name.as_deref().unwrap_or(upload::NAME).to_owned()
    }

    /// How to read the body, by what the request says and else by the settings of its stream.
    fn decoding(&self, app: &App, stream: &str, headers: &HeaderMap) -> Result<(InputFormat, ReadOptions)> {
        let given = ReadOptions {
            base_iri: self.base_iri.clone(),
            skip_bad: self.skip_bad.0,
            table: self.table.over(TableOptions { time: self.time.clone(), ..TableOptions::default() })?,
            ..ReadOptions::default()
        };
        let Decoding { format: declared, mut options } = app.live.store().decoding(stream, given)?;
        let named = match (&self.format, &self.file_name) {
            (Some(name), _) => Some(name.parse()?),
            (None, Some(file_name)) => Some(bifrons::format_of_path(Path::new(file_name), declared)?),
            (None, None) => None,
        };
        let format = upload::format(headers, named, declared)?;
        if let Some(predicate) = self.time.as_deref().filter(|_| !format.is_table()) {
            options.timing = Timing::Predicate(input::time_predicate(predicate)?);
        }
        Ok((format, options))
    }
}

#[derive(Default, Serialize)]
pub struct Stored {
    events: u64,
    repeated: bool,
    repeated_events: u64,
    future_events: u64,
    skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_skipped: Option<String>,
}

impl Stored {
    fn skipping(skipped: u64, first: Option<Box<BadInput>>) -> Self {
        Self { skipped, first_skipped: first.map(|first| first.to_string()), ..Self::default() }
    }
}

pub async fn append(
    State(app): Shared,
    Name(stream): Name,
    Parameters(reading): Parameters<Reading>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Stored>> {
    let (name, idempotency_key) = (reading.body_name(), idempotency_key(&headers)?);
    let upload = Upload::hold(body, &headers, &app.limits).await?;
    let (format, mut options) = reading.decoding(&app, &stream, &headers)?;
    if matches!(options.timing, Timing::Stated) {
        options.timing = Timing::Clock(app.live.clock().now_ms());
    }
    // Two requests with equal content are two observations, with blank nodes of their own.
    options.blank_scope = fastrand::u128(..);
    if let Some(body) = upload.whole().filter(|_| !format.is_metrics()) {
        let (mut parsed, mut parser) = (None, None);
        // A few lines take less time to parse than to hand to another thread.
        if body.bytes <= SMALL_BYTES && is_line_by_line(format, &options) {
            parsed = parse(&name, body.clone(), format, options.clone(), SMALL_BYTES as u64)?;
        }
        if parsed.is_none() {
            parser = Some(app.limits.parsers.take(1).await);
            let (name, options) = (name.clone(), options.clone());
            parsed = blocking(move || Ok(parse(&name, body, format, options, HELD_TEXT_BYTES_MAX)?)).await?;
        }
        if let Some((batches, summary)) = parsed {
            let append =
                Append { partition: reading.source, idempotency_key, ..Append::new(stream, batches) };
            let acknowledgement = app.live.submit(append).await?;
            drop((upload, parser));
            let Appended { events, repeated, repeated_events, future_events, .. } = acknowledgement.await?;
            let stored = Stored::skipping(summary.skipped, summary.first_skipped);
            return Ok(Json(Stored { events, repeated, repeated_events, future_events, ..stored }));
        }
    }
    let repeats = idempotency_key.map_or(Repeats::Never, Repeats::SameKey);
    let options = LoadOptions { read: options, repeats, progress: None };
    store_segments(&app, (name, upload, format), options, move |store, source, options| {
        store.load(&stream, vec![source], options)
    })
    .await
}

/// Stores a file as `bifrons load` does: its events need times of their own, and the same content counts once.
pub async fn load(
    State(app): Shared,
    Name(stream): Name,
    Parameters(reading): Parameters<Reading>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Stored>> {
    let (format, read) = reading.decoding(&app, &stream, &headers)?;
    let repeats = idempotency_key(&headers)?.map_or(Repeats::SameContent, Repeats::SameKey);
    let (file, options) =
        ((reading.body_name(), Upload::new(body), format), LoadOptions { read, repeats, progress: None });
    let known_as = reading.base_iri.or(reading.file_name);
    store_segments(&app, file, options, move |store, source, options| {
        store.load(&stream, vec![known_as.into_iter().fold(source, Source::known_as)], options)
    })
    .await
}

/// Stores a static table, in place of what it held.
pub async fn replace_table(
    State(app): Shared,
    Name(table): Name,
    Parameters(reading): Parameters<Reading>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Stored>> {
    let (format, read) = reading.decoding(&app, &table, &headers)?;
    let (file, options) =
        ((reading.body_name(), Upload::new(body), format), LoadOptions { read, ..LoadOptions::default() });
    store_segments(&app, file, options, move |store, source, options| {
        store.load_table(&table, vec![source], options)
    })
    .await
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = str::from_utf8(key.as_bytes())
        .ok()
        .filter(|key| (1..=IDEMPOTENCY_KEY_BYTES_MAX).contains(&key.len()));
    let refusal = || {
        Refusal::bad_request(format!("an Idempotency-Key is 1 to {IDEMPOTENCY_KEY_BYTES_MAX} bytes of text"))
    };
    Ok(Some(key.ok_or_else(refusal)?.to_owned()))
}

/// Whether the input is read in bounded memory, and not as one document.
fn is_line_by_line(format: InputFormat, options: &ReadOptions) -> bool {
    (matches!(format, InputFormat::EventLines | InputFormat::Csv | InputFormat::Json) || format.is_metrics())
        && !matches!(options.timing, Timing::Predicate(_))
}

/// The events of a body, unless it is longer than `bytes_max` once it is decompressed.
fn parse(
    name: &str,
    body: Held,
    format: InputFormat,
    options: ReadOptions,
    bytes_max: u64,
) -> Result<Option<(Vec<RecordBatch>, Summary)>, ReadError> {
    let (options, mut batches) = (ReadOptions { bytes_max: Some(bytes_max), ..options }, Vec::new());
    let outcome = input::read(Input::new(name, body), format, &options, |batch| {
        batches.push(batch);
        Ok(())
    });
    match outcome {
        Err(ReadError::TooLarge(_)) => Ok(None),
        outcome => Ok(Some((batches, outcome?))),
    }
}

async fn store_segments(
    app: &App,
    (name, upload, format): (String, Upload, InputFormat),
    mut options: LoadOptions,
    load: impl FnOnce(&Store, Source<'_>, &LoadOptions) -> bifrons::Result<Loaded> + Send + 'static,
) -> Result<Json<Stored>> {
    options.read.bytes_max =
        (!is_line_by_line(format, &options.read)).then_some(app.limits.document_bytes_max());
    let (turn, store, reader) =
        (app.limits.loads.take(1).await, app.live.store().clone(), upload.into_reader());
    let loaded = blocking(move || {
        let _turn = turn;
        load(&store, Source::reader(&name, reader, format), &options)
    });
    let loaded = loaded.await?;
    let stored = Stored::skipping(loaded.skipped, loaded.first_skipped);
    Ok(Json(Stored { events: loaded.events, repeated: !loaded.repeated.is_empty(), ..stored }))
}
