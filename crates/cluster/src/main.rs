//! The `bifrons-cluster` command: Ballista's scheduler and executor, for `bifrons run --cluster`.

mod engine;
mod executor;
mod scheduler;

use std::io::IsTerminal;
use std::net::{IpAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  bifrons-cluster scheduler --port 50050
  bifrons-cluster executor --scheduler 127.0.0.1:50050 --port 50051
  bifrons run slowdown.sql --data /mnt/store --cluster 127.0.0.1:50050

Ballista has no authentication. Whoever reaches one of its ports can read all that an executor can.";

/// Apache DataFusion Ballista, with the operators and functions of Bifrons.
#[derive(Parser)]
#[command(name = "bifrons-cluster", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", env = "BIFRONS_LOG", default_value = "warn")]
    log_level: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Take jobs, and hand their tasks to executors
    Scheduler(scheduler::Flags),
    /// Carry out the tasks of a scheduler
    Executor(executor::Flags),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, log_level } = Arguments::parse();
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(has_colour);
    let targets = Targets::new().with_targets([("ballista", log_level), ("bifrons", log_level)]);
    tracing_subscriber::registry()
        .with(lines.with_target(false).log_internal_errors(false))
        .with(targets)
        .init();
    let outcome = match command {
        Command::Scheduler(flags) => scheduler::run(flags).await,
        Command::Executor(flags) => executor::run(flags).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn listen(host: IpAddr, port: u16) -> Result<TcpListener> {
    TcpListener::bind((host, port)).with_context(|| format!("cannot listen on port {port} of {host}"))
}

fn warn_if_exposed(host: IpAddr) {
    if !host.is_loopback() {
        eprintln!(
            "Ballista has no authentication, and {host} is not loopback. Let only trusted machines reach it."
        );
    }
}
