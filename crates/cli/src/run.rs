//! `bifrons run` and `bifrons explain`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use bifrons::follow::{Following, Mirror};
use bifrons::input::expand;
use bifrons::live::{Clock, Definition, Live, Start};
use bifrons::output::{OutputFormat, Shape, WriteError, Writer};
use bifrons::{Bounds, Language, Query, Store, parse_instant};
use clap::Args;
use itertools::Itertools;
use miette::{IntoDiagnostic, Result, miette};
use reqwest::Method;
use reqwest::header::ACCEPT;
use serde_json::json;
use tokio::runtime;

use crate::destination;
use crate::follow::Feeds;
use crate::inputs::{Reading, named_input};
use crate::pipe::{Pipe, is_pipe};
use crate::progress::Progress;
use crate::query::{GoalFlags, QueryFlags};
use crate::remote::{Credentials, Remote};
use crate::signals::Interruptions;

pub const EXAMPLES: &str = "\
Examples:
  bifrons run slowdown.sql --input traffic=traffic.csv
  bifrons run slowdown.rq --data store --from 2024-05-01T00:00:00Z --output slow.parquet
  bifrons run errors.promql --step 30s --url http://127.0.0.1:8080 --follow
  tail -F clicks.jsonl | bifrons run busy.sql --input clicks=- --input-format jsonl --follow
  bifrons run -e 'SELECT * FROM roads LIMIT 5' --table roads=roads.csv";

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    query: QueryFlags,
    /// Events of the stream NAME: a path, a glob, or - for standard input; plain, gzip or zstd
    #[arg(long = "input", value_name = "NAME=PATH", value_parser = named_input)]
    inputs: Vec<(String, String)>,
    /// A store to read. An input, table or graph of the same name hides the stored one
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A server to ask, such as http://127.0.0.1:8080
    #[arg(long, conflicts_with_all = ["data", "inputs", "tables", "graphs"])]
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
    /// table, jsonl, csv or parquet; for SPARQL also sparql-json, sparql-xml, sparql-csv, sparql-tsv, turtle,
    /// ntriples, rdfxml, jsonld or events [default: by the extension of --output, else table or turtle]
    #[arg(short, long)]
    format: Option<OutputFormat>,
    /// Write the result to this file, which appears once it is complete
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    goals: GoalFlags,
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
        let Definition { language, text, options, .. } = self.query.read(self.goals.goals())?;
        let store = match &self.data {
            Some(folder) => Store::open_read_only(folder)?.overlay(),
            None => Store::scratch(),
        };
        self.load(&store, |_| true)?;
        Ok(store.prepare_in(language, &text, &options)?)
    }

    /// Loads the static data and the inputs that are `wanted`. The streams of the others are created empty.
    fn load(&self, store: &Store, wanted: fn(&str) -> bool) -> Result<()> {
        for (stream, mut patterns) in crate::inputs::by_name(&self.inputs) {
            patterns.retain(|pattern| wanted(pattern));
            self.reading.load_stream(store, stream, &patterns)?;
        }
        for (name, patterns) in self.reading.tables() {
            self.reading.load_table(store, name, &patterns)?;
        }
        self.reading.load_graphs(store)?;
        Ok(())
    }

    /// Has a server answer on one of its routes, and passes the reply on.
    fn ask(&self, url: &str, route: &str) -> Result<()> {
        let remote = Remote::new(url, &self.credentials)?;
        let Definition { language, text, options, .. } = self.query.read(self.goals.goals())?;
        let mut body = json!(options);
        body[language.name()] = json!(text);
        (body["from"], body["to"], body["follow"]) = (json!(self.from), json!(self.to), json!(self.follow));
        body["format"] = json!(self.named_format().map(OutputFormat::name));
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
        let definition = self.query.read(self.goals.goals())?;
        let (pipes, files): (Vec<_>, Vec<_>) = self.inputs.iter().partition(|(_, path)| is_pipe(path));
        let store = Store::scratch();
        let mut mirror = self.data.as_deref().map(|folder| Mirror::open(folder, &store)).transpose()?;
        self.load(&store, |path| !is_pipe(path))?;
        let pipes = pipes.into_iter().map(|(stream, path)| Pipe::new(&store, stream, path, &self.reading));
        let pipes: Vec<_> = pipes.try_collect()?;
        // This refuses an unknown stream, which live operation would create and wait for.
        if definition.language == Language::Sparql || pipes.is_empty() {
            store.prepare_in(definition.language, &definition.text, &definition.options)?;
        }
        let runtime = runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
        let live = Live::start(store, Clock::system())?;
        let mut following = runtime.block_on(Following::register(&live, definition))?;
        let format = self.format(following.shape())?;
        Following::check_format(format)?;
        if let Some(mirror) = &mut mirror {
            let streams = following.inputs().iter().map(|input| &input.stream).unique();
            for stream in streams.filter(|stream| files.iter().all(|(name, _)| name != *stream)) {
                mirror.add(stream)?;
            }
        }
        let usual = if mirror.is_some() { Start::LiveEnd } else { Start::Beginning };
        runtime.block_on(following.start(self.from.map_or(usual, Start::At)))?;
        let interruptions = runtime.block_on(async { Interruptions::catch() })?;
        destination::write_live(self.output_path(), |destination| {
            let writer = Writer::new(destination, format, following.shape(), following.schema())?;
            runtime.block_on(Feeds { live, pipes, mirror }.follow(&mut following, writer, interruptions))
        })
    }

    fn check_output(&self) -> Result<()> {
        let patterns = self.inputs.iter().map(|input| &input.1).chain(self.reading.static_patterns());
        let inputs =
            patterns.flat_map(|pattern| expand(pattern).unwrap_or_default()).chain(self.query.file.clone());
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
