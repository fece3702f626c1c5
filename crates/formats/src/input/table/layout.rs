//! A table that is being read: its columns, the rows that they hold, and the schema that they make.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::cells::{Context, Origin};
use super::column::{Column, Kind};
use super::event_time::{EventTime, TimeSource};
use super::fault::{Outcome, misfit};
use super::numbers::Number;
use super::options::Zone;
use super::record::{COLUMNS_MAX, Record, is_same_name};
use super::survey::Evidence;
use super::times::Calendar;
use super::widen::Widening;
use super::{Envelope, Metadata, NAME_KEY, Projection, TableOptions, column_name, large_key};
use crate::input::{ReadError, ReadOptions, Timing};
use crate::quads::TIME;

/// A batch may have this many cells, and [`CELLS_PER_BYTE_MAX`] more for each byte that it is made from.
const CELLS_FREE: usize = 1 << 22;
const CELLS_PER_BYTE_MAX: usize = 32;

/// Between calls, either every column has all of a row or none has any of it.
#[derive(Clone)]
pub(super) struct Table {
    pub options: Arc<TableOptions>,
    pub root: Record,
    pub context: Context,
    pub rows: usize,
    /// None until there is a record to choose it by.
    pub time: Option<EventTime>,
    /// Whether rows can take their time from a broker or a clock.
    has_clock: bool,
    /// The time of a row that has none of its own, if the table allows that.
    pub default_time_ms: Option<i64>,
    payload: Option<usize>,
    /// The other columns of metadata.
    metadata: Vec<usize>,
    /// What its batches keep, if not all.
    projection: Option<Arc<Projection>>,
    /// It has no fields until there is a time column.
    pub schema: SchemaRef,
    /// Grows whenever the table learns anything.
    pub facts: usize,
}

impl Table {
    /// Unless its inputs are messages, the data may have fields in place of metadata.
    pub fn new(options: &ReadOptions, are_messages: bool) -> Result<Self, ReadError> {
        let given = &options.table;
        if let Timing::Predicate(predicate) = &options.timing {
            return Err(ReadError::Usage(format!(
                "a table takes its time from a column, not from {predicate}"
            )));
        }
        let is_static = matches!(options.timing, Timing::Static { .. });
        let stored = given.schema.as_ref().filter(|_| !is_static).map_or(&[][..], |schema| schema.fields());
        let zone = Zone::new(given.time_zone.as_deref())?;
        let mut table = Self {
            options: Arc::new(given.clone()),
            root: Record::new([], given.is_raw() || given.data_columns().next().is_some()),
            context: Context::new(Calendar::new(zone, given.time_unit, given.date_order), CELLS_FREE),
            rows: 0,
            time: None,
            has_clock: are_messages || matches!(options.timing, Timing::Clock(_)),
            default_time_ms: None,
            payload: None,
            metadata: Vec::new(),
            projection: options.projection.clone(),
            schema: Arc::new(Schema::empty()),
            facts: 0,
        };
        table.add_columns(stored, are_messages).map_err(ReadError::Usage)?;
        let root = &mut table.root;
        table.time = match stored.iter().find(|field| field.name() == TIME) {
            _ if is_static => Ok(Some(EventTime::hidden(root))),
            Some(field) => EventTime::stored(root, field, given).map(Some),
            None if root.is_closed => {
                EventTime::choose(root, given, &Evidence::default(), table.has_clock).map(Some)
            }
            None => Ok(None),
        }
        .map_err(ReadError::Usage)?;
        table.refresh().map_err(ReadError::Usage)?;
        Ok(table)
    }

