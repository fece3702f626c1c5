//! Selectors, subqueries and the functions of their ranges.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bifrons_engine::{Call, Custom, Grid, Reach, Relation, Rewindow, Scan, Sliding, Span, Window, column};
use bifrons_metrics::{Matcher, NAME, Operator};
use datafusion::logical_expr::lit;

use super::{Lowering, Result, attach, computed, constant, step};
use crate::folds::End;
use crate::language::{INFO, json};
use crate::operators::{Action, Pinned};
use crate::source::Selector;
use crate::syntax::{At, Expression, Form, Shift};
use crate::vector::{SERIES, TIME, sample_fields};
use crate::{Timing, VALUE};

/// The step of a subquery that states none.
const SUBQUERY_STEP_MS: i64 = 60_000;

/// A range vector.
pub(super) struct Range {
    /// The series, value and time of each sample, for as long as the range holds it.
    pub(super) samples: Relation,
    range_ms: i64,
    end: End,
}

/// The aggregate `function` of each series' rows, in the column `name`.
pub(super) fn fold(function: &str, arguments: &[&str], name: &str) -> (Call, Arc<Field>) {
    let call = Call {
        function: function.to_owned(),
        arguments: arguments.iter().map(|&name| name.to_owned()).collect(),
    };
    (call, Arc::new(Field::new(name, DataType::Float64, true)))
}

/// The aggregate `function` of each series' values.
pub(super) fn of_values(relation: Relation, function: &str) -> Result<Relation> {
    Ok(relation.aggregate(vec![SERIES.to_owned()], vec![fold(function, &[VALUE], VALUE)])?)
}

/// The same for a function that also reads their times, and may have no result.
fn of_samples(samples: Relation, function: &str) -> Result<Relation> {
    let results = samples.aggregate(vec![SERIES.to_owned()], vec![fold(function, &[VALUE, TIME], VALUE)])?;
    Ok(results.filter(column(VALUE).is_not_null())?)
}

/// The rows that `points` has at the instants of `grid` within `times`, at every instant.
fn pin(points: Relation, grid: Grid, times: Span) -> bifrons_engine::Result<Relation> {
    let fixed = |reach: Reach| Reach { window: Window::Fixed(reach.window.reads(times)), ..reach };
    let custom = Custom {
        label: "Take the points of a fixed range".to_owned(),
        description: json(&Pinned { grid, times }),
        reaches: Some(points.reaches().into_iter().map(fixed).collect()),
    };
    let fields = points.fields().to_vec();
    Relation::custom(custom, vec![points], fields)
}

