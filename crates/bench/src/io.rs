//! A file system's speed with one large file for each rank, and with many small ones.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde::{Deserialize, Serialize};

use crate::figure::figure;
use crate::plot::Plot;
use crate::sheet::{Sheet, row};

const BLOCK_BYTES: usize = 4 << 20;
const SMALL_BYTES: usize = 4 << 10;
const MOST_SMALL_FILES: usize = 5000;
/// Writing stops early on a slow file system.
const WRITING_TIME: Duration = Duration::from_secs(10);

/// The phases of the test, in order. All ranks do each phase at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Write,
    Read,
    Create,
    Open,
    Remove,
}

impl Phase {
    pub const ALL: [Self; 5] = [Self::Write, Self::Read, Self::Create, Self::Open, Self::Remove];

    /// Runs on a node, in the rank's own directory. Returns how many megabytes or files it did, and in how many
    /// seconds.
    pub fn run(self, dir: &Path, megabytes: u64) -> io::Result<(f64, f64)> {
        fs::create_dir_all(dir)?;
        // Random bytes, so that a file system gains nothing by compressing them.
        let large = dir.join("large");
        let mut block = vec![0; BLOCK_BYTES];
        fastrand::fill(&mut block);
        let small = (0..MOST_SMALL_FILES).map(|number| dir.join(number.to_string()));
        let began = Instant::now();
        let count_each = |act: &dyn Fn(&Path) -> io::Result<()>| {
            let mut count = 0.0;
            for path in small
                .clone()
                .take_while(|_| self != Self::Create || began.elapsed() < WRITING_TIME)
            {
                match act(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && count > 0.0 => break,
                    done => count += done.map(|()| 1.0)?,
                }
            }
            io::Result::Ok(count)
        };
        let amount = match self {
            Self::Write => {
                let mut file = File::create(&large)?;
                let mut left = megabytes as usize * 1_000_000;
                while left > 0 && began.elapsed() < WRITING_TIME {
                    file.write_all(&block[..left.min(BLOCK_BYTES)])?;
                    left = left.saturating_sub(BLOCK_BYTES);
                }
                file.sync_all()?;
                let seconds = began.elapsed().as_secs_f64();
                // Or the reading would be of this node's memory.
                posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
                return Ok((file.metadata()?.len() as f64 / 1e6, seconds));
            }
            Self::Read => {
                let mut file = File::open(&large)?;
                let mut bytes = 0;
                while let count @ 1.. = file.read(&mut block)? {
                    bytes += count;
                }
                let seconds = began.elapsed().as_secs_f64();
                return fs::remove_file(large).map(|()| (bytes as f64 / 1e6, seconds));
            }
            Self::Create => count_each(&|path| fs::write(path, &block[..SMALL_BYTES]))?,
            Self::Open => count_each(&|path| fs::read(path).map(drop))?,
            Self::Remove => count_each(&|path| fs::remove_file(path))?,
        };
        Ok((amount, began.elapsed().as_secs_f64()))
    }
}

/// What one rank did.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub ranks: u32,
    pub phase: Phase,
    pub amount: f64,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Rates {
    pub ranks: u32,
    pub write_mb_per_second: f64,
    pub read_mb_per_second: f64,
    pub creates_per_second: f64,
    pub reads_per_second: f64,
    pub removes_per_second: f64,
}

/// A file system, as a node sees it.
#[derive(Default, Serialize, Deserialize)]
pub struct FileSystem {
    pub kind: Option<String>,
    /// What `lfs getstripe` says of the directory.
    pub striping: Option<String>,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(rename = "folder")]
    pub directory: String,
    pub nodes: u32,
    pub file_system: FileSystem,
    pub rates: Vec<Rates>,
}

impl Rates {
    /// The rates: all that the ranks did, over the time of the slowest.
    pub fn of(ranks: u32, samples: &[Sample]) -> Self {
        let [
            write_mb_per_second,
            read_mb_per_second,
            creates_per_second,
            reads_per_second,
            removes_per_second,
        ] = Phase::ALL.map(|phase| {
            let of_phase = samples
                .iter()
                .filter(|sample| (sample.ranks, sample.phase) == (ranks, phase));
            of_phase.clone().map(|sample| sample.amount).sum::<f64>()
                / of_phase.map(|sample| sample.seconds).fold(1e-9, f64::max)
        });
        Self {
            ranks,
            write_mb_per_second,
            read_mb_per_second,
            creates_per_second,
            reads_per_second,
            removes_per_second,
        }
    }

    fn each(&self) -> [f64; 5] {
        [
            self.write_mb_per_second,
            self.read_mb_per_second,
            self.creates_per_second,
            self.reads_per_second,
            self.removes_per_second,
        ]
    }
}

impl Outcome {
    pub fn sheet(&self) -> Sheet {
        let FileSystem { kind, striping } = &self.file_system;
        let title = format!(
            "{} ({}), from {} node(s)",
            self.directory,
            kind.as_deref().unwrap_or("of an unknown type"),
            self.nodes
        );
        let mut sheet = Sheet {
            title,
            ..Sheet::default()
        };
        let names = ["Write", "Read", "Create", "Open and read", "Remove"];
        let header = names
            .iter()
            .enumerate()
            .map(|(place, name)| format!("{name} ({}/s)", if place < 2 { "MB" } else { "files" }));
        let cells = |rates: &Rates| [row![rates.ranks], rates.each().map(figure).into()].concat();
        sheet.table([row!["Ranks"], header.collect()].concat(), self.rates.iter().map(cells));
        for (unit, places) in [("MB/s", 0..2), ("files a second", 2..5)] {
            let line = |place: usize| {
                (
                    names[place].into(),
                    self.rates
                        .iter()
                        .map(|rates| [rates.ranks.into(), rates.each()[place]])
                        .collect(),
                )
            };
            sheet.plots.push(Plot {
                axes: [("ranks", false), (unit, false)],
                lines: places.map(line).collect(),
                is_for_terminal: false,
            });
        }
        sheet.notes.push("Large files are synced, and dropped from the node's cache before they are read. Small ones, of 4 KB, are neither.".into());
        sheet.notes.extend(
            striping
                .as_ref()
                .map(|striping| format!("Lustre's striping: {striping}")),
        );
        if striping
            .as_ref()
            .is_some_and(|striping| striping.starts_with("stripe_count: 1 "))
        {
            sheet.notes.push("Each file is on one server. For a large file that many ranks share, use lfs setstripe -c on its directory.".into());
        }
        sheet
    }
}
