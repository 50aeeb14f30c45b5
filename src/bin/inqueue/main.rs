//! The `inqueue` program. Each subcommand has a module, with its arguments and a `run` method.

mod error;
mod escape;
mod key_file;
mod list;
mod output;
mod peek;
mod progress;
mod purge;
mod redrive;
mod remove;
mod salvage;
mod selection;
mod serve;
mod store;
mod verify;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

type Error = Box<dyn std::error::Error>;
type Result<T> = std::result::Result<T, Error>;

/// Inspect and repair a store of queues, or serve SQS on your own machine.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    List(list::List),
    Peek(peek::Peek),
    Redrive(redrive::Redrive),
    Remove(remove::Remove),
    Purge(purge::Purge),
    Verify(verify::Verify),
    Salvage(salvage::Salvage),
    Serve(serve::Serve),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::List(list) => list.run(),
        Command::Peek(peek) => peek.run(),
        Command::Redrive(redrive) => redrive.run(),
        Command::Remove(remove) => remove.run(),
        Command::Purge(purge) => purge.run(),
        Command::Verify(verify) => verify.run(),
        Command::Salvage(salvage) => salvage.run(),
        Command::Serve(serve) => serve.run(),
    };
    match outcome {
        Err(error) if !error::is_closed_pipe(&error) => {
            error::report(&*error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
