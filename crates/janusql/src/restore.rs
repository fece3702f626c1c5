//! Turns the stand-ins of [`crate::rewrite`] into what they stand for, and bounds the algebra.

use std::mem::{replace, take};
use std::ops::Range;

use spargebra::algebra::{
    AggregateExpression, AggregateFunction, Expression, Function, GraphPattern, PropertyPathExpression,
};
use spargebra::term::{NamedNode, NamedNodePattern, Variable};

use crate::limits::{DEPTH_MAX, PARTS_MAX};
use crate::paths::as_triples;
use crate::query::Window;
use crate::rewrite::too_many_parts;
use crate::vocabulary::STAND_IN;
use crate::walk::{children, operands};
use bifrons_diagnostic::{QueryError, Result};

/// A chain of `||`, `&&` or `UNION` keeps its shape up to this length.
const CHAIN_MAX: usize = 8;

pub(crate) struct Restorer<'a> {
    windows: &'a [Window],
    /// The algebra of each baseline defined so far.
    definitions: &'a [GraphPattern],
    /// Where to point when the query as a whole is too large.
    span: Range<usize>,
    copied_parts: usize,
}

impl<'a> Restorer<'a> {
    pub fn restore(
        pattern: &mut GraphPattern,
        windows: &'a [Window],
        definitions: &'a [GraphPattern],
        span: Range<usize>,
    ) -> Result<()> {
        let mut restorer = Self { windows, definitions, span, copied_parts: 0 };
        restorer.pattern(pattern)?;
        if Size::of(pattern).depth > DEPTH_MAX {
            let message = format!("the query chains or nests more than {DEPTH_MAX} patterns and operators");
            return Err(QueryError::new(&restorer.span, message)
                .with_help("split it into subqueries or smaller queries"));
        }
        Ok(())
    }

    fn pattern(&mut self, pattern: &mut GraphPattern) -> Result<()> {
        if matches!(pattern, GraphPattern::Union { .. }) {
            let mut branches = unchain(take(pattern), |pattern| match pattern {
                GraphPattern::Union { left, right } => (*left, Some(*right)),
                other => (other, None),
            });
            branches.iter_mut().try_for_each(|branch| self.pattern(branch))?;
            *pattern = union(branches);
            return Ok(());
        }
        let (patterns, expressions) = children(pattern);
        patterns.into_iter().try_for_each(|child| self.pattern(child))?;
        expressions.into_iter().try_for_each(|expression| self.expression(expression))?;
        match pattern {
            GraphPattern::Graph { name: NamedNodePattern::NamedNode(name), inner } => {
                if let Some(stand_in) = name.as_str().strip_prefix(STAND_IN) {
                    *pattern = self.block(stand_in, take(inner))?;
                }
            }
            GraphPattern::Path { subject, path, object } => {
                if let Some(triples) = as_triples(subject, path, object) {
                    *pattern = triples;
                }
            }
            GraphPattern::Extend { inner, .. } => {
                if let GraphPattern::Filter { expr, inner: groups } = &mut **inner
                    && reads_alias(expr, groups)
                {
                    let expr = expr.clone();
                    **inner = take(groups);
                    *pattern = GraphPattern::Filter { expr, inner: Box::new(take(pattern)) };
                }
            }
            GraphPattern::Group { aggregates, .. } => {
                aggregates.iter_mut().for_each(|(_, call)| aggregate(call))
            }
            _ => {}
        }
        Ok(())
    }

    fn block(&mut self, stand_in: &str, inner: GraphPattern) -> Result<GraphPattern> {
        let index = |kind: &str| stand_in.strip_prefix(kind)?.parse::<usize>().ok();
        if let Some(window) = index("window/").and_then(|index| self.windows.get(index)) {
            return Ok(GraphPattern::Graph { name: window.name.clone().into(), inner: Box::new(inner) });
        }
        if let Some(definition) = index("template/").and_then(|index| self.definitions.get(index)) {
            return Ok(fill(&inner, self.copy(definition)?));
        }
        let GraphPattern::Graph { name: NamedNodePattern::Variable(variable), inner } = inner else {
            return Err(QueryError::new(&self.span, "a baseline can use only those defined before it"));
        };
        let branches = self.windows.iter().map(|window| Ok(in_window(window, &variable, self.copy(&inner)?)));
        Ok(union(branches.collect::<Result<_>>()?))
    }

