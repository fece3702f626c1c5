//! What a benchmark found, as JSON, as CSV and as one self-contained HTML page.
//!
//! Every form names the machine, the commit and the command, and says whether each run is valid.

pub mod comparison;
mod html;
mod metadata;

use std::path::{Component, Path, PathBuf};
use std::{fs, io, io::Write};

use serde_json::{Map, Value, json};

use crate::{Error, Measurement, Result, Second, Summary};

pub use metadata::{Machine, Metadata};

/// The version of the JSON and CSV layouts. It rises when a field changes its meaning or goes away.
pub const FORMAT_VERSION: u32 = 1;

/// A benchmark's results.
#[derive(Clone, Debug)]
pub struct Report {
    /// What was measured.
    pub title: String,
    /// Where, when and how.
    pub metadata: Metadata,
    /// What a reader must know to use the figures.
    pub notes: Vec<String>,
    /// The runs, in order.
    pub runs: Vec<Run>,
}

/// One trial, stream or configuration.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// What tells it from the other runs.
    pub name: String,
    /// Why its figures must not be used, if they must not.
    pub invalid: Option<String>,
    /// Its plain figures, by names that end in their unit.
    pub figures: Map<String, Value>,
    /// Its latencies, by name. The first counts the run's events.
    pub series: Vec<(&'static str, Measurement)>,
}

impl Run {
    /// A valid run without series. `figures` is a JSON object.
    pub fn new(name: impl Into<String>, figures: Value) -> Self {
        let mut run = Self { name: name.into(), ..Self::default() };
        run.add(figures);
        run
    }

    /// Adds the figures of a JSON object.
    pub fn add(&mut self, figures: Value) {
        if let Value::Object(figures) = figures {
            self.figures.extend(figures);
        }
    }

    /// The series that have samples.
    pub fn measured(&self) -> impl Iterator<Item = &(&'static str, Measurement)> {
        self.series.iter().filter(|(_, measurement)| measurement.latencies.count() > 0)
    }
}

impl Report {
    /// Every figure, and every series second by second.
    pub fn to_json(&self) -> Value {
        let series = |(name, measurement): &(&str, Measurement)| {
            let figures = |second: &Second| {
                let mut figures = json!(second.summary);
                for (statistic, value_us) in measurement.statistics.iter().zip(&second.statistics_us) {
                    figures[statistic.name()] = json!(value_us);
                }
                figures
            };
            let seconds: Vec<_> = measurement.seconds.iter().map(figures).collect();
            let total = measurement.latencies.summary();
            (
                name.to_string(),
                json!({ "latency_us": total, "errors": measurement.errors, "seconds": seconds }),
            )
        };
        let run = |run: &Run| {
            json!({
                "name": run.name,
                "valid": run.invalid.is_none(),
                "invalid_reason": run.invalid,
                "figures": run.figures,
                "series": run.series.iter().map(series).collect::<Map<_, _>>(),
            })
        };
        json!({
            "format_version": FORMAT_VERSION,
            "title": self.title,
            "metadata": self.metadata,
            "notes": self.notes,
            "runs": self.runs.iter().map(run).collect::<Vec<_>>(),
        })
    }

    /// One row for each series that has samples, and one for a run that has no such series.
    pub fn to_csv(&self) -> Vec<u8> {
        let mut rows = Vec::new();
        for run in &self.runs {
            let mut series: Vec<_> =
                run.measured().map(|(name, found)| (*name, found.latencies.summary())).collect();
            if series.is_empty() {
                series.push(("", Summary::default()));
            }
            rows.extend(series.into_iter().map(|(name, summary)| self.csv_row(run, name, summary)));
        }
        let columns = names(&rows);
        let mut writer = csv::Writer::from_writer(Vec::new());
        let in_memory = "rows of one length can be written to memory";
        writer.write_record(&columns).expect(in_memory);
        for row in &rows {
            writer.write_record(columns.iter().map(|column| csv_cell(row.get(*column)))).expect(in_memory);
        }
        writer.into_inner().expect(in_memory)
    }

    /// A page of tables and plots that needs no network.
    pub fn to_html(&self) -> String {
        html::render(self)
    }

    fn csv_row(&self, run: &Run, series: &str, summary: Summary) -> Map<String, Value> {
        let mut row =
            Map::from_iter([("run".into(), json!(run.name)), ("valid".into(), json!(run.invalid.is_none()))]);
        row.extend(run.figures.clone());
        row.insert("series".into(), json!(series));
        for (name, value) in json!(summary).as_object().into_iter().flatten() {
            row.insert(
                if name.ends_with("count") { name.clone() } else { format!("{name}_us") },
                value.clone(),
            );
        }
        row.extend(self.metadata.fields().map(|(name, value)| (name.to_owned(), json!(value))));
        row.insert("format_version".into(), json!(FORMAT_VERSION));
        row
    }
}

/// The names in `objects`, in order of appearance.
fn names<'a>(objects: impl IntoIterator<Item = &'a Map<String, Value>>) -> Vec<&'a str> {
    use itertools::Itertools;
    objects.into_iter().flat_map(Map::keys).map(String::as_str).unique().collect()
}

fn csv_cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        // A spreadsheet would run this as a formula.
        Some(Value::String(text)) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

/// Where a report goes: a file, or standard output for `-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination(PathBuf);

impl std::str::FromStr for Destination {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        if path.is_empty() || Path::new(path).components().any(|component| component == Component::ParentDir)
        {
            return Err(Error::Usage("write a path without `..`, or `-` for standard output".into()));
        }
        Ok(Self(path.into()))
    }
}

impl Destination {
    /// Whether this is standard output.
    pub fn is_stdout(&self) -> bool {
        self.0.as_os_str() == "-"
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the parent folders and checks that the file can be written, so that a long run does not
    /// end with nowhere to put its results. An existing file is left as it is.
    pub fn prepare(&self) -> Result<()> {
        if self.is_stdout() {
            return Ok(());
        }
        let check = || {
            self.0.parent().map_or(Ok(()), fs::create_dir_all)?;
            match fs::File::create_new(&self.0) {
                Ok(_) => fs::remove_file(&self.0),
                Err(_) if self.0.is_file() || self.0.is_dir() => {
                    fs::File::options().append(true).open(&self.0).map(drop)
                }
                // Opening a pipe just to test it would end its reader.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                Err(error) => Err(error),
            }
        };
        check().map_err(self.failure())
    }

    /// Writes `content`, replacing an existing file.
    pub fn write(&self, content: &[u8]) -> Result<()> {
        let written =
            if self.is_stdout() { io::stdout().write_all(content) } else { fs::write(&self.0, content) };
        written.map_err(self.failure())
    }

    fn failure(&self) -> impl FnOnce(io::Error) -> Error {
        Error::io(format!("write {}", self.0.display()))
    }
}
