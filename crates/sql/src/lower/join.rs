//! Joins. Comparisons between the times of the two sides bound how far apart the instants of a pair can be. One
//! side is then moved or held so that a pair's spans overlap, which is when the engine joins them.

use std::rc::Rc;
use std::sync::Arc;

use bifrons_engine::{JoinKind, Result, Sliding, Span, column};
use datafusion::common::{NullEquality, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, JoinType, Operator, lit};
use itertools::Itertools;

use super::Lowering;
use super::lowered::{Clock, Lowered, Pace, Value, keep};
use super::retime::{around, each_event};
use super::time::{FAR_MS, Tie, Time, duration_ms, satisfying};

const UNBOUNDED: &str = "a join does not bound how far apart the times of its two sides can be";

/// What a pair of rows must satisfy.
#[derive(Clone, Default)]
pub(super) struct Conditions {
    /// Expressions of the left and of the right side that are equal.
    pub(super) keys: Vec<(Expr, Expr)>,
    pub(super) others: Vec<Expr>,
    pub(super) nulls_match: bool,
}

impl Conditions {
    fn swapped(self) -> Self {
        Self { keys: self.keys.into_iter().map(|(left, right)| (right, left)).collect(), ..self }
    }
}

impl Lowering {
    pub(super) fn join(self: &Rc<Self>, join: &Join) -> Result<Lowered> {
        let (left, right) = (self.plan(&join.left)?, self.plan(&join.right)?);
        let conditions = Conditions {
            keys: join.on.clone(),
            others: join.filter.clone().map(split_conjunction_owned).unwrap_or_default(),
            nulls_match: join.null_equality == NullEquality::NullEqualsNull,
        };
        match join.join_type {
            JoinType::Full => full(left, right, conditions, join),
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                swapped(left, right, conditions, join.join_type.swap())
            }
            kind => left.join(right, conditions, kind),
        }
    }
}

/// The join of `right` with `left`, whose columns come first all the same.
fn swapped(left: Lowered, right: Lowered, conditions: Conditions, kind: JoinType) -> Result<Lowered> {
    let count = right.values.len();
    let mut joined = right.join(left, conditions.swapped(), kind)?;
    if matches!(kind, JoinType::Inner | JoinType::Left) {
        joined.values.rotate_left(count);
    }
    Ok(joined)
}

/// A left join, and the right rows that have no match.
fn full(mut left: Lowered, mut right: Lowered, conditions: Conditions, join: &Join) -> Result<Lowered> {
    if left.clock.is_none() || right.clock.is_none() {
        [&mut left, &mut right].into_iter().try_for_each(|side| side.whole(UNBOUNDED))?;
    }
    let nulls = left.schema.fields().iter().map(|field| ScalarValue::try_from(field.data_type()).map(lit));
    let columns: Vec<_> =
        nulls.chain(right.schema.columns().into_iter().map(|own| Ok(Expr::Column(own)))).try_collect()?;
    let unmatched =
        swapped(left.clone(), right.clone(), conditions.clone(), JoinType::LeftAnti)?.project(&columns)?;
    let parts = [left.join(right, conditions, JoinType::Left)?, unmatched];
    Lowered::union(parts.map(|part| Lowered { schema: join.schema.clone(), ..part }).into(), &join.schema)
}

