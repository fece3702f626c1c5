//! Inference: what some records show of each column, and the type that follows from it.
//!
//! Decoding never changes a type. When a record does not fit, its chunk or message is surveyed, the table
//! [widens](super::widen), and decoding starts again.

use arrow::datatypes::DataType;
use hashbrown::HashMap;

use super::DateOrder;
use super::cells::{Origin, boolean};
use super::numbers::{self, EXACT_MAX, Form, Number};
use super::record::COLUMNS_MAX;
use super::times;

/// The marks that may stand before a fraction.
pub(super) const MARKS: [u8; 2] = [b'.', b','];

/// An object with more names than this is a map from its names, and is kept as JSON.
const NESTED_FIELDS_MAX: usize = 512;

/// What the values of a column are, if a certain mark is the decimal one.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    numbers: u64,
    pub has_fraction: bool,
    /// An integer that a double does not hold.
    pub has_large: bool,
    /// An integer beyond 64 bits.
    has_huge: bool,
    /// An identifier such as `007`, `A17` or `1.2.3`.
    has_code: bool,
    /// The numbers that the other mark would not make.
    votes: u64,
    /// A number such as `1.234` in which this mark may as well stand between thousands.
    is_in_doubt: bool,
}

/// What the records show of one column, or of the table as a whole.
#[derive(Default)]
pub(super) struct Evidence {
    /// The type that the format itself states.
    pub stated: Option<DataType>,
    /// The values that are not objects, lists or missing.
    scalars: u64,
    /// A value that is missing beside numbers, and is text by itself.
    has_placeholder: bool,
    /// A number that is not in a string, or has a point. Whole numbers in strings are identifiers by themselves.
    has_quantity: bool,
    tallies: [Tally; 2],
    /// The numbers that could be times since 1970.
    epochs: u64,
    booleans: u64,
    /// The dates, and those of them that have a time of day.
    dates: u64,
    times: u64,
    /// The times of day that have no date.
    times_of_day: u64,
    /// The dates that can have their day first, and those that can have their month first.
    pub orders: [u64; 2],
    pub objects: u64,
    pub fields: Vec<(String, Evidence)>,
    indices: HashMap<String, usize>,
    pub items: Option<Box<Evidence>>,
}

/// The state of one survey.
pub(super) struct Surveyor {
    order: Option<DateOrder>,
    fields: usize,
    spelling: String,
}

impl Surveyor {
    /// `order` is what is known of dates already.
    pub fn new(order: Option<DateOrder>) -> Self {
        Self { order, fields: 0, spelling: String::new() }
    }

    /// The index of a field of `object`. None past the limits, at which the table refuses or ignores it.
    pub fn field(&mut self, object: &mut Evidence, name: &str, is_nested: bool) -> Option<usize> {
        if let Some(&index) = object.indices.get(name) {
            return Some(index);
        }
        if self.fields >= 4 * COLUMNS_MAX || (is_nested && object.fields.len() > NESTED_FIELDS_MAX) {
            return None;
        }
        self.fields += 1;
        object.indices.insert(name.to_owned(), object.fields.len());
        object.fields.push((name.to_owned(), Evidence::default()));
        Some(object.fields.len() - 1)
    }

    /// What a format that has types states of a column.
    pub fn of_type(&mut self, data_type: &DataType) -> Evidence {
        let mut evidence = Evidence::default();
        match data_type {
            DataType::Struct(fields) => {
                evidence.objects = 1;
                for field in fields {
                    if let Some(index) = self.field(&mut evidence, field.name(), false) {
                        evidence.fields[index].1 = self.of_type(field.data_type());
                    }
                }
            }
            DataType::List(item) => evidence.items = Some(Box::new(self.of_type(item.data_type()))),
            small if small.is_integer() && *small != DataType::UInt64 => {
                evidence.stated = Some(DataType::Int64)
            }
            other => evidence.stated = Some(other.clone()),
        }
        evidence
    }

    pub fn observe(&mut self, column: &mut Evidence, cell: &[u8], origin: Origin) {
        let cell = str::from_utf8(cell).map_or("\u{FFFD}", str::trim);
        if numbers::is_missing(cell) {
            column.has_placeholder |=
                origin != Origin::Cell || !(cell.is_empty() || numbers::is_null_word(cell));
            return;
        }
        column.scalars += 1;
        if self.observe_number(column, cell, origin) {
            column.has_quantity |= origin != Origin::String || cell.contains('.');
        } else if origin != Origin::String && boolean(cell, false).is_some() {
            column.booleans += 1;
        } else {
            self.observe_date(column, cell.as_bytes());
        }
    }

