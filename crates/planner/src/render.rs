//! A [`Report`] as text and as a diagram.

use std::fmt::{self, Write};

use itertools::Itertools;

use crate::report::{AggregateReport, QueryReport, Report, SummaryReport};
use crate::units::Phase;
use crate::work::Steps;

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queries.iter().try_for_each(|query| writeln!(out, "{query}"))?;
        for (index, summary) in self.summaries.iter().enumerate() {
            writeln!(out, "Summary {}: {summary}", index + 1)?;
        }
        let proof = if self.is_optimal {
            "no plan is cheaper"
        } else {
            "chosen greedily, so not proven the cheapest"
        };
        let (memory, disk) = (bytes(self.memory_bytes as f64), bytes(self.disk_bytes as f64));
        writeln!(
            out,
            "The workload costs {} ms/s, with {memory} of memory and {disk} on disk; {proof}.",
            number(self.cost_ms_per_s)
        )
    }
}

impl fmt::Display for QueryReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.name)?;
        let measured = self.measured_ms.map_or(String::new(), |ms| format!(", measured {} ms", number(ms)));
        writeln!(
            out,
            "  Runs {}: estimated {} ms a run{measured}.",
            self.recurrence,
            number(self.estimated_ms)
        )?;
        match self.steps {
            Steps::Computed => {}
            Steps::Reused => {
                writeln!(out, "  Finished steps are reused, so a run computes only the new ones.")?
            }
            Steps::Ahead => {
                writeln!(out, "  Each step is computed at ingestion time, to meet the latency bound.")?
            }
        }
        self.unmet
            .iter()
            .try_for_each(|reason| writeln!(out, "  No plan is fast enough. In the fastest, {reason}."))?;
        self.aggregates.iter().try_for_each(|aggregate| write!(out, "{aggregate}"))
    }
}

impl fmt::Display for AggregateReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stream = self.stream.as_ref().map_or(String::new(), |stream| format!(" of {stream}"));
        writeln!(out, "  {}{stream}", self.name)?;
        let width = self.alternatives.iter().map(|one| one.name.len()).max().unwrap_or(0);
        for one in &self.alternatives {
            write!(out, "    {} {:width$}  ", if one.chosen { '*' } else { ' ' }, one.name)?;
            if let Some((cost, latency_ms)) = one.cost_ms_per_s.zip(one.latency_ms) {
                write!(out, "{:>9} ms/s {:>9} ms  ", number(cost), number(latency_ms))?;
            }
            match (&one.rejected, one.summary) {
                (Some(reason), _) if !one.chosen => writeln!(out, "rejected: {reason}")?,
                (_, Some(summary)) => writeln!(out, "{} (summary {})", one.label, summary + 1)?,
                _ => writeln!(out, "{}", one.label)?,
            }
        }
        self.bound.iter().try_for_each(|bound| writeln!(out, "    {bound}"))
    }
}

impl fmt::Display for SummaryReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = if self.phase == Phase::Ingestion { "ingestion" } else { "query" };
        let widths = self.widths_ms.iter().map(|&width_ms| duration(width_ms)).join(", ");
        writeln!(out, "{} of {}", self.name, self.stream)?;
        writeln!(
            out,
            "  Panes of {widths}, built at {phase} time and kept for {}.",
            duration(self.retention_ms)
        )?;
        let (memory, disk) = (bytes(self.memory_bytes as f64), bytes(self.disk_bytes as f64));
        let readers = if self.readers.len() == 1 {
            "1 query".into()
        } else {
            format!("{} queries", self.readers.len())
        };
        writeln!(
            out,
            "  {} ms/s, {memory} of memory and {disk} on disk, for {readers}.",
            number(self.cost_ms_per_s)
        )
    }
}

impl Report {
    /// The chosen plan as a Mermaid flowchart: streams, summaries, aggregates and queries.
    pub fn diagram(&self) -> String {
        let mut text = "flowchart LR\n".to_owned();
        self.draw(&mut text).expect("a string takes any text");
        text
    }

    fn draw(&self, out: &mut String) -> fmt::Result {
        let aggregates = self.queries.iter().flat_map(|query| &query.aggregates);
        let streams: Vec<_> =
            aggregates.filter_map(|aggregate| aggregate.stream.as_deref()).unique().collect();
        let stream = |name: &str| streams.iter().position(|&other| other == name).unwrap_or(0);
        for (index, name) in streams.iter().enumerate() {
            writeln!(out, "  e{index}([\"{}\"])", quoted(name))?;
        }
        for (index, summary) in self.summaries.iter().enumerate() {
            let (from, widths) =
                (stream(&summary.stream), summary.widths_ms.iter().map(|&ms| duration(ms)).join(", "));
            let phase = if summary.phase == Phase::Ingestion { "ingestion time" } else { "query time" };
            writeln!(
                out,
                "  e{from} -->|{phase}| s{index}[(\"{}<br>panes of {widths}\")]",
                quoted(&summary.name)
            )?;
        }
        for (number, query) in self.queries.iter().enumerate() {
            writeln!(out, "  q{number}[[\"{}\"]]", quoted(&query.name))?;
            for (index, aggregate) in query.aggregates.iter().enumerate() {
                let chosen = aggregate.alternatives.iter().find(|one| one.chosen);
                let label = chosen.map_or("replaced by the sketch after it", |chosen| &chosen.label);
                let node = format!("q{number}a{index}");
                writeln!(out, "  {node}[\"{}<br>{}\"]", quoted(&aggregate.name), quoted(label))?;
                let summary = chosen.and_then(|chosen| chosen.summary).map(|summary| format!("s{summary}"));
                let source = summary.or(aggregate.stream.as_deref().map(|name| format!("e{}", stream(name))));
                let inputs = aggregate.inputs.iter().map(|input| format!("q{number}a{input}"));
                source.into_iter().chain(inputs).try_for_each(|from| writeln!(out, "  {from} --> {node}"))?;
                if !query.aggregates.iter().any(|other| other.inputs.contains(&index)) {
                    writeln!(out, "  {node} --> q{number}")?;
                }
            }
        }
        Ok(())
    }
}

/// Text that stays text within Mermaid's quotes.
fn quoted(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '"' | '#' | '&' | '<' | '>' | '`' | '%' => format!("#{};", u32::from(letter)),
        _ if letter.is_control() => " ".to_owned(),
        _ => letter.to_string(),
    };
    text.chars().map(escaped).collect()
}

/// A number to four digits, or to a whole one.
pub(crate) fn number(value: f64) -> String {
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 7.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

pub(crate) fn bytes(count: f64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let (size, unit) = units.into_iter().find(|(size, _)| count >= *size).unwrap_or((1.0, "B"));
    format!("{} {unit}", number(count / size))
}

/// A duration in the largest unit that it fills: once if it is a whole number of them, or else twice.
pub(crate) fn duration(ms: i64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let fits = |(size, _): &(i64, &str)| ms >= *size && (ms % size == 0 || ms >= 2 * size);
    let (size, unit) = units.into_iter().find(fits).unwrap_or((1, "ms"));
    format!("{} {unit}", number(ms as f64 / size as f64))
}
