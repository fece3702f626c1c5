//! An expression as SPARQL text that parses back to it. `spargebra`'s own form loses the brackets of arithmetic.

use itertools::Itertools;
use oxrdf::NamedNode;
use spargebra::algebra::{Expression, Function};

use crate::analysis::each_operand;

/// `BNODE(label, solution)`, which SPARQL cannot spell.
const BNODE_IN_SOLUTION: &str = "urn:x-bifrons:bnode";
/// A relative IRI, which a window's name may be. Its argument is the text.
const RELATIVE_IRI: &str = "urn:x-bifrons:relative";

/// Undoes what [`expression`] wrote as a function for want of syntax.
pub(crate) fn restore(parsed: &mut Expression) {
    each_operand(parsed, &mut |operand| {
        let Expression::FunctionCall(Function::Custom(name), arguments) = operand else { return };
        *operand = match (name.as_str(), &arguments[..]) {
            (BNODE_IN_SOLUTION, _) => Expression::FunctionCall(Function::BNode, std::mem::take(arguments)),
            (RELATIVE_IRI, [Expression::Literal(text)]) => NamedNode::new_unchecked(text.value()).into(),
            _ => return,
        };
    });
}

pub(crate) fn expression(value: &Expression) -> String {
    use Expression as E;
    let infix = |left: &Expression, operator, right| {
        // A chain of arithmetic needs no inner brackets, and may be longer than brackets may nest.
        let is_chain = matches!(
            (value, left),
            (E::Add(..) | E::Subtract(..), &E::Add(..) | &E::Subtract(..))
                | (E::Multiply(..) | E::Divide(..), &E::Multiply(..) | &E::Divide(..))
        );
        let left = expression(left);
        let left = if is_chain { &left[1..left.len() - 1] } else { &left };
        format!("({left} {operator} {})", expression(right))
    };
    let call = |name: &dyn std::fmt::Display, arguments: &mut dyn Iterator<Item = &Expression>| {
        format!("{name}({})", arguments.map(expression).join(", "))
    };
    match value {
        E::Literal(literal) => crate::lower::spelling(literal.as_ref().into()),
        E::NamedNode(iri) if NamedNode::new(iri.as_str()).is_err() => {
            format!("<{RELATIVE_IRI}>(\"{}\")", iri.as_str())
        }
        E::NamedNode(_) | E::Variable(_) | E::Bound(_) | E::Exists(_) => value.to_string(),
        E::Or(left, right) => infix(left, "||", right),
        E::And(left, right) => infix(left, "&&", right),
        E::Equal(left, right) => infix(left, "=", right),
        E::Greater(left, right) => infix(left, ">", right),
        E::GreaterOrEqual(left, right) => infix(left, ">=", right),
        E::Less(left, right) => infix(left, "<", right),
        E::LessOrEqual(left, right) => infix(left, "<=", right),
        E::Add(left, right) => infix(left, "+", right),
        E::Subtract(left, right) => infix(left, "-", right),
        E::Multiply(left, right) => infix(left, "*", right),
        E::Divide(left, right) => infix(left, "/", right),
        E::UnaryPlus(operand) => format!("(+({}))", expression(operand)),
        E::UnaryMinus(operand) => format!("(-({}))", expression(operand)),
        E::Not(operand) => format!("(!{})", expression(operand)),
        E::In(needle, list) => format!("({} {})", expression(needle), call(&"IN ", &mut list.iter())),
        E::SameTerm(left, right) => call(&"sameTerm", &mut [&**left, right].into_iter()),
        E::If(condition, then, otherwise) => call(&"IF", &mut [&**condition, then, otherwise].into_iter()),
        E::Coalesce(arguments) => call(&"COALESCE", &mut arguments.iter()),
        E::FunctionCall(Function::BNode, arguments) if arguments.len() == 2 => {
            call(&format!("<{BNODE_IN_SOLUTION}>"), &mut arguments.iter())
        }
        E::FunctionCall(function, arguments) => call(function, &mut arguments.iter()),
    }
}
