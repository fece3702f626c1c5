//! What a column makes of a written value. CSV, JSON, metadata and Parquet's conversions all come through here.
//!
//! A value is stored only if that loses nothing that was written, or if the user has declared the type.

use arrow::array::{Array, StringArray};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type};

use super::DateOrder;
use super::column::{Column, Kind};
use super::fault::{Outcome, misfit, too_large};
use super::numbers::{self, EXACT_MAX, Form, Number};
use super::times::{self, Calendar};
use crate::text::excerpt;

/// Where a value was written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// In CSV, where numbers follow the habits of a country.
    Cell,
    /// As a string, in a format that has types.
    String,
    /// As a number or a boolean, in such a format.
    Bare,
}

/// What the columns of a table share while they decode.
#[derive(Clone)]
pub(super) struct Context {
    pub calendar: Calendar,

    /// How many more cells the batch may have. Nulls take memory but no input, so they need a bound.
    pub cells_left: usize,
    spelling: String,
}

impl Context {
    pub fn new(calendar: Calendar, cells_left: usize) -> Self {
        Self { calendar, cells_left, spelling: String::new() }
    }

    #[inline]
    pub fn spend(&mut self, cells: usize) -> Outcome {
        let Some(left) = self.cells_left.checked_sub(cells) else {
            return too_large(
                "nearly all cells of this table are empty, and the limit is 32 cells for each byte: declare the \
                 columns that are wanted",
            );
        };
        self.cells_left = left;
        Ok(())
    }
}

impl Column {
    /// What to push for a number or time at `at` that is written in the usual way, and where it ends. The caller
    /// checks that the value ends there too.
    #[inline(always)]
    pub fn read_plain(
        &self,
        text: &[u8],
        at: usize,
        decimal_mark: Option<u8>,
        context: &mut Context,
    ) -> Option<(i64, usize)> {
        match self.kind {
            Kind::Integer(_) => {
                let (integer, end) = numbers::plain_integer(text, at)?;
                Some((self.value_of(Number::Integer(integer), context)?, end))
            }
            Kind::Time if let Some((time_ms, length)) = context.calendar.of_same_minute(text.get(at..)?) => {
                Some((time_ms, at + length))
            }
            Kind::Float | Kind::Time => {
                let (number, end) = numbers::plain(text, at, decimal_mark)?;
                Some((self.value_of(number, context)?, end))
            }
            _ => None,
        }
    }