    fn copy(&mut self, pattern: &GraphPattern) -> Result<GraphPattern> {
        let mut copy = pattern.clone();
        self.copied_parts += Size::of(&mut copy).parts;
        if self.copied_parts > PARTS_MAX { Err(too_many_parts(&self.span)) } else { Ok(copy) }
    }

    fn expression(&mut self, expression: &mut Expression) -> Result<()> {
        if let Expression::Or(..) | Expression::And(..) = expression {
            let is_or = matches!(expression, Expression::Or(..));
            let mut links =
                unchain(replace(expression, Expression::Coalesce(Vec::new())), |link| match link {
                    Expression::Or(left, right) if is_or => (*left, Some(*right)),
                    Expression::And(left, right) if !is_or => (*left, Some(*right)),
                    other => (other, None),
                });
            links.iter_mut().try_for_each(|link| self.expression(link))?;
            if let Some(chained) = chain(links, if is_or { Expression::Or } else { Expression::And }) {
                *expression = chained;
            }
            return Ok(());
        }
        operands(expression).into_iter().try_for_each(|operand| self.expression(operand))?;
        match expression {
            Expression::Exists(pattern) => self.pattern(pattern)?,
            Expression::Coalesce(arguments) if arguments.len() == 1 => *expression = arguments.remove(0),
            Expression::FunctionCall(Function::Custom(name), arguments) => {
                *expression = match name.as_str().strip_prefix(STAND_IN) {
                    Some("regex") => Expression::FunctionCall(Function::Regex, take(arguments)),
                    Some("substr") => Expression::FunctionCall(Function::SubStr, take(arguments)),
                    Some("replace") => Expression::FunctionCall(Function::Replace, take(arguments)),
                    Some("not") if arguments.len() == 1 => Expression::Not(Box::new(arguments.remove(0))),
                    _ => return Ok(()),
                };
            }
            _ => {}
        }
        Ok(())
    }
}

fn aggregate(call: &mut AggregateExpression) {
    if let AggregateExpression::FunctionCall { name, .. } = call
        && let AggregateFunction::GroupConcat { separator: Some(separator) } = name
        && let Some(iri) = separator.strip_prefix(STAND_IN)
    {
        *name = AggregateFunction::Custom(NamedNode::new_unchecked(iri));
    }
}

/// One branch of `WINDOW ?variable { inner }`.
fn in_window(window: &Window, variable: &Variable, inner: GraphPattern) -> GraphPattern {
    let mut is_bound = false;
    inner.on_in_scope_variable(|bound| is_bound |= bound == variable);
    let block = Box::new(GraphPattern::Graph { name: window.name.clone().into(), inner: Box::new(inner) });
    if is_bound {
        let bindings = vec![vec![Some(window.name.clone().into())]];
        GraphPattern::Join {
            left: block,
            right: Box::new(GraphPattern::Values { variables: vec![variable.clone()], bindings }),
        }
    } else {
        GraphPattern::Extend {
            inner: block,
            variable: variable.clone(),
            expression: window.name.clone().into(),
        }
    }
}

/// The rows of a definition that fill a template: each distinct one that binds all its variables.
fn fill(template: &GraphPattern, definition: GraphPattern) -> GraphPattern {
    let mut variables = Vec::new();
    template.on_in_scope_variable(|variable| {
        if !variables.contains(variable) {
            variables.push(variable.clone());
        }
    });
    let inner = match chain(variables.iter().cloned().map(Expression::Bound).collect(), Expression::And) {
        Some(expr) => GraphPattern::Filter { expr, inner: Box::new(definition) },
        None => definition,
    };
    GraphPattern::Distinct { inner: Box::new(GraphPattern::Project { inner: Box::new(inner), variables }) }
}

