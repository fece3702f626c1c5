//! What a user may say about a table, and the words for it that SQL, the command line and HTTP share.

use std::str::FromStr;

use arrow::datatypes::{DataType, SchemaRef};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::record::is_same_name;
use crate::input::ReadError;
use crate::text::excerpt;

/// How to read a table. Whatever is left out is taken from the data.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableOptions {
    /// The declared columns. If any of them is read from the data, other fields of the data are left out.
    pub columns: Vec<DeclaredColumn>,
    /// The name of the time column. `a.b` names a nested field, `a.t, b.t` the first of these that a row has,
    /// and `day + clock` a date and a time of day. These are copied to a new first column.
    pub time: Option<String>,
    /// The unit of times that are written as numbers.
    pub time_unit: Option<EpochUnit>,
    /// The zone of times that state none, as a name like `Europe/Berlin` or an offset. The default is UTC.
    pub time_zone: Option<String>,
    /// How to read a date like `03/04/2024`.
    pub date_order: Option<DateOrder>,
    /// Whether CSV starts with the names of its columns.
    pub header: Option<bool>,
    /// What separates the cells of CSV.
    pub separator: Option<char>,
    /// The decimal mark of CSV: `.` or `,`.
    pub decimal: Option<char>,
    /// Columns to keep as text, whatever they look like.
    pub text: Vec<String>,
    /// The schema that the stream has so far, to which the new rows must keep.
    #[serde(skip)]
    pub schema: Option<SchemaRef>,
}

impl TableOptions {
    /// The keys that [`set`](Self::set) knows.
    pub const KEYS: [&str; 8] =
        ["time", "time_unit", "time_zone", "date_order", "header", "separator", "decimal", "text"];

    /// Sets an option from a user's words, or returns `false` if `key` is not one of [`KEYS`](Self::KEYS).
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool, ReadError> {
        let key = key.to_ascii_lowercase().replace('-', "_");
        match key.as_str() {
            "time" => self.time = Some(value.to_owned()),
            "time_unit" => self.time_unit = Some(value.parse()?),
            "time_zone" => self.time_zone = Some(Zone::new(Some(value)).map(|_| value.to_owned())?),
            "date_order" => self.date_order = Some(value.parse()?),
            "header" => self.header = Some(choose(&key, value, &[("true", true), ("false", false)])?),
            "decimal" => self.decimal = Some(choose(&key, value, &[(".", '.'), (",", ',')])?),
            "separator" => self.separator = Some(separator(value)?),
            "text" => self.text = value.split(',').map(|name| name.trim().to_owned()).collect(),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// These options, with whatever they leave out taken from `others`.
    #[must_use]
    pub fn or(self, others: Self) -> Self {
        Self {
            columns: if self.columns.is_empty() { others.columns } else { self.columns },
            time: self.time.or(others.time),
            time_unit: self.time_unit.or(others.time_unit),
            time_zone: self.time_zone.or(others.time_zone),
            date_order: self.date_order.or(others.date_order),
            header: self.header.or(others.header),
            separator: self.separator.or(others.separator),
            decimal: self.decimal.or(others.decimal),
            text: [self.text, others.text].concat(),
            schema: self.schema.or(others.schema),
        }
    }

    /// The names of the declared columns that are read from the data.
    pub(super) fn data_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(|column| column.from.is_none()).map(|column| column.name.as_str())
    }

    /// Whether messages are only kept, and not parsed.
    pub(super) fn is_raw(&self) -> bool {
        self.data_columns().next().is_none()
            && self.columns.iter().any(|column| column.from == Some(Metadata::Payload))
    }

    /// Refuses an input whose columns lack one that is declared.
    pub(super) fn check_present(&self, names: &[String]) -> Result<(), String> {
        match self.data_columns().find(|declared| !names.iter().any(|name| is_same_name(name, declared))) {
            Some(declared) => Err(format!(
                "the declared column {declared} is not among {}",
                excerpt(names.join(", ").as_bytes())
            )),
            None => Ok(()),
        }
    }
}

fn separator(value: &str) -> Result<char, ReadError> {
    match value.as_bytes() {
        b"tab" | b"\\t" => Ok('\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => Ok(byte.into()),
        _ => Err(ReadError::Usage(format!("{value:?} is not a separator: use one such as , ; | or tab"))),
    }
}

/// The value that `word` names. Each entry lists its spellings, the usual one first.
fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, ReadError> {
    let is_named = |names: &str| names.split(' ').any(|name| name.eq_ignore_ascii_case(word.trim()));
    choices.iter().find(|(names, _)| is_named(names)).map(|(_, value)| *value).ok_or_else(|| {
        let usual: Vec<_> = choices.iter().filter_map(|(names, _)| names.split(' ').next()).collect();
        ReadError::Usage(format!("{what} cannot be {word:?}: use one of '{}'", usual.join("', '")))
    })
}

/// A column that the user has named and typed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredColumn {
    /// Matches a field of the data in any letter case.
    pub name: String,
    /// Text and times of any Arrow type are stored in the types that all tables use for them.
    #[serde(with = "type_name")]
    pub data_type: DataType,
    /// Where its values come from, if not from the data.
    #[serde(default)]
    pub from: Option<Metadata>,
}

impl DeclaredColumn {
    /// A column that is read from the data.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type, from: None }
    }
}

