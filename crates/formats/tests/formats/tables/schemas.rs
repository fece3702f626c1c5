//! The choice of the time column, stored names, and streams that have a schema already.

use arrow::datatypes::SchemaRef;
use bifrons_formats::input::InputFormat::{self, Csv, Json};
use bifrons_formats::input::{ReadError, TableOptions, column_name};

use super::{assert_refused, batches, lines, options, rows};

trials![
    the_time_column_follows_the_rules,
    a_time_may_be_made_from_other_fields,
    reserved_names_are_stored_apart,
    later_input_keeps_to_the_stream,
    large_integers_never_become_doubles,
    a_header_alone_has_a_schema,
    options_survive_being_stored
];

const AT: &str = "2024-01-31T00:00:00Z";

fn schema(text: &str, format: InputFormat, words: &str) -> SchemaRef {
    batches(text.as_bytes(), format, &options(words)).unwrap().1.schema.unwrap()
}

fn append(schema: SchemaRef, text: &str, format: InputFormat, words: &str) -> Result<Vec<String>, ReadError> {
    let mut options = options(words);
    options.table.schema = Some(schema);
    Ok(batches(text.as_bytes(), format, &options)?.0.iter().flat_map(lines).collect())
}

fn the_time_column_follows_the_rules() {
    for (text, words, expected) in [
        (format!("a,b\n{AT},{AT}"), "time=B", "b"),
        (format!("time,seen\n9.58,{AT}"), "", "seen"),
        (format!("a,TS\n{AT},{AT}"), "", "TS"),
        (format!("born,ts\n{AT},1700000000"), "", "ts"),
        (format!("day,seen\n2024-01-31,{AT}"), "", "seen"),
        ("day,n\n2024-01-31,1".into(), "", "day"),
        ("born,n\n2024-01-31,1".into(), "clock", "time"),
    ] {
        assert_eq!(
            column_name(schema(&text, Csv, words).field_with_name("time").unwrap()),
            expected,
            "{text}"
        );
    }
    assert_refused(
        format!("a,b\n{AT},{AT}"),
        Csv,
        "clock",
        "several columns hold times: name the time column among a, b",
    );
    assert_refused("a,b\n1,2", Csv, "", "no column holds times");
    assert_refused("a,b\n1,2", Csv, "time=c", "there is no column c");
    assert_refused(format!("a,b\n{AT},1\n,2"), Csv, "", "line 3: this row has no time");
    assert_eq!(rows("a\nx", Csv, "clock"), [r#"{"time":"1970-01-01T00:00:01Z","a":"x"}"#]);
}

fn a_time_may_be_made_from_other_fields() {
    let (bid, ask) = (r#"{"bid":{"at":1706659200}}"#, r#"{"ask":{"at":1706659200}}"#);
    let later = append(schema(bid, Json, "time=bid.at,ask.at"), ask, Json, "").unwrap();
    assert_eq!(later, [format!(r#"{{"time":"{AT}","bid":null,"ask":{{"at":"{AT}"}}}}"#)]);
    let split = "Date;Time\n31/01/2024;01:00:00\n";
    let expected = [format!(r#"{{"event_time":"{AT}","Date":"2024-01-31","Time":"01:00:00"}}"#)];
    assert_eq!(rows(split, Csv, "time_zone=+01:00"), expected);
    assert_eq!(append(schema(split, Csv, ""), split, Csv, "time_zone=+01:00").unwrap(), expected);
}

fn reserved_names_are_stored_apart() {
    let schema = schema(&format!("at,time,position,_time\n{AT},1,2,3"), Csv, "");
    let names: Vec<_> =
        schema.fields().iter().map(|field| (field.name().as_str(), column_name(field))).collect();
    assert_eq!(names, [("time", "at"), ("_time", "time"), ("_position", "position"), ("__time", "_time")]);
    assert_eq!(rows("time\n9.58", Csv, "static"), [r#"{"time":9.58}"#]);
}

fn later_input_keeps_to_the_stream() {
    let stream = || schema(&format!("at,zip,n\n{AT},01234,1"), Csv, "");
    let later = append(stream(), &format!("N,AT,Zip,seen\n1.5,{AT},20095,{AT}"), Csv, "").unwrap();
    assert_eq!(later, [format!(r#"{{"at":"{AT}","zip":"20095","n":1.5,"seen":"{AT}"}}"#)]);
    let later = append(stream(), &format!("{AT},7,7"), Csv, "header=false").unwrap();
    assert_eq!(later, [format!(r#"{{"at":"{AT}","zip":"7","n":7}}"#)]);
    let refusal = |text: &str, words| append(stream(), text, Json, words).unwrap_err().to_string();
    assert!(refusal(&format!(r#"{{"at":"{AT}","n":"A7"}}"#), "").contains("n holds numbers"));
    assert!(refusal("{}", "time=seen").contains("the stream's time column is at"));
    assert_eq!(rows(r#"{"e":1,"E":2}"#, Json, "static e:Int64"), [r#"{"e":1}"#]);
}

fn large_integers_never_become_doubles() {
    for shape in ["N", r#"{"a":{"b":N},"c":1}"#, "[N]", r#"[{"a":N}]"#] {
        let record = |number| format!(r#"{{"ts":1700000000,"id":{}}}"#, shape.replace('N', number));
        let stream = schema(&record("9007199254740993"), Json, "");
        let error = append(stream, &record("0.5"), Json, "").unwrap_err().to_string();
        assert!(error.contains("too large to mix with fractions"), "{error}");
    }
    let stream = schema(r#"{"ts":1700000000,"a":{"id":9007199254740993,"n":1}}"#, Json, "");
    assert!(append(stream, r#"{"ts":1700000000,"a":{"n":0.5}}"#, Json, "").is_ok());
}

fn a_header_alone_has_a_schema() {
    assert_eq!(schema("ts,speed\n", Csv, "").fields().len(), 2);
    for format in [Csv, Json] {
        assert_eq!(batches(b"", format, &options("")).unwrap().1.schema, None);
    }
}

fn options_survive_being_stored() {
    let options =
        options("time=at time_unit=us separator=tab a:List(Int32) b:Decimal128(9,2) k:Utf8:key").table;
    let stored = serde_json::to_string(&options).unwrap();
    assert_eq!(serde_json::from_str::<TableOptions>(&stored).unwrap(), options);
    assert!(TableOptions::KEYS.iter().all(|key| !matches!(TableOptions::default().set(key, "?"), Ok(false))));
}
