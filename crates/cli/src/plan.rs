//! `bifrons plan`: the plan of a declared workload, and the calibration of its costs.

use std::io;
use std::path::{Path, PathBuf};

use bifrons::output::WriteError;
use bifrons::planning::{Costs, calibrate, plan_declared, read_costs};
use bifrons_server::PlanFormat;
use clap::Args;
use miette::{Result, miette};

use crate::destination;

pub const EXAMPLES: &str = "\
Examples:
  bifrons plan workload.toml
  bifrons plan --calibrate --output costs.toml
  bifrons plan workload.toml --calibration costs.toml --format json";

#[derive(Args)]
pub struct Plan {
    /// Streams and queries in TOML, or - for standard input
    #[arg(value_name = "WORKLOAD_FILE", required_unless_present = "calibrate")]
    workload: Option<PathBuf>,
    /// The constants of the cost model, as --calibrate writes them
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,
    /// Time queries on this machine for a few seconds, and write the constants that fit them
    #[arg(long, conflicts_with_all = ["workload", "calibration", "format"])]
    calibrate: bool,
    /// How many events those queries read
    #[arg(long, value_name = "N", default_value_t = 5_000_000, conflicts_with = "workload")]
    #[arg(value_parser = clap::value_parser!(u32).range(100_000..=100_000_000))]
    events: u32,
    /// text, json or mermaid
    #[arg(short, long, default_value = "text")]
    format: PlanFormat,
    /// Write to this file, which appears once it is complete
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

impl Plan {
    pub fn plan(self) -> Result<()> {
        let output = self.output.as_deref().filter(|path| *path != Path::new("-"));
        output.map_or(Ok(()), |output| {
            destination::check(output, self.workload.iter().chain(&self.calibration).cloned())
        })?;
        let write = |text: String| {
            destination::write(output, |destination| {
                Ok(destination.write_all(text.as_bytes()).map_err(WriteError::Io)?)
            })
        };
        let Some(workload) = &self.workload else { return write(calibrate(self.events as usize)?) };
        let report = plan_declared(&read(workload)?, &costs(self.calibration.as_deref())?)?;
        write(self.format.write(&report))?;
        match report.queries.iter().find_map(|query| Some((&query.name, query.unmet.as_ref()?))) {
            Some((name, reason)) => Err(miette!("no plan is fast enough for {name}: {reason}")),
            None => Ok(()),
        }
    }
}

fn costs(path: Option<&Path>) -> Result<Costs> {
    path.map_or_else(|| Ok(Costs::default()), |path| Ok(read_costs(&read(path)?)?))
}

fn read(path: &Path) -> Result<String> {
    let text =
        if path == Path::new("-") { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(path) };
    text.map_err(|error| miette!("cannot read {}: {error}", path.display()))
}
