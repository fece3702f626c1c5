//! Property paths, where `spareval` departs from SPARQL 1.1.
//!
//! It drops the repeats of an alternative, and matches a path of no length to a constant only if the
//! graph holds that. So it is left only the closures.

use oxrdf::{BlankNode, Variable};
use spargebra::algebra::{GraphPattern, PropertyPathExpression as Path};
use spargebra::term::TermPattern;

use crate::lower::{in_scope, join, union};

pub(crate) fn match_path(subject: &TermPattern, path: &Path, object: &TermPattern) -> GraphPattern {
    let whole = GraphPattern::Path { subject: subject.clone(), path: path.clone(), object: object.clone() };
    match path {
        Path::Reverse(inner) => match_path(object, inner, subject),
        Path::Alternative(one, other) => {
            union(match_path(subject, one, object), match_path(subject, other, object))
        }
        Path::Sequence(first, second) => {
            let middle = Variable::new_unchecked(BlankNode::default().into_string());
            let both = join(
                match_path(subject, first, &middle.clone().into()),
                match_path(&middle.clone().into(), second, object),
            );
            let variables = in_scope(&both).into_iter().filter(|variable| *variable != middle).collect();
            GraphPattern::Project { inner: Box::new(both), variables }
        }
        Path::ZeroOrMore(_) | Path::ZeroOrOne(_) if let Some(standstill) = standstill(subject, object) => {
            GraphPattern::Distinct { inner: Box::new(union(whole, standstill)) }
        }
        _ => whole,
    }
}

/// The match of a path of no length, if an end is an IRI.
fn standstill(subject: &TermPattern, object: &TermPattern) -> Option<GraphPattern> {
    match (subject, object) {
        (TermPattern::Variable(variable), TermPattern::NamedNode(iri))
        | (TermPattern::NamedNode(iri), TermPattern::Variable(variable)) => Some(GraphPattern::Values {
            variables: vec![variable.clone()],
            bindings: vec![vec![Some(iri.clone().into())]],
        }),
        (TermPattern::NamedNode(one), TermPattern::NamedNode(other)) if one == other => {
            Some(GraphPattern::default())
        }
        _ => None,
    }
}
