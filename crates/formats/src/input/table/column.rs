//! One column: its type, and the values that it has gathered for the next batch.
//!
//! A value is pushed with its row. The rows that get none are null and cost nothing until the next value comes,
//! so a record pays only for the fields that it has.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, Date32Array, DictionaryArray, Float64Array,
    Int32Array, Int64Array, ListArray, NullArray, StringArray, StructArray, TimestampMillisecondArray,
    new_null_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};

use super::Metadata;
use super::fault::{Outcome, misfit, too_large};
use super::numbers::EXACT_MAX;
use super::record::Record;
use crate::input::builder::hand_over;
use crate::input::dictionary::Dictionary;
use crate::time;

/// Half of what Arrow's 32-bit offsets can address.
const TEXT_BYTES_MAX: usize = 1 << 30;

/// A column whose text hardly repeats is not deduplicated for this many batches, and then tried again.
const BATCHES_UNCHECKED: u8 = 15;

/// A tag of its own is quicker to test than one that shares a field.
#[derive(Clone)]
#[repr(u8)]
pub(super) enum Kind {
    /// It has had no value yet.
    Unknown,
    Boolean,
    /// An inferred column has the range that a double holds too, until a larger integer comes.
    Integer(RangeInclusive<i64>),
    Float,
    Time,
    Date,
    /// Text at the top level.
    Dictionary(Box<Labels>),
    /// Text within a list or a struct.
    Text(Vec<u8>),
    /// Text from which Arrow makes the column's type, such as a decimal.
    Other(Vec<u8>, DataType),
    List(Box<Column>),
    Struct(Box<Record>),
}

#[derive(Clone, Default)]
pub(super) struct Labels {
    texts: Dictionary,
    batches_unchecked: u8,
}

#[derive(Clone)]
pub(super) struct Column {
    /// The user's name for it.
    pub name: String,
    /// That name, after those of the structs around it.
    pub path: String,
    pub depth: usize,
    pub kind: Kind,
    /// The type that the user or a Parquet file has given it. Such a column does not widen.
    pub declared: Option<DataType>,
    pub from: Option<Metadata>,
    pub decimal_mark: Option<u8>,
    /// Whether its values are only checked. Its rows are then handed over as nulls.
    pub is_unread: bool,
    /// For each row a number, the bits of a double, a dictionary's key, or the end of its text or items.
    values: Vec<i64>,
    nulls: Vec<Range<usize>>,
}

impl Column {
    /// A column of the table, or of the struct with this path and depth.
    pub fn new(name: &str, parent: Option<(&str, usize)>) -> Self {
        Self {
            name: name.to_owned(),
            path: parent.map_or_else(|| name.to_owned(), |(path, _)| format!("{path}.{name}")),
            depth: parent.map_or(0, |(_, depth)| depth + 1),
            kind: Kind::Unknown,
            declared: None,
            from: None,
            decimal_mark: None,
            is_unread: false,
            values: Vec::new(),
            nulls: Vec::new(),
        }
    }

    /// The column of this one's items, if it were a list.
    pub fn item(&self) -> Self {
        Self {
            path: self.path.clone(),
            ..Self::new(Field::LIST_FIELD_DEFAULT_NAME, Some((&self.path, self.depth)))
        }
    }

