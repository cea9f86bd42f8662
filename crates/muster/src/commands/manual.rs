//! `muster manual`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;
use clap_mangen::roff::{Roff, roman};
use muster_slurm::Command;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/vendor-completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

/// Slurm's commands get pages such as `muster-sbatch`, which leaves an installed Slurm its own.
pub(super) fn write(mut muster: clap::Command, dir: &Path) -> Result<()> {
    let made = |part| {
        fs::create_dir_all(dir.join(part))
            .map(|()| dir.join(part))
            .with_context(|| format!("cannot write in {}", dir.display()))
    };
    let pages = made("man/man1")?;
    for command in Command::ALL {
        let (name, _, summary) = command.usage();
        let mut page = Roff::new();
        page.control("TH", [format!("muster-{name}").as_str(), "1"])
            .control("SH", ["NAME"])
            .text([roman(format!("muster-{name} - {summary}"))]);
        page.control("SH", ["DESCRIPTION"])
            .control("nf", [])
            .text([roman(muster_slurm::options::help_text(command))]);
        fs::write(pages.join(format!("muster-{name}.1")), page.render())?;
    }
    clap_mangen::generate_to(muster.clone(), pages)?;
    muster =
        muster.subcommands(Command::ALL.map(|command| clap::Command::new(command.name()).about(command.usage().2)));
    COMPLETIONS.into_iter().try_for_each(|(shell, part)| {
        Ok(clap_complete::generate_to(shell, &mut muster, "muster", made(part)?).map(drop)?)
    })
}