    fn observe_number(&mut self, column: &mut Evidence, cell: &str, origin: Origin) -> bool {
        let mut forms = [None; 2];
        for ((mark, form), tally) in MARKS.into_iter().zip(&mut forms).zip(&mut column.tallies) {
            let is_allowed = origin == Origin::Cell || (mark == b'.' && !cell.contains(','));
            *form = is_allowed.then(|| numbers::spell(cell, mark, &mut self.spelling)).flatten();
            match form.take_if(|form| *form == Form::Code).or(*form) {
                None => tally.has_code |= is_code(cell),
                Some(Form::Code) => tally.has_code = true,
                Some(Form::Fraction) => tally.has_fraction = true,
                Some(Form::Whole) => match self.spelling.parse::<i64>() {
                    Ok(whole) => tally.has_large |= whole.unsigned_abs() > EXACT_MAX as u64,
                    Err(_) => tally.has_huge = true,
                },
            }
            tally.numbers += u64::from(form.is_some());
        }
        let [point, comma] = &mut column.tallies;
        match forms {
            [None, None] => return false,
            _ if origin != Origin::Cell => {}
            [Some(_), None] => point.votes += 1,
            // Points alone may as well be those of an IP address.
            [None, Some(_)] => comma.votes += u64::from(cell.contains(',')),
            [Some(_), Some(_)] => {
                point.is_in_doubt |= cell.contains('.');
                comma.is_in_doubt |= cell.contains(',');
            }
        }
        if let Some((Number::Integer(whole), _)) = numbers::plain(cell.as_bytes(), 0, None) {
            column.epochs += u64::from(times::plausible_unit(whole).is_some());
        } else if let Ok(value) = cell.parse::<f64>() {
            column.epochs += u64::from(times::plausible_unit(value as i64).is_some());
        }
        true
    }

    fn observe_date(&self, column: &mut Evidence, cell: &[u8]) {
        let moment = times::parse(cell, None).or_else(|| {
            let moments =
                [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| times::parse(cell, Some(order)));
            let moment = moments[0].or(moments[1])?;
            if times::has_short_year(cell) {
                // Without a time of day it may be a version, and it never shows an order.
                return Some(moment).filter(|moment| self.order.is_some() || moment.of_day_ms.is_some());
            }
            column
                .orders
                .iter_mut()
                .zip(moments)
                .for_each(|(count, moment)| *count += u64::from(moment.is_some()));
            Some(moment)
        });
        column.times_of_day += u64::from(moment.is_none() && times::Moment::on(0, cell).is_some());
        column.dates += u64::from(moment.is_some());
        column.times += u64::from(moment.is_some_and(|moment| moment.of_day_ms.is_some()));
    }
}

/// Whether text that is no number is made like an identifier. `7.5kg` is a measurement.
fn is_code(cell: &str) -> bool {
    let has_unit = cell.contains('.') && cell.trim_end_matches(char::is_alphabetic).parse::<f64>().is_ok();
    !has_unit
        && cell.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:+".contains(&byte))
        && cell.bytes().any(|byte| byte.is_ascii_digit())
        && cell.ends_with(|last: char| last.is_ascii_alphanumeric())
}

/// What a column is to be.
pub(super) enum Verdict {
    Scalar(DataType),
    List,
    Struct,
}

impl Evidence {
    pub fn field(&self, name: &str) -> Option<&Self> {
        Some(&self.fields[*self.indices.get(name)?].1)
    }

    pub fn tally(&self, decimal_mark: Option<u8>) -> &Tally {
        &self.tallies[usize::from(decimal_mark == Some(b','))]
    }

    /// The decimal mark that this column's own numbers show, if it is a column of numbers.
    pub fn decimal_mark(&self) -> Option<u8> {
        let [point, comma] = &self.tallies;
        let mark = (point.votes + comma.votes > 0).then_some(MARKS[usize::from(comma.votes > point.votes)]);
        mark.filter(|_| self.is_numeric(mark))
    }

    /// Whether `mark` stands in a number where it could be either the decimal one or one between thousands.
    pub fn doubts(&self, mark: u8) -> bool {
        self.tally(Some(mark)).is_in_doubt
    }

    /// Numbers with a few words among them are numbers, and the words are refused. As text, they would be
    /// compared by their spelling.
    fn is_numeric(&self, decimal_mark: Option<u8>) -> bool {
        let tally = self.tally(decimal_mark);
        let is_identifier = tally.has_code || (tally.has_huge && !tally.has_fraction);
        self.has_quantity && !is_identifier && self.booleans == 0 && 2 * tally.numbers > self.scalars
    }

    /// Whether most values are times, so that the others are mistakes if this is the time column.
    pub fn has_times(&self) -> bool {
        self.times > 0 && self.has_dates()
    }

    pub fn has_dates(&self) -> bool {
        2 * self.dates > self.scalars
    }

    pub fn has_times_of_day(&self) -> bool {
        2 * self.times_of_day > self.scalars
    }

    pub fn has_epochs(&self) -> bool {
        2 * self.epochs > self.scalars
    }

    pub fn verdict(&self, decimal_mark: Option<u8>) -> Verdict {
        let shapes = [self.scalars > 0, self.objects > 0, self.items.is_some()];
        Verdict::Scalar(match shapes {
            [false, false, true] => return Verdict::List,
            [false, true, false] if self.fields.is_empty() => DataType::Null,
            [false, true, false] if self.fields.len() <= NESTED_FIELDS_MAX => return Verdict::Struct,
            [false, false, false] if !self.has_placeholder => self.stated.clone().unwrap_or(DataType::Null),
            [true, false, false] => match self.scalars {
                all if all == self.booleans => DataType::Boolean,
                all if all == self.dates && self.times > 0 => crate::time::data_type(),
                all if all == self.dates => DataType::Date32,
                _ if !self.is_numeric(decimal_mark) => DataType::Utf8,
                _ if self.tally(decimal_mark).has_fraction => DataType::Float64,
                _ => DataType::Int64,
            },
            _ => DataType::Utf8,
        })
    }
}