fn union(branches: Vec<GraphPattern>) -> GraphPattern {
    chain(branches, |left, right| GraphPattern::Union { left, right }).unwrap_or_default()
}

/// The operands of `((a · b) · c) · d`, in order.
fn unchain<T>(mut rest: T, split: impl Fn(T) -> (T, Option<T>)) -> Vec<T> {
    let mut links = Vec::new();
    loop {
        match split(rest) {
            (left, Some(right)) => {
                links.push(right);
                rest = left;
            }
            (first, None) => {
                links.push(first);
                links.reverse();
                return links;
            }
        }
    }
}

/// Joins operands by an associative operator: from the left if they are few, else as a balanced tree.
fn chain<T>(mut links: Vec<T>, join: fn(Box<T>, Box<T>) -> T) -> Option<T> {
    if links.len() > CHAIN_MAX {
        let right = links.split_off(links.len() / 2);
        links = vec![chain(links, join)?, chain(right, join)?];
    }
    links.into_iter().reduce(|left, right| join(Box::new(left), Box::new(right)))
}

#[derive(Clone, Copy)]
struct Size {
    depth: usize,
    parts: usize,
}

impl Size {
    fn of(pattern: &mut GraphPattern) -> Self {
        match pattern {
            // A later stage joins these one by one.
            GraphPattern::Bgp { patterns } => Self { depth: patterns.len(), parts: patterns.len() },
            GraphPattern::Path { path, .. } => Self::of_path(path),
            GraphPattern::Values { bindings, .. } => Self { depth: 1, parts: 1 + bindings.len() / 100 },
            _ => {
                let (patterns, expressions) = children(pattern);
                Self::above(
                    patterns
                        .into_iter()
                        .map(Self::of)
                        .chain(expressions.into_iter().map(Self::of_expression)),
                )
            }
        }
    }

    fn of_expression(expression: &mut Expression) -> Self {
        match expression {
            Expression::Exists(pattern) => Self::above([Self::of(pattern)]),
            _ => Self::above(operands(expression).into_iter().map(Self::of_expression)),
        }
    }

    fn of_path(path: &PropertyPathExpression) -> Self {
        use PropertyPathExpression as P;
        match path {
            P::NamedNode(_) | P::NegatedPropertySet(_) => Self::above([]),
            P::Reverse(inner) | P::ZeroOrMore(inner) | P::OneOrMore(inner) | P::ZeroOrOne(inner) => {
                Self::above([Self::of_path(inner)])
            }
            P::Sequence(left, right) | P::Alternative(left, right) => {
                Self::above([Self::of_path(left), Self::of_path(right)])
            }
        }
    }

    fn above(children: impl IntoIterator<Item = Self>) -> Self {
        children.into_iter().fold(Self { depth: 1, parts: 1 }, |size, child| Self {
            depth: size.depth.max(child.depth + 1),
            parts: size.parts + child.parts,
        })
    }
}

/// Whether `condition` is a `HAVING` that reads a variable which its groups lack. SPARQL leaves that unbound, so
/// that no group passes. The author means the `AS` of the `SELECT`, so the condition is moved after those.
fn reads_alias(condition: &mut Expression, mut input: &GraphPattern) -> bool {
    while let GraphPattern::Extend { inner, .. } = input {
        input = inner;
    }
    let GraphPattern::Group { variables, aggregates, .. } = input else { return false };
    match condition {
        Expression::Variable(variable) | Expression::Bound(variable) => {
            !variables.contains(variable) && aggregates.iter().all(|(result, _)| result != variable)
        }
        _ => operands(condition).into_iter().any(|operand| reads_alias(operand, input)),
    }
}
