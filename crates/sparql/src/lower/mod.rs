//! Lowers SPARQL's algebra to the engine's.
//!
//! One recursive pass does it all. Going down, it passes the [`Context`] (where triples come from) and the
//! variables that are needed above, so that no other column is read or carried. Coming up, it builds
//! [`Solutions`].

mod baseline;
mod conjunction;
mod context;
mod exists;
mod extremes;
mod forms;
mod group;
mod join;
mod modifiers;
mod names;
mod pass;
mod path;
mod seasons;
mod solutions;
mod triple;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bifrons_engine::{Grid, Plan, Schedule, Sliding, Span, Window};
use bifrons_janusql::{Extent, Query, QueryError};
use oxrdf::{NamedNode, TermRef};
use spargebra::algebra::{Expression, Function, GraphPattern};

use self::context::Context;
use self::names::Names;
use self::solutions::Solutions;
use self::solutions::build::var;
use crate::analysis::{Variables, each_operand, in_scope};
use crate::language::Sparql;
use crate::readings::PatternId;
use crate::{Catalog, CompileError, Form};

type Result<T> = std::result::Result<T, CompileError>;

pub(crate) fn query(query: &Query, text: &str, catalog: &dyn Catalog) -> Result<(Plan, Form)> {
    let mut query = query.clone();
    let names = Names::prepare(&mut query);
    let mut lowering =
        Lowering { query: &query, text, catalog, names, language: Arc::default(), timed: HashMap::new() };
    let (logical, form) = lowering.form()?;
    Ok((Plan::new(logical, schedule(&query, catalog), lowering.language)?, form))
}

/// A query runs whenever a window closes, for as long as a live window, or else any sliding one, has events.
fn schedule(query: &Query, catalog: &dyn Catalog) -> Schedule {
    let is_live = |window: &bifrons_janusql::Window| matches!(window.extent, Extent::Live { .. });
    let mut schedule = Schedule::default();
    for (index, declared) in query.windows.iter().enumerate() {
        if let Window::Sliding(sliding) = window(declared.extent) {
            schedule.grids.push(sliding.grid);
            if is_live(declared) || !query.windows.iter().any(is_live) {
                schedule
                    .drivers
                    .push((catalog.stream(index).to_owned(), sliding.widened(declared.empty_ms, 0)));
            }
        }
    }
    schedule.grids.sort();
    schedule.grids.dedup();
    schedule
}

fn window(extent: Extent) -> Window {
    let sliding = |offset_ms, range_ms, step_ms, origin_ms| {
        Window::Sliding(Sliding { grid: Grid::new(step_ms, origin_ms), offset_ms, range_ms })
    };
    match extent {
        Extent::Live { range_ms, step_ms, origin_ms } => sliding(range_ms, range_ms, step_ms, origin_ms),
        Extent::Offset { offset_ms, range_ms, step_ms, origin_ms } => {
            sliding(offset_ms, range_ms, step_ms, origin_ms)
        }
        Extent::Fixed { start_ms, end_ms } => Window::Fixed(Span::through(start_ms, end_ms)),
    }
}

fn grid(window: Window) -> Option<Grid> {
    match window {
        Window::Sliding(sliding) => Some(sliding.grid),
        Window::Fixed(_) => None,
    }
}

/// The one string that stands for a term.
pub(crate) fn spelling(term: TermRef<'_>) -> String {
    let mut text = String::new();
    bifrons_term::spelling::spell(term, &mut text);
    text
}

struct Lowering<'a> {
    query: &'a Query,
    text: &'a str,
    catalog: &'a dyn Catalog,
    names: Names,
    language: Arc<Sparql>,
    /// The variables that take the event time of a triple pattern, where they are needed.
    timed: HashMap<PatternId, Variables>,
}

