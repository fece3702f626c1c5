//! The parts of an expression that need more than a solution's terms: `EXISTS`, `NOW()` and `fn:time`.
//!
//! Each becomes a variable, which a join or a scan binds.

use bifrons_engine::{Relation, column};
use oxrdf::{NamedNode, Variable};
use spargebra::algebra::{Expression, Function, GraphPattern, PropertyPathExpression};
use spargebra::term::NamedNodePattern;

use super::context::Context;
use super::join::Mode;
use super::solutions::build::var;
use super::solutions::{Column, Solutions, name};
use super::{Lowering, Result};
use crate::analysis::{
    Variables, each_operand, each_pattern, exists_patterns, looks_outside, mentioned, timed_variable,
    timed_within, used,
};
use crate::function::Helper;
use crate::readings::Readings;

impl<'a> Lowering<'a> {
    /// The variables that `expression` needs from `input`, whose scans are told of any event times among them.
    pub(super) fn needs(
        &mut self,
        expression: &Expression,
        input: &'a GraphPattern,
        context: &Context<'a>,
    ) -> Result<Variables> {
        let (mut needs, mut timed) = (used(expression), Vec::new());
        each_operand(&mut expression.clone(), &mut |operand| timed.extend(timed_variable(operand).cloned()));
        for pattern in exists_patterns(expression) {
            timed.extend(self.timed_outside(pattern, context));
        }
        for variable in timed {
            let time = self.time(&variable, input, context);
            let outer =
                || self.names.known_time_of(&variable).filter(|time| context.outer.contains(time)).cloned();
            needs.insert(time.or_else(outer).ok_or_else(|| self.untimed("time", &variable))?);
        }
        Ok(needs)
    }

    /// The variables whose event time the pattern of an `EXISTS` reads, and has no triple of its own for.
    fn timed_outside(&self, pattern: &GraphPattern, context: &Context<'a>) -> Variables {
        let mut variables = timed_within(pattern);
        each_pattern(&mut pattern.clone(), &mut |input| {
            let readings = Readings { query: self.query, input, window: context.declared };
            variables.retain(|variable| readings.timing(variable).is_empty());
        });
        variables
    }

    /// The variable that takes the event time of `variable`, if a pattern of a window in `input` binds that.
    pub(super) fn time(
        &mut self,
        variable: &Variable,
        input: &'a GraphPattern,
        context: &Context<'a>,
    ) -> Option<Variable> {
        let (time, patterns) = (self.names.time_of(variable), self.readings(input, context).timing(variable));
        for &pattern in &patterns {
            self.timed.entry(pattern).or_default().insert(time.clone());
        }
        (!patterns.is_empty()).then_some(time)
    }

    pub(super) fn untimed(&self, function: &str, variable: &Variable) -> crate::CompileError {
        let iri = NamedNode::new_unchecked(format!("{}{function}", bifrons_janusql::FUNCTION_NAMESPACE));
        let help = "it must be the object or subject of a triple pattern in a WINDOW block, with no DISTINCT, \
                    LIMIT or GROUP BY between";
        self.refuse(Some(&iri), format!("{variable} has no event time here"), Some(help.to_owned()))
    }

    /// An expression with `fn:time` replaced by the variables that [`needs`](Self::needs) gave.
    pub(super) fn with_times(&self, expression: &Expression) -> Expression {
        let mut expression = expression.clone();
        each_operand(&mut expression, &mut |operand| {
            if let Some(time) =
                timed_variable(operand).and_then(|variable| self.names.known_time_of(variable))
            {
                *operand = var(time);
            }
        });
        expression
    }

    /// An expression over terms alone, and the solutions with the variables that it needs for that.
    pub(super) fn resolve(
        &mut self,
        mut solutions: Solutions,
        original: &'a Expression,
        context: &Context<'a>,
    ) -> Result<(Solutions, Expression)> {
        let (mut expression, base) = (self.with_times(original), solutions.clone());
        let (mut flags, mut now) = (Vec::new(), None);
        each_operand(&mut expression, &mut |operand| match operand {
            Expression::Exists(_) => *operand = var(flags.push_mut(self.names.fresh("exists"))),
            Expression::FunctionCall(Function::Now, _) => {
                *operand = var(now.get_or_insert_with(|| self.names.fresh("now")))
            }
            _ => {}
        });
        for (pattern, flag) in exists_patterns(original).into_iter().zip(&flags) {
            solutions = self.exists(solutions, &base, pattern, flag, context)?;
        }
        if let Some(now) = now {
            let clock = Solutions {
                relation: Relation::clock(&name(&now))?,
                columns: Default::default(),
                rows: 1.0,
                operators: 1,
            };
            let value = self.help(Helper::DateTime, vec![column(&name(&now))]);
            let output = solutions.variables().into_iter().chain([now.clone()]).collect();
            solutions = self.join(
                solutions,
                clock.with(&now, value, Column { certain: true, values: 1.0 })?,
                Mode::Inner,
                None,
                &output,
            )?;
        }
        Ok((solutions, expression))
    }

