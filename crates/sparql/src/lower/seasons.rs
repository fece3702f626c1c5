//! `fn:usual` and its kin, and the groups of a window that is `EMPTY`. Both look at a group's earlier rows.

use bifrons_engine::{Season, Statistic, column};
use bifrons_janusql::walk::children;
use bifrons_time::parse_duration;
use oxrdf::{Literal, NamedNode, Variable};
use spargebra::algebra::{AggregateExpression, AggregateFunction, Expression, Function, GraphPattern};
use spargebra::term::NamedNodePattern;

use super::context::Context;
use super::names::Names;
use super::solutions::build::var;
use super::solutions::{Column, Solutions, name, names};
use super::{Lowering, Result, grid, window};
use crate::analysis::{Variables, each_operand, each_pattern, janus_name};
use crate::function::Helper;

const USAGE: &str = r#"write fn:usual(AVG(?v), "P7D", 8), with the period, their number and perhaps a zone, in the SELECT or HAVING of a GROUP BY"#;

/// A call of one of the functions.
pub(super) struct Call<'a> {
    function: &'a NamedNode,
    statistic: Statistic,
    arguments: &'a [Expression],
}

impl<'a> Call<'a> {
    pub(super) fn of(expression: &'a Expression) -> Option<Self> {
        let Expression::FunctionCall(Function::Custom(function), arguments) = expression else { return None };
        Some(Self { function, statistic: Statistic::named(janus_name(function)?)?, arguments })
    }

    /// The call that [`hoist`] has made an aggregate of.
    pub(super) fn hoisted(aggregate: &'a AggregateExpression) -> Option<Self> {
        match aggregate {
            AggregateExpression::FunctionCall { name: AggregateFunction::Custom(_), expr, .. } => {
                Self::of(expr)
            }
            _ => None,
        }
    }

    /// The aggregate, and a season that lacks its columns.
    fn season(&self) -> Option<(&'a Expression, Season)> {
        let [value, rest @ ..] = self.arguments else { return None };
        let text = |argument: &'a Expression| match argument {
            Expression::Literal(literal) => Some(literal.value()),
            _ => None,
        };
        let (period, periods, zone) = match rest.iter().map(text).collect::<Option<Vec<_>>>()?[..] {
            [period, periods] => (period, periods, None),
            [period, periods, zone] => (period, periods, Some(zone.to_owned())),
            _ => return None,
        };
        let (period_ms, periods) = (parse_duration(period).ok()?, periods.parse().ok()?);
        Some((
            value,
            Season { keys: Vec::new(), value: String::new(), period_ms, periods, zone, outputs: Vec::new() },
        ))
    }
}

/// Moves each call that is above a group into that group, since earlier periods count whatever `HAVING` says of them.
pub(super) fn hoist(pattern: &mut GraphPattern, names: &mut Names) {
    each_pattern(pattern, &mut |node| {
        if let GraphPattern::Project { inner, .. } = node {
            hoist_within(inner, &mut Vec::new(), names);
        }
    });
}

fn is_over_group(pattern: &GraphPattern) -> bool {
    use GraphPattern::{Extend, Filter, Group, Join, OrderBy};
    match pattern {
        Extend { inner, .. } | Filter { inner, .. } | OrderBy { inner, .. } | Join { left: inner, .. } => {
            is_over_group(inner)
        }
        other => matches!(other, Group { .. }),
    }
}

fn hoist_within(pattern: &mut GraphPattern, calls: &mut Vec<(Variable, Expression)>, names: &mut Names) {
    match pattern {
        GraphPattern::Group { aggregates, .. } => {
            let hoisted = |(result, expr): (Variable, Expression)| {
                let name = AggregateFunction::Custom(Call::of(&expr)?.function.clone());
                Some((result, AggregateExpression::FunctionCall { name, expr, distinct: false }))
            };
            return aggregates.extend(calls.drain(..).filter_map(hoisted));
        }
        // What a call knows by a name of the `SELECT`, the group has yet to compute.
        GraphPattern::Extend { variable, expression, .. } => {
            for (_, call) in calls.iter_mut() {
                each_operand(call, &mut |operand| {
                    if *operand == var(variable) {
                        *operand = expression.clone();
                    }
                });
            }
        }
        _ => {}
    }
    if is_over_group(pattern) {
        let (inputs, expressions) = children(pattern);
        for expression in expressions {
            each_operand(expression, &mut |operand| {
                if Call::of(operand).is_some() {
                    let result = names.fresh("season");
                    calls.push((result.clone(), std::mem::replace(operand, var(&result))));
                }
            });
        }
        inputs.into_iter().take(1).for_each(|input| hoist_within(input, calls, names));
    }
}

