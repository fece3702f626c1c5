//! Loading files of events into a stream.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_formats::input::{self, BadInput, Input, InputFormat, ReadError, ReadOptions, Summary};
use bifrons_formats::quads;
use bifrons_log::{Kind, StreamSpec};

use crate::error::{Error, Result};
use crate::store::Store;

/// Begins the names of the streams that Bifrons keeps for itself.
pub const RESERVED_PREFIX: &str = "bifrons:";

/// Something to load: plain, gzip or zstd.
pub struct Source<'a> {
    name: String,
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
        Self { name: path.display().to_string(), origin: Origin::Path(path, format) }
    }

    /// Any reader or slice of bytes, under the name that errors will give it.
    pub fn reader(name: &str, reader: impl Read + 'a, format: InputFormat) -> Self {
        Self { name: name.to_owned(), origin: Origin::Reader(Input::new(name, reader), format) }
    }

    /// Gives each batch to `sink`, and counts what it skipped in `loaded`.
    pub(crate) fn read(
        self,
        format_of: fn(&Path) -> Result<InputFormat, ReadError>,
        options: &LoadOptions,
        loaded: &mut Loaded,
        sink: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Summary> {
        let (mut input, format) = match self.origin {
            Origin::Path(path, format) => (Input::open(&path)?, format.map_or_else(|| format_of(&path), Ok)?),
            Origin::Reader(input, format) => (input, format),
        };
        if let Some(progress) = options.progress.clone() {
            input = input.with_progress(move |bytes| progress(bytes));
        }
        let summary = input::read(input, format, &options.read, sink)?;
        loaded.skipped += summary.skipped;
        loaded.first_skipped = loaded.first_skipped.take().or(summary.first_skipped.clone());
        Ok(summary)
    }

    /// The receipt of a file that can be read twice.
    fn receipt(&self) -> Result<Option<String>> {
        match &self.origin {
            Origin::Path(path, _) if path.is_file() => Ok(Some(receipt(input::hash(Input::open(path)?)?))),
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
    /// By the content of each source.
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

impl Store {
    /// Appends events to a stream, creating it if need be. They may be in any order.
    ///
    /// When this returns, they are durable. If it fails or is killed, nothing of any source is stored.
    pub fn load(&self, stream: &str, sources: Vec<Source<'_>>, options: &LoadOptions) -> Result<Loaded> {
        check_name(stream)?;
        let _loading = self.activity.loading(stream);
        let by_content = options.repeats == Repeats::SameContent;
        let (snapshot, several) = (self.log.snapshot(), by_content && sources.len() > 1);
        let is_known =
            |receipt: &String| snapshot.stream(stream).is_some_and(|stream| stream.has_receipt(receipt));
        let (mut loader, mut loaded) = (self.log.loader(stream, spec(Kind::Quads)), Loaded::default());
        let (mut names, mut receipts) = (Vec::new(), Vec::new());
        for source in sources {
            // A single source is hashed on the way, and the whole load dropped if it is a repeat.
            if several
                && source.receipt()?.is_some_and(|receipt| is_known(&receipt) || receipts.contains(&receipt))
            {
                loaded.repeated.push(source.name);
                continue;
            }
            names.push(source.name.clone());
            let summary = source
                .read(InputFormat::of_stream_path, options, &mut loaded, |batch| Ok(loader.push(batch)?))?;
            receipts.extend(
                Some(receipt(summary.hash))
                    .filter(|receipt| by_content && summary.events > 0 && !(several && is_known(receipt))),
            );
        }
        if let Repeats::SameKey(key) = &options.repeats {
            receipts.push(key_receipt(key));
        }
        let outcome = loader.commit(bifrons_log::LoadOptions { receipts, replace: false })?;
        loaded.events = outcome.events;
        if outcome.repeated {
            loaded.repeated.extend(names);
        }
        Ok(loaded)
    }
}

fn receipt(hash: u128) -> String {
    format!("file:{hash:032x}")
}

pub(crate) fn key_receipt(idempotency_key: &str) -> String {
    format!("key:{idempotency_key}")
}

/// What a stream of quads is like. Clustering by predicate lets a triple pattern read only its own.
pub(crate) fn spec(kind: Kind) -> StreamSpec {
    StreamSpec { kind, schema: quads::schema(), cluster_by: Some(quads::PREDICATE.to_owned()) }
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
