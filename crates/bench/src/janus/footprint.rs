//! `footprint`: the bytes on disk of a history, and the speed at which it is loaded from text.

use std::num::NonZeroU32;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use bifrons::input::InputFormat;
use bifrons::{LoadOptions, Source, Store};
use bifrons_load::report::Metadata;
use itertools::iproduct;

use super::data::{Dataset, EX, Layout, Series};
use super::query::{Lookup, READINGS, Select};
use super::results::{Results, Summary, csv, show};
use super::rows::number;
use super::system::System;
use super::{Output, count, library, now_ms};
use crate::programs::{Checkout, output_of};

/// Janus flushes its log after so many events. Each such load of Bifrons is durable.
const FLUSH_EVENTS: u64 = 100_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "10k,50k,100k,1M", value_parser = count)]
    event_counts: Vec<u64>,
    #[arg(long, value_name = "N", default_value = "1")]
    iterations: NonZeroU32,
    /// Also load 10 M events
    #[arg(long)]
    include_10m: bool,
    #[arg(long, default_value = "both")]
    system: Choice,
    /// The generator
    #[arg(long, default_value = "congestion")]
    dataset: Dataset,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    checkout: Checkout,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Choice {
    Both,
    #[value(aliases = ["janus", "bifrons_unified"])]
    Bifrons,
    #[value(alias = "decomposed_oxigraph")]
    Oxigraph,
}

impl Arguments {
    pub fn run(mut self, metadata: &Metadata) -> Result<()> {
        let results = Results::create("storage_footprint_benchmark", &self.output, metadata)?;
        let oxigraph = (self.system != Choice::Bifrons).then(|| self.checkout.peer("oxigraph")).transpose();
        let oxigraph =
            oxigraph.context("Oxigraph is installed with pip; `--system bifrons` runs without it")?;
        let bifrons = (self.system != Choice::Oxigraph).then_some(None);
        let programs: Vec<_> = bifrons.into_iter().chain(oxigraph.as_deref().map(Some)).collect();
        if self.include_10m && !self.event_counts.contains(&10_000_000) {
            self.event_counts.push(10_000_000);
        }
        let mut rows = Vec::new();
        for (&events, iteration, program) in
            iproduct!(&self.event_counts, 1..=self.iterations.get(), programs)
        {
            let history = Series { interval_ms: 1, ..self.dataset.history(events) };
            let (system, name) = if program.is_some() {
                (System::DecomposedOxigraph, "oxigraph")
            } else {
                (System::BifronsUnified, "bifrons")
            };
            let store = results.folder().join(format!("{name}_{events}_{iteration}"));
            ensure!(
                !store.exists(),
                "{} is there already; delete it, or choose another --output-dir",
                store.display()
            );
            let (load_ms, stored) = match program {
                Some(program) => load_oxigraph(program, history, &store)?,
                None => load_bifrons(history, &store)?,
            };
            results.check(&[stored], &[events]);
            let bytes = size(&store)?;
            let row =
                Summary::of(&[]).put("event_count", events).put("iteration", iteration).put("system", system);
            rows.push(
                row.put("storage_bytes", bytes)
                    .put("storage_mb", bytes as f64 / f64::from(1 << 20))
                    .put("bytes_per_event", bytes as f64 / events as f64)
                    .put("load_time_ms", load_ms)
                    .put("events_per_second", events as f64 / load_ms * 1e3)
                    .put("path", store.display().to_string()),
            );
        }
        results.write(".raw.csv", csv(&rows))?;
        show(&rows, &["event_count", "system", "storage_mb", "bytes_per_event", "events_per_second"]);
        results.finish()
    }
}

/// The time of the load, without that of making its text, and the events that the reopened store has.
fn load_bifrons(history: Series, folder: &Path) -> Result<(f64, u64)> {
    let mut start_ms = now_ms();
    let store = Store::open(folder)?;
    for first in (0..history.count).step_by(FLUSH_EVENTS as usize) {
        let paused_ms = now_ms();
        let lines = history.lines(first..history.count.min(first + FLUSH_EVENTS));
        start_ms += now_ms() - paused_ms;
        let source = Source::reader("history", &lines[..], InputFormat::EventLines);
        store.load(history.graph, vec![source], &LoadOptions::default())?;
    }
    store.close()?;
    let load_ms = now_ms() - start_ms;
    let all = Lookup { history, events: 0..history.count, select: Select::Means, column: "mean" };
    let means = library::answer(&Store::open_read_only(folder)?, &all.janus_ql())?;
    Ok((load_ms, means.iter().filter_map(|row| number(row, READINGS)).sum::<f64>() as u64))
}

/// The same for Oxigraph's bulk loader, as a whole process.
fn load_oxigraph(program: &Path, history: Series, folder: &Path) -> Result<(f64, u64)> {
    let oxigraph = |action| {
        let mut command = Command::new(program);
        command.args([action, "--location"]).arg(folder);
        command
    };
    let file = tempfile::Builder::new().suffix(".nq").tempfile()?;
    history.save(file.path(), Layout::GraphPerEvent)?;
    let start_ms = now_ms();
    output_of(oxigraph("load").args(["--lenient", "--file"]).arg(file.path()))?;
    let load_ms = now_ms() - start_ms;
    let query = format!("SELECT (COUNT(*) AS ?events) {{ ?event <{EX}timestamp> ?time }}");
    let answer = output_of(oxigraph("query").args(["--results-format", "csv", "--query", &query]))?;
    Ok((load_ms, answer.lines().last().and_then(|count| count.parse().ok()).unwrap_or(0)))
}

/// The bytes of all files under `path`.
fn size(path: &Path) -> io::Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
