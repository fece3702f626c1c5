//! One pass over a group's input, for the aggregates that share a view of it.
//!
//! The usual comparison joins a live block with a past one on the sensor, and groups by the sensor. Each group is
//! then a product of the two blocks' rows. Such *factors* are aggregated apart and joined afterwards, so the cost
//! is the sum of their sizes and not the product.

use bifrons_engine::Call;
use bifrons_term::TERM_TYPE;
use oxrdf::Variable;
use spargebra::algebra::{Expression, GraphPattern};

use super::context::Context;
use super::group::{Argument, Wanted};
use super::solutions::build::var;
use super::solutions::{Column, Solutions, field, names};
use super::{Lowering, Result};
use crate::aggregates::Aggregate;
use crate::analysis::Variables;

/// An aggregate, with what it reads.
pub(super) struct Member<'a> {
    pub(super) wanted: Wanted<'a>,
    /// Its second argument, if it takes the event time.
    pub(super) time: Option<Variable>,
    pub(super) needs: Variables,
}

impl Member<'_> {
    /// Whether repeating every row of a group multiplies the result.
    fn scales(&self) -> bool {
        !self.wanted.distinct && matches!(self.wanted.function, Aggregate::Count | Aggregate::Sum)
    }

    /// The factor that has all that this reads, if its result follows from that factor alone.
    fn owner(&self, factors: &[Solutions]) -> Option<usize> {
        let Wanted { function, distinct, .. } = &self.wanted;
        let is_unmoved = *distinct || *function == Aggregate::Avg || !function.counts_repeats();
        let read: Vec<_> =
            self.needs.iter().filter(|variable| factors.iter().any(|factor| factor.has(variable))).collect();
        factors
            .iter()
            .position(|factor| read.iter().all(|variable| factor.has(variable)))
            .filter(|_| is_unmoved || self.scales())
    }
}

impl<'a> Lowering<'a> {
    /// The aggregates `members` of `input`, by `keys` and whatever the context carries.
    pub(super) fn pass(
        &mut self,
        input: &'a GraphPattern,
        keys: &Variables,
        members: Vec<Member<'a>>,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let needed = members
            .iter()
            .flat_map(|member| member.needs.clone())
            .chain(context.with_carried(keys))
            .collect();
        let factors = if context.cases.is_none() && !keys.is_empty() && is_conjunction(input) {
            self.factors(input, context, &needed, keys)?
        } else {
            vec![self.lower(input, context, &needed)?]
        };
        let is_keyed = |factor: &Solutions| {
            keys.iter().any(|key| factor.has(key))
                && keys.iter().all(|key| !factor.has(key) || factor.is_certain(key))
        };
        let owners: Option<Vec<_>> = members.iter().map(|member| member.owner(&factors)).collect();
        if let Some(owners) = owners.filter(|_| factors.len() > 1 && factors.iter().all(is_keyed)) {
            return self.aggregate_apart(factors, keys, owners.into_iter().zip(members).collect(), context);
        }
        let mut solutions = self.join_parts(factors)?;
        if let Some(key) = keys.first().filter(|_| !keys.iter().any(|key| solutions.has(key))) {
            // A key that is never bound still makes the query a grouped one, which has no row for no input.
            solutions = self.extend(solutions, key, &var(key))?;
        }
        self.aggregate_rows(solutions, &context.with_carried(keys), members, context)
    }

    /// Aggregates each factor by its own keys. A sum or count is then multiplied by the sizes of the others.
    fn aggregate_apart(
        &mut self,
        factors: Vec<Solutions>,
        keys: &Variables,
        mut members: Vec<(usize, Member<'a>)>,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let scaled: Vec<_> = members
            .iter()
            .filter(|(_, member)| member.scales())
            .map(|(owner, member)| (*owner, member.wanted.result.clone()))
            .collect();
        let (mut groups, mut products) = (Vec::new(), Vec::new());
        for (index, mut factor) in factors.into_iter().enumerate() {
            let mut own: Vec<_> =
                members.extract_if(.., |(owner, _)| *owner == index).map(|(_, member)| member).collect();
            if scaled.iter().any(|(owner, _)| *owner != index) {
                let size = self.names.fresh("rows");
                products.extend(
                    scaled
                        .iter()
                        .filter(|(owner, _)| *owner != index)
                        .map(|(_, result)| (result.clone(), size.clone())),
                );
                own.push(Member { wanted: Wanted::count_of_rows(size), time: None, needs: Variables::new() });
            }
            factor = self.aggregate_rows(factor, keys, own, context)?;
            groups.push(factor);
        }
        products.into_iter().try_fold(self.join_parts(groups)?, |groups, (result, size)| {
            self.extend(groups, &result, &Expression::Multiply(Box::new(var(&result)), Box::new(var(&size))))
        })
    }

    fn aggregate_rows(
        &mut self,
        mut solutions: Solutions,
        keys: &Variables,
        members: Vec<Member<'a>>,
        context: &Context<'a>,
    ) -> Result<Solutions> {
        let (mut calls, mut kept, mut results) = (Vec::new(), keys.clone(), Vec::new());
        let distinct = members.iter().any(|member| member.wanted.distinct);
        for Member { wanted, time, needs } in members {
            let argument = match wanted.argument {
                Argument::Solution => None,
                Argument::Variable(variable) => Some(var(&variable)),
                Argument::Expression(expression) => {
                    let resolved;
                    (solutions, resolved) = self.resolve(solutions, expression, context)?;
                    Some(resolved)
                }
            };
            let mut arguments = Vec::new();
            for argument in argument.into_iter().chain(time.as_ref().map(var)) {
                let variable;
                (solutions, variable) = self.as_column(solutions, &argument)?;
                arguments.push(variable);
            }
            kept.extend(if arguments.is_empty() { needs } else { arguments.iter().cloned().collect() });
            let call = Call { function: wanted.function.to_string(), arguments: names(&arguments) };
            calls.push((call, field(&wanted.result, TERM_TYPE)));
            results.push((wanted.result, wanted.function == Aggregate::Count));
        }
        if distinct {
            solutions = solutions.keep(&kept)?.distinct()?;
        }
        solutions.columns.retain(|variable, _| keys.contains(variable));
        let key_names = names(solutions.columns.keys());
        let values =
            solutions.columns.values().map(|column| column.values).product::<f64>().min(solutions.rows);
        solutions.rows = values;
        solutions
            .columns
            .extend(results.into_iter().map(|(result, certain)| (result, Column { certain, values })));
        solutions.map(|relation| relation.aggregate(key_names, calls))
    }
}

fn is_conjunction(pattern: &GraphPattern) -> bool {
    use GraphPattern as P;
    matches!(pattern, P::Bgp { .. } | P::Join { .. } | P::Filter { .. } | P::Graph { .. })
}
