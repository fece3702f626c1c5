//! What a query language gives the engine.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_diagnostic::QueryError;
use datafusion::common::internal_err;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF};

use crate::custom::CustomOperator;
use crate::panes::AggregateFunction;
use crate::part::Source;
use crate::runs::RunSource;
use crate::summaries::{Dialect, Plain};
use crate::{Error, Result};

/// Turns the descriptions in a plan into code.
///
/// A plan names its sources and functions by texts that only their language understands. That keeps it plain
/// data, which can be printed, compared and sent to another process.
pub trait Language: Debug + Send + Sync {
    /// The reader that a [`Scan`](crate::Scan) describes.
    fn source(&self, description: &str) -> Result<Arc<dyn Source>>;

    /// The reader that takes the place of [`source`](Self::source), if the scan's events come in runs.
    fn runs(&self, _description: &str) -> Result<Option<Arc<dyn RunSource>>> {
        Ok(None)
    }

    /// The rows of a table that is written out in the query.
    fn table(&self, description: &str) -> Result<RecordBatch>;

    /// The tables whose rows no description holds. They travel with the plan.
    fn given(&self) -> &[RecordBatch] {
        &[]
    }

    /// The aggregate that a [`Call`](crate::Call) describes.
    fn aggregate(&self, description: &str) -> Result<Arc<dyn AggregateFunction>>;

    /// The scalar function of this name.
    fn scalar(&self, name: &str) -> Result<Arc<ScalarUDF>>;

    /// The aggregate function of this name, for one of [DataFusion's operators](crate::Relation::through).
    fn accumulator(&self, name: &str) -> Result<Arc<AggregateUDF>> {
        internal_err!("the language has no accumulator {name}")
    }

    /// The function of this name that takes a lambda.
    fn higher_order(&self, name: &str) -> Result<Arc<HigherOrderUDF>> {
        internal_err!("the language has no higher-order function {name}")
    }

    /// The operator that a [`Custom`](crate::Custom) step describes.
    fn operator(&self, description: &str) -> Result<Arc<dyn CustomOperator>> {
        internal_err!("the language has no operator {description}")
    }

    /// What the planner must know of the language.
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(Plain)
    }

    /// The same language with a [dialect](Dialect::open) that widens scans, if that is a choice: where an index finds
    /// the events of a label's value, a summary for all its values may or may not be worth its upkeep. Also names the
    /// labels.
    fn widened(&self) -> Option<(Arc<dyn Language>, String)> {
        None
    }

    /// The likely mistakes that planning and evaluation have come upon so far.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The size of what the language has remembered about the values in flight.
    fn remembered_bytes(&self) -> usize;

    /// Drops it. The engine calls this only when no row and no cache holds such a value.
    fn forget(&self);
}

/// Why a query has no plan.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// Its author must change it.
    #[error(transparent)]
    Query(#[from] Box<QueryError>),
    /// The engine refused the plan, which is a fault in Bifrons.
    #[error(transparent)]
    Engine(#[from] Error),
}

impl From<QueryError> for CompileError {
    fn from(error: QueryError) -> Self {
        Self::Query(Box::new(error))
    }
}
