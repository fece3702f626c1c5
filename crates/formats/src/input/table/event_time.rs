//! Which column is a table's time.
//!
//! It is the one that the user names, else the only one that holds times, else the one that is named `time`,
//! `ts` or `timestamp`, else the only one that holds dates. A `time` that has only the time of day is added to
//! that date. Failing all these, rows take the time of their message, in a column that is made up for it.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};

use super::column::{Column, Kind};
use super::record::{Record, is_same_name};
use super::survey::Evidence;
use super::times::{Calendar, Moment};
use super::{HIDDEN_KEY, NAME_KEY, TableOptions, column_name, is_hidden};
use crate::quads::TIME;
use crate::text::excerpt;
use crate::time;

const USUAL_NAMES: [&str; 3] = ["time", "ts", "timestamp"];

/// In the metadata of a column that is made up: the fields that it is made from, or nothing for a clock.
const COPIES_KEY: &str = "copies";

#[derive(Clone)]
pub(super) struct EventTime {
    pub column: usize,
    pub source: TimeSource,
}

#[derive(Clone, PartialEq)]
pub(super) enum TimeSource {
    /// The column is one of the user's.
    Column,
    /// It copies the first of these fields that a row has: their names as the user wrote them, and their paths.
    Fields(String, Vec<Vec<usize>>),
    /// It adds a column of dates and one of times of day: their names around a `+`, and their indices.
    Sum(String, [usize; 2]),
    /// It has the time of the message, unless a record comes with a `time` after all.
    Clock,
    /// It is 0, since the table is static.
    Hidden,
}

impl EventTime {
    pub fn hidden(root: &mut Record) -> Self {
        make_up(root, TIME);
        Self { column: 0, source: TimeSource::Hidden }
    }

    fn clock(root: &mut Record) -> Self {
        if let Some(column) = root.find(TIME) {
            return Self { source: TimeSource::Clock, ..Self::of_column(root, column) };
        }
        make_up(root, TIME);
        root.name(TIME, Some(0));
        Self { column: 0, source: TimeSource::Clock }
    }

    fn of_column(root: &mut Record, column: usize) -> Self {
        root.columns[column].set_type(&time::data_type(), false);
        Self { column, source: TimeSource::Column }
    }

    /// Whether a stored column is one that no record has.
    pub fn is_made_up(field: &Field) -> bool {
        is_hidden(field) || field.metadata().contains_key(COPIES_KEY)
    }

    /// The time of a stream that has this field.
    pub fn stored(root: &mut Record, field: &Field, options: &TableOptions) -> Result<Self, String> {
        let names = field.metadata().get(COPIES_KEY).map_or(column_name(field), String::as_str);
        let differs = |wanted: &&String| !is_same_name(&wanted.replace(' ', ""), &names.replace(' ', ""));
        match (options.time.as_ref().filter(differs), names) {
            _ if is_hidden(field) => Ok(Self::hidden(root)),
            (Some(wanted), "") if !is_same_name(wanted, TIME) => Err(format!(
                "the stream has the times at which its rows came, so it cannot take them from {wanted}"
            )),
            (_, "") => Ok(Self::clock(root)),
            (Some(wanted), _) => Err(format!("the stream's time column is {names}, not {wanted}")),
            (None, _) => Self::named(root, names, Some(column_name(field))),
        }
    }

    pub fn choose(
        root: &mut Record,
        options: &TableOptions,
        evidence: &Evidence,
        has_clock: bool,
    ) -> Result<Self, String> {
        if let Some(names) = &options.time {
            return Self::named(root, names, None);
        }
        let shows =
            |column: &Column, test: fn(&Evidence) -> bool| evidence.field(&column.name).is_some_and(test);
        let is_usual =
            |column: &Column| USUAL_NAMES.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
        let is_epoch = |column: &Column| {
            shows(column, Evidence::has_epochs)
                || (options.time_unit.is_some() && matches!(column.kind, Kind::Integer(_) | Kind::Float))
        };
        let has_times = |column: &Column| {
            matches!(column.kind, Kind::Time)
                || shows(column, Evidence::has_times)
                || (is_usual(column) && is_epoch(column))
        };
        let has_dates =
            |column: &Column| matches!(column.kind, Kind::Date) || shows(column, Evidence::has_dates);
        let those = |test: &dyn Fn(&Column) -> bool| -> Vec<usize> {
            (0..root.columns.len()).filter(|&index| test(&root.columns[index])).collect()
        };
        let rules =
            [those(&has_times), those(&|column| has_times(column) && is_usual(column)), those(&is_usual)];
        let times_of_day = those(&|column| is_usual(column) && shows(column, Evidence::has_times_of_day));
        if let ([], &[date], &[time]) = (&rules[0][..], &those(&has_dates)[..], &times_of_day[..]) {
            return Self::named(
                root,
                &format!("{} + {}", root.columns[date].name, root.columns[time].name),
                None,
            );
        }
        // A message with a birthday in it did not happen then.
        let dates = those(&|column| has_dates(column) && (!has_clock || is_same_name(&column.name, "date")));
        let chosen = rules
            .iter()
            .find(|found| found.len() == 1)
            .or_else(|| rules.iter().find(|found| !found.is_empty()));
        match chosen.unwrap_or(&dates)[..] {
            [column] => Ok(Self::of_column(root, column)),
            [] if has_clock => Ok(Self::clock(root)),
            [] => Err(format!(
                "no column holds times or is named time, ts or timestamp: name the time column among {}",
                list(root.columns.iter())
            )),
            ref several => Err(format!(
                "several columns hold times: name the time column among {}",
                list(several.iter().map(|&index| &root.columns[index]))
            )),
        }
    }

