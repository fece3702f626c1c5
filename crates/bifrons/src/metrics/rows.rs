//! The rows of a stream of metrics: from text, from another log, and for a look.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use bifrons_formats::input::{self, Input, InputFormat, ReadOptions, Summary, Timing};
use bifrons_log::{Loader, PartFilter, SERIES, Snapshot, StreamView};
use bifrons_metrics::{Dialect, Table, TextParser, Writer};
use itertools::Itertools;

use crate::error::Result;
use crate::store::Store;

/// A load looks for repeats among this many samples at a time.
const BATCH_SAMPLES: usize = 1 << 18;

/// Gives `loader` those samples of a text that neither it nor its stream has.
pub(crate) fn load(
    input: Input<'_>,
    format: InputFormat,
    options: &ReadOptions,
    writer: &mut Writer,
    loader: &mut Loader,
) -> Result<Summary> {
    let dialect = if format == InputFormat::OpenMetrics { Dialect::OpenMetrics } else { Dialect::Prometheus };
    let clock_ms = if let Timing::Clock(now_ms) = options.timing { Some(now_ms) } else { None };
    let (mut parser, mut events) = (TextParser::new(dialect, clock_ms), 0);
    let mut push = |writer: &mut Writer| -> Result<()> {
        events += writer.pending() as u64;
        let admitted = writer.admit(Some(loader))?;
        loader.build_on(admitted.rollbacks);
        Ok(loader.push(admitted.rows)?)
    };
    let summary = input::read_lines(input, options, |line| -> Result<_> {
        if writer.pending() >= BATCH_SAMPLES {
            push(writer)?;
        }
        Ok(parser.line(line, writer))
    })?;
    parser.finish(writer);
    push(writer)?;
    Ok(Summary { events, ..summary })
}

/// The samples of `stream` from `position` on that `target` lacks, as rows for its stream of the same name.
pub(crate) fn copy<'a>(
    snapshot: &'a Snapshot,
    stream: &StreamView,
    position: u64,
    target: &Store,
) -> impl Iterator<Item = Result<RecordBatch>> + use<'a> {
    let (mut writer, token) = target.writer(stream.name());
    stream.parts(&PartFilter { from_position: position, ..PartFilter::default() }).into_iter().map(
        move |part| {
            let _until_all_are_appended = &token;
            writer.add_part(snapshot, &part)?;
            Ok(writer.admit(None)?.rows)
        },
    )
}

/// Up to `count` samples from the part that a stream got last, as a table.
pub(crate) fn newest(snapshot: &Snapshot, stream: &StreamView, count: usize) -> Result<RecordBatch> {
    let table = Table::of(snapshot)?;
    let filter =
        PartFilter { from_position: stream.next_position().saturating_sub(1), ..PartFilter::default() };
    let Some(part) = stream.parts(&filter).pop() else { return Ok(RecordBatch::new_empty(table.schema())) };
    let backwards: UInt32Array = (0..part.rows() as u32).rev().take(count).collect();
    let (rows, schema) = (take_record_batch(&part.read_all()?, &backwards)?, table.schema());
    let column = |name: &String| match bifrons_metrics::spec().schema.index_of(name) {
        Ok(index) if name != SERIES => Ok(Arc::clone(rows.column(index))),
        _ => table.column(name, &rows[SERIES]),
    };
    let columns = schema.fields().iter().map(|field| column(field.name())).try_collect()?;
    Ok(RecordBatch::try_new(schema, columns)?)
}
