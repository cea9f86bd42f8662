//! The `#PBS` and `#BSUB` lines of scripts from other schedulers, as `sbatch`'s options.

use crate::values::{Parsed, count, list, number};

/// The options that take a value and mean just what one of `sbatch`'s does.
const PBS_ALIKE: [(&str, &str); 8] = [
    ("-A", "account"),
    ("-e", "error"),
    ("-J", "array"),
    ("-M", "mail-user"),
    ("-N", "job-name"),
    ("-o", "output"),
    ("-q", "partition"),
    ("-t", "array"),
];
const BSUB_ALIKE: [(&str, &str); 7] = [
    ("-cwd", "chdir"),
    ("-e", "error"),
    ("-J", "job-name"),
    ("-M", "mem-per-cpu"),
    ("-o", "output"),
    ("-q", "partition"),
    ("-u", "mail-user"),
];

/// What one line comes to.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Translation {
    pub options: Vec<String>,
    /// What has no counterpart.
    pub left_out: Vec<String>,
}

impl Translation {
    /// Takes the words after `#PBS`.
    pub(crate) fn of_pbs(words: &[String]) -> Parsed<Self> {
        let mut line = Self::default();
        for (flag, value) in pairs(words, |flag| ["-h", "-V", "-z", "-I", "-X", "-n"].contains(&flag), 2) {
            match (flag, PBS_ALIKE.iter().find(|(name, _)| *name == flag)) {
                (_, Some((_, option))) => line.set(option, value),
                ("-h", _) => line.options.push("--hold".into()),
                ("-V", _) => line.set("export", "ALL"),
                ("-v", _) => line.set("export", format!("ALL,{value}")),
                ("-r", _) => line
                    .options
                    .push(if value == "n" { "--no-requeue" } else { "--requeue" }.into()),
                // Errors go with the output unless they are sent elsewhere.
                ("-j", _) => {}
                ("-l", _) => list(value).iter().try_for_each(|item| line.pbs_resource(item))?,
                ("-m", _) => {
                    let events = [('a', "FAIL"), ('b', "BEGIN"), ('e', "END"), ('n', "NONE")];
                    let named = events.into_iter().filter(|(letter, _)| value.contains(*letter));
                    line.set("mail-type", Vec::from_iter(named.map(|(_, name)| name)).join(","));
                }
                ("-W", _) if value.starts_with("depend=") => line.set("dependency", &value["depend=".len()..]),
                _ => line.left_out.push(format!("{flag} {value}").trim_end().into()),
            }
        }
        Ok(line)
    }

    /// Takes the words after `#BSUB`.
    pub(crate) fn of_bsub(words: &[String]) -> Parsed<Self> {
        let mut line = Self::default();
        for (flag, value) in pairs(
            words,
            |flag| ["-x", "-B", "-N", "-r", "-H", "-K"].contains(&flag),
            usize::MAX,
        ) {
            match (flag, BSUB_ALIKE.iter().find(|(name, _)| *name == flag)) {
                ("-o" | "-e", Some((_, option))) => line.set(option, value.replace("%J", "%j").replace("%I", "%a")),
                (_, Some((_, option))) => line.set(option, value),
                ("-x", _) => line.options.push("--exclusive".into()),
                ("-m", _) => line.set("nodelist", value.replace(' ', ",")),
                ("-n", _) => line.set("ntasks", value.split(',').next().unwrap_or_default()),
                // Its two parts are hours and minutes.
                ("-W", _) if value.contains(':') => line.set("time", format!("{value}:00")),
                ("-W", _) => line.set("time", value),
                _ => line.left_out.push(format!("{flag} {value}").trim_end().into()),
            }
        }
        Ok(line)
    }

    fn set(&mut self, option: &str, value: impl std::fmt::Display) {
        self.options.push(format!("--{option}={value}"));
    }

