//! The doctor's probe, of which one runs on each node, and its coordinator, which talks to them through `srun`.
//!
//! Each probe says where it listens. The coordinator tells them all; each then gives its time, calls the others, says
//! what it saw, and last tries to take too much memory, which may be the end of it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muster_advisor::doctor::Sight;
use muster_advisor::surroundings::Surroundings;
use muster_client::console;
use muster_host::os::{self, on_path};
use muster_host::{site, systemd};
use muster_model::Timestamp;
use muster_slurm::values::dates;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, getuid};
use serde::{Deserialize, Serialize};

use crate::advice::host::Host;
use crate::backend::Backend;

pub(super) const MEMORY_MB: u64 = 200;
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const PATIENCE_AFTER_FAILURE_SECONDS: u64 = 10;
const FLEXLM_PORT: u16 = 27000;
const INSTRUCTION_SETS: [&str; 9] = ["sse", "ssse", "avx", "fma", "bmi", "amx", "f16c", "asimd", "sve"];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Brief {
    #[serde(rename = "folder")]
    pub directory: PathBuf,
    pub programs: Vec<String>,
    /// The licence servers, each as `port@host`.
    pub licence_servers: Vec<String>,
    pub patience_seconds: u64,
    /// The site's own, which every node is to have.
    #[serde(default)]
    pub site_programs: Vec<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Role {
    Look {
        brief: String,
    },
    /// Within a batch job.
    Conduct {
        nodes: usize,
        brief: String,
    },
    Hog,
}

#[derive(Serialize, Deserialize)]
enum Said {
    Listening(Peer),
    Time(String, Timestamp),
    Saw(Box<Sight>),
    WasStopped(String, bool),
}

#[derive(Clone, Serialize, Deserialize)]
struct Peer {
    node: String,
    machine: String,
    port: u16,
}

/// What a coordinator ends with.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Heard {
    pub sights: Vec<Sight>,
    pub started: Vec<String>,
    pub complaints: String,
    pub is_late: bool,
}

fn say(what: &impl Serialize) -> Result<()> {
    Ok(console::print(serde_json::to_string(what)? + "\n")?)
}

impl Role {
    pub fn play(self) -> Result<()> {
        match self {
            Self::Look { brief } => probe(&serde_json::from_str(&brief)?),
            Self::Conduct { nodes, brief } => {
                let mut srun = Backend::find()?.command("srun")?;
                srun.arg("--ntasks-per-node=1");
                say(&conduct(srun, nodes, &serde_json::from_str(&brief)?)?)
            }
            Self::Hog => {
                let taken = std::hint::black_box(vec![1u8; (MEMORY_MB as usize * 3 / 2) << 20]);
                // It may have been held to its limit by swapping.
                let is_over = getrusage(UsageWho::RUSAGE_SELF)?.max_rss() as u64 > MEMORY_MB * 1200;
                drop(taken);
                say(&is_over)
            }
        }
    }
}

fn answers(host: &str, port: u16) -> bool {
    let mut addresses = (host, port).to_socket_addrs().into_iter().flatten();
    addresses.any(|address| TcpStream::connect_timeout(&address, CALL_TIMEOUT).is_ok())
}

fn try_writing(dir: &Path) -> io::Result<u32> {
    let mut file = tempfile::tempfile_in(dir)?;
    file.write_all(&[0; 1 << 16]).and_then(|()| file.sync_all())?;
    Ok(file.metadata()?.uid())
}

fn version(program: &Path) -> Option<String> {
    let real = program.canonicalize().ok()?;
    // MATLAB has no such option, and would start.
    let told = if real.ends_with("bin/matlab") {
        fs::read_to_string(real.parent()?.with_file_name("VersionInfo.xml")).ok()
    } else {
        let output = Command::new("timeout")
            .arg("10")
            .arg(program)
            .arg("--version")
            .stdin(Stdio::null())
            .output()
            .ok();
        output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let has_number =
        |line: &&str| line.contains(|c: char| c.is_ascii_digit()) && !line.starts_with("<?") && !line.starts_with("<!");
    let line = told
        .as_deref()
        .unwrap_or_default()
        .lines()
        .find(has_number)
        .map(|line| line.trim().chars().take(80).collect());
    Some(line.unwrap_or(format!("{}, of {} bytes", real.display(), real.metadata().ok()?.len())))
}

/// A program in a directory that only root may enter is taken to be there.
pub(super) fn unusable(programs: &[PathBuf]) -> Vec<String> {
    let fault = |file: PathBuf| match file.metadata() {
        Ok(found) if found.mode() & 0o111 == 0 => Some(format!("{} is not executable", file.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Some(format!("{} is missing", file.display())),
        _ => None,
    };
    programs
        .iter()
        .flat_map(|path| site::files(path).unwrap_or_default())
        .filter_map(fault)
        .collect()
}

fn ssh_rules() -> Option<String> {
    let text = fs::read_to_string("/etc/pam.d/sshd").ok()?;
    let rules = Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with('#')));
    Some(rules.join("\n")).filter(|rules| rules.contains("muster pam"))
}

pub(super) fn look(brief: &Brief) -> Sight {
    let uid = getuid();
    let machine = os::host_name().unwrap_or_default();
    let path = std::env::var("PATH").unwrap_or_default();
    let directory_fault = match try_writing(&brief.directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Some("the working directory is missing, or is not the same one".into())
        }
        Err(error) => Some(format!("the working directory cannot be written to: {}", error.kind())),
        Ok(owner) => (owner != uid.as_raw()).then(|| format!("your new files belong to uid {owner}")),
    };
    let is_silent = |server: &&String| {
        let (port, host) = server.split_once('@').unwrap_or_default();
        !answers(host, port.parse().unwrap_or(FLEXLM_PORT))
    };
    let flags = muster_host::machine::cpu_info("flags")
        .or_else(|| muster_host::machine::cpu_info("Features"))
        .unwrap_or_default();
    let is_set = |flag: &&str| INSTRUCTION_SETS.iter().any(|start| flag.starts_with(start));
    Sight {
        host: std::env::var("SLURMD_NODENAME").unwrap_or(machine.clone()),
        machine,
        user: User::from_uid(uid).ok().flatten().map(|user| user.name),
        uid: uid.as_raw(),
        directory_fault,
        scratch_fault: try_writing(&std::env::temp_dir())
            .err()
            .map(|error| format!("TMPDIR cannot be written to: {}", error.kind())),
        modules: Host { work_dir: "/".into() }
            .modules(&[])
            .unwrap_or_default()
            .available
            .into_iter()
            .collect(),
        programs: brief
            .programs
            .iter()
            .filter_map(|name| Some((name.clone(), version(&on_path(name, &path)?)?)))
            .collect(),
        instruction_sets: flags.split(' ').filter(is_set).map(Into::into).collect(),
        silent_licence_servers: brief.licence_servers.iter().filter(is_silent).cloned().collect(),
        ..Sight::default()
    }
}

