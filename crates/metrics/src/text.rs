//! OpenMetrics, and the text format of Prometheus, line by line.
//!
//! Both have lines of the form `name{label="value"} 1.5 timestamp`. Families may be in any order and may recur,
//! `# EOF` is optional, and exemplars are ignored.

use std::ops::Range;

use bifrons_time::RANGE_MS;

use crate::labels::{Label, Labels, NAME, is_plain};
use crate::metadata::Metadata;
use crate::writer::Writer;

/// The years 2001 to 2100 in seconds. As milliseconds, these would be a few weeks of 1970.
const PLAUSIBLE_SECONDS: Range<i64> = 1_000_000_000..4_102_444_800;

/// The formats differ in their timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Seconds, perhaps with a fraction.
    OpenMetrics,
    /// Whole milliseconds.
    Prometheus,
}

/// Reads one text.
pub struct TextParser {
    dialect: Dialect,
    clock_ms: Option<i64>,
    /// The series of the latest sample, as it was written. The next is often of the same.
    spelling: String,
    family: Option<Metadata>,
}

impl TextParser {
    /// A sample without a timestamp takes `clock_ms`, and is an error if there is none.
    pub fn new(dialect: Dialect, clock_ms: Option<i64>) -> Self {
        Self { dialect, clock_ms, spelling: String::new(), family: None }
    }

    /// Adds what a line holds to `writer`, or says what is wrong with it.
    pub fn line(&mut self, line: &str, writer: &mut Writer) -> Result<(), String> {
        let line = line.trim_start_matches('\u{feff}').trim_ascii();
        if let Some(comment) = line.strip_prefix('#') {
            self.comment(comment, writer);
            return Ok(());
        }
        if line.is_empty() {
            return Ok(());
        }
        let after = line.strip_prefix(&self.spelling).map(str::as_bytes);
        if self.spelling.is_empty() || !matches!(after, Some([b' ', b'0'..=b'9', ..])) {
            line[..series_end(line)?].clone_into(&mut self.spelling);
        }
        let mut words =
            line[self.spelling.len()..].split_ascii_whitespace().take_while(|word| !word.starts_with('#'));
        let value = words.next().ok_or("a value must follow the series")?;
        let value = value.parse().map_err(|_| "the value is not a number such as 1.5, NaN or +Inf")?;
        let time_ms = self.time_ms(words.next())?;
        if words.next().is_some() {
            return Err("only a value and a timestamp may follow the series".into());
        }
        let sender = writer.spelled(self.spelling.as_bytes(), || labels(&self.spelling))?;
        writer.push(sender, time_ms, value);
        Ok(())
    }

    /// Ends the text.
    pub fn finish(&mut self, writer: &mut Writer) {
        self.family.take().into_iter().for_each(|family| writer.describe(family));
    }

    fn time_ms(&self, word: Option<&str>) -> Result<i64, &'static str> {
        let Some(word) = word else { return self.clock_ms.ok_or("the sample has no timestamp") };
        let (time_ms, advice) = match self.dialect {
            Dialect::OpenMetrics => (
                word.parse()
                    .ok()
                    .filter(|seconds: &f64| seconds.is_finite())
                    .map(|seconds| (seconds * 1e3).round() as i64),
                "the timestamp is not in seconds since 1970; for milliseconds, use the format prometheus (.prom)",
            ),
            Dialect::Prometheus => (
                word.parse().ok().filter(|time| !PLAUSIBLE_SECONDS.contains(time)),
                "the timestamp is not in whole milliseconds since 1970; for seconds, use the format openmetrics (.om)",
            ),
        };
        time_ms.filter(|time_ms| RANGE_MS.contains(time_ms)).ok_or(advice)
    }

    fn comment(&mut self, comment: &str, writer: &mut Writer) {
        fn word(text: &str) -> (&str, &str) {
            text.trim_ascii_start().split_once([' ', '\t']).unwrap_or((text.trim_ascii_start(), ""))
        }
        let (keyword @ ("TYPE" | "HELP" | "UNIT"), rest) = word(comment) else { return };
        let (name, text) =
            quoted(rest.trim_ascii_start()).unwrap_or_else(|| (word(rest).0.to_owned(), word(rest).1));
        if self.family.as_ref().is_some_and(|family| family.name != name) {
            self.finish(writer);
        }
        let family = self.family.get_or_insert_with(|| Metadata {
            name,
            kind: "unknown".into(),
            ..Metadata::default()
        });
        match (keyword, text.trim_ascii_start()) {
            ("TYPE", "untyped") => {}
            ("TYPE", kind) => family.kind = kind.to_ascii_lowercase(),
            ("HELP", help) => family.help = unescape(help),
            (_, unit) => family.unit = unit.to_owned(),
        }
    }
}

/// The length of the name and labels with which `line` begins.
fn series_end(line: &str) -> Result<usize, &'static str> {
    let name_end = line.bytes().position(|byte| matches!(byte, b'{' | b' ' | b'\t')).unwrap_or(line.len());
    if !line[name_end..].trim_ascii_start().starts_with('{') {
        return Ok(name_end);
    }
    let mut at = name_end;
    loop {
        at += memchr::memchr2(b'"', b'}', &line.as_bytes()[at..])
            .ok_or("the labels lack their closing brace")?;
        if line.as_bytes()[at] == b'}' {
            return Ok(at + 1);
        }
        at += string_end(&line[at..]).ok_or("a string lacks its closing quote")?;
    }
}

/// The length of the string in quotes with which `text` begins.
fn string_end(text: &str) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.as_bytes().get(at..)?)?;
        if text.as_bytes()[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The string with which `text` begins, and the rest.
fn quoted(text: &str) -> Option<(String, &str)> {
    let end = text.starts_with('"').then(|| string_end(text))??;
    Some((unescape(&text[1..end - 1]), &text[end..]))
}

fn unescape(text: &str) -> String {
    let pieces = text.split(r"\\").map(|piece| piece.replace(r"\n", "\n").replace("\\\"", "\""));
    if text.contains('\\') { pieces.collect::<Vec<_>>().join("\\") } else { text.to_owned() }
}

fn labels(spelling: &str) -> Result<Labels, String> {
    const NAMES: &str =
        "a name has letters, digits and underscores, or else is in double quotes within the braces";
    let (metric, rest) = spelling.split_once('{').unwrap_or((spelling, "}"));
    let (metric, mut rest) = (metric.trim_ascii_end(), rest.trim_ascii_start());
    if !metric.is_empty() && !is_plain(metric, "_:") {
        return Err(NAMES.into());
    }
    let mut labels = vec![Label::new(NAME, metric)];
    while rest != "}" {
        let plain = || {
            let (name, after) = rest.split_at(rest.find(['=', ' ', '\t'])?);
            is_plain(name, "_").then(|| (name.to_owned(), after))
        };
        let (name, after) = quoted(rest).or_else(plain).ok_or(NAMES)?;
        rest = after.trim_ascii_start();
        if let Some(after) = rest.strip_prefix('=') {
            let (value, after) =
                quoted(after.trim_ascii_start()).ok_or("a label's value must be in double quotes")?;
            labels.push(Label::new(&name, &value));
            rest = after.trim_ascii_start();
        } else {
            labels.push(Label::new(NAME, &name));
        }
        if rest != "}" {
            rest = rest.strip_prefix(',').ok_or("a comma must stand between labels")?.trim_ascii_start();
        }
    }
    Ok(labels.into_iter().collect())
}
