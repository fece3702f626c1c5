//! Event lines.

use std::io::Read;

use bifrons_formats::input::InputFormat::EventLines;
use bifrons_formats::input::{
    Input, InputFormat, LINE_BYTES_MAX, QuadBuilder, ReadError, ReadOptions, Timing, read,
};

use crate::support::{events_of, options, read_bytes, read_input, refusal, show, shown, static_graph};

trials![
    plain_numbers_are_numbers_in_event_lines_only,
    timestamps_are_milliseconds_or_rfc_3339,
    layout_does_not_matter,
    the_manuals_example_is_read,
    a_bad_line_is_named_with_its_cause,
    large_inputs_keep_their_order_and_line_numbers,
    an_overlong_line_is_one_bad_line,
    a_message_is_all_or_nothing,
    the_sink_can_stop_the_reading,
];

fn skipping() -> ReadOptions {
    ReadOptions { skip_bad: true, ..ReadOptions::default() }
}

fn plain_numbers_are_numbers_in_event_lines_only() {
    let string = "\"52\"^^<http://www.w3.org/2001/XMLSchema#string>";
    let objects = [string, "\"52\"", "\"-20.50\"", "\"007\"", "\"1e3\"", "\"5.\"", "\"52\"@en"];
    let text = objects.map(|object| format!("<a:s> <a:p> {object} .\n")).concat();
    let read = |format, options| -> Vec<_> {
        read_bytes(&text, format, &options)
            .unwrap()
            .0
            .into_iter()
            .map(|mut event| event.1.remove(2))
            .collect()
    };
    assert_eq!(
        read(EventLines, options(Timing::Clock(0))),
        [&["\"52\"", "52", "-20.50"], &objects[3..]].concat()
    );
    assert_eq!(read(InputFormat::NTriples, static_graph()), objects[1..]);
}

fn timestamps_are_milliseconds_or_rfc_3339() {
    let stamps =
        ["1000 ", "1000", "10000 ", "-5 ", "1970-01-01T01:00:02.5+01:00 ", "1970-01-01 00:00:03\t", ""];
    let text = stamps.map(|stamp| format!("{stamp}_:b <a:p> <a:o>\n")).concat();
    let expected =
        [1000, 1000, 10000, -5, 2500, 3000, 77].map(|time_ms| format!("{time_ms} _:b <a:p> <a:o>"));
    assert_eq!(shown(&text, EventLines, &options(Timing::Clock(77))), expected);
}

fn the_manuals_example_is_read() {
    let manual = include_str!("../../../../docs/formats.md");
    let example = manual.split("```").find_map(|block| block.strip_prefix("nquads")).unwrap();
    let (events, _) = read_bytes(example, EventLines, &ReadOptions::default()).unwrap();
    let read: Vec<_> = events.iter().map(|(time_ms, terms)| (*time_ms, terms[2].as_str())).collect();
    assert_eq!(read, ["52", "\"Randersvej\"@da", "20.5"].map(|object| (1_406_879_400_000, object)));
}

fn layout_does_not_matter() {
    let expected = ["1 <a:s> <a:p> \"x\"", "2 <a:s> <a:p> _:o <a:g>"];
    for text in [
        "1 <a:s> <a:p> \"x\" .\n2 <a:s> <a:p> _:o <a:g> .\n",
        "\u{FEFF}1 <a:s> <a:p> \"x\"\r\n\r\n\u{FEFF}2 <a:s> <a:p> _:o <a:g>",
        "# title\r 1\t<a:s>\t<a:p>\t\"x\"\t# note\r \t\r2<a:s><a:p>_:o<a:g>.#\r",
    ] {
        assert_eq!(shown(text, EventLines, &ReadOptions::default()), expected, "{text:?}");
    }
    assert!(shown("", EventLines, &ReadOptions::default()).is_empty());
}

