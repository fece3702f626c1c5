//! JSON in its several layouts.

use bifrons_formats::input::InputFormat::Json;

use super::{assert_refused, batches, options, rows};

trials![
    every_layout_gives_the_same_rows,
    nested_values_keep_their_shape,
    values_of_mixed_shapes_are_kept_as_text,
    numbers_in_quotes_are_numbers_if_one_has_a_fraction,
    escapes_are_undone,
    broken_json_is_refused_with_its_line,
    only_json_lines_can_skip_a_syntax_error,
    input_past_a_limit_is_refused
];

fn every_layout_gives_the_same_rows() {
    for file in [
        "{\"a\":1,\"b\":\"x\"}\n{\"a\":2}\n",
        "\u{FEFF}{\"a\": 1, \"b\": \"x\"}\r\n\r\n{\"b\": null, \"a\":  2}",
        "{\"a\":1,\"b\":\"x\"}{\"a\":2}",
        "[{\"a\":1,\"b\":\"x\"},{\"a\":2}]",
        "[{\"a\":1,\"b\":\"x\"}]\n[]\n[{\"a\":\"2\"},]\n",
        "[\n  {\n    \"a\" : 1,\n    \"b\" : \"x\"\n  },\n  {\n    \"\\u0061\" : 2\n  }\n]\n",
    ] {
        assert_eq!(rows(file, Json, "static"), [r#"{"a":1,"b":"x"}"#, r#"{"a":2,"b":null}"#], "{file}");
    }
}

fn nested_values_keep_their_shape() {
    let file = r#"{"at":{},"l":[]} {"at":{"x":1},"l":[[{"y":true},null],[]]} {"at":{"x":0.5,"z":["s"]}}"#;
    let expected = [
        r#"{"at":{"x":null,"z":null},"l":[]}"#,
        r#"{"at":{"x":1.0,"z":null},"l":[[{"y":true},null],[]]}"#,
        r#"{"at":{"x":0.5,"z":["s"]},"l":null}"#,
    ];
    assert_eq!(rows(file, Json, "static"), expected);
}

fn values_of_mixed_shapes_are_kept_as_text() {
    let expected = [r#"{"v":"1.50"}"#, r#"{"v":"{\"a\": [1]}"}"#, r#"{"v":"true"}"#, r#"{"v":"on"}"#];
    assert_eq!(rows(r#"{"v":1.50} {"v":{"a": [1]}} {"v":true} {"v":"on"}"#, Json, "static"), expected);
    let deep = format!("{{\"v\":{}1{}}}", "[".repeat(100), "]".repeat(100));
    assert_eq!(rows(&deep, Json, "static")[0].replace('"', ""), deep.replace('"', ""));
}

fn numbers_in_quotes_are_numbers_if_one_has_a_fraction() {
    let column = |values: &[&str], words| {
        let file: String = values.iter().map(|value| format!(r#"{{"v":"{value}"}}"#)).collect();
        rows(file, Json, words).join("").replace(r#"{"v":"#, "").replace('}', " ")
    };
    assert_eq!(column(&["9", "12.5", "", "-1e2"], "static"), "9.0 12.5 null -100.0 ");
    assert_eq!(column(&["186979", "", "12e3"], "static"), r#""186979" "" "12e3" "#);
    assert_eq!(rows(r#"{"v":"9"} {"v":10}"#, Json, "static"), [r#"{"v":9}"#, r#"{"v":10}"#]);
    assert_eq!(column(&["20095", "01234"], "static"), r#""20095" "01234" "#);
    assert_eq!(column(&["1,5"], "static"), r#""1,5" "#);
    assert_eq!(column(&["1.10"], "static text=v"), r#""1.10" "#);
}

fn escapes_are_undone() {
    let file = r#"{"v":"\"\\\/\t\u00e5\ud83d\ude00\ud83d\u0021"}"#;
    assert_eq!(rows(file, Json, "static"), ["{\"v\":\"\\\"\\\\/\\tå😀\u{FFFD}!\"}"]);
}

fn broken_json_is_refused_with_its_line() {
    for (line, cause) in [
        (r#"{"a":1,}"#, "JSON allows no comma"),
        (r#"{'a':1}"#, "a field's name needs double quotes"),
        (r#"{"a":tru}"#, "this is not a JSON value"),
        (r#"{"a":1 "b":2}"#, "a comma or a closing bracket is missing"),
        (r#"{"b":"c:\dir"}"#, "a string has an unknown escape"),
        (r#"{"b":"cut"#, "a string is not closed"),
        (r#"{"a":1,"a":2}"#, "a is given twice"),
        ("[INFO] started", "a row must be a JSON object"),
    ] {
        let file = format!("{{\"a\":1}}\n{line}\n{{\"a\":3}}\n");
        assert_refused(&file, Json, "static", &format!("line 2: {cause}"));
        assert_eq!(rows(&file, Json, "static skip"), [r#"{"a":1}"#, r#"{"a":3}"#]);
    }
    assert_refused("[{\"a\":1},\n{\"a\":2},", Json, "static", "ends within an array");
}

fn only_json_lines_can_skip_a_syntax_error() {
    assert_refused("[\n{\n\"a\": oops,\n\"b\": [\n{\"a\": 5}]}]", Json, "static skip", "line 3: this is not");
    let (_, summary) =
        batches(br#"[{"ts":1700000000},{"b":[{"ts":1700000001}]}]"#, Json, &options("skip")).unwrap();
    assert_eq!((summary.events, summary.skipped), (1, 1));
}

fn input_past_a_limit_is_refused() {
    let each_its_own =
        |names: usize, rows| (0..rows).map(|row| format!("{{\"{}\":1}}\n", row % names)).collect::<String>();
    assert_refused(each_its_own(5000, 5000).replace("}\n{", ","), Json, "static", "at most 4096 columns");
    assert_eq!(rows(each_its_own(10_000, 10_000), Json, "static 7:Int64")[7], r#"{"7":1}"#);
    assert_refused(each_its_own(4000, 10_000), Json, "static", "limit is 32 cells");
    let nested = |fields| format!(r#"{{"o":{}}}"#, each_its_own(fields, fields).replace("}\n{", ","));
    assert!(rows(nested(512), Json, "static")[0].starts_with(r#"{"o":{"#));
    assert!(rows(nested(513), Json, "static")[0].starts_with(r#"{"o":"{"#));
    let unclosed = format!("{}{{\"a\":\"{}", "{\"a\":\"x\"}\n".repeat(5000), "x".repeat(21 << 20));
    assert_refused(unclosed, Json, "static", "longer than 16 MiB");
    assert_refused(format!("{{\"a\":{}", "[".repeat(100_000)), Json, "static", "nested more than 128 deep");
}
