//! The flags that name input files, and loading those into a store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bifrons::input::{InputFormat, ReadOptions, Timing, expand, time_predicate};
use bifrons::oxrdf::NamedNode;
use bifrons::{LoadOptions, Loaded, Result, Source, Store};
use clap::Args;

use crate::progress::Progress;

/// How input files are read, and the static graphs among them.
#[derive(Args)]
#[command(next_help_heading = "Reading files")]
pub struct Reading {
    /// A static graph: the default one, or the one named IRI
    #[arg(long = "graph", value_name = "[IRI=]PATH", value_parser = graph)]
    pub graphs: Vec<(Option<NamedNode>, String)>,
    /// The format of the events: events, turtle, trig, ntriples, nquads, rdfxml or jsonld [default: by extension]
    #[arg(long, value_name = "FORMAT")]
    pub input_format: Option<InputFormat>,
    /// The predicate that gives each observation or graph its time, as an IRI or sosa:resultTime
    #[arg(long,  value_name = "IRI", value_parser = time_predicate)]
    pub time: Option<NamedNode>,
    /// Leave out bad lines and count them, where the default is to refuse the whole input
    #[arg(long)]
    pub skip_bad: bool,
}

impl Reading {
    /// Appends the files that `patterns` name to a stream.
    pub fn load_stream(&self, store: &Store, stream: &str, patterns: &[&str]) -> Result<Loaded> {
        let paths = expand_all(patterns)?;
        let sources = paths.iter().map(|path| Source::path(path, self.input_format)).collect();
        self.load(stream, &paths, |options| store.load(stream, sources, options))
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
            .then(|| self.load("the graphs", &paths, |options| store.load_graphs(graphs, options)))
            .transpose()
    }

    /// Runs a load under a progress bar, and reports what it left out.
    pub fn load(
        &self,
        what: &str,
        paths: &[PathBuf],
        load: impl FnOnce(&LoadOptions) -> Result<Loaded>,
    ) -> Result<Loaded> {
        let size = |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        let read_bytes = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&read_bytes);
        let options = LoadOptions {
            read: ReadOptions {
                timing: self.time.clone().map_or(Timing::Stated, Timing::Predicate),
                skip_bad: self.skip_bad,
                ..ReadOptions::default()
            },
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

/// Splits `NAME=PATH`. Both may hold `=`, so the first split whose path exists wins, or else the first.
pub fn named_path(text: &str) -> Option<(&str, &str)> {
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
