//! Where results go. When a report takes standard output, all other text moves to standard error.
//!
//! Text that cannot be printed is dropped, so that a closed pipe does not cost a run its report files.

use std::fmt::Display;
use std::io::{self, Write};

use bifrons_load::report::{Destination, Report, Run};
use bifrons_load::search::{Outcome, Verdict};
use bifrons_load::{Error, Result, text};
use itertools::Itertools;
use serde_json::Value;

/// The reports that every benchmark can write.
#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct Reports {
    /// Write the results as JSON; `-` is standard output
    #[arg(long, value_name = "PATH")]
    pub output: Option<Destination>,
    /// Write the results as CSV, one row for each histogram
    #[arg(long, value_name = "PATH")]
    csv: Option<Destination>,
    /// Write a self-contained page with percentile and time plots
    #[arg(long, value_name = "PATH")]
    html: Option<Destination>,
}

impl Reports {
    fn destinations(&self) -> impl Iterator<Item = &Destination> {
        [&self.output, &self.csv, &self.html].into_iter().flatten()
    }

    /// Checks, before the run, that each report can be written.
    pub fn prepare(&self) -> Result<()> {
        for destination in self.destinations() {
            if self.destinations().filter(|other| *other == destination).count() > 1 {
                return Err(Error::Usage(format!(
                    "two reports cannot both go to {}",
                    destination.path().display()
                )));
            }
        }
        self.destinations().try_for_each(Destination::prepare)
    }

    /// Prints a line of results.
    pub fn say(&self, line: impl Display) {
        if self.destinations().any(Destination::is_stdout) {
            warn(line);
        } else {
            say(line);
        }
    }

    /// Prints the latencies of a run, and why it is invalid if it is.
    pub fn say_latencies(&self, run: &Run, indent: &str) {
        for (name, measurement) in run.measured() {
            let label = text::label(name);
            self.say(format_args!(
                "{indent}{label}: {}",
                text::percentiles(&measurement.latencies.summary())
            ));
        }
        if let Some(reason) = &run.invalid {
            self.say(format_args!("{indent}INVALID: {reason}"));
        }
    }

    /// Prints all of a run.
    pub fn say_run(&self, run: &Run) {
        let known = run.figures.iter().filter(|(_, value)| !value.is_null());
        self.say(format_args!(
            "{}: {}",
            run.name,
            known.map(|(name, value)| format!("{name}={value}")).join(" ")
        ));
        self.say_latencies(run, "  ");
    }

    /// Writes `json` and the other forms of `report`, as far as they were asked for.
    pub fn write(&self, json: &Value, report: &Report) -> Result<()> {
        self.output.iter().try_for_each(|file| file.write(format!("{json:#}\n").as_bytes()))?;
        self.csv.iter().try_for_each(|file| file.write(&report.to_csv()))?;
        self.html.iter().try_for_each(|file| file.write(report.to_html().as_bytes()))?;
        for file in self.destinations().filter(|file| !file.is_stdout()) {
            warn(format_args!("Wrote {}", file.path().display()));
        }
        Ok(())
    }
}

/// The result of a search, as a sentence.
pub fn sustainable(outcome: &Outcome, unit: &str) -> String {
    let bound = if outcome.limit == Some(Verdict::Overloaded) { "" } else { "at least " };
    match outcome.sustainable_rate {
        Some(rate) => format!("Sustainable: {bound}{} {unit}", text::rate(rate)),
        None => "No rate was sustained".into(),
    }
}

/// Prints a line of results.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Prints a line that is not a result.
pub fn warn(line: impl Display) {
    mark(format_args!("{line}\n"));
}

/// Prints progress without ending the line.
pub fn mark(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}
