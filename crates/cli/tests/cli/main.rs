//! The `bifrons` binary as its users run it.

mod aarhus;
mod alerts;
mod browser;
mod bucket;
mod commands;
mod console;
mod demo;
mod kafka;
mod kafka_cluster;
mod kafka_gate;
mod kafka_group;
mod kafka_osp;
mod kafka_sinks;
mod limits;
mod manual;
mod mqtt;
mod mqtt_broker;
mod mqtt_safety;
mod mqtt_sinks;
mod pipelines;
mod prometheus;
mod prometheus_peer;
mod replay;
mod s3;
mod serve_aarhus;
mod serve_client;
mod serve_crashes;
mod serve_janus;
mod serve_manual;
mod serve_openapi;
mod serve_results;
mod serve_safety;
mod serve_streams;
mod server;
mod sinks;
mod sinks_alertmanager;
mod sinks_sidekiq;
mod sql;
mod tcp;
mod usual;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, anyhow, ensure};
use libtest_mimic::{Arguments, Trial};

const BIFRONS: &str = env!("CARGO_BIN_EXE_bifrons");

fn main() -> Result<ExitCode> {
    let mut trials = Vec::new();
    trials.extend(aarhus::trials());
    trials.extend(alerts::trials());
    trials.extend(bucket::trials());
    trials.extend(commands::trials());
    trials.extend(console::trials());
    trials.extend(demo::trials());
    trials.extend(kafka::trials());
    trials.extend(kafka_gate::trials());
    trials.extend(kafka_group::trials());
    trials.extend(kafka_osp::trials());
    trials.extend(kafka_sinks::trials());
    trials.extend(limits::trials());
    trials.extend(manual::trials()?);
    trials.extend(mqtt::trials());
    trials.extend(mqtt_safety::trials());
    trials.extend(mqtt_sinks::trials());
    trials.extend(pipelines::trials());
    trials.extend(prometheus::trials());
    trials.extend(prometheus_peer::trials());
    trials.extend(replay::trials());
    trials.extend(serve_aarhus::trials());
    trials.extend(serve_client::trials());
    trials.extend(serve_crashes::trials());
    trials.extend(serve_janus::trials());
    trials.extend(serve_manual::trials());
    trials.extend(serve_openapi::trials());
    trials.extend(serve_results::trials());
    trials.extend(serve_safety::trials());
    trials.extend(serve_streams::trials());
    trials.extend(sinks::trials());
    trials.extend(sinks_alertmanager::trials());
    trials.extend(sinks_sidekiq::trials());
    trials.extend(sql::trials());
    trials.extend(tcp::trials());
    trials.extend(usual::trials());
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn trial(name: impl Into<String>, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

/// A test that needs something from outside the project. Without that it is ignored, or in CI it fails.
fn trial_needing<T: Send + 'static>(
    name: impl Into<String>,
    needed: Result<T>,
    test: impl FnOnce(T) -> Result<()> + Send + 'static,
) -> Trial {
    let ignored = needed.is_err() && env::var_os("CI").is_none();
    trial(name, || test(needed?)).with_ignored_flag(ignored)
}

/// A file or folder, relative to the folder of the suites.
fn suite(path: &str) -> Result<PathBuf> {
    let found =
        env::var_os("BIFRONS_SUITES").and_then(|suites| Path::new(&suites).join(path).canonicalize().ok());
    found.ok_or_else(|| anyhow!("set BIFRONS_SUITES so that it leads to {path}"))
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