fn probe(brief: &Brief) -> Result<()> {
    let mut sight = Sight {
        unusable_programs: unusable(&brief.site_programs),
        // logind leaves root's alone, but a doctor that root runs speaks for the users.
        removes_ipc: systemd::removes_ipc(),
        ssh_rules: ssh_rules(),
        ..look(brief)
    };
    let listener = TcpListener::bind(("0.0.0.0", 0))?;
    let node = sight.host.clone();
    say(&Said::Listening(Peer {
        node: node.clone(),
        machine: sight.machine.clone(),
        port: listener.local_addr()?.port(),
    }))?;
    let mut input = io::stdin().lines();
    let peers: Vec<Peer> = serde_json::from_str(&input.next().context("the doctor has gone")??)?;
    say(&Said::Time(node.clone(), dates::now()))?;
    std::thread::scope(|scope| {
        let calls = peers.iter().map(|peer| {
            let host = if peer.machine == sight.machine {
                "localhost"
            } else {
                &peer.machine
            };
            scope.spawn(move || (!answers(host, peer.port)).then(|| peer.node.clone()))
        });
        sight.unreached = calls
            .collect::<Vec<_>>()
            .into_iter()
            .filter_map(|call| call.join().ok()?)
            .collect();
    });
    say(&Said::Saw(sight.into()))?;
    // The others may still be calling.
    input.next();
    let hog = Command::new(std::env::current_exe()?).args(["probe", "hog"]).output()?;
    say(&Said::WasStopped(node, hog.stdout != b"true\n"))
}

/// `srun` has all its options.
pub(super) fn conduct(mut srun: Command, nodes: usize, brief: &Brief) -> Result<Heard> {
    // The others would wait for a probe that has failed.
    srun.arg(format!("--wait={PATIENCE_AFTER_FAILURE_SECONDS}"))
        .arg(std::env::current_exe()?)
        .args(["probe", "look", &serde_json::to_string(brief)?]);
    let mut complaints = tempfile::tempfile().or_else(|_| tempfile::tempfile_in(&brief.directory))?;
    let mut srun = srun
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(complaints.try_clone()?)
        .spawn()?;
    let mut input = srun.stdin.take();
    let output = srun.stdout.take().context("srun has no output")?;
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(output)
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    });

    let deadline = Instant::now() + Duration::from_secs(brief.patience_seconds);
    let mut peers = Vec::new();
    let mut sights = BTreeMap::new();
    let mut skews = BTreeMap::new();
    let mut told_at = dates::now();
    while let Ok(line) = lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        match serde_json::from_str(&line) {
            Ok(Said::Listening(peer)) => {
                peers.push(peer);
                if let Some(input) = input.as_mut().filter(|_| peers.len() == nodes) {
                    told_at = dates::now();
                    let _ = writeln!(input, "{}", serde_json::to_string(&peers)?);
                }
            }
            // It read its clock between the telling and now.
            Ok(Said::Time(node, at)) => drop(skews.insert(node, at.0 - at.0.max(told_at.0).min(dates::now().0))),
            Ok(Said::Saw(sight)) => {
                sights.insert(
                    sight.host.clone(),
                    Sight {
                        skew_ms: skews.remove(&sight.host).unwrap_or(0),
                        ..*sight
                    },
                );
                input.take_if(|_| sights.len() == nodes);
            }
            Ok(Said::WasStopped(node, was)) => {
                if let Some(sight) = sights.get_mut(&node) {
                    sight.is_memory_enforced = Some(was);
                }
            }
            Err(_) => {}
        }
    }
    let is_late = Instant::now() >= deadline;
    if is_late {
        let _ = kill(Pid::from_raw(srun.id() as i32), Signal::SIGTERM);
    } else {
        srun.wait()?;
    }
    let mut said = Vec::new();
    io::Seek::rewind(&mut complaints).and_then(|()| complaints.read_to_end(&mut said))?;
    let sights = sights.into_values().collect();
    let started = peers.into_iter().map(|peer| peer.node).collect();
    Ok(Heard {
        sights,
        started,
        complaints: String::from_utf8_lossy(&said).into_owned(),
        is_late,
    })
}
