//! SPARQL's joins: of compatible solutions, in which a variable may be unbound on either side.
//!
//! Variables that both sides always bind are the keys of a hash join. The others are compared pair by pair.

use std::collections::BTreeMap;

use bifrons_engine::{JoinKind, column};
use oxrdf::Variable;
use spargebra::algebra::{Expression, GraphPattern};

use super::context::Context;
use super::solutions::build::{and, bound, not, or, same, var};
use super::solutions::{Column, Solutions, name, names};
use super::{Lowering, Result};
use crate::analysis::{Variables, each_operand, looks_outside};
use crate::function::Helper;

/// What becomes of a left solution.
#[derive(Clone, Copy)]
pub(super) enum Mode<'v> {
    Inner,
    Optional,
    /// It binds the variable to whether it has a match.
    Exists(&'v Variable),
    /// The same, where a match must also bind a variable in common, besides these carried ones.
    Minus(&'v Variable, &'v Variables),
}

/// About how many rows the join of two relations has.
pub(super) fn joined_rows(left: &Solutions, right: &Solutions) -> f64 {
    let shared = left
        .columns
        .iter()
        .filter_map(|(variable, own)| Some(own.values.max(right.columns.get(variable)?.values)));
    (left.rows * right.rows / shared.fold(1.0, f64::max)).max(1.0)
}

impl<'a> Lowering<'a> {
    /// Holds the side in memory that is constant, or else smaller.
    pub(super) fn inner_join(
        &mut self,
        one: Solutions,
        other: Solutions,
        output: &Variables,
    ) -> Result<Solutions> {
        let streams_first = match (one.relation.is_constant(), other.relation.is_constant()) {
            (false, true) => true,
            (true, false) => false,
            _ => one.rows >= other.rows,
        };
        let (left, right) = if streams_first { (one, other) } else { (other, one) };
        self.join(left, right, Mode::Inner, None, output)
    }

    /// An inner join that keeps every variable.
    pub(super) fn join_all(&mut self, one: Solutions, other: Solutions) -> Result<Solutions> {
        let output = &one.variables() | &other.variables();
        self.inner_join(one, other, &output)
    }

    /// Joins compatible solutions whose union satisfies `condition`, and keeps the variables `output`.
    pub(super) fn join(
        &mut self,
        left: Solutions,
        mut right: Solutions,
        mode: Mode<'_>,
        condition: Option<&Expression>,
        output: &Variables,
    ) -> Result<Solutions> {
        let shared = &left.variables() & &right.variables();
        let (keys, loose): (Variables, Variables) =
            shared.into_iter().partition(|key| left.is_certain(key) && right.is_certain(key));
        if keys.is_empty()
            && let Some(joined) = self.join_by_cases(&left, &right, &loose, mode, condition, output)?
        {
            return Ok(joined);
        }
        let rows = joined_rows(&left, &right);
        let mut twins = BTreeMap::new();
        for variable in loose {
            let twin = self.names.fresh("twin");
            right = right.rename(&variable, &twin)?;
            twins.insert(variable, twin);
        }
        let condition = pair_condition(&keys, &twins, mode, condition);
        let value = |variable: &Variable| {
            if left.has(variable) { left.value(variable) } else { right.value(variable) }
        };
        let condition = condition.map(|condition| self.call(&condition, true, value)).transpose()?;

        let (kind, rows, flag) = match mode {
            Mode::Inner => (JoinKind::Inner, rows, None),
            Mode::Optional => (JoinKind::Left, rows.max(left.rows), None),
            Mode::Exists(flag) | Mode::Minus(flag, _) => (JoinKind::Mark, left.rows, Some(flag)),
        };
        twins.retain(|variable, _| flag.is_none() && output.contains(variable) && !left.is_certain(variable));
        let is_output =
            |variable: &Variable| output.contains(variable) || twins.values().any(|twin| twin == variable);
        let from_right = right.columns.iter().filter(|_| flag.is_none());
        let from_right = from_right.map(|(variable, own)| {
            (variable, Column { certain: own.certain && kind == JoinKind::Inner, ..*own })
        });
        let columns = from_right.chain(left.columns.iter().map(|(variable, own)| (variable, *own)));
        let columns: BTreeMap<_, _> = columns
            .filter(|(variable, _)| is_output(variable))
            .map(|(variable, own)| (variable.clone(), own))
            .collect();
        let relation = left.relation.join(
            right.relation,
            kind,
            names(&keys),
            condition,
            &names(columns.keys().chain(flag)),
        )?;

        let mut joined =
            Solutions { relation, columns, rows, operators: left.operators + right.operators + 1 };
        if let Some(flag) = flag {
            let value = self.help(Helper::Boolean, vec![column(&name(flag))]);
            return joined.with(flag, value, Column { certain: true, values: 2.0 });
        }
        for (variable, twin) in &twins {
            let certain = joined.is_certain(twin);
            joined = self.extend(joined, variable, &either(variable, twin))?;
            joined = if certain { joined.assume_certain(variable) } else { joined };
        }
        joined.keep(output)
    }

