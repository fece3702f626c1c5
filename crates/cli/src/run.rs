//! `bifrons run` and `bifrons explain`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use bifrons::output::{OutputFormat, Shape, WriteError, Writer};
use bifrons::{Bounds, Query, Store, parse_instant};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use miette::{IntoDiagnostic, Result, miette};

use crate::destination;
use crate::inputs::{Reading, named_path};
use crate::progress::Progress;

pub const EXAMPLES: &str = "\
Examples:
  bifrons run slowdown.rq --input traffic=traffic.nq
  bifrons run slowdown.rq --data store --from 2024-05-01T00:00:00Z --output slow.parquet
  bifrons run -e 'SELECT * { ?s ?p ?o } LIMIT 5' --graph sensors.ttl";

#[derive(Args)]
pub struct Run {
    /// The file that holds the query, or - for standard input
    #[arg(value_name = "QUERY_FILE", required_unless_present = "text", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// The query itself
    #[arg(short = 'e', long = "execute", value_name = "TEXT")]
    text: Option<String>,
    /// The query's language
    #[arg(long, value_enum, ignore_case = true, default_value_t = Language::Sparql)]
    lang: Language,
    /// Events of the stream NAME: a path, a glob, or - for standard input; plain, gzip or zstd
    #[arg(long = "input", value_name = "NAME=PATH", value_parser = input)]
    inputs: Vec<(String, String)>,
    /// A store to read. An input or graph of the same name hides the stored one
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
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
        let query = self.prepare()?;
        let format = self.format(query.shape())?;
        let to_terminal = self.output_path().is_none() && io::stdout().is_terminal();
        if to_terminal && format == OutputFormat::Parquet {
            return Err(miette!("Parquet is not for a terminal: add --output PATH"));
        }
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
        let text = self.prepare()?.explain(self.bounds())?;
        destination::write(self.output_path(), |destination| {
            Ok(destination.write_all(text.as_bytes()).map_err(WriteError::Io)?)
        })
    }

    fn prepare(&self) -> Result<Query> {
        let Language::Sparql = self.lang;
        let (text, base_iri) = self.query_text()?;
        // A slip in the query is reported before any time goes into the inputs.
        bifrons::check_syntax(&text, base_iri.as_deref())?;
        let store = match &self.data {
            Some(folder) => Store::open_read_only(folder)?.overlay(),
            None => Store::scratch(),
        };
        for stream in self.inputs.iter().map(|(stream, _)| stream).unique() {
            let patterns =
                self.inputs.iter().filter(|(name, _)| name == stream).map(|(_, pattern)| pattern.as_str());
            self.reading.load_stream(&store, stream, &patterns.collect_vec())?;
        }
        self.reading.load_graphs(&store)?;
        Ok(store.prepare(&text, base_iri.as_deref())?)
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

    fn bounds(&self) -> Bounds {
        Bounds { from: self.from, to: self.to }
    }

    fn output_path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    fn format(&self, shape: Shape) -> Result<OutputFormat> {
        let usual = if shape == Shape::Triples { OutputFormat::Turtle } else { OutputFormat::Table };
        let format = self.format.or_else(|| OutputFormat::from_path(self.output_path()?)).unwrap_or(usual);
        format.check(shape).into_diagnostic()?;
        Ok(format)
    }
}
