//! How far the value of a timestamp expression can be from the instant of its row.

use arrow::datatypes::{DataType, TimeUnit};
use bifrons_engine::{Grid, Span};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator};

use crate::calendar::{DAY_MS, Length};

/// Stands for a distance without a bound, and leaves room to calculate with it.
pub(crate) const FAR_MS: i64 = i64::MAX / 8;

/// What is known of a timestamp. It may be null unless it is [`Tie::Exact`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Time {
    /// How far after the instant it is, at least and at most.
    pub(crate) lead_ms: (i64, i64),
    pub(crate) tie: Tie,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tie {
    /// Nothing more is known.
    Loose,
    /// It is the instant plus its one lead.
    Exact,
    /// Rows that share it share their instant, as those of a calendar month share its start.
    Names,
    /// It is the latest point of this grid at or before the instant.
    Floor(Grid),
    /// The instant is the later of this time and that of the other side of one join.
    Side { join: usize, is_left: bool },
}

/// Tells what is known of a column.
pub(crate) type Columns<'a> = &'a dyn Fn(&Column) -> Option<Time>;

impl Time {
    /// A null, which is within any bounds.
    const NULL: Self = Self::loose(FAR_MS, -FAR_MS);

    pub(crate) const fn exact(lead_ms: i64) -> Self {
        Self { lead_ms: (lead_ms, lead_ms), tie: Tie::Exact }
    }

    pub(crate) const fn loose(least_ms: i64, most_ms: i64) -> Self {
        Self { lead_ms: (least_ms, most_ms), tie: Tie::Loose }
    }

    pub(crate) fn offset_ms(self) -> Option<i64> {
        (self.tie == Tie::Exact).then_some(self.lead_ms.0)
    }

    pub(crate) fn names_instant(self) -> bool {
        self.tie == Tie::Names || self.lead_ms.0 == self.lead_ms.1
    }

    pub(crate) fn is_bounded(self) -> bool {
        let (least_ms, most_ms) = self.lead_ms;
        -FAR_MS / 2 < least_ms && least_ms <= most_ms && most_ms < FAR_MS / 2
    }

    /// Whether a row of a later point of `grid` always has a later time.
    pub(crate) fn follows(self, grid: Grid) -> bool {
        self.is_bounded() && (self.tie == Tie::Names || self.lead_ms.1 - self.lead_ms.0 < grid.step_ms())
    }

    /// This time plus something between two durations.
    pub(crate) fn plus(self, least_ms: i64, most_ms: i64) -> Self {
        let add = |lead_ms: i64, more_ms: i64| lead_ms.saturating_add(more_ms).clamp(-FAR_MS, FAR_MS);
        let is_kept = least_ms == most_ms && (least_ms == 0 || matches!(self.tie, Tie::Exact | Tie::Names));
        Self {
            lead_ms: (add(self.lead_ms.0, least_ms), add(self.lead_ms.1, most_ms)),
            tie: if is_kept { self.tie } else { Tie::Loose },
        }
    }

    pub(crate) fn loosened(self) -> Self {
        Self { tie: Tie::Loose, ..self }
    }

    /// A time that is one of two.
    pub(crate) fn or(self, other: Self) -> Self {
        if self == other {
            self
        } else {
            Self::loose(self.lead_ms.0.min(other.lead_ms.0), self.lead_ms.1.max(other.lead_ms.1))
        }
    }

