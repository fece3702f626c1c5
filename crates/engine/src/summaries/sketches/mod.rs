//! Folds that stand in for exact ones, within a stated error. Each keeps its values as they are while they are few.

mod distinct;
mod heaviest;
mod quantiles;

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, new_null_array};
use arrow::datatypes::DataType;
use bifrons_planner::Sketch;
use datafusion::common::internal_datafusion_err;
use serde::{Deserialize, Serialize};

pub(super) use self::heaviest::Heaviest;
use super::dialect::{Dialect, NotANumber};
use crate::Result;
use crate::language::Language;
use crate::panes::AggregateFunction;

/// Begins the function of a [`Call`](crate::Call) that is a sketch, and none of its language's.
const PREFIX: &str = "$sketch ";

/// The description of such a function.
#[derive(Serialize, Deserialize)]
pub(super) struct Sketched {
    pub(super) sketch: Sketch,
    /// The fraction, unless it counts distinct values.
    pub(super) quantile: Option<(f64, NotANumber)>,
    /// The type of the result.
    pub(super) result: String,
}

impl Sketched {
    pub(super) fn to_function(&self) -> String {
        format!("{PREFIX}{}", serde_json::json!(self))
    }
}

/// Whether a [`Call`](crate::Call) describes a sketch.
pub(crate) fn is_sketch(description: &str) -> bool {
    description.starts_with(PREFIX)
}

/// The aggregate that a [`Call`](crate::Call) describes.
pub(crate) fn function(language: &dyn Language, description: &str) -> Result<Arc<dyn AggregateFunction>> {
    let Some(sketched) = description.strip_prefix(PREFIX) else { return language.aggregate(description) };
    let unfit = || internal_datafusion_err!("there is no sketch {sketched}");
    let Sketched { sketch, quantile, result } = serde_json::from_str(sketched).map_err(|_| unfit())?;
    let values = Values { dialect: language.dialect(), result: result.parse()? };
    Ok(match (sketch, quantile) {
        (Sketch::Hll { precision }, _) => {
            Arc::new(distinct::Distinct::new(precision, values).ok_or_else(unfit)?)
        }
        (_, Some((fraction, nan))) => {
            Arc::new(quantiles::Quantile::new(sketch, fraction, nan, values).ok_or_else(unfit)?)
        }
        _ => return Err(unfit()),
    })
}

/// Converts between a language's values and floats. What cannot be converted is null.
#[derive(Debug)]
struct Values {
    dialect: Arc<dyn Dialect>,
    result: DataType,
}

impl Values {
    fn floats(&self, column: &ArrayRef) -> Float64Array {
        self.dialect.floats(column).unwrap_or_else(|_| Float64Array::new_null(column.len()))
    }

    fn results(&self, floats: Vec<Option<f64>>, are_counts: bool) -> ArrayRef {
        let rows = floats.len();
        self.dialect
            .results(floats.into(), are_counts, &self.result)
            .unwrap_or_else(|_| new_null_array(&self.result, rows))
    }
}

/// Lets serde take a sketch of `datasketches` in its own binary form.
macro_rules! serde_by_bytes {
    ($name:ident, $encode:expr, $decode:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_bytes(&$encode(&self.0))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $decode(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_by_bytes;
