//! The values of an Arrow array of any type, as JSON and as plain text.
//!
//! A time is RFC 3339 in UTC, and a number has the fewest digits that read back as the same number. What JSON
//! has no type for, such as a date or an interval, is a string.

use std::fmt::Write;

use arrow::array::{Array, AsArray, StringArray, StringBuilder, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Fields, Float32Type, Float64Type, Int32Type, Int64Type,
    TimeUnit, UInt64Type,
};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::json::{key, write_string};
use crate::time::TimeWriter;

pub(crate) struct Values {
    nulls: Option<NullBuffer>,
    kind: Kind,
}

enum Kind {
    Null,
    Boolean(BooleanBuffer),
    Signed(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    /// Small enough for 64 bits, with its scale.
    Fixed(ScalarBuffer<i64>, u8),
    Decimal(StringArray),
    Time(ScalarBuffer<i64>, TimeUnit, TimeWriter),
    Text(StringArray),
    TextView(StringViewArray),
    Dictionary(ScalarBuffer<i32>, Box<Values>),
    List(OffsetBuffer<i32>, Box<Values>),
    Map(OffsetBuffer<i32>, Box<[Values; 2]>),
    Struct(Members),
}

/// The plain text of a value.
pub(crate) enum Plain<'a> {
    Null,
    /// A number, a time or a boolean, which has been appended and needs no quotes anywhere.
    Written,
    Text(&'a str),
    /// A list, a map or a struct, whose JSON has been appended.
    Nested,
}

impl Values {
    pub fn new(array: &dyn Array) -> Result<Self, ArrowError> {
        let kind = match array.data_type() {
            DataType::Null => Kind::Null,
            DataType::Boolean => Kind::Boolean(array.as_boolean().values().clone()),
            DataType::UInt64 => Kind::Unsigned(numbers::<UInt64Type>(array)?),
            integer if integer.is_integer() => Kind::Signed(numbers::<Int64Type>(array)?),
            DataType::Float16 | DataType::Float32 => Kind::Float(numbers::<Float32Type>(array)?),
            DataType::Float64 => Kind::Double(numbers::<Float64Type>(array)?),
            &DataType::Decimal128(_, scale @ 0..=18)
                if let Ok(units) =
                    array.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(i64::try_from) =>
            {
                Kind::Fixed(units.values().clone(), scale.cast_unsigned())
            }
            decimal if decimal.is_numeric() => Kind::Decimal(displayed(array)?),
            DataType::Timestamp(unit, _) => {
                Kind::Time(numbers::<Int64Type>(array)?, *unit, TimeWriter::default())
            }
            DataType::Utf8 => Kind::Text(array.as_string().clone()),
            DataType::Utf8View | DataType::LargeUtf8 => {
                Kind::TextView(cast(array, &DataType::Utf8View)?.as_string_view().clone())
            }
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let values = Box::new(Self::new(dictionary.values())?);
                Kind::Dictionary(numbers::<Int32Type>(dictionary.keys())?, values)
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Kind::List(list.offsets().clone(), Box::new(Self::items(list.values(), list.offsets())?))
            }
            DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)
            | DataType::LargeListView(item) => {
                return Self::new(&cast(array, &DataType::List(item.clone()))?);
            }
            DataType::RunEndEncoded(_, values) => return Self::new(&cast(array, values.data_type())?),
            DataType::Map(..) => {
                let (map, offsets) = (array.as_map(), array.as_map().offsets());
                let entries = [Self::items(map.keys(), offsets)?, Self::items(map.values(), offsets)?];
                Kind::Map(offsets.clone(), Box::new(entries))
            }
            DataType::Struct(fields) => Kind::Struct(Members::new(fields, array.as_struct().columns())?),
            DataType::Date64 => return Self::new(&cast(array, &DataType::Date32)?),
            _ => return Self::new(&displayed(array)?),
        };
        Ok(Self { nulls: array.nulls().cloned(), kind })
    }

    /// Only the items that `offsets` reach, which in a slice of a batch may be few of them.
    fn items(items: &dyn Array, offsets: &[i32]) -> Result<Self, ArrowError> {
        Self::new(&items.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize))
    }

    pub fn are_numbers(&self) -> bool {
        match &self.kind {
            Kind::Signed(_) | Kind::Unsigned(_) | Kind::Float(_) | Kind::Double(_) => true,
            Kind::Fixed(..) | Kind::Decimal(_) => true,
            Kind::Dictionary(_, values) => values.are_numbers(),
            _ => false,
        }
    }

    #[inline]
    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Lends a value that is text, and appends any other.
    pub fn plain(&mut self, row: usize, text: &mut Vec<u8>) -> Plain<'_> {
        if self.is_null(row) {
            return Plain::Null;
        }
        if matches!(self.kind, Kind::List(..) | Kind::Map(..) | Kind::Struct(_)) {
            self.write_json(row, text);
            return Plain::Nested;
        }
        let mut append = |digits: &str| text.extend_from_slice(digits.as_bytes());
        match &mut self.kind {
            Kind::Boolean(values) => append(if values.value(row) { "true" } else { "false" }),
            Kind::Signed(values) => append(itoa::Buffer::new().format(values[row])),
            Kind::Unsigned(values) => append(itoa::Buffer::new().format(values[row])),
            Kind::Float(values) => append(zmij::Buffer::new().format(values[row])),
            Kind::Double(values) => append(zmij::Buffer::new().format(values[row])),
            Kind::Fixed(values, scale) => write_fixed(values[row], *scale, text),
            Kind::Decimal(values) => append(values.value(row)),
            Kind::Time(values, unit, writer) => writer.write(values[row], *unit, text),
            Kind::Text(values) => return Plain::Text(values.value(row)),
            Kind::TextView(values) => return Plain::Text(values.value(row)),
            Kind::Dictionary(keys, values) => return values.plain(keys[row] as usize, text),
            Kind::Null | Kind::List(..) | Kind::Map(..) | Kind::Struct(_) => return Plain::Null,
        }
        Plain::Written
    }

    /// Appends the plain text of a value, and says whether there is one.
    pub fn write_text(&mut self, row: usize, text: &mut Vec<u8>) -> bool {
        match self.plain(row, text) {
            Plain::Null => return false,
            Plain::Text(value) => text.extend_from_slice(value.as_bytes()),
            Plain::Written | Plain::Nested => {}
        }
        true
    }

    pub fn write_json(&mut self, row: usize, text: &mut Vec<u8>) {
        if self.is_null(row) {
            return text.extend_from_slice(b"null");
        }
        let reach =
            |offsets: &[i32]| (offsets[row] - offsets[0]) as usize..(offsets[row + 1] - offsets[0]) as usize;
        match &mut self.kind {
            Kind::Float(values) if !values[row].is_finite() => text.extend_from_slice(b"null"),
            Kind::Double(values) if !values[row].is_finite() => text.extend_from_slice(b"null"),
            Kind::Time(values, unit, writer) => {
                text.push(b'"');
                writer.write(values[row], *unit, text);
                text.push(b'"');
            }
            Kind::Signed(values) => {
                text.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes())
            }
            Kind::Text(values) => write_string(values.value(row), text),
            Kind::Dictionary(keys, values) => values.write_json(keys[row] as usize, text),
            Kind::Struct(members) => members.write_json(row, text),
            Kind::List(offsets, items) => {
                enclose(*b"[]", reach(offsets), text, |item, text| items.write_json(item, text));
            }
            Kind::Map(offsets, entries) => enclose(*b"{}", reach(offsets), text, |entry, text| {
                let mut name = Vec::new();
                entries[0].write_text(entry, &mut name);
                text.extend(key(&String::from_utf8_lossy(&name)));
                entries[1].write_json(entry, text);
            }),
            _ => match self.plain(row, text) {
                Plain::Null => text.extend_from_slice(b"null"),
                Plain::Text(value) => write_string(value, text),
                Plain::Written | Plain::Nested => {}
            },
        }
    }
}

