//! `GROUP BY` and aggregates.
//!
//! Each aggregate has its own readings, and so its own view of the input. Those that agree share one pass,
//! and the passes are joined on the keys. That is how no aggregate changes another's value.

use bifrons_janusql::quantile_of;

use oxrdf::{Literal, Variable};
use spargebra::algebra::{AggregateExpression, AggregateFunction, Expression, GraphPattern};

use super::context::Context;
use super::join::Mode;
use super::pass::Member;
use super::seasons::Call;
use super::solutions::Solutions;
use super::solutions::build::{bound, var};
use super::{Lowering, Result};
use crate::aggregates::Aggregate;
use crate::analysis::{Variables, in_scope, janus_name, used};
use crate::readings::PatternIds;

/// One aggregate of a group.
pub(super) struct Wanted<'a> {
    pub(super) result: Variable,
    pub(super) function: Aggregate,
    pub(super) argument: Argument<'a>,
    pub(super) distinct: bool,
}

impl Wanted<'_> {
    pub(super) fn count_of_rows(result: Variable) -> Self {
        Self { result, function: Aggregate::Count, argument: Argument::Solution, distinct: false }
    }
}

/// The aggregates that are bound even without a row, with their values then.
fn of_nothing(wanted: &[Wanted]) -> Vec<(Variable, Literal)> {
    wanted.iter().filter_map(|one| Some((one.result.clone(), one.function.of_nothing()?))).collect()
}

#[derive(Clone, PartialEq)]
pub(super) enum Argument<'a> {
    /// The `*` of `COUNT(*)`.
    Solution,
    Variable(Variable),
    Expression(&'a Expression),
}

/// A view of the input.
#[derive(PartialEq)]
struct View<'a> {
    readings: PatternIds,
    /// Event times that split a triple into several rows, though its pattern is no reading.
    times: Variables,
    /// What is made distinct within each group.
    distinct: Option<Argument<'a>>,
}

/// The aggregates that share a view.
struct Pass<'a> {
    view: View<'a>,
    members: Vec<Member<'a>>,
}

impl<'a> Lowering<'a> {
    pub(super) fn group(
        &mut self,
        input: &'a GraphPattern,
        keys: &[Variable],
        aggregates: &'a [(Variable, AggregateExpression)],
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let (keys, mut wanted, mut calls) = (keys.iter().cloned().collect(), Vec::new(), Vec::new());
        for (result, aggregate) in aggregates {
            match Call::hoisted(aggregate) {
                Some(call) => calls.push((result, call)),
                None => wanted.push(self.wanted(result, aggregate)?),
            }
        }
        let (defaults, all_keys) = (of_nothing(&wanted), context.with_carried(&keys));
        let groups = self.aggregate(input, &keys, wanted, context)?;
        let groups = self.keep_empty(groups, (input, &all_keys), defaults, context)?;
        self.seasons(groups, &all_keys, &calls)
    }

