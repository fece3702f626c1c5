use bifrons_log::Log;
use bifrons_metrics::{Dialect, TextParser, Writer, metadata};

use crate::stored;

fn parse(dialect: Dialect, text: &str) -> Result<Log, String> {
    let log = Log::scratch();
    let (mut parser, mut writer) = (TextParser::new(dialect, None), Writer::new(&log, "m"));
    text.lines().try_for_each(|line| parser.line(line, &mut writer))?;
    parser.finish(&mut writer);
    writer.commit().unwrap();
    Ok(log)
}

#[test]
fn every_form_of_line_is_read() {
    let text = r##"# TYPE a counter
        # HELP a Two\nlines, and \\n.
        # A comment.
        a 1 1
        a 2 2.5 # {trace="x"} 1 2
        a_total{z="}\"#", b="\\n\n",} -Inf 1e0
        a_total {	b = "x" }	NaN	3
        {"é.f", "g.h"="1", empty=""} 1.5E3 -1
        # EOF"##;
    let log = parse(Dialect::OpenMetrics, text).unwrap();
    let expected = [
        "a 1000 1",
        "a 2500 2",
        r##"a_total{b="\\n\n", z="}\"#"} 1000 -inf"##,
        r#"a_total{b="x"} 3000 NaN"#,
        r#"{__name__="é.f", "g.h"="1"} -1000 1500"#,
    ];
    assert_eq!(stored(&[&log], &[]), expected);
    let said = metadata(&log.snapshot()).unwrap();
    assert_eq!(
        said.iter().map(|each| (&*each.kind, &*each.help)).collect::<Vec<_>>(),
        [("counter", "Two\nlines, and \\n.")]
    );
    assert_eq!(stored(&[&parse(Dialect::Prometheus, "a 1 1500").unwrap()], &[]), ["a 1500 1"]);
}

#[test]
fn seconds_are_not_taken_for_milliseconds() {
    assert!(parse(Dialect::Prometheus, "a 1 1736755200").unwrap_err().contains("for seconds, use"));
}

#[test]
fn labels_have_a_limit() {
    let line = format!("a{{b=\"{}\"}} 1 1", "x".repeat(256 << 10));
    assert!(parse(Dialect::OpenMetrics, &line).unwrap_err().contains("limit of 256 KiB"));
}

#[test]
fn a_bad_line_is_refused_with_its_cause() {
    for (line, cause) in [
        ("a", "a value must follow"),
        ("a 1", "no timestamp"),
        ("a 1,5 1", "not a number"),
        ("a 1 1700000000000", "not in seconds"),
        ("a 1 1 1", "only a value and a timestamp"),
        ("a{b=c} 1 1", "in double quotes"),
        ("a{b=\"c} 1 1", "closing quote"),
        ("a{b=\"c\" 1 1", "closing brace"),
        ("a{b=\"c\" d=\"e\"} 1 1", "a comma"),
        ("a{b=\"c\",b=\"d\"} 1 1", "twice"),
        ("{b=\"c\"} 1 1", "no name"),
        ("a-b 1 1", "letters, digits"),
    ] {
        let error = parse(Dialect::OpenMetrics, line).unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn no_line_panics() {
    let (log, mut rng) = (Log::scratch(), fastrand::Rng::with_seed(1));
    let (mut parser, mut writer) = (TextParser::new(Dialect::OpenMetrics, Some(0)), Writer::new(&log, "m"));
    let pieces = ["a", "é", "{", "}", "\"", "\\", "=", ",", " ", " 1", "#", "# HELP ", "b=\"c\""];
    let line =
        |rng: &mut fastrand::Rng| (0..rng.usize(..9)).filter_map(|_| rng.choice(pieces)).collect::<String>();
    let accepted = (0..50_000).filter(|_| parser.line(&line(&mut rng), &mut writer).is_ok()).count();
    assert!(accepted > 0 && writer.commit().unwrap().rows.num_rows() > 0);
}
