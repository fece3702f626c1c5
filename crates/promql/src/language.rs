//! The sources, aggregates, functions and operators of one query, and what they share.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt32Array};
use bifrons_engine::summaries::Dialect;
use bifrons_engine::{AggregateFunction, CustomOperator, Error, Language, Result, RunSource, Source};
use datafusion::logical_expr::ScalarUDF;
use parking_lot::Mutex;
use serde::Serialize;

use crate::kernel::Kernel;
use crate::operators::Description;
use crate::registry::{Registry, UNLABELLED};
use crate::source::Selector;
use crate::vector::SERIES;
use crate::{VALUE, folds};

/// PromQL as an engine [`Language`]. Each plan needs its own.
#[derive(Clone, Debug, Default)]
pub struct Promql {
    pub(crate) shared: Arc<Shared>,
    /// By description, so that no regular expression is compiled twice.
    pub(crate) selectors: Arc<Mutex<foldhash::HashMap<String, Arc<Selector>>>>,
    /// Whether its summaries hold all series of a metric, whichever of them a selector picks.
    pub(crate) is_widened: bool,
}

impl Promql {
    /// The selector that a scan describes.
    pub(crate) fn selector(&self, description: &str) -> Result<Arc<Selector>> {
        let known = self.selectors.lock().get(description).cloned();
        known.map_or_else(|| Selector::parse(description, &self.shared).map(Arc::new), Ok)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub(crate) registry: Mutex<Registry>,
    /// Warnings and infos, in Prometheus's words.
    pub(crate) notes: Mutex<BTreeSet<String>>,
}

/// How a note begins that tells of a likely mistake, and one that does not.
pub(crate) const WARNING: &str = "PromQL warning";
pub(crate) const INFO: &str = "PromQL info";

impl Shared {
    /// Notes something about the part of the query at `position`, which is a line and a column.
    pub(crate) fn note(&self, kind: &str, message: &str, position: &str) {
        const NOTES_MAX: usize = 20;
        let mut notes = self.notes.lock();
        if notes.len() < NOTES_MAX {
            notes.insert(format!("{kind}: {message} ({position})"));
        }
    }

    /// Warns of a number that is no fraction.
    pub(crate) fn check_quantile(&self, fraction: f64, position: &str) {
        if !(0.0..=1.0).contains(&fraction) {
            self.note(
                WARNING,
                &format!("quantile value should be between 0 and 1, got {}", spelled(fraction)),
                position,
            );
        }
    }
}

/// A number as Prometheus writes it into a label or a message.
pub(crate) fn spelled(number: f64) -> String {
    if number.is_infinite() { format!("{number:+}").replace('i', "I") } else { number.to_string() }
}

impl Language for Promql {
    fn source(&self, description: &str) -> Result<Arc<dyn Source>> {
        Err(unreadable(format!("{description} is read in runs")))
    }

    fn runs(&self, description: &str) -> Result<Option<Arc<dyn RunSource>>> {
        Ok(Some(self.selector(description)?))
    }

    fn table(&self, description: &str) -> Result<RecordBatch> {
        let series: ArrayRef = Arc::new(UInt32Array::from(vec![UNLABELLED]));
        let value = Arc::new(Float64Array::from(vec![description.parse::<f64>().map_err(unreadable)?]));
        Ok(RecordBatch::try_from_iter([(SERIES, series), (VALUE, value)])?)
    }

    fn aggregate(&self, description: &str) -> Result<Arc<dyn AggregateFunction>> {
        folds::named(description).ok_or_else(|| unreadable(description))
    }

    fn scalar(&self, name: &str) -> Result<Arc<ScalarUDF>> {
        Ok(Kernel::named(name)?.into_function(&self.shared))
    }

    fn operator(&self, description: &str) -> Result<Arc<dyn CustomOperator>> {
        Ok(serde_json::from_str::<Description>(description).map_err(unreadable)?.into_operator(&self.shared))
    }

    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(self.clone())
    }

    fn widened(&self) -> Option<(Arc<dyn Language>, String)> {
        let selectors = self.selectors.lock();
        let picks = selectors.values().filter_map(|selector| selector.widened()).flat_map(|(_, picks)| picks);
        let labels: BTreeSet<_> = picks.map(|matcher| matcher.name().to_owned()).collect();
        let widened = || Arc::new(Self { is_widened: true, ..self.clone() }) as _;
        (!labels.is_empty()).then(|| (widened(), Vec::from_iter(labels).join(", ")))
    }

    fn warnings(&self) -> Vec<String> {
        self.shared.notes.lock().iter().filter(|note| note.starts_with(WARNING)).cloned().collect()
    }

    fn remembered_bytes(&self) -> usize {
        self.shared.registry.lock().bytes()
    }

    fn forget(&self) {
        *self.shared.registry.lock() = Registry::default();
    }
}

/// A description in a plan was not written by this version.
pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Internal(format!("a part of a PromQL plan is unreadable: {cause}"))
}

/// A description for a plan.
pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("descriptions are plain data")
}
