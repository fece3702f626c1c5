//! Parquet input. A column whose type is the table's is handed on as it is. Any other goes through its text, by
//! the same rules as CSV and JSON.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, StringArray, StructArray,
    TimestampMillisecondArray, new_null_array,
};
use arrow::compute::{cast, filter, max, min};
use arrow::datatypes::{
    DataType, Field, Fields, Int64Type, Schema, SchemaRef, TimeUnit, TimestampMillisecondType,
};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::reader::ChunkReader;

use super::Envelope;
use super::cells::{Context, Origin};
use super::column::{Column, Kind};
use super::event_time::TimeSource;
use super::fault::{Fault, Outcome, misfit};
use super::file::usage;
use super::layout::Table;
use super::numbers::EXACT_MAX;
use super::record::Record;
use super::survey::Surveyor;
use crate::input::source::Source;
use crate::input::{BadInput, ReadError, ReadOptions, Summary};
use crate::output::values::{Plain, Values};
use crate::time;

const BATCH_ROWS: usize = 128 * 1024;
/// Parquet is read from its end, so a longer input that is no file waits in a temporary one.
const MEMORY_BYTES_MAX: usize = 64 << 20;

pub(in crate::input) fn read<E: From<ReadError>>(
    source: &mut Source<'_>,
    options: &ReadOptions,
    mut sink: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<Summary, E> {
    let (name, mut table) = (&source.name.clone(), Table::new(options, false)?);
    let mut batches = open(source, &mut table, options.skip_bad)?;
    let (mut summary, mut decoded_bytes) = (Summary { hash: source.hash(), ..Summary::default() }, 0);
    while let Some(batch) = guarded(name, || batches.next().transpose())? {
        table.begin(0, Envelope::of_clock(&options.timing).as_ref());
        let mut converter = Converter { first_bad: None, is_good: Vec::new() };
        let mut columns = converter.table(&mut table, &batch).map_err(|fault| usage(name, fault.cause()))?;
        let first_row = summary.events + summary.skipped + 1;
        if let Some((row, fault)) = converter.first_bad {
            let cause = format!("row {}: {}", first_row + row as u64, fault.cause());
            summary.skip(options.skip_bad, || BadInput::new(name, None, b"", &cause))?;
            let is_good = BooleanArray::from(converter.is_good);
            summary.skipped += is_good.false_count() as u64 - 1;
            columns = guarded(name, || columns.iter().map(|column| filter(column, &is_good)).collect())?;
        }
        table.refresh().map_err(|cause| usage(name, &cause))?;
        let batch = guarded(name, || RecordBatch::try_new(Arc::clone(&table.schema), columns))?;
        // A few bytes of Parquet can stand for any number of rows.
        decoded_bytes += batch.get_array_memory_size() as u64;
        if let Some(bytes_max) = options.bytes_max.filter(|&bytes_max| decoded_bytes > bytes_max) {
            return Err(ReadError::too_long(name, bytes_max).into());
        }
        summary.events += batch.num_rows() as u64;
        if batch.num_rows() > 0 {
            sink(table.narrow(batch))?;
        }
    }
    Ok(Summary { schema: table.schema(), ..summary })
}

/// The columns that a table would have with those of an input.
pub(in crate::input) fn guess(
    source: &mut Source<'_>,
    options: &ReadOptions,
) -> Result<Option<SchemaRef>, ReadError> {
    let (name, mut table) = (&source.name.clone(), Table::new(options, false)?);
    match source.file.take() {
        Some(file) => reader(name, file, &mut table, false)?,
        None => open(source, &mut table, false)?,
    };
    Ok(table.schema())
}

/// The library panics on some damaged files.
fn guarded<T, E: ToString>(name: &str, work: impl FnOnce() -> Result<T, E>) -> Result<T, ReadError> {
    let outcome = catch_unwind(AssertUnwindSafe(|| work().map_err(|error| error.to_string())));
    outcome.unwrap_or_else(|_| Err("it is damaged".into())).map_err(|cause| {
        BadInput::new(name, None, b"", &format!("this cannot be read as Parquet: {cause}")).into()
    })
}

/// Reads all of `source`, for its hash, and widens `table` by its columns.
fn open(
    source: &mut Source<'_>,
    table: &mut Table,
    skip_bad: bool,
) -> Result<ParquetRecordBatchReader, ReadError> {
    let (name, mut head) = (&source.name.clone(), Vec::new());
    let unreadable = |error| ReadError::unreadable(name, error);
    if let Some(file) = source.file.take() {
        source.skip_rest().map_err(unreadable)?;
        return reader(name, file, table, skip_bad);
    }
    if source.take(MEMORY_BYTES_MAX as u64).read_to_end(&mut head).map_err(unreadable)? < MEMORY_BYTES_MAX {
        return reader(name, bytes::Bytes::from(head), table, skip_bad);
    }
    let mut file = tempfile::tempfile().map_err(unreadable)?;
    file.write_all(&head).and_then(|()| io::copy(source, &mut file)).map_err(unreadable)?;
    reader(name, file, table, skip_bad)
}

/// Leaves out the unread columns, unless a bad value in one of them would leave out its row.
fn reader(
    name: &str,
    bytes: impl ChunkReader + 'static,
    table: &mut Table,
    skip_bad: bool,
) -> Result<ParquetRecordBatchReader, ReadError> {
    let metadata = guarded(name, || metadata(&bytes))?;
    let fields = metadata.schema().fields().clone();
    let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    let evidence = Surveyor::new(None).of_type(&DataType::Struct(fields));
    (table.options.check_present(&names).and_then(|()| table.widen(&evidence, None)))
        .map_err(|cause| usage(name, &cause))?;
    let leaves = metadata.parquet_schema();
    let is_read = |&leaf: &usize| skip_bad || !table.root.is_unread(leaves.column(leaf).path().parts());
    let mask = ProjectionMask::leaves(leaves, (0..leaves.num_columns()).filter(is_read));
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata);
    guarded(name, || builder.with_projection(mask).with_batch_size(BATCH_ROWS).build())
}

