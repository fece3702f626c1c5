//! Oxigraph's in-memory store, loaded once.

use std::io::stdin;
use std::time::Instant;

use anyhow::Result;
use oxigraph::sparql::SparqlEvaluator;
use oxigraph::store::Store;

use crate::{solutions, triples, write};

/// Answers each line of the standard input, which is a query, with the seconds from its text to its last row.
pub fn serve(answer: &str, graph: &str) -> Result<()> {
    let store = Store::new()?;
    let mut loader = store.bulk_loader();
    loader.load_ok_quads::<_, anyhow::Error>(triples(&std::fs::read_to_string(graph)?))?;
    loader.commit()?;
    for query in stdin().lines() {
        let (query, start) = (query?, Instant::now());
        let (variables, rows) =
            solutions(SparqlEvaluator::new().parse_query(&query)?.on_store(&store).execute()?)?;
        let seconds = start.elapsed().as_secs_f64();
        write(answer, variables, &rows)?;
        println!("{seconds}");
    }
    Ok(())
}