impl<'a> Lowering<'a> {
    /// The solutions of `pattern`, with at least those of its variables that are `needed`.
    fn lower(
        &mut self,
        pattern: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        use GraphPattern as P;
        let solutions = match pattern {
            P::Bgp { .. }
            | P::Path { .. }
            | P::Values { .. }
            | P::Join { .. }
            | P::Filter { .. }
            | P::Graph { .. } => self.conjunction(pattern, context, needed),
            P::Project { .. }
            | P::Distinct { .. }
            | P::Reduced { .. }
            | P::Slice { .. }
            | P::OrderBy { .. } => self.subquery(pattern, context, needed),
            P::LeftJoin { left, right, expression } => {
                self.optional(pattern, [left, right], expression.as_ref(), context, needed)
            }
            P::Minus { left, right } => self.minus(left, right, context, needed),
            P::Union { .. } => self.alternatives(pattern, context, needed),
            P::Extend { .. } => self.bind(pattern, context, needed),
            P::Group { inner, variables, aggregates } => self.group(inner, variables, aggregates, context),
            P::Service { .. } => {
                Err(self.refuse(None, "SERVICE is not supported: Bifrons fetches nothing", None))
            }
        }?;
        self.check_size(&solutions)?;
        Ok(solutions)
    }

    fn alternatives(
        &mut self,
        union: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let (mut pending, mut branches) = (vec![union], Vec::new());
        while let Some(pattern) = pending.pop() {
            match pattern {
                GraphPattern::Union { left, right } => pending.extend([&**right, left]),
                _ => {
                    branches.push(self.lower(pattern, context, needed)?.keep(&context.with_carried(needed))?)
                }
            }
        }
        Solutions::union(branches)
    }

    /// A run of `BIND`s, or the expressions of a `SELECT`. Within it, `BNODE("x")` is one node for each solution.
    fn bind(
        &mut self,
        mut pattern: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let (mut bindings, mut below) = (Vec::new(), needed.clone());
        while let GraphPattern::Extend { inner, variable, expression } = pattern {
            below.extend(self.needs(expression, inner, context)?);
            bindings.push((variable, expression));
            pattern = inner;
        }
        let (mut solutions, mut identity) = (self.lower(pattern, context, &below)?, None);
        for (variable, original) in bindings.into_iter().rev() {
            let mut expression;
            (solutions, expression) = self.resolve(solutions, original, context)?;
            each_operand(&mut expression, &mut |operand| {
                if let Expression::FunctionCall(Function::BNode, label) = operand
                    && label.len() == 1
                {
                    label.push(var(identity.get_or_insert_with(|| self.names.fresh("solution"))));
                }
            });
            if let Some(identity) = identity.as_ref().filter(|identity| !solutions.has(identity)) {
                solutions =
                    self.extend(solutions, identity, &Expression::FunctionCall(Function::BNode, Vec::new()))?;
            }
            solutions = self.extend(solutions, variable, &expression)?;
            self.check_size(&solutions)?;
        }
        Ok(solutions)
    }

    /// The variables that both sides of a binary operator must bring along.
    fn with_shared(needed: &Variables, left: &GraphPattern, right: &GraphPattern) -> Variables {
        needed | &(&in_scope(left) & &in_scope(right))
    }

    /// Some operators repeat their input's plan, so nesting them could make one grow without bound.
    fn check_size(&self, solutions: &Solutions) -> Result<()> {
        const OPERATORS_MAX: usize = 20_000;
        if solutions.operators > OPERATORS_MAX {
            let message = format!("this query needs more than {OPERATORS_MAX} operators");
            return Err(self.refuse(
                None,
                message,
                Some("nest fewer EXISTS, property paths or aggregates".into()),
            ));
        }
        Ok(())
    }

    /// An error that points at the first mention of an IRI, or else at the start.
    fn refuse(
        &self,
        at: Option<&NamedNode>,
        message: impl Into<String>,
        help: Option<String>,
    ) -> CompileError {
        let span: Range<usize> = at.and_then(|iri| self.query.span_of(iri)).unwrap_or(0..0);
        Box::new(QueryError::at(self.text, span, message, help)).into()
    }
}