fn metadata(bytes: &impl ChunkReader) -> parquet::errors::Result<ArrowReaderMetadata> {
    // The writer's own layout of strings and lists is of no use here, and Parquet's dictionaries are.
    let found = ArrowReaderMetadata::load(bytes, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let labels = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let wanted = found.schema().fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 => Field::clone(field).with_data_type(labels.clone()),
        _ => Field::clone(field),
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(wanted.collect::<Fields>())));
    ArrowReaderMetadata::try_new(Arc::clone(found.metadata()), options)
}

/// Gives one batch the table's types, and notes the rows that cannot have them.
struct Converter {
    first_bad: Option<(usize, Box<Fault>)>,
    /// Empty within a list, where a bad value cannot be left out.
    is_good: Vec<bool>,
}

impl Converter {
    fn note(&mut self, row: usize, outcome: Outcome) -> Outcome {
        let Err(fault) = outcome else { return Ok(()) };
        let Some(is_good) = self.is_good.get_mut(row) else { return Err(fault) };
        *is_good = false;
        if self.first_bad.as_ref().is_none_or(|(first, _)| row < *first) {
            self.first_bad = Some((row, fault));
        }
        Ok(())
    }

    fn table(&mut self, table: &mut Table, batch: &RecordBatch) -> Outcome<Vec<ArrayRef>> {
        self.is_good = vec![true; batch.num_rows()];
        let mut columns = self.record(&mut table.root, &batch.clone().into(), &mut table.context)?;
        let Some(time) = table.time.as_ref().filter(|time| columns[time.column].null_count() > 0) else {
            return Ok(columns);
        };
        let paths =
            if let TimeSource::Fields(_, paths) = &time.source { paths } else { &vec![vec![time.column]] };
        let at_path = |path: &Vec<usize>| {
            let array =
                path[1..].iter().fold(&columns[path[0]], |array, &index| array.as_struct().column(index));
            array.as_primitive::<TimestampMillisecondType>().clone()
        };
        let (sources, mut times): (Vec<_>, _) = (paths.iter().map(at_path).collect(), Vec::new());
        for row in 0..batch.num_rows() {
            let own = sources.iter().find(|source| source.is_valid(row)).map(|source| source.value(row));
            let time_ms = own.or(table.default_time_ms);
            if time_ms.is_none() {
                self.note(row, misfit(time.missing(&table.root.columns[time.column])))?;
            }
            times.push(time_ms.unwrap_or(0));
        }
        columns[time.column] = Arc::new(TimestampMillisecondArray::from(times).with_timezone(time::ZONE));
        Ok(columns)
    }

