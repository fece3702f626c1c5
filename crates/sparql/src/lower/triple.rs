//! A triple pattern as a scan.

use bifrons_engine::{Relation, Scan, Window};
use oxrdf::Variable;
use spargebra::algebra::Expression;
use spargebra::term::{TermPattern, TriplePattern};

use super::context::Context;
use super::solutions::build::{bound, not, or, same, var};
use super::solutions::{Column, Solutions, field};
use super::{Lowering, Result, spelling};
use crate::analysis::Variables;
use crate::language::json;
use crate::readings::PatternId;
use crate::source::{Output, Pattern, Position};

/// A stream that has no events yet is taken to have this many.
const EVENTS_UNKNOWN: f64 = 1000.0;

impl<'a> Lowering<'a> {
    /// The matches of a pattern of the query, which may stand for readings.
    pub(super) fn triple(
        &mut self,
        triple: &TriplePattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let id = PatternId::of(triple);
        let times = self.timed.get(&id).map(|times| times & needed).unwrap_or_default();
        self.scan(triple, &times, context.readings.contains(&id), context, needed)
    }

    /// The matches of a pattern, as a set.
    pub(super) fn matches(
        &mut self,
        triple: &TriplePattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        self.scan(triple, &Variables::new(), false, context, needed)
    }

    /// The matches of a pattern, with any number of repeats.
    pub(super) fn occurrences(
        &mut self,
        triple: &TriplePattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        self.scan(triple, &Variables::new(), true, context, needed)
    }

    /// A pattern that matches any triple, and its three variables.
    pub(super) fn any_triple(&mut self) -> (TriplePattern, [Variable; 3]) {
        let variables = ["subject", "predicate", "object"].map(|purpose| self.names.fresh(purpose));
        let [subject, predicate, object] = variables.clone();
        (
            TriplePattern { subject: subject.into(), predicate: predicate.into(), object: object.into() },
            variables,
        )
    }

    /// A row for each graph of the context that has a triple, or just one row if it has no graph variable.
    pub(super) fn existing_graphs(&mut self, context: &Context<'a>) -> Result<Solutions> {
        let (triple, _) = self.any_triple();
        let graphs = self.occurrences(&triple, context, &Variables::new())?;
        Ok(Solutions { rows: graphs.rows.sqrt(), ..graphs.distinct()? })
    }

    fn scan(
        &mut self,
        triple: &TriplePattern,
        times: &Variables,
        reading: bool,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let per_event =
            reading || !times.is_empty() && context.declared.is_some_and(|window| !window.distinct);
        // Repeats are told by all of a pattern's variables, so those are read even where no one else needs them.
        let repeats = !per_event && !context.is_set();
        let (mut pattern, mut bound) = describe(triple, context, per_event);
        pattern.skips_repeats =
            repeats && context.window.is_fixed() && (times.is_empty() || context.wants_latest);
        bound.extend(times.iter().map(|time| (Position::Time, time.clone())));
        let is_graph = |variable: &Variable| Some(variable) == context.graph_variable.as_ref();
        bound.retain(|(_, variable)| repeats || needed.contains(variable) || is_graph(variable));
        pattern.outputs = bound
            .iter()
            .map(|(position, variable)| Output {
                position: *position,
                spelled: self.names.is_spelled(variable),
            })
            .collect();

        let cluster = pattern
            .constants
            .iter()
            .find(|constant| constant.0 == Position::Predicate)
            .map(|constant| constant.1.clone());
        let events = self.events(context, cluster.as_deref());
        let values = |position| match (position, context.declared) {
            (Position::Subject, None) | (Position::Time, _) => events,
            (Position::Subject, Some(_)) => events / 2.0,
            _ => events.sqrt(),
        };
        let constants = pattern.constants.iter().filter(|constant| constant.0 != Position::Predicate);
        let rows = constants.fold(events, |rows, constant| rows / values(constant.0)).max(1.0);
        let scan = Scan {
            stream: context.stream.to_owned(),
            window: context.window,
            cluster,
            source: json(&pattern),
        };
        let fields = bound.iter().map(|(position, variable)| field(variable, position.data_type())).collect();
        let columns = bound
            .into_iter()
            .map(|(position, variable)| (variable, Column { certain: true, values: values(position) }));
        let solutions = Solutions {
            relation: Relation::scan(scan, fields)?,
            columns: columns.collect(),
            rows,
            operators: 1,
        };
        if repeats { solutions.distinct() } else { Ok(solutions) }
    }

