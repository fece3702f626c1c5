//! Property paths.

use oxrdf::Variable;
use spargebra::algebra::{Expression, PropertyPathExpression as Path};
use spargebra::term::{TermPattern, TriplePattern};

use super::context::Context;
use super::exists::may_repeat;
use super::solutions::build::{not, var};
use super::solutions::{Solutions, name, names};
use super::triple::as_expression;
use super::{Lowering, Result};
use crate::analysis::Variables;

/// Paths under way: each row has the node that it has got to in the variable `node`.
#[derive(Clone)]
struct Walks {
    solutions: Solutions,
    node: Variable,
}

impl<'a> Lowering<'a> {
    /// The solutions of `subject path object`. The walk begins at a constant end, if there is one.
    pub(super) fn path(
        &mut self,
        subject: &TermPattern,
        path: &Path,
        object: &TermPattern,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let is_variable = |term: &TermPattern| matches!(term, TermPattern::Variable(_));
        let forward = !is_variable(subject) || is_variable(object);
        let (start, end) = if forward { (subject, object) } else { (object, subject) };
        let (from, to) = (self.names.fresh("from"), self.names.fresh("to"));
        let solutions = if is_variable(start) {
            self.pairs(path, forward, &from, &to, context)?
        } else {
            let graphs = self.row_per_graph(context)?;
            let starts = self.extend(graphs, &from, &as_expression(start))?;
            self.walk_from(starts, &from, path, forward, &to, context)?
        };
        self.equate(self.equate(solutions, &from, start)?, &to, end)
    }

    /// The same between two variables, but only from the values that the smallest of `known` has for an end.
    pub(super) fn path_from(
        &mut self,
        known: &[Solutions],
        subject: &TermPattern,
        path: &Path,
        object: &TermPattern,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let ends =
            [(subject, object, true), (object, subject, false)].into_iter().filter(|_| may_repeat(path));
        let choices = ends.flat_map(|(start, end, forward)| {
            let variable = if let TermPattern::Variable(variable) = start { Some(variable) } else { None };
            known.iter().filter_map(move |part| {
                Some((part, variable.filter(|variable| part.is_certain(variable))?, end, forward))
            })
        });
        let Some((part, start, end, forward)) =
            choices.min_by(|one, other| one.0.rows.total_cmp(&other.0.rows))
        else {
            return self.path(subject, path, object, context);
        };
        let (from, to) = (self.names.fresh("from"), self.names.fresh("to"));
        let mut starts = part.clone().select(&[(from.clone(), start.clone())])?.distinct()?;
        // A path of no length leads from a variable only to a node of the graph, unless EXISTS has put a term there.
        if context.substituted.iter().any(|(variable, _, certain)| variable == start && *certain) {
            let graphs = self.row_per_graph(context)?;
            starts = self.join_all(starts, graphs)?;
        } else if may_be_empty(path) || context.graph_variable.is_some() {
            let nodes = self.nodes(&from, context)?;
            starts = self.join_all(nodes, starts)?.distinct()?;
        }
        let solutions = self.walk_from(starts, &from, path, forward, &to, context)?;
        self.equate(solutions.rename(&from, start)?, &to, end)
    }

    /// Where `path` leads from each of the distinct `starts`, which have the node in `from`.
    fn walk_from(
        &mut self,
        starts: Solutions,
        from: &Variable,
        path: &Path,
        forward: bool,
        to: &Variable,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let walks = Walks { solutions: self.extend(starts, to, &var(from))?, node: to.clone() };
        Ok(self.walk(walks, path, forward, context)?.solutions)
    }

    /// Takes distinct `walks` one `path` further.
    fn walk(&mut self, walks: Walks, path: &Path, forward: bool, context: &Context<'a>) -> Result<Walks> {
        let node = walks.node.clone();
        let solutions = match path {
            Path::Reverse(inner) => return self.walk(walks, inner, !forward, context),
            Path::ZeroOrOne(inner) => {
                let onward = self.walk(walks.clone(), inner, forward, context)?;
                Solutions::union(vec![walks.solutions, onward.solutions])?.distinct()?
            }
            Path::ZeroOrMore(inner) => self.closure(walks.solutions, &node, inner, forward, context)?,
            Path::OneOrMore(inner) => {
                let first = self.walk(walks, inner, forward, context)?;
                self.closure(first.solutions, &node, inner, forward, context)?
            }
            Path::Alternative(one, other) => {
                let one = self.walk(walks.clone(), one, forward, context)?;
                Solutions::union(vec![one.solutions, self.walk(walks, other, forward, context)?.solutions])?
            }
            Path::Sequence(first, second) => {
                let (first, second) = if forward { (first, second) } else { (second, first) };
                let halfway = self.walk(walks, first, forward, context)?.solutions;
                let next = self.names.fresh("next");
                let onward = if may_repeat(second) {
                    let graph = context.graph_variable.iter().chain([&node]).cloned().collect();
                    self.walk_from(
                        halfway.clone().keep(&graph)?.distinct()?,
                        &node,
                        second,
                        forward,
                        &next,
                        context,
                    )?
                } else {
                    self.pairs(second, forward, &node, &next, context)?
                };
                self.step(halfway, onward, &node, &next)?
            }
            Path::NamedNode(_) | Path::NegatedPropertySet(_) => {
                let next = self.names.fresh("next");
                let onward = self.pairs(path, forward, &node, &next, context)?;
                self.step(walks.solutions, onward, &node, &next)?
            }
        };
        self.check_size(&solutions)?;
        Ok(Walks { solutions, node })
    }

