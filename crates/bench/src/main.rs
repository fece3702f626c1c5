//! `bifrons-bench`: the command line of the load tools. The tools themselves are in `bifrons-load`.

mod output;
mod sidekiq;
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
    /// Serve, read or replay two streams of CSV lines over TCP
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
    let result = match command {
        Command::Tcp(command) => command.run(metadata),
        Command::Sidekiq(arguments) => arguments.run(metadata),
    };
    result.unwrap_or_else(|error| {
        output::warn(format_args!("error: {error}"));
        ExitCode::from(match error {
            Error::Socket { stage: SocketStage::Create, .. } => 2,
            Error::Socket { stage: SocketStage::Bind, .. } => 3,
            Error::Socket { stage: SocketStage::Listen, .. } => 4,
            Error::Socket { stage: SocketStage::Accept, .. } => 5,
            Error::Interrupted => 130,
            _ => 1,
        })
    })
}

/// The value in `--name=value`, or all of any other argument.
fn value(argument: &str) -> &str {
    argument.strip_prefix("--").and_then(|option| option.split_once('=')).map_or(argument, |(_, value)| value)
}
