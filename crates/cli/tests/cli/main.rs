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
mod support;
mod tcp;
mod usual;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use libtest_mimic::Arguments;

use crate::support::{project, stdout, suite, trial, trial_needing};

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