    /// What to push for a number, unless that takes more thought.
    #[inline(always)]
    pub fn value_of(&self, number: Number, context: &Context) -> Option<i64> {
        match (&self.kind, number) {
            (Kind::Integer(range), Number::Integer(value)) => {
                (*range.start() <= value && value <= *range.end()).then_some(value)
            }
            (Kind::Float, Number::Float(value)) => Some(value.to_bits() as i64),
            (Kind::Float, Number::Integer(value)) => {
                (value.abs() <= EXACT_MAX).then(|| (value as f64).to_bits() as i64)
            }
            (Kind::Time, _) => context.calendar.of_number(number),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn push_written(
        &mut self,
        row: usize,
        cell: &[u8],
        origin: Origin,
        context: &mut Context,
    ) -> Outcome {
        match self.kind {
            _ if cell.is_empty() && origin == Origin::Cell => Ok(()),
            Kind::Dictionary(_) | Kind::Text(_) | Kind::Other(_, DataType::Binary) => {
                self.push_bytes(row, cell)
            }
            Kind::Time if let Some(time_ms) = context.calendar.of_text(cell) => self.push(row, time_ms),
            _ => self.push_unusual(row, cell, origin, context),
        }
    }

    fn push_unusual(&mut self, row: usize, cell: &[u8], origin: Origin, context: &mut Context) -> Outcome {
        let Ok(cell) = str::from_utf8(cell).map(str::trim) else { return self.refuse(cell, origin, context) };
        let is_missing = match self.kind {
            Kind::Unknown => origin == Origin::Cell && (cell.is_empty() || numbers::is_null_word(cell)),
            _ => numbers::is_missing(cell),
        };
        if is_missing {
            return Ok(());
        }
        let value = match &self.kind {
            Kind::Boolean => boolean(cell, self.declared.is_some()).map(i64::from),
            Kind::Date => (context.calendar.moment(cell.as_bytes()))
                .filter(|moment| moment.of_day_ms.is_none_or(|of_day_ms| of_day_ms == 0))
                .map(|moment| moment.day),
            Kind::Integer(_) | Kind::Float | Kind::Time => self.number(cell, origin, context),
            Kind::Other(_, data_type)
                if self.spell(cell, origin, &mut context.spelling).is_some()
                    && fits(&context.spelling, data_type) =>
            {
                return self.push_bytes(row, context.spelling.as_bytes());
            }
            _ => None,
        };
        match value {
            Some(value) => self.push(row, value),
            None => self.refuse(cell.as_bytes(), origin, context),
        }
    }

    fn spell(&self, cell: &str, origin: Origin, spelling: &mut String) -> Option<Form> {
        let decimal_mark = match origin {
            Origin::Cell => self.decimal_mark.or((!cell.contains(['.', ','])).then_some(b'.')),
            Origin::String | Origin::Bare => (!cell.contains(',')).then_some(b'.'),
        };
        numbers::spell(cell, decimal_mark?, spelling)
            .filter(|&form| form != Form::Code || self.declared.is_some())
    }

    fn number(&self, cell: &str, origin: Origin, context: &mut Context) -> Option<i64> {
        let Some(form) = self.spell(cell, origin, &mut context.spelling) else {
            return context.calendar.of_text(cell.as_bytes()).filter(|_| matches!(self.kind, Kind::Time));
        };
        let spelling = &context.spelling;
        match self.kind {
            // Where the column can widen, `12.0` says that fractions may follow.
            Kind::Integer(_) if form == Form::Fraction && self.declared.is_none() => None,
            Kind::Float => {
                let value: f64 = spelling.parse().ok()?;
                let keeps_digits = || value.abs() < EXACT_MAX as f64 || value.to_string() == *spelling;
                (form != Form::Whole || self.declared.is_some() || keeps_digits())
                    .then_some(value.to_bits() as i64)
            }
            _ => {
                let number = numbers::integer(spelling).map(Number::Integer);
                self.value_of(number.or_else(|| spelling.parse().ok().map(Number::Float))?, context)
            }
        }
    }

    /// Says why this column cannot hold a value, and what to do about it.
    #[cold]
    pub fn refuse<T>(&self, cell: &[u8], origin: Origin, context: &Context) -> Outcome<T> {
        let (path, shown) = (&self.path, excerpt(cell));
        let text = String::from_utf8_lossy(cell);
        let form = |decimal_mark| numbers::spell(&text, decimal_mark, &mut String::new());
        let is_date = |order| times::parse(cell, Some(order)).is_some();
        let as_text = match self.declared {
            Some(_) => "mend it, or declare another type".to_owned(),
            None => format!("mend it, or keep the column as text with the option text={path}"),
        };
        let holds = match &self.kind {
            Kind::Time | Kind::Date
                if context.calendar.order.is_none()
                    && (is_date(DateOrder::DayFirst) || is_date(DateOrder::MonthFirst)) =>
            {
                return misfit(format!(
                    "{path} is \"{shown}\", and nothing shows the order of day, month and year: set the date \
                     order to dmy or mdy"
                ));
            }
            Kind::Time if form(b'.').or(form(b',')).is_some() && context.calendar.unit.is_none() => {
                return misfit(format!(
                    "{path} is {shown}, which no unit makes a time between 2001 and 2100: set the time unit to \
                     s, ms, us or ns, or if it stands for a date, write it like 2014-08-01"
                ));
            }
            Kind::Time => {
                return misfit(format!(
                    "{path} is \"{shown}\", which is not a time: write it like 2014-08-01T07:50:00Z or as a \
                     number since 1970, within the years 1 to 9999"
                ));
            }
            Kind::Integer(_) | Kind::Float | Kind::Other(..)
                if origin == Origin::Cell
                    && self.decimal_mark.is_none()
                    && form(b'.').and(form(b',')).is_some()
                    && text.contains(['.', ',']) =>
            {
                return misfit(format!(
                    "{path} is {shown}, and nothing shows whether that has thousands or a fraction: set the \
                     option decimal to . or ,"
                ));
            }
            Kind::Integer(_) | Kind::Float | Kind::Other(..) if let Some(declared) = &self.declared => {
                format!("is of the type {declared}")
            }
            Kind::Integer(_) if self.is_large() => "holds integers too large to mix with fractions".into(),
            Kind::Float if form(b'.') == Some(Form::Whole) => "holds fractions, with 15 exact digits".into(),
            Kind::Integer(_) | Kind::Float => "holds numbers".into(),
            Kind::Boolean => "holds true or false".into(),
            Kind::Date => "holds dates".into(),
            Kind::List(_) => "holds lists".into(),
            Kind::Struct(_) => "holds objects".into(),
            _ => format!("is of the type {}", self.data_type()),
        };
        misfit(format!("{path} {holds}, but here it is \"{shown}\": {as_text}"))
    }
}

/// Only a column that is declared as boolean knows more words than `true` and `false`.
pub(super) fn boolean(cell: &str, is_declared: bool) -> Option<bool> {
    let known = if is_declared { 5 } else { 1 };
    let is_among = |words: [&str; 5]| words[..known].iter().any(|word| word.eq_ignore_ascii_case(cell));
    is_among(["true", "t", "yes", "y", "1"])
        .then_some(true)
        .or_else(|| is_among(["false", "f", "no", "n", "0"]).then_some(false))
}

/// Whether Arrow can cast a number's spelling to a type.
fn fits(spelling: &str, data_type: &DataType) -> bool {
    let has_room = |precision, scale| {
        !spelling.contains(['e', 'E'])
            && spelling.len() < 38
            && parse_decimal::<Decimal128Type>(spelling, precision, scale).is_ok()
    };
    match *data_type {
        // With a digit to spare, rounding cannot overflow.
        DataType::Decimal128(precision @ 1.., scale @ 0..) if has_room(precision - 1, scale) => true,
        DataType::UInt64 => spelling.parse::<u64>().is_ok(),
        _ => cast(&StringArray::from(vec![spelling]), data_type).is_ok_and(|array| array.is_valid(0)),
    }
}
