//! `bifrons-bench`: the benchmarks that drive Bifrons, and the command line of the tools in `bifrons-load`.

mod ads;
mod interrupts;
mod janus;
mod osp;
mod output;
mod programs;
mod server;
mod sidekiq;
mod suite;
mod tcp;

use std::process::ExitCode;

use bifrons_load::report::Metadata;
use bifrons_load::{Error, SocketStage, redact};
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Load generators and benchmarks whose figures can be defended.
#[derive(Parser)]
#[command(name = "bifrons-bench", version, max_term_width = 110)]
enum Command {
    /// The benchmarks of the Janus paper, beside Oxigraph and rsp-rs
    #[command(subcommand)]
    Janus(Box<janus::Command>),
    /// OSPBench: road traffic through Kafka
    #[command(subcommand)]
    Osp(Box<osp::Command>),
    /// Every comparison with a peer, in one run and one report
    Suite(Box<suite::Arguments>),
    /// Two streams of CSV lines over TCP: serve, read or replay them, or run their query on Bifrons
    #[command(subcommand)]
    Tcp(Box<tcp::Command>),
    /// Load a Redis server as Sidekiq's clients and workers would
    Sidekiq(Box<sidekiq::Arguments>),
}

fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) if error.use_stderr() => {
            // The message may repeat a misplaced argument, password and all.
            let masked = arguments.iter().zip(redact::arguments(&arguments));
            let urls = masked.filter(|(argument, _)| argument.contains("://"));
            let message = urls.fold(error.to_string(), |message, (url, masked)| {
                message.replace(value(url), value(&masked))
            });
            output::warn(message.trim_end());
            return ExitCode::FAILURE;
        }
        Err(help) => help.exit(),
    };
    let metadata = Metadata::collect(env!("BIFRONS_COMMIT"), &arguments);
    command.run(metadata).unwrap_or_else(|error| {
        output::warn(format_args!("error: {error:#}"));
        ExitCode::from(match error.downcast_ref() {
            Some(Error::Socket { stage: SocketStage::Create, .. }) => 2,
            Some(Error::Socket { stage: SocketStage::Bind, .. }) => 3,
            Some(Error::Socket { stage: SocketStage::Listen, .. }) => 4,
            Some(Error::Socket { stage: SocketStage::Accept, .. }) => 5,
            Some(Error::Interrupted) => 130,
            _ => 1,
        })
    })
}

impl Command {
    fn run(self, metadata: Metadata) -> anyhow::Result<ExitCode> {
        match self {
            Self::Janus(command) => command.run(&metadata).map(|()| ExitCode::SUCCESS),
            Self::Osp(command) => command.run(metadata),
            Self::Suite(arguments) => arguments.run(&metadata),
            Self::Tcp(command) => command.run(metadata),
            Self::Sidekiq(arguments) => Ok(arguments.run(metadata)?),
        }
    }
}

/// The value in `--name=value`, or all of any other argument.
fn value(argument: &str) -> &str {
    argument.strip_prefix("--").and_then(|option| option.split_once('=')).map_or(argument, |(_, value)| value)
}
