//! Keeping only some columns.

use std::sync::Arc;

use bifrons_formats::input::InputFormat::{self, Csv, Json, Parquet};
use bifrons_formats::input::{Input, Projection, ReadOptions, guess_columns};

use super::{batches, lines, options, parquet};

trials![
    batches_keep_the_time_and_what_is_wanted,
    what_the_time_is_made_from_is_kept,
    a_fault_in_an_unread_column_is_still_refused
];

fn keeping(paths: &[&str], words: &str) -> ReadOptions {
    let mut projection = Projection::default();
    paths.iter().for_each(|path| projection.add(&Vec::from_iter(path.split('.').map(str::to_owned))));
    ReadOptions { projection: Some(Arc::new(projection)), ..options(words) }
}

/// The rows, of which the schema must be that of a whole reading.
#[track_caller]
fn kept(bytes: &[u8], format: InputFormat, paths: &[&str], words: &str) -> Vec<String> {
    let (narrow, summary) = batches(bytes, format, &keeping(paths, words)).unwrap();
    assert_eq!(summary, batches(bytes, format, &options(words)).unwrap().1);
    assert_eq!(guess_columns(Input::new("sample", bytes), format, &options(words)).unwrap(), summary.schema);
    narrow.iter().flat_map(lines).map(|line| line.replace("2023-11-14T22:13:", "")).collect()
}

fn batches_keep_the_time_and_what_is_wanted() {
    let json = br#"{"ts":1700000000,"s":"x","Bid":{"price":1,"url":"u","tags":["a"]},"ask":{"url":"v"}}
                   {"ts":1700000001,"s":"y","ask":{"url":"w"}}"#;
    let parquet =
        parquet::file(&batches(json, Json, &options("static")).unwrap().0[0].project(&[1, 2, 3, 4]).unwrap());
    for (bytes, format) in [(&json[..], Json), (&parquet, Parquet)] {
        let rows = |paths| kept(bytes, format, paths, "time=ts");
        assert_eq!(rows(&[]), [r#"{"ts":"20Z"}"#, r#"{"ts":"21Z"}"#]);
        assert_eq!(rows(&["bid.PRICE"]), [r#"{"ts":"20Z","Bid":{"price":1}}"#, r#"{"ts":"21Z","Bid":null}"#]);
        assert_eq!(rows(&["bid.tags", "ask"])[0], r#"{"ts":"20Z","Bid":{"tags":["a"]},"ask":{"url":"v"}}"#);
    }
    assert_eq!(kept(b"a,ts,b\nx,1700000000,y\n", Csv, &["b"], ""), [r#"{"ts":"20Z","b":"y"}"#]);
}

fn what_the_time_is_made_from_is_kept() {
    let nested = kept(br#"{"a":{"n":1,"t":1700000000},"b":2}"#, Json, &[], "time=a.t");
    assert_eq!(nested, [r#"{"time":"20Z","a":{"t":"20Z"}}"#]);
    let added = kept(b"date,time,n\n2023-11-14,22:13:20,1\n", Csv, &[], "");
    assert_eq!(added, [r#"{"event_time":"20Z","date":"2023-11-14","time":"22:13:20"}"#]);
}

fn a_fault_in_an_unread_column_is_still_refused() {
    for (rest, cause) in [
        (&br#""a":{"s":"x",}"#[..], "JSON allows no comma"),
        (br#""a":{"s":"x","s":"y"}"#, "a.s is given twice"),
        (b"\"a\":{\"s\":\"\xC5\"}", "this is not UTF-8"),
        (br#""n":"many""#, "n holds numbers"),
    ] {
        let good = "{\"ts\":1700000000,\"n\":1,\"a\":{\"s\":\"x\"}}\n".repeat(2);
        let file = [good.as_bytes(), b"{\"ts\":1700000000,", rest, b"}\n"].concat();
        let error = batches(&file, Json, &keeping(&[], "")).unwrap_err().to_string();
        assert!(error.contains(&format!("line 3: {cause}")), "{error}");
        assert_eq!(kept(&file, Json, &[], "skip").len(), 2);
    }
}
