//! Reads the format of Prometheus's test scripts: `load`, `eval` and `clear`, each with the lines below it.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use bifrons_metrics::{Labels, STALE};
use bifrons_promql::Timing;
use regex::Regex;

pub enum Command {
    Clear,
    Load { series: Vec<Line>, adds_native_histograms: bool },
    Eval(Eval),
}

pub struct Eval {
    pub query: String,
    pub timing: Timing,
    /// What follows `expect` on each such line.
    pub expectations: Vec<String>,
    pub series: Vec<Line>,
}

/// A series with its samples.
pub struct Line {
    pub labels: Labels,
    pub floats: Vec<(i64, f64)>,
    pub histogram_times: Vec<i64>,
    /// Whether the line gives start timestamps, in place of samples.
    pub is_starts: bool,
}

/// The commands of a script, each with the number of its line.
pub fn commands(text: &str) -> Result<Vec<(usize, Command)>> {
    let mut lines =
        (1..).zip(text.lines().map(str::trim).map(|line| if line.starts_with('#') { "" } else { line }));
    let mut commands = Vec::new();
    while let Some((number, head)) = lines.find(|(_, line)| !line.is_empty()) {
        let body = lines.by_ref().map(|(_, line)| line).take_while(|line| !line.is_empty());
        let body = if head == "clear" { Vec::new() } else { body.collect() };
        commands.push((number, command(head, &body).with_context(|| format!("line {number}"))?));
    }
    Ok(commands)
}

fn command(head: &str, body: &[&str]) -> Result<Command> {
    let words: Vec<_> = head.split_whitespace().collect();
    let (timing, length) = match words[..] {
        ["clear"] => return Ok(Command::Clear),
        [load @ ("load" | "load_with_nhcb"), step] => {
            let series = body.iter().map(|text| line(text, 0, duration_ms(step)?)).collect::<Result<_>>()?;
            return Ok(Command::Load { series, adds_native_histograms: load != "load" });
        }
        [_, "instant", "at", time, ..] => (Timing::Instant(duration_ms(time)?), 4),
        [_, "range", "from", start, "to", end, "step", step, ..] => {
            let (start_ms, end_ms, step_ms) = (duration_ms(start)?, duration_ms(end)?, duration_ms(step)?);
            (Timing::Range { start_ms, end_ms, step_ms }, 8)
        }
        _ => bail!("unknown command {head}"),
    };
    let query = words[..length].iter().fold(head, |rest, word| rest[word.len()..].trim_start()).to_owned();
    let expectations = body.iter().filter_map(|line| line.strip_prefix("expect ")).map(str::to_owned);
    let expectations: Vec<_> =
        expectations.chain((words[0] == "eval_fail").then(|| "fail".to_owned())).collect();
    let range = expectations.iter().find_map(|text| text.strip_prefix("range vector from "));
    let (start_ms, step_ms) = match (range.map(|range| range.split(' ').collect::<Vec<_>>()), timing) {
        (Some(words), _) => (duration_ms(words[0])?, duration_ms(words[4])?),
        (_, Timing::Range { start_ms, step_ms, .. }) => (start_ms, step_ms),
        _ => (duration_ms(words[3])?, 1),
    };
    let series =
        body.iter().filter(|text| !text.starts_with("expect")).map(|text| line(text, start_ms, step_ms));
    Ok(Command::Eval(Eval { query, timing, expectations, series: series.collect::<Result<_>>()? }))
}

fn duration_ms(text: &str) -> Result<i64> {
    bifrons_promql::duration(text).with_context(|| format!("{text} is no duration"))
}

pub fn labels(text: &str) -> Result<Labels> {
    if text.trim_matches(['{', '}', ' ']).is_empty() {
        return Ok(Labels::default());
    }
    Ok(bifrons_promql::selector(text)?.iter().map(|matcher| (matcher.name(), matcher.value())).collect())
}

fn line(text: &str, start_ms: i64, step_ms: i64) -> Result<Line> {
    static SERIES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^[\w:]*\s*(\{([^{}"]|"(\\.|[^"\\])*")*\})?"#).expect("a constant"));
    let is_scalar = text.parse::<f64>().is_ok() || text.starts_with("{{");
    let (name, values) = text.split_at(SERIES.find(text).filter(|_| !is_scalar).map_or(0, |name| name.end()));
    let is_starts = values.starts_with("@st");
    let mut line = Line { labels: labels(name)?, floats: Vec::new(), histogram_times: Vec::new(), is_starts };
    let mut times = (start_ms..).step_by(step_ms as usize);
    // Only where a native histogram is matters here, so its inside goes.
    let values = values
        .split("{{")
        .map(|piece| piece.split_once("}}").map_or(piece.to_owned(), |(_, rest)| format!("H{rest}")));
    for word in values.collect::<String>().split_whitespace().filter(|_| !is_starts) {
        let (word, count) = word
            .split_once('x')
            .map_or(Ok((word, 0)), |(word, count)| count.parse().map(|count| (word, count)))?;
        match word {
            "_" => drop(times.nth(usize::max(count, 1) - 1)),
            "stale" => line.floats.extend(times.next().map(|time| (time, STALE))),
            _ if word.starts_with('H') => line.histogram_times.extend(times.by_ref().take(count + 1)),
            _ => {
                let split =
                    |at: usize| Some((word[..at].parse::<f64>().ok()?, word[at..].parse::<f64>().ok()?));
                let stepped = word.match_indices(['+', '-']).find_map(|(at, _)| split(at));
                let (first, change) = stepped.map_or_else(|| word.parse().map(|value| (value, -0.0)), Ok)?;
                let values = std::iter::successors(Some(first), |value| Some(value + change)).take(count + 1);
                line.floats.extend(values.zip(times.by_ref()).map(|(value, time)| (time, value)));
            }
        }
    }
    Ok(line)
}
