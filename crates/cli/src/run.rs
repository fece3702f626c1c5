//! `bifrons run` and `bifrons explain`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use bifrons::follow::{Following, Mirror};
use bifrons::input::InputFormat;
use bifrons::input::expand;
use bifrons::live::{Clock, Live, Start};
use bifrons::output::{OutputFormat, Shape, WriteError, Writer};
use bifrons::{Bounds, Query, Store, parse_instant};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use miette::{IntoDiagnostic, Result, miette};
use reqwest::Method;
use reqwest::header::ACCEPT;
use serde_json::json;
use tokio::runtime;

use crate::destination;
use crate::follow::{Feeds, Pipe, is_pipe};
use crate::inputs::{Reading, named_path};
use crate::progress::Progress;
use crate::remote::{Credentials, Remote};
use crate::signals::Interruptions;

pub const EXAMPLES: &str = "\
Examples:
  bifrons run slowdown.rq --input traffic=traffic.nq
  bifrons run slowdown.rq --data store --from 2024-05-01T00:00:00Z --output slow.parquet
  bifrons run slowdown.rq --url http://127.0.0.1:8080 --follow
  tail -F traffic.nq | bifrons run slowdown.rq --input traffic=- --follow
  bifrons run -e 'SELECT * { ?s ?p ?o } LIMIT 5' --graph sensors.ttl";

#[derive(Args)]
pub struct Run {
    /// The file that holds the query, or - for standard input
    #[arg(value_name = "QUERY_FILE", required_unless_present = "text", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The query itself
    #[arg(short = 'e', long = "execute", value_name = "TEXT")]
    text: Option<String>,
    /// The query's language [default: by the file's extension, else sparql]
    #[arg(long, value_enum, ignore_case = true)]
    lang: Option<Language>,
    /// Events of the stream NAME: a path, a glob, or - for standard input; plain, gzip or zstd
    #[arg(long = "input", value_name = "NAME=PATH", value_parser = input)]
    inputs: Vec<(String, String)>,
    /// A store to read. An input or graph of the same name hides the stored one
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A server to ask, such as http://127.0.0.1:8080
    #[arg(long, conflicts_with_all = ["data", "inputs", "graphs"])]
    url: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// Go on with the events that reach the server, the store or an input that is - or a pipe, and write each
    /// result at once
    #[arg(long, conflicts_with = "to")]
    follow: bool,
    /// The first instant, as RFC 3339 or milliseconds [default: the first at which a window holds an event]
    #[arg(long, value_name = "TIME", value_parser = parse_instant, allow_negative_numbers = true)]
    from: Option<i64>,
    /// The last instant [default: the last at which a window holds an event]
    #[arg(long, value_name = "TIME", value_parser = parse_instant, allow_negative_numbers = true)]
    to: Option<i64>,
    /// table, jsonl, csv, parquet, sparql-json, sparql-xml, sparql-csv or sparql-tsv; for triples also turtle,
    /// ntriples, rdfxml, jsonld or events [default: by the extension of --output, else table or turtle]
    #[arg(short, long)]
    format: Option<OutputFormat>,
    /// Write the result to this file, which appears once it is complete
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    /// Janus-QL, RSP-QL or plain SPARQL 1.1
    #[value(aliases = ["janusql", "rspql"])]
    Sparql,
}

fn input(text: &str) -> Result<(String, String), String> {
    let split = named_path(text).filter(|(name, path)| !name.is_empty() && !path.is_empty());
    split
        .map(|(name, path)| (name.into(), path.into()))
        .ok_or_else(|| format!("name the stream too, as in traffic={text}"))
}

impl Run {
    pub fn run(self) -> Result<()> {
        let to_terminal = self.output_path().is_none() && io::stdout().is_terminal();
        if to_terminal && self.format == Some(OutputFormat::Parquet) {
            return Err(miette!("Parquet is not for a terminal: add --output PATH"));
        }
        self.check_output()?;
        if let Some(url) = &self.url {
            return self.ask(url, "query");
        }
        if self.follow {
            return self.follow();
        }
        let query = self.prepare()?;
        let format = self.format(query.shape())?;
        let rows = query.run(self.bounds())?;
        let mut bar = Some(Progress::of_share("Evaluating".into(), rows.progress()));
        destination::write(self.output_path(), |destination| {
            let mut writer = Writer::new(destination, format, query.shape(), query.schema())?;
            for batch in rows {
                bar.take_if(|_| to_terminal);
                writer.write(&batch?)?;
            }
            bar.take();
            writer.finish()?;
            Ok(())
        })
    }

    pub fn explain(self) -> Result<()> {
        self.check_output()?;
        if let Some(url) = &self.url {
            return self.ask(url, "explain");
        }
        let text = self.prepare()?.explain(self.bounds())?;
        destination::write(self.output_path(), |destination| {
            Ok(destination.write_all(text.as_bytes()).map_err(WriteError::Io)?)
        })
    }

    fn prepare(&self) -> Result<Query> {
        let (text, base_iri) = self.checked_text()?;
        let store = match &self.data {
            Some(folder) => Store::open_read_only(folder)?.overlay(),
            None => Store::scratch(),
        };
        self.load(&store, |_| true)?;
        Ok(store.prepare(&text, base_iri.as_deref())?)
    }

    /// Loads the graphs and the inputs that are `wanted`. The streams of the others are created empty.
    fn load(&self, store: &Store, wanted: fn(&str) -> bool) -> Result<()> {
        for stream in self.inputs.iter().map(|(stream, _)| stream).unique() {
            let patterns =
                self.inputs.iter().filter(|(name, _)| name == stream).map(|(_, pattern)| pattern.as_str());
            self.reading.load_stream(
                store,
                stream,
                &patterns.filter(|pattern| wanted(pattern)).collect_vec(),
            )?;
        }
        self.reading.load_graphs(store)?;
        Ok(())
    }

