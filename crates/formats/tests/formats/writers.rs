//! Every output format.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::util::display::array_value_to_string;
use bifrons_formats::input::{InputFormat, ReadOptions};
use bifrons_formats::output::{JsonRows, OutputFormat, Shape, WINDOW_END, WriteError, Writer};
use bifrons_term::spelling::Spelled;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use sparesults::{QueryResultsFormat, QueryResultsParser, SliceQueryResultsParserOutput};

use crate::support::{canonical, read_bytes, static_graph};

trials![
    json_lines_hold_plain_values,
    csv_text_never_becomes_a_formula,
    tables_are_aligned_and_harmless,
    parquet_types_follow_all_rows,
    sparql_results_keep_every_term,
    answers_are_booleans_unless_they_have_instants,
    graphs_can_be_read_back,
    event_lines_can_be_loaded_unchanged,
    empty_results_have_their_header,
    flushing_gives_every_row_so_far,
    what_a_format_cannot_hold_is_refused,
    formats_follow_names_extensions_and_media_types,
];

const START_MS: i64 = 1_407_482_700_000;

fn typed(lexical: &str, datatype: &str) -> String {
    format!("\"{lexical}\"^^<http://www.w3.org/2001/XMLSchema#{datatype}>")
}

/// An empty spelling is unbound. Instants are 500 ms apart.
fn batch(has_window_end: bool, columns: &[(&str, &[&str])]) -> RecordBatch {
    let times = (0..columns[0].1.len() as i64).map(|row| START_MS + 500 * row);
    let times: ArrayRef = Arc::new(TimestampMillisecondArray::from_iter_values(times).with_timezone("UTC"));
    let terms = columns.iter().map(|(name, cells)| {
        let cells: StringArray =
            cells.iter().map(|cell| Some(cell).filter(|cell| !cell.is_empty())).collect();
        (*name, Arc::new(cells) as ArrayRef)
    });
    RecordBatch::try_from_iter(has_window_end.then_some((WINDOW_END, times)).into_iter().chain(terms))
        .unwrap()
}

fn write(format: &str, shape: Shape, batch: &RecordBatch) -> Result<Vec<u8>, WriteError> {
    let mut writer = Writer::new(Vec::new(), format.parse()?, shape, &batch.schema())?;
    let half = batch.num_rows() / 2;
    writer.write(&batch.slice(0, half))?;
    writer.write(&batch.slice(half, batch.num_rows() - half))?;
    writer.finish()
}

fn text(format: &str, shape: Shape, batch: &RecordBatch) -> String {
    String::from_utf8(write(format, shape, batch).unwrap()).unwrap()
}

