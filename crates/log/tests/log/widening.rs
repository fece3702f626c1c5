//! Schemas that widen: every row must read the same from the tail, a replay, a segment and a merged segment.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::json::{LineDelimitedWriter, ReaderBuilder};
use bifrons_log::{Commit, Kind, LoadOptions, Log, PartFilter, StreamSpec};

use crate::support::{self, copy_of, folder, trials};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        old_rows_read_in_the_widest_schema,
        a_load_widens_as_it_goes,
        a_conflict_is_refused_by_name,
        a_stream_without_events_takes_any_shape,
    ]
}

/// One row at time 0, from the types of its other columns and their JSON.
fn row(columns: &[(&str, &str)], json: &str) -> (StreamSpec, RecordBatch) {
    let time = Field::new("time", DataType::Timestamp(TimeUnit::Millisecond, None), false);
    let time = time.with_metadata([("name".to_owned(), "at".to_owned())].into());
    let others = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.parse().unwrap(), true));
    let schema = Arc::new(Schema::new(others.chain([time]).collect::<Vec<_>>()));
    let line = format!(r#"{{"time":0,{json}}}"#);
    let batch = ReaderBuilder::new(schema.clone()).build(line.as_bytes()).unwrap().next().unwrap().unwrap();
    (StreamSpec { kind: Kind::Table, schema, cluster_by: None }, batch)
}

fn rows() -> [(StreamSpec, RecordBatch); 3] {
    let narrow = [("n", "Int64"), ("later", "Null"), ("s", r#"List(Struct("a": Int64, "z": Null))"#)];
    let wide = [("s", r#"List(Struct("b": Utf8, "a": Float64))"#), ("later", "Boolean"), ("n", "Float64")];
    [
        row(&narrow, r#""n":1,"s":[{"a":2}]"#),
        row(&wide, r#""n":1.5,"later":true,"s":[{"a":2.5,"b":"x"},null]"#),
        row(&[("new", "Utf8"), ("s", "List(Null)")], r#""new":"y","s":[null]"#),
    ]
}

fn append(log: &Log, (spec, batch): (StreamSpec, RecordBatch)) -> bifrons_log::Result<()> {
    log.append(Commit::new().append("t", spec, batch)).wait().map(drop)
}

fn assert_has_all_rows(log: &Log) {
    let stream = log.snapshot().stream("t").unwrap().clone();
    assert_eq!(stream.spec().schema.field_with_name("time").unwrap().metadata()["name"], "at");
    let mut writer = LineDelimitedWriter::new(Vec::new());
    stream
        .rows_from(0)
        .for_each(|rows| writer.write(&rows.unwrap().project(&[0, 1, 2, 4]).unwrap()).unwrap());
    let expected = r#"{"n":1.0,"s":[{"a":2.0}]}
{"n":1.5,"later":true,"s":[{"a":2.5,"b":"x"},null]}
{"s":[null],"new":"y"}
"#;
    assert_eq!(String::from_utf8(writer.into_inner()).unwrap(), expected);
    let parts = stream.parts(&PartFilter::default());
    assert_eq!(parts.iter().map(|part| part.null_count("new")).sum::<usize>(), 2);
    assert!(parts.iter().all(|part| part.constant_integer("n").is_none()));
}

fn old_rows_read_in_the_widest_schema() {
    for flushes in [false, true] {
        let store = folder();
        let log = Log::open(&store).unwrap();
        let mut first_ids = Vec::new();
        for row in rows() {
            append(&log, row).unwrap();
            if flushes {
                log.flush().unwrap();
            }
            first_ids.push(log.snapshot().stream("t").unwrap().parts(&PartFilter::default())[0].id());
        }
        assert_ne!(first_ids[0], first_ids[1], "a cache must not serve the narrow column");
        assert_has_all_rows(&log);
        assert_has_all_rows(&Log::open(copy_of(&store).path()).unwrap());
        log.flush().and_then(|()| log.compact()).unwrap();
        assert_has_all_rows(&log);
    }
}

fn a_load_widens_as_it_goes() {
    for segment_rows in [1, 100] {
        let store = folder();
        let log = Log::open_with(&store, bifrons_log::Options { segment_rows, ..support::SMALL }).unwrap();
        let mut loader = log.loader("t", rows()[0].0.clone());
        rows().into_iter().for_each(|(_, batch)| loader.push(batch).unwrap());
        loader.commit(LoadOptions::default()).unwrap();
        assert_has_all_rows(&log);
        log.close().unwrap();
        assert_has_all_rows(&Log::open(&store).unwrap());
    }
}

fn a_conflict_is_refused_by_name() {
    let log = Log::scratch();
    append(&log, row(&[("s", r#"Struct("a": Int64)"#)], r#""s":{"a":1}"#)).unwrap();
    let error = append(&log, row(&[("s", r#"Struct("a": Utf8)"#)], r#""s":{"a":"x"}"#)).unwrap_err();
    assert_eq!(error.to_string(), r#"stream "t" holds integers in its column "s.a", not text"#);
    let error = log.append(support::commit("t", &support::events(0..1))).wait().unwrap_err();
    assert_eq!(error.to_string(), r#"stream "t" holds table rows, not RDF events"#);
}

fn a_stream_without_events_takes_any_shape() {
    let log = Log::scratch();
    support::append(&log, "t", &[]);
    rows().into_iter().for_each(|row| append(&log, row).unwrap());
    assert_eq!(log.snapshot().stream("t").unwrap().spec().kind, Kind::Table);
    assert_has_all_rows(&log);
}
