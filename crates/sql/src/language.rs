//! SQL as a language of the engine.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_engine::summaries::Dialect;
use bifrons_engine::{AggregateFunction, CustomOperator, Error, Language, Result, Source};
use datafusion::common::internal_datafusion_err;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dialect::Columns;
use crate::folds::Function;
use crate::operators::Operator;
use crate::planning::LIBRARY;
use crate::source::Reading;

/// The sources, aggregates, functions and operators of SQL plans.
#[derive(Debug, Default)]
pub struct Sql {
    /// The [given rows](crate::Table::Rows) of a plan, which names them by their index.
    tables: Vec<RecordBatch>,
}

impl Sql {
    /// The language of a plan that has these [given](Language::given) tables.
    pub fn new(tables: Vec<RecordBatch>) -> Self {
        Self { tables }
    }
}

impl Language for Sql {
    fn source(&self, description: &str) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(from_json::<Reading>(description)?))
    }

    fn table(&self, description: &str) -> Result<RecordBatch> {
        self.tables.get(from_json::<usize>(description)?).cloned().ok_or_else(|| unreadable(description))
    }

    fn given(&self) -> &[RecordBatch] {
        &self.tables
    }

    fn aggregate(&self, description: &str) -> Result<Arc<dyn AggregateFunction>> {
        Ok(description.parse::<Function>()?.fold())
    }

    fn scalar(&self, name: &str) -> Result<Arc<ScalarUDF>> {
        LIBRARY.udf(name)
    }

    fn accumulator(&self, name: &str) -> Result<Arc<AggregateUDF>> {
        LIBRARY.udaf(name)
    }

    fn higher_order(&self, name: &str) -> Result<Arc<HigherOrderUDF>> {
        LIBRARY.higher_order_function(name)
    }

    fn operator(&self, description: &str) -> Result<Arc<dyn CustomOperator>> {
        Ok(match from_json(description)? {
            Operator::Over(over) => Arc::new(over),
            Operator::Windows(windows) => Arc::new(windows),
        })
    }

    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(Columns)
    }

    /// Values are themselves, so there is nothing to remember about them.
    fn remembered_bytes(&self) -> usize {
        0
    }

    fn forget(&self) {}
}

/// A description for a plan.
pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("descriptions are plain data")
}

pub(crate) fn from_json<T: DeserializeOwned>(description: &str) -> Result<T> {
    serde_json::from_str(description).map_err(|_| unreadable(description))
}

/// A description in a plan was not written by this version.
pub(crate) fn unreadable(description: &str) -> Error {
    internal_datafusion_err!("a part of a SQL plan is unreadable: {description}")
}
