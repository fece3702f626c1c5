//! The functions that take a term apart or put one together. They keep lexical forms as written.

use oxiri::Iri;
use oxrdf::vocab::rdf;
use oxrdf::{BlankNodeRef, LiteralRef, NamedNodeRef};
use spargebra::algebra::Function;

use super::batch::{Batch, Ids, Memo};
use super::library::Call;
use crate::decimal::STEP;
use crate::instant::Civil;
use crate::lexicon::View;
use crate::spelling::{FRESH_LABEL_PREFIX, Spelled};
use crate::term::{digest, tag};
use crate::value::{Text, Value};
use crate::{Number, Term};

/// What `BNODE()` passes for the text of `BNODE(text)`.
pub(super) const NO_LABEL: LiteralRef<'static> = LiteralRef::new_simple_literal("");

fn test(batch: &Batch<'_>, holds: impl Fn(Term) -> bool) -> Ids {
    batch.map(|term| term.is_bound().then(|| Term::boolean(holds(term))))
}

pub(super) fn is_iri(batch: &Batch<'_>) -> Ids {
    test(batch, Term::is_iri)
}

pub(super) fn is_blank(batch: &Batch<'_>) -> Ids {
    test(batch, Term::is_blank)
}

pub(super) fn is_literal(batch: &Batch<'_>) -> Ids {
    test(batch, Term::is_literal)
}

pub(super) fn is_numeric(batch: &Batch<'_>) -> Ids {
    test(batch, |term| match term.tag() {
        tag::OTHER => matches!(Value::of(term, &batch.view), Value::Number(_) | Value::Oversized(_)),
        _ => term.number().is_some(),
    })
}

/// `STR`.
pub(super) fn string(batch: &Batch<'_>) -> Ids {
    batch.distinct(|terms| string_of(terms[0], &batch.view))
}

pub(super) fn string_of(term: Term, view: &View<'_>) -> Option<Term> {
    if term.tag() == tag::STRING {
        return Some(term);
    }
    view.with_parts(term, |parts| match parts {
        Spelled::Iri(iri) => Some(view.intern(LiteralRef::new_simple_literal(iri))),
        Spelled::Literal { lexical, .. } => Some(view.intern(LiteralRef::new_simple_literal(&lexical))),
        Spelled::Blank(_) => None,
    })
}

/// `LANG`.
pub(super) fn language(batch: &Batch<'_>) -> Ids {
    let intern = |language| batch.view.intern(LiteralRef::new_simple_literal(language));
    let (untagged, mut memo) = (intern(""), Memo::default());
    batch.map(|term| match term.tag() {
        tag::TAGGED => memo.get(&[term], || Text::of(term, &batch.view)?.language.map(intern)),
        _ => term.is_literal().then_some(untagged),
    })
}

/// `DATATYPE`.
pub(super) fn datatype(batch: &Batch<'_>) -> Ids {
    let mut memo = Memo::default();
    batch.map(|term| {
        // But for these two tags, the tag settles the datatype.
        let key = if matches!(term.tag(), tag::OTHER | tag::WRITTEN_INTEGER) {
            term
        } else {
            Term::new(term.tag(), 0)
        };
        let read = |parts: Spelled<'_>| match parts {
            Spelled::Literal { datatype, .. } => {
                Some(batch.view.intern(NamedNodeRef::new_unchecked(datatype)))
            }
            _ => None,
        };
        batch.view.knows(term).then(|| memo.get(&[key], || batch.view.with_parts(term, read)))?
    })
}

/// `STRDT`.
pub(super) fn typed_literal(batch: &Batch<'_>) -> Ids {
    batch.distinct(|terms| {
        let Value::Iri(datatype) = Value::of(terms[1], &batch.view) else { return None };
        let (lexical, datatype) =
            (Text::simple(terms[0], &batch.view)?, NamedNodeRef::new_unchecked(datatype));
        (datatype != rdf::LANG_STRING)
            .then(|| batch.view.intern(LiteralRef::new_typed_literal(&lexical, datatype)))
    })
}

/// `IRI`.
pub(super) fn iri(base: Option<&Iri<String>>, batch: &Batch<'_>) -> Ids {
    batch.distinct(|terms| {
        if terms[0].is_iri() {
            return Some(terms[0]);
        }
        let text = Text::simple(terms[0], &batch.view)?;
        Some(match base {
            Some(base) => batch.view.intern(NamedNodeRef::new_unchecked(base.resolve(&text).ok()?.as_str())),
            None => batch.view.intern(NamedNodeRef::new(&text).ok()?),
        })
    })
}

/// `BNODE`, of a text and the terms that identify a solution. The label is their secret hash, so no
/// node in the data has it.
pub(super) fn blank_node(batch: &Batch<'_>) -> Ids {
    batch.each(|terms| {
        let bytes: Vec<_> = terms.iter().flat_map(|term| term.0.to_le_bytes()).collect();
        let label = format!("{FRESH_LABEL_PREFIX}{:030x}", digest(&bytes));
        (terms[0].tag() == tag::STRING).then(|| batch.view.intern(BlankNodeRef::new_unchecked(&label)))
    })
}

/// `YEAR` to `SECONDS`. An inline instant needs no text, and other dates and times go to the library.
#[derive(Debug)]
pub(super) struct DatePart {
    pick: fn(Civil) -> Number,
    general: Call,
}

impl DatePart {
    pub fn new(function: &Function) -> Option<Self> {
        let pick: fn(Civil) -> Number = match function {
            Function::Year => |civil| Number::Integer(civil.year),
            Function::Month => |civil| Number::Integer(civil.month.into()),
            Function::Day => |civil| Number::Integer(civil.day.into()),
            Function::Hours => |civil| Number::Integer(civil.hour.into()),
            Function::Minutes => |civil| Number::Integer(civil.minute.into()),
            Function::Seconds => |civil| Number::Decimal(i128::from(civil.minute_ms) * i128::from(STEP[3])),
            _ => return None,
        };
        Some(Self { pick, general: Call::function(function.clone(), 1) })
    }

    pub fn apply(&self, batch: &Batch<'_>) -> Ids {
        let mut memo = Memo::default();
        batch.map(|term| match term.as_date_time_ms() {
            Some(time_ms) => Term::from_number((self.pick)(Civil::at(time_ms))),
            None => self.general.remembered(&[term], &mut memo, &batch.view),
        })
    }
}
