//! The largest queries that the parser accepts must run, from a thread with an ordinary stack.

use anyhow::{Result, ensure};
use bifrons_janusql::limits::{DEPTH_MAX, NESTING_MAX};
use bifrons_oracle::{Data, Event, Options};
use libtest_mimic::Trial;
use oxrdf::{GraphName, NamedNode, Quad};

use crate::{engine, trial};

pub fn trials() -> Vec<Trial> {
    let chain = |link: fn(usize) -> String, length: usize| (0..length).map(link).collect::<String>();
    let nest =
        |open: &str, close: &str, depth: usize| format!("{}{}", open.repeat(depth), close.repeat(depth));
    let (length, depth) = (DEPTH_MAX - 10, NESTING_MAX - 4);
    let patterns = [
        ("triples", chain(|index| format!("?s :p ?v{index} . "), length)),
        ("optionals", chain(|index| format!("OPTIONAL {{ ?s :p ?v{index} }} "), length)),
        ("binds", chain(|index| format!("BIND({index} AS ?v{index}) "), length)),
        ("sum", format!("FILTER(0 {} > 1)", chain(|index| format!("+ {index} "), length))),
        ("alternatives", format!("FILTER({} true)", chain(|index| format!("?s = :n{index} || "), 2000))),
        ("unions", format!("{} {{}}", chain(|index| format!("{{ ?s :p :n{index} }} UNION "), 300))),
        ("path", format!("?s {} :p ?s", chain(|index| format!(":p{index}|"), length))),
        ("nested_optionals", nest("OPTIONAL { ?s :p ?s ", "}", depth)),
        ("nested_exists", nest("FILTER EXISTS { ?s :p ?s ", "}", 8)),
        ("nested_subqueries", nest("{ SELECT DISTINCT ?s { ?s :p ?s ", "} }", depth / 2)),
    ];
    patterns.map(|(name, pattern)| trial(format!("limits::{name}"), move || run(&pattern))).into()
}

/// The one event is a loop, which each pattern matches exactly once.
fn run(pattern: &str) -> Result<()> {
    let (node, predicate) = (NamedNode::new("urn:x:a")?, NamedNode::new("urn:x:p")?);
    let event = Event { time_ms: 0, quad: Quad::new(node.clone(), predicate, node, GraphName::DefaultGraph) };
    let data = Data { streams: [("in".to_owned(), vec![event])].into(), graphs: Vec::new() };
    let text = format!(
        "PREFIX : <urn:x:> SELECT ?s FROM NAMED WINDOW :w ON :in [RANGE 1] {{ WINDOW :w {{ ?s :p ?s . {pattern} }} }}"
    );
    let table = engine::evaluate(&text, &data, Options::default())?;
    ensure!(table.to_string() == "?s\n@1 <urn:x:a>\n", "got {table}");
    Ok(())
}
