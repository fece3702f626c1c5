//! CSRBench's seven queries must give the oracle's rows, and those of C-SPARQL's recordings where
//! these are exact. The RSP-QL queries of RSP4J that come with the suite must run.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bifrons_oracle::{Data, Event, Options, Order, Row, Table, compare, evaluate};
use libtest_mimic::Trial;
use oxrdf::vocab::xsd;
use oxrdf::{Literal, NamedNode, Term};
use oxrdfio::{RdfFormat, RdfParser};
use serde_json::Value;

use crate::{engine, trial};

/// The other recordings are stamped early or lack rows.
const EXACT_RECORDINGS: [u32; 4] = [1, 4, 6, 7];

pub fn trials(folder: &Path) -> Result<Vec<Trial>> {
    let mut trials = Vec::new();
    for number in 1..=7 {
        let folder = folder.to_owned();
        trials.push(trial(format!("csrbench::query{number}"), move || run(&folder, number)));
    }
    for path in glob::glob(&format!("{}/rsp4j/**/*.rspql", glob::Pattern::escape(&folder.to_string_lossy())))?
    {
        let path = path?;
        trials.push(trial(format!("csrbench::{}", path.strip_prefix(folder)?.display()), move || {
            run_rsp4j(&path)
        }));
    }
    ensure!(trials.len() > 7, "RSP4J's queries are missing");
    Ok(trials)
}

fn run(folder: &Path, number: u32) -> Result<()> {
    let text = query(folder, number)?;
    let data = Data { streams: [("weather".to_owned(), events(folder)?)].into(), graphs: Vec::new() };
    let options = Options { optimise: true, ..Options::default() };
    let actual = engine::evaluate(&text, &data, options)?;
    ensure!(!actual.rows.is_empty(), "no rows");
    compare(&evaluate(&bifrons_janusql::parse(&text, None)?, &data, options)?, &actual, Order::Any)?;
    if EXACT_RECORDINGS.contains(&number) {
        let (recorded, last_ms) = recording(folder, number, &actual.columns)?;
        let rows = actual.rows.into_iter().filter(|row| row.instant_ms <= Some(last_ms)).collect();
        compare(&as_doubles(recorded), &as_doubles(Table { rows, ..actual }), Order::Any)
            .context("against the recording")?;
    }
    Ok(())
}

/// The suite gives plain SPARQL, and a window beside it.
fn query(folder: &Path, number: u32) -> Result<String> {
    let text = fs::read_to_string(folder.join("srbench-queries.properties"))?;
    let text = text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n").replace("\\\n", " ");
    let properties: HashMap<_, _> = text.lines().filter_map(|line| line.split_once(" = ")).collect();
    let property = |name| properties.get(&*format!("srb.query{number}.{name}")).copied().context(name);
    // The file gives query 6 a window ten times as long as the recordings have.
    let (range, step) =
        if number == 6 { ("5000", "5000") } else { (property("window.size")?, property("window.slide")?) };
    let (head, body) = property("booleanquery")?.split_once("WHERE").context("no WHERE")?;
    Ok(format!(
        "{head} FROM NAMED WINDOW <w> ON <weather> [RANGE {range} STEP {step}] WHERE {{ WINDOW <w> {body} }}"
    ))
}

/// File `n` holds the triples of second `n`.
fn events(folder: &Path) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for second in 0..34 {
        let text = fs::read(folder.join(format!("data/data_{second:02}.ttl")))?;
        for quad in RdfParser::from_format(RdfFormat::Turtle).for_slice(&text) {
            events.push(Event { time_ms: second * 1000, quad: quad? });
        }
    }
    Ok(events)
}

/// C-SPARQL's rows, and the instant of its last report.
fn recording(folder: &Path, number: u32, columns: &[String]) -> Result<(Table, i64)> {
    let json: Value =
        serde_json::from_slice(&fs::read(folder.join(format!("answers/csparql-answer-{number}.json")))?)?;
    let term = |json: &Value| {
        let value = json["value"].as_str()?;
        Some(match json["datatype"].as_str() {
            Some(datatype) => {
                Term::from(Literal::new_typed_literal(value, NamedNode::new_unchecked(datatype)))
            }
            None => NamedNode::new_unchecked(value).into(),
        })
    };
    let mut table = Table { columns: columns.to_vec(), rows: Vec::new() };
    let mut instant_ms = None;
    for report in json["relations"].as_array().context("no reports")? {
        instant_ms = report["timestamp"].as_i64();
        for solution in report["results"]["bindings"].as_array().context("no bindings")? {
            table.rows.push(Row {
                instant_ms,
                cells: columns.iter().map(|name| term(&solution["binding"][name])).collect(),
            });
        }
    }
    Ok((table, instant_ms.context("no timestamp")?))
}

/// The recordings have integers and decimals where the data has doubles.
fn as_doubles(mut table: Table) -> Table {
    for cell in table.rows.iter_mut().flat_map(|row| row.cells.iter_mut().flatten()) {
        if let Term::Literal(literal) = cell {
            *literal = Literal::new_typed_literal(literal.value(), xsd::DOUBLE);
        }
    }
    table
}

/// These queries come with no data, so each stream gets one triple of each kind that they ask for.
fn run_rsp4j(path: &Path) -> Result<()> {
    const TRIPLES: &str = "
        @prefix c: <http://www.streamreasoning.org/ontologies/2018/9/colors#> .
        @prefix ars: <http://www.streamreasoning/artist#> .
        @prefix ex: <http://www.streamreasoning/jasper/test#> .
        @prefix g: <https://www.gdeltproject.org/ontology#> .
        ex:a a c:Red, c:Green, c:Warm, c:Cold, c:Primary, c:Derived, g:Image, g:Article, ars:Artist ;
            ars:hasName 'A' ; ars:hasAge 30 ; ex:likes ex:b ; ex:timestamp 1 .";
    // A random value would differ from the oracle's.
    let text = fs::read_to_string(path)?.replace("UUID()", "<urn:uuid:0>");
    let query = bifrons_janusql::parse(&text, None)?;
    let quads =
        RdfParser::from_format(RdfFormat::Turtle).for_slice(TRIPLES).collect::<Result<Vec<_>, _>>()?;
    let mut data = Data::default();
    for window in &query.windows {
        let events = quads.iter().map(|quad| Event { time_ms: 1000, quad: quad.clone() });
        let name = window.source.as_str().rsplit('/').next().unwrap_or_default();
        data.streams.insert(name.to_owned(), events.collect());
    }
    for name in query.sparql.dataset().iter().flat_map(|from| &from.default) {
        data.graphs.extend(quads.iter().map(|quad| oxrdf::Triple::from(quad.clone()).in_graph(name.clone())));
    }
    let expected = evaluate(&query, &data, Options::default())?;
    ensure!(!expected.rows.is_empty(), "the oracle has no rows, so the test would prove nothing");
    compare(&expected, &engine::evaluate(&text, &data, Options::default())?, Order::Any)
}