    /// All pairs of nodes that `path` connects.
    fn pairs(
        &mut self,
        path: &Path,
        forward: bool,
        from: &Variable,
        to: &Variable,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let ends: Variables = context.graph_variable.iter().chain([from, to]).cloned().collect();
        let (subject, object) = if forward { (from, to) } else { (to, from) };
        let triple = |predicate| TriplePattern {
            subject: subject.clone().into(),
            predicate,
            object: object.clone().into(),
        };
        match path {
            Path::NamedNode(iri) => self.matches(&triple(iri.clone().into()), context, &ends),
            Path::NegatedPropertySet(excluded) => {
                let predicate = self.names.fresh("predicate");
                let all = self.matches(
                    &triple(predicate.clone().into()),
                    context,
                    &(&ends | &[predicate.clone()].into()),
                )?;
                let excluded = Expression::In(
                    Box::new(var(&predicate)),
                    excluded.iter().cloned().map(Expression::from).collect(),
                );
                self.filter(all, &not(excluded))?.keep(&ends)
            }
            Path::Reverse(inner) => self.pairs(inner, !forward, from, to, context),
            Path::Alternative(one, other) => Solutions::union(vec![
                self.pairs(one, forward, from, to, context)?,
                self.pairs(other, forward, from, to, context)?,
            ]),
            Path::Sequence(first, second) => {
                let (first, second) = if forward { (first, second) } else { (second, first) };
                let middle = self.names.fresh("middle");
                let (first, second) = (
                    self.pairs(first, forward, from, &middle, context)?,
                    self.pairs(second, forward, &middle, to, context)?,
                );
                self.inner_join(first, second, &ends)
            }
            Path::OneOrMore(inner) => {
                let first = self.pairs(inner, forward, from, to, context)?;
                self.closure(first, to, inner, forward, context)
            }
            Path::ZeroOrMore(_) | Path::ZeroOrOne(_) => {
                let nodes = self.nodes(from, context)?;
                self.walk_from(nodes, from, path, forward, to, context)
            }
        }
    }

    /// Moves each row's `node` to the `next` of its `steps`.
    fn step(
        &mut self,
        walks: Solutions,
        steps: Solutions,
        node: &Variable,
        next: &Variable,
    ) -> Result<Solutions> {
        let mut output = walks.variables();
        output.remove(node);
        output.insert(next.clone());
        self.inner_join(walks, steps, &output)?.rename(next, node)
    }

    /// Repeats `path` from each row's `node` any number of times.
    fn closure(
        &mut self,
        mut walks: Solutions,
        node: &Variable,
        path: &Path,
        forward: bool,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let next = self.names.fresh("next");
        let edges = self.pairs(path, forward, node, &next, context)?;
        walks.operators += edges.operators;
        walks.rows = walks.rows.max(edges.rows);
        self.check_size(&walks)?;
        walks.map(|relation| {
            relation.closure(edges.relation, &name(node), &name(&next), names(&context.graph_variable))
        })
    }

    /// What a walk from a given term starts with: a row for each graph under `GRAPH ?g`, and otherwise one.
    fn row_per_graph(&mut self, context: &Context<'a>) -> Result<Solutions> {
        if context.graph_variable.is_some() { self.existing_graphs(context) } else { Solutions::unit() }
    }

    /// The subjects and objects of the graph.
    fn nodes(&mut self, node: &Variable, context: &Context<'a>) -> Result<Solutions> {
        let (triple, [subject, _, object]) = self.any_triple();
        let mut branches = Vec::new();
        for end in [subject, object] {
            branches.push(self.occurrences(&triple, context, &[end.clone()].into())?.rename(&end, node)?);
        }
        Solutions::union(branches)?.distinct()
    }
}

/// Whether a path of no length can match.
fn may_be_empty(path: &Path) -> bool {
    match path {
        Path::NamedNode(_) | Path::NegatedPropertySet(_) => false,
        Path::Reverse(inner) | Path::OneOrMore(inner) => may_be_empty(inner),
        Path::Sequence(first, second) => may_be_empty(first) && may_be_empty(second),
        Path::Alternative(one, other) => may_be_empty(one) || may_be_empty(other),
        Path::ZeroOrMore(_) | Path::ZeroOrOne(_) => true,
    }
}
