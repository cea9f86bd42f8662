//! `--help` and the compatibility page, both written from the option table.

use std::fmt::Write;

use super::{JobOptions, Options, QueryOptions, Row, Support, rows};
use crate::Command;

fn spelling<T>(row: &Row<T>) -> String {
    row.spelling.replace(" -", ", -")
}

pub fn help(command: Command) -> String {
    let (name, rest, summary) = command.usage();
    let mut text = format!("{summary}.\n\nUsage: {name} [OPTION...]{rest}\n\n");
    add_help::<JobOptions>(&mut text, command);
    add_help::<QueryOptions>(&mut text, command);
    text + match command {
        Command::Scontrol => crate::update::COMMANDS,
        Command::Sacctmgr => crate::accounts::COMMANDS,
        Command::Sreport => crate::reports::COMMANDS,
        _ => "",
    }
}

fn add_help<T: Options>(text: &mut String, command: Command) {
    let mut no_effect = Vec::new();
    let mut refused = Vec::new();
    for row in rows::<T>(command) {
        match row.support {
            Support::Works(_) | Support::Answers(_) => drop(writeln!(text, "  {:<34} {}", spelling(row), row.text)),
            Support::NoEffect => no_effect.push(format!("--{}", row.name())),
            Support::Refused => refused.push(format!("--{}", row.name())),
        }
    }
    for (title, names) in [
        ("Accepted, with no effect here", no_effect),
        ("Refused, with the reason", refused),
    ] {
        if !names.is_empty() {
            let lines: Vec<_> = names.chunks(6).map(|line| line.join(" ")).collect();
            let _ = writeln!(text, "\n{title}:\n  {}", lines.join("\n  "));
        }
    }
}

pub fn compatibility_page() -> String {
    let mut page = String::from(
        "# Slurm's options in Muster\n\n\
         To find out whether an option works, search this page for it. Muster never ignores an option in silence:\n\n\
         ```\n$ sbatch --reboot job.sh\nsbatch: error: --reboot is not supported\n  Muster never reboots a node.\n```\n\n\
         Each option works, or has no effect for the reason given, or is refused. \
         [Differences from Slurm](slurm.md) covers everything but options.\n\n\
         This page is generated from the option table. To update it, run `UPDATE_DOCS=1 cargo test -p muster-slurm`.\n",
    );
    add_section::<JobOptions>(&mut page, &Command::ALL[..3]);
    for command in Command::ALL[3..].chunks(1) {
        add_section::<QueryOptions>(&mut page, command);
    }
    page
}

fn add_section<T: Options>(page: &mut String, commands: &[Command]) {
    let names = |commands: &[Command]| {
        commands
            .iter()
            .map(|command| command.name())
            .collect::<Vec<_>>()
            .join(", ")
    };
    let _ = writeln!(
        page,
        "\n## {}\n\n| Option | Status | Meaning, or reason | Variables |\n|---|---|---|---|",
        names(commands)
    );
    for row in T::TABLE {
        let applicable: Vec<_> = commands
            .iter()
            .copied()
            .filter(|command| row.commands.contains(command))
            .collect();
        if applicable.is_empty() {
            continue;
        }
        let only = if applicable.len() < commands.len() {
            format!(" ({})", names(&applicable))
        } else {
            String::new()
        };
        let status = match row.support {
            Support::Works(_) | Support::Answers(_) => "works",
            Support::NoEffect => "no effect",
            Support::Refused => "refused",
        };
        let variables: std::collections::BTreeSet<_> = applicable
            .iter()
            .flat_map(|&command| row.variables_for(command))
            .collect();
        let variables = Vec::from_iter(variables).join(" ");
        let _ = writeln!(
            page,
            "| `{}`{only} | {status} | {} | {variables} |",
            spelling(row).replace('|', "\\|"),
            row.text.replace('|', "\\|")
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_compatibility_page_is_current() {
        let path = "../../docs/users/compatibility.md";
        let page = super::compatibility_page();
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == page,
            "run UPDATE_DOCS=1 cargo test -p muster-slurm"
        );
    }
}
