//! Loading files into a stream or a static table.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_formats::input::{self, BadInput, Input, InputFormat, ReadError, ReadOptions, Summary, Timing};
use bifrons_log::{Commit, Kind, Loader, StreamSpec};
use bifrons_metrics::Writer;
use hashbrown::HashSet;
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::grown::{Growth, Known};
use crate::projected::Keep;
use crate::store::Store;
use crate::streams::{Decoding, StreamKind, check_name, format_of_path, quads_spec, spec_of};
use crate::{records, repeats};

/// Something to load: plain, gzip or zstd.
pub struct Source<'a> {
    name: String,
    /// By what a later load finds out that it has grown.
    file: Option<String>,
    origin: Origin<'a>,
}

enum Origin<'a> {
    Path(PathBuf, Option<InputFormat>),
    Reader(Input<'a>, InputFormat),
}

impl<'a> Source<'a> {
    /// A file, or standard input for `-`. Without a `format`, its extension tells.
    pub fn path(path: impl Into<PathBuf>, format: Option<InputFormat>) -> Self {
        let path = path.into();
        Self {
            name: path.display().to_string(),
            file: input::file_iri(&path).filter(|_| path.is_file()),
            origin: Origin::Path(path, format),
        }
    }

    /// Any reader or slice of bytes, under the name that errors will give it.
    pub fn reader(name: &str, reader: impl Read + 'a, format: InputFormat) -> Self {
        Self { name: name.to_owned(), file: None, origin: Origin::Reader(Input::new(name, reader), format) }
    }

    /// Names the file that this is, in place of the `file:` IRI of a path. If a stream has had a file of this name
    /// which has since grown at its end, only the further rows are stored.
    #[must_use]
    pub fn known_as(self, file: String) -> Self {
        Self { file: Some(file), ..self }
    }

    /// Gives each batch to `sink`, and counts what it skipped in `loaded`.
    pub(crate) fn read(
        self,
        format_of: impl Fn(&Path) -> Result<InputFormat, ReadError>,
        options: &LoadOptions,
        loaded: &mut Loaded,
        sink: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Summary> {
        let (input, format) = self.open(format_of, options)?;
        Ok(loaded.count(input::read(input, format, &options.read, sink)?))
    }

    fn open(
        self,
        format_of: impl Fn(&Path) -> Result<InputFormat, ReadError>,
        options: &LoadOptions,
    ) -> Result<(Input<'a>, InputFormat)> {
        let (mut input, format) = match self.origin {
            Origin::Path(path, format) => (Input::open(&path)?, format.map_or_else(|| format_of(&path), Ok)?),
            Origin::Reader(input, format) => (input, format),
        };
        if let Some(progress) = options.progress.clone() {
            input = input.with_progress(move |bytes| progress(bytes));
        }
        Ok((input, format))
    }

    /// A hash of a file that can be read twice.
    fn hash(&self, hash: fn(Input<'_>) -> Result<u128, ReadError>) -> Result<Option<u128>> {
        match &self.origin {
            Origin::Path(path, _) if path.is_file() => Ok(Some(hash(Input::open(path)?)?)),
            _ => Ok(None),
        }
    }
}

/// How to load.
#[derive(Clone, Default)]
pub struct LoadOptions {
    /// Where times come from, and what becomes of bad lines.
    pub read: ReadOptions,
    /// What makes the load a repeat, which is ignored.
    pub repeats: Repeats,
    /// Is told the length of each read, as stored.
    pub progress: Option<Arc<dyn Fn(u64) + Send + Sync>>,
}

/// How a stream knows that it has had a load before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Repeats {
    /// By the content of each source, or of the beginning of [a file that has grown](Source::known_as).
    #[default]
    SameContent,
    /// By this idempotency key, which [appends](crate::live::Append::idempotency_key) share.
    SameKey(String),
    /// It does not: the same content is stored again.
    Never,
}

/// What a load did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    /// The events or triples that it stored.
    pub events: u64,
    /// The sources that it ignored, because the stream has had that very content before.
    pub repeated: Vec<String>,
    /// The bad records that it was allowed to leave out.
    pub skipped: u64,
    /// The first of those.
    pub first_skipped: Option<Box<BadInput>>,
}

