//! A term as the plain value that JSON, a spreadsheet or a data frame has for it.

use std::borrow::Cow;

use bifrons_term::spelling::Spelled;

/// A literal that is not valid for its datatype is `Text`.
#[derive(Debug, PartialEq)]
pub(super) enum Cell<'a> {
    /// In JSON's syntax for numbers, with every digit kept.
    Number(Cow<'a, str>, Numeric),
    /// `NaN`, `INF` or `-INF`.
    NotFinite(&'static str),
    Boolean(bool),
    /// As written, and not checked.
    DateTime(Cow<'a, str>),
    /// An IRI without brackets, a blank node with its `_:`, or a lexical form.
    Text(Cow<'a, str>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Numeric {
    Integer,
    Decimal,
    Double,
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn of(spelling: &'a str) -> Self {
        match spelling.as_bytes() {
            bytes @ [b'0'..=b'9' | b'-', ..] => {
                let numeric = if bytes.contains(&b'.') { Numeric::Decimal } else { Numeric::Integer };
                Self::Number(spelling.into(), numeric)
            }
            [b'<', .., b'>'] => Self::Text(spelling[1..spelling.len() - 1].into()),
            _ => Self::of_other(spelling),
        }
    }

    fn of_other(spelling: &'a str) -> Self {
        let Spelled::Literal { lexical, datatype, .. } = Spelled::parse(spelling) else {
            return Self::Text(spelling.into());
        };
        let name = datatype.strip_prefix("http://www.w3.org/2001/XMLSchema#").unwrap_or_default();
        let numeric = match (name, &*lexical) {
            ("double" | "float", "NaN") => return Self::NotFinite("NaN"),
            ("double" | "float", "INF" | "+INF") => return Self::NotFinite("INF"),
            ("double" | "float", "-INF") => return Self::NotFinite("-INF"),
            ("double" | "float", _) => Numeric::Double,
            ("decimal", _) => Numeric::Decimal,
            (
                "integer" | "long" | "int" | "short" | "byte" | "unsignedLong" | "unsignedInt"
                | "unsignedShort" | "unsignedByte" | "positiveInteger" | "negativeInteger"
                | "nonPositiveInteger" | "nonNegativeInteger",
                _,
            ) => Numeric::Integer,
            ("boolean", "true" | "1") => return Self::Boolean(true),
            ("boolean", "false" | "0") => return Self::Boolean(false),
            ("dateTime" | "dateTimeStamp", _) => return Self::DateTime(lexical),
            _ => return Self::Text(lexical),
        };
        // A lexical form is owned only if it had escapes, and no number has any.
        match lexical {
            Cow::Borrowed(text) => {
                json_number(text, numeric).map_or(Self::Text(lexical), |text| Self::Number(text, numeric))
            }
            Cow::Owned(_) => Self::Text(lexical),
        }
    }

    #[inline]
    pub fn text(&self) -> &str {
        match self {
            Self::Number(text, _) | Self::DateTime(text) | Self::Text(text) => text,
            Self::NotFinite(text) => text,
            Self::Boolean(true) => "true",
            Self::Boolean(false) => "false",
        }
    }
}

/// Rewrites what XML Schema allows and JSON does not: `+1`, `007`, `.5` and `5.`.
fn json_number(lexical: &str, numeric: Numeric) -> Option<Cow<'_, str>> {
    fn digits(text: &str) -> (&str, &str) {
        text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
    }
    let (whole, rest) = digits(lexical.strip_prefix(['+', '-']).unwrap_or(lexical));
    let point = rest.strip_prefix('.').filter(|_| numeric >= Numeric::Decimal);
    let (fraction, exponent) = point.map_or(("", rest), digits);
    let is_exponent = |text: &str| {
        let power =
            text.strip_prefix(['e', 'E']).map(|power| power.strip_prefix(['+', '-']).unwrap_or(power));
        numeric == Numeric::Double
            && power.is_some_and(|power| !power.is_empty() && digits(power).1.is_empty())
    };
    if (whole.is_empty() && fraction.is_empty()) || !(exponent.is_empty() || is_exponent(exponent)) {
        return None;
    }
    let trimmed = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    if trimmed.len() == whole.len() && !lexical.starts_with('+') && point.is_some() != fraction.is_empty() {
        return Some(lexical.into());
    }
    let sign = if lexical.starts_with('-') { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Some([sign, trimmed, point, fraction, exponent].concat().into())
}
