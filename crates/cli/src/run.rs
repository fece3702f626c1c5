//! `bifrons run` and `bifrons explain`: their flags, and who does the work.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use bifrons::alerts::{ALL, Rule};
use bifrons::live::Definition;
use bifrons::output::{OutputFormat, Shape, WriteError};
use bifrons::pipeline::Pipeline;
use bifrons::{Bounds, Language, parse_instant};
use bifrons_ballista::Address;
use bifrons_server::{ERROR_BOUND, PlanFormat, Size, WARNING, memory_limit_bytes};
use clap::Args;
use miette::{IntoDiagnostic, Result, miette};
use reqwest::Method;
use reqwest::header::ACCEPT;
use serde_json::json;
use tracing::level_filters::LevelFilter;

use crate::bucket::BucketFlags;
use crate::inputs::{Reading, named_input};
use crate::job::{Job, Sinks};
use crate::logging::log_to_standard_error;
use crate::query::{GoalFlags, QueryFlags, RuleFlags};
use crate::remote::{Credentials, Remote};
use crate::{backtest, destination, follow};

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
    pub query: QueryFlags,
    /// Events of the stream NAME: a path, a glob, or - for standard input; plain, gzip or zstd
    #[arg(long = "input", value_name = "NAME=PATH", value_parser = named_input)]
    pub inputs: Vec<(String, String)>,
    /// A store to read: a folder or s3://BUCKET/PREFIX. An input, table or graph of the same name hides the stored one
    #[arg(long, value_name = "STORE")]
    pub data: Option<PathBuf>,
    /// A server to ask, such as http://127.0.0.1:8080
    #[arg(long, conflicts_with_all = ["data", "inputs", "tables", "graphs"])]
    url: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// A scheduler of bifrons-cluster, whose executors then evaluate the backtest
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["url", "follow"])]
    pub cluster: Option<Address>,
    /// Go on with the events that reach the server, the store or an input that is - or a pipe, and write each
    /// result at once
    #[arg(long, conflicts_with = "to")]
    pub follow: bool,
    /// The first instant, as RFC 3339 or milliseconds [default: the first at which a window holds an event]
    #[arg(long, value_name = "TIME", value_parser = parse_instant, allow_negative_numbers = true)]
    pub from: Option<i64>,
    /// The last instant [default: the last at which a window holds an event]
    #[arg(long, value_name = "TIME", value_parser = parse_instant, allow_negative_numbers = true)]
    to: Option<i64>,
    /// table, jsonl, csv or parquet; for SPARQL also sparql-json, sparql-xml, sparql-csv, sparql-tsv, turtle,
    /// ntriples, rdfxml, jsonld or events; for explain text, json or mermaid [default: by the extension of
    /// --output, else table, turtle or text]
    #[arg(short, long, value_parser = format_name)]
    pub format: Option<String>,
    /// Write the result to this file, which appears once it is complete
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Which sinks of a pipeline to write [default: all, but only files if history stands in for its sources]
    #[arg(long, value_enum, conflicts_with = "url")]
    pub sinks: Option<Sinks>,
    /// The most memory for the query's tables, such as 4GiB. Input beyond half as much again waits on disk
    /// [default: half of the machine's]
    #[arg(long, value_name = "SIZE", conflicts_with = "url")]
    memory_limit: Option<Size>,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub rule: RuleFlags,
    #[command(flatten)]
    pub goals: GoalFlags,
    #[command(flatten)]
    pub bucket: BucketFlags,
}

fn format_name(name: &str) -> Result<String, WriteError> {
    name.parse::<PlanFormat>()
        .map(drop)
        .or_else(|_| name.parse::<OutputFormat>().map(drop))
        .map(|()| name.to_owned())
}