impl Lowering<'_> {
    /// A function of the latest sample of each series that an instant selector sees.
    pub(super) fn latest(self, selector: &Expression, function: &str) -> Result<Relation> {
        of_samples(self.range(selector)?.samples, function)
    }

    /// The samples of a subquery or a selector. Those of an instant selector include the marks of stale series.
    pub(super) fn range(self, expression: &Expression) -> Result<Range> {
        match &expression.form {
            Form::Selector { matchers, range_ms, shift } => {
                let (end, with_stale) = (self.end(*shift, expression)?, range_ms.is_none());
                let range_ms = range_ms.unwrap_or(self.context.options.lookback_ms);
                Ok(Range {
                    samples: self.scan(matchers, with_stale, self.window(range_ms, end))?,
                    range_ms,
                    end,
                })
            }
            Form::Subquery { inner, range_ms, step_ms, shift } => {
                let (end, grid) =
                    (self.end(*shift, expression)?, Grid::new(step_ms.unwrap_or(SUBQUERY_STEP_MS), 0));
                let window = self.window(*range_ms, end);
                let length_ms = range_ms.saturating_add(if window.is_fixed() { 0 } else { self.length_ms });
                let within = Self { grid, length_ms, is_single: false, ..self }.bounded(expression)?;
                let points = step("Order each series by time", Action::Settle, vec![within.vector(inner)?])?
                    .tick(TIME)?;
                let samples = match window {
                    Window::Sliding(window) => {
                        points.rewindow(Rewindow { grid, time: TIME.to_owned(), lead_ms: (0, 0), window })
                    }
                    Window::Fixed(times) => pin(points, grid, times),
                };
                Ok(Range { samples: samples?, range_ms: *range_ms, end })
            }
            _ => Err(self.refusal(expression, format!("expected a range vector, got {}", expression.gives))),
        }
    }

    fn end(self, Shift { offset_ms, at }: Shift, expression: &Expression) -> Result<End> {
        let offset_ms = offset_ms.unwrap_or(0);
        let time = match (at, self.context.options.timing) {
            (None, _) => return Ok(End::Offset(offset_ms)),
            (Some(At::Time(time)), _) | (Some(_), Timing::Instant(time)) => time,
            (Some(At::Start), Timing::Range { start_ms, .. }) => start_ms,
            (Some(At::End), Timing::Range { end_ms, .. }) => end_ms,
            (Some(_), Timing::Every { .. }) => {
                return Err(self.refusal(
                    expression,
                    "a continuous query has no `start()` or `end()`; give `@` a Unix time",
                ));
            }
        };
        Ok(End::At(time.saturating_sub(offset_ms)))
    }

    /// A range is open on the left and closed on the right: the engine's window, one millisecond later.
    fn window(self, range_ms: i64, end: End) -> Window {
        match end {
            End::Offset(offset_ms) => Window::Sliding(Sliding {
                grid: self.grid,
                offset_ms: offset_ms.saturating_add(range_ms - 1),
                range_ms,
            }),
            End::At(time) => Window::Fixed(Span::through(time.saturating_sub(range_ms - 1), time)),
        }
    }

    fn scan(self, matchers: &[Matcher], with_stale: bool, window: Window) -> Result<Relation> {
        let language = &self.context.language;
        let selector = Selector::new(matchers.to_vec(), with_stale, &language.shared);
        let source = selector.to_string();
        language.selectors.lock().insert(source.clone(), Arc::new(selector));
        let scan = |stream: &str| {
            Relation::scan(
                Scan { stream: stream.to_owned(), window, cluster: None, source: source.clone() },
                sample_fields(),
            )
        };
        Ok(match &self.context.options.streams[..] {
            [] => scan("")?,
            [stream] => scan(stream)?,
            streams => Relation::union(streams.iter().map(|stream| scan(stream)).collect::<Result<_, _>>()?)?,
        })
    }

    /// A function whose only argument is a range vector.
    pub(super) fn over_time(self, function: &str, argument: &Expression) -> Result<Relation> {
        let Range { samples, range_ms, end } = self.range(argument)?;
        if matches!(function, "rate" | "increase") {
            self.expect_counter(argument);
        }
        let results = match function.strip_suffix("_over_time") {
            Some(function @ ("first" | "last")) => return of_samples(samples, function),
            Some("present") => return computed(of_values(samples, "count")?, lit(1.0)),
            Some("absent") => return self.absent(of_values(samples, "count")?, argument),
            Some(function) => of_values(samples, function)?,
            None if matches!(function, "rate" | "increase" | "delta") => {
                of_samples(samples, &format!("{function} {range_ms} {end}"))?
            }
            None => of_samples(samples, function)?,
        };
        computed(results, column(VALUE))
    }

    pub(super) fn predict_linear(self, range: &Expression, seconds: &Expression) -> Result<Relation> {
        let Range { samples, end, .. } = self.range(range)?;
        // For a whole number of seconds, one fit gives the level at that time.
        let ahead_ms = constant(seconds)
            .filter(|ahead| *ahead == f64::from(*ahead as i32))
            .map(|ahead| 1000 * ahead as i64);
        if let (Some(ahead_ms), End::Offset(_)) = (ahead_ms, end) {
            return computed(
                of_samples(samples, &format!("trend {}", End::Offset(-ahead_ms)))?,
                column(VALUE),
            );
        }
        let calls = vec![
            fold(&format!("trend {end}"), &[VALUE, TIME], VALUE),
            fold("deriv", &[VALUE, TIME], "slope"),
        ];
        let lines = samples.aggregate(vec![SERIES.to_owned()], calls)?.filter(column(VALUE).is_not_null())?;
        let (lines, since_end) = match end {
            End::Offset(offset_ms) => (lines, lit(offset_ms as f64 / 1e3)),
            End::At(time) => {
                attach(lines, self.time()?).map(|(lines, now)| (lines, now - lit(time as f64 / 1e3)))?
            }
        };
        let (lines, seconds) = self.operand(lines, seconds)?;
        computed(lines, column(VALUE) + column("slope") * (since_end + seconds))
    }

    /// Hints that a metric whose name is stated may be a gauge.
    fn expect_counter(self, argument: &Expression) {
        let Form::Selector { matchers, .. } = &argument.form else {
            return;
        };
        let name =
            matchers.iter().find(|matcher| matcher.name() == NAME && matcher.operator() == Operator::Equal);
        let is_counter =
            |name: &&str| ["_total", "_sum", "_count", "_bucket"].iter().any(|end| name.ends_with(end));
        if let Some(name) = name.map(Matcher::value).filter(|name| !is_counter(name)) {
            self.context.hints.borrow_mut().push(format!(
                "{INFO}: metric might not be a counter, name does not end in _total/_sum/_count/_bucket: {name:?} ({})",
                self.position(argument)
            ));
        }
    }
}
