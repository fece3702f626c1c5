//! RDF events as rows: each term as plain text, and the object also as a number.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use bifrons_engine::{PartReader, Result, flatten};
use bifrons_formats::quads::{self, GRAPH, OBJECT, PREDICATE, SUBJECT, TIME};
use bifrons_term::spelling::Spelled;

/// The object, if it is a number.
const VALUE: &str = "value";
/// The IRI of the object's datatype, if it is a literal.
const DATATYPE: &str = "datatype";
const LANGUAGE: &str = "language";

pub(super) fn fields() -> Vec<FieldRef> {
    let text = |name| Field::new_dictionary(name, DataType::Int32, DataType::Utf8, true);
    let time = quads::schema().field_with_name(TIME).cloned();
    let (terms, value) = ([SUBJECT, PREDICATE, OBJECT].map(text), Field::new(VALUE, DataType::Float64, true));
    time.into_iter()
        .chain(terms)
        .chain([value])
        .chain([GRAPH, DATATYPE, LANGUAGE].map(text))
        .map(Arc::new)
        .collect()
}

/// The cluster of the events that have this text in this column, if they are in one.
pub(crate) fn cluster(column: &str, text: &str) -> Option<String> {
    (column == PREDICATE).then(|| format!("<{text}>"))
}

/// A whole column. Each distinct term is taken apart once.
pub(super) fn column(part: &PartReader, name: &str) -> Result<ArrayRef> {
    part.derived(name, "table", || {
        let stored =
            part.column_in_passing(if [VALUE, DATATYPE, LANGUAGE].contains(&name) { OBJECT } else { name })?;
        let stored = stored.as_any_dictionary();
        let spellings = stored.values().as_string::<i32>();
        let spellings = (0..spellings.len()).map(|entry| spellings.value(entry));
        if name == VALUE {
            return flatten(&stored.with_values(Arc::new(spellings.map(number).collect::<Float64Array>())));
        }
        Ok(stored
            .with_values(Arc::new(spellings.map(|spelling| text(spelling, name)).collect::<StringArray>())))
    })
}

fn text<'a>(spelling: &'a str, column: &str) -> Option<Cow<'a, str>> {
    match (Spelled::parse(spelling), column) {
        (Spelled::Literal { datatype, .. }, DATATYPE) => Some(datatype.into()),
        (Spelled::Literal { language, .. }, LANGUAGE) => language.map(Cow::from),
        (Spelled::Literal { lexical, .. }, _) => Some(lexical),
        (_, DATATYPE | LANGUAGE) => None,
        (Spelled::Iri(iri), _) => Some(iri.into()),
        (Spelled::Blank(_), _) => Some(spelling.into()),
    }
}

fn number(spelling: &str) -> Option<f64> {
    const NUMERIC: [&str; 8] = ["integer", "decimal", "double", "float", "int", "long", "short", "byte"];
    let Spelled::Literal { lexical, datatype, .. } = Spelled::parse(spelling) else { return None };
    let datatype = datatype.strip_prefix("http://www.w3.org/2001/XMLSchema#")?.to_ascii_lowercase();
    NUMERIC.iter().any(|ending| datatype.ends_with(ending)).then(|| lexical.trim().parse().ok())?
}