    /// Adds the declared columns, and unless they are all that is wanted, those that the stream has.
    fn add_columns(&mut self, stored: &[Arc<Field>], are_messages: bool) -> Result<(), String> {
        let stored = stored.iter().filter(|field| !EventTime::is_made_up(field));
        for declared in &self.options.columns {
            if self.root.columns.iter().any(|column| column.name == declared.name) {
                return Err(format!("the column {} is declared twice", declared.name));
            }
            // The stream's spelling of the name stays, unless that is declared too.
            let is_declared = |name: &str| self.options.columns.iter().any(|column| column.name == name);
            let name = stored
                .clone()
                .map(|field| column_name(field))
                .find(|name| is_same_name(name, &declared.name) && !is_declared(name));
            let mut column = Column::new(name.unwrap_or(&declared.name), None);
            column.set_type(&declared.data_type, true);
            column.from = declared.from;
            self.root.add(column);
            if declared.from.is_some_and(|from| are_messages || from == Metadata::Payload) {
                self.root.name(name.unwrap_or(&declared.name), None);
            }
        }
        for field in stored {
            if !self.root.is_closed && self.root.member(column_name(field).as_bytes()).is_none() {
                let mut column = Column::new(column_name(field), None);
                column.set_type(field.data_type(), false);
                column.restore_large(&|path| field.metadata().contains_key(&large_key(path)));
                self.root.add(column);
            }
        }
        Ok(())
    }

    /// Makes room for what a survey has found, and says whether more records might settle a doubt.
    pub fn widen(&mut self, evidence: &Evidence, separator: Option<u8>) -> Result<bool, String> {
        let mut widening = Widening::new(&self.options, evidence, separator);
        widening.record(&mut self.root, evidence, None);
        let order = &mut self.context.calendar.order;
        *order = order.or(widening.date_order().ok());
        let has_doubt = widening.has_doubt || (order.is_none() && widening.date_order() == Err(true));
        if self.time.is_none() && evidence.objects > 0 {
            self.time = Some(EventTime::choose(&mut self.root, &self.options, evidence, self.has_clock)?);
        }
        self.refresh().map(|()| has_doubt)
    }

    /// Gives a table that has a header and no rows the time column that the names suggest, if any.
    pub fn settle_without_rows(&mut self) -> Result<(), String> {
        if self.time.is_none() {
            self.time = EventTime::choose(&mut self.root, &self.options, &Evidence::default(), false).ok();
        }
        self.refresh()
    }

    /// Works out what follows from the columns, after they have changed.
    pub fn refresh(&mut self) -> Result<(), String> {
        self.facts = self.root.measure()
            + usize::from(self.context.calendar.order.is_some())
            + usize::from(self.time.is_some());
        if self.root.width > COLUMNS_MAX {
            return Err(format!("a table has at most {COLUMNS_MAX} columns: declare those that are wanted"));
        }
        let Some(time) = &self.time else { return Ok(()) };
        if let Some(projection) = &self.projection {
            self.root.project(Some(projection), &time.paths());
        }
        let columns = self.root.columns.iter().enumerate();
        self.payload = columns.clone().position(|(_, column)| column.from == Some(Metadata::Payload));
        self.metadata = columns.clone().filter_map(|(index, column)| column.from.map(|_| index)).collect();
        let field =
            |(index, column)| if index == time.column { time.field(column) } else { stored_field(column) };
        self.schema = Arc::new(Schema::new(columns.map(field).collect::<Vec<_>>()));
        Ok(())
    }

    pub fn schema(&self) -> Option<SchemaRef> {
        self.time.as_ref().map(|_| Arc::clone(&self.schema))
    }

    /// The columns that the cells of CSV without a header stand for.
    pub fn positional_names(&self) -> Vec<String> {
        if self.root.is_closed {
            return self.options.data_columns().map(str::to_owned).collect();
        }
        let made_up =
            self.time.as_ref().filter(|time| time.source != TimeSource::Column).map(|time| time.column);
        let columns = self.root.columns.iter().enumerate();
        let written = columns.filter(|(index, column)| column.from.is_none() && Some(*index) != made_up);
        written.map(|(_, column)| column.name.clone()).collect()
    }