    /// Has a server answer on one of its routes, and passes the reply on.
    fn ask(&self, url: &str, route: &str) -> Result<()> {
        let (remote, (text, base_iri)) = (Remote::new(url, &self.credentials)?, self.checked_text()?);
        let body = json!({
            "janusql": text,
            "base_iri": base_iri,
            "from": self.from,
            "to": self.to,
            "format": self.named_format().map(OutputFormat::name),
            "follow": self.follow,
        });
        let usual = [OutputFormat::Turtle, OutputFormat::Table].map(OutputFormat::media_type).join(", ");
        let reply =
            remote.send(remote.request(Method::POST, &[route]).header(ACCEPT, usual).json(&body), &text)?;
        let copy = |destination: &mut dyn io::Write| remote.copy(reply, destination);
        if self.follow {
            destination::write_live(self.output_path(), copy)
        } else {
            destination::write(self.output_path(), copy)
        }
    }

    /// With a store, this starts at its live end. Otherwise it gives the rows of a plain run, each when it is due.
    fn follow(&self) -> Result<()> {
        let (text, base_iri) = self.checked_text()?;
        let (pipes, files): (Vec<_>, Vec<_>) = self.inputs.iter().partition(|(_, path)| is_pipe(path));
        let is_lines = self.reading.input_format.is_none_or(|format| format == InputFormat::EventLines);
        if !pipes.is_empty() && (!is_lines || self.reading.time.is_some()) {
            return Err(miette!(
                "only event lines can be followed, since a document is not read before its end"
            ));
        }
        let store = Store::scratch();
        let mut mirror = self.data.as_deref().map(|folder| Mirror::open(folder, &store)).transpose()?;
        self.load(&store, |path| !is_pipe(path))?;
        // This refuses an unknown stream, which live operation would create and wait for.
        let format = self.format(store.prepare(&text, base_iri.as_deref())?.shape())?;
        Following::check_format(format)?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
        let live = Live::start(store, Clock::system())?;
        let options = bifrons::QueryOptions { base_iri, ..Default::default() };
        let definition = bifrons::live::Definition { options, ..bifrons::live::Definition::new(text) };
        let mut following = runtime.block_on(Following::register(&live, definition))?;
        if let Some(mirror) = &mut mirror {
            let streams = following.inputs().iter().map(|input| &input.stream).unique();
            for stream in streams.filter(|stream| files.iter().all(|(name, _)| name != *stream)) {
                mirror.add(stream)?;
            }
        }
        let usual = if mirror.is_some() { Start::LiveEnd } else { Start::Beginning };
        runtime.block_on(following.start(self.from.map_or(usual, Start::At)))?;
        let skip_bad = self.reading.skip_bad;
        let pipes =
            pipes.into_iter().cloned().map(|(stream, path)| Pipe { stream, path, skip_bad }).collect();
        let interruptions = runtime.block_on(async { Interruptions::catch() })?;
        destination::write_live(self.output_path(), |destination| {
            let writer = Writer::new(destination, format, following.shape(), following.schema())?;
            runtime.block_on(Feeds { live, pipes, mirror }.follow(&mut following, writer, interruptions))
        })
    }

    /// A slip in the query is reported before any time goes into the inputs.
    fn checked_text(&self) -> Result<(String, Option<String>)> {
        let extension =
            self.file.as_ref().and_then(|file| file.extension()).map(|name| name.to_ascii_lowercase());
        if let (None, Some(other @ ("sql" | "promql"))) =
            (self.lang, extension.as_ref().and_then(|name| name.to_str()))
        {
            return Err(miette!(
                "a .{other} query is not supported: Bifrons runs Janus-QL, RSP-QL and SPARQL"
            ));
        }
        let (text, base_iri) = self.query_text()?;
        let options = bifrons::QueryOptions { base_iri: base_iri.clone(), ..Default::default() };
        bifrons::check_syntax(bifrons::Language::Sparql, &text, &options)?;
        Ok((text, base_iri))
    }

    /// The query, and the IRI of its file.
    fn query_text(&self) -> Result<(String, Option<String>)> {
        let Some(path) = &self.file else { return Ok((self.text.clone().unwrap_or_default(), None)) };
        let (text, base_iri) = if path == Path::new("-") {
            (io::read_to_string(io::stdin()), None)
        } else {
            (std::fs::read_to_string(path), bifrons::input::file_iri(path))
        };
        Ok((text.map_err(|error| miette!("cannot read the query {}: {error}", path.display()))?, base_iri))
    }

    fn check_output(&self) -> Result<()> {
        let patterns =
            self.inputs.iter().map(|input| &input.1).chain(self.reading.graphs.iter().map(|graph| &graph.1));
        let inputs =
            patterns.flat_map(|pattern| expand(pattern).unwrap_or_default()).chain(self.file.clone());
        self.output_path().map_or(Ok(()), |output| destination::check(output, inputs))
    }

    fn bounds(&self) -> Bounds {
        Bounds { from: self.from, to: self.to }
    }

    fn output_path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    fn named_format(&self) -> Option<OutputFormat> {
        self.format.or_else(|| OutputFormat::from_path(self.output_path()?))
    }

    fn format(&self, shape: Shape) -> Result<OutputFormat> {
        let usual = if shape == Shape::Triples { OutputFormat::Turtle } else { OutputFormat::Table };
        let format = self.named_format().unwrap_or(usual);
        format.check(shape).into_diagnostic()?;
        Ok(format)
    }
}
