//! What a term means, as far as comparing and ordering it goes.

use std::borrow::Cow;

use oxsdatatypes::{Boolean, Date, DateTime, DayTimeDuration, Decimal, Duration, Time, YearMonthDuration};

use crate::datatype::{Numeric, XSD};
use crate::lexicon::View;
use crate::spelling::{Spelled, unescape};
use crate::term::tag;
use crate::{Number, Term, instant};

/// A string and its language tag.
#[derive(Clone)]
pub(crate) struct Text<'a> {
    pub content: Cow<'a, str>,
    pub language: Option<&'a str>,
}

impl<'a> Text<'a> {
    /// The text of a string, with or without a language tag.
    #[inline(always)]
    pub fn of(term: Term, view: &'a View<'_>) -> Option<Self> {
        let (escaped, language) = match term.tag() {
            tag::STRING => (view.spelling(term)?.strip_suffix('"')?, None),
            tag::TAGGED => {
                view.spelling(term)?.rsplit_once('"').map(|(text, suffix)| (text, suffix.get(1..)))?
            }
            _ => return None,
        };
        Some(Self { content: unescape(escaped.strip_prefix('"')?), language })
    }

    /// The content of a string without a language tag.
    pub fn simple(term: Term, view: &'a View<'_>) -> Option<Cow<'a, str>> {
        Self::of(term, view).filter(|text| text.language.is_none()).map(|text| text.content)
    }
}

#[derive(Clone)]
pub(crate) enum Value<'a> {
    /// No term, or one that the lexicon was never told.
    Unbound,
    Blank(&'a str),
    Iri(&'a str),
    Number(Number),
    /// A valid integer or decimal that is too large for a [`Number`], as the nearest double.
    Oversized(f64),
    Boolean(bool),
    DateTime(DateTime),
    Date(Date),
    Time(Time),
    Duration(Duration),
    Text(Text<'a>),
    /// A number or a boolean with an invalid lexical form.
    Malformed,
    /// Any other literal whose value is not known.
    Opaque,
}

impl<'a> Value<'a> {
    pub fn of(term: Term, view: &'a View<'_>) -> Self {
        if let Some(text) = Text::of(term, view) {
            return Self::Text(text);
        }
        let carried = (term.number().map(Self::Number))
            .or_else(|| term.as_boolean().map(Self::Boolean))
            .or_else(|| term.as_date_time_ms().map(|time_ms| Self::DateTime(instant::to_date_time(time_ms))))
            .or_else(|| {
                let seconds = Decimal::new(term.as_duration_ms()?.into(), 3).ok()?;
                Some(Self::Duration(DayTimeDuration::new(seconds).into()))
            });
        carried.unwrap_or_else(|| match view.spelling(term).map(Spelled::parse) {
            None => Self::Unbound,
            Some(Spelled::Iri(iri)) => Self::Iri(iri),
            Some(Spelled::Blank(label)) => Self::Blank(label),
            Some(Spelled::Literal { lexical, datatype, .. }) => datatype
                .strip_prefix(XSD)
                .and_then(|name| Self::of_xsd(name, &lexical))
                .unwrap_or(Self::Opaque),
        })
    }

    fn of_xsd(name: &str, lexical: &str) -> Option<Self> {
        Some(match name {
            "boolean" => {
                lexical.parse::<Boolean>().map_or(Self::Malformed, |value| Self::Boolean(value.into()))
            }
            "dateTime" | "dateTimeStamp" => Self::DateTime(lexical.parse().ok()?),
            "date" => Self::Date(lexical.parse().ok()?),
            "time" => Self::Time(lexical.parse().ok()?),
            "duration" => Self::Duration(lexical.parse().ok()?),
            "dayTimeDuration" => Self::Duration(lexical.parse::<DayTimeDuration>().ok()?.into()),
            "yearMonthDuration" => Self::Duration(lexical.parse::<YearMonthDuration>().ok()?.into()),
            _ => {
                let datatype = Numeric::named(name)?;
                let oversized = || datatype.approximate(lexical).map_or(Self::Malformed, Self::Oversized);
                datatype.parse(lexical).map_or_else(oversized, Self::Number)
            }
        })
    }
}
