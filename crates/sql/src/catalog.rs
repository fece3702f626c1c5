//! What the names in a query stand for.

use arrow::array::RecordBatch;
use bifrons_diagnostic::QueryError;
use bifrons_engine::{Span, Streams};

use crate::Select;

/// Resolves the names of tables.
pub trait Catalog {
    /// The snapshot over which the query will run.
    fn streams(&self) -> &Streams;

    /// What a name stands for, as the query spells it. An error will point at the name.
    fn table(&self, name: &str) -> Result<Table, QueryError>;

    /// The times to which a query that runs once is limited.
    fn bounds(&self) -> Span {
        Span::ALWAYS
    }
}

/// Something that a query can read.
#[derive(Clone, Debug)]
pub enum Table {
    /// The stream or static table of exactly this name, which the snapshot has.
    Stream(String),
    /// The rows of another query, which becomes a part of this one.
    View(Select),
    /// Rows that are given. A query that reads them cannot run live.
    Rows(RecordBatch),
}