mod type_name {
    use arrow::datatypes::DataType;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(data_type)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<DataType, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Something that is known about a message, apart from its fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metadata {
    /// The record's key.
    Key,
    /// The topic that it came from.
    Topic,
    /// The partition of that topic.
    Partition,
    /// Its offset in that partition.
    Offset,
    /// The time that the broker has for it, or else its arrival.
    Timestamp,
    /// When it arrived here.
    Arrival,
    /// Its bytes as they came. If all columns are metadata, the bytes are not parsed.
    Payload,
}

impl FromStr for Metadata {
    type Err = ReadError;

    fn from_str(word: &str) -> Result<Self, ReadError> {
        let choices = [
            ("key", Self::Key),
            ("topic", Self::Topic),
            ("partition", Self::Partition),
            ("offset", Self::Offset),
            ("timestamp", Self::Timestamp),
            ("arrival", Self::Arrival),
            ("payload value", Self::Payload),
        ];
        choose("metadata", word, &choices)
    }
}

/// What a time that is written as a number counts, from 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EpochUnit {
    /// `s`
    Seconds,
    /// `ms`
    Milliseconds,
    /// `us`
    Microseconds,
    /// `ns`
    Nanoseconds,
}

impl FromStr for EpochUnit {
    type Err = ReadError;

    fn from_str(word: &str) -> Result<Self, ReadError> {
        let choices = [
            ("s sec second seconds", Self::Seconds),
            ("ms millis millisecond milliseconds", Self::Milliseconds),
            ("us µs micros microsecond microseconds", Self::Microseconds),
            ("ns nanos nanosecond nanoseconds", Self::Nanoseconds),
        ];
        choose("the time unit", word, &choices)
    }
}

/// Which number comes first in a date that ends with its year.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// `dmy`
    DayFirst,
    /// `mdy`
    MonthFirst,
}

impl FromStr for DateOrder {
    type Err = ReadError;

    fn from_str(word: &str) -> Result<Self, ReadError> {
        choose("the date order", word, &[("dmy", Self::DayFirst), ("mdy", Self::MonthFirst)])
    }
}

/// The zone of times that state none.
#[derive(Debug, Clone, Copy)]
pub(super) enum Zone {
    Fixed { offset_ms: i64 },
    Named(Tz),
}

impl Zone {
    pub fn new(name: Option<&str>) -> Result<Self, ReadError> {
        let Some(name) = name.map(str::trim) else { return Ok(Self::Fixed { offset_ms: 0 }) };
        if let Ok(offset) = name.parse::<chrono::FixedOffset>() {
            return Ok(Self::Fixed { offset_ms: i64::from(offset.local_minus_utc()) * 1000 });
        }
        let zone = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        zone.map(|zone| Self::Named(*zone)).ok_or_else(|| {
            ReadError::Usage(format!("{name:?} is not a time zone: write it like Europe/Berlin or +02:00"))
        })
    }
}