/// The columns of a batch or of a struct, each with its `"name":`.
pub(super) struct Members(pub Vec<(Vec<u8>, Values)>);

impl Members {
    pub fn new(fields: &Fields, columns: &[arrow::array::ArrayRef]) -> Result<Self, ArrowError> {
        let members =
            fields.iter().zip(columns).map(|(field, column)| Ok((key(field.name()), Values::new(column)?)));
        members.collect::<Result<_, _>>().map(Self)
    }

    pub fn write_json(&mut self, row: usize, text: &mut Vec<u8>) {
        enclose(*b"{}", &mut self.0, text, |(key, values), text| {
            text.extend_from_slice(key);
            values.write_json(row, text);
        });
    }
}

#[inline]
fn enclose<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    text: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    text.push(open);
    for item in items {
        write(item, text);
        text.push(b',');
    }
    text.pop_if(|last| *last == b',');
    text.push(close);
}

/// Appends `units` with a point before its last `scale` digits.
fn write_fixed(units: i64, scale: u8, text: &mut Vec<u8>) {
    let (mut digits, scale) = (itoa::Buffer::new(), usize::from(scale));
    let digits = digits.format(units.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    text.extend((units < 0).then_some(b'-'));
    text.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    text.extend((scale > 0).then_some(b'.'));
    text.resize(text.len() + scale - fraction.len(), b'0');
    text.extend_from_slice(fraction);
}

fn numbers<T: ArrowPrimitiveType>(array: &dyn Array) -> Result<ScalarBuffer<T::Native>, ArrowError> {
    Ok(cast(array, &T::DATA_TYPE)?.as_primitive::<T>().values().clone())
}

/// Arrow's own text for each value.
fn displayed(array: &dyn Array) -> Result<StringArray, ArrowError> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    let (nulls, mut texts) = (array.logical_nulls(), StringBuilder::new());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_null();
        } else {
            write!(texts, "{}", formatter.value(row))
                .map_err(|error| ArrowError::ExternalError(error.into()))?;
            texts.append_value("");
        }
    }
    Ok(texts.finish())
}
