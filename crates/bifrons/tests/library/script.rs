//! Behaviour tests as text, in `tests/scripts`. A new case needs no recompile.
//!
//! A script is a list of sections, each opened by a line that begins with `---`:
//!
//! - `stream NAME`: events in their order of arrival, as `time subject predicate object [graph]`. `:a` is an
//!   IRI, `~2.5` a double, and bare numbers and quoted words are as in Turtle.
//! - `table NAME`: the same as CSV or JSON Lines, whose first column is `time`, in milliseconds.
//! - `metrics NAME`: the same as `time series value`.
//! - `graph`: the static default graph, in Turtle. `static NAME`: a static table, as CSV.
//! - `query NAME [from=T] [to=T]`: a case in Janus-QL, over the data above it. `:` and `fn:` are declared.
//!   `sql` and `promql` are the same in those languages, and the latter takes `step=MS`.
//! - `rows`: its rows, in any order within their instant, which is the first column but in SQL. `-` is null.
//! - `error` and `explain`: lines that its error or its explanation must contain.
//! - `refused`: lines of the reason for which it cannot run live.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, TimestampMillisecondType};
use arrow::util::display::array_value_to_string;
use bifrons::cluster::Grain;
use bifrons::input::{EpochUnit, InputFormat, ReadOptions};
use bifrons::live::Definition;
use bifrons::output::Shape;
use bifrons::term::Spelled;
use bifrons::{Bounds, Language, LoadOptions, Query, Repeats, Rows, Source, Store};
use itertools::Itertools;
use miette::Diagnostic;

pub const PREFIXES: &str = "PREFIX : <urn:x:> PREFIX fn: <https://janus.rs/fn#>\n";
/// A task for every other event: by instants whatever that reads again, and by the panes of long windows.
pub const GRAINS: [Grain; 2] =
    [Grain { events: Some(2.0), repeats: 0.0 }, Grain { events: Some(2.0), repeats: 4.0 }];
const XSD: &str = "http://www.w3.org/2001/XMLSchema#";

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    pub streams: Vec<Events>,
    pub graph: String,
    /// Each static table's name and CSV.
    pub tables: Vec<(String, String)>,
    pub query: Definition,
    pub bounds: Bounds,
    pub rows: Option<Vec<String>>,
    pub error: Vec<String>,
    pub explain: Vec<String>,
    pub refused: Vec<String>,
}

/// The events of one stream.
#[derive(Clone)]
pub struct Events {
    pub name: String,
    pub format: InputFormat,
    header: String,
    /// Each with its time, and its line end.
    pub lines: Vec<(i64, String)>,
}

impl Events {
    /// From event lines.
    pub fn rdf<'a>(name: &str, lines: impl IntoIterator<Item = &'a str>) -> Self {
        let lines = lines.into_iter().map(|line| (time(line), line.to_owned())).collect();
        Self { name: name.to_owned(), format: InputFormat::EventLines, header: String::new(), lines }
    }

    /// From a section of a script.
    fn new(kind: &str, name: &str, lines: &[String]) -> Self {
        let (format, header, lines) = match kind {
            "stream" => (InputFormat::EventLines, String::new(), lines),
            "metrics" => (InputFormat::Prometheus, String::new(), lines),
            _ if lines[0].starts_with('{') => (InputFormat::Json, String::new(), lines),
            _ => (InputFormat::Csv, format!("{}\n", lines[0]), &lines[1..]),
        };
        let spell = |line: &str| match (format, line.split_once(' ')) {
            (InputFormat::EventLines, _) => event(line),
            (InputFormat::Prometheus, Some((time, sample))) => format!("{sample} {time}\n"),
            _ => format!("{line}\n"),
        };
        let lines = lines.iter().map(|line| (time(line), spell(line))).collect();
        Self { name: name.to_owned(), format, header, lines }
    }

    /// Some of the lines as an input.
    pub fn text<'a>(&self, lines: impl IntoIterator<Item = &'a (i64, String)>) -> String {
        self.header.clone() + &lines.into_iter().map(|(_, line)| line).join("")
    }

    pub fn load(&self, store: &Store, text: &str) -> Result<()> {
        let options = LoadOptions { read: in_milliseconds(), repeats: Repeats::Never, progress: None };
        store.load(&self.name, vec![Source::reader(&self.name, text.as_bytes(), self.format)], &options)?;
        Ok(())
    }
}

pub fn in_milliseconds() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.table.time_unit = Some(EpochUnit::Milliseconds);
    options
}

/// The first number in a line.
pub fn time(line: &str) -> i64 {
    let numbers = line.split(|it: char| !it.is_ascii_digit() && it != '-');
    numbers.filter_map(|number| number.parse().ok()).next().expect("a line begins with its time")
}

