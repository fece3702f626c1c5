//! The sources, tables and functions of one query, which share its lexicon.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use bifrons_engine::summaries::Dialect;
use bifrons_engine::{AggregateFunction, Error, Language, Result, Source};
use bifrons_term::spelling::Spelled;
use bifrons_term::{Lexicon, TERM_TYPE, column};
use datafusion::logical_expr::ScalarUDF;
use serde::{Deserialize, Serialize};

use crate::aggregates::Aggregate;
use crate::dialect::Terms;
use crate::function::Function;
use crate::source::{Pattern, QuadSource};

/// SPARQL as an engine [`Language`]. Each plan needs its own.
#[derive(Debug, Default)]
pub struct Sparql {
    pub(crate) lexicon: Arc<Lexicon>,
}

/// A table that is written out in the query, as rows of spellings.
#[derive(Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) width: usize,
    pub(crate) rows: Vec<Vec<Option<String>>>,
}

impl Language for Sparql {
    fn source(&self, description: &str) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(QuadSource::new(Pattern::parse(description)?, Arc::clone(&self.lexicon))))
    }

    fn table(&self, description: &str) -> Result<RecordBatch> {
        let table: Table = serde_json::from_str(description).map_err(unreadable)?;
        let id = |cell: &Option<String>| {
            cell.as_ref()
                .map_or(0, |spelling| self.lexicon.pin(Spelled::parse(spelling).to_term().as_ref()).0)
        };
        let columns = (0..table.width)
            .map(|index| column::from_terms(table.rows.iter().map(|row| id(&row[index])).collect()));
        let fields: Vec<_> =
            (0..table.width).map(|index| Field::new(index.to_string(), TERM_TYPE, true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(table.rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns.collect(), &options)?)
    }

    fn aggregate(&self, description: &str) -> Result<Arc<dyn AggregateFunction>> {
        Ok(Aggregate::parse(description)?.function(Arc::clone(&self.lexicon)))
    }

    fn scalar(&self, name: &str) -> Result<Arc<ScalarUDF>> {
        Ok(Function::parse(name, &self.lexicon)?.into_udf())
    }

    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(Terms(Arc::clone(&self.lexicon)))
    }

    fn remembered_bytes(&self) -> usize {
        self.lexicon.bytes()
    }

    fn forget(&self) {
        self.lexicon.clear();
    }
}

/// A description in a plan was not written by this version.
pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Internal(format!("a part of a SPARQL plan is unreadable: {cause}"))
}

/// A description for a plan.
pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("descriptions are plain data")
}
