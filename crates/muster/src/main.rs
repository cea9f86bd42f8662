//! The `muster` program, which also answers to the names of Slurm's commands.

mod commands;
mod daemon;
mod slurm;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use muster_client::console;
use muster_node::zygote;
use muster_slurm::Command;
use muster_tools::advice;

fn main() -> ExitCode {
    muster_host::keep_freed_memory();
    let words: Vec<OsString> = std::env::args_os().collect();
    let name = |position: usize| {
        words
            .get(position)
            .and_then(|word| Path::new(word).file_name()?.to_str())
            .unwrap_or_default()
    };
    let outcome = match (
        Command::named(name(0)),
        words.get(1).and_then(|word| Command::named(word.to_str()?)),
    ) {
        (Some(command), _) => slurm::run(command, &words[1..]),
        (None, Some(command)) => slurm::run(command, &words[2..]),
        _ if name(0) == zygote::NAME => zygote::run().map(|()| 0).map_err(Into::into),
        _ if name(0) == "seff" => <advice::report::Seff as clap::Parser>::parse().run().map(|()| 0),
        _ => commands::run(),
    };
    outcome.unwrap_or_else(|error| console::fail(&error)).into()
}
