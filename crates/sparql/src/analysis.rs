//! Questions about the variables of SPARQL's algebra.

use std::collections::BTreeSet;

use bifrons_janusql::FUNCTION_NAMESPACE;
use bifrons_janusql::walk::{children, operands};
use oxrdf::Variable;
use spargebra::algebra::{AggregateExpression, AggregateFunction, Expression, Function, GraphPattern};
use spargebra::term::{NamedNodePattern, TermPattern};

pub(crate) type Variables = BTreeSet<Variable>;

/// The variables that a pattern may bind.
pub(crate) fn in_scope(pattern: &GraphPattern) -> Variables {
    let mut variables = Variables::new();
    pattern.on_in_scope_variable(|variable| variables.extend([variable.clone()]));
    variables
}

/// Calls `visit` on a pattern and all that lie within it, those of `EXISTS` too.
pub(crate) fn each_pattern(pattern: &mut GraphPattern, visit: &mut dyn FnMut(&mut GraphPattern)) {
    visit(pattern);
    let (patterns, expressions) = children(pattern);
    patterns.into_iter().for_each(|inner| each_pattern(inner, visit));
    for expression in expressions {
        each_operand(expression, &mut |operand| {
            if let Expression::Exists(inner) = operand {
                each_pattern(inner, visit);
            }
        });
    }
}

/// Calls `visit` on an expression and then on the operands of what it leaves there.
pub(crate) fn each_operand(expression: &mut Expression, visit: &mut dyn FnMut(&mut Expression)) {
    visit(expression);
    operands(expression).into_iter().for_each(|operand| each_operand(operand, visit));
}

/// Whether any part of an expression, outside the pattern of an `EXISTS`, satisfies `test`.
pub(crate) fn any_operand(expression: &Expression, test: impl Fn(&Expression) -> bool) -> bool {
    let mut found = false;
    each_operand(&mut expression.clone(), &mut |operand| found |= test(operand));
    found
}

/// The subjects and objects that a node holds itself.
pub(crate) fn own_terms(pattern: &mut GraphPattern) -> Vec<&mut TermPattern> {
    match pattern {
        GraphPattern::Bgp { patterns } => {
            patterns.iter_mut().flat_map(|triple| [&mut triple.subject, &mut triple.object]).collect()
        }
        GraphPattern::Path { subject, object, .. } => vec![subject, object],
        _ => Vec::new(),
    }
}

/// Calls `visit` on each variable that the expressions of one node name, outside the pattern of an `EXISTS`.
pub(crate) fn each_used(pattern: &mut GraphPattern, visit: &mut dyn FnMut(&mut Variable)) {
    for expression in children(pattern).1 {
        each_operand(expression, &mut |operand| {
            if let Expression::Variable(variable) | Expression::Bound(variable) = operand {
                visit(variable);
            }
        });
    }
}

/// Every variable that is written anywhere in a pattern.
pub(crate) fn mentioned(pattern: &GraphPattern) -> Variables {
    let mut variables = Variables::new();
    each_pattern(&mut pattern.clone(), &mut |node| {
        each_used(node, &mut |variable| variables.extend([variable.clone()]));
        match node {
            GraphPattern::Bgp { .. } | GraphPattern::Path { .. } | GraphPattern::Values { .. } => {
                variables.extend(in_scope(node))
            }
            GraphPattern::Extend { variable, .. }
            | GraphPattern::Graph { name: NamedNodePattern::Variable(variable), .. } => {
                variables.insert(variable.clone());
            }
            GraphPattern::Project { variables: own, .. } | GraphPattern::Group { variables: own, .. } => {
                variables.extend(own.iter().cloned());
            }
            _ => {}
        }
    });
    variables
}

/// Every variable that is written in an expression, in the patterns of its `EXISTS` too.
pub(crate) fn used(expression: &Expression) -> Variables {
    mentioned(&GraphPattern::Filter { expr: expression.clone(), inner: Box::default() })
}

/// The variables whose text a query may need: all but those that it only joins on or counts.
pub(crate) fn spelled(pattern: &GraphPattern) -> Variables {
    let mut variables = Variables::new();
    each_pattern(&mut pattern.clone(), &mut |node| {
        if let GraphPattern::Group { aggregates, .. } = node {
            aggregates.retain(|(_, aggregate)| {
                use AggregateExpression::FunctionCall;
                !matches!(
                    aggregate,
                    FunctionCall { name: AggregateFunction::Count, expr: Expression::Variable(_), .. }
                )
            });
        }
        each_used(node, &mut |variable| variables.extend([variable.clone()]));
        if let GraphPattern::Project { variables: projected, .. } = node {
            variables.extend(projected.iter().cloned());
        }
    });
    variables
}

/// The local name of an IRI in Janus's namespace of functions.
pub(crate) fn janus_name(iri: &oxrdf::NamedNode) -> Option<&str> {
    iri.as_str().strip_prefix(FUNCTION_NAMESPACE)
}

/// The argument of `fn:time(?v)`.
pub(crate) fn timed_variable(expression: &Expression) -> Option<&Variable> {
    match expression {
        Expression::FunctionCall(Function::Custom(name), arguments) if janus_name(name) == Some("time") => {
            match &arguments[..] {
                [Expression::Variable(variable)] => Some(variable),
                _ => None,
            }
        }
        _ => None,
    }
}

/// The arguments of every `fn:time` in a pattern.
pub(crate) fn timed_within(pattern: &GraphPattern) -> Variables {
    let mut variables = Variables::new();
    each_pattern(&mut pattern.clone(), &mut |node| {
        for expression in children(node).1 {
            each_operand(expression, &mut |operand| variables.extend(timed_variable(operand).cloned()));
        }
    });
    variables
}

/// Whether an expression needs more than the terms of a solution: an `EXISTS` or the instant.
pub(crate) fn looks_outside(expression: &Expression) -> bool {
    any_operand(expression, |operand| {
        matches!(operand, Expression::Exists(_) | Expression::FunctionCall(Function::Now, _))
    })
}

/// The operands of the outermost `&&`s.
pub(crate) fn conjuncts(expression: &Expression) -> Vec<&Expression> {
    match expression {
        Expression::And(left, right) => [conjuncts(left), conjuncts(right)].concat(),
        other => vec![other],
    }
}

/// The patterns of an expression's `EXISTS`, in the order in which [`each_operand`] meets them.
pub(crate) fn exists_patterns(expression: &Expression) -> Vec<&GraphPattern> {
    use Expression as E;
    let operands: Vec<&Expression> = match expression {
        E::Exists(pattern) => return vec![pattern],
        E::NamedNode(_) | E::Literal(_) | E::Variable(_) | E::Bound(_) => Vec::new(),
        E::UnaryPlus(one) | E::UnaryMinus(one) | E::Not(one) => vec![one],
        E::Or(a, b)
        | E::And(a, b)
        | E::Equal(a, b)
        | E::SameTerm(a, b)
        | E::Add(a, b)
        | E::Subtract(a, b) => vec![a, b],
        E::Greater(a, b) | E::GreaterOrEqual(a, b) | E::Less(a, b) | E::LessOrEqual(a, b) => vec![a, b],
        E::Multiply(a, b) | E::Divide(a, b) => vec![a, b],
        E::If(condition, then, otherwise) => vec![condition, then, otherwise],
        E::In(needle, list) => std::iter::once(&**needle).chain(list).collect(),
        E::Coalesce(arguments) | E::FunctionCall(_, arguments) => arguments.iter().collect(),
    };
    operands.into_iter().flat_map(exists_patterns).collect()
}
