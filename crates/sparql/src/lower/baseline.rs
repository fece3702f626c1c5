//! `USING BASELINE w LAST|AGGREGATE`: the triples `anchor <https://janus.rs/baseline#VAR> value`.
//!
//! The value is the mean of the variable over `w`'s block, as a double, or the last seen unless all are numbers.
//! At the instant `T`, a sliding window has the instances `[T - o + ks, T - o + ks + r)` that end by `T`.
//! `LAST` takes the final one and `AGGREGATE` pools them all.

use bifrons_engine::{Call, Sliding, Window};
use bifrons_janusql::{BASELINE_NAMESPACE, Baseline, Mode};
use bifrons_term::TERM_TYPE;
use oxrdf::Variable;
use oxrdf::vocab::xsd;
use spargebra::algebra::{Expression, Function, GraphPattern};
use spargebra::term::{NamedNodePattern, TriplePattern};

use super::context::Context;
use super::group::{Argument, Wanted};
use super::solutions::build::{and, bound, is, var};
use super::solutions::{Solutions, field, name, names};
use super::{Lowering, Result};
use crate::aggregates::Aggregate;
use crate::analysis::in_scope;

impl<'a> Lowering<'a> {
    /// The matches of `triple`, if it asks for a value of the baseline.
    pub(super) fn baseline(
        &mut self,
        triple: &TriplePattern,
        context: &Context<'a>,
    ) -> Result<Option<Solutions>> {
        let (Some(baseline), NamedNodePattern::NamedNode(predicate), true) =
            (&self.query.baseline, &triple.predicate, context.is_default)
        else {
            return Ok(None);
        };
        let Some(wanted) = predicate.as_str().strip_prefix(BASELINE_NAMESPACE) else { return Ok(None) };
        let variables = &in_scope(&baseline.block) - &self.names.blank;
        let Some(variable) = variables.iter().find(|variable| variable.as_str() == wanted) else {
            let help = format!("the block of {} has {}", baseline.window, itertools::join(&variables, ", "));
            return Err(self.refuse(Some(predicate), format!("the baseline has no ?{wanted}"), Some(help)));
        };
        let (anchor, value) = (self.names.fresh("anchor"), self.names.fresh("value"));
        let values = self.baseline_values(baseline, variable, &value)?;
        let values =
            values.select(&[(anchor.clone(), baseline.anchor.clone()), (value.clone(), value.clone())])?;
        let values = self.filter(values, &and(is(Function::IsIri, &anchor), bound(&value)))?;
        let values = values.assume_certain(&anchor).assume_certain(&value);
        self.equate(self.equate(values, &anchor, &triple.subject)?, &value, &triple.object).map(Some)
    }

    /// The baseline of `variable` for each anchor, in `value`.
    fn baseline_values(
        &mut self,
        baseline: &'a Baseline,
        variable: &Variable,
        value: &Variable,
    ) -> Result<Solutions> {
        let mut context = self.enter(&baseline.window, &self.default_context()?);
        // Only an expression could read the times for another purpose.
        context.wants_latest = matches!(&baseline.block, GraphPattern::Graph { inner, .. } if matches!(**inner, GraphPattern::Bgp { .. }));
        let mut pooled = None;
        if let Window::Sliding(window) = context.window {
            let earlier_ms = window.offset_ms - window.range_ms;
            let duration_ms = earlier_ms - earlier_ms % window.grid.step_ms();
            context.window = Window::Sliding(Sliding { offset_ms: window.offset_ms - duration_ms, ..window });
            pooled = Some((window.grid, duration_ms)).filter(|_| baseline.mode == Mode::Aggregate);
        }
        let [sum, count, last, time] =
            ["sum", "count", "last", "time"].map(|purpose| self.names.fresh(purpose));
        let want = |result: &Variable, function| Wanted {
            result: result.clone(),
            function,
            argument: Argument::Variable(variable.clone()),
            distinct: false,
        };
        let mut wanted =
            vec![want(&sum, Aggregate::Sum), want(&count, Aggregate::Count), want(&last, Aggregate::Last)];
        wanted.extend(pooled.map(|_| want(&time, Aggregate::LastTime)));
        let mut values =
            self.aggregate(&baseline.block, &[baseline.anchor.clone()].into(), wanted, &context)?;
        if let Some((grid, duration_ms)) = pooled {
            let call = |function: Aggregate, arguments: &[&Variable]| {
                (
                    Call { function: function.to_string(), arguments: names(arguments.iter().copied()) },
                    field(arguments[0], TERM_TYPE),
                )
            };
            let calls = vec![
                call(Aggregate::Sum, &[&sum]),
                call(Aggregate::Sum, &[&count]),
                call(Aggregate::Last, &[&last, &time]),
            ];
            values.columns.remove(&time);
            values = values.map(|relation| {
                relation.trail(grid, duration_ms)?.aggregate(vec![name(&baseline.anchor)], calls)
            })?;
        }
        let double = Expression::FunctionCall(Function::Custom(xsd::DOUBLE.into()), vec![var(&sum)]);
        let mean = Expression::Divide(Box::new(double), Box::new(var(&count)));
        self.extend(values, value, &Expression::Coalesce(vec![mean, var(&last)]))
    }
}
