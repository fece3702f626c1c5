//! `TUMBLE`, `HOP` and `SESSION`: each row holds at the ends of its windows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bifrons_engine::{Custom, Depth, Grid, Relation, Result, Rewindow, Sliding, column};
use bifrons_formats::time;
use datafusion::common::plan_err;
use datafusion::logical_expr::{Expr, cast, lit};

use super::lowered::{Clock, Lowered, Pace, Value};
use super::retime::each_event;
use super::time::{FAR_MS, Tie, Time};
use crate::calendar::{Hop, Length};
use crate::language::json;
use crate::operators::Operator;
use crate::operators::over::{Call, Over, SortKey};
use crate::operators::windows::Windows;
use crate::planning::Shape;

/// The windows that can hold one row, where it has to be copied for each.
const COPIES_MAX: i64 = 100_000;

impl Lowered {
    pub(super) fn windows(mut self, shape: &Shape, value: &Expr, keys: &[Expr]) -> Result<Self> {
        let time = self.time(value).filter(|time| time.is_bounded());
        if time.is_none() {
            self.whole("a window is over another column than the time of its stream")?;
        }
        (self.key, self.order) = (None, Vec::new());
        self.slow_down(if self.clock.is_some_and(|clock| clock.pace > Pace::Early) {
            Pace::Watermark
        } else {
            Pace::Prompt
        });
        let edges = match (shape, time) {
            (
                &Shape::Hop(Hop {
                    step: Length::Ms(step_ms),
                    size: Length::Ms(size_ms),
                    origin_ms,
                    zone: None,
                }),
                Some(time),
            ) => {
                let window =
                    Sliding { grid: Grid::new(step_ms, origin_ms), offset_ms: size_ms, range_ms: size_ms };
                self.rewindow(Some(value), time, window)?;
                [Value::instant(-size_ms), Value::instant(0)]
            }
            (Shape::Hop(hop), _) => self.copies(hop, value, time)?,
            (&Shape::Session { gap_ms }, _) => self.sessions(gap_ms, value, time, keys)?,
        };
        self.values.extend(edges);
        self.prune().map(|()| self)
    }

    fn copies(&mut self, hop: &Hop, value: &Expr, time: Option<Time>) -> Result<[Value; 2]> {
        if hop.size.longest_ms() / hop.step.longest_ms() > COPIES_MAX {
            return plan_err!("the size of this window can be at most {COPIES_MAX} times its step");
        }
        self.store_times(|_| true)?;
        self.make_single()?;
        let (column, longest_ms) = (self.column_as(value, &time::data_type())?, hop.longest_ms());
        self.lowering.calendar_step_ms.set(Some(hop.longest_step_ms()));
        let window = Sliding { grid: hop.grid(), offset_ms: longest_ms, range_ms: longest_ms };
        let timing = self.clock.zip(time).map(|(clock, time)| Rewindow {
            grid: clock.grid,
            time: column.clone(),
            lead_ms: time.lead_ms,
            window,
        });
        let reaches = timing.as_ref().map(|timing| {
            self.relation
                .reaches()
                .into_iter()
                .map(|reach| reach.sliding(|inner| timing.around(inner)))
                .collect()
        });
        let names = ["start", "end"].map(|hint| self.lowering.name(hint));
        let added = names.iter().map(|name| Arc::new(Field::new(name, time::data_type(), false)));
        let fields = self.relation.fields().iter().cloned().chain(added).collect();
        let description = json(&Operator::Windows(Windows { time: column, hop: hop.clone(), timing }));
        let custom = Custom { label: "Repeat for each window of the calendar".into(), description, reaches };
        self.apply(|relation| Relation::custom(custom, vec![relation], fields))?;

        for value in &mut self.values {
            let (own, time) = (value.time.map(Time::loosened), time.unwrap_or(Time::exact(0)));
            value.time = own.map(|own| own.plus(-longest_ms - time.lead_ms.1, -1 - time.lead_ms.0));
        }
        self.clock = self.clock.map(|clock| Clock { grid: hop.grid(), ..clock });
        let [start, end] = names;
        let times =
            time.map(|_| (Time { lead_ms: (-longest_ms, -1), tie: Tie::Names }, Time::exact(0))).unzip();
        Ok([Value::stored(start, times.0), Value::stored(end, times.1)])
    }

    fn sessions(
        &mut self,
        gap_ms: i64,
        value: &Expr,
        time: Option<Time>,
        keys: &[Expr],
    ) -> Result<[Value; 2]> {
        time.map_or(Ok(()), |time| self.rewindow(Some(value), time, each_event()))?;
        self.store_times(|_| true)?;
        let (keys, own) = (self.columns(keys)?, self.column_as(value, &time::data_type())?);
        self.apply(|relation| relation.filter(column(&own).is_not_null()))?;
        if time.is_some() {
            self.apply(|relation| relation.recall(keys.clone(), Depth::Gap(gap_ms)))?;
        }
        let order = vec![SortKey { column: own, descending: false, nulls_first: false }];
        let calls = [false, true].map(|is_end| Call::Session { gap_ms, is_end }).into();
        let mut names = self.run_over(
            Over { keys, order, calls, ..Over::default() },
            &format!("Sessions with a gap of {gap_ms} ms"),
        )?;
        let (end, start) = (names.remove(1), names.remove(0));
        if time.is_some() {
            let end_ms = cast(column(&end), DataType::Int64);
            self.apply(|relation| relation.respan(end_ms.clone(), end_ms + lit(1_i64)))?;
            // A session that is still open ends after the instants, and so is left out.
            self.tick()?;
            self.slow_down(Pace::Watermark);
        }
        self.values.iter_mut().for_each(|value| value.time = None);
        let times =
            time.map(|_| (Time { lead_ms: (-FAR_MS, -gap_ms), tie: Tie::Names }, Time::exact(0))).unzip();
        Ok([Value::stored(start, times.0), Value::stored(end, times.1)])
    }
}