impl<'a> Lowering<'a> {
    /// Refuses a call that has no group to go to.
    pub(super) fn misplaced(&self, call: &Call) -> crate::CompileError {
        self.refuse(
            Some(call.function),
            "this is no valid comparison with earlier periods",
            Some(USAGE.to_owned()),
        )
    }

    /// Binds the results of `calls`. Those of one season share their work.
    pub(super) fn seasons(
        &mut self,
        mut groups: Solutions,
        keys: &Variables,
        calls: &[(&Variable, Call<'a>)],
    ) -> Result<Solutions> {
        let mut seasons = Vec::<(_, Season, Vec<_>)>::new();
        for (result, call) in calls {
            let (value, season) = call
                .season()
                .filter(|_| !groups.relation.is_constant())
                .ok_or_else(|| self.misplaced(call))?;
            let steps = self.query.windows.iter().filter_map(|declared| grid(window(declared.extent)));
            if let Some(fault) = steps.into_iter().find_map(|grid| season.fault(grid.step_ms())) {
                return Err(self.refuse(Some(call.function), fault, None));
            }
            match seasons.iter_mut().find(|(known, own, _)| (known, own) == (&value, &season)) {
                Some((.., results)) => results.push((*result, call.statistic)),
                None => seasons.push((value, season, vec![(*result, call.statistic)])),
            }
        }
        for (value, season, results) in seasons {
            let number;
            (groups, number) = self.as_column(groups, value)?;
            let value = format!("{number} as a float");
            let float = (value.clone(), self.help(Helper::Float, vec![groups.value(&number)]));
            let columns: Vec<_> = groups.identity().into_iter().chain([float]).collect();
            let outputs = results.iter().map(|(result, statistic)| (name(result), *statistic)).collect();
            let season = Season { keys: names(&(keys & &groups.variables())), value, outputs, ..season };
            let term = |(result, _): &(&Variable, _)| {
                (name(result), self.help(Helper::Double, vec![column(&name(result))]))
            };
            let terms: Vec<_> = groups.identity().into_iter().chain(results.iter().map(term)).collect();
            groups = groups.map(|relation| relation.project(columns)?.seasonal(season)?.project(terms))?;
            let unsure = Column { certain: false, values: groups.rows };
            groups.columns.extend(results.into_iter().map(|(result, _)| (result.clone(), unsure)));
        }
        Ok(groups)
    }

    /// Keeps the groups that have had rows for as long as the windows of `input` ask, with the aggregates of nothing.
    pub(super) fn keep_empty(
        &mut self,
        mut groups: Solutions,
        (input, keys): (&GraphPattern, &Variables),
        defaults: Vec<(Variable, Literal)>,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let mut duration_ms = context.declared.map_or(0, |declared| declared.empty_ms);
        each_pattern(&mut input.clone(), &mut |node| {
            if let GraphPattern::Graph { name: NamedNodePattern::NamedNode(name), .. } = node {
                duration_ms =
                    self.query.window(name).map_or(0, |declared| declared.empty_ms).max(duration_ms);
            }
        });
        // Without keys there is a group at every instant anyway.
        if duration_ms == 0 || keys.is_empty() {
            return Ok(groups);
        }
        let marker = self.names.fresh("present");
        groups = self.extend(groups, &marker, &Literal::from(true).into())?;
        let kept = names(&(keys & &groups.variables()));
        groups = groups.map(|relation| relation.linger(kept, duration_ms))?;
        groups.columns.iter_mut().for_each(|(variable, column)| column.certain &= keys.contains(variable));
        self.or_defaults(groups, &marker, defaults)
    }
}
