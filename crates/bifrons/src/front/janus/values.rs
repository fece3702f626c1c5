//! Terms as the plain values that other languages know.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringArray};
use bifrons_term::spelling::Spelled;
use itertools::Itertools;
use oxrdf::vocab::xsd;

/// A column of spellings as integers if all are, else as floats if all are numbers, else as their text.
pub(crate) fn typed_column(spellings: &ArrayRef) -> ArrayRef {
    let mut are_numbers = true;
    let mut text = |spelling| {
        let (text, is_number) = plain_text(spelling);
        are_numbers &= is_number;
        text
    };
    let texts = spellings.as_string::<i32>().iter().map(|cell| cell.map(&mut text)).collect_vec();
    let cells = || texts.iter().map(Option::as_deref);
    if are_numbers
        && let Ok(integers) = cells().map(|cell| cell.map(str::parse::<i64>).transpose()).try_collect()
    {
        return Arc::<Int64Array>::new(integers);
    }
    if are_numbers
        && let Ok(floats) = cells().map(|cell| cell.map(str::parse::<f64>).transpose()).try_collect()
    {
        return Arc::<Float64Array>::new(floats);
    }
    Arc::new(cells().collect::<StringArray>())
}

/// A term without its brackets, quotes or datatype, and whether it is a number.
pub(crate) fn plain_text(spelling: &str) -> (Cow<'_, str>, bool) {
    let numeric = [xsd::INTEGER, xsd::DECIMAL, xsd::DOUBLE, xsd::FLOAT].map(|datatype| datatype.as_str());
    match Spelled::parse(spelling) {
        Spelled::Iri(iri) => (iri.into(), false),
        Spelled::Literal { lexical, datatype, .. } => (lexical, numeric.contains(&datatype)),
        Spelled::Blank(_) => (spelling.into(), false),
    }
}
