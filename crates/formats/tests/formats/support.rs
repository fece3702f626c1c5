//! Reading into plain rows, with the promises of the schema checked on the way.

use std::collections::HashSet;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type, TimestampMillisecondType, UInt8Type};
use bifrons_formats::input::{BadInput, Input, InputFormat, ReadError, ReadOptions, Summary, Timing, read};
use bifrons_formats::quads;
use bifrons_term::Packed;

/// A time, and the spellings of three or four terms.
pub type Event = (i64, Vec<String>);

pub fn options(timing: Timing) -> ReadOptions {
    ReadOptions { timing, ..ReadOptions::default() }
}

pub fn static_graph() -> ReadOptions {
    options(Timing::Static { graph: None })
}

pub fn events_of(batch: &RecordBatch) -> Vec<Event> {
    assert_eq!(batch.schema(), quads::schema());
    let columns = [quads::SUBJECT, quads::PREDICATE, quads::OBJECT, quads::GRAPH].map(|name| {
        let column = batch[name].as_dictionary::<Int32Type>();
        let values = column.values().as_string::<i32>();
        let cells: Vec<_> = column.keys_iter().map(|key| Some(values.value(key?))).collect();
        let used: HashSet<_> = cells.iter().flatten().collect();
        assert_eq!(used.len(), values.len(), "the dictionary of {name} has a repeated or unused value");
        cells
    });
    let digits = batch[quads::DIGITS].as_primitive::<Int64Type>();
    let forms = batch[quads::FORM].as_primitive::<UInt8Type>();
    for ((object, digits), form) in columns[2].iter().zip(digits).zip(forms) {
        assert_eq!(
            (digits, form),
            object.and_then(Packed::of).map(|packed| (packed.digits, packed.form)).unzip()
        );
    }
    let times = batch[quads::TIME].as_primitive::<TimestampMillisecondType>().values().iter();
    let terms = |row: usize| columns.iter().filter_map(|cells| cells[row].map(str::to_owned)).collect();
    times.enumerate().map(|(row, &time_ms)| (time_ms, terms(row))).collect()
}

pub fn read_input(
    input: Input<'_>,
    format: InputFormat,
    options: &ReadOptions,
) -> Result<(Vec<Event>, Summary), ReadError> {
    let mut events = Vec::new();
    let summary = read(input, format, options, |batch| {
        assert_ne!(batch.num_rows(), 0);
        events.extend(events_of(&batch));
        Ok::<_, ReadError>(())
    })?;
    assert_eq!(summary.events, events.len() as u64);
    Ok((events, summary))
}

pub fn read_bytes(
    bytes: impl AsRef<[u8]>,
    format: InputFormat,
    options: &ReadOptions,
) -> Result<(Vec<Event>, Summary), ReadError> {
    read_input(Input::new("sample", bytes.as_ref()), format, options)
}

/// Each event as one line.
pub fn show(events: &[Event]) -> Vec<String> {
    events.iter().map(|(time_ms, terms)| format!("{time_ms} {}", terms.join(" "))).collect()
}

#[track_caller]
pub fn shown(bytes: impl AsRef<[u8]>, format: InputFormat, options: &ReadOptions) -> Vec<String> {
    show(&read_bytes(bytes, format, options).unwrap().0)
}

#[track_caller]
pub fn refusal(bytes: impl AsRef<[u8]>, format: InputFormat, options: &ReadOptions) -> BadInput {
    match read_bytes(bytes, format, options) {
        Err(ReadError::Bad(bad)) => *bad,
        other => panic!("expected bad input, got {other:?}"),
    }
}

/// The spellings of a quad that Oxigraph parsed.
pub fn spellings(quad: &oxrdf::Quad) -> Vec<String> {
    let mut object = String::new();
    bifrons_term::spelling::spell(quad.object.as_ref(), &mut object);
    let graph = (!quad.graph_name.is_default_graph()).then(|| quad.graph_name.to_string());
    [quad.subject.to_string(), quad.predicate.to_string(), object].into_iter().chain(graph).collect()
}

/// The quads with canonical blank nodes, so that isomorphic datasets are equal.
pub fn canonical(quads: impl IntoIterator<Item = Vec<String>>) -> oxrdf::Dataset {
    let term = |spelling: &String| bifrons_term::spelling::Spelled::parse(spelling).to_term().to_string();
    let line = |terms: Vec<String>| terms.iter().map(term).collect::<Vec<_>>().join(" ") + " .\n";
    let text: String = quads.into_iter().map(line).collect();
    let mut dataset: oxrdf::Dataset =
        oxttl::NQuadsParser::new().for_slice(&text).map(Result::unwrap).collect();
    dataset.canonicalize(oxrdf::dataset::CanonicalizationAlgorithm::Unstable);
    dataset
}
