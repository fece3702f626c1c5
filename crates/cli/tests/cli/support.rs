//! Trials, and the things outside of a crate that they need. The cluster's tests include this file too.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use libtest_mimic::Trial;

pub fn trial(name: impl Into<String>, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

/// A test that needs something from outside the project. Without that it is ignored, or in CI it fails.
pub fn trial_needing<T: Send + 'static>(
    name: impl Into<String>,
    needed: Result<T>,
    test: impl FnOnce(T) -> Result<()> + Send + 'static,
) -> Trial {
    let ignored = needed.is_err() && env::var_os("CI").is_none();
    trial(name, || test(needed?)).with_ignored_flag(ignored)
}

/// A file or folder, relative to the folder of the suites.
pub fn suite(path: &str) -> Result<PathBuf> {
    let found =
        env::var_os("BIFRONS_SUITES").and_then(|suites| Path::new(&suites).join(path).canonicalize().ok());
    found.ok_or_else(|| anyhow!("set BIFRONS_SUITES so that it leads to {path}"))
}

pub fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The standard output of a command that must succeed.
pub fn stdout(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
