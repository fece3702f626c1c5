//! A scheduler and executors, as processes on loopback.

mod aarhus;
mod bucket;
mod division;
mod gate;
mod mistakes;
mod rig;
#[path = "../../../cli/tests/cli/s3.rs"]
mod s3;
#[allow(dead_code, reason = "it is shared with the tests of the library")]
#[path = "../../../bifrons/tests/library/script.rs"]
mod script;
mod scripts;
#[path = "../../../cli/tests/cli/support.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use libtest_mimic::Arguments;

use crate::support::{project, stdout, suite, trial, trial_needing};

const CLUSTER: &str = env!("CARGO_BIN_EXE_bifrons-cluster");

fn main() -> ExitCode {
    let trials =
        [aarhus::trials(), bucket::trials(), division::trials(), mistakes::trials(), scripts::trials()];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}

/// The `bifrons` binary, which the tests of the whole workspace build.
fn bifrons() -> Result<PathBuf> {
    Some(Path::new(CLUSTER).with_file_name("bifrons"))
        .filter(|it| it.is_file())
        .ok_or_else(|| anyhow!("build bifrons"))
}
