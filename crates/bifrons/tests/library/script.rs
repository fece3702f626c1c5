//! Behaviour tests as text, in `tests/scripts`. A new case needs no recompile.
//!
//! A script is a list of sections, each opened by a line that begins with `---`:
//!
//! - `stream NAME`: events in their order of arrival, as `time subject predicate object [graph]`. `:a` is an
//!   IRI, `~2.5` a double, and bare numbers and quoted words are as in Turtle.
//! - `graph`: the static default graph, in Turtle.
//! - `query NAME [from=T] [to=T]`: a case, over the data above it. `:` and `fn:` are declared.
//! - `rows`: its rows, each after its instant, in any order within that. `-` is unbound.
//! - `error` and `explain`: lines that its refusal or its explanation must contain.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::TimestampMillisecondType;
use bifrons::input::InputFormat;
use bifrons::term::Spelled;
use bifrons::{Bounds, LoadOptions, Source, Store};
use itertools::Itertools;
use miette::Diagnostic;

pub const PREFIXES: &str = "PREFIX : <urn:x:> PREFIX fn: <https://janus.rs/fn#>\n";
const XSD: &str = "http://www.w3.org/2001/XMLSchema#";

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    /// Each stream's name and event lines.
    pub streams: Vec<(String, Vec<String>)>,
    pub graph: String,
    pub query: String,
    pub bounds: Bounds,
    pub rows: Option<Vec<String>>,
    pub error: Vec<String>,
    pub explain: Vec<String>,
}

pub fn read(path: &Path) -> Result<Vec<Case>> {
    let text = std::fs::read_to_string(path)?;
    let file = path.file_stem().context("a script has a name")?.to_string_lossy();
    let (mut data, mut cases) = (Case::default(), Vec::<Case>::new());
    for section in text.split("\n--- ").skip(1) {
        let (heading, body) = section.split_once('\n').unwrap_or((section, ""));
        let lines: Vec<String> = body.lines().filter(|line| !line.is_empty()).map(String::from).collect();
        match (&heading.split(' ').collect_vec()[..], cases.last_mut()) {
            (["stream", name], _) => {
                data.streams.push((name.to_string(), lines.iter().map(|line| event(line)).collect()))
            }
            (["graph"], _) => data.graph = format!("{PREFIXES}{body}"),
            (["query", name, options @ ..], _) => {
                let bound = |key| {
                    options.iter().find_map(|option| option.strip_prefix(key)).map(str::parse).transpose()
                };
                let bounds = Bounds { from: bound("from=")?, to: bound("to=")? };
                cases.push(Case {
                    name: format!("{file}::{name}"),
                    query: format!("{PREFIXES}{body}"),
                    bounds,
                    ..data.clone()
                });
            }
            (["rows"], Some(case)) => case.rows = Some(lines),
            (["error"], Some(case)) => case.error = lines,
            (["explain"], Some(case)) => case.explain = lines,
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
pub fn render(batch: &RecordBatch) -> Vec<String> {
    let term = |spelling: &str| match Spelled::parse(spelling) {
        Spelled::Iri(iri) => iri.replace("urn:x:", ":"),
        Spelled::Literal { lexical, datatype, .. } => match datatype.strip_prefix(XSD) {
            Some("double") => format!("~{}", (lexical.parse::<f64>().expect("a double") * 1e9).round() / 1e9),
            Some("decimal" | "boolean") => lexical.into_owned(),
            _ => spelling.to_owned(),
        },
        Spelled::Blank(_) => spelling.to_owned(),
    };
    let cell =
        |column: &arrow::array::ArrayRef, row| match column.as_primitive_opt::<TimestampMillisecondType>() {
            Some(instants) => instants.value(row).to_string(),
            None if column.is_null(row) => "-".to_owned(),
            None => term(column.as_string::<i32>().value(row)),
        };
    (0..batch.num_rows())
        .map(|row| batch.columns().iter().map(|column| cell(column, row)).join(" "))
        .collect()
}

impl Case {
    pub fn load_graph(&self, store: &Store) -> Result<()> {
        let graph = Source::reader("graph", self.graph.as_bytes(), InputFormat::Turtle);
        store.load_graphs(vec![(None, graph)], &LoadOptions::default())?;
        Ok(())
    }

    pub fn load(&self, store: &Store) -> Result<()> {
        self.load_graph(store)?;
        for (name, events) in &self.streams {
            let lines = events.concat();
            store.load(
                name,
                vec![Source::reader(name, lines.as_bytes(), InputFormat::EventLines)],
                &LoadOptions::default(),
            )?;
        }
        Ok(())
    }

    pub fn backtest(&self) -> Result<()> {
        let store = Store::scratch();
        self.load(&store)?;
        let query = match store.prepare(&self.query, None) {
            Err(error) if self.rows.is_none() => {
                return contains(&format!("{error} {}", error.help().iter().join("")), &self.error);
            }
            prepared => prepared?,
        };
        contains(&query.explain(self.bounds)?, &self.explain)?;
        let batches: Vec<_> = query.run(self.bounds)?.try_collect()?;
        self.check_rows(batches.iter().flat_map(render).collect(), query.is_continuous())
    }

    pub fn check_rows(&self, actual: Vec<String>, continuous: bool) -> Result<()> {
        let expected = self.rows.clone().context("the query should have been refused")?;
        let instant = |row: &String| row.split(' ').next().and_then(|first| first.parse::<i64>().ok());
        ensure!(
            !continuous || actual.is_sorted_by_key(instant),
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

fn contains(text: &str, expected: &[String]) -> Result<()> {
    match expected.iter().find(|line| !text.contains(*line)) {
        Some(line) => bail!("`{line}` is missing from\n{text}"),
        None => Ok(()),
    }
}