    fn wanted(&self, result: &Variable, aggregate: &'a AggregateExpression) -> Result<Wanted<'a>> {
        let result = result.clone();
        let (name, expression, distinct) = match aggregate {
            AggregateExpression::FunctionCall { name, expr, distinct } => (name, expr, *distinct),
            AggregateExpression::CountSolutions { distinct } => {
                return Ok(Wanted { distinct: *distinct, ..Wanted::count_of_rows(result) });
            }
        };
        let function = match name {
            AggregateFunction::Count => Aggregate::Count,
            AggregateFunction::Sum => Aggregate::Sum,
            AggregateFunction::Avg => Aggregate::Avg,
            AggregateFunction::Min => Aggregate::Min,
            AggregateFunction::Max => Aggregate::Max,
            AggregateFunction::Sample => Aggregate::Sample,
            AggregateFunction::GroupConcat { separator } => {
                Aggregate::GroupConcat(separator.clone().unwrap_or(" ".into()))
            }
            AggregateFunction::Custom(iri) => match (janus_name(iri), quantile_of(iri)) {
                (_, Some(fraction)) => Aggregate::Quantile(fraction),
                (Some("variance"), _) => Aggregate::Variance,
                (Some("stddev"), _) => Aggregate::Stddev,
                (Some("slope"), _) => Aggregate::Slope,
                _ => return Err(self.refuse(Some(iri), format!("there is no aggregate {iri}"), None)),
            },
        };
        let argument = match expression {
            Expression::Variable(variable) => Argument::Variable(variable.clone()),
            _ => Argument::Expression(expression),
        };
        Ok(Wanted { result, distinct: distinct && function.counts_repeats(), function, argument })
    }

    /// The aggregates of `input` for each value of `keys`.
    pub(super) fn aggregate(
        &mut self,
        input: &'a GraphPattern,
        keys: &Variables,
        mut wanted: Vec<Wanted<'a>>,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        // Under `GRAPH ?g` or `EXISTS`, a case without rows still has its one group. A count shows which those are.
        let marker = context.cases.as_ref().filter(|_| keys.is_empty()).map(|_| self.names.fresh("rows"));
        let defaults = of_nothing(&wanted);
        wanted.extend(marker.clone().map(Wanted::count_of_rows));

        let (all_keys, mut joined) = (context.with_carried(keys), None);
        for Pass { view, members } in self.passes(input, wanted, context)? {
            let own =
                self.pass(input, keys, members, &Context { readings: view.readings, ..context.clone() })?;
            joined = Some(match joined {
                None => own,
                Some(joined) => self.join_groups(joined, own, &all_keys)?,
            });
        }
        let mut groups = joined.expect("there is always a pass");
        if let (Some(marker), Some(cases)) = (marker, &context.cases) {
            let output = groups.variables();
            groups = self.join(cases.clone(), groups, Mode::Optional, None, &output)?;
            groups = self.or_defaults(groups, &marker, defaults)?;
        }
        Ok(groups)
    }

    /// Gives the groups in which `marker` is unbound their aggregates of nothing.
    pub(super) fn or_defaults(
        &self,
        groups: Solutions,
        marker: &Variable,
        defaults: Vec<(Variable, Literal)>,
    ) -> Result<Solutions> {
        defaults.into_iter().try_fold(groups, |groups, (result, default)| {
            let value =
                Expression::If(Box::new(bound(marker)), Box::new(var(&result)), Box::new(default.into()));
            self.extend(groups, &result, &value)
        })
    }

    fn passes(
        &mut self,
        input: &'a GraphPattern,
        mut wanted: Vec<Wanted<'a>>,
        context: &Context<'a>,
    ) -> Result<Vec<Pass<'a>>> {
        let (mut passes, readings) = (Vec::<Pass<'a>>::new(), self.readings(input, context));
        // Those that repeats leave unchanged come last, and can join any pass that has all the values.
        wanted.sort_by_key(|one| !one.function.counts_repeats());
        for one in wanted {
            let (reaching, mut needed) = match &one.argument {
                Argument::Solution if one.distinct => (None, &in_scope(input) - &self.names.blank),
                Argument::Solution => (None, Variables::new()),
                Argument::Variable(variable) => (Some([variable.clone()].into()), [variable.clone()].into()),
                Argument::Expression(expression) => {
                    (Some(used(expression)), self.needs(expression, input, context)?)
                }
            };
            let time =
                if one.function.needs_time() { self.time_of_argument(&one, input, context)? } else { None };
            needed.extend(time.clone());
            let readings = match one.function {
                Aggregate::Count => readings.counted(reaching),
                _ => readings.of(reaching.unwrap_or_default()),
            };
            let split = self.timed.iter().filter(|(pattern, _)| !readings.contains(pattern));
            let times = split.flat_map(|(_, times)| times & &needed).collect();
            let view = View { readings, times, distinct: one.distinct.then(|| one.argument.clone()) };
            // Reading a time splits the rows of whichever pass does it.
            let reads_time = time.is_some() || self.timed.values().any(|times| !times.is_disjoint(&needed));
            let any_will_do = |pass: &Pass<'a>| {
                !one.function.counts_repeats() && pass.view.distinct.is_none() && !reads_time
            };
            let found = passes.iter().position(|pass| {
                pass.view == view && (view.distinct.is_none() || time.is_none()) || any_will_do(pass)
            });
            let pass = match found {
                Some(found) => &mut passes[found],
                None => passes.push_mut(Pass { view, members: Vec::new() }),
            };
            pass.members.push(Member { wanted: one, time, needs: needed });
        }
        if passes.is_empty() {
            let view = View { readings: PatternIds::new(), times: Variables::new(), distinct: None };
            passes.push(Pass { view, members: Vec::new() });
        }
        Ok(passes)
    }

    /// The event time of the first variable of an aggregate's argument that has one, through any `BIND`.
    fn time_of_argument(
        &mut self,
        one: &Wanted<'a>,
        input: &'a GraphPattern,
        context: &Context<'a>,
    ) -> Result<Option<Variable>> {
        let variables = match &one.argument {
            Argument::Solution => Variables::new(),
            Argument::Variable(variable) => [variable.clone()].into(),
            Argument::Expression(expression) => used(expression),
        };
        let sources = self.readings(input, context).objects(variables.clone());
        let time = variables.iter().chain(&sources).find_map(|variable| self.time(variable, input, context));
        match (time, &one.function, variables.first()) {
            (None, Aggregate::Slope, Some(variable)) => Err(self.untimed("slope", variable)),
            (time, ..) => Ok(Some(time.unwrap_or_else(|| self.names.fresh("time")))),
        }
    }

    /// Joins two passes over the same groups, of which an unbound key is one.
    fn join_groups(&mut self, left: Solutions, right: Solutions, keys: &Variables) -> Result<Solutions> {
        let columns = left.columns.clone();
        let [left, right] = [left, right].map(|side| keys.iter().fold(side, Solutions::assume_certain));
        let mut joined = self.join_all(left, right)?;
        joined.columns.extend(columns);
        Ok(joined)
    }
}