impl Lowered {
    /// `kind` is one that keeps the left side, or an inner join.
    fn join(mut self, mut right: Self, mut conditions: Conditions, kind: JoinType) -> Result<Self> {
        let is_inner = kind == JoinType::Inner;
        let gap = self.gap(&right, &mut conditions.clone());
        let (least_ms, most_ms) = (gap.since, gap.last());
        match (self.clock, right.clock) {
            (Some(own), Some(other)) if least_ms > -FAR_MS / 2 && most_ms < FAR_MS / 2 => {
                let is_prompt = |clock: Clock| clock.grid == each_event().grid && clock.is_single;
                let are_events = is_inner && is_prompt(own) && is_prompt(other);
                // The rows of a pair are known when the later one is, so that side keeps its instants.
                let is_right_later =
                    least_ms >= 0 && (most_ms > 0 || is_prompt(own)) || is_prompt(own) && most_ms > 0;
                if is_inner && !are_events && is_right_later && !is_prompt(other) {
                    return swapped(self, right, conditions, kind);
                }
                if !gap.is_empty() {
                    self.gap(&right, &mut conditions);
                }
                let most_ms = most_ms.max(least_ms);
                if are_events {
                    return self.meet(right, &conditions, (least_ms, most_ms));
                } else if least_ms == most_ms && other.grid.shifted(-least_ms) == own.grid {
                    right.shift(-least_ms)?;
                } else {
                    right.hold(Sliding { grid: own.grid, ..around(-least_ms, most_ms) })?;
                }
                self.slow_down(if is_inner && other.pace <= Pace::Early {
                    other.pace.max(Pace::Prompt)
                } else {
                    Pace::Watermark
                });
            }
            (None, Some(_)) if is_inner => return swapped(self, right, conditions, kind),
            (_, Some(_)) => [&mut self, &mut right].into_iter().try_for_each(|side| side.whole(UNBOUNDED))?,
            (_, None) => {}
        }
        // The right side is held in memory.
        if is_inner && self.clock.is_none() && right.rows > self.rows {
            return swapped(self, right, conditions, kind);
        }
        self.pair(right, &conditions, kind)
    }

    /// How much later the instant of a matching right row can be. This takes the conditions that say nothing else
    /// out of `conditions`.
    fn gap(&self, right: &Self, conditions: &mut Conditions) -> Span {
        let mut gap = Span::ALWAYS;
        // Narrows the gap by `right operator left + later_ms`.
        let mut narrow = |left: &Expr, operator: Operator, other: &Expr, later_ms: i64| {
            let (left, other) = (self.time(left)?.plus(later_ms, later_ms), right.time(other)?);
            let allowed = satisfying(operator, (0, 0)).filter(|_| left.is_bounded() && other.is_bounded())?;
            let (least_ms, most_ms) = (left.lead_ms.0 - other.lead_ms.1, left.lead_ms.1 - other.lead_ms.0);
            gap = gap.intersect(Span::new(allowed.shifted(least_ms).since, allowed.shifted(most_ms).until));
            left.offset_ms().and(other.offset_ms())
        };
        if !conditions.nulls_match
            || conditions.keys.iter().any(|(left, _)| self.time(left).and_then(Time::offset_ms).is_some())
        {
            conditions.keys.retain(|(left, other)| narrow(left, Operator::Eq, other, 0).is_none());
        }
        conditions.others.retain(|condition| {
            let Some((one, operator, other, later_ms)) = comparison(condition) else { return true };
            let flipped = operator.swap().unwrap_or(operator);
            narrow(other, operator, one, later_ms)
                .or_else(|| narrow(one, flipped, other, -later_ms))
                .is_none()
        });
        gap
    }

    /// An inner join of two streams of events, whose pairs come at the later of their two times.
    fn meet(
        mut self,
        mut right: Self,
        conditions: &Conditions,
        (least_ms, most_ms): (i64, i64),
    ) -> Result<Self> {
        let join = self.lowering.names.borrow().len();
        for (side, is_left, (least_ms, most_ms)) in
            [(&mut self, true, (least_ms, most_ms)), (&mut right, false, (-most_ms, -least_ms))]
        {
            let own = side.values.iter().map(|value| value.time == Some(Time::exact(0))).collect_vec();
            side.hold(around(most_ms.max(0), -least_ms.max(0)))?;
            for time in side
                .values
                .iter_mut()
                .zip(own)
                .filter_map(|(value, is_own)| value.time.as_mut().filter(|_| is_own))
            {
                if time.tie == Tie::Loose {
                    time.tie = Tie::Side { join, is_left };
                }
            }
            side.store_times(|_| true)?;
        }
        let pace = right.clock.map_or(Pace::Arrival, |clock| clock.pace);
        let mut joined = self.pair(right, conditions, JoinType::Inner)?;
        joined.apply(bifrons_engine::Relation::meet)?;
        joined.clock.iter_mut().for_each(|clock| clock.is_single = true);
        joined.slow_down(pace);
        Ok(joined)
    }

