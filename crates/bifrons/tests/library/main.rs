//! The library as its users call it.

mod script;

use std::process::ExitCode;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

fn main() -> Result<ExitCode> {
    let mut trials = Vec::new();
    for path in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/*.script"))? {
        for case in script::read(&path?)? {
            trials.push(trial(format!("backtest::{}", case.name), move || case.backtest()));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn trial(name: impl Into<String>, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}
