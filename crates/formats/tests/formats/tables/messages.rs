//! Messages from brokers, and lines from sockets.

use bifrons_formats::input::InputFormat::{Csv, Json};
use bifrons_formats::input::{Envelope, TableBuilder};

use super::{lines, options};

trials![
    a_refused_message_leaves_no_trace,
    columns_widen_under_the_rows_that_they_have,
    metadata_fills_its_columns,
    a_payload_is_kept_as_it_came,
    lines_are_rejected_one_by_one,
    a_header_holds_for_the_lines_after_it,
    no_line_is_read_after_a_refused_header,
    a_builder_adopts_what_others_have_widened
];

const ENVELOPE: Envelope<'static> = Envelope {
    key: Some(b"A1"),
    topic: Some("flow"),
    partition: Some(3),
    offset: Some(42),
    timestamp_ms: Some(1000),
    arrival_ms: 2000,
};

fn builder(words: &str) -> TableBuilder {
    TableBuilder::new(&options(words)).unwrap()
}

fn finish(builder: &mut TableBuilder) -> Vec<String> {
    let batch = builder.finish();
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    lines(&batch).iter().map(|line| line.replace("1970-01-01T00:00:", "")).collect()
}

fn a_refused_message_leaves_no_trace() {
    let mut builder = builder("");
    builder.add(br#"{"n":1,"l":[{"s":"a"}]}"#, Json, &ENVELOPE).unwrap();
    let schema = builder.schema();
    for bad in [
        &br#"[{"n":2,"l":[{"s":"b"}]},{"n":"x"}]"#[..],
        br#"{"n":0.5,"new":1,"l":[{"s":"c"},7]}"#,
        b"[{}",
        b"\xFF",
    ] {
        assert!(builder.add(bad, Json, &ENVELOPE).is_err());
    }
    assert_eq!(builder.add(b"", Json, &ENVELOPE).unwrap(), 0);
    assert_eq!(builder.add(br#"{"l":[{"s":"d"}]}"#, Json, &ENVELOPE).unwrap(), 1);
    assert_eq!(builder.schema(), schema);
    let expected = [r#"{"time":"01Z","n":1,"l":[{"s":"a"}]}"#, r#"{"time":"01Z","n":null,"l":[{"s":"d"}]}"#];
    assert_eq!(finish(&mut builder), expected);
}

fn columns_widen_under_the_rows_that_they_have() {
    let mut builder = builder("");
    for (message, format) in
        [(r#"{"n":1,"s":null}"#, Json), (r#"{"n":0.5,"s":{"a":1}}"#, Json), ("N,b\n2,true", Csv)]
    {
        builder.add(message.as_bytes(), format, &Envelope { timestamp_ms: None, ..ENVELOPE }).unwrap();
    }
    let expected = [
        r#"{"time":"02Z","n":1.0,"s":null,"b":null}"#,
        r#"{"time":"02Z","n":0.5,"s":{"a":1},"b":null}"#,
        r#"{"time":"02Z","n":2.0,"s":null,"b":true}"#,
    ];
    assert_eq!(finish(&mut builder), expected);
}

fn metadata_fills_its_columns() {
    let words = "k:Utf8:key t:Utf8:topic p:Int32:partition o:Int64:offset at:Timestamp(ms):timestamp in:Int64:arrival";
    let mut builder = builder(words);
    builder.add(br#"[{"n":1,"k":"mine"},{"n":1}]"#, Json, &ENVELOPE).unwrap();
    builder.add(br#"{"n":2}"#, Json, &Envelope::default()).unwrap();
    let full = r#"{"k":"A1","t":"flow","p":3,"o":42,"at":"01Z","in":2000,"n":1}"#;
    assert_eq!(
        finish(&mut builder),
        [full, full, r#"{"k":null,"t":null,"p":null,"o":null,"at":"00Z","in":0,"n":2}"#]
    );
    let from_file =
        super::rows(r#"{"K":"mine","at":1700000000}"#, Json, "k:Utf8:key at:Timestamp(ms):timestamp");
    assert_eq!(from_file, [r#"{"k":"mine","at":"2023-11-14T22:13:20Z"}"#]);
}

fn a_payload_is_kept_as_it_came() {
    let mut raw = builder("body:Binary:payload");
    raw.add(b"\xFF\n{", Json, &ENVELOPE).unwrap();
    assert_eq!(raw.add_lines(b"a\r\nb\n", Csv, &ENVELOPE, |_, error| panic!("{error}")), 2);
    assert_eq!(
        finish(&mut raw),
        ["ff0a7b", "61", "62"].map(|hex| format!(r#"{{"time":"01Z","body":"{hex}"}}"#))
    );
    let mut both = builder("n:Int64 body:Utf8:payload");
    both.add(br#"{"n":1,"m":2}"#, Json, &ENVELOPE).unwrap();
    assert_eq!(finish(&mut both), [r#"{"time":"01Z","n":1,"body":"{\"n\":1,\"m\":2}"}"#]);
}

fn lines_are_rejected_one_by_one() {
    let (mut builder, mut rejected) =
        (builder("ad:Int32 cost:Float64 at:Int64 time=at time_unit=ms"), Vec::new());
    for text in ["oops\n412,63.20481937561204,1000\n1,2\n", "7,x,1\n8,1e1,3000\r\n"] {
        builder.add_lines(text.as_bytes(), Csv, &ENVELOPE, |line, _| rejected.push(line.to_vec()));
    }
    assert_eq!(rejected, [&b"oops"[..], b"1,2", b"7,x,1"]);
    assert_eq!(
        finish(&mut builder),
        [r#"{"ad":412,"cost":63.20481937561204,"at":"01Z"}"#, r#"{"ad":8,"cost":10.0,"at":"03Z"}"#]
    );
}

fn a_header_holds_for_the_lines_after_it() {
    let mut builder = builder("time_unit=s");
    for text in ["\n", "ts;zip;n\n", "5;1234;1\n5;0123;1\n", "n;ts;zip\n0,5;6;9\n"] {
        builder.add_lines(text.as_bytes(), Csv, &ENVELOPE, |_, error| panic!("{error}"));
    }
    assert_eq!(
        finish(&mut builder)[1..],
        [r#"{"ts":"05Z","zip":"0123","n":1.0}"#, r#"{"ts":"06Z","zip":"9","n":0.5}"#]
    );
}

fn no_line_is_read_after_a_refused_header() {
    let declared = "ad:Int64 cost:Int64";
    for (words, texts, stored, cause) in [
        (declared, ["cots,ad\n5,1\n", "6,2\n"], 0, "the declared column cost is not among"),
        (declared, ["price,id\n5,1\n", "6,2\n"], 0, "it names no declared column"),
        ("", ["room,2.5\n", "hall,attic\nx,y\n"], 0, "this row holds values"),
        ("ad:Int64 cost:Int64 n:Int64", ["ad,cost,n\n1,5,0\ncost,ad,m\n", "6,2,0\n"], 1, "column n is not"),
    ] {
        let (mut builder, mut causes) = (builder(words), Vec::new());
        for text in texts {
            builder.add_lines(text.as_bytes(), Csv, &ENVELOPE, |_, error| causes.push(error.to_string()));
        }
        assert_eq!(builder.len(), stored, "{texts:?}");
        assert_eq!(causes.len(), texts.concat().lines().count() - 2 * stored, "{causes:?}");
        assert!(causes.last().unwrap().contains(cause), "{causes:?}");
    }
}

fn a_builder_adopts_what_others_have_widened() {
    let (mut first, mut second) = (builder(""), builder(""));
    first.add(br#"{"id":"A7"}"#, Json, &ENVELOPE).unwrap();
    second.adopt(&first.schema().unwrap());
    second.add(br#"{"id":8}"#, Json, &ENVELOPE).unwrap();
    assert_eq!(finish(&mut second), [r#"{"time":"01Z","id":"8"}"#]);
    assert_eq!(second.schema(), first.schema());
}
