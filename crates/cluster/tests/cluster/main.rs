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

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, anyhow, ensure};
use libtest_mimic::{Arguments, Trial};

const CLUSTER: &str = env!("CARGO_BIN_EXE_bifrons-cluster");

fn main() -> ExitCode {
    let trials =
        [aarhus::trials(), bucket::trials(), division::trials(), mistakes::trials(), scripts::trials()];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit_code()
}

fn trial(name: &str, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

/// A test that needs something from outside this crate. Without that it is ignored, or in CI it fails.
fn trial_needing<T: Send + 'static>(name: &str, needed: Result<T>, test: fn(T) -> Result<()>) -> Trial {
    let ignored = needed.is_err() && std::env::var_os("CI").is_none();
    trial(name, move || test(needed?)).with_ignored_flag(ignored)
}

/// The `bifrons` binary, which the tests of the whole workspace build.
fn bifrons() -> Result<PathBuf> {
    Some(Path::new(CLUSTER).with_file_name("bifrons"))
        .filter(|it| it.is_file())
        .ok_or_else(|| anyhow!("build bifrons"))
}

fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The standard output of a command that must succeed.
fn stdout(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
