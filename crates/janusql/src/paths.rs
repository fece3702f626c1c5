//! Writes a path of fixed length as the triple patterns that it abbreviates.
//!
//! The solutions are the same. But `?s :temp|:temperature ?v` then stands for readings, which an aggregate counts
//! once per event and whose time `fn:time` gives, as it would with either predicate alone.

use spargebra::algebra::{Expression, GraphPattern, PropertyPathExpression as Path};
use spargebra::term::{BlankNode, NamedNodePattern, TermPattern, TriplePattern, Variable};

/// The patterns of `subject path object`, unless the path has a `?`, `*` or `+`.
pub(crate) fn as_triples(subject: &TermPattern, path: &Path, object: &TermPattern) -> Option<GraphPattern> {
    let triple = |predicate: NamedNodePattern| GraphPattern::Bgp {
        patterns: vec![TriplePattern { subject: subject.clone(), predicate, object: object.clone() }],
    };
    Some(match path {
        Path::NamedNode(predicate) => triple(predicate.clone().into()),
        Path::Reverse(inner) => as_triples(object, inner, subject)?,
        Path::Alternative(one, other) => GraphPattern::Union {
            left: Box::new(as_triples(subject, one, object)?),
            right: Box::new(as_triples(subject, other, object)?),
        },
        Path::Sequence(first, second) => {
            let middle = BlankNode::default().into();
            GraphPattern::Join {
                left: Box::new(as_triples(subject, first, &middle)?),
                right: Box::new(as_triples(&middle, second, object)?),
            }
        }
        // A projection hides the predicate's variable, and would hide a blank node too.
        Path::NegatedPropertySet(excluded)
            if ![subject, object].iter().any(|end| matches!(end, TermPattern::BlankNode(_))) =>
        {
            let predicate = Variable::new_unchecked(format!("p{}", BlankNode::default().as_str()));
            let excluded = excluded.iter().cloned().map(Expression::from).collect();
            let expr =
                Expression::Not(Box::new(Expression::In(Box::new(predicate.clone().into()), excluded)));
            let ends = [subject, object].into_iter().filter_map(|end| match end {
                TermPattern::Variable(variable) => Some(variable.clone()),
                _ => None,
            });
            let mut variables: Vec<_> = ends.collect();
            variables.dedup();
            let inner = Box::new(GraphPattern::Filter { expr, inner: Box::new(triple(predicate.into())) });
            GraphPattern::Project { inner, variables }
        }
        _ => return None,
    })
}
