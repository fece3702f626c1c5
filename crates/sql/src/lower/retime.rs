//! Giving rows other instants, or none.

use std::cell::Cell;

use bifrons_engine::{Grid, Result, Rewindow, Scan, Sliding, Span, Window};
use bifrons_formats::time;
use datafusion::logical_expr::Expr;

use super::lowered::{Clock, Lowered, Pace};
use super::time::{Tie, Time};
use crate::language::{from_json, json};
use crate::source::Reading;

/// Holds, at each millisecond, the events of `[T - before, T + after]`.
pub(super) fn around(before_ms: i64, after_ms: i64) -> Sliding {
    Sliding { grid: Grid::new(1, 0), offset_ms: 0, range_ms: 1 }.widened(before_ms, after_ms)
}

/// Holds each event at its own time.
pub(super) fn each_event() -> Sliding {
    around(0, 0)
}

impl Lowered {
    /// Has each row hold while `window` holds its instant.
    pub(super) fn hold(&mut self, window: Sliding) -> Result<()> {
        self.rewindow(None, Time::exact(0), window)
    }

    /// Has each row hold while `window` holds a bounded time of it, or else its instant.
    pub(super) fn rewindow(&mut self, value: Option<&Expr>, time: Time, window: Sliding) -> Result<()> {
        let Some(clock) = self.clock else { return Ok(()) };
        let is_event = clock.grid == each_event().grid && clock.is_single;
        let on_instant = time.offset_ms().map(|lead_ms| window.widened(lead_ms, -lead_ms));
        if is_event && on_instant == Some(each_event()) {
            return Ok(());
        }
        self.store_times(|_| true)?;
        let rescan = |scan: &Scan| {
            let window =
                Window::Sliding(on_instant.filter(|_| scan.window == Window::Sliding(each_event()))?);
            Some(Scan { window, ..scan.clone() })
        };
        let own = value.and_then(Expr::try_as_col).and_then(|own| self.value(own)?.name.clone());
        if let Some(relation) = self.relation.rescan(&rescan) {
            self.relation = relation;
        } else {
            let (column, time, window) = match value.filter(|_| on_instant.is_none()) {
                Some(value) => (self.column_as(value, &time::data_type())?, time, window),
                None => (self.instant()?, Time::exact(0), on_instant.unwrap_or(window)),
            };
            self.make_single()?;
            let rewindow = Rewindow { grid: clock.grid, time: column, lead_ms: time.lead_ms, window };
            self.apply(|relation| relation.rewindow(rewindow))?;
        }
        // The time is so far from the new instant, and the old instant so far from the time.
        let (least_ms, most_ms) = (-window.offset_ms, window.range_ms - 1 - window.offset_ms);
        for value in &mut self.values {
            value.time = match value.time {
                _ if own.is_some() && value.name == own && on_instant.is_none() => {
                    Some(Time::exact(0).plus(least_ms, most_ms))
                }
                Some(other) => {
                    let other = if matches!(other.tie, Tie::Exact) { other } else { other.loosened() };
                    Some(other.plus(least_ms - time.lead_ms.1, most_ms - time.lead_ms.0))
                }
                None => None,
            };
        }
        let is_single = window.range_ms <= window.grid.step_ms();
        self.clock = Some(Clock { grid: window.grid, is_single, pace: clock.pace });
        self.key = None;
        self.prune()
    }

    /// The same rows, `later_ms` later.
    pub(super) fn shift(&mut self, later_ms: i64) -> Result<()> {
        self.apply(|relation| relation.shift(later_ms))?;
        self.clock.iter_mut().for_each(|clock| clock.grid = clock.grid.shifted(later_ms));
        self.values
            .iter_mut()
            .for_each(|value| value.time = value.time.map(|time| time.plus(-later_ms, -later_ms)));
        Ok(())
    }

    /// Makes the rows that are equal in `keys` share an instant, if one of those is a time that can.
    pub(super) fn align(&mut self, keys: &[Expr]) -> Result<Option<Vec<Option<Time>>>> {
        let mut times: Vec<_> = keys.iter().map(|key| self.time(key)).collect();
        if times.iter().flatten().any(|time| time.names_instant()) {
            return Ok(Some(times));
        }
        let floor = |(index, time): (usize, &Option<Time>)| match time.as_ref()?.tie {
            Tie::Floor(grid) => Some((grid, index)),
            _ => None,
        };
        let Some((grid, index)) = times.iter().enumerate().filter_map(floor).min() else { return Ok(None) };
        self.hold(Sliding { grid, offset_ms: grid.step_ms(), range_ms: grid.step_ms() })?;
        self.slow_down(Pace::Prompt);
        times = keys.iter().map(|key| self.time(key)).collect();
        times[index] = Some(Time::exact(-grid.step_ms()));
        Ok(Some(times))
    }

    /// Makes the rows of all instants one constant relation. `reason` says what needs them.
    pub(super) fn whole(&mut self, reason: &str) -> Result<()> {
        let Some(clock) = self.clock else { return Ok(()) };
        self.store_times(|_| true)?;
        let (bounds, has_end) = (self.lowering.bounds, Cell::new(true));
        let rescan = |scan: &Scan| {
            let mut reading = from_json::<Reading>(&scan.source)
                .ok()
                .filter(|_| scan.window == Window::Sliding(each_event()))?;
            let times = reading.times.take().unwrap_or(Span::ALWAYS).intersect(bounds);
            has_end.update(|others| others && times.until < i64::MAX);
            Some(Scan { window: Window::Fixed(times), source: json(&reading), ..scan.clone() })
        };
        if let Some(relation) = self.relation.rescan(&rescan) {
            self.relation = relation;
        } else {
            has_end.set(false);
            self.make_single()?;
            self.apply(|relation| relation.whole(clock.grid, bounds))?;
        }
        if !has_end.get() {
            self.lowering.refuse(format!("{reason}, so each result would need all of history"));
        }
        self.values.iter_mut().for_each(|value| value.time = None);
        (self.clock, self.key) = (None, None);
        Ok(())
    }
}