    fn record(
        &mut self,
        record: &mut Record,
        array: &StructArray,
        context: &mut Context,
    ) -> Outcome<Vec<ArrayRef>> {
        let mut sources = vec![None; record.columns.len()];
        let (fields, children) = array.flatten();
        for (field, child) in fields.iter().zip(children) {
            let index =
                record.member(field.name().as_bytes()).and_then(|member| record.members[member].column);
            if index.is_some_and(|index| sources[index].replace(child).is_some()) {
                return misfit(format!("two columns are named {}", field.name()));
            }
        }
        let convert = |(column, source): (&mut Column, Option<ArrayRef>)| match source {
            Some(source) => self.column(column, &source, context),
            None => Ok(new_null_array(&column.data_type(), array.len())),
        };
        record.columns.iter_mut().zip(sources).map(convert).collect()
    }

    fn column(&mut self, column: &mut Column, array: &ArrayRef, context: &mut Context) -> Outcome<ArrayRef> {
        let (wanted, nulls) = (column.data_type(), array.nulls().cloned());
        Ok(match (&mut column.kind, array.data_type(), &wanted) {
            (Kind::Struct(record), DataType::Struct(_), DataType::Struct(fields)) => {
                Arc::new(StructArray::try_new(
                    fields.clone(),
                    self.record(record, array.as_struct(), context)?,
                    nulls,
                )?)
            }
            (Kind::List(items), DataType::List(_), DataType::List(item)) => {
                let (list, mut within) =
                    (array.as_list::<i32>(), Self { first_bad: None, is_good: Vec::new() });
                let values = within.column(items, list.values(), context)?;
                Arc::new(ListArray::try_new(Arc::clone(item), list.offsets().clone(), values, nulls)?)
            }
            (Kind::Time, DataType::Timestamp(unit, zone), _) => {
                self.times(column, array, *unit, zone.is_some(), context)?
            }
            (_, own, DataType::Int64) if own.is_integer() && *own != DataType::UInt64 => {
                let array = cast(array, &wanted)?;
                let integers = array.as_primitive::<Int64Type>();
                if [min(integers), max(integers)]
                    .iter()
                    .flatten()
                    .any(|value| value.unsigned_abs() > EXACT_MAX as u64)
                {
                    column.allow_large();
                }
                array
            }
            (_, own, _) if *own == wanted => Arc::clone(array),
            (_, DataType::FixedSizeBinary(_), DataType::Binary) => cast(array, &wanted)?,
            (_, DataType::Binary, _) => self.through_text(column, &cast_strictly(array)?, context)?,
            _ => self.through_text(column, array, context)?,
        })
    }

    fn times(
        &mut self,
        column: &Column,
        array: &ArrayRef,
        unit: TimeUnit,
        is_zoned: bool,
        context: &mut Context,
    ) -> Outcome<ArrayRef> {
        let counts = cast(array, &DataType::Int64)?;
        let mut times = Vec::with_capacity(array.len());
        for (row, &count) in counts.as_primitive::<Int64Type>().values().iter().enumerate() {
            let local_ms = match unit {
                TimeUnit::Second => count.saturating_mul(1000),
                TimeUnit::Millisecond => count,
                TimeUnit::Microsecond => count.div_euclid(1000),
                TimeUnit::Nanosecond => count.div_euclid(1_000_000),
            };
            let time_ms = context.calendar.of_local(local_ms, is_zoned.then_some(0));
            if time_ms.is_none() && array.is_valid(row) {
                self.note(row, misfit(format!("{} is outside the years 1 to 9999", column.path)))?;
            }
            times.push(time_ms.unwrap_or(0));
        }
        Ok(Arc::new(
            TimestampMillisecondArray::new(times.into(), array.nulls().cloned()).with_timezone(time::ZONE),
        ))
    }

    fn through_text(
        &mut self,
        column: &mut Column,
        array: &ArrayRef,
        context: &mut Context,
    ) -> Outcome<ArrayRef> {
        let (mut values, mut written) = (Values::new(array)?, Vec::new());
        for row in 0..array.len() {
            written.clear();
            let outcome = match values.plain(row, &mut written) {
                Plain::Null => continue,
                Plain::Text(text) => column.push_written(row, text.as_bytes(), Origin::String, context),
                Plain::Written | Plain::Nested => column.push_written(row, &written, Origin::Bare, context),
            };
            self.note(row, outcome)?;
        }
        Ok(column.finish(array.len(), &column.data_type()))
    }
}

/// Bytes as the text that they must be.
fn cast_strictly(bytes: &ArrayRef) -> Outcome<ArrayRef> {
    Ok(Arc::new(StringArray::try_from_binary(bytes.as_binary::<i32>().clone())?))
}
