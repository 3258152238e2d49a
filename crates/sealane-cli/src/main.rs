//! The `sealane` command.

mod failure;
mod files;
mod keys;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Outcome;

/// Seal REST APIs end to end, with no change to their code
#[derive(Parser)]
#[command(name = "sealane", version, after_help = "Exit codes: 0 done; 1 refused or failed; 2 wrong usage or config.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make an identity: NAME.key and NAME.pub
    Keygen(keys::generate::Keygen),
    /// Look at, rotate, lock and export keys
    #[command(subcommand)]
    Key(keys::KeyCommand),
    #[command(flatten)]
    Files(files::FileCommand),
}

fn run() -> Outcome {
    match Cli::parse().command {
        Command::Keygen(command) => command.run(),
        Command::Key(command) => command.run(),
        Command::Files(command) => command.run(),
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("sealane: {failure}");
            failure.exit_code()
        }
    }
}
