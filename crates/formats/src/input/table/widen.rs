//! Makes a table's columns hold what a [survey](super::survey) has found, as far as stored rows allow: a new
//! field, a first type, or integers that become doubles.

use arrow::datatypes::DataType;

use super::column::{Column, Kind};
use super::record::{COLUMNS_MAX, Record, is_same_name};
use super::survey::{Evidence, MARKS, Verdict};
use super::{DateOrder, TableOptions};

/// What holds for all columns of one widening.
pub(super) struct Widening<'a> {
    options: &'a TableOptions,
    /// What separates the cells, if they are CSV.
    separator: Option<u8>,
    /// Whether any column shows a point to be its decimal mark, and whether any shows a comma.
    shown_marks: [bool; 2],
    /// Whether a number is in doubt that more records might settle.
    pub has_doubt: bool,
    /// The dates that can have their day first, and those that can have their month first.
    orders: [u64; 2],
}

impl<'a> Widening<'a> {
    pub fn new(options: &'a TableOptions, evidence: &Evidence, separator: Option<u8>) -> Self {
        let shows = |mark| evidence.fields.iter().any(|(_, column)| column.decimal_mark() == Some(mark));
        Self { options, separator, shown_marks: MARKS.map(shows), has_doubt: false, orders: [0; 2] }
    }

    /// The order of day and month that the dates show, or whether there are dates that need one.
    pub fn date_order(&self) -> Result<DateOrder, bool> {
        match self.orders {
            [day_first, month_first] if day_first > month_first => Ok(DateOrder::DayFirst),
            [day_first, month_first] if day_first < month_first => Ok(DateOrder::MonthFirst),
            [either, _] => Err(either > 0),
        }
    }

    /// Widens the columns of a table, or of the struct with this path and depth.
    pub fn record(&mut self, record: &mut Record, evidence: &Evidence, parent: Option<(&str, usize)>) {
        let known = record.columns.len();
        let mut is_taken = vec![false; known];
        for (name, field) in &evidence.fields {
            let index = match record.member(name.as_bytes()) {
                Some(member) => record.members[member].column,
                None => {
                    // `Speed` is `speed`, unless the data has both.
                    let is_meant = |(column, is_taken): (&Column, &bool)| {
                        !is_taken
                            && is_same_name(&column.name, name)
                            && evidence.field(&column.name).is_none()
                            && record.is_written(column)
                    };
                    let is_open = !record.is_closed && record.columns.len() <= COLUMNS_MAX;
                    let index = record.columns.iter().zip(&is_taken).position(is_meant);
                    let index = index.or_else(|| is_open.then(|| record.add(Column::new(name, parent))));
                    record.name(name, index);
                    index
                }
            };
            if let Some(index) = index {
                is_taken.get_mut(index).into_iter().for_each(|is_taken| *is_taken = true);
                self.column(&mut record.columns[index], field);
            }
        }
    }

    fn column(&mut self, column: &mut Column, evidence: &Evidence) {
        let decimal_mark = column.decimal_mark.or_else(|| self.decimal_mark(evidence));
        if matches!(column.kind, Kind::Unknown) {
            match evidence.verdict(decimal_mark) {
                _ if self.options.text.iter().any(|path| is_same_name(path, &column.path)) => {
                    column.set_type(&DataType::Utf8, false);
                }
                Verdict::Scalar(data_type) => column.set_type(&data_type, false),
                Verdict::List => column.kind = Kind::List(Box::new(column.item())),
                Verdict::Struct => column.kind = Kind::Struct(Box::new(Record::new([], false))),
            }
        }
        if matches!(column.kind, Kind::Time | Kind::Date) || evidence.has_dates() {
            self.orders = [0, 1].map(|order| self.orders[order] + evidence.orders[order]);
        } else if matches!(column.kind, Kind::Integer(_) | Kind::Float | Kind::Other(..)) {
            self.has_doubt |= decimal_mark.is_none() && MARKS.iter().any(|&mark| evidence.doubts(mark));
        }
        column.decimal_mark = decimal_mark;
        let tally = evidence.tally(decimal_mark);
        let has_fraction = tally.has_fraction || evidence.stated.as_ref().is_some_and(DataType::is_floating);
        let can_widen = column.declared.is_none() && !column.is_large();
        match &mut column.kind {
            Kind::Integer(_) if can_widen && has_fraction => column.widen_to_float(),
            Kind::Integer(_) if tally.has_large => column.allow_large(),
            Kind::List(items) => evidence.items.iter().for_each(|evidence| self.column(items, evidence)),
            Kind::Struct(record) => {
                self.record(record, evidence, Some((&column.path, column.depth)));
            }
            _ => {}
        }
    }

    /// The decimal mark that is stated, or else that the column shows, or else that its neighbours do.
    fn decimal_mark(&self, column: &Evidence) -> Option<u8> {
        let shown = match (self.separator?, self.shown_marks) {
            // Where commas separate the cells, `"1,2"` beside `0.5` is a list.
            (b',', [true, _] | [_, false]) => Some(b'.'),
            _ if let Some(own) = column.decimal_mark() => Some(own),
            (b',', _) => (!column.doubts(b'.')).then_some(b','),
            (_, [true, false]) => Some(b'.'),
            (_, [false, true]) => Some(b','),
            (b';', _) => None,
            _ => (column.doubts(b'.') && !column.doubts(b',')).then_some(b'.'),
        };
        self.options.decimal.and_then(|mark| u8::try_from(mark).ok()).or(shown)
    }
}
