//! Streaming SQL: from text to a plan of the engine. `docs/sql.md` is the language's manual.
//!
//! 1. `syntax` splits a script into statements, and turns the streaming clauses into marker functions.
//! 2. `planning` has DataFusion resolve, type and optimise a query, with nodes of our own for the markers.
//! 3. `lower` gives every row an instant. It knows how far each timestamp can be from that instant, and so which
//!    joins, groups and `OVER` functions need only a bounded reach. Any other reads all of history, once.
//!
//! The rows are the same as those of ordinary SQL over all events, whichever way they are computed.

mod calendar;
mod catalog;
mod dialect;
mod folds;
mod functions;
mod language;
mod lower;
mod operators;
mod partitions;
mod planning;
mod source;
mod syntax;

use std::collections::BTreeMap;

use bifrons_engine::{CompileError, Plan, Span};
use bifrons_formats::input::Projection;

pub use crate::catalog::{Catalog, Table};
pub use crate::language::Sql;
pub use crate::partitions::{Divider, Dividers, Division};
pub use crate::syntax::{
    AlertDeclaration, Column, Script, Select, Setting, SinkDeclaration, Statement, StreamDeclaration, View,
    Watched, parse,
};

/// A query that is ready to be evaluated.
#[derive(Debug)]
pub struct Compiled {
    /// If it has instants, its first column is [`HIDDEN_INSTANT`](bifrons_engine::HIDDEN_INSTANT).
    pub plan: Plan,
    /// Whether the order of an instant's rows means anything.
    pub is_ordered: bool,
    /// The columns that tell the rows of an instant apart, if they are groups.
    pub key: Option<Vec<String>>,
    /// If its windows follow a calendar, the longest time from one to the next. Its grid is finer than that.
    pub calendar_step_ms: Option<i64>,
    /// Why it cannot run live, if it cannot.
    pub refusal: Option<String>,
}

/// The plan of a query, for the streams as `catalog` has them now. This needs a deep stack.
pub fn compile(select: &Select, catalog: &dyn Catalog) -> Result<Compiled, CompileError> {
    let logical = planning::plan(select, catalog)?;
    let lower = |bounds| lower::query(&logical, bounds).map_err(|error| planning::explain(select, &error));
    let compiled = lower(Span::ALWAYS)?;
    // Bounds choose the instants of a query that has any, and never limit what it reads.
    let is_bounded = compiled.plan.schedule().grids.is_empty() && catalog.bounds() != Span::ALWAYS;
    Ok(if is_bounded { lower(catalog.bounds())? } else { compiled })
}

/// Whether a query can run on each partition of its streams by itself. This needs a deep stack.
pub fn division(
    select: &Select,
    catalog: &dyn Catalog,
    dividers: Dividers<'_>,
) -> Result<Division, CompileError> {
    Ok(partitions::division(&planning::plan(select, catalog)?.plan, dividers))
}

/// Adds to `streams` the columns that a query reads of each, besides its time. This needs a deep stack.
pub fn reads(
    select: &Select,
    catalog: &dyn Catalog,
    streams: &mut BTreeMap<String, Projection>,
) -> Result<(), CompileError> {
    Ok(planning::reads(&planning::plan(select, catalog)?.plan, streams)?)
}

/// The operators of a plan from [`compile`], in words.
pub fn describe(plan: &Plan) -> String {
    plan.describe(&source::describe)
}
