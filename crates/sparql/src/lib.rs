//! The front end for Janus-QL, RSP-QL and SPARQL: from a parsed query to an engine [`Plan`].
//!
//! Each variable becomes a column of term ids, each triple pattern a scan, and each operator of SPARQL's
//! algebra an operator of the engine's. The plan's last step spells the terms, so its rows are text: an
//! optional `window_end`, then one column for each variable.
//!
//! This crate knows no storage. It is told which streams a query reads through a [`Catalog`].

mod aggregates;
mod analysis;
mod dialect;
mod function;
mod language;
mod lower;
mod print;
mod readings;
mod source;

use bifrons_engine::Plan;
use bifrons_janusql::Query;
use oxrdf::NamedNode;

pub use bifrons_engine::CompileError;

pub use crate::language::Sparql;

/// What a query's names stand for.
pub trait Catalog {
    /// The stream that the query's window of this index reads.
    fn stream(&self, window: usize) -> &str;

    /// The stream that holds the static graphs.
    fn static_stream(&self) -> &str;

    /// The names of the static graphs.
    fn graph_names(&self) -> Vec<NamedNode>;

    /// About how many events of a stream have this predicate, given as its spelling. Only the order of joins
    /// depends on this.
    fn events(&self, stream: &str, predicate: Option<&str>) -> f64;

    /// From the stream's first event to its last.
    fn duration_ms(&self, stream: &str) -> f64;
}

/// What the rows of a query are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `SELECT`: a column for each variable.
    Solutions,
    /// `ASK`: the column `result`.
    Boolean,
    /// `CONSTRUCT` and `DESCRIBE`: the columns `subject`, `predicate` and `object`.
    Triples,
}

/// The plan of `query`, which was parsed from `text`.
pub fn compile(query: &Query, text: &str, catalog: &dyn Catalog) -> Result<(Plan, Form), CompileError> {
    lower::query(query, text, catalog)
}

/// The operators of a plan from [`compile`], in words.
pub fn describe(plan: &Plan) -> String {
    plan.describe(&|scan| {
        source::Pattern::parse(&scan.source).map_or_else(|error| error.to_string(), |pattern| pattern.label)
    })
}
