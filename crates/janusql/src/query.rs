//! A parsed query: SPARQL algebra, and beside it the clauses that SPARQL lacks.
//!
//! Times are milliseconds since the Unix epoch. The bounds below are those at the instant `T`.

use std::collections::HashMap;
use std::ops::Range;

use spargebra::algebra::GraphPattern;
use spargebra::term::{NamedNode, Variable};

/// A Janus-QL, RSP-QL or plain SPARQL query.
#[derive(Clone, Debug)]
pub struct Query {
    /// The label given by `REGISTER`.
    pub name: Option<NamedNode>,
    /// Which rows each instant reports.
    pub operator: Operator,
    /// The windows in order of declaration; none for plain SPARQL.
    pub windows: Vec<Window>,
    /// The query proper.
    ///
    /// `WINDOW w {…}` is a [`GraphPattern::Graph`] that bears the window's name, and `WINDOW ?w {…}` a
    /// union of those. The template of a `DEFINE BASELINE` is replaced by its definition, as a subquery.
    pub sparql: spargebra::Query,
    /// The window named by `USING BASELINE … LAST|AGGREGATE`.
    pub baseline: Option<Baseline>,
    pub(crate) mentions: HashMap<String, Range<usize>>,
}

impl Query {
    /// The algebra of the `WHERE` clause and the modifiers, whatever the query's form.
    pub fn pattern(&self) -> &GraphPattern {
        use spargebra::Query::{Ask, Construct, Describe, Select};
        let (Select { pattern, .. }
        | Construct { pattern, .. }
        | Describe { pattern, .. }
        | Ask { pattern, .. }) = &self.sparql;
        pattern
    }

    /// The window of this name.
    pub fn window(&self, name: &NamedNode) -> Option<&Window> {
        self.windows.iter().find(|window| window.name == *name)
    }

    /// Where the text first mentions an IRI, so that a later stage can point at a function or a graph.
    pub fn span_of(&self, iri: &NamedNode) -> Option<Range<usize>> {
        self.mentions.get(iri.as_str()).cloned()
    }
}

/// Which rows an instant reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operator {
    /// All of them.
    #[default]
    Rstream,
    /// Those that the previous instant lacked.
    Istream,
    /// Those of the previous instant that are gone.
    Dstream,
}

/// A `FROM NAMED WINDOW` clause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// The name that `WINDOW` blocks use. Without a base IRI, a relative one is kept as written.
    pub name: NamedNode,
    /// The stream or log that it reads. Without a base IRI, a relative one is kept as written.
    pub source: NamedNode,
    /// Where the text names the source.
    pub source_span: Range<usize>,
    /// Whether it is declared `ON LOG`, or has an extent that only a log has.
    pub on_log: bool,
    /// Whether aggregates count a repeated triple once.
    pub distinct: bool,
    /// For how long a group that has had rows stays, empty. It is a multiple of the step, and 0 without `EMPTY`.
    pub empty_ms: i64,
    /// The events that it holds.
    pub extent: Extent,
}

/// The span of event time that a window holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// `[T - range, T)`.
    Live {
        /// Above zero.
        range_ms: i64,
        /// Above zero.
        step_ms: i64,
        /// The window closes at this instant and every step before and after it.
        origin_ms: i64,
    },
    /// `[T - offset, T - offset + range)`.
    Offset {
        /// At least the range.
        offset_ms: i64,
        /// Above zero.
        range_ms: i64,
        /// Above zero.
        step_ms: i64,
        /// The window closes at this instant and every step before and after it.
        origin_ms: i64,
    },
    /// `[start, end]`, whatever `T` is.
    Fixed {
        /// The first millisecond.
        start_ms: i64,
        /// The last millisecond; at least the first.
        end_ms: i64,
    },
}

/// `USING BASELINE w LAST|AGGREGATE`: the rows of `w`'s block become triples of the default graph,
/// `anchor <https://janus.rs/baseline#VAR> value`.
#[derive(Clone, Debug)]
pub struct Baseline {
    /// A window whose extent is not [`Extent::Live`].
    pub window: NamedNode,
    /// Which instances of a sliding window count.
    pub mode: Mode,
    /// The window's blocks at the top of the `WHERE` clause, which [`Query::sparql`] no longer holds.
    pub block: GraphPattern,
    /// The variable of `block` that gives the subjects.
    pub anchor: Variable,
}

/// Which instances of a sliding window feed a [`Baseline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The final one.
    Last,
    /// All of them, pooled.
    Aggregate,
}
