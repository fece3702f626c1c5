//! The flags that name input files, and loading those into a store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bifrons::input::{InputFormat, ReadOptions, Timing, expand, time_predicate};
use bifrons::oxrdf::NamedNode;
use bifrons::{Error, LoadOptions, Loaded, Result, Source, Store};
use clap::Args;
use itertools::Itertools;

use crate::progress::Progress;
use crate::table_flags::TableFlags;

/// How input files are read, and the static data among them.
#[derive(Args)]
#[command(next_help_heading = "Reading files")]
pub struct Reading {
    /// A static table, which has no times: CSV, JSON or Parquet
    #[arg(long = "table", value_name = "NAME=PATH", value_parser = named_input)]
    tables: Vec<(String, String)>,
    /// A static graph: the default one, or the one named IRI
    #[arg(long = "graph", value_name = "[IRI=]PATH", value_parser = graph)]
    pub graphs: Vec<(Option<NamedNode>, String)>,
    /// The format of the events: csv, jsonl, parquet, openmetrics, events, turtle, trig, ntriples, nquads, rdfxml
    /// or jsonld [default: by extension]
    #[arg(long, value_name = "FORMAT")]
    pub input_format: Option<InputFormat>,
    #[command(flatten)]
    pub table: TableFlags,
    /// Leave out bad lines and count them, where the default is to refuse the whole input
    #[arg(long)]
    pub skip_bad: bool,
}

impl Reading {
    /// How to read events of a format, or else static data.
    pub fn options(&self, format: Option<InputFormat>) -> Result<ReadOptions> {
        let mut options =
            ReadOptions { skip_bad: self.skip_bad, table: self.table.options()?, ..ReadOptions::default() };
        options.table.time.take_if(|_| format.is_none());
        if let Some(predicate) =
            options.table.time.as_deref().filter(|_| format.is_some_and(|it| !it.is_table()))
        {
            options.timing = Timing::Predicate(time_predicate(predicate)?);
        }
        Ok(options)
    }

    /// The format of a file of events.
    pub fn format(&self, store: &Store, stream: &str, path: &Path) -> Result<InputFormat> {
        let declared = store.settings(stream)?.format;
        Ok(self.input_format.map_or_else(|| bifrons::format_of_path(path, declared), Ok)?)
    }

    /// Each static table with its files.
    pub fn tables(&self) -> Vec<(&str, Vec<&str>)> {
        by_name(&self.tables)
    }

    /// The paths and globs of all static data.
    pub fn static_patterns(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().map(|table| &table.1).chain(self.graphs.iter().map(|graph| &graph.1))
    }

    /// Appends the files that `patterns` name to a stream.
    pub fn load_stream(&self, store: &Store, stream: &str, patterns: &[&str]) -> Result<Loaded> {
        let paths = expand_all(patterns)?;
        let format = paths.first().and_then(|path| self.format(store, stream, path).ok());
        let sources = paths.iter().map(|path| Source::path(path, self.input_format)).collect();
        let loaded = self.load(stream, &paths, format, |options| store.load(stream, sources, options));
        let is_unnamed = patterns == ["-"] && self.input_format.is_none();
        if is_unnamed && format == Some(InputFormat::EventLines) && matches!(loaded, Err(Error::Input(_))) {
            eprintln!(
                "Read standard input as RDF events. For a table, add --input-format csv, jsonl or parquet."
            );
        }
        loaded
    }

    /// Replaces a static table by the files that `patterns` name.
    pub fn load_table(&self, store: &Store, name: &str, patterns: &[&str]) -> Result<Loaded> {
        let paths = expand_all(patterns)?;
        let sources = paths.iter().map(|path| Source::path(path, self.table_format(path))).collect();
        self.load(name, &paths, None, |options| store.load_table(name, sources, options))
    }

    /// `--input-format` is for the events, and applies to a static table only if that has no extension.
    pub fn table_format(&self, path: &Path) -> Option<InputFormat> {
        self.input_format.filter(|_| !InputFormat::of_stream_path(path).is_ok_and(InputFormat::is_table))
    }

    /// Stores the static graphs, if there are any.
    pub fn load_graphs(&self, store: &Store) -> Result<Option<Loaded>> {
        let (mut paths, mut graphs) = (Vec::new(), Vec::new());
        for (name, pattern) in &self.graphs {
            for path in expand(pattern)? {
                graphs.push((name.clone(), Source::path(&path, None)));
                paths.push(path);
            }
        }
        (!graphs.is_empty())
            .then(|| self.load("the graphs", &paths, None, |options| store.load_graphs(graphs, options)))
            .transpose()
    }

    /// Runs a load under a progress bar, and reports what it left out.
    pub fn load(
        &self,
        what: &str,
        paths: &[PathBuf],
        format: Option<InputFormat>,
        load: impl FnOnce(&LoadOptions) -> Result<Loaded>,
    ) -> Result<Loaded> {
        let size = |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        let read_bytes = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&read_bytes);
        let options = LoadOptions {
            read: self.options(format)?,
            progress: Some(Arc::new(move |bytes| _ = counter.fetch_add(bytes, Ordering::Relaxed))),
            ..LoadOptions::default()
        };
        let bar = Progress::of_bytes(format!("Reading {what}"), paths.iter().map(size).sum(), move || {
            read_bytes.load(Ordering::Relaxed)
        });
        let loaded = load(&options)?;
        drop(bar);
        for name in &loaded.repeated {
            eprintln!("Ignored {name}: {what} already has this very content.");
        }
        if let Some(first) = &loaded.first_skipped {
            eprintln!("Skipped {} in {what}. The first: {first}", count(loaded.skipped, "bad record"));
        }
        Ok(loaded)
    }
}

/// The files that paths and globs name.
pub fn expand_all(patterns: &[&str]) -> Result<Vec<PathBuf>> {
    Ok(patterns.iter().map(|pattern| expand(pattern)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// A number with its noun.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Each name with its paths, in the order in which they were given.
pub fn by_name(inputs: &[(String, String)]) -> Vec<(&str, Vec<&str>)> {
    let paths = |name| inputs.iter().filter(|input| input.0 == name).map(|input| input.1.as_str()).collect();
    inputs.iter().map(|input| input.0.as_str()).unique().map(|name| (name, paths(name))).collect()
}

pub fn named_input(text: &str) -> Result<(String, String), String> {
    let split = named_path(text).filter(|(name, path)| !name.is_empty() && !path.is_empty());
    split
        .map(|(name, path)| (name.into(), path.into()))
        .ok_or_else(|| format!("name it too, as in traffic={text}"))
}

/// Splits `NAME=PATH`. Both may hold `=`, so the first split whose path exists wins, or else the first.
fn named_path(text: &str) -> Option<(&str, &str)> {
    let mut splits = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits.clone().find(|(_, path)| Path::new(path).exists()).or_else(|| splits.next())
}

fn graph(text: &str) -> Result<(Option<NamedNode>, String), String> {
    match named_path(text).filter(|_| !Path::new(text).exists()) {
        Some((name, path)) => Ok((Some(iri(name)?), path.to_owned())),
        None => Ok((None, text.to_owned())),
    }
}

fn iri(text: &str) -> Result<NamedNode, String> {
    let bare = text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(text);
    NamedNode::new(bare).map_err(|error| format!("{text} is not an absolute IRI: {error}"))
}
