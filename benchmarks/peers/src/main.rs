//! Runs the peers of `../rdf.py`. Each keeps its own clock, which stands still while files are read and
//! written, prints its seconds, and leaves its answer in the CSV file `ANSWER`. [`decomposed`] has those of
//! `bifrons-bench janus`.

mod decomposed;
mod store;
mod windows;

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, bail};
use oxigraph::io::{RdfFormat, RdfParser};
use oxigraph::model::{Quad, Term, Variable};
use oxigraph::sparql::results::{QueryResultsFormat, QueryResultsSerializer};
use oxigraph::sparql::{QueryResults, QuerySolution};

/// The allocator that Bifrons has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["oxigraph", answer, graph] => store::serve(answer, graph),
        ["rsp-rs", answer, graph, query, seconds, streams @ ..] => {
            windows::run(answer, graph, &fs::read_to_string(query)?, seconds.parse()?, streams)
        }
        ["history", quads] => decomposed::history(quads),
        ["live"] => decomposed::live(),
        _ => bail!(
            "usage: peers oxigraph ANSWER GRAPH | rsp-rs ANSWER GRAPH QUERY SECONDS STREAM... | history QUADS | live"
        ),
    }
}

/// The triples of an N-Triples text.
fn triples(text: &str) -> impl Iterator<Item = Result<Quad>> {
    RdfParser::from_format(RdfFormat::NTriples).lenient().for_slice(text).map(|quad| Ok(quad?))
}

/// Draws every solution of a `SELECT`, as Oxigraph evaluates lazily.
fn solutions(results: QueryResults<'_>) -> Result<(Vec<Variable>, Vec<QuerySolution>)> {
    let QueryResults::Solutions(solutions) = results else { bail!("the query is no SELECT") };
    Ok((solutions.variables().to_vec(), solutions.collect::<Result<_, _>>()?))
}

/// Writes rows as CSV.
fn write<'a, Row: IntoIterator<Item = (&'a Variable, &'a Term)>>(
    path: &str,
    variables: Vec<Variable>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    let mut csv = QueryResultsSerializer::from_format(QueryResultsFormat::Csv)
        .serialize_solutions_to_writer(BufWriter::new(File::create(path)?), variables)?;
    rows.into_iter().try_for_each(|row| csv.serialize(row))?;
    Ok(csv.finish()?.flush()?)
}
