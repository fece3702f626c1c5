//! Turns a query's algebra into plain SPARQL over the dataset of [`crate::graphs`].
//!
//! Every triple pattern and path ends up in a `GRAPH` of its own. Each aggregate gets its own copy
//! of the pattern below it, since each may match other triple patterns once per event.

use std::cell::Cell;

use bifrons_janusql::{FUNCTION_NAMESPACE, Window, walk};
use oxrdf::{BlankNode, NamedNode, Term, Variable};
use spargebra::algebra::{AggregateExpression, AggregateFunction, Expression, Function, GraphPattern};
use spargebra::term::{NamedNodePattern, TermPattern, TriplePattern};

use crate::counting::Search;
use crate::graphs::{Graph, date_time, own};
use crate::path::match_path;

/// How the patterns below some place are matched.
#[derive(Clone, Default)]
pub(crate) struct Matching<'a> {
    graph: Graph,
    /// The patterns that match once per event, and a variable that takes the event's time.
    per_event: Vec<(&'a TriplePattern, Variable)>,
}

pub(crate) struct Lowering<'a> {
    windows: &'a [Window],
    graph_names: &'a [(Option<usize>, Term)],
    instant_ms: Option<i64>,
    variables_made: Cell<usize>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        windows: &'a [Window],
        graph_names: &'a [(Option<usize>, Term)],
        instant_ms: Option<i64>,
    ) -> Self {
        Self { windows, graph_names, instant_ms, variables_made: Cell::new(0) }
    }

    pub fn lower(&self, pattern: &'a GraphPattern, matching: &Matching<'a>) -> GraphPattern {
        use GraphPattern as P;
        let mut matching = matching.clone();
        let lower = |pattern: &'a P, matching: &Matching<'a>| Box::new(self.lower(pattern, matching));
        match pattern {
            P::Bgp { patterns } => {
                patterns.iter().map(|triple| match_triple(triple, &matching)).reduce(join).unwrap_or_default()
            }
            P::Path { subject, path, object } => {
                within(matching.graph.triples(), match_path(subject, path, object))
            }
            P::Values { .. } | P::Service { .. } => pattern.clone(),
            P::Graph { name, inner } => self.graph(name, inner, &matching),
            P::Group { inner, variables, aggregates } => self.group(inner, variables, aggregates, &matching),
            P::Join { left, right } => {
                P::Join { left: lower(left, &matching), right: lower(right, &matching) }
            }
            P::Union { left, right } => {
                P::Union { left: lower(left, &matching), right: lower(right, &matching) }
            }
            P::Minus { left, right } => {
                P::Minus { left: lower(left, &matching), right: lower(right, &matching) }
            }
            P::LeftJoin { left, right, expression } => {
                let expression =
                    expression.as_ref().map(|condition| self.expression(condition, pattern, &mut matching));
                P::LeftJoin { left: lower(left, &matching), right: lower(right, &matching), expression }
            }
            P::Filter { expr, inner } => P::Filter {
                expr: self.expression(expr, inner, &mut matching),
                inner: lower(inner, &matching),
            },
            P::Extend { inner, variable, expression } => {
                let expression = self.expression(expression, inner, &mut matching);
                P::Extend { inner: lower(inner, &matching), variable: variable.clone(), expression }
            }
            P::OrderBy { inner, expression } => {
                let mut ordered = P::OrderBy { inner: Box::default(), expression: expression.clone() };
                let (mut inners, keys) = walk::children(&mut ordered);
                keys.into_iter().for_each(|key| self.rewrite(key, inner, &mut matching));
                *inners[0] = self.lower(inner, &matching);
                ordered
            }
            P::Project { inner, variables } => {
                let inner = lower(inner, &matching);
                let is_time =
                    |variable: &Variable| matching.per_event.iter().any(|(_, time)| time == variable);
                let variables =
                    variables.iter().cloned().chain(in_scope(&inner).into_iter().filter(is_time)).collect();
                P::Project { inner, variables }
            }
            P::Distinct { inner } | P::Reduced { inner } => P::Distinct { inner: lower(inner, &matching) },
            P::Slice { inner, start, length } => {
                P::Slice { inner: lower(inner, &matching), start: *start, length: *length }
            }
        }
    }

    /// The pattern as an aggregate of `value` sees it, and `value`'s event time.
    pub fn readings(&self, pattern: &'a GraphPattern, value: &Variable) -> (GraphPattern, Expression) {
        let mut matching = Matching::default();
        let expr = Expression::from(value.clone());
        let mean = AggregateExpression::FunctionCall { name: AggregateFunction::Avg, expr, distinct: false };
        self.count(&mean, pattern, &mut matching);
        let time = matching.per_event.first().map_or_else(|| self.fresh(), |(_, time)| time.clone());
        (self.lower(pattern, &matching), time.into())
    }

    fn graph(
        &self,
        name: &NamedNodePattern,
        inner: &'a GraphPattern,
        matching: &Matching<'a>,
    ) -> GraphPattern {
        let lower_in = |graph| self.lower(inner, &Matching { graph, ..matching.clone() });
        if let Some(window) = self.windows.iter().position(|window| *name == window.name.clone().into()) {
            return lower_in(Graph { window: Some(window), name: None });
        }
        let window = matching.graph.window;
        let graphs = self.graph_names.iter().enumerate().filter(|(_, (owner, _))| *owner == window);
        let branches = graphs.map(|(index, _)| {
            let graph = Graph { window, name: Some(index) };
            let entry = own_triple(graph.triples().into(), "name", name.clone().into());
            join(within(own("catalogue"), GraphPattern::Bgp { patterns: vec![entry] }), lower_in(graph))
        });
        let nothing = GraphPattern::Values { variables: Vec::new(), bindings: Vec::new() };
        branches.fold(nothing, union)
    }

    /// Groups once for each aggregate, and pairs up the groups whose keys are the same or both unbound.
    fn group(
        &self,
        inner: &'a GraphPattern,
        keys: &[Variable],
        aggregates: &[(Variable, AggregateExpression)],
        matching: &Matching<'a>,
    ) -> GraphPattern {
        let grouped = |inner, aggregates| GraphPattern::Group {
            inner: Box::new(inner),
            variables: keys.to_vec(),
            aggregates,
        };
        let shared = Matching { graph: matching.graph, per_event: Vec::new() };
        let mut result = grouped(self.lower(inner, &shared), Vec::new());
        for (variable, aggregate) in aggregates {
            let mut matching = shared.clone();
            self.count(aggregate, inner, &mut matching);
            let aggregate = self.aggregate(aggregate, inner, &mut matching);
            let mut rows = self.lower(inner, &matching);
            if let AggregateExpression::CountSolutions { distinct: true } = aggregate {
                // `spareval` would tell solutions apart by their blank nodes too.
                rows = GraphPattern::Project { inner: Box::new(rows), variables: in_scope(inner) };
            }
            let mut other = grouped(rows, vec![(variable.clone(), aggregate)]);
            let copies: Vec<_> = keys.iter().map(|_| self.fresh()).collect();
            for (key, copy) in keys.iter().zip(&copies) {
                other = GraphPattern::Extend {
                    inner: Box::new(other),
                    variable: copy.clone(),
                    expression: key.clone().into(),
                };
            }
            let variables = copies.iter().chain([variable]).cloned().collect();
            result = join(result, GraphPattern::Project { inner: Box::new(other), variables });
            for (key, copy) in keys.iter().zip(&copies) {
                let or_marker = |key: &Variable| {
                    Box::new(Expression::Coalesce(vec![key.clone().into(), own("unbound").into()]))
                };
                result = GraphPattern::Filter {
                    expr: Expression::SameTerm(or_marker(key), or_marker(copy)),
                    inner: Box::new(result),
                };
            }
        }
        result
    }

    fn count(&self, aggregate: &AggregateExpression, below: &'a GraphPattern, matching: &mut Matching<'a>) {
        let triples = self.search(below, matching).per_event(aggregate);
        matching.per_event.extend(triples.into_iter().map(|triple| (triple, self.fresh())));
    }

    fn aggregate(
        &self,
        aggregate: &AggregateExpression,
        below: &'a GraphPattern,
        matching: &mut Matching<'a>,
    ) -> AggregateExpression {
        let AggregateExpression::FunctionCall { name, expr, distinct } = aggregate else {
            return aggregate.clone();
        };
        let mut argument = self.expression(expr, below, matching);
        match name {
            AggregateFunction::Custom(name) if is_extension(name, "slope") => {
                let arguments = vec![self.time(expr, below, matching), argument];
                argument = Expression::FunctionCall(Function::Custom(own("point")), arguments);
            }
            // `spareval` fails a whole count for one failed expression, but skips an unbound variable.
            AggregateFunction::Count if !distinct => {
                let is_value = Expression::SameTerm(Box::new(argument.clone()), Box::new(argument));
                argument = Expression::If(
                    Box::new(is_value),
                    Box::new(own("value").into()),
                    Box::new(self.fresh().into()),
                );
            }
            _ => {}
        }
        AggregateExpression::FunctionCall { name: name.clone(), expr: argument, distinct: *distinct }
    }

    fn expression(
        &self,
        expression: &Expression,
        below: &'a GraphPattern,
        matching: &mut Matching<'a>,
    ) -> Expression {
        let mut expression = expression.clone();
        self.rewrite(&mut expression, below, matching);
        expression
    }

    /// Replaces `NOW()` and `fn:time`, and lowers the patterns of `EXISTS`.
    fn rewrite(&self, expression: &mut Expression, below: &'a GraphPattern, matching: &mut Matching<'a>) {
        match (&mut *expression, self.instant_ms) {
            (Expression::FunctionCall(Function::Now, _), Some(instant_ms)) => {
                *expression = date_time(instant_ms).into()
            }
            (Expression::FunctionCall(Function::Custom(name), arguments), _)
                if is_extension(name, "time") =>
            {
                *expression = self.time(&arguments[0], below, matching);
            }
            (Expression::Exists(pattern), _) => {
                **pattern = self.lower(pattern, &Matching { graph: matching.graph, per_event: Vec::new() });
            }
            _ => walk::operands(expression)
                .into_iter()
                .for_each(|operand| self.rewrite(operand, below, matching)),
        }
    }

    /// A variable that holds the event time of `value`.
    fn time(&self, value: &Expression, below: &'a GraphPattern, matching: &mut Matching<'a>) -> Expression {
        let time = self.fresh();
        let triples = self.search(below, matching).timed(value);
        matching.per_event.extend(triples.into_iter().map(|triple| (triple, time.clone())));
        time.into()
    }

    fn search(&self, below: &'a GraphPattern, matching: &Matching) -> Search<'a> {
        Search {
            windows: self.windows,
            window: matching.graph.window.map(|index| &self.windows[index]),
            below,
        }
    }

    /// A variable that no query can name.
    fn fresh(&self) -> Variable {
        Variable::new_unchecked(format!(
            "oracle-{}",
            self.variables_made.replace(self.variables_made.get() + 1)
        ))
    }
}

