//! The files of a benchmark: a JSON record of each run, and rows of statistics over the records.

use std::cell::Cell;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bifrons_load::report::Metadata;
use comfy_table::{Table, presets};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::rows::{hash, json_text};
use super::{Output, now_ms};
use crate::output::{say, warn};

/// The folder of one benchmark's results, and the count of its wrong answers.
pub struct Results<'a> {
    name: &'static str,
    folder: PathBuf,
    output: &'a Output,
    metadata: Value,
    wrong_answers: Cell<usize>,
}

impl<'a> Results<'a> {
    pub fn create(name: &'static str, output: &'a Output, metadata: &Metadata) -> Result<Self> {
        let now_ms = now_ms() as i64;
        let folder =
            output.output_dir.clone().unwrap_or_else(|| format!("logs/benchmark/{name}/{now_ms}").into());
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let metadata = json!({
            "git_commit_sha": metadata.commit,
            "branch": env!("BIFRONS_BRANCH"),
            "rustc_version": env!("BIFRONS_RUSTC"),
            "os": metadata.machine.os,
            "cpu_model": metadata.machine.cpu,
            "ram_bytes": metadata.machine.memory_bytes,
            "benchmark_command": metadata.command,
            "timestamp_unix_ms": now_ms,
        });
        Ok(Self { name, folder, output, metadata, wrong_answers: Cell::new(0) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn metadata(&self) -> &Value {
        &self.metadata
    }

    /// The hash of an answer, and whether it is the expected one.
    pub fn check<T: Serialize + PartialEq>(&self, found: &[T], expected: &[T]) -> (String, bool) {
        if self.output.debug_equivalence {
            warn(format_args!("Found:    {}\nExpected: {}", json_text(&found), json_text(&expected)));
        }
        self.wrong_answers.set(self.wrong_answers.get() + usize::from(found != expected));
        (hash(found), found == expected)
    }

    /// Writes the file whose name is the benchmark's with this ending.
    pub fn write(&self, ending: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.folder.join(format!("{}{ending}", self.name));
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        warn(format_args!("Wrote {}", path.display()));
        Ok(())
    }

    /// Writes the usual two files of `groups` of records, with `infix` after the benchmark's name.
    pub fn write_runs(&self, infix: &str, groups: &[Vec<Value>], summary: &[Summary]) -> Result<()> {
        let lines: String = groups.iter().flatten().map(|record| format!("{record}\n")).collect();
        self.write(&format!("{infix}.raw.jsonl"), &lines)?;
        self.narrate(lines.trim_end());
        self.write(&format!("{infix}.summary.csv"), csv(summary))
    }

    /// Prints something under `--verbose`.
    pub fn narrate(&self, text: impl Display) {
        if self.output.verbose {
            warn(text);
        }
    }

    /// Fails if an answer was wrong.
    pub fn finish(self) -> Result<()> {
        let wrong = self.wrong_answers.get();
        ensure!(wrong == 0, "{wrong} answers were not the expected ones; --debug-equivalence prints them");
        Ok(())
    }
}

/// The fields of several objects in one, with times rounded to the microsecond.
pub fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = objects.into_iter().filter_map(|object| match object {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    let rounded = |(name, value): (String, Value)| match value.as_f64() {
        Some(time) if value.is_f64() && name.ends_with("_ms") => (name, json!((time * 1e3).round() / 1e3)),
        _ => (name, value),
    };
    fields.flatten().map(rounded).collect()
}

/// Janus's percentile: the value whose rank is nearest to `share` of the way up.
pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let sorted = values.into_iter().sorted_by(f64::total_cmp).collect_vec();
    sorted.get((share * sorted.len().saturating_sub(1) as f64).round() as usize).copied()
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The sample's standard deviation, which is 0 for one value.
fn deviation(values: &[f64]) -> Option<f64> {
    let mean = mean(values.iter().copied())?;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    Some((squares / (values.len() - 1).max(1) as f64).sqrt())
}

/// A row of a CSV file, made column by column from the records of some runs.
///
/// A statistic names its columns after its field. `name=field` gives them another name.
pub struct Summary<'a> {
    records: &'a [Value],
    cells: Vec<(String, String)>,
}

impl<'a> Summary<'a> {
    pub fn of(records: &'a [Value]) -> Self {
        Self { records, cells: Vec::new() }
    }

    /// Adds a column. A fraction gets three decimals.
    pub fn put(mut self, name: &str, value: impl Serialize) -> Self {
        let cell = match json!(value) {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other
                .as_f64()
                .filter(|_| other.is_f64())
                .map_or_else(|| other.to_string(), |n| format!("{n:.3}")),
        };
        self.cells.push((name.to_owned(), cell));
        self
    }

    /// The number of runs.
    pub fn runs(self, name: &str) -> Self {
        let runs = self.records.len();
        self.put(name, runs)
    }

    /// Fields that all runs have in common.
    pub fn common(self, fields: &[&str]) -> Self {
        let first = self.records.first();
        fields.iter().fold(self, |summary, field| summary.put(field, first.map(|record| &record[field])))
    }

    /// `p50_` and `p95_` of each field.
    pub fn percentiles(self, fields: &[&str]) -> Self {
        self.each(fields, |summary, name, values| {
            let at = |share| percentile(values.iter().copied(), share);
            summary.put(&format!("p50_{name}"), at(0.5)).put(&format!("p95_{name}"), at(0.95))
        })
    }

    /// `avg_` of each field.
    pub fn averages(self, fields: &[&str]) -> Self {
        self.each(fields, |summary, name, values| summary.put(&format!("avg_{name}"), mean(values)))
    }

    /// `max_` of each field.
    pub fn maxima(self, fields: &[&str]) -> Self {
        self.each(fields, |summary, name, values| {
            summary.put(&format!("max_{name}"), percentile(values, 1.0))
        })
    }

    /// The mean of each field under its plain name. That of a truth value is the share of runs in which it holds.
    pub fn means(self, fields: &[&str]) -> Self {
        self.each(fields, |summary, name, values| summary.put(name, mean(values)))
    }

    /// `_mean` and `_std` of each field, followed by `unit`.
    pub fn spreads(self, fields: &[&str], unit: &str) -> Self {
        self.each(fields, |summary, name, values| {
            let deviation = deviation(&values);
            summary
                .put(&format!("{name}_mean{unit}"), mean(values))
                .put(&format!("{name}_std{unit}"), deviation)
        })
    }

    fn each(self, fields: &[&str], add: impl Fn(Self, &str, Vec<f64>) -> Self) -> Self {
        fields.iter().fold(self, |summary, field| {
            let (name, field) = field.split_once('=').unwrap_or((field, field));
            let values = values(summary.records, field);
            add(summary, name, values)
        })
    }
}

/// The numbers in a field of all records, with those of a list pooled.
pub fn values(records: &[Value], field: &str) -> Vec<f64> {
    let fields =
        records.iter().map(|record| record.get(field).expect("a summary reads only fields that runs have"));
    let pooled = fields.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    pooled.filter_map(|value| value.as_f64().or(value.as_bool().map(f64::from))).collect()
}

pub fn csv(rows: &[Summary]) -> Vec<u8> {
    let in_memory = "rows of one length can be written to memory";
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (index, row) in rows.iter().enumerate() {
        if index == 0 {
            writer.write_record(row.cells.iter().map(|(name, _)| name)).expect(in_memory);
        }
        writer.write_record(row.cells.iter().map(|(_, cell)| cell)).expect(in_memory);
    }
    writer.into_inner().expect(in_memory)
}

/// Prints some columns as a Markdown table, and returns it.
pub fn show(rows: &[Summary], columns: &[&str]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(columns);
    for row in rows {
        let cell = |column| row.cells.iter().find(|(name, _)| name == column).map_or("", |(_, cell)| cell);
        table.add_row(columns.iter().map(cell));
    }
    say(&table);
    format!("{table}\n")
}
