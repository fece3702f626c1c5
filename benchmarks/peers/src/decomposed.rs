//! The two services of the decomposed systems of `bifrons-bench janus`, which holds the clock.
//!
//! Each reads requests from its standard input, one a line, and writes each reply as a line of JSON. Rows are objects
//! of bare IRIs and lexical forms. A query is sent as a JSON string.

use std::fs::File;
use std::io::{Write, stdin, stdout};
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow};
use oxigraph::io::{RdfFormat, RdfParser};
use oxigraph::model::{Term, Variable};
use oxigraph::sparql::{QueryResults, QuerySolution, SparqlEvaluator};
use oxigraph::store::Store;
use rsp_rs::{CSPARQLWindow, QuadContainer, R2ROperator, RSPQLParser, ReportStrategy, StreamType, Tick};
use serde_json::Value;

use crate::solutions;

/// Loads N-Quads into Oxigraph's in-memory store, replies with no rows, and then answers each query.
pub fn history(quads: &str) -> Result<()> {
    let store = Store::new()?;
    let mut loader = store.bulk_loader();
    loader.load_from_reader(parser(), File::open(quads)?)?;
    loader.commit()?;
    reply(Vec::new())?;
    for query in stdin().lines() {
        let query: String = serde_json::from_str(&query?)?;
        reply(rows(SparqlEvaluator::new().parse_query(&query)?.on_store(&store).execute()?)?)?;
    }
    Ok(())
}

/// Runs rsp-rs. A query replaces the one before, and is answered with no rows. Event lines follow, and an empty line
/// asks for the rows of the window that closed last.
pub fn live() -> Result<()> {
    let (mut running, mut latest) = (None, Vec::new());
    reply(Vec::new())?;
    for line in stdin().lines() {
        let line = line?;
        if line.is_empty() {
            reply(std::mem::take(&mut latest))?;
        } else if line.starts_with('"') {
            running = Some(register(serde_json::from_str(&line)?)?);
            reply(Vec::new())?;
        } else {
            let (window, reports, evaluator) = running.as_mut().context("an event came before a query")?;
            let (time_ms, quad) = line.split_once(' ').context("an event has no time")?;
            for quad in parser().for_slice(quad) {
                window.add(quad?, time_ms.parse()?);
            }
            for content in reports.try_iter() {
                latest = rows(evaluator.execute(&content).map_err(|error| anyhow!("{error}"))?)?;
            }
        }
    }
    Ok(())
}

/// What `RSPEngine` sets up, without its thread, so that it is known when an event has been dealt with.
fn register(query: String) -> Result<(CSPARQLWindow, mpsc::Receiver<QuadContainer>, R2ROperator)> {
    let query = RSPQLParser::new(query).parse();
    let declared = query.s2r.into_iter().next().context("the query has no window")?;
    let (name, strategy) = (declared.window_name, ReportStrategy::OnWindowClose);
    let mut window = CSPARQLWindow::new(name, declared.width, declared.slide, strategy, Tick::TimeDriven, 0);
    let (sender, reports) = mpsc::channel();
    window.subscribe(StreamType::RStream, move |content| drop(sender.send(content)));
    Ok((window, reports, R2ROperator::new(query.sparql_query)))
}

fn parser() -> RdfParser {
    RdfParser::from_format(RdfFormat::NQuads).lenient()
}

fn rows(results: QueryResults<'_>) -> Result<Vec<Value>> {
    let cell = |(variable, term): (&Variable, &Term)| {
        let bare = match term {
            Term::NamedNode(iri) => iri.as_str().to_owned(),
            Term::Literal(literal) => literal.value().to_owned(),
            other => other.to_string(),
        };
        (variable.as_str().to_owned(), bare)
    };
    Ok(solutions(results)?.1.iter().map(|row: &QuerySolution| row.iter().map(cell).collect()).collect())
}

fn reply(rows: Vec<Value>) -> Result<()> {
    let mut line = serde_json::to_vec(&rows)?;
    line.push(b'\n');
    Ok(stdout().write_all(&line)?)
}