    fn pbs_resource(&mut self, item: &str) -> Parsed<()> {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        match name.to_lowercase().as_str() {
            "walltime" => self.set("time", value),
            "mem" => self.set("mem", size(value)),
            "pmem" => self.set("mem-per-cpu", size(value)),
            "file" => self.set("tmp", size(value)),
            "ncpus" => self.set("mincpus", value),
            "procs" => self.set("ntasks", value),
            "nice" => self.set("nice", value),
            "ngpus" | "gpus" | "naccelerators" => self.set("gpus-per-node", value),
            "nodes" | "select" => self.pbs_nodes(value).map_err(|why| format!("{item}: {why}"))?,
            _ => self.left_out.push(format!("-l {item}")),
        }
        Ok(())
    }

    /// Such as `2:ppn=4`, `a:ppn=2+b:ppn=2` or `2:ncpus=8:mpiprocs=4:mem=2gb`.
    fn pbs_nodes(&mut self, text: &str) -> Parsed<()> {
        let (mut nodes, mut tasks, mut named) = (0u32, 0u32, Vec::new());
        let (mut cpus, mut ranks) = (None, None);
        for chunk in text.split('+') {
            let mut parts = chunk.split(':').peekable();
            let first = parts.next_if(|first| !first.contains('=')).unwrap_or("1");
            let chunk_nodes = number::<u32>(first).inspect_err(|_| named.push(first)).unwrap_or(1);
            nodes = nodes.saturating_add(chunk_nodes);
            for part in parts {
                match part.split_once('=') {
                    Some(("ppn", each)) => tasks = tasks.saturating_add(chunk_nodes.saturating_mul(count(each)?)),
                    Some(("ncpus", each)) => cpus = Some(count(each)?),
                    Some(("mpiprocs", each)) => ranks = Some(count(each)?),
                    _ => self.pbs_resource(part)?,
                }
            }
        }
        let counts = [
            ("nodes", Some(nodes)),
            ("ntasks", Some(tasks).filter(|&tasks| tasks > 0)),
            ("mincpus", cpus),
            ("ntasks-per-node", ranks),
            (
                "cpus-per-task",
                cpus.zip(ranks)
                    .map(|(cpus, ranks)| cpus / ranks)
                    .filter(|&each| each > 1),
            ),
        ];
        for (option, count) in counts.into_iter().filter_map(|(option, count)| Some((option, count?))) {
            self.set(option, count);
        }
        if !named.is_empty() {
            self.set("nodelist", named.join(","));
        }
        Ok(())
    }
}

/// Each flag with its value, which is joined to it after `flag_length` bytes, or else is the next word.
fn pairs(words: &[String], is_bare: impl Fn(&str) -> bool, flag_length: usize) -> Vec<(&str, &str)> {
    let mut pairs = Vec::new();
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        pairs.push(match word.split_at_checked(flag_length).unwrap_or((word, "")) {
            (flag, "") if !is_bare(flag) => (flag, words.next().unwrap_or_default()),
            joined => joined,
        });
    }
    pairs
}

/// `2gb` is `2g`.
fn size(text: &str) -> &str {
    text.trim_end_matches(['b', 'B'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_mean_what_they_would_to_their_own_scheduler() {
        let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
        for (line, options) in [
            (
                "-l nodes=2:ppn=4,walltime=00:20:00",
                "--nodes=2 --ntasks=8 --time=00:20:00",
            ),
            (
                "-lselect=2:ncpus=4:mpiprocs=2:mem=2gb",
                "--mem=2g --nodes=2 --mincpus=4 --ntasks-per-node=2 --cpus-per-task=2",
            ),
            ("-l nodes=a:ppn=2+b:ppn=1", "--nodes=2 --ntasks=3 --nodelist=a,b"),
            (
                "-V -m abe -j oe -N name",
                "--export=ALL --mail-type=FAIL,BEGIN,END --job-name=name",
            ),
        ] {
            assert_eq!(Translation::of_pbs(&words(line)).unwrap().options.join(" "), options);
        }
        assert_eq!(
            Translation::of_pbs(&words("-S /bin/sh -l place=free"))
                .unwrap()
                .left_out,
            ["-S /bin/sh", "-l place=free"]
        );
        assert_eq!(
            Translation::of_bsub(&words("-W 1:30 -x -o o.%J")).unwrap().options,
            ["--time=1:30:00", "--exclusive", "--output=o.%j"]
        );
    }
}