pub fn read(path: &Path) -> Result<Vec<Case>> {
    let text = std::fs::read_to_string(path)?;
    let file = path.file_stem().context("a script has a name")?.to_string_lossy();
    let (mut data, mut cases) = (Case::default(), Vec::<Case>::new());
    for section in text.split("\n--- ").skip(1) {
        let (heading, body) = section.split_once('\n').unwrap_or((section, ""));
        let lines: Vec<String> = body.lines().filter(|line| !line.is_empty()).map(String::from).collect();
        match (&heading.split(' ').collect_vec()[..], cases.last_mut()) {
            ([kind @ ("stream" | "table" | "metrics"), name], _) => {
                data.streams.push(Events::new(kind, name, &lines))
            }
            (["static", name], _) => data.tables.push((name.to_string(), body.to_owned())),
            (["graph"], _) => data.graph = format!("{PREFIXES}{body}"),
            ([kind @ ("query" | "sql" | "promql"), name, options @ ..], _) => {
                let bound = |key| {
                    options.iter().find_map(|option| option.strip_prefix(key)).map(str::parse).transpose()
                };
                let bounds = Bounds { from: bound("from=")?, to: bound("to=")? };
                let mut query = match *kind {
                    "query" => Definition::new(format!("{PREFIXES}{body}")),
                    _ => Definition::in_language(kind.parse()?, body),
                };
                query.options.step_ms = bound("step=")?.map(i64::cast_unsigned);
                cases.push(Case { name: format!("{file}::{name}"), query, bounds, ..data.clone() });
            }
            (["rows"], Some(case)) => case.rows = Some(lines),
            (["error"], Some(case)) => case.error = lines,
            (["explain"], Some(case)) => case.explain = lines,
            (["refused"], Some(case)) => case.refused = lines,
            _ => bail!("{file} has the unknown section {heading}"),
        }
    }
    ensure!(
        cases.iter().all(|case| case.rows.is_some() == case.error.is_empty()),
        "each case of {file} needs rows or an error"
    );
    Ok(cases)
}

pub fn event(line: &str) -> String {
    let term = |word: &str| match word.split_at(1) {
        (":", name) => format!("<urn:x:{name}>"),
        ("~", number) => format!("\"{number}\"^^<{XSD}double>"),
        ("\"", _) => word.to_owned(),
        _ => format!("\"{word}\""),
    };
    let (time, quad) = line.split_once(' ').expect("an event has a time");
    format!("{time} {} .\n", quad.split(' ').map(term).join(" "))
}

/// Result rows as a script writes them.
pub fn render(batch: &RecordBatch, shape: Shape) -> Vec<String> {
    let term = |spelling: &str| match Spelled::parse(spelling) {
        Spelled::Iri(iri) => iri.replace("urn:x:", ":"),
        Spelled::Literal { lexical, datatype, .. } => match datatype.strip_prefix(XSD) {
            Some("double") => format!("~{}", rounded(lexical.parse().expect("a double"))),
            Some("decimal" | "boolean") => lexical.into_owned(),
            _ => spelling.to_owned(),
        },
        Spelled::Blank(_) => spelling.to_owned(),
    };
    let cell = |column: &ArrayRef, row| match column.data_type() {
        _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "-".to_owned(),
        DataType::Timestamp(..) => column.as_primitive::<TimestampMillisecondType>().value(row).to_string(),
        DataType::Float64 => rounded(column.as_primitive::<Float64Type>().value(row)).to_string(),
        _ if shape == Shape::Rows => array_value_to_string(column, row).expect("any type can be shown"),
        _ => term(column.as_string::<i32>().value(row)),
    };
    (0..batch.num_rows())
        .map(|row| batch.columns().iter().map(|column| cell(column, row)).join(" "))
        .collect()
}

fn rounded(value: f64) -> f64 {
    (value * 1e9).round() / 1e9
}

impl Case {
    pub fn load_static(&self, store: &Store) -> Result<()> {
        let graph = Source::reader("graph", self.graph.as_bytes(), InputFormat::Turtle);
        store.load_graphs(vec![(None, graph)], &LoadOptions::default())?;
        for (name, text) in &self.tables {
            let source = Source::reader(name, text.as_bytes(), InputFormat::Csv);
            store.load_table(name, vec![source], &LoadOptions::default())?;
        }
        Ok(())
    }

    pub fn load(&self, store: &Store) -> Result<()> {
        self.load_static(store)?;
        self.streams.iter().try_for_each(|events| events.load(store, &events.text(&events.lines)))
    }

    pub fn backtest(&self) -> Result<()> {
        let store = Store::scratch();
        self.load(&store)?;
        self.check(&store, |query| query.run(self.bounds))
    }

    /// Checks the rows, or the error, that `run` gives over a store that has the data.
    pub fn check(&self, store: &Store, run: impl FnOnce(&Query) -> bifrons::Result<Rows>) -> Result<()> {
        let Definition { language, text, options, .. } = &self.query;
        let outcome = store.prepare_in(*language, text, options).and_then(|query| {
            let batches: Vec<_> = run(&query)?.try_collect()?;
            Ok((query, batches))
        });
        let (query, batches) = match outcome {
            Err(error) if self.rows.is_none() && !matches!(error, bifrons::Error::Internal(_)) => {
                return contains(&format!("{error} {}", error.help().iter().join("")), &self.error);
            }
            outcome => outcome?,
        };
        contains(&query.explain(self.bounds)?, &self.explain)?;
        self.check_rows(
            batches.iter().flat_map(|batch| render(batch, query.shape())).collect(),
            query.is_continuous(),
        )
    }

    pub fn check_rows(&self, actual: Vec<String>, continuous: bool) -> Result<()> {
        let expected = self.rows.clone().context("the query should have been refused")?;
        let instant = |row: &String| row.split(' ').next().and_then(|first| first.parse::<i64>().ok());
        ensure!(
            !continuous || self.query.language == Language::Sql || actual.is_sorted_by_key(instant),
            "the instants are out of order: {actual:#?}"
        );
        ensure!(
            actual.iter().sorted().eq(expected.iter().sorted()),
            "expected\n{}\nbut got\n{}",
            expected.join("\n"),
            actual.join("\n")
        );
        Ok(())
    }
}

pub fn contains(text: &str, expected: &[String]) -> Result<()> {
    match expected.iter().find(|line| !text.contains(*line)) {
        Some(line) => bail!("`{line}` is missing from\n{text}"),
        None => Ok(()),
    }
}
