//! The instant and range queries of PromQL, whose results are series and not rows.

use bifrons_engine::Instants;
use bifrons_promql::{Answer, Compiled, Series, Value};
use itertools::{EitherOrBoth, Itertools};

use super::finished::{Stage, Timeline};
use super::run::Admitted;
use crate::error::{Error, Result};

impl Admitted {
    /// The answer of the query whose plan was admitted.
    pub async fn answer(mut self, query: &Compiled) -> Result<Answer> {
        let mut whole = None::<Answer>;
        for stage in self.stages::<Answer>().await? {
            let part = match stage {
                Stage::Known(answer) => answer,
                Stage::Unknown(instants) => {
                    query
                        .answer_by(self.plan.clone(), instants, self.streams.clone(), self.options.clone())
                        .await?
                }
            };
            match &mut whole {
                Some(whole) => whole.append(part)?,
                None => whole = Some(part),
            }
        }
        let whole = whole.ok_or_else(|| Error::Internal("a query had no instant".into()))?;
        let is_kept = self.kept_bytes_max().is_some_and(|bytes_max| whole.bytes() <= bytes_max);
        self.finish(is_kept.then(|| whole.clone()))?;
        Ok(whole)
    }
}

fn series(answer: &Answer) -> &[Series] {
    if let Value::Matrix(series) = &answer.value { series } else { &[] }
}

/// The answer of a range query.
impl Timeline for Answer {
    fn within(&self, instants: &Instants) -> Result<Self> {
        let own = |Series { labels, times, values }: &Series| {
            let points =
                times.iter().zip(values).filter(|&(&time, _)| instants.at_or_after(time) == Some(time));
            let (times, values): (Vec<_>, _) = points.map(|(&time, &value)| (time, value)).unzip();
            (!times.is_empty()).then(|| Series { labels: labels.clone(), times, values })
        };
        let value = Value::Matrix(series(self).iter().filter_map(own).collect());
        Ok(Self { value, warnings: self.warnings.clone(), infos: self.infos.clone() })
    }

    fn append(&mut self, later: Self) -> Result<()> {
        if let (Value::Matrix(own), Value::Matrix(later)) = (&mut self.value, later.value) {
            let both = std::mem::take(own)
                .into_iter()
                .merge_join_by(later, |one, other| one.labels.cmp(&other.labels));
            let joined = |mut earlier: Series, later: Series| {
                earlier.times.extend(later.times);
                earlier.values.extend(later.values);
                earlier
            };
            *own = both.map(|both: EitherOrBoth<Series>| both.reduce(joined)).collect();
        }
        for (own, later) in [(&mut self.warnings, later.warnings), (&mut self.infos, later.infos)] {
            *own = own.drain(..).chain(later).unique().collect();
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        series(self).iter().map(|series| size_of::<Series>() + 2 * size_of_val(&series.times[..])).sum()
    }
}