    /// About how many events with a predicate one execution reads.
    fn events(&self, context: &Context<'a>, predicate: Option<&str>) -> f64 {
        /// A sliding window is evaluated for several of its ranges at a time.
        const RANGES: f64 = 8.0;
        let length_ms = match context.window {
            Window::Sliding(window) => RANGES * window.range_ms as f64,
            Window::Fixed(times) => times.until as f64 - times.since as f64,
        };
        let share = (length_ms / self.catalog.duration_ms(context.stream).max(1.0)).min(1.0);
        let events = self.catalog.events(context.stream, predicate);
        if events > 0.0 { (events * share).max(4.0) } else { EVENTS_UNKNOWN }
    }

    /// Makes the certain column `hidden` stand for `term`: it must equal a constant, and it binds a variable.
    pub(super) fn equate(
        &self,
        solutions: Solutions,
        hidden: &Variable,
        term: &TermPattern,
    ) -> Result<Solutions> {
        let solutions = match term {
            TermPattern::Variable(variable) if !solutions.has(variable) => {
                return solutions.rename(hidden, variable);
            }
            TermPattern::Variable(variable) => {
                let compatible = or(not(bound(variable)), same(var(variable), var(hidden)));
                self.extend(self.filter(solutions, &compatible)?, variable, &var(hidden))?
            }
            constant => self.filter(solutions, &same(var(hidden), as_expression(constant)))?,
        };
        let mut others = solutions.variables();
        others.remove(hidden);
        solutions.keep(&others)
    }
}

/// The scan of a pattern without its outputs, and the first position of each variable.
fn describe(
    triple: &TriplePattern,
    context: &Context<'_>,
    per_event: bool,
) -> (Pattern, Vec<(Position, Variable)>) {
    let place =
        context.declared.map_or("the static graphs".to_owned(), |window| format!("window {}", window.name));
    let manner = match (context.declared, per_event) {
        (Some(_), true) => ", once per event",
        (Some(_), false) => ", as a set",
        (None, _) => "",
    };
    let (label, graphs) = (format!("{triple} in {place}{manner}"), context.graphs.clone());
    let mut pattern = Pattern {
        label,
        graphs,
        constants: Vec::new(),
        equal: Vec::new(),
        outputs: Vec::new(),
        skips_repeats: false,
    };
    let mut bound: Vec<_> =
        context.graph_variable.iter().map(|variable| (Position::Graph, variable.clone())).collect();
    let predicate = triple.predicate.clone().into();
    for (position, term) in [
        (Position::Predicate, &predicate),
        (Position::Subject, &triple.subject),
        (Position::Object, &triple.object),
    ] {
        match term {
            TermPattern::Variable(variable) => match bound.iter().find(|(_, known)| known == variable) {
                Some((first, _)) => pattern.equal.push((*first, position)),
                None => bound.push((position, variable.clone())),
            },
            TermPattern::NamedNode(iri) => pattern.constants.push((position, spelling(iri.into()))),
            TermPattern::Literal(literal) => pattern.constants.push((position, spelling(literal.into()))),
            TermPattern::BlankNode(blank) => pattern.constants.push((position, spelling(blank.into()))),
        }
    }
    (pattern, bound)
}

/// A term of a pattern as an expression. A blank node, which only a template still has, is a new one.
pub(super) fn as_expression(term: &TermPattern) -> Expression {
    match term {
        TermPattern::NamedNode(iri) => iri.clone().into(),
        TermPattern::Literal(literal) => literal.clone().into(),
        TermPattern::Variable(variable) => var(variable),
        TermPattern::BlankNode(_) => {
            Expression::FunctionCall(spargebra::algebra::Function::BNode, Vec::new())
        }
    }
}
