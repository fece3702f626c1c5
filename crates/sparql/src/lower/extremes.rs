//! An `EXISTS` that compares its rows with the outer one, as in "there is no higher reading".
//!
//! Some value is greater than the outer one exactly if the greatest is. So the rows are first reduced to that, and
//! the cost is the sum of the two sides and not their product. `>` is no total order, so each kind of value keeps
//! a greatest of its own.

use bifrons_engine::Call;
use bifrons_term::TERM_TYPE;
use spargebra::algebra::Expression;

use super::solutions::build::{and, var};
use super::solutions::{Column, Solutions, field, name, names};
use super::{Lowering, Result};
use crate::aggregates::Aggregate;
use crate::analysis::{Variables, conjuncts, used};
use crate::function::Helper;

impl Lowering<'_> {
    /// As few rows as tell whether any of `matches` meets `condition`, given the `outer` variables, and the
    /// condition for those.
    pub(super) fn deciding(
        &mut self,
        matches: Solutions,
        outer: &Variables,
        condition: Expression,
    ) -> Result<(Solutions, Expression)> {
        let own = &matches.variables() - outer;
        let mut parts: Vec<_> = conjuncts(&condition).into_iter().cloned().collect();
        // A filter on the rows alone comes first, or it would hold a variable that they must stay apart by.
        let alone = parts.extract_if(.., |part| is_within(part, &own)).reduce(and);
        let Some((value, extreme)) = parts.iter_mut().find_map(|part| compared(part, &own)) else {
            return Ok((matches.distinct()?, condition));
        };
        let (best, kind) = (self.names.fresh("extreme"), self.names.fresh("kind"));
        let value = std::mem::replace(value, var(&best));
        let condition = parts.into_iter().reduce(and).expect("one part is the comparison");
        let keys = &matches.variables() & &(outer | &used(&condition));

        let rows = match alone {
            Some(alone) => self.filter(matches, &alone)?,
            None => matches,
        };
        let (rows, argument) = self.as_column(rows, &value)?;
        let (of_kind, one) =
            (self.help(Helper::Kind, vec![rows.value(&argument)]), Column { certain: false, values: 1.0 });
        let mut rows = rows.with(&kind, of_kind, one)?;
        rows.columns.retain(|variable, _| keys.contains(variable) || *variable == kind);
        let key_names = names(rows.columns.keys());
        let call = Call { function: extreme.to_string(), arguments: vec![name(&argument)] };
        rows.columns.insert(best.clone(), one);
        let extremes =
            rows.map(|relation| relation.aggregate(key_names, vec![(call, field(&best, TERM_TYPE))]))?;
        Ok((extremes, condition))
    }
}

/// Whether an expression reads some of `variables`, and no others.
fn is_within(expression: &Expression, variables: &Variables) -> bool {
    let read = used(expression);
    !read.is_empty() && read.is_subset(variables)
}

/// The side of a comparison that reads only the rows' `own` variables, and which of its values meets it best.
fn compared<'e>(part: &'e mut Expression, own: &Variables) -> Option<(&'e mut Expression, Aggregate)> {
    use Expression::{Greater, GreaterOrEqual, Less, LessOrEqual};
    let (Greater(high, low) | GreaterOrEqual(high, low) | Less(low, high) | LessOrEqual(low, high)) = part
    else {
        return None;
    };
    [(&mut **high, Aggregate::Max), (&mut **low, Aggregate::Min)]
        .into_iter()
        .find(|(side, _)| is_within(side, own))
}