    /// Prepares for the records in so many bytes.
    #[inline]
    pub fn begin(&mut self, bytes: usize, envelope: Option<&Envelope<'_>>) {
        self.context.cells_left =
            self.context.cells_left.saturating_add(bytes.saturating_mul(CELLS_PER_BYTE_MAX));
        self.default_time_ms =
            self.time.as_ref().and_then(|time| match (&time.source, self.root.columns[time.column].from) {
                (TimeSource::Hidden, _) => Some(0),
                (TimeSource::Clock, _) => envelope?.number(Metadata::Timestamp),
                (_, from) => envelope?.number(from?),
            });
    }

    /// Completes the row whose fields have been pushed, and which was written as `record`.
    #[inline(always)]
    pub fn end_row(&mut self, record: &[u8]) -> Outcome {
        let Some(time) = &self.time else { return misfit("the table has no time column") };
        if self.root.columns[time.column].len() <= self.rows {
            let time_ms =
                time.derive(&mut self.root, self.rows, &mut self.context.calendar).or(self.default_time_ms);
            let column = &mut self.root.columns[time.column];
            let Some(time_ms) = time_ms else { return misfit(time.missing(column)) };
            column.push(self.rows, time_ms)?;
        }
        if let Some(payload) = self.payload {
            self.root.columns[payload].push_written(self.rows, record, Origin::String, &mut self.context)?;
        }
        self.context.spend(self.root.width)?;
        self.rows += 1;
        Ok(())
    }

    /// Fills in the metadata of the rows from `first` on.
    #[inline]
    pub fn stamp(&mut self, first: usize, envelope: &Envelope<'_>) -> Outcome {
        for &index in &self.metadata {
            let column = &mut self.root.columns[index];
            let (Some(from), true) = (column.from, column.len() <= first) else { continue };
            let mut row = first;
            while row < self.rows {
                match (envelope.number(from), envelope.bytes(from)) {
                    (Some(number), _) if matches!(column.kind, Kind::Time) => column.push(row, number)?,
                    (Some(number), _)
                        if let Some(value) = column.value_of(Number::Integer(number), &self.context) =>
                    {
                        column.push(row, value)?
                    }
                    (Some(number), _) => {
                        let mut digits = itoa::Buffer::new();
                        column.push_written(
                            row,
                            digits.format(number).as_bytes(),
                            Origin::Bare,
                            &mut self.context,
                        )?;
                    }
                    (_, Some(bytes)) => column.push_written(row, bytes, Origin::String, &mut self.context)?,
                    (None, None) => {}
                }
                if column.len() <= row {
                    break;
                }
                column.repeat(self.rows);
                row = column.len();
            }
        }
        Ok(())
    }

    /// Forgets the rows from `rows` on, and any part of one.
    pub fn truncate(&mut self, rows: usize) {
        self.root.columns.iter_mut().for_each(|column| column.truncate(rows));
        self.rows = rows;
    }

    /// Hands over the rows.
    pub fn finish(&mut self) -> RecordBatch {
        self.context.cells_left = CELLS_FREE;
        let schema = Arc::clone(&self.schema);
        let batch = match std::mem::take(&mut self.rows) {
            0 => RecordBatch::new_empty(schema),
            rows => {
                let columns = self.root.finish(rows, schema.fields());
                RecordBatch::try_new(schema, columns).expect("the schema was made from these columns")
            }
        };
        self.narrow(batch)
    }

    /// A batch of the schema, without the columns that nobody reads.
    pub fn narrow(&self, batch: RecordBatch) -> RecordBatch {
        if self.projection.is_some() && self.time.is_some() { self.root.narrow(batch) } else { batch }
    }
}

/// A name that the log keeps for itself gets an underscore, and so do the names that this could make.
fn stored_field(column: &Column) -> Field {
    let (mut field, mut metadata) = (column.field(), HashMap::new());
    if [TIME, "position"].contains(&column.name.trim_start_matches('_')) {
        metadata.insert(NAME_KEY.to_owned(), column.name.clone());
        field = field.with_name(format!("_{}", column.name));
    }
    metadata.extend(column.large_paths().into_iter().map(|path| (large_key(path), "true".to_owned())));
    field.with_metadata(metadata)
}