    /// Without a key, every pair of rows would be compared. So if the right side always binds a shared variable,
    /// the left rows that bind it too are joined on it, apart from those that do not.
    fn join_by_cases(
        &mut self,
        left: &Solutions,
        right: &Solutions,
        loose: &Variables,
        mode: Mode<'_>,
        condition: Option<&Expression>,
        output: &Variables,
    ) -> Result<Option<Solutions>> {
        /// Both plans are repeated, so a long chain of such joins must stop doing this.
        const OPERATORS_MAX: usize = 500;
        if left.operators + right.operators > OPERATORS_MAX {
            return Ok(None);
        }
        let key = |side: &Solutions| loose.iter().find(|variable| side.is_certain(variable));
        let (left, right, key) = match (key(right), key(left), mode) {
            (Some(key), ..) => (left, right, key),
            (None, Some(key), Mode::Inner) => (right, left, key),
            _ => return Ok(None),
        };
        let with_key = self.filter(left.clone(), &bound(key))?.assume_certain(key);
        let without = self
            .filter(left.clone(), &not(bound(key)))?
            .keep(&(&left.variables() - &[key.clone()].into()))?;
        let cases = [with_key, without]
            .into_iter()
            .map(|left| self.join(left, right.clone(), mode, condition, output));
        Solutions::union(cases.collect::<Result<_>>()?).map(Some)
    }

    /// `left OPTIONAL { right FILTER(condition) }`.
    pub(super) fn optional(
        &mut self,
        whole: &'a GraphPattern,
        [left, right]: [&'a GraphPattern; 2],
        condition: Option<&'a Expression>,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let mut below = Self::with_shared(needed, left, right);
        if let Some(condition) = condition {
            below.extend(self.needs(condition, whole, context)?);
        }
        let (left, right) = (self.lower(left, context, &below)?, self.lower(right, context, &below)?);
        let output = context.with_carried(needed);
        let Some(condition) = condition.filter(|condition| looks_outside(condition)) else {
            let condition = condition.map(|condition| self.with_times(condition));
            return self.join(left, right, Mode::Optional, condition.as_ref(), &output);
        };
        // The condition needs operators of its own. So the matches are found first, each with a copy of its left
        // solution, by which they are then joined back.
        let (keyed, keys) = self.with_keys(left, |_| true)?;
        let keys: Variables = keys.into_iter().map(|(_, key)| key).collect();
        let pairs = self.join_all(keyed.clone().distinct()?, right)?;
        let (pairs, condition) = self.resolve(pairs, condition, context)?;
        let matches = self.filter(pairs, &condition)?.keep(&(&keys | &output))?;
        self.join(keyed, matches, Mode::Optional, None, &output)
    }

    pub(super) fn minus(
        &mut self,
        left: &'a GraphPattern,
        right: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let shared = Self::with_shared(&Variables::new(), left, right);
        let left = self.lower(left, context, &(needed | &shared))?;
        let right = self.lower(right, context, &shared)?.keep(&context.with_carried(&shared))?.distinct()?;
        let flag = self.names.fresh("match");
        let marked = self.join(
            left,
            right,
            Mode::Minus(&flag, &context.carried()),
            None,
            &context.with_carried(needed),
        )?;
        self.filter(marked, &not(var(&flag)))
    }

    /// Copies the `chosen` variables to new ones, which join as they are: unbound only with unbound.
    pub(super) fn with_keys(
        &mut self,
        mut solutions: Solutions,
        chosen: impl Fn(&Variable) -> bool,
    ) -> Result<(Solutions, Vec<(Variable, Variable)>)> {
        let keys: Vec<_> = solutions
            .variables()
            .into_iter()
            .filter(chosen)
            .map(|variable| (variable, self.names.fresh("key")))
            .collect();
        for (variable, key) in &keys {
            solutions = self.extend(solutions, key, &var(variable))?.assume_certain(key);
        }
        Ok((solutions, keys))
    }
}

fn either(variable: &Variable, twin: &Variable) -> Expression {
    Expression::Coalesce(vec![var(variable), var(twin)])
}

/// What a pair must satisfy beyond its keys. On the right, each loose variable goes by the name of its twin.
fn pair_condition(
    keys: &Variables,
    twins: &BTreeMap<Variable, Variable>,
    mode: Mode<'_>,
    condition: Option<&Expression>,
) -> Option<Expression> {
    let both_bound = |(variable, twin)| and(bound(variable), bound(twin));
    let compatible = twins
        .iter()
        .map(|(variable, twin)| or(not(both_bound((variable, twin))), same(var(variable), var(twin))));
    let overlapping = match mode {
        Mode::Minus(_, carried) if keys.is_subset(carried) => {
            Some(twins.iter().map(both_bound).reduce(or).unwrap_or(Expression::Literal(false.into())))
        }
        _ => None,
    };
    let condition = condition.cloned().map(|mut condition| {
        replace_loose(&mut condition, twins);
        condition
    });
    compatible.chain(overlapping).chain(condition).reduce(and)
}

/// Makes an expression read each loose variable from whichever side binds it.
fn replace_loose(expression: &mut Expression, twins: &BTreeMap<Variable, Variable>) {
    // What is put in holds the variable again, and is visited next.
    let mut put_in = false;
    each_operand(expression, &mut |operand| {
        let (Expression::Variable(variable) | Expression::Bound(variable)) = &*operand else { return };
        let Some(twin) = twins.get(variable) else { return };
        if !std::mem::take(&mut put_in) {
            *operand = if matches!(operand, Expression::Bound(_)) {
                or(bound(variable), bound(twin))
            } else {
                either(variable, twin)
            };
            put_in = true;
        }
    });
}
