//! Measures the log alone, on generated quads: `measure load|shuffled|append|open|read FOLDER [EVENTS]`.
//!
//! A thousand sensors report in turn, each a random number from 0.0 to 99.9. The batches are made beforehand,
//! so the times include no parsing. `append` ends as a crash would, for `open` to recover.

use std::collections::VecDeque;
use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
    UInt8Array, new_null_array,
};
use bifrons_log::{Commit, Kind, LoadOptions, Log, PartFilter, StreamSpec};
use rustix::time::{ClockId, clock_gettime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The allocator that the `bifrons` program uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const STREAM: &str = "sensors";
const SENSORS: usize = 1000;
const LOAD_BATCH_ROWS: usize = 50_000;
const APPEND_BATCH_ROWS: usize = 5000;
const COMMITS_IN_FLIGHT: usize = 16;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let events = arguments.get(2).map_or(Ok(20_000_000), |events| events.parse())?;
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["load", folder, ..] => load(folder, events, false),
        ["shuffled", folder, ..] => load(folder, events, true),
        ["append", folder, ..] => append(folder, events),
        ["open", folder] => timed("open", || Ok(Log::open(folder).map(std::mem::forget).map(|()| 1)?)),
        ["read", folder] => read(folder),
        _ => Err("usage: measure load|shuffled|append|open|read FOLDER [EVENTS]".into()),
    }
}

/// Prints the time that `work` takes, and the processor time for each of the items that it counts.
fn timed(label: &str, work: impl FnOnce() -> Result<usize>) -> Result<()> {
    let processor_ns = || {
        let time = clock_gettime(ClockId::ProcessCPUTime);
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let (start, start_ns) = (Instant::now(), processor_ns());
    let items = work()?;
    let each_ns = (processor_ns() - start_ns) / items as f64;
    println!("{label:<10} {items:>10} in {:>9.2?}, {each_ns:.2} core-ns each", start.elapsed());
    Ok(())
}

/// The spec, and a function from the number of a batch's first event to the batch.
fn generator(
    rows: usize,
    shuffled: Option<usize>,
) -> Result<(StreamSpec, impl Fn(usize) -> Result<RecordBatch>)> {
    let dictionary = |keys: Vec<i32>, entries: Vec<String>| -> ArrayRef {
        Arc::new(DictionaryArray::new(Int32Array::from(keys), Arc::new(StringArray::from(entries))))
    };
    let sensors = (0..SENSORS).map(|sensor| format!("<https://example.org/sensor/{sensor}>")).collect();
    let subjects = dictionary((0..rows).map(|row| (row % SENSORS) as i32).collect(), sensors);
    let predicates = dictionary(vec![0; rows], vec!["<https://example.org/value>".into()]);
    let graphs = new_null_array(subjects.data_type(), rows);
    let forms: ArrayRef = Arc::new(UInt8Array::from(vec![1; rows]));
    // There are more readings than a row group holds, so that no compression finds them repeated.
    let readings: Vec<i32> = (0..rows * 64).map(|_| fastrand::i32(0..1000)).collect();
    let digits: ArrayRef = Arc::new(readings.iter().map(|&digits| i64::from(digits)).collect::<Int64Array>());
    let objects =
        dictionary(readings, (0..1000).map(|digits| format!("{}.{}", digits / 10, digits % 10)).collect());
    let batch = move |first: usize| {
        let time =
            |event| (shuffled.map_or(event, |events| fastrand::usize(..events)) / SENSORS * 1000) as i64;
        let times = TimestampMillisecondArray::from_iter_values((first..first + rows).map(time));
        let offset = first % digits.len();
        Ok(RecordBatch::try_from_iter_with_nullable([
            ("time", Arc::new(times.with_timezone("UTC")) as ArrayRef, false),
            ("subject", subjects.clone(), false),
            ("predicate", predicates.clone(), false),
            ("object", objects.slice(offset, rows), false),
            ("graph", graphs.clone(), true),
            ("digits", digits.slice(offset, rows), true),
            ("form", forms.clone(), true),
        ])?)
    };
    let first: Result<RecordBatch> = batch(0);
    Ok((
        StreamSpec { kind: Kind::Quads, schema: first?.schema(), cluster_by: Some("predicate".into()) },
        batch,
    ))
}

fn load(folder: &str, events: usize, is_shuffled: bool) -> Result<()> {
    let (spec, batch) = generator(LOAD_BATCH_ROWS, is_shuffled.then_some(events))?;
    timed("load", || {
        let log = Log::open(folder)?;
        let mut loader = log.loader(STREAM, spec);
        for first in (0..events).step_by(LOAD_BATCH_ROWS) {
            loader.push(batch(first)?)?;
        }
        let loaded = loader.commit(LoadOptions::default())?;
        log.close()?;
        Ok(loaded.events as usize)
    })
}

fn append(folder: &str, events: usize) -> Result<()> {
    let (spec, batch) = generator(APPEND_BATCH_ROWS, None)?;
    let log = Log::open(folder)?;
    timed("append", || {
        let mut in_flight = VecDeque::new();
        for first in (0..events).step_by(APPEND_BATCH_ROWS) {
            in_flight.push_back(log.append(Commit::new().append(STREAM, spec.clone(), batch(first)?)));
            if in_flight.len() > COMMITS_IN_FLIGHT {
                in_flight.pop_front().map(|pending| pending.wait()).transpose()?;
            }
        }
        in_flight.into_iter().try_for_each(|pending| pending.wait().map(drop))?;
        Ok(events)
    })?;
    std::process::exit(0)
}

fn read(folder: &str) -> Result<()> {
    let snapshot = Log::open_read_only(folder)?.snapshot();
    let stream = snapshot.streams().next().ok_or("the store is empty")?;
    println!("{:.2} bytes an event", stream.segment_bytes() as f64 / stream.events() as f64);
    timed("parts", || Ok(stream.parts(&PartFilter::default()).len()))?;
    let parts = stream.parts(&PartFilter::default());
    for column in ["subject", "digits", "time", "object", "position"] {
        timed(column, || parts.iter().map(|part| Ok(black_box(part.read(column)?).len())).sum())?;
    }
    Ok(())
}
