//! The library as its users call it.

mod exchange;
mod live;
mod loading;
mod local;
mod partitions;
mod planning;
#[path = "../../../cli/tests/cli/s3.rs"]
mod s3;
mod scale;
mod script;

use std::process::ExitCode;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

fn main() -> Result<ExitCode> {
    if live::processes::run_as_child()? {
        return Ok(ExitCode::SUCCESS);
    }
    let mut scripts = Vec::new();
    for path in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/*.script"))? {
        scripts.extend(script::read(&path?)?);
    }
    let mut trials = live::all(&scripts);
    for case in scripts {
        if case.rows.is_some() {
            let case = case.clone();
            trials.push(trial(format!("exchange::{}", case.name), move || exchange::plan(&case)));
        }
        trials.push(trial(format!("backtest::{}", case.name), move || case.backtest()));
    }
    trials.push(trial("exchange::panes", exchange::panes));
    trials.extend(partitions::trials());
    trials.extend(loading::trials());
    trials.extend(planning::trials());
    trials.extend(scale::trials());
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn trial(name: impl Into<String>, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}
