//! Operators that only one language has.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::columns::schema_of;
use crate::exec::{Batches, Held, Operator, Run, Thin};
use crate::instants::Instants;
use crate::node::Step;
use crate::ordered::in_order;
use crate::reach::Reach;
use crate::relation::{Relation, node};
use crate::scope::Streams;

/// A step that [`Language::operator`](crate::Language::operator) carries out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Custom {
    /// What it does, in words for `explain`.
    pub label: String,
    /// What it does, for its language.
    pub description: String,
    /// All that its rows depend on, if it runs its inputs at other instants or reads the log itself. With fixed
    /// windows alone, its rows are the same at every instant.
    pub reaches: Option<Vec<Reach>>,
}

/// The code of a [`Custom`] step.
pub trait CustomOperator: Debug + Send + Sync {
    /// The rows that hold at the instants of `call`, each with its span in the last two columns.
    fn run(self: Arc<Self>, call: Invocation) -> Result<Batches>;
}

/// One execution of a [`CustomOperator`].
#[derive(Clone)]
pub struct Invocation(Run);

impl Invocation {
    /// The instants at which the rows must be right.
    pub fn instants(&self) -> &Instants {
        &self.0.scope.instants
    }

    /// The snapshot.
    pub fn streams(&self) -> &Streams {
        &self.0.scope.streams
    }

    /// The schema of the rows.
    pub fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    /// An empty reservation against the memory limit.
    pub fn memory(&self) -> MemoryReservation {
        self.0.memory()
    }

    /// Runs an input at any instants. This can be done more than once.
    pub fn input(&self, input: usize, instants: Instants) -> Result<Batches> {
        Ok(in_order(self.0.again(self.0.scope.at(instants))?.inputs(input)?))
    }

    /// The same as one batch without dictionaries, counted against the memory limit.
    pub async fn collect(&self, input: usize, instants: Instants, thin: Option<Thin>) -> Result<Arc<Held>> {
        self.0.again(self.0.scope.at(instants))?.collect_thinned(input, thin).await
    }
}

impl Held {
    /// The rows.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }
}

impl Relation {
    /// The rows that a language's own operator makes of `inputs`, as the columns `fields`.
    pub fn custom(custom: Custom, inputs: Vec<Self>, fields: Vec<FieldRef>) -> Result<Self> {
        node(Step::Custom(custom), inputs, None, schema_of(fields))
    }
}

impl Operator for Arc<dyn CustomOperator> {
    type Shared = ();

    async fn prepare(&self, _: &Run) -> Result<Arc<()>> {
        Ok(Arc::new(()))
    }

    fn stream(self: Arc<Self>, _: Arc<()>, run: Run, _: usize) -> Result<Batches> {
        Arc::clone(&*self).run(Invocation(run))
    }
}
