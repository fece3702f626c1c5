//! The rare functions, and the arithmetic of dates and durations, which `spareval` evaluates.
//!
//! It is handed one operation at a time, never a nested expression, and only operations whose
//! results do not depend on how a number or a date is written: it reads each term as a value.

use std::sync::LazyLock;

use oxrdf::Variable;
use spareval::QueryEvaluator;
use spargebra::algebra::Function;
use sparopt::algebra::Expression;

use super::batch::{Batch, Ids, Memo};
use crate::Term;
use crate::lexicon::View;

static EVALUATOR: LazyLock<QueryEvaluator> = LazyLock::new(QueryEvaluator::new);

/// One operation of `spareval`, applied to a variable for each argument.
#[derive(Debug)]
pub(super) struct Call {
    expression: Expression,
    parameters: Vec<Variable>,
}

impl Call {
    fn new(arity: usize, build: impl FnOnce(Vec<Expression>) -> Expression) -> Self {
        let parameters: Vec<_> = (0..arity).map(|index| Variable::new_unchecked(index.to_string())).collect();
        Self { expression: build(parameters.iter().cloned().map(Expression::from).collect()), parameters }
    }

    pub fn function(function: Function, arity: usize) -> Self {
        Self::new(arity, |arguments| Expression::FunctionCall(function, arguments))
    }

    pub fn unary(operator: fn(Box<Expression>) -> Expression) -> Self {
        Self::new(1, |arguments| operator(arguments[0].clone().into()))
    }

    pub fn binary(operator: fn(Box<Expression>, Box<Expression>) -> Expression) -> Self {
        Self::new(2, |arguments| operator(arguments[0].clone().into(), arguments[1].clone().into()))
    }

    pub fn is_volatile(&self) -> bool {
        matches!(
            self.expression,
            Expression::FunctionCall(Function::Rand | Function::Uuid | Function::StrUuid, _)
        )
    }

    pub fn apply(&self, batch: &Batch<'_>) -> Ids {
        let evaluate = |arguments: &[Term]| self.evaluate(arguments, &batch.view);
        if self.is_volatile() { batch.each(evaluate) } else { batch.distinct(evaluate) }
    }

    /// The result for one row, evaluated only if `memo` has not seen these arguments.
    pub fn remembered(&self, arguments: &[Term], memo: &mut Memo, view: &View<'_>) -> Option<Term> {
        memo.get(arguments, || self.evaluate(arguments, view))
    }

    fn evaluate(&self, arguments: &[Term], view: &View<'_>) -> Option<Term> {
        let terms = arguments.iter().map(|&term| view.resolve(term)).collect::<Option<Vec<_>>>()?;
        Some(
            view.intern(&EVALUATOR.evaluate_expression(&self.expression, self.parameters.iter().zip(terms))?),
        )
    }
}