    /// The column or the nested fields that the user names. A copy of fields is named `copy`, if that is given.
    fn named(root: &mut Record, names: &str, copy: Option<&str>) -> Result<Self, String> {
        if let Some(column) = root.find(names.trim()) {
            return Ok(Self::of_column(root, column));
        }
        let free = [TIME, "event_time"].into_iter().find(|name| root.find(name).is_none());
        let copy = copy.or(free).unwrap_or("row_time");
        if let Some((date, time)) = names.split_once('+')
            && let Some((date, time)) = root.find(date.trim()).zip(root.find(time.trim()))
        {
            root.columns[date].set_type(&DataType::Date32, false);
            root.columns[time].set_type(&DataType::Utf8, false);
            make_up(root, copy);
            return Ok(Self { column: 0, source: TimeSource::Sum(names.to_owned(), [date + 1, time + 1]) });
        }
        let each = || names.split(',').map(str::trim);
        let unknown = |name: &str, root: &Record| {
            format!(
                "there is no column {} to take the time from: the columns are {}",
                excerpt(name.as_bytes()),
                list(root.columns.iter())
            )
        };
        if each().all(|name| root.find_path(name).is_none()) {
            return Err(unknown(names, root));
        }
        make_up(root, copy);
        let mut paths = Vec::new();
        for name in each() {
            // A field that no record has had yet may still come.
            let path = root.make_path(name, None).ok_or_else(|| unknown(name, root))?;
            root.at_path(&path).set_type(&time::data_type(), false);
            paths.push(path);
        }
        Ok(Self { column: 0, source: TimeSource::Fields(names.to_owned(), paths) })
    }

    /// The time that the other columns give to `row`, which is the one being decoded.
    #[inline]
    pub fn derive(&self, root: &mut Record, row: usize, calendar: &mut Calendar) -> Option<i64> {
        let has_value = |column: &Column| column.len() > row;
        match &self.source {
            TimeSource::Fields(_, paths) => paths.iter().find_map(|path| {
                Some(&*root.at_path(path)).filter(|column| has_value(column)).map(Column::last)
            }),
            TimeSource::Sum(_, indices) => {
                let [date, time] =
                    indices.map(|index| Some(&root.columns[index]).filter(|column| has_value(column)));
                calendar.of_moment(Moment::on(date?.last(), time?.last_text()?)?)
            }
            _ => None,
        }
    }

    /// The indices that lead to its own column, and to each that it is made from.
    pub fn paths(&self) -> Vec<&[usize]> {
        let mut paths = vec![std::slice::from_ref(&self.column)];
        match &self.source {
            TimeSource::Fields(_, fields) => paths.extend(fields.iter().map(Vec::as_slice)),
            TimeSource::Sum(_, indices) => paths.extend(indices.chunks(1)),
            TimeSource::Column | TimeSource::Clock | TimeSource::Hidden => {}
        }
        paths
    }

    /// What is wrong with a row that has no time.
    pub fn missing(&self, column: &Column) -> String {
        match &self.source {
            TimeSource::Sum(names, _) => {
                format!("this row has no time: {names} is not a date and a time of day")
            }
            TimeSource::Fields(names, _) => format!("this row has no time: it has none of {names}"),
            _ => format!("this row has no time: {} is missing or empty", column.name),
        }
    }

    pub fn field(&self, column: &Column) -> Field {
        let mut metadata = HashMap::from([(NAME_KEY.to_owned(), column.name.clone())]);
        metadata.extend(match &self.source {
            TimeSource::Column => None,
            TimeSource::Fields(names, _) | TimeSource::Sum(names, _) => {
                Some((COPIES_KEY.to_owned(), names.clone()))
            }
            TimeSource::Clock => Some((COPIES_KEY.to_owned(), String::new())),
            TimeSource::Hidden => Some((HIDDEN_KEY.to_owned(), "true".to_owned())),
        });
        Field::new(TIME, time::data_type(), false).with_metadata(metadata)
    }
}

fn make_up(root: &mut Record, name: &str) {
    let mut column = Column::new(name, None);
    column.kind = Kind::Time;
    root.add_first(column);
}

fn list<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
    excerpt(columns.map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ").as_bytes())
}
