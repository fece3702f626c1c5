//! The children of each node of `spargebra`'s algebra, for passes that treat most nodes alike.

use spargebra::algebra::{AggregateExpression, Expression, GraphPattern, OrderExpression};

/// The patterns that a pattern is made of, and the expressions that it holds itself.
pub fn children(pattern: &mut GraphPattern) -> (Vec<&mut GraphPattern>, Vec<&mut Expression>) {
    use GraphPattern as P;
    match pattern {
        P::Bgp { .. } | P::Path { .. } | P::Values { .. } => (vec![], vec![]),
        P::Join { left, right } | P::Union { left, right } | P::Minus { left, right } => {
            (vec![left, right], vec![])
        }
        P::LeftJoin { left, right, expression } => (vec![left, right], expression.iter_mut().collect()),
        P::Filter { inner, expr: expression } | P::Extend { inner, expression, .. } => {
            (vec![inner], vec![expression])
        }
        P::OrderBy { inner, expression } => {
            let keys =
                expression.iter_mut().map(|(OrderExpression::Asc(key) | OrderExpression::Desc(key))| key);
            (vec![inner], keys.collect())
        }
        P::Group { inner, aggregates, .. } => {
            let arguments = aggregates.iter_mut().filter_map(|(_, aggregate)| match aggregate {
                AggregateExpression::FunctionCall { expr, .. } => Some(expr),
                AggregateExpression::CountSolutions { .. } => None,
            });
            (vec![inner], arguments.collect())
        }
        P::Graph { inner, .. }
        | P::Project { inner, .. }
        | P::Distinct { inner }
        | P::Reduced { inner }
        | P::Slice { inner, .. }
        | P::Service { inner, .. } => (vec![inner], vec![]),
    }
}

/// The operands of an expression. The pattern of an `EXISTS` is not among them.
pub fn operands(expression: &mut Expression) -> Vec<&mut Expression> {
    use Expression as E;
    match expression {
        E::NamedNode(_) | E::Literal(_) | E::Variable(_) | E::Bound(_) | E::Exists(_) => vec![],
        E::UnaryPlus(operand) | E::UnaryMinus(operand) | E::Not(operand) => vec![operand],
        E::Or(left, right)
        | E::And(left, right)
        | E::Equal(left, right)
        | E::SameTerm(left, right)
        | E::Greater(left, right)
        | E::GreaterOrEqual(left, right)
        | E::Less(left, right)
        | E::LessOrEqual(left, right)
        | E::Add(left, right)
        | E::Subtract(left, right)
        | E::Multiply(left, right)
        | E::Divide(left, right) => vec![left, right],
        E::If(condition, then, otherwise) => vec![condition, then, otherwise],
        E::In(needle, list) => std::iter::once(&mut **needle).chain(list).collect(),
        E::Coalesce(arguments) | E::FunctionCall(_, arguments) => arguments.iter_mut().collect(),
    }
}

/// The algebra of a query's `WHERE` clause and modifiers, whatever its form.
pub fn root(query: &mut spargebra::Query) -> &mut GraphPattern {
    use spargebra::Query::{Ask, Construct, Describe, Select};
    let (Select { pattern, .. } | Construct { pattern, .. } | Describe { pattern, .. } | Ask { pattern, .. }) =
        query;
    pattern
}
