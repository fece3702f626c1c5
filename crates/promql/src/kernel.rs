//! The functions of a plan that treat each row by itself.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, StringBuilder, UInt32Array};
use arrow::datatypes::{DataType, Float64Type, UInt32Type};
use bifrons_engine::Result;
use bifrons_metrics::Matcher;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

use crate::folds;
use crate::formulas::Formula;
use crate::language::{Shared, json, spelled, unreadable};
use crate::registry::SeriesId;
use crate::relabel::{self, Relabel};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kernel {
    /// Of a fraction, which stands at this position, and a sorted list.
    Quantile(String),
    /// Sets this label of a series to a value.
    LabelValue(String),
    /// The text of a series' labels.
    Spell,
    /// Whether a series satisfies all these. It filters the groups of a summary, and is in no plan.
    #[serde(skip)]
    Picks(Vec<Matcher>),
    #[serde(skip)]
    Formula(String, Formula),
    #[serde(untagged)]
    Labels(Relabel),
}

impl Kernel {
    /// The kernel that a plan calls `name`.
    pub(crate) fn named(name: &str) -> Result<Self> {
        match Formula::named(name) {
            Some(formula) => Ok(Self::Formula(name.to_owned(), formula)),
            None => serde_json::from_str(name).map_err(unreadable),
        }
    }

    pub(crate) fn into_function(self, shared: &Arc<Shared>) -> Arc<ScalarUDF> {
        let name = match &self {
            Self::Formula(name, _) => name.clone(),
            Self::Picks(matchers) => matchers.iter().map(Matcher::to_string).collect(),
            described => json(described),
        };
        let signature = Signature::variadic_any(Volatility::Stable);
        Arc::new(ScalarUDF::new_from_impl(Function {
            name,
            kernel: self,
            shared: Arc::clone(shared),
            signature,
        }))
    }

    fn apply(&self, shared: &Shared, arguments: &[ArrayRef]) -> Result<ArrayRef> {
        let floats = |index: usize| arguments[index].as_primitive::<Float64Type>().values().iter().copied();
        let series = || arguments[0].as_primitive::<UInt32Type>().values();
        Ok(match self {
            Self::Formula(_, Formula::Unary(formula)) => {
                Arc::new(Float64Array::from_iter_values(floats(0).map(formula)))
            }
            Self::Formula(_, Formula::Binary(formula)) => {
                Arc::new(Float64Array::from_iter_values(floats(0).zip(floats(1)).map(|(x, y)| formula(x, y))))
            }
            Self::Quantile(position) => {
                let quantile = |(fraction, sorted): (f64, ArrayRef)| {
                    shared.check_quantile(fraction, position);
                    folds::of_sorted(fraction, sorted.as_primitive::<Float64Type>().values())
                };
                let lists = arguments[1].as_list::<i64>().iter().flatten();
                Arc::new(floats(0).zip(lists).map(quantile).collect::<Float64Array>())
            }
            Self::Labels(relabel) => {
                let mut registry = shared.registry.lock();
                each_run(series(), |&series| relabel.apply(&mut registry, series))?
            }
            Self::LabelValue(name) => {
                let mut registry = shared.registry.lock();
                let mut known = foldhash::HashMap::default();
                let labelled = |(&series, value): (&SeriesId, f64)| {
                    let set = || relabel::set(&mut registry, series, name, &spelled(value));
                    *known.entry((series, value.to_bits())).or_insert_with(set)
                };
                Arc::new(UInt32Array::from_iter_values(series().iter().zip(floats(1)).map(labelled)))
            }
            Self::Picks(matchers) => {
                let registry = shared.registry.lock();
                let is_picked =
                    |&series| matchers.iter().all(|matcher| matcher.admits(registry.labels(series)));
                Arc::new(BooleanArray::from(series().iter().map(is_picked).collect::<Vec<_>>()))
            }
            Self::Spell => {
                let (registry, mut texts) = (shared.registry.lock(), StringBuilder::new());
                for run in series().chunk_by(PartialEq::eq) {
                    texts.append_value_n(registry.labels(run[0]).to_string(), run.len());
                }
                Arc::new(texts.finish())
            }
        })
    }
}

/// Maps rows to series, with one call for all neighbours that are equal.
fn each_run(rows: &[SeriesId], mut map: impl FnMut(&SeriesId) -> Result<SeriesId>) -> Result<ArrayRef> {
    let mut series = Vec::with_capacity(rows.len());
    for run in rows.chunk_by(PartialEq::eq) {
        series.resize(series.len() + run.len(), map(&run[0])?);
    }
    Ok(Arc::new(UInt32Array::from(series)))
}

#[derive(Debug)]
struct Function {
    name: String,
    kernel: Kernel,
    shared: Arc<Shared>,
    signature: Signature,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.kernel {
            Kernel::Formula(..) | Kernel::Quantile(_) => DataType::Float64,
            Kernel::Labels(_) | Kernel::LabelValue(_) => DataType::UInt32,
            Kernel::Spell => DataType::Utf8,
            Kernel::Picks(_) => DataType::Boolean,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.into_iter().map(|argument| argument.into_array(call.number_rows));
        Ok(ColumnarValue::Array(self.kernel.apply(&self.shared, &arguments.collect::<Result<Vec<_>>>()?)?))
    }
}
