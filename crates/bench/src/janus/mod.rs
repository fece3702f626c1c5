//! `bifrons-bench janus`: the benchmarks of the Janus paper, with their flags, files and columns.
//!
//! Each benchmark describes its [data](data) and [queries](query), has [systems](system) answer them, and lays out
//! what was observed as Janus's [results](results). Every answer is compared with one that is worked out from the
//! generator, and a run with a wrong one fails.

mod combined;
mod coordination;
mod data;
mod defined;
mod footprint;
mod library;
mod peer;
mod query;
mod results;
mod rows;
mod scaling;
mod sustained;
mod system;

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Result;
use bifrons_load::report::Metadata;
use serde::Serialize;
use serde_json::{Value, json};

use self::results::{Results, merged};

#[derive(clap::Subcommand)]
pub enum Command {
    /// The time from registering a hybrid query to its first result
    HybridCoordination(coordination::Arguments),
    /// A hybrid query over minutes of live events, window by window
    SustainedHybrid(sustained::Arguments),
    /// Lookups and range queries over ever longer histories
    HistoricalScaling(scaling::Arguments),
    /// What DEFINE BASELINE adds to a live query
    QueryDefinedBaseline(defined::Arguments),
    /// A hybrid query in real time, by the size of its history and the share that it reads
    HybridScaling(combined::Arguments),
    /// Bytes on disk and the speed of loading
    Footprint(footprint::Arguments),
}

impl Command {
    pub fn run(self, metadata: &Metadata) -> Result<()> {
        match self {
            Self::HybridCoordination(arguments) => arguments.run(metadata),
            Self::SustainedHybrid(arguments) => arguments.run(metadata),
            Self::HistoricalScaling(arguments) => arguments.run(metadata),
            Self::QueryDefinedBaseline(arguments) => arguments.run(metadata),
            Self::HybridScaling(arguments) => arguments.run(metadata),
            Self::Footprint(arguments) => arguments.run(metadata),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    /// The history is loaded once, and each run has a new engine over it
    Warm,
    /// Each run also starts the system and loads the history, on the clock
    Cold,
}

/// The flags that the first three benchmarks share.
#[derive(clap::Args)]
struct Protocol {
    /// Runs before those that count
    #[arg(long, value_name = "N", default_value_t = 0)]
    warmup_runs: u32,
    /// Keep the warm-up runs in the results
    #[arg(long)]
    include_warmups: bool,
    #[arg(long, default_value = "warm")]
    mode: Mode,
    /// The generator
    #[arg(long, default_value = "congestion")]
    dataset: data::Dataset,
    #[command(flatten)]
    output: Output,
}

impl Protocol {
    /// Makes the warm-up runs and `runs` more, and gives the records of those that count.
    fn repeat(
        &self,
        runs: NonZeroU32,
        results: &Results,
        mut run: impl FnMut() -> Result<Value>,
    ) -> Result<Vec<Value>> {
        let warmups = (0..self.warmup_runs).map(|index| (true, index));
        let mut records = Vec::new();
        for (is_warmup, index) in warmups.chain((0..runs.get()).map(|index| (false, index))) {
            let record = run()?;
            if self.include_warmups || !is_warmup {
                let place = json!({ "mode": self.mode, "is_warmup": is_warmup, "run_index": index });
                records.push(merged([record, place, json!({ "metadata": results.metadata() })]));
            }
        }
        Ok(records)
    }
}

/// Where the results go, and what else is shown.
#[derive(clap::Args)]
struct Output {
    /// The folder of the results [default: logs/benchmark/NAME/UNIX_MS]
    #[arg(long, visible_alias = "output", value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Print the record of each run
    #[arg(long)]
    verbose: bool,
    /// Print the rows of each answer that is compared, beside the expected ones
    #[arg(long)]
    debug_equivalence: bool,
}

/// Reads a number of events, such as `500`, `100k` or `5M`.
fn count(text: &str) -> Result<u64, String> {
    const COUNT_MAX: u64 = 10_000_000_000;
    let lower = text.trim().to_ascii_lowercase();
    let scaled = |suffix, scale| Some((lower.strip_suffix(suffix)?, scale));
    let (digits, scale) = scaled('k', 1_000).or(scaled('m', 1_000_000)).unwrap_or((&lower, 1));
    let count = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(scale));
    count
        .filter(|count| (1..=COUNT_MAX).contains(count))
        .ok_or_else(|| "write a count from 1 to 10000M, such as 500, 100k or 5M".into())
}

/// The clock of all records: milliseconds since the Unix epoch, with a fraction.
fn now_ms() -> f64 {
    (bifrons_load::clock::now_ns() / 1000) as f64 / 1e3
}
