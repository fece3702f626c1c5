//! What the planner must know of PromQL. The number of a series means nothing to another query, so summaries hold
//! its labels.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, UInt32Array};
use arrow::datatypes::{FieldRef, UInt32Type};
use bifrons_engine::summaries::{Dialect, Meaning, NotANumber, Opened, Ranking};
use bifrons_engine::{Result, Scan, column};
use bifrons_metrics::Labels;
use datafusion::logical_expr::Expr;

use crate::VALUE;
use crate::kernel::Kernel;
use crate::language::{Promql, json, unreadable};
use crate::operators::{Action, Step};
use crate::relabel::Relabel;
use crate::vector::SERIES;

impl Dialect for Promql {
    fn meaning(&self, function: &str) -> Meaning {
        let fraction =
            function.strip_prefix("quantile ").map(|fraction| fraction.parse().unwrap_or(f64::NAN));
        match (function, fraction) {
            (_, Some(fraction)) if (0.0..=1.0).contains(&fraction) => {
                Meaning::Quantile(fraction, NotANumber::First)
            }
            ("sorted", _) | (_, Some(_)) => Meaning::Opaque,
            ("count", _) => Meaning::Count,
            ("sum", _) => Meaning::Sum,
            _ => Meaning::Accumulator,
        }
    }

    fn ranking(&self, description: &str, parameter: Option<&str>) -> Option<(Ranking, Expr)> {
        let Action::Top { is_descending: true, grouping } =
            serde_json::from_str::<Step>(description).ok()?.action
        else {
            return None;
        };
        let ranking =
            Ranking { count: parameter?.parse().ok()?, groups: Vec::new(), weight: VALUE.to_owned() };
        Some((
            ranking,
            Kernel::Labels(Relabel::Group(grouping)).into_function(&self.shared).call(vec![column(SERIES)]),
        ))
    }

    fn open(&self, scan: &Scan, fields: &[FieldRef], may_widen: bool) -> Result<Opened> {
        let selector = self.selector(&scan.source)?;
        let widened = (self.is_widened && may_widen).then(|| selector.widened()).flatten();
        let Some((metric, picks)) = widened else { return Ok(Opened::unchanged(scan.clone(), fields)) };
        Ok(Opened {
            predicates: vec![Kernel::Picks(picks).into_function(&self.shared).call(vec![column(SERIES)])],
            ..Opened::unchanged(Scan { source: metric.to_string(), ..scan.clone() }, fields)
        })
    }

    fn has_plain_values(&self) -> bool {
        false
    }

    fn export(&self, series: &ArrayRef) -> Option<ArrayRef> {
        let registry = self.shared.registry.lock();
        let text = |&series| {
            json(
                &registry
                    .labels(series)
                    .iter()
                    .map(|label| (label.name(), label.value()))
                    .collect::<Vec<_>>(),
            )
        };
        Some(Arc::new(StringArray::from_iter_values(
            series.as_primitive_opt::<UInt32Type>()?.values().iter().map(text),
        )))
    }

    fn import(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        let mut registry = self.shared.registry.lock();
        let series = |text: Option<&str>| {
            let text = text.unwrap_or_default();
            if let Some(&series) = registry.imported.get(text) {
                return Ok(series);
            }
            let pairs: Vec<(String, String)> = serde_json::from_str(text).map_err(unreadable)?;
            let series =
                registry.add(&pairs.iter().map(|(name, value)| (&**name, &**value)).collect::<Labels>());
            registry.imported.insert(text.into(), series);
            Ok(series)
        };
        Ok(Arc::new(UInt32Array::from(
            texts.as_string::<i32>().iter().map(series).collect::<Result<Vec<_>>>()?,
        )))
    }
}