impl Loaded {
    fn count(&mut self, summary: Summary) -> Summary {
        self.skipped += summary.skipped;
        self.first_skipped = self.first_skipped.take().or(summary.first_skipped.clone());
        summary
    }
}

impl Store {
    /// Appends events to a stream, creating it if need be. They may be in any order.
    ///
    /// When this returns, they are durable. If it fails or is killed, nothing of any source is stored.
    pub fn load(&self, stream: &str, sources: Vec<Source<'_>>, options: &LoadOptions) -> Result<Loaded> {
        let (mut filling, mut loaded) = (Filling::new(self, stream, options)?, Loaded::default());
        let _loading = self.activity.loading(stream);
        let by_content = options.repeats == Repeats::SameContent;
        let (snapshot, several) = (self.log.snapshot(), by_content && sources.len() > 1);
        let is_known =
            |receipt: &String| snapshot.stream(stream).is_some_and(|stream| stream.has_receipt(receipt));
        let (mut names, mut receipts) = (Vec::new(), Vec::new());
        // A single source is hashed on the way, and the whole load dropped if it is a repeat. Several are read
        // twice, unless the stream is new and they all begin differently.
        let is_new = snapshot.stream(stream).is_none_or(|stream| stream.next_position() == 0);
        let mut starts = sources.iter().map(|source| source.hash(input::hash_of_start).ok().flatten());
        let may_repeat = several && !matches!(self.keep, Keep::Columns) && !(is_new && starts.all_unique());
        for source in sources {
            let hash = if may_repeat { source.hash(input::hash)? } else { None };
            if let Some(hash) =
                hash.filter(|&hash| is_known(&receipt(hash)) || receipts.contains(&receipt(hash)))
            {
                source.file.into_iter().try_for_each(|file| filling.note_repeat(file, hash))?;
                loaded.repeated.push(source.name);
                continue;
            }
            names.push(source.name.clone());
            let summary = filling.read(source, &mut loaded)?;
            receipts.extend(
                Some(receipt(summary.hash))
                    .filter(|receipt| by_content && summary.events > 0 && !(several && is_known(receipt))),
            );
        }
        if let Repeats::SameKey(key) = &options.repeats {
            receipts.push(key_receipt(key));
        }
        let files = filling.notes();
        let outcome = filling.commit(bifrons_log::LoadOptions { receipts, replace: false })?;
        loaded.events = outcome.events;
        if outcome.repeated {
            loaded.repeated.extend(names);
            // The stream has had this content under another name.
            self.log
                .append(files.into_iter().fold(Commit::new(), |all, (key, known)| all.put(key, known)))
                .wait()?;
        }
        Ok(loaded)
    }

    /// Stores a table without times, which SQL can join with streams. The sources replace what it held before.
    ///
    /// If this fails or is killed, nothing changes.
    pub fn load_table(&self, name: &str, sources: Vec<Source<'_>>, options: &LoadOptions) -> Result<Loaded> {
        let mut options = options.clone();
        options.read.timing = Timing::Static { graph: None };
        let (mut filling, mut loaded) = (Filling::new(self, name, &options)?, Loaded::default());
        let _loading = self.activity.loading(name);
        for source in sources {
            filling.read(source, &mut loaded)?;
        }
        if filling.loader.is_none() {
            return Err(Error::Invalid(format!("the input for the table \"{name}\" has no columns")));
        }
        let replace = bifrons_log::LoadOptions { receipts: Vec::new(), replace: true };
        Ok(Loaded { events: filling.commit(replace)?.events, ..loaded })
    }
}