fn json_lines_hold_plain_values() {
    for (spelling, json) in [
        ("<a:x>".to_owned(), "\"a:x\""),
        ("_:b".to_owned(), "\"_:b\""),
        ("\"52\"".to_owned(), "\"52\""),
        (r#""é\n\"\u0001"@da"#.to_owned(), r#""é\n\"\u0001""#),
        ("-20.50".to_owned(), "-20.50"),
        (typed("+007", "int"), "7"),
        (typed("-.5", "decimal"), "-0.5"),
        (typed("5.", "decimal"), "5"),
        (typed("00.E+3", "double"), "0E+3"),
        (typed("1.5E3", "float"), "1.5E3"),
        (typed("1.5", "integer"), "\"1.5\""),
        (typed("1e", "double"), "\"1e\""),
        (typed(".", "decimal"), "\".\""),
        (typed("NaN", "double"), "\"NaN\""),
        (typed("-INF", "double"), "\"-INF\""),
        (typed("1", "boolean"), "true"),
        (typed("2014-08-08T09:25:00+02:00", "dateTime"), "\"2014-08-08T07:25:00Z\""),
    ] {
        let line = text("jsonl", Shape::Solutions, &batch(false, &[("v", &[&spelling])]));
        assert_eq!(line, format!("{{\"v\":{json}}}\n"));
        serde_json::from_str::<serde_json::Value>(&line).unwrap();
    }
    let rows = batch(true, &[("v", &["", "1"])]);
    let lines =
        [r#"{"window_end":"2014-08-08T07:25:00Z"}"#, r#"{"window_end":"2014-08-08T07:25:00.500Z","v":1}"#];
    assert_eq!(text("jsonl", Shape::Solutions, &rows), lines.join("\n") + "\n");
    let mut object = Vec::new();
    JsonRows::new(&rows).unwrap().write(1, &mut object);
    assert_eq!(object, lines[1].as_bytes());
}

fn csv_text_never_becomes_a_formula() {
    let cells =
        ["-5", "\"-5\"", "\"-5+A1\"", "\" =A1\"", "\"@x\"", r#""a;=1""#, r#""\t\"a\",\nb""#, "<a:x,y>", ""];
    let csv = text("csv", Shape::Solutions, &batch(false, &[("v", &cells)]));
    let fields: Vec<_> = csv::Reader::from_reader(csv.as_bytes())
        .records()
        .map(|record| record.unwrap()[0].to_owned())
        .collect();
    assert_eq!(fields, ["-5", "-5", "'-5+A1", "' =A1", "'@x", "a;=1", "'\t\"a\",\nb", "a:x,y", ""]);
    assert!(csv.contains("\n\"a;=1\"\n"));
    let rows = batch(true, &[("a", &[&typed("-1E3", "double")]), ("b", &[""])]);
    assert_eq!(text("csv", Shape::Solutions, &rows), "window_end,a,b\n2014-08-08T07:25:00Z,-1E3,\n");
}

fn tables_are_aligned_and_harmless() {
    let rows =
        batch(false, &[("name", &["\"東京\"", r#""\u001B[2J\n""#, "<a:x>"]), ("n", &["5", "-20.5", ""])]);
    let lines =
        ["name             n", "-----------  -----", "東京             5", r"\u{1b}[2J\n  -20.5", "a:x", ""];
    assert_eq!(text("table", Shape::Solutions, &rows), lines.join("\n"));
}

fn parquet_types_follow_all_rows() {
    let (yes, nan, large) = (typed("true", "boolean"), typed("NaN", "double"), "9007199254740993");
    let noon = typed("2014-08-08T14:00:00.000001+02:00", "dateTime");
    for (most, last, data_type, values) in [
        ("1", large, "Int64", ["1", large]),
        ("1", "2.5", "Float64", ["1.0", "2.5"]),
        (&typed("-INF", "float"), &nan, "Float64", ["-inf", "NaN"]),
        (large, "2.5", "Utf8", [large, "2.5"]),
        ("1", "<a:x>", "Utf8", ["1", "a:x"]),
        (&yes, "", "Boolean", ["true", ""]),
        ("", &noon, "Timestamp(µs, \"UTC\")", ["", "2014-08-08T12:00:00.000001Z"]),
    ] {
        let rows = batch(true, &[("v", &[vec![most; 5000], vec![last]].concat())]);
        let file = bytes::Bytes::from(write("parquet", Shape::Solutions, &rows).unwrap());
        let read = ParquetRecordBatchReader::try_new(file, 10_000).unwrap().next().unwrap().unwrap();
        assert_eq!(&read[WINDOW_END], &rows[WINDOW_END]);
        assert_eq!(read["v"].data_type().to_string(), data_type);
        assert_eq!([0, 5000].map(|row| array_value_to_string(&read["v"], row).unwrap()), values);
    }
}

fn objects() -> Vec<String> {
    let plain = ["<a:x,y>", "_:1", "52", "20.50", "\"52\"", "\"=1\"", r#"" <a>&\"\r\n\t "@en"#];
    plain.map(str::to_owned).into_iter().chain([typed("007", "integer"), typed("1.5E3", "double")]).collect()
}

fn sparql_results_keep_every_term() {
    let objects = objects();
    let cells: Vec<_> = objects.iter().map(String::as_str).chain([""]).collect();
    let rows = batch(true, &[("v", &cells)]);
    for syntax in [QueryResultsFormat::Json, QueryResultsFormat::Xml, QueryResultsFormat::Tsv] {
        let bytes = write(syntax.file_extension(), Shape::Solutions, &rows).unwrap();
        let parsed = QueryResultsParser::from_format(syntax).for_slice(&bytes).unwrap();
        let SliceQueryResultsParserOutput::Solutions(solutions) = parsed else { panic!("not solutions") };
        let solutions: Vec<_> = solutions.map(Result::unwrap).collect();
        assert_eq!(solutions[0][WINDOW_END].to_string(), typed("2014-08-08T07:25:00Z", "dateTime"));
        let expected = cells.iter().map(|cell| (!cell.is_empty()).then(|| Spelled::parse(cell).to_term()));
        let actual: Vec<_> = solutions.iter().map(|solution| solution.get("v").cloned()).collect();
        assert_eq!(actual, expected.collect::<Vec<_>>(), "{syntax}");
    }
    let rows = batch(false, &[("a", &["<a:x,y>", "_:b"]), ("b", &["\"=1\"", ""])]);
    assert_eq!(text("sparql-csv", Shape::Solutions, &rows), "a,b\r\n\"a:x,y\",=1\r\n_:b,\r\n");
}

fn answers_are_booleans_unless_they_have_instants() {
    for value in ["true", "false"] {
        let answer = |has_window_end| batch(has_window_end, &[("result", &[&typed(value, "boolean")])]);
        assert_eq!(
            text("sparql-json", Shape::Boolean, &answer(false)),
            format!("{{\"head\":{{}},\"boolean\":{value}}}")
        );
        assert_eq!(text("jsonl", Shape::Boolean, &answer(false)), format!("{{\"result\":{value}}}\n"));
        let lines = format!("window_end,result\r\n2014-08-08T07:25:00Z,{value}\r\n");
        assert_eq!(text("sparql-csv", Shape::Boolean, &answer(true)), lines);
    }
}

fn triples() -> (RecordBatch, Vec<Vec<String>>) {
    let objects = objects();
    let cells: Vec<_> = objects.iter().map(String::as_str).collect();
    let (subjects, predicates) = (vec!["_:1"; cells.len()], vec!["<http://a.org/p>"; cells.len()]);
    let rows = batch(true, &[("subject", &subjects), ("predicate", &predicates), ("object", &cells)]);
    (
        rows,
        cells.iter().map(|object| [subjects[0], predicates[0], object].map(str::to_owned).to_vec()).collect(),
    )
}

fn graphs_can_be_read_back() {
    let (rows, expected) = triples();
    for format in ["ntriples", "turtle", "rdfxml", "jsonld"] {
        let read = |rows| {
            read_bytes(text(format, Shape::Triples, rows), format.parse().unwrap(), &static_graph())
                .unwrap()
                .0
        };
        assert_eq!(
            canonical(read(&rows).into_iter().map(|event| event.1)),
            canonical(expected.clone()),
            "{format}"
        );
        assert_eq!(read(&rows.slice(0, 0)), [], "{format}");
    }
}

fn event_lines_can_be_loaded_unchanged() {
    let (rows, expected) = triples();
    let (events, _) =
        read_bytes(text("events", Shape::Triples, &rows), InputFormat::EventLines, &ReadOptions::default())
            .unwrap();
    assert_eq!(events, (START_MS..).step_by(500).zip(expected).collect::<Vec<_>>());
}

fn empty_results_have_their_header() {
    let empty = batch(true, &[("v", &[])]);
    for (format, expected) in [
        ("table", "window_end  v\n----------  -\n"),
        ("jsonl", ""),
        ("csv", "window_end,v\n"),
        ("sparql-csv", "window_end,v\r\n"),
        ("sparql-tsv", "?window_end\t?v\n"),
        ("sparql-json", r#"{"head":{"vars":["window_end","v"]},"results":{"bindings":[]}}"#),
    ] {
        assert_eq!(text(format, Shape::Solutions, &empty), expected);
    }
    assert!(text("sparql-xml", Shape::Solutions, &empty).contains("<variable name=\"v\"/>"));
    let file = bytes::Bytes::from(write("parquet", Shape::Solutions, &empty).unwrap());
    let reader = ParquetRecordBatchReader::try_new(file, 1).unwrap();
    assert_eq!(arrow::array::RecordBatchReader::schema(&reader).field(1).name(), "v");
}

fn flushing_gives_every_row_so_far() {
    let rows = batch(
        true,
        &[("subject", &["<a:s>"]), ("predicate", &["<http://a.org/p>"]), ("object", &["\"marker\""])],
    );
    for format in OutputFormat::ALL.into_iter().filter(|&format| format != OutputFormat::Parquet) {
        let mut writer = Writer::new(Vec::new(), format, Shape::Triples, &rows.schema()).unwrap();
        writer.write(&rows).and_then(|()| writer.flush()).unwrap();
        assert!(String::from_utf8_lossy(writer.get_mut()).contains("marker"), "{format}");
    }
}

fn what_a_format_cannot_hold_is_refused() {
    for (format, rows, cause) in [
        ("turtle", batch(false, &[("v", &["1"])]), "use CONSTRUCT"),
        ("sparql-xml", batch(false, &[("v", &[r#""\u0000""#])]), "XML cannot hold"),
        ("jsonl", batch(true, &[(WINDOW_END, &["1"])]), "rename ?window_end"),
        ("excel", batch(false, &[("v", &["1"])]), "use one of table, jsonl"),
    ] {
        let result = write(format, Shape::Solutions, &rows);
        assert!(matches!(&result, Err(WriteError::Format(message)) if message.contains(cause)), "{result:?}");
    }
    let rows =
        batch(false, &[("subject", &["<a:s>"]), ("predicate", &["<http://a.org/1>"]), ("object", &["1"])]);
    assert!(matches!(write("rdfxml", Shape::Triples, &rows), Err(WriteError::Format(_))));
}

fn formats_follow_names_extensions_and_media_types() {
    for format in OutputFormat::ALL {
        assert_eq!(format.name().to_uppercase().parse::<OutputFormat>().unwrap(), format);
        let negotiated = if format == OutputFormat::SparqlCsv { OutputFormat::Csv } else { format };
        assert_eq!(OutputFormat::from_media_type(format.media_type()), Some(negotiated));
    }
    assert_eq!(OutputFormat::from_path(Path::new("out.NDJSON")), Some(OutputFormat::JsonLines));
    assert_eq!(OutputFormat::from_path(Path::new("out.xlsx")), None);
}
