//! Tests of the parser. The W3C's syntax tests and RSP4J's queries run in the `bifrons` crate.

mod clauses;
mod limits;
mod mistakes;
mod sparql;

use bifrons_janusql::{Query, QueryError};

const PROLOGUE: &str = "PREFIX : <urn:x:> PREFIX fn: <https://janus.rs/fn#>\n";

fn try_parse(text: &str) -> Result<Query, QueryError> {
    bifrons_janusql::parse(&format!("{PROLOGUE}{text}"), None)
}

#[track_caller]
fn parse(text: &str) -> Query {
    match try_parse(text) {
        Ok(query) => query,
        Err(error) => panic!("{error} at {:?} in {text}", error.line_and_column()),
    }
}

/// Checks that a query has the algebra that `spargebra` gives for plain SPARQL.
#[track_caller]
fn assert_means(text: &str, sparql: &str) {
    let expected = spargebra::SparqlParser::new().parse_query(&format!("{PROLOGUE}{sparql}")).unwrap();
    assert_eq!(without_random_names(&parse(text).sparql.to_sse()), without_random_names(&expected.to_sse()));
}

/// `spargebra` names aggregates and anonymous nodes with 128 random bits.
fn without_random_names(algebra: &str) -> String {
    let words = algebra.split_inclusive(|character: char| !character.is_ascii_hexdigit());
    words.map(|word| if word.len() > 24 { &word[word.len() - 1..] } else { word }).collect()
}