/// A load under way. Its first rows tell what the stream holds.
struct Filling<'a> {
    store: &'a Store,
    stream: &'a str,
    format: Option<InputFormat>,
    options: LoadOptions,
    /// How many of the next rows the stream has already.
    known_rows: u64,
    /// The records of how much it has read of each file.
    files: Vec<(String, Known)>,
    event_key: Vec<String>,
    seen_keys: HashSet<u128>,
    loader: Option<Loader>,
    /// With the token that keeps its series from being forgotten.
    samples: Option<(Writer, Arc<()>)>,
}

impl<'a> Filling<'a> {
    fn new(store: &'a Store, stream: &'a str, options: &LoadOptions) -> Result<Self> {
        check_name(stream)?;
        let Decoding { format, options: mut read } = store.decoding(stream, options.read.clone())?;
        let event_key = store.settings(stream)?.event_key;
        if let (Keep::Only(kept), Timing::Stated, []) = (&store.keep, &read.timing, &event_key[..]) {
            read.projection = kept.get(stream).cloned().map(Arc::new);
        }
        Ok(Self {
            store,
            stream,
            format,
            options: LoadOptions { read, ..options.clone() },
            known_rows: 0,
            files: Vec::new(),
            event_key,
            seen_keys: HashSet::new(),
            loader: None,
            samples: None,
        })
    }

    fn read(&mut self, source: Source<'_>, loaded: &mut Loaded) -> Result<Summary> {
        let (options, declared) = (self.options.clone(), self.format);
        let is_noted =
            options.repeats == Repeats::SameContent && !matches!(options.read.timing, Timing::Static { .. });
        let (name, file) = (source.name.clone(), source.file.clone().filter(|_| is_noted));
        let path = if let Origin::Path(path, _) = &source.origin { Some(path.clone()) } else { None };
        let (mut input, format) = source.open(|path| format_of_path(path, declared), &options)?;
        if let Some(file) = &file
            && let Some(known) = Known::find(&self.store.log.snapshot(), self.stream, file)?
        {
            let has_grown;
            (has_grown, input) = match path {
                Some(path) => (known.growth(&path)? != Growth::Changed, input),
                None => known.begins(&name, input)?,
            };
            self.known_rows = if has_grown { known.rows } else { 0 };
        }
        let is_guess = matches!(self.store.keep, Keep::Columns);
        if format.is_metrics() && !is_guess {
            let (mut writer, token) = self.samples.take().unwrap_or_else(|| self.store.writer(self.stream));
            let loader = self.loader(bifrons_metrics::spec)?;
            let summary = crate::metrics::load(input, format, &options.read, &mut writer, loader)?;
            self.samples = Some((writer, token));
            self.note(file, &summary);
            return Ok(loaded.count(summary));
        }
        let summary = match is_guess {
            true => {
                Summary { schema: input::guess_columns(input, format, &options.read)?, ..Summary::default() }
            }
            false => loaded.count(input::read(input, format, &options.read, |batch| self.push(batch))?),
        };
        self.note(file, &summary);
        if let Some(schema) = &summary.schema {
            if options.read.projection.is_none() {
                self.push(RecordBatch::new_empty(Arc::clone(schema)))?;
            }
            self.options.read.table.schema = Some(Arc::clone(schema));
        }
        Ok(summary)
    }

    /// Ends a source, and notes how much has been read of its `file`.
    fn note(&mut self, file: Option<String>, summary: &Summary) {
        self.known_rows = 0;
        self.files.extend(file.filter(|_| summary.events > 0).map(|file| (file, Known::of(summary))));
    }

