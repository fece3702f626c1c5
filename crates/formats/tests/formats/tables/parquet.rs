//! Parquet input.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, LargeStringArray, RecordBatch, Time32SecondArray,
    TimestampNanosecondArray,
};
use bifrons_formats::input::InputFormat::{Json, Parquet};
use bifrons_formats::input::{ReadError, ReadOptions};
use parquet::arrow::ArrowWriter;

use super::{assert_refused, batches, options, rows};

trials![
    columns_take_the_types_of_tables,
    nested_columns_agree_with_json,
    bad_rows_are_refused_or_skipped,
    a_damaged_file_is_an_error
];

pub fn file(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn sample() -> Vec<u8> {
    let columns: [(_, ArrayRef); 4] = [
        ("at", Arc::new(TimestampNanosecondArray::from(vec![-1, 3_600_000_000_000]))),
        ("road", Arc::new(LargeStringArray::from(vec![Some("17"), None]))),
        ("n", Arc::new(Int32Array::from(vec![1, 300]))),
        ("epoch", Arc::new(Int64Array::from(vec![Some(1_700_000_000), None]))),
    ];
    file(&RecordBatch::try_from_iter(columns).unwrap())
}

fn columns_take_the_types_of_tables() {
    let expected = [
        r#"{"at":"1969-12-31T22:59:59.999Z","road":"17","n":1,"epoch":1700000000}"#,
        r#"{"at":"1970-01-01T00:00:00Z","road":null,"n":300,"epoch":null}"#,
    ];
    assert_eq!(rows(sample(), Parquet, "time_zone=+01:00"), expected);
    let schema = |bytes: &[u8], format| batches(bytes, format, &options("")).unwrap().1.schema;
    assert_eq!(
        schema(&sample(), Parquet),
        schema(br#"{"at":"2024-01-31 00:00","road":"x","n":1,"epoch":1}"#, Json)
    );
    assert_eq!(rows(sample(), Parquet, "static ROAD:Int32 n:Utf8")[0], r#"{"ROAD":17,"n":"1"}"#);
    let clocks =
        arrow::compute::cast(&Time32SecondArray::from(vec![61]), &"Time32(ms)".parse().unwrap()).unwrap();
    assert_eq!(
        rows(file(&RecordBatch::try_from_iter([("t", clocks)]).unwrap()), Parquet, "static"),
        [r#"{"t":"00:01:01"}"#]
    );
}

fn nested_columns_agree_with_json() {
    let json = r#"{"a":{"t":1700000000,"l":[{"s":"x"},null]}} {"a":null,"b":{"t":1700000001.5}}"#;
    let (batches, _) = batches(json.as_bytes(), Json, &options("static")).unwrap();
    let parquet = file(&batches[0].project(&[1, 2]).unwrap());
    assert_eq!(rows(parquet, Parquet, "time=a.t,b.t"), rows(json, Json, "time=a.t,b.t"));
}

fn bad_rows_are_refused_or_skipped() {
    assert_refused(sample(), Parquet, "time=epoch", "row 2: this row has no time");
    assert_refused(sample(), Parquet, "static n:Int8", "row 2: n is of the type Int8");
    assert_refused(sample(), Parquet, "static m:Int8", "the declared column m is not among");
    assert_eq!(
        rows(sample(), Parquet, "skip epoch:Int64 time=epoch"),
        [r#"{"epoch":"2023-11-14T22:13:20Z"}"#]
    );
    let zeros =
        file(&RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![0; 20_000])) as _)]).unwrap());
    let limited = ReadOptions { bytes_max: Some(10_000), ..options("static") };
    assert!(matches!(batches(&zeros, Parquet, &limited), Err(ReadError::TooLarge(_))));
}

fn a_damaged_file_is_an_error() {
    let sample = sample();
    for damaged in [&sample[..sample.len() - 1], &sample[sample.len() / 2..], b"a,b\n", b""] {
        assert_refused(damaged, Parquet, "", "cannot be read as Parquet");
    }
}
