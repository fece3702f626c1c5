//! `ASOF JOIN`: each right row holds from its time until that of the next row of its key.

use arrow::datatypes::DataType;
use bifrons_engine::{Depth, Result, column};
use bifrons_formats::time;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, JoinType, Operator, cast, lit, when};

use super::join::Conditions;
use super::lowered::{Lowered, Pace};
use super::retime::each_event;
use crate::operators::frame::{Bound, Frame};
use crate::operators::over::{Call, Over, SortKey};

const USAGE: &str =
    "an ASOF JOIN has equal keys and one comparison, such as ON a.key = b.key AND a.time >= b.time";

impl Lowered {
    pub(super) fn asof(mut self, mut right: Self, conditions: &[Expr], is_left: bool) -> Result<Self> {
        let (mut keys, mut times) = (Vec::new(), Vec::new());
        for condition in conditions.iter().flat_map(split_conjunction) {
            match self.sides(&right, condition).ok_or_else(|| plan_datafusion_err!("{USAGE}"))? {
                (own, Operator::Eq, other) => keys.push((own, other)),
                (own, Operator::GtEq, other) => times.push((own, other, 0_i64)),
                (own, Operator::Gt, other) => times.push((own, other, 1)),
                _ => {
                    return plan_err!(
                        "{USAGE}; it finds the latest row at or before a time, and no later one"
                    );
                }
            }
        }
        let [(own, other, later_ms)] = &times[..] else { return plan_err!("{USAGE}") };
        let Some(time) = self.time(own).filter(|time| time.is_bounded()) else {
            return plan_err!("the left side of an ASOF JOIN must compare the time of its events or windows");
        };
        self.rewindow(Some(own), time, each_event())?;
        self.slow_down(Pace::Watermark);

        match right.time(other).filter(|time| time.is_bounded()) {
            Some(time) => right.rewindow(Some(other), time, each_event())?,
            None => right.whole("the right side of an ASOF JOIN compares something else than its time")?,
        }
        right = right.filter(vec![other.clone().is_not_null()])?;
        right.store_times(|_| true)?;
        let others: Vec<_> = keys.iter().map(|(_, other)| other.clone()).collect();
        let (partition, from) = (right.columns(&others)?, right.column_as(other, &time::data_type())?);
        if right.clock.is_some() {
            right.apply(|relation| relation.recall(partition.clone(), Depth::Rows(1)))?;
        }
        let frame = Frame { start: Bound::Rows(1), end: Bound::Unbounded };
        let over = Over {
            keys: partition,
            order: vec![SortKey { column: from.clone(), descending: false, nulls_first: false }],
            calls: vec![Call::Pick {
                value: from.clone(),
                frame,
                index: 0,
                ignores_nulls: false,
                default: None,
            }],
            ..Over::default()
        };
        let next = right.run_over(over, "Find the next row of each key")?.remove(0);
        let end = |name: &str| cast(column(name), DataType::Int64) + lit(*later_ms);
        let until = when(column(&next).is_null(), lit(i64::MAX)).otherwise(end(&next))?;
        right.apply(|relation| relation.respan(end(&from), until))?;
        right.values.iter_mut().for_each(|value| value.time = None);
        let key = self.key.clone();
        let kind = if is_left { JoinType::Left } else { JoinType::Inner };
        Ok(Self { key, ..self.pair(right, &Conditions { keys, ..Conditions::default() }, kind)? })
    }

    /// A comparison as one of an expression of this side with one of `right`.
    fn sides(&self, right: &Self, condition: &Expr) -> Option<(Expr, Operator, Expr)> {
        let Expr::BinaryExpr(BinaryExpr { left: one, op, right: other }) = condition else { return None };
        let is_of = |side: &Self, value: &Expr| {
            value.any_column_refs() && value.column_refs().iter().all(|own| side.value(own).is_some())
        };
        if is_of(self, one) && is_of(right, other) {
            return Some(((**one).clone(), *op, (**other).clone()));
        }
        (is_of(self, other) && is_of(right, one)).then_some(((**other).clone(), op.swap()?, (**one).clone()))
    }
}
