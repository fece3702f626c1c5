//! The total order of `ORDER BY`, `MIN` and `MAX`.
//!
//! Unbound comes first, then blank nodes, IRIs, numbers, booleans, date-times, dates, times,
//! durations, strings and other literals. Within a class the order agrees with `<` wherever that is
//! true. NaN is the last number, a time without a zone is taken as UTC, and a month has its mean
//! length. Of numbers that are the same double, the floating-point ones come first. What is still
//! tied goes by spelling.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::lexicon::View;
use crate::value::{Text, Value};
use crate::{Number, Term, decimal};

const MONTH_MEAN_SECONDS: i128 = 2_629_746;

/// A term's place but for ties. Its fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    class: u8,
    place: Place<'a>,
}

/// The place within a class. All terms of a class use the same variant.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
    Tied,
    /// The nearest double, as bits that sort, and then the exact value.
    Number(u64, i128),
    Count(i128),
    Text(Cow<'a, str>),
}

impl<'a> Rank<'a> {
    fn of(value: Value<'a>) -> Self {
        // `oxsdatatypes` starts the bytes of a date or a time with its seconds on the UTC time line.
        let seconds = |[seconds @ .., _, _]: [u8; 18]| Place::Count(i128::from_be_bytes(seconds));
        let (class, place) = match value {
            Value::Unbound => (0, Place::Tied),
            Value::Blank(label) => (1, Place::Text(label.into())),
            Value::Iri(iri) => (2, Place::Text(iri.into())),
            Value::Number(number @ (Number::Float(_) | Number::Double(_))) => {
                (3, Place::number(number.to_f64(), None))
            }
            Value::Number(number) => (3, Place::number(number.to_f64(), number.to_decimal())),
            Value::Oversized(nearest) => (3, Place::number(nearest, (nearest > 0.0).then_some(i128::MAX))),
            Value::Boolean(value) => (4, Place::Count(value.into())),
            Value::DateTime(value) => (5, seconds(value.to_be_bytes())),
            Value::Date(value) => (6, seconds(value.to_be_bytes())),
            Value::Time(value) => (7, seconds(value.to_be_bytes())),
            Value::Duration(value) => {
                let months = i128::from(value.years()) * 12 + i128::from(value.months());
                let hours = i128::from(value.days()) * 24 + i128::from(value.hours());
                let whole = months * MONTH_MEAN_SECONDS + (hours * 60 + i128::from(value.minutes())) * 60;
                let rest = i128::from_be_bytes(value.seconds().to_be_bytes());
                (8, Place::Count(whole.saturating_mul(decimal::ONE).saturating_add(rest)))
            }
            Value::Text(text) => (9, Place::Text(text.content)),
            Value::Malformed | Value::Opaque => (10, Place::Tied),
        };
        Self { class, place }
    }
}

impl Place<'_> {
    fn number(nearest: f64, exact: Option<i128>) -> Self {
        // Adding zero turns -0 into 0.
        let bits = (nearest + 0.0).to_bits();
        let sortable = match nearest {
            _ if nearest.is_nan() => u64::MAX,
            ..0.0 => !bits,
            _ => bits | 1 << 63,
        };
        Self::Number(sortable, exact.unwrap_or(i128::MIN))
    }
}

/// The order of two terms, where their ids alone settle it.
#[inline]
pub(crate) fn by_id(left: Term, right: Term) -> Option<Ordering> {
    if left == right {
        return Some(Ordering::Equal);
    }
    let ordering = match (left.number(), right.number()) {
        (Some(left), Some(right)) => left.partial_cmp(&right)?,
        _ => left.compare_times(right)?,
    };
    ordering.is_ne().then_some(ordering)
}

pub(crate) fn compare(left: Term, right: Term, view: &View<'_>) -> Ordering {
    let rank = |term| Rank::of(Value::of(term, view));
    let spelling = |term| {
        let mut out = String::new();
        view.spell(term, &mut out);
        out
    };
    rank(left).cmp(&rank(right)).then_with(|| spelling(left).cmp(&spelling(right)))
}

/// A term that stands for the kind of `term`. If any term of a kind is greater than some value, the last in this
/// order is, and if any is less, the first is. A term that has no such kind stands for itself.
pub(crate) fn kind(term: Term, view: &View<'_>) -> Term {
    Term::integer(match Value::of(term, view) {
        Value::Number(number) if number.to_f64().is_nan() => return term,
        // Each type is promoted in its own way.
        Value::Number(Number::Integer(_)) => 0,
        Value::Number(Number::Decimal(_)) => 1,
        Value::Number(Number::Float(_)) => 2,
        Value::Number(Number::Double(_)) => 3,
        Value::DateTime(time) => 4 + i64::from(time.timezone_offset().is_some()),
        Value::Date(date) => 6 + i64::from(date.timezone_offset().is_some()),
        Value::Text(Text { language: None, .. }) => 8,
        _ => return term,
    })
}

/// Appends bytes that sort as `term` does. `scratch` only saves an allocation.
pub(crate) fn write_key(term: Term, view: &View<'_>, scratch: &mut String, key: &mut Vec<u8>) {
    let sortable = |count: i128| (count ^ i128::MIN).to_be_bytes();
    let Rank { class, place } = Rank::of(Value::of(term, view));
    key.push(class);
    match place {
        Place::Tied => {}
        Place::Number(nearest, exact) => {
            key.extend(nearest.to_be_bytes());
            key.extend(sortable(exact));
        }
        Place::Count(count) => key.extend(sortable(count)),
        Place::Text(text) => {
            // UTF-8 has no byte 255, so adding one frees zero to end the text.
            key.extend(text.bytes().map(|byte| byte + 1));
            key.push(0);
        }
    }
    // Nothing ties with a blank node or an IRI.
    if term.is_literal() {
        scratch.clear();
        view.spell(term, scratch);
        key.extend_from_slice(scratch.as_bytes());
    }
}
