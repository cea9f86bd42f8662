//! What programs print when they meet a known trouble.

use super::{Cause, Log, cause};

const MOST_QUOTED: usize = 200;
const LAST_LINES: usize = 8;

/// The pitfall; what a line has in it, with `|` between alternatives and `*` for anything; what that means; and the
/// fix. The more telling come first, since one trouble often brings others.
#[rustfmt::skip]
const SIGNATURES: [(&str, &str, &str, &str); 31] = [
    ("oom", "oom_kill event|oom-kill event", "ran out of memory", "Ask for more with --mem, or run fewer workers."),
    ("disk-full", "No space left on device|Disk quota exceeded", "ran out of disk space or quota", "Free some space, or write elsewhere; df -h and quota -s show what is left."),
    ("module-unknown", "module(s) are unknown|cannot be loaded as requested|Unable to locate a modulefile", "could not load a module", "Find its name, and what it needs, with module spider NAME."),
    ("shebang-sh", "module: *not found|: ml: *not found|Syntax error: \"(\" unexpected|: source: not found|: [[: not found|Bad substitution|Illegal option -o pipefail", "used something that its shell does not know", "Start the script with #!/bin/bash, or #!/bin/bash -l."),
    ("conda-activate", "properly configured to use 'conda activate'|Run 'conda init' before", "could not activate its conda environment", "Put eval \"$(conda shell.bash hook)\" before conda activate."),
    ("file-format", "$'\\r': command not found|^M: bad interpreter", "ran a file that has Windows line ends", "Convert it with dos2unix."),
    ("unset-slurm-var", "SLURM_*: unbound variable|SLURM_*: parameter not set", "read a variable that the job does not have", "Add the option that sets it, or give it a default, as in ${NAME:-1}."),
    ("matlab-licence", "License Manager Error -4|Maximum number of users for", "found every MATLAB licence taken", "Add --licenses=matlab, so that the job waits for a seat."),
    ("matlab-licence", "License Manager Error -15|License Manager Error -96", "could not reach the licence server", "Run muster doctor, and tell the administrator; more seats would not help."),
    ("matlab-licence", "License checkout failed", "was refused a MATLAB licence", "Ask the administrator whether the licence covers you, on these nodes."),
    ("parpool-over-cpus", "Too many workers requested|You requested a minimum of * workers", "asked MATLAB for more workers than it has CPUs", "Size the pool from SLURM_CPUS_PER_TASK."),
    ("parpool-start", "Parallel pool failed to start|Failed to start a parallel pool", "could not start its MATLAB pool", "Set the cluster's JobStorageLocation to getenv('TMPDIR'), and keep the pool on one node."),
    ("matlab-invocation", "Unable to resolve the name*.m", "gave MATLAB a file where it takes a statement", "Write matlab -batch NAME, without the .m."),
    ("gpu-not-requested", "no CUDA-capable device|No CUDA GPUs are available|No devices were found", "found no GPU", "Add --gres=gpu:1, and leave CUDA_VISIBLE_DEVICES alone."),
    ("torchrun-shape", "server socket has failed to listen|errno: 98 - Address already in use", "could not open its rendezvous port", "Start one launcher on each node, with a port made from SLURM_JOB_ID."),
    ("too-many-ranks", "not enough slots available|More processors requested than permitted", "started more ranks than it has tasks", "Leave -np or -n out of the launcher's line, or raise --ntasks."),
    ("mem-conflict", "are mutually exclusive", "has two memory options at once", "Keep one of --mem, --mem-per-cpu and --mem-per-gpu."),
    ("mpi-singletons", "appears to have been direct launched|No PMIx server was reachable", "started MPI without the protocol that it needs", "Use srun --mpi=pmix, or the library's own mpirun."),
    ("mca-btl", "Framework: btl|processes are unable to reach each other", "named MPI transports that do not work", "Drop the btl list, or use self,sm,tcp."),
    ("wrong-fabric", "opened in the pml framework|Framework: pml", "forced a network layer that these nodes lack", "Take out the pml or provider setting."),
    ("mpirun-setup", "orted: *not found|attempt to run as root", "could not start mpirun", "Load MPI's module in the script, and run as an ordinary user."),
    ("binary-mismatch", "error while loading shared libraries|GLIBC*not found|Exec format error", "ran a program that was built for other libraries or machines", "Load the modules with which it was built, or build it again in a job."),
    ("binary-mismatch", "Illegal instruction", "ran a program that was built for a newer CPU", "Build it on the oldest node, or without -march=native."),
    ("app-tuning", "Need at least * processes for these tests", "has an HPL grid larger than its ranks", "Make P x Q the number of ranks."),
    ("local-files", "execve(): *No such file|couldn't chdir to|cannot run */*: No such file", "did not find a file on one of its nodes", "Keep it in a shared directory, or copy it with sbcast."),
    ("module-not-loaded", ": command not found|: *: *: not found|cannot run *: No such file", "did not find a command", "Load its module in the script; module spider NAME finds it."),
    ("oom", "MemoryError|std::bad_alloc|Out of memory.", "could not get the memory that it asked for", "Ask for more with --mem."),
    ("gpu-memory", "CUDA out of memory", "filled its GPU's memory", "Use smaller batches or a larger GPU; --mem does not help."),
    ("psec-munge", "pmix_psec_base_open failed|Framework: psec", "met a PMIx that lacks munge, which is often harmless", "export PMIX_MCA_psec=^munge"),
    ("crash", "Segmentation fault|Bus error", "crashed", "Run it under gdb, or build it with -g -fsanitize=address."),
    ("python-error", "Traceback (most recent call last)", "failed with a Python error", "Read the end of the log."),
];

fn has(line: &str, pattern: &str) -> bool {
    let rest = |sign: &str| {
        sign.split('*')
            .try_fold(line, |rest, part| Some(rest.split_once(part)?.1))
    };
    pattern.split('|').any(|sign| rest(sign).is_some())
}

fn quoted(line: &str) -> String {
    line.trim().chars().take(MOST_QUOTED).collect()
}

impl Log {
    pub(super) fn quote(&self, pattern: &str) -> Option<String> {
        let line = self.text.lines().find(|line| has(line, pattern))?;
        Some(format!("Its log says: {}", quoted(line)))
    }

    pub(super) fn known_trouble(&self) -> Option<Cause> {
        let found = SIGNATURES
            .iter()
            .find_map(|&(id, pattern, what, fix)| Some(cause(id, what, fix).with([self.quote(pattern)?])));
        // What matters in a traceback is its last line.
        found.map(|found| {
            if found.id == "python-error" {
                found.with(self.ending())
            } else {
                found
            }
        })
    }

    pub(super) fn ending(&self) -> Vec<String> {
        let last = self
            .text
            .lines()
            .rev()
            .filter(|line| !line.trim().is_empty())
            .take(LAST_LINES);
        let mut lines: Vec<_> = last.map(|line| format!("| {}", quoted(line))).collect();
        match lines.is_empty() {
            true if self.path.is_empty() || self.fault.is_some() => {}
            true => lines.push(format!("Its log, {}, is empty.", self.path)),
            false => lines.push(format!("Its log, {}, ends:", self.path)),
        }
        lines.reverse();
        lines
    }
}
