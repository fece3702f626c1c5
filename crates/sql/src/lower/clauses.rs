//! What can follow a `GROUP BY` over windows: `EMIT WHEN`, `EMIT EMPTY`, and comparisons with earlier periods.

use arrow::datatypes::DataType;
use bifrons_engine::{Result, Season, Statistic, column};
use datafusion::common::plan_err;
use datafusion::logical_expr::{Expr, lit, when};

use super::lowered::{Clock, Lowered, Pace, Value};
use super::time::Time;

impl Lowered {
    /// The instants and the keys of groups over windows, which `what` needs.
    fn groups(&self, what: &str) -> Result<(Clock, Vec<String>)> {
        match self.clock.zip(self.key.clone()) {
            Some(groups) => Ok(groups),
            None => plan_err!(
                "{what} needs a GROUP BY that has window_end of a TUMBLE or HOP among its keys, and all those keys"
            ),
        }
    }

    /// The same without the keys that only name the instant.
    fn lasting_groups(&self, what: &str) -> Result<(Clock, Vec<String>)> {
        let (clock, mut keys) = self.groups(what)?;
        let edges = self.values.iter().filter(|value| value.time.is_some_and(Time::names_instant));
        keys.retain(|key| edges.clone().all(|edge| edge.name.as_ref() != Some(key)));
        Ok((clock, keys))
    }

    pub(super) fn emit_when(mut self, condition: &Expr) -> Result<Self> {
        let (clock, _) = self.groups("EMIT WHEN")?;
        // Groups of rows that wait for the watermark have nothing to say before it.
        if clock.pace == Pace::Grouped {
            let is_complete = self.column_as(condition, &DataType::Boolean)?;
            self.apply(|relation| relation.early(&is_complete))?;
            self.clock.iter_mut().for_each(|clock| clock.pace = Pace::Early);
        }
        self.prune().map(|()| self)
    }

    pub(super) fn emit_empty(mut self, counts: &[Expr], duration_ms: i64) -> Result<Self> {
        let (clock, keys) = self.lasting_groups("EMIT EMPTY")?;
        let is_uneven = |value: &Value| value.name.is_some() && value.time.is_some_and(Time::names_instant);
        if self.values.iter().any(is_uneven) {
            return plan_err!("EMIT EMPTY needs a TUMBLE or HOP of a fixed length, without a time zone");
        }
        let step_ms = clock.grid.step_ms();
        self.apply(|relation| relation.linger(keys, (duration_ms + step_ms - 1) / step_ms * step_ms))?;
        self.clock = Some(Clock { is_single: false, ..clock });
        for count in counts.iter().filter_map(Expr::try_as_col) {
            let index = self.schema.index_of_column(count)?;
            let name = self.values[index].name.clone().unwrap_or_default();
            let or_zero = when(column(&name).is_null(), lit(0_i64)).otherwise(column(&name))?;
            self.values[index].name = self.add(vec![(name, or_zero)])?.pop();
        }
        self.prune().map(|()| self)
    }

    pub(super) fn seasonal(
        mut self,
        value: &Expr,
        (period_ms, periods): (i64, usize),
        zone: Option<String>,
        statistics: &[Statistic],
    ) -> Result<Self> {
        let (clock, keys) = self.lasting_groups("usual or unusual")?;
        let outputs: Vec<_> =
            statistics.iter().map(|&statistic| (self.lowering.name("season"), statistic)).collect();
        let value = self.column_as(value, &DataType::Float64)?;
        self.values.extend(outputs.iter().map(|(name, _)| Value::stored(name.clone(), None)));
        let season = Season { keys, value, period_ms, periods, zone, outputs };
        if let Some(fault) = season.fault(clock.grid.step_ms()) {
            return plan_err!("{fault}");
        }
        self.apply(|relation| relation.seasonal(season))?;
        self.clock = Some(Clock { is_single: true, ..clock });
        self.prune().map(|()| self)
    }
}