impl Run {
    pub fn run(self) -> Result<()> {
        let format = self.named_format()?;
        if self.is_to_terminal() && format == Some(OutputFormat::Parquet) {
            return Err(miette!("Parquet is not for a terminal: add --output PATH"));
        }
        if let Some(url) = &self.url {
            return self.ask(url, "query", format.map(OutputFormat::name));
        }
        log_to_standard_error(LevelFilter::WARN);
        let mut job = Job::new(&self)?;
        job.connect()?;
        if job.is_live() && self.cluster.is_some() {
            return Err(miette!(
                "a cluster runs only backtests, and this pipeline's sources have no end: add --to"
            ));
        }
        if job.is_live() { follow::run(job) } else { backtest::run(&job) }
    }

    pub fn explain(self) -> Result<()> {
        if let Some(url) = &self.url {
            return self.ask(url, "explain", self.format.as_deref());
        }
        let (job, format) =
            (Job::new(&self)?, self.format.as_deref().map_or(Ok(PlanFormat::Text), str::parse)?);
        let text = format.explain(&job.prepare(&backtest::store(&job)?, None)?, self.bounds())?;
        destination::write(self.output_path(), |destination| {
            Ok(destination.write_all(text.as_bytes()).map_err(WriteError::Io)?)
        })
    }

    /// Has a server answer on one of its routes, and passes the reply on.
    fn ask(&self, url: &str, route: &str, format: Option<&str>) -> Result<()> {
        self.output_path()
            .map_or(Ok(()), |output| destination::check(output, self.query.file.iter().cloned()))?;
        let remote = Remote::new(url, &self.credentials)?;
        let Definition { language, mut text, options, .. } = self.query.read(self.goals.goals())?;
        let pipeline =
            (language == Language::Sql).then(|| Pipeline::parse(&text, self.query.folder())).transpose()?;
        let alert = pipeline.as_ref().and_then(|pipeline| Some((pipeline, pipeline.episodes()?)));
        if let Some((pipeline, _)) = alert {
            if self.follow {
                return Err(miette!(
                    "a server runs only its own alerts live: give it this file with `bifrons serve`, and follow \
                     `SELECT * FROM \"{ALL}\"`"
                ));
            }
            text = pipeline.query_text()?;
        }
        let mut body = json!(options);
        body[language.name()] = json!(text);
        (body["from"], body["to"], body["follow"]) = (json!(self.from), json!(self.to), json!(self.follow));
        body["format"] = json!(format);
        if let Some(Rule { for_ms, hold_ms, key, score }) = self.rule.over(alert.map(|(_, rule)| rule))? {
            body["episodes"] = json!(true);
            [body["for"], body["hold"], body["key"], body["score"]] =
                [json!(for_ms), json!(hold_ms), json!(key), json!(score)];
        }
        let usual = [OutputFormat::Turtle, OutputFormat::Table].map(OutputFormat::media_type).join(", ");
        let reply =
            remote.send(remote.request(Method::POST, &[route]).header(ACCEPT, usual).json(&body), &text)?;
        for remark in [ERROR_BOUND, WARNING].into_iter().flat_map(|name| reply.headers().get_all(name)) {
            eprintln!("{}.", String::from_utf8_lossy(remark.as_bytes()));
        }
        let copy = |destination: &mut dyn io::Write| remote.copy(reply, destination);
        if self.follow {
            destination::write_live(self.output_path(), copy)
        } else {
            destination::write(self.output_path(), copy)
        }
    }

    pub fn memory_bytes(&self) -> usize {
        memory_limit_bytes(self.memory_limit)
    }

    pub fn is_to_terminal(&self) -> bool {
        self.output_path().is_none() && io::stdout().is_terminal()
    }

    pub fn bounds(&self) -> Bounds {
        Bounds { from: self.from, to: self.to }
    }

    pub fn output_path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    fn named_format(&self) -> Result<Option<OutputFormat>> {
        let named = self.format.as_deref().map(str::parse).transpose().into_diagnostic()?;
        Ok(named.or_else(|| OutputFormat::from_path(self.output_path()?)))
    }

    pub fn format(&self, shape: Shape) -> Result<OutputFormat> {
        let usual = if shape == Shape::Triples { OutputFormat::Turtle } else { OutputFormat::Table };
        let format = self.named_format()?.unwrap_or(usual);
        format.check(shape).into_diagnostic()?;
        Ok(format)
    }
}