    /// Notes that `file` has a content that the stream has had, perhaps under another name.
    fn note_repeat(&mut self, file: String, hash: u128) -> Result<()> {
        let snapshot = self.store.log.snapshot();
        if Known::find(&snapshot, self.stream, &file)?.is_none_or(|known| known.hash != hash) {
            let stored = records::all::<Known>(&snapshot, &records::files(self.stream))?;
            let same =
                self.files.iter().chain(&stored).map(|(_, known)| *known).find(|known| known.hash == hash);
            self.files.extend(same.map(|known| (file, known)));
        }
        Ok(())
    }

    fn notes(&self) -> Vec<(String, Vec<u8>)> {
        let kind = records::files(self.stream);
        self.files.iter().map(|(file, known)| (records::key(&kind, file), records::encode(known))).collect()
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (spec, rows) = (spec_of(batch.schema_ref()), batch.num_rows());
        let known = self.known_rows.min(rows as u64) as usize;
        self.known_rows -= known as u64;
        let mut batches = vec![batch.slice(known, rows - known)];
        if !self.event_key.is_empty() && self.kind(&spec)? != StreamKind::StaticTable {
            let snapshot = self.store.log.snapshot_unsynced();
            let stream = snapshot.stream(self.stream).filter(|stream| stream.spec().kind == spec.kind);
            batches = repeats::remove(batches, &self.event_key, &spec, stream, &mut self.seen_keys)?;
        }
        let loader = self.loader(|| spec)?;
        batches.into_iter().try_for_each(|batch| Ok(loader.push(batch)?))
    }

    fn loader(&mut self, spec: impl FnOnce() -> StreamSpec) -> Result<&mut Loader> {
        let loader = match self.loader.take() {
            Some(loader) => loader,
            None => {
                let spec = spec();
                self.kind(&spec)?.check(self.store.log.snapshot_unsynced().stream(self.stream))?;
                self.store.log.loader(self.stream, spec)
            }
        };
        Ok(self.loader.insert(loader))
    }

    fn kind(&self, spec: &StreamSpec) -> Result<StreamKind> {
        match (spec.kind, &self.options.read.timing) {
            (Kind::Table, Timing::Static { .. }) => Ok(StreamKind::StaticTable),
            (Kind::Table, _) => Ok(StreamKind::Table),
            (_, Timing::Static { .. }) => Err(Error::Invalid(
                "a static table is read from CSV, JSON or Parquet; load RDF as a graph".into(),
            )),
            (Kind::Metrics, _) => Ok(StreamKind::Metrics),
            _ => Ok(StreamKind::Rdf),
        }
    }

    /// A load without rows leaves the stream as it is, or creates it empty.
    fn commit(self, options: bifrons_log::LoadOptions) -> Result<bifrons_log::Loaded> {
        let (log, read, notes) = (&self.store.log, &self.options.read, self.notes());
        // The stream gets all columns, in their order, and the load's rows are narrower.
        if let Some(schema) = read.table.schema.as_ref().filter(|_| read.projection.is_some()) {
            let no_rows = RecordBatch::new_empty(Arc::clone(schema));
            log.append(Commit::new().append(self.stream, spec_of(schema), no_rows)).wait()?;
        }
        let mut loader = self.loader.unwrap_or_else(|| {
            let existing = log.snapshot_unsynced().stream(self.stream).map(|it| it.spec().clone());
            log.loader(self.stream, existing.unwrap_or_else(|| quads_spec(Kind::Quads)))
        });
        let commit = |mut loader: Loader| {
            notes.into_iter().for_each(|(key, known)| loader.put(key, known));
            Ok(loader.commit(options)?)
        };
        let Some((writer, _token)) = self.samples else { return commit(loader) };
        // Encoding comes first, so that other writers do not wait for it.
        loader.staged()?;
        let _alone = self.store.activity.admitting.lock();
        commit(writer.recheck(loader)?)
    }
}

pub(crate) fn receipt(hash: u128) -> String {
    format!("file:{hash:032x}")
}

pub(crate) fn key_receipt(idempotency_key: &str) -> String {
    format!("key:{idempotency_key}")
}
