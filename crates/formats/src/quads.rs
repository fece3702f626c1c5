//! The schema of a batch of RDF events, which every reader produces.
//!
//! Term columns are dictionaries of spellings. Within one batch, each value of a dictionary is distinct and
//! is used by some row. Static graphs have the same schema, with time 0.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::time;

/// The event time.
pub const TIME: &str = "time";
/// The subject's spelling.
pub const SUBJECT: &str = "subject";
/// The predicate's spelling.
pub const PREDICATE: &str = "predicate";
/// The object's spelling.
pub const OBJECT: &str = "object";
/// The graph name's spelling; null in the default graph.
pub const GRAPH: &str = "graph";
/// The `digits` of the object's [`Packed`](bifrons_term::Packed) value; null if it has none.
pub const DIGITS: &str = "digits";
/// The `form` of the object's [`Packed`](bifrons_term::Packed) value; null if it has none.
pub const FORM: &str = "form";

/// The columns above, in that order.
pub fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let terms = |name, nullable| Field::new_dictionary(name, DataType::Int32, DataType::Utf8, nullable);
        Arc::new(Schema::new(vec![
            Field::new(TIME, time::data_type(), false),
            terms(SUBJECT, false),
            terms(PREDICATE, false),
            terms(OBJECT, false),
            terms(GRAPH, true),
            Field::new(DIGITS, DataType::Int64, true),
            Field::new(FORM, DataType::UInt8, true),
        ]))
    });
    Arc::clone(&SCHEMA)
}
