//! Casts, which are calls of a datatype's IRI. A cast converts a value, so its result is canonical.

use oxrdf::NamedNode;
use spargebra::algebra::Function;

use super::accessor::string_of;
use super::batch::{Batch, Ids, Memo};
use super::library::Call;
use crate::datatype::{Numeric, XSD};
use crate::lexicon::View;
use crate::value::{Text, Value};
use crate::{Number, Term};

/// The datatypes that have a cast, by their names in XML Schema.
pub(super) const TARGETS: [&str; 12] = [
    "string",
    "boolean",
    "integer",
    "decimal",
    "float",
    "double",
    "dateTime",
    "date",
    "time",
    "duration",
    "dayTimeDuration",
    "yearMonthDuration",
];

pub(super) const PARAMETERS: &[&str] = &["value"];

#[derive(Debug)]
pub(super) enum Cast {
    String,
    Number(Numeric),
    Library(Call),
}

impl Cast {
    pub fn named(iri: &NamedNode) -> Option<Self> {
        Some(match iri.as_str().strip_prefix(XSD).filter(|name| TARGETS.contains(name))? {
            "string" => Self::String,
            name => Numeric::named(name).map_or_else(
                || Self::Library(Call::function(Function::Custom(iri.clone()), 1)),
                Self::Number,
            ),
        })
    }

    pub fn apply(&self, batch: &Batch<'_>) -> Ids {
        let view = &batch.view;
        match self {
            Self::String => batch.distinct(|terms| to_string(terms[0], view)),
            Self::Library(call) => call.apply(batch),
            Self::Number(target) => {
                let mut memo = Memo::default();
                let cast = |number| Some(view.of_number(convert(number, *target)?));
                batch.map(|term| match term.number() {
                    Some(number) => cast(number),
                    None => memo.get(&[term], || cast(read_number(term, *target, view)?)),
                })
            }
        }
    }
}

/// A number or a boolean gives its value, as XPath has it, and any other term its `STR`.
fn to_string(term: Term, view: &View<'_>) -> Option<Term> {
    let canonical = match Value::of(term, view) {
        Value::Boolean(value) => Some(Term::boolean(value)),
        Value::Number(number) => Term::from_number(number),
        _ => None,
    };
    string_of(canonical.unwrap_or(term), view)
}

/// The number in a term whose id does not carry one.
fn read_number(term: Term, target: Numeric, view: &View<'_>) -> Option<Number> {
    match Value::of(term, view) {
        Value::Number(number) => Some(number),
        Value::Oversized(nearest) => Some(Number::Double(nearest)),
        Value::Boolean(value) => Some(Number::Integer(value.into())),
        Value::Text(Text { content, language: None }) => {
            target.parse(content.trim_matches([' ', '\t', '\n', '\r']))
        }
        _ => None,
    }
}

#[inline]
fn convert(number: Number, target: Numeric) -> Option<Number> {
    Some(match target {
        Numeric::Integer { .. } => Number::Integer(number.to_integer()?),
        Numeric::Decimal => Number::Decimal(number.to_decimal()?),
        Numeric::Float => Number::Float(number.to_f32()),
        Numeric::Double => Number::Double(number.to_f64()),
    })
}
