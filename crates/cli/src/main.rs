//! The `bifrons` command. Results go to standard output, and everything else to standard error.

mod backtest;
mod destination;
mod follow;
mod inputs;
mod job;
mod load;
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

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Batches of a few hundred kilobytes come and go on all cores, which the system's allocator returns to the
/// kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A stream engine that remembers: one continuous query compares now with history.
#[derive(Parser)]
#[command(name = "bifrons", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
    /// Run queries continuously, behind an HTTP API
    #[command(after_help = serve::EXAMPLES)]
    Serve(serve::Serve),
    /// Send a file of events to a server or an MQTT broker, at a rate
    #[command(after_help = replay::EXAMPLES)]
    Replay(replay::Replay),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(run) => run.run(),
        Command::Explain(run) => run.explain(),
        Command::Plan(plan) => plan.plan(),
        Command::Load(load) => load.load(),
        Command::Serve(serve) => serve.serve(),
        Command::Replay(replay) => replay.replay(),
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