    /// Gives a column with no values the type in which tables store `data_type`.
    pub fn set_type(&mut self, data_type: &DataType, is_declared: bool) {
        use DataType::*;
        let integer = |bits: u32, is_signed: bool| match is_signed {
            true => Kind::Integer(i64::MIN >> (64 - bits)..=i64::MAX >> (64 - bits)),
            false => Kind::Integer(0..=i64::MAX >> (63 - bits)),
        };
        let child = |mut child: Self, field: &Field| {
            child.set_type(field.data_type(), is_declared);
            child
        };
        self.kind = match data_type {
            Null => Kind::Unknown,
            Boolean => Kind::Boolean,
            Int64 if !is_declared => Kind::Integer(-EXACT_MAX..=EXACT_MAX),
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => {
                integer(8 * data_type.primitive_width().unwrap_or(8) as u32, data_type.is_signed_integer())
            }
            Float16 | Float32 | Float64 => Kind::Float,
            Timestamp(..) => Kind::Time,
            Date32 | Date64 => Kind::Date,
            Dictionary(_, values) => return self.set_type(values, is_declared),
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                Kind::List(Box::new(child(self.item(), item)))
            }
            Struct(fields) if !fields.is_empty() => {
                let columns = fields
                    .iter()
                    .map(|field| child(Self::new(field.name(), Some((&self.path, self.depth))), field));
                Kind::Struct(Box::new(Record::new(columns, is_declared)))
            }
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Kind::Other(Vec::new(), Binary),
            Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) => {
                Kind::Other(Vec::new(), Decimal128(*precision, *scale))
            }
            UInt64 | Map(..) => Kind::Other(Vec::new(), data_type.clone()),
            _ if self.depth == 0 => Kind::Dictionary(Box::default()),
            _ => Kind::Text(Vec::new()),
        };
        let is_inferable = matches!(data_type, Int64 | Float64) || !data_type.is_numeric();
        self.declared = (is_declared || !is_inferable).then(|| data_type.clone());
    }

    /// Whether it is inferred and holds integers that a double does not.
    pub fn is_large(&self) -> bool {
        self.declared.is_none() && matches!(&self.kind, Kind::Integer(range) if *range.end() > EXACT_MAX)
    }

    /// Lets an inferred column of integers hold any. It can then never hold fractions.
    pub fn allow_large(&mut self) {
        if let (Kind::Integer(range), None) = (&mut self.kind, &self.declared) {
            *range = i64::MIN..=i64::MAX;
        }
    }

    /// The paths of the columns that [are large](Self::is_large), among this one and those within it.
    pub fn large_paths(&self) -> Vec<&str> {
        match &self.kind {
            Kind::List(items) => items.large_paths(),
            Kind::Struct(record) => record.columns.iter().flat_map(Self::large_paths).collect(),
            _ => Vec::from_iter(self.is_large().then_some(self.path.as_str())),
        }
    }

    /// Makes those large again whose paths were.
    pub fn restore_large(&mut self, was_large: &impl Fn(&str) -> bool) {
        match &mut self.kind {
            Kind::List(items) => items.restore_large(was_large),
            Kind::Struct(record) => record.columns.iter_mut().for_each(|own| own.restore_large(was_large)),
            _ if was_large(&self.path) => self.allow_large(),
            _ => {}
        }
    }

    /// Turns integers, which a double holds exactly, into doubles.
    pub fn widen_to_float(&mut self) {
        self.kind = Kind::Float;
        self.values.iter_mut().for_each(|value| *value = (*value as f64).to_bits() as i64);
    }

    pub fn data_type(&self) -> DataType {
        match &self.kind {
            Kind::Unknown => DataType::Null,
            Kind::Boolean => DataType::Boolean,
            Kind::Integer(_) => self.declared.clone().unwrap_or(DataType::Int64),
            Kind::Float => self.declared.clone().unwrap_or(DataType::Float64),
            Kind::Time => time::data_type(),
            Kind::Date => DataType::Date32,
            Kind::Dictionary(_) => DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)),
            Kind::Text(_) => DataType::Utf8,
            Kind::Other(_, data_type) => data_type.clone(),
            Kind::List(items) => DataType::List(Arc::new(items.field())),
            Kind::Struct(record) => {
                DataType::Struct(record.columns.iter().map(Self::field).collect::<Fields>())
            }
        }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.data_type(), true)
    }

    /// The rows up to its last value.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The value of its last row, or 0.
    #[inline]
    pub fn last(&self) -> i64 {
        self.values.last().copied().unwrap_or(0)
    }

    /// The text of its last row, if it is text at the top level.
    pub fn last_text(&self) -> Option<&[u8]> {
        let Kind::Dictionary(labels) = &self.kind else { return None };
        Some(labels.texts.get_bytes(*self.values.last()? as u32))
    }

    #[inline(always)]
    pub fn push(&mut self, row: usize, value: i64) -> Outcome {
        if self.values.len() != row {
            self.reach(row)?;
        }
        self.values.push(value);
        Ok(())
    }

    #[inline(never)]
    fn reach(&mut self, row: usize) -> Outcome {
        if self.values.len() > row {
            return misfit(format!("{} is given twice", self.path));
        }
        self.pad(row);
        Ok(())
    }

    fn has_ends(&self) -> bool {
        matches!(self.kind, Kind::Text(_) | Kind::Other(..) | Kind::List(_))
    }

    fn pad(&mut self, rows: usize) {
        if self.values.len() < rows {
            self.nulls.push(self.values.len()..rows);
            self.values.resize(rows, if self.has_ends() { self.last() } else { 0 });
        }
    }

    /// Adds bytes to a column that keeps text.
    #[inline]
    pub fn push_bytes(&mut self, row: usize, bytes: &[u8]) -> Outcome {
        let not_text = || misfit(format!("{} is not UTF-8 text: save it as UTF-8", self.path));
        let too_long = || too_large("one batch holds over 1 GiB of text: send it in parts");
        let is_binary = matches!(self.kind, Kind::Other(_, DataType::Binary));
        let is_text = || is_binary || bytes.is_ascii() || str::from_utf8(bytes).is_ok();
        let value = match &mut self.kind {
            _ if self.is_unread && is_text() => 0,
            Kind::Dictionary(labels) => {
                match (labels.batches_unchecked == 0).then(|| labels.texts.find(bytes)) {
                    Some(Some(key)) => key as usize,
                    _ if labels.texts.text_bytes() + bytes.len() > TEXT_BYTES_MAX => return too_long(),
                    checked => match str::from_utf8(bytes) {
                        Ok(text) if checked.is_some() => labels.texts.intern(text) as usize,
                        Ok(text) => labels.texts.append(text) as usize,
                        Err(_) => return not_text(),
                    },
                }
            }
            Kind::Text(text) | Kind::Other(text, _) => {
                if !is_text() {
                    return not_text();
                } else if text.len() + bytes.len() > TEXT_BYTES_MAX {
                    return too_long();
                }
                text.extend_from_slice(bytes);
                text.len()
            }
            _ => return not_text(),
        };
        self.push(row, value as i64)
    }

    /// Gives the rows before `rows` the value of the last one, if that takes no more text.
    pub fn repeat(&mut self, rows: usize) {
        if !self.has_ends() {
            self.values.resize(rows, self.last());
        }
    }

    /// Forgets the rows from `rows` on, and whatever a record that failed has left behind.
    pub fn truncate(&mut self, rows: usize) {
        self.values.truncate(rows);
        // A null is stored only before a value, so that the length tells whether a row has one.
        while let Some(nulls) = self.nulls.pop_if(|nulls| nulls.end >= self.values.len()) {
            self.values.truncate(nulls.start);
        }
        let end = self.last() as usize;
        match &mut self.kind {
            Kind::Dictionary(labels) if self.values.is_empty() => labels.texts.truncate(0),
            Kind::Text(text) | Kind::Other(text, _) => text.truncate(end),
            Kind::List(items) => items.truncate(end),
            Kind::Struct(record) => record.columns.iter_mut().for_each(|column| column.truncate(rows)),
            _ => {}
        }
    }

    /// Hands over the first `rows` rows as an array of `data_type`, which is this column's, and starts again.
    pub fn finish(&mut self, rows: usize, data_type: &DataType) -> ArrayRef {
        if matches!(self.kind, Kind::Unknown) {
            return Arc::new(NullArray::new(rows));
        } else if self.is_unread {
            self.truncate(0);
            return new_null_array(data_type, rows);
        }
        self.pad(rows);
        let nulls = self.take_nulls(rows);
        let (end, values) = (self.last() as usize, hand_over(&mut self.values));
        let narrow = || values.iter().map(|&value| value as i32);
        let offsets = || OffsetBuffer::new(std::iter::once(0).chain(narrow()).collect());
        let array: ArrayRef = match (&mut self.kind, data_type) {
            (Kind::Boolean, _) => {
                Arc::new(BooleanArray::new(values.iter().map(|&value| value != 0).collect(), nulls))
            }
            (Kind::Float, _) => {
                Arc::new(Float64Array::new(ScalarBuffer::from(Buffer::from_vec(values)), nulls))
            }
            (Kind::Time, _) => {
                Arc::new(TimestampMillisecondArray::new(values.into(), nulls).with_timezone(time::ZONE))
            }
            (Kind::Date, _) => Arc::new(Date32Array::new(narrow().collect(), nulls)),
            (Kind::Dictionary(labels), _) => Arc::new(DictionaryArray::new(
                Int32Array::new(narrow().collect(), nulls),
                labels.finish(rows),
            )),
            (Kind::Other(bytes, _), DataType::Binary) => {
                Arc::new(BinaryArray::new(offsets(), hand_over(bytes).into(), nulls))
            }
            (Kind::Other(..), DataType::Map(..)) => new_null_array(data_type, rows),
            (Kind::Text(text) | Kind::Other(text, _), _) => {
                Arc::new(StringArray::new(offsets(), hand_over(text).into(), nulls))
            }
            (Kind::List(items), DataType::List(item)) => Arc::new(ListArray::new(
                Arc::clone(item),
                offsets(),
                items.finish(end, item.data_type()),
                nulls,
            )),
            (Kind::Struct(record), DataType::Struct(fields)) => {
                Arc::new(StructArray::new(fields.clone(), record.finish(rows, fields), nulls))
            }
            _ => Arc::new(Int64Array::new(values.into(), nulls)),
        };
        if array.data_type() == data_type {
            array
        } else {
            cast(&array, data_type).expect("each value was checked")
        }
    }

    fn take_nulls(&mut self, rows: usize) -> Option<NullBuffer> {
        if self.nulls.is_empty() {
            return None;
        }
        let mut valid = BooleanBufferBuilder::new(rows);
        for nulls in self.nulls.drain(..) {
            valid.append_n(nulls.start - valid.len(), true);
            valid.append_n(nulls.len(), false);
        }
        valid.append_n(rows - valid.len(), true);
        Some(valid.finish().into())
    }
}

impl Labels {
    fn finish(&mut self, rows: usize) -> ArrayRef {
        let hardly_repeats = rows >= 1024 && self.texts.len() > rows - rows / 16;
        self.batches_unchecked = match self.batches_unchecked {
            0 if hardly_repeats => BATCHES_UNCHECKED,
            left => left.saturating_sub(1),
        };
        Arc::new(self.texts.finish())
    }
}
