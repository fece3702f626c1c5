//! PromQL against Prometheus's own tests, scripts in their format, and a slow evaluator.
//!
//! `BIFRONS_SUITES` names the folder that holds `promql`. Without it that test is ignored, or fails if `CI` is set.

mod check;
mod continuous;
mod generated;
mod refusals;
mod script;
mod store;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};

use crate::check::Tally;

type Test = (&'static str, fn() -> Result<()>);

fn main() -> ExitCode {
    let is_absent = suite_folder().is_none() && env::var_os("CI").is_none();
    let own: [Test; 2] = [("scripts", scripts), ("manual", manual)];
    let tests = [&own, continuous::TESTS, generated::TESTS, refusals::TESTS].concat();
    let trials = tests.into_iter().map(trial).chain([trial(("suite", suite)).with_ignored_flag(is_absent)]);
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

fn trial((name, test): Test) -> Trial {
    Trial::test(name, move || {
        let outcome = std::thread::Builder::new().stack_size(store::STACK_BYTES).spawn(test)?.join();
        outcome.map_err(|_| "it panicked")?.map_err(|error| format!("{error:#}").into())
    })
}

fn suite_folder() -> Option<PathBuf> {
    Some(PathBuf::from(env::var_os("BIFRONS_SUITES")?).join("promql/testdata"))
        .filter(|folder| folder.is_dir())
}

fn manual_text() -> Result<String> {
    Ok(std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/promql.md"))?)
}

fn run_all(folder: &Path) -> Result<Tally> {
    let mut tally = Tally::default();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        tally.run(&path.display().to_string(), &std::fs::read_to_string(&path)?)?;
    }
    ensure!(tally.failures.is_empty(), "{} failed:\n{}", tally.failures.len(), tally.failures.join("\n"));
    Ok(tally)
}

/// Every evaluation passes or is skipped for a reason, and the manual has the right count of each.
fn suite() -> Result<()> {
    let tally = run_all(&suite_folder().context("set BIFRONS_SUITES to a folder that holds promql")?)?;
    let manual = manual_text()?;
    let mut rows = tally.outcomes.iter().map(|(outcome, count)| format!("| {outcome} | {count} |"));
    ensure!(rows.all(|row| manual.contains(&row)), "docs/promql.md should count {:#?}", tally.outcomes);
    Ok(())
}

fn scripts() -> Result<()> {
    let tally = run_all(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/promql/scripts"))?;
    ensure!(tally.outcomes.keys().eq([&check::PASSED]), "some were skipped: {:?}", tally.outcomes);
    Ok(())
}

/// Each line of the manual's `promql` blocks is an expression that runs.
fn manual() -> Result<()> {
    let manual = manual_text()?;
    let blocks = manual.split("```promql\n").skip(1).filter_map(|rest| rest.split("```").next());
    let lines: Vec<_> = blocks.flat_map(str::lines).collect();
    ensure!(!lines.is_empty(), "the manual has no example");
    lines.into_iter().try_for_each(|line| store::Store::new().at(line, 0).map(drop).context(line.to_owned()))
}