    /// Binds `flag` to whether `pattern` has a solution once each outer solution is substituted into it. `base`
    /// has the same bindings as `outer`, with a smaller plan.
    fn exists(
        &mut self,
        outer: Solutions,
        base: &Solutions,
        pattern: &'a GraphPattern,
        flag: &Variable,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let (output, mut mentioned) = (outer.variables(), mentioned(pattern));
        let times = self.timed_outside(pattern, context);
        let times: Variables = times.iter().map(|variable| self.names.time_of(variable)).collect();
        mentioned.extend(times.iter().cloned());
        let mut context = Context { readings: Default::default(), outer: times, ..context.clone() };
        let mut inner = pattern;
        while let GraphPattern::Graph { name: NamedNodePattern::NamedNode(name), inner: block } = inner
            && self.query.window(name).is_some()
        {
            (context, inner) = (self.enter(name, &context), block);
        }
        let (plain, condition) = match inner {
            GraphPattern::Filter { expr, inner } if !looks_outside(expr) => (&**inner, Some(expr)),
            _ => (inner, None),
        };
        // If both sides have the event time of one variable, a join would equate the two.
        let own_times = timed_within(pattern)
            .into_iter()
            .filter_map(|variable| self.names.known_time_of(&variable).cloned());
        if is_plain(plain)
            && own_times.filter(|time| outer.has(time)).all(|time| context.outer.contains(&time))
        {
            // Substitution is then the same as a join.
            let mut needed = context.with_carried(&(&output & &mentioned));
            if let Some(condition) = condition {
                needed.extend(self.needs(condition, plain, &context)?);
            }
            let matches = self.lower(plain, &context, &needed)?.keep(&needed)?;
            let (matches, condition) = match condition.map(|condition| self.with_times(condition)) {
                Some(condition) => {
                    self.deciding(matches, &output, condition).map(|(rows, own)| (rows, Some(own)))?
                }
                None => (matches.distinct()?, None),
            };
            return self.join(outer, matches, Mode::Exists(flag), condition.as_ref(), &output);
        }
        let (keyed, keys) = self.with_keys(outer, |variable| mentioned.contains(variable))?;
        let carried = context.carried().into_iter().map(|variable| (variable.clone(), variable));
        let pairs: Vec<_> =
            keys.iter().map(|(variable, key)| (key.clone(), variable.clone())).chain(carried).collect();
        let cases =
            keys.iter().fold(base.clone().select(&pairs)?, |cases, (_, key)| cases.assume_certain(key));
        context.cases = Some(cases.distinct()?);
        context.substituted = keys
            .into_iter()
            .map(|(variable, key)| (variable.clone(), key, base.is_certain(&variable)))
            .collect();
        let matches = self.lower(inner, &context, &Variables::new())?.keep(&context.carried())?.distinct()?;
        self.join(keyed, matches, Mode::Exists(flag), None, &output)
    }
}

/// Whether a pattern only matches triples and combines them.
fn is_plain(pattern: &GraphPattern) -> bool {
    match pattern {
        GraphPattern::Bgp { .. } | GraphPattern::Values { .. } => true,
        GraphPattern::Path { path, .. } => !may_repeat(path),
        GraphPattern::Join { left, right } | GraphPattern::Union { left, right } => {
            is_plain(left) && is_plain(right)
        }
        GraphPattern::Graph { inner, .. } => is_plain(inner),
        _ => false,
    }
}

/// Whether a path has a part whose length is open, which is best started from known nodes.
pub(super) fn may_repeat(path: &PropertyPathExpression) -> bool {
    use PropertyPathExpression as P;
    match path {
        P::NamedNode(_) | P::NegatedPropertySet(_) => false,
        P::Reverse(inner) => may_repeat(inner),
        P::Sequence(left, right) | P::Alternative(left, right) => may_repeat(left) || may_repeat(right),
        P::ZeroOrMore(_) | P::OneOrMore(_) | P::ZeroOrOne(_) => true,
    }
}