    /// What is known of an expression.
    pub(crate) fn of(value: &Expr, columns: Columns) -> Option<Self> {
        let of = |value: &Expr| Self::of(value, columns);
        match value {
            Expr::Column(column) => columns(column),
            Expr::Alias(alias) => of(&alias.expr),
            Expr::Literal(value, _) => value.is_null().then_some(Self::NULL),
            Expr::Cast(cast) => match cast.field.data_type() {
                DataType::Timestamp(unit, zone) if *unit != TimeUnit::Second && is_utc(zone.as_deref()) => {
                    of(&cast.expr)
                }
                _ => None,
            },
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let (time, later_ms) = match (op, duration_ms(right)) {
                    (Operator::Plus, None) => (right, duration_ms(left)?),
                    (Operator::Plus, Some(later_ms)) => (left, later_ms),
                    (Operator::Minus, Some(earlier_ms)) => (left, -earlier_ms),
                    _ => return None,
                };
                Some(of(time)?.plus(later_ms, later_ms))
            }
            Expr::Case(Case { when_then_expr, else_expr, .. }) => {
                let otherwise = else_expr.as_deref().map_or(Some(Self::NULL), of)?;
                when_then_expr.iter().try_fold(otherwise, |all, (_, then)| Some(all.or(of(then)?)))
            }
            Expr::ScalarFunction(call) => Self::of_call(call, columns),
            _ => None,
        }
    }

    fn of_call(call: &ScalarFunction, columns: Columns) -> Option<Self> {
        let times = || call.args.iter().map(|value| Self::of(value, columns)).collect::<Option<Vec<_>>>();
        let (time, grid) = match (call.name(), &call.args[..]) {
            ("greatest", _)
                if let [one, other] = times()?[..]
                    && one.completes(other) =>
            {
                return Some(Self::exact(0));
            }
            ("greatest" | "least" | "coalesce", _) => return times()?.into_iter().reduce(Self::or),
            ("date_bin", [step, time, origin @ ..]) => {
                let origin_ms = origin.first().map_or(Some(0), |origin| Some(literal_ms(origin)?.0))?;
                (time, Grid::new(duration_ms(step).filter(|&step_ms| step_ms > 0)?, origin_ms))
            }
            ("date_trunc", [Expr::Literal(unit, _), time]) => (time, unit_grid(unit.try_as_str()??)?),
            _ => return None,
        };
        let time = Self::of(time, columns)?;
        let floor = time.plus(1 - grid.step_ms(), 0);
        Some(if time == Self::exact(0) && grid.step_ms() > 1 {
            Self { tie: Tie::Floor(grid), ..floor }
        } else {
            floor
        })
    }

    fn completes(self, other: Self) -> bool {
        matches!(self.tie, Tie::Side { join, is_left } if other.tie == Tie::Side { join, is_left: !is_left })
    }
}

fn is_utc(zone: Option<&str>) -> bool {
    matches!(zone, None | Some("UTC" | "+00:00"))
}

fn unit_grid(unit: &str) -> Option<Grid> {
    Some(match unit.to_lowercase().as_str() {
        "second" => Grid::new(1_000, 0),
        "minute" => Grid::new(60_000, 0),
        "hour" => Grid::new(3_600_000, 0),
        "day" => Grid::new(DAY_MS, 0),
        // The epoch was a Thursday.
        "week" => Grid::new(7 * DAY_MS, 4 * DAY_MS),
        _ => return None,
    })
}

/// The length of a literal interval without months.
pub(crate) fn duration_ms(value: &Expr) -> Option<i64> {
    Length::of(value.as_literal()?)?.ms().filter(|length_ms| length_ms.unsigned_abs() < FAR_MS as u64 / 4)
}

/// The milliseconds at or before, and at or after, a literal timestamp.
fn literal_ms(value: &Expr) -> Option<(i64, i64)> {
    let around = |time: i64, per_ms: i64| {
        (time.div_euclid(per_ms), time.div_euclid(per_ms) + i64::from(time % per_ms != 0))
    };
    match *value.as_literal()? {
        ScalarValue::TimestampSecond(time, _) => Some(around(time?.checked_mul(1_000)?, 1)),
        ScalarValue::TimestampMillisecond(time, _) => Some(around(time?, 1)),
        ScalarValue::TimestampMicrosecond(time, _) => Some(around(time?, 1_000)),
        ScalarValue::TimestampNanosecond(time, _) => Some(around(time?, 1_000_000)),
        _ => None,
    }
}

/// The whole numbers that compare so with a number, which lies between `floor` and `ceiling`.
pub(crate) fn satisfying(operator: Operator, (floor, ceiling): (i64, i64)) -> Option<Span> {
    Some(match operator {
        Operator::Eq => Span::through(ceiling, floor),
        Operator::Lt => Span::new(i64::MIN, ceiling),
        Operator::LtEq => Span::through(i64::MIN, floor),
        Operator::Gt => Span::new(floor.saturating_add(1), i64::MAX),
        Operator::GtEq => Span::new(ceiling, i64::MAX),
        _ => return None,
    })
}

/// The instants whose rows satisfy a condition, if it is about nothing else.
pub(crate) fn instants_of(condition: &Expr, columns: Columns) -> Option<Span> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let (time, operator, bound) = match literal_ms(right) {
        Some(bound) => (left, *op, bound),
        None => (right, op.swap()?, literal_ms(left)?),
    };
    Some(satisfying(operator, bound)?.shifted(-Time::of(time, columns)?.offset_ms()?))
}