fn match_triple(triple: &TriplePattern, matching: &Matching) -> GraphPattern {
    let times = matching.per_event.iter().filter(|(other, _)| std::ptr::eq(*other, triple));
    let mut parts: Vec<(&str, TermPattern)> = times.map(|(_, time)| ("time", time.clone().into())).collect();
    if parts.is_empty() {
        return within(matching.graph.triples(), GraphPattern::Bgp { patterns: vec![triple.clone()] });
    }
    parts.extend([
        ("predicate", triple.predicate.clone().into()),
        ("subject", triple.subject.clone()),
        ("object", triple.object.clone()),
    ]);
    let event = BlankNode::default();
    let patterns =
        parts.into_iter().map(|(part, term)| own_triple(event.clone().into(), part, term)).collect();
    within(matching.graph.events(), GraphPattern::Bgp { patterns })
}

/// The variables that a pattern may bind, each once.
pub(crate) fn in_scope(pattern: &GraphPattern) -> Vec<Variable> {
    let mut variables = Vec::new();
    pattern.on_in_scope_variable(|variable| {
        if !variables.contains(variable) {
            variables.push(variable.clone());
        }
    });
    variables
}

pub(crate) fn union(left: GraphPattern, right: GraphPattern) -> GraphPattern {
    GraphPattern::Union { left: Box::new(left), right: Box::new(right) }
}

fn own_triple(subject: TermPattern, predicate: &str, object: TermPattern) -> TriplePattern {
    TriplePattern { subject, predicate: own(predicate).into(), object }
}

fn within(graph: NamedNode, pattern: GraphPattern) -> GraphPattern {
    GraphPattern::Graph { name: graph.into(), inner: Box::new(pattern) }
}

pub(crate) fn join(left: GraphPattern, right: GraphPattern) -> GraphPattern {
    GraphPattern::Join { left: Box::new(left), right: Box::new(right) }
}

fn is_extension(name: &NamedNode, local: &str) -> bool {
    name.as_str().strip_prefix(FUNCTION_NAMESPACE) == Some(local)
}
