//! The `bifrons` command. Results go to standard output, and everything else to standard error.

mod backtest;
mod bucket;
mod check;
mod cluster;
mod demo;
mod destination;
mod follow;
mod inputs;
mod job;
mod load;
mod logging;
mod pipe;
mod plan;
mod progress;
mod query;
mod remote;
mod replay;
mod run;
mod serve;
mod signals;
mod table_flags;
mod upload;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use miette::IntoDiagnostic;

/// Batches of a few hundred kilobytes come and go on all cores, which the system's allocator returns to the
/// kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  bifrons demo
  bifrons run -e 'SELECT count(*) FROM readings' --input readings=readings.csv
  bifrons serve --data store";

/// A stream engine that remembers: one continuous query compares now with history.
#[derive(Parser)]
#[command(name = "bifrons", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See a live anomaly against its history, on made-up road traffic
    #[command(after_help = demo::EXAMPLES)]
    Demo(demo::Demo),
    /// Evaluate a query or a pipeline over files, brokers, a store or a server
    #[command(after_help = run::EXAMPLES)]
    Run(run::Run),
    /// Show a query's windows, instants and plan, and what is precomputed
    Explain(run::Run),
    /// Plan a declared workload without data, or fit the planner's costs to this machine
    #[command(after_help = plan::EXAMPLES)]
    Plan(plan::Plan),
    /// Append files to a stream of a store, or keep static tables and graphs there
    #[command(after_help = load::EXAMPLES)]
    Load(load::Load),
    /// Verify every byte of a store, and name what is damaged
    #[command(after_help = check::EXAMPLES)]
    Check(check::Check),
    /// Run queries continuously, behind an HTTP API
    #[command(after_help = serve::EXAMPLES)]
    Serve(serve::Serve),
    /// Send a file of events to a server or an MQTT broker, at a rate
    #[command(after_help = replay::EXAMPLES)]
    Replay(replay::Replay),
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(bifrons completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Demo(demo) => demo.demo(),
        Command::Run(run) => run.run(),
        Command::Explain(run) => run.explain(),
        Command::Plan(plan) => plan.plan(),
        Command::Load(load) => load.load(),
        Command::Check(check) => check.check(),
        Command::Serve(serve) => serve.serve(),
        Command::Replay(replay) => replay.replay(),
        Command::Completions { shell } => print_completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(report) => {
            // Wrapping would break the paths and IRIs in a message.
            let handler = miette::MietteHandlerOpts::new().wrap_lines(false).without_cause_chain().build();
            eprint!(
                "{:?}",
                std::fmt::from_fn(|out| miette::ReportHandler::debug(&handler, report.as_ref(), out))
            );
            ExitCode::FAILURE
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> miette::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "bifrons", &mut script);
    match std::io::stdout().write_all(&script) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.into_diagnostic(),
    }
}