fn a_bad_line_is_named_with_its_cause() {
    for (line, cause) in [
        (&b"<a:s> <a:p> \"x\" ."[..], "no timestamp: start it with one"),
        (b"1.5 <a:s> <a:p> \"x\"", "`1.5` is not a timestamp"),
        (b"1406879400000000 <a:s> <a:p> \"x\"", "not microseconds"),
        (b"1 <a:s> <a:p> 52 .", "value in double quotes), but found `52`"),
        (b"1 <a:s> <a:p>", "but the line ends"),
        (b"1 <a:s> <a:p> \"x", "closing quote"),
        (b"1 <a:s> <a:p> \"1\"^^xsd:int", "full <IRI>"),
        (b"1 <s> <a:p> \"x\"", "<s> is not a valid term"),
        (b"1 <a:s> <a:p> \"x\" . 2", "the end of the line"),
        (b"1 <a:s> <a:p> \"\xC5rhus\"", "not UTF-8"),
        (b"\xFF\xFE1\0 \0<\0", "not UTF-8"),
        (b"@prefix a: <a:> .", "looks like Turtle"),
        (b"\x1B[2J", "found `\\u{1b}[2J`"),
    ] {
        let bad = refusal([b"1 <a:s> <a:p> <a:o>\r\n\n", line].concat(), EventLines, &ReadOptions::default());
        assert!(bad.cause.contains(cause), "{bad}");
        assert!(bad.to_string().starts_with("sample, line 3: "), "{bad}");
        assert!(!bad.excerpt.is_empty() && !bad.excerpt.contains(char::is_control), "{bad}");
    }
}

/// Long lines make many chunks of few events.
fn large_inputs_keep_their_order_and_line_numbers() {
    let padding = "x".repeat(4000);
    let bad_lines = [4500, 4501, 8000];
    let line = |number: i64| {
        let object = if bad_lines.contains(&number) { "oops" } else { "\"1\"" };
        format!("{number} <a:{number}> <a:p> {object} # {padding}\r\n")
    };
    let text: String = (1..=9000).map(line).collect();
    let bad = refusal(&text, EventLines, &ReadOptions::default());
    assert_eq!(bad.line, Some(4500));
    assert!(bad.excerpt.starts_with("4500 <a:4500>") && bad.excerpt.len() < 300);

    let (events, summary) = read_bytes(&text, EventLines, &skipping()).unwrap();
    let good = (1..=9000).filter(|number| !bad_lines.contains(number));
    assert!(show(&events).into_iter().eq(good.map(|number| format!("{number} <a:{number}> <a:p> 1"))));
    assert_eq!((summary.skipped, summary.first_skipped), (3, Some(Box::new(bad))));
}

fn an_overlong_line_is_one_bad_line() {
    let long = std::io::repeat(b'x').take(2 * LINE_BYTES_MAX as u64);
    let reader = b"1 <a:s> <a:p> <a:o>\n".chain(long).chain(&b"\n3 <a:s> <a:p> <a:o>"[..]);
    let (events, summary) = read_input(Input::new("long", reader), EventLines, &skipping()).unwrap();
    assert_eq!(show(&events), ["1 <a:s> <a:p> <a:o>", "3 <a:s> <a:p> <a:o>"]);
    let bad = summary.first_skipped.unwrap();
    assert_eq!((summary.skipped, bad.line), (1, Some(2)));
    assert!(bad.cause.contains("limit of 16 MiB"), "{bad}");
}

fn a_message_is_all_or_nothing() {
    let mut builder = QuadBuilder::new();
    let mut add =
        |message: &str, format| builder.add(message.as_bytes(), format, &options(Timing::Clock(9))).is_ok();
    assert!(add("1 <a:s> <a:p> \"1\"", EventLines));
    assert!(!add("2 <a:t> <a:q> \"2\" <a:g>\n3 <a:u> <a:q>", EventLines));
    assert!(add("<a:s> <a:p> \"1\" .", InputFormat::Turtle));
    assert!(!add("<a:v> <a:p> 1 . <a:v> <a:p>", InputFormat::Turtle));
    assert!(add("<a:t> <a:p> \"1\" <a:h>\n4 <a:t> <a:p> \"1\"", EventLines));
    assert_eq!(
        show(&events_of(&builder.finish())),
        ["1 <a:s> <a:p> 1", "9 <a:s> <a:p> \"1\"", "9 <a:t> <a:p> 1 <a:h>", "4 <a:t> <a:p> 1"]
    );
    assert_eq!(builder.finish().num_rows(), 0);
}

fn the_sink_can_stop_the_reading() {
    let input = Input::new("sample", &b"1 <a:s> <a:p> <a:o>"[..]);
    let result = read(input, EventLines, &ReadOptions::default(), |_| Err(ReadError::Usage("full".into())));
    assert_eq!(result.unwrap_err().to_string(), "full");
}
