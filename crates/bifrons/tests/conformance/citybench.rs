//! CityBench's RSP-QL queries, on its streams and static data, must give the oracle's rows.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, ensure};
use bifrons_oracle::citybench::{CityBench, GRAPHS, QUERIES};
use bifrons_oracle::{Data, Options, Order, compare, evaluate};
use libtest_mimic::Trial;
use oxrdf::NamedNode;

use crate::{engine, trial};

pub fn trials(folder: &Path) -> Result<Vec<Trial>> {
    let folder = folder.to_owned();
    let suite = Arc::new(LazyLock::new(move || CityBench::open(&folder)));
    let trials = QUERIES.map(|name| {
        let suite = Arc::clone(&suite);
        trial(format!("citybench::{name}"), move || {
            run(suite.as_ref().as_ref().map_err(|error| anyhow!("{error:#}"))?, name)
        })
    });
    Ok(trials.into())
}

/// The rows of each stream that a query reads.
fn stretch(name: &str) -> Range<usize> {
    match name {
        // It wants a full garage, and the first is in row 1721.
        "q7" => 1715..1727,
        // It pairs the readings with each of 1,548 library events.
        "q8" => 0..1,
        _ => 0..12,
    }
}

fn run(suite: &CityBench, name: &str) -> Result<()> {
    let text = suite.query(name)?;
    let query = bifrons_janusql::parse(&text, None)?;
    let rows = stretch(name);
    let mut data = Data::default();
    for stream in CityBench::streams_of(&query) {
        let mut events = suite.events(stream, rows.end)?;
        events.retain(|event| event.time_ms >= rows.start as i64 * 1000);
        data.streams.insert(stream.to_owned(), events);
    }
    for ((name, _), triples) in GRAPHS.iter().zip(&suite.graphs) {
        let name = NamedNode::new(*name)?;
        if query.sparql.dataset().is_some_and(|from| from.default.contains(&name)) {
            data.graphs.extend(triples.iter().map(|triple| triple.clone().in_graph(name.clone())));
        }
    }
    let options = Options { optimise: true, ..Options::default() };
    let expected = evaluate(&query, &data, options)?;
    ensure!(!expected.rows.is_empty(), "the oracle has no rows, so the test would prove nothing");
    compare(&expected, &engine::evaluate(&text, &data, options)?, Order::Any)
}
