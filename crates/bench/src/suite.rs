//! `bifrons-bench suite`: runs the comparisons of `benchmarks/`, and gathers what they report through `harness.py`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use bifrons_load::report::comparison::{Absence, Comparison, Figure, Section};
use bifrons_load::report::{Destination, FORMAT_VERSION, Metadata};
use serde::Deserialize;
use serde_json::json;

use crate::output::{say, warn};
use crate::programs::{Checkout, Product};

const BENCHMARKS: [&str; 9] =
    ["backtest", "rdf", "sql", "features", "promql", "metrics", "planner", "bucket", "cluster"];
/// How much of a failed script's last words goes into the report.
const FAILURE_LINES: usize = 12;

#[derive(clap::Args)]
pub struct Arguments {
    /// The benchmarks to run
    #[arg(value_name = "BENCHMARK", value_parser = BENCHMARKS, default_values = BENCHMARKS)]
    benchmarks: Vec<String>,
    /// Timed runs of each side [default: each benchmark's own]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU32>,
    /// One run on little data, which tests the answers
    #[arg(long)]
    short: bool,
    /// The page with all figures
    #[arg(long, value_name = "PATH", default_value = "suite.html")]
    html: Destination,
    /// The same as JSON, for a later --baseline [default: beside the page]
    #[arg(long, value_name = "PATH")]
    output: Option<Destination>,
    /// The JSON of an earlier run, against which to show regressions
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// By how much a median may worsen before it is a regression
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    tolerance: u16,
    #[command(flatten)]
    product: Product,
    #[command(flatten)]
    checkout: Checkout,
}

/// A line that a script reports.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Reported {
    Figure(Figure),
    Absent(Absence),
    Versions { text: String },
}

impl Arguments {
    pub fn run(self, metadata: &Metadata) -> Result<ExitCode> {
        let beside = || self.html.path().with_extension("json").to_string_lossy().parse();
        let output = self.output.clone().map_or_else(beside, Ok)?;
        ensure!(
            !self.html.is_stdout() && !output.is_stdout(),
            "the benchmarks print their tables, so name files"
        );
        ensure!(output != self.html, "the page and the JSON cannot both go to {}", output.path().display());
        [&self.html, &output].into_iter().try_for_each(Destination::prepare)?;
        let baseline = self.baseline.as_deref().map(read_baseline).transpose()?.unwrap_or_default();

        let sections = self.benchmarks.iter().map(|name| self.section(name)).collect::<Result<Vec<_>>>()?;
        let tolerance = f64::from(self.tolerance) / 100.0;
        let comparison = Comparison {
            metadata,
            sections: &sections,
            baseline: &baseline,
            tolerance,
            is_short: self.short,
        };
        let regressions = comparison.regressions();
        let json = json!({
            "format_version": FORMAT_VERSION,
            "metadata": metadata,
            "sections": sections,
            "regressions": regressions,
        });
        output.write(format!("{json:#}\n").as_bytes())?;
        self.html.write(comparison.to_html().as_bytes())?;

        say("");
        for Section { name, figures, absent, failure, .. } in &sections {
            let absent: String = absent.iter().map(|absence| format!("; absent: {}", absence.name)).collect();
            say(format_args!(
                "{name}: {} figures{absent}{}",
                figures.len(),
                failure.as_ref().map_or("", |_| "; FAILED")
            ));
        }
        regressions.iter().for_each(|regression| say(format_args!("REGRESSION: {regression}")));
        warn(format_args!("Wrote {} and {}", self.html.path().display(), output.path().display()));
        Ok(if sections.iter().any(|section| section.failure.is_some()) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }

    /// Runs a script. If it fails, the others still run.
    fn section(&self, name: &str) -> Result<Section> {
        let (script, reports) = (format!("{name}.py"), tempfile::NamedTempFile::new()?);
        let mut command = self.checkout.script(&script)?;
        command.arg("--bifrons").arg(self.product.path()).env("BIFRONS_FIGURES", reports.path());
        command.args(self.runs.map(|runs| format!("--runs={runs}"))).args(self.short.then_some("--short"));
        let source = fs::read_to_string(self.checkout.file(&script))?;
        let title = source.lines().find_map(|line| line.strip_prefix(r#"""""#)).unwrap_or(name);
        let mut section = Section {
            name: name.into(),
            title: title.trim_end_matches(['.', '"']).into(),
            ..Section::default()
        };
        say(format_args!("\n## {}\n", section.title));

        let mut process = command.stderr(Stdio::piped()).spawn().context("the benchmarks need python3")?;
        let errors =
            BufReader::new(process.stderr.take().expect("it is piped")).split(b'\n').map_while(Result::ok);
        let errors: Vec<_> = errors
            .map(|line| String::from_utf8_lossy(&line).into_owned())
            .inspect(|line| warn(line))
            .collect();
        let status = process.wait()?;
        for line in fs::read_to_string(&reports)?.lines() {
            match serde_json::from_str(line).with_context(|| format!("{script} has reported {line}"))? {
                Reported::Figure(figure) => section.figures.push(figure),
                Reported::Absent(absence) => section.absent.push(absence),
                Reported::Versions { text } => section.versions.push(text),
            }
        }
        if let Some(module) =
            errors.last().and_then(|line| line.strip_prefix("ModuleNotFoundError: No module named "))
        {
            let remedy = "pip install --requirement benchmarks/requirements.txt".into();
            section.absent.push(Absence { name: module.trim_matches('\'').into(), remedy });
        } else if !status.success() {
            section.failure = Some(format!(
                "{status}\n{}",
                errors[errors.len().saturating_sub(FAILURE_LINES)..].join("\n")
            ));
        }
        Ok(section)
    }
}

fn read_baseline(path: &Path) -> Result<Vec<Section>> {
    #[derive(Deserialize)]
    struct Earlier {
        format_version: u32,
        sections: Vec<Section>,
    }
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let earlier: Earlier = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is not the JSON that a run of the suite writes", path.display()))?;
    ensure!(earlier.format_version == FORMAT_VERSION, "{} has another format_version", path.display());
    Ok(earlier.sections)
}