    /// Joins the rows that hold at the same instants.
    pub(super) fn pair(mut self, mut right: Self, conditions: &Conditions, kind: JoinType) -> Result<Self> {
        let (own, others): (Vec<_>, Vec<_>) = conditions.keys.iter().cloned().unzip();
        self.store_times_in(&conditions.others)?;
        right.store_times_in(&conditions.others)?;
        if kind == JoinType::Left {
            right.store_times(|_| true)?;
            right.values.iter_mut().for_each(|value| value.time = value.time.map(Time::loosened));
        }
        let (own, others) = (self.columns(&own)?, right.columns(&others)?);
        let on =
            self.share_keys(&mut right, own, &others, conditions.nulls_match, kind == JoinType::Inner)?;

        let schema = Arc::new(self.schema.join(&right.schema)?);
        let mut values = [&self.values[..], &right.values].concat();
        let names = values.iter().filter_map(|value| value.name.clone()).unique().collect_vec();
        // A condition sees the columns of both sides, none of which is a dictionary there.
        let both =
            self.relation.clone().join(right.relation.clone(), JoinKind::Inner, on.clone(), None, &names)?;
        let both = Self { schema, ..self.with(both, values.clone()) };
        let condition =
            conjunction(conditions.others.clone()).map(|condition| both.translate(&condition)).transpose()?;

        let (flag, is_marked) =
            (self.lowering.name("matches"), !matches!(kind, JoinType::Inner | JoinType::Left));
        if is_marked {
            values.splice(self.values.len().., [Value::stored(flag.clone(), None)]);
        }
        let output = values.iter().filter_map(|value| value.name.clone()).unique().collect_vec();
        let key = match (&self.key, &right.key) {
            (own, _) if is_marked => own.clone(),
            (Some(own), Some(other)) => Some(
                own.iter()
                    .chain(other.iter().filter(|name| !others.contains(name) && !on.contains(name)))
                    .cloned()
                    .collect(),
            ),
            _ => None,
        };
        let own_kind = if is_marked {
            JoinKind::Mark
        } else if kind == JoinType::Left {
            JoinKind::Left
        } else {
            JoinKind::Inner
        };
        let mut relation = self.relation.clone().join(right.relation, own_kind, on, condition, &output)?;
        if let JoinType::LeftSemi | JoinType::LeftAnti = kind {
            relation = relation.filter(column(&flag).eq(lit(kind == JoinType::LeftSemi)))?;
            values.pop();
        }
        Ok(Self { key, rows: self.rows.max(right.rows), ..self.with(relation, values) })
    }

    /// Gives the key columns of `right` the names of the left's, which is how the engine pairs them.
    fn share_keys(
        &mut self,
        right: &mut Self,
        mut own: Vec<String>,
        others: &[String],
        nulls_match: bool,
        is_inner: bool,
    ) -> Result<Vec<String>> {
        let mut columns = keep(self.relation.fields().iter().map(|field| field.name()));
        for index in (0..own.len()).filter(|&index| own[..index].contains(&own[index])).collect_vec() {
            own[index] = columns.push_mut((self.lowering.name(&own[index]), column(&own[index]))).0.clone();
        }
        self.apply(|relation| relation.project(columns))?;
        if let Some(present) =
            conjunction(others.iter().map(|name| column(name).is_not_null())).filter(|_| !nulls_match)
        {
            right.apply(|relation| relation.filter(present))?;
        }
        // In a pair the two are equal, so one of them will do.
        for name in right.values.iter_mut().filter_map(|value| value.name.as_mut()).filter(|_| is_inner) {
            *name = others
                .iter()
                .position(|other| other == name)
                .map_or(name.clone(), |index| own[index].clone());
        }
        let kept = right
            .values
            .iter()
            .filter_map(|value| value.name.as_ref())
            .filter(|name| !own.contains(name))
            .unique();
        let columns = own
            .iter()
            .zip(others)
            .map(|(name, other)| (name.clone(), column(other)))
            .chain(keep(kept))
            .collect_vec();
        right.apply(|relation| relation.project(columns)).map(|()| own)
    }
}

/// A condition as `one operator other + later_ms`, where a difference of two times is compared with an interval.
fn comparison(condition: &Expr) -> Option<(&Expr, Operator, &Expr, i64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let Some(later_ms) = duration_ms(right) else { return Some((left, *op, right, 0)) };
    match if let Expr::Cast(cast) = &**left { &cast.expr } else { left }.as_ref() {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => {
            Some((left, *op, right, later_ms))
        }
        _ => None,
    }
}
