//! Writing columns of any type.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type, IntervalMonthDayNano};
use bifrons_formats::input::InputFormat;
use bifrons_formats::output::{OutputFormat, Shape, WriteError, Writer};

trials![
    every_type_has_its_json_and_its_csv,
    parquet_holds_every_type,
    a_table_aligns_numbers_to_the_right,
    all_cores_write_what_one_does
];

fn write(batch: &RecordBatch, format: OutputFormat) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), format, Shape::Rows, &batch.schema()).unwrap();
    writer.write(batch).unwrap();
    writer.finish().unwrap()
}

/// Columns of one row, with that row's JSON and CSV.
fn samples() -> Vec<(ArrayRef, &'static str, &'static str)> {
    let from_text = |text: &str, data_type: &str| {
        cast(&StringArray::from(vec![text]), &data_type.parse().unwrap()).unwrap()
    };
    let list =
        ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(9)]), Some(vec![Some(1), None])])
            .slice(1, 1);
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(1);
    map.values().append_value("x");
    map.append(true).unwrap();
    vec![
        (Arc::new(NullArray::new(1)), "null", "\"\""),
        (from_text("true", "Boolean"), "true", "true"),
        (from_text("-7", "Int8"), "-7", "-7"),
        (from_text("18446744073709551615", "UInt64"), "18446744073709551615", "18446744073709551615"),
        (from_text("0.1", "Float32"), "0.1", "0.1"),
        (from_text("NaN", "Float64"), "null", "NaN"),
        (from_text("-0.5", "Decimal128(5,2)"), "-0.50", "-0.50"),
        (from_text("120.034", "Decimal128(20,3)"), "120.034", "120.034"),
        (from_text("-12", "Decimal128(20,0)"), "-12", "-12"),
        (
            from_text("0.003", "Decimal128(38,30)"),
            "0.003000000000000000000000000000",
            "0.003000000000000000000000000000",
        ),
        (from_text("a long text with a \\", "Utf8"), r#""a long text with a \\""#, "a long text with a \\"),
        (from_text("=1+1", "Utf8View"), "\"=1+1\"", "'=1+1"),
        (from_text("a,\"b", "Dictionary(UInt8,Utf8)"), r#""a,\"b""#, r#""a,""b""#),
        (from_text("2024-01-31", "Date32"), "\"2024-01-31\"", "2024-01-31"),
        (
            Arc::new(TimestampMillisecondArray::from(vec![-500]).with_timezone("+02:00")),
            "\"1969-12-31T23:59:59.500Z\"",
            "1969-12-31T23:59:59.500Z",
        ),
        (
            Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(0, 2, 0)])),
            "\"2 days\"",
            "2 days",
        ),
        (Arc::new(DurationMillisecondArray::from(vec![1500])), "\"PT1.5S\"", "PT1.5S"),
        (cast(&list, &DataType::new_large_list(DataType::Int32, true)).unwrap(), "[1,null]", "\"[1,null]\""),
        (
            Arc::new(StructArray::try_from(vec![("l", Arc::new(list) as ArrayRef)]).unwrap()),
            r#"{"l":[1,null]}"#,
            r#""{""l"":[1,null]}""#,
        ),
        (Arc::new(map.finish()), r#"{"1":"x"}"#, r#""{""1"":""x""}""#),
    ]
}

fn every_type_has_its_json_and_its_csv() {
    let fine = (
        Arc::new(TimestampNanosecondArray::from(vec![1000])) as _,
        "\"1970-01-01T00:00:00.000001Z\"",
        "1970-01-01T00:00:00.000001Z",
    );
    for (array, json, csv) in samples().into_iter().chain([fine]) {
        let batch = RecordBatch::try_from_iter([("window_end", array)]).unwrap();
        let text = |format| String::from_utf8(write(&batch, format)).unwrap();
        assert_eq!(text(OutputFormat::JsonLines), format!("{{\"window_end\":{json}}}\n"));
        assert_eq!(text(OutputFormat::Csv), format!("window_end\n{csv}\n"));
    }
}

fn parquet_holds_every_type() {
    for (array, json, _) in samples() {
        let file = write(&RecordBatch::try_from_iter([("v", array)]).unwrap(), OutputFormat::Parquet);
        assert_eq!(super::rows(file, InputFormat::Parquet, "static"), [format!("{{\"v\":{json}}}")]);
    }
}

fn a_table_aligns_numbers_to_the_right() {
    let columns: [(_, ArrayRef); 2] = [
        ("speed", Arc::new(Float64Array::from(vec![Some(1.5), None]))),
        ("road", Arc::new(StringArray::from(vec!["a", "\u{1B}b"]))),
    ];
    let text = write(&RecordBatch::try_from_iter(columns).unwrap(), OutputFormat::Table);
    assert_eq!(String::from_utf8(text).unwrap(), "speed  road\n-----  -------\n  1.5  a\n       \\u{1b}b\n");
    assert!(OutputFormat::SparqlJson.check(Shape::Rows).is_err());
}

fn all_cores_write_what_one_does() {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..20_000));
    let batch = RecordBatch::try_from_iter([("n", cast(&numbers, &DataType::Utf8).unwrap())]).unwrap();
    for (format, shape) in [
        (OutputFormat::Csv, Shape::Rows),
        (OutputFormat::Csv, Shape::Solutions),
        (OutputFormat::JsonLines, Shape::Rows),
        (OutputFormat::Table, Shape::Rows),
    ] {
        let writer = || Writer::new(Vec::new(), format, shape, &batch.schema()).unwrap();
        let parts = || [(0, 3), (3, 0), (3, 19_997)].map(|(start, rows)| Ok(batch.slice(start, rows)));
        let (mut one, mut all) = (writer(), writer());
        one.write(&batch).unwrap();
        assert_eq!(all.write_all::<WriteError>(parts().into_iter()).unwrap(), 20_000);
        assert!(all.finish().unwrap() == one.finish().unwrap(), "{format}");

        let failure = Err(WriteError::Format("midway".into()));
        let endless =
            parts().into_iter().chain([failure]).chain(std::iter::repeat_with(|| Ok(batch.clone())));
        assert_eq!(writer().write_all(endless).unwrap_err().to_string(), "midway");
    }
}
