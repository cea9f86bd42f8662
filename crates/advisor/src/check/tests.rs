//! Scripts with mistakes, and what `muster check` finds in them.

use std::sync::Arc;

use muster_slurm::options::ParseContext;
use proptest::prelude::*;

use super::*;
use crate::surroundings::{Directory, Entry, Modules};

/// A host with nothing on it but `sim.m`.
struct Bare;

impl Surroundings for Bare {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn file(&self, path: &str) -> Option<Vec<u8>> {
        (path == "sim.m").then(|| b"% parpool(2)\np = parpool('local', 16);".into())
    }

    fn entry(&self, path: &str) -> Entry {
        match path {
            "./absent" => Entry::Missing,
            _ => Entry::File { is_executable: true },
        }
    }

    fn modified(&self, _: &str) -> Option<Timestamp> {
        None
    }

    fn names_in(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn glob(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn syntax_error(&self, _: &str) -> Option<(usize, String)> {
        None
    }

    fn directory(&self, _: &str) -> Directory {
        Directory::Usable
    }

    fn is_on_path(&self, _: &str, _: &str) -> bool {
        true
    }

    fn missing_libraries(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn sh_is_bash(&self) -> bool {
        false
    }

    fn modules(&self, _: &[Vec<String>]) -> Option<Modules> {
        None
    }
}

fn check(text: &[u8]) -> Vec<Finding> {
    findings(
        &Draft::read(
            "job.sh",
            text,
            &[],
            &Arc::new(ParseContext {
                work_dir: "/work".into(),
                ..ParseContext::default()
            }),
        ),
        None,
        &Bare,
    )
}

/// The options are on line 2, and the body starts on line 3.
fn script(options: &str, body: &str) -> Vec<u8> {
    format!("#!/bin/bash\n#SBATCH {options}\n{body}\n").into()
}

#[rustfmt::skip]
const MISTAKES: [(&str, &str, &str, usize); 50] = [
    ("-n1", "srun --ntask-per-node=2 ./a", "srun-option", 3),
    ("-n1", "srun -n $N --time=soon ./a", "srun-option", 3),
    ("-n1", "module load x\n./absent in.txt", "missing-program", 4),
    ("--export=NONE", "export A=1\nsrun ./a", "export-none", 4),
    ("--export=N=1", "module load x\nsrun ./a", "export-none", 4),
    ("--export=ALL,A=1 --export=ALL,B=2", "./a", "export-repeated", 2),
    ("-n1", "srun --export=A=1 --export=B=2 ./a", "export-repeated", 3),
    ("-n4", "srun ./a --rank $SLURM_PROCID", "expanded-early", 3),
    ("-n4", "srun bash -c \"./a ${SLURM_LOCALID}\"", "expanded-early", 3),
    ("-n4", "export RANK=$SLURM_PROCID\nsrun ./a", "expanded-early", 3),
    ("-n1", "while read x; do\n  srun ./a $x\ndone <list", "loop-input", 4),
    ("-n1", "cat list | while read -r x; do ssh $x date; done", "loop-input", 3),
    ("--signal=USR1@90", "python3 train.py", "lost-signal", 2),
    ("--signal=B:USR1@90", "trap save USR1\n./a", "lost-signal", 3),
    ("-n4 --gpus-per-task=1", "srun bash -c 'CUDA_VISIBLE_DEVICES=$SLURM_LOCALID ./a'", "gpu-numbering", 3),
    ("-a 1-9", "trap 'scontrol requeue $SLURM_JOB_ID' USR1", "whole-array", 3),
    ("-a 1-9", "./a || scontrol requeue ${SLURM_ARRAY_JOB_ID}", "whole-array", 3),
    ("--mem = 4G", "./a", "directive-syntax", 2),
    ("\u{2013}ntasks=2", "./a", "directive-syntax", 2),
    ("--tiem=5", "./a", "directive-syntax", 2),
    ("-n1", "#sbatch -t5\n./a", "directive-prefix", 3),
    ("-n1", "  #SBATCH -t5\n./a", "directive-prefix", 3),
    ("-n1", "SBATCH -t5\n./a", "directive-prefix", 3),
    ("-n1", "set -e\n#SBATCH -t5\n./a", "directive-late", 4),
    ("-o ${USER}-$SLURM_JOB_ID.log", "./a", "directive-variable", 2),
    ("--mem=1G --mem-per-cpu=1G", "./a", "mem-conflict", 2),
    ("--mem-per-cpu 8", "./a", "oom", 2),
    ("-t 12 # hours", "./a", "time-format", 2),
    ("-a 1-9 -e all.err", "./a", "shared-output", 2),
    ("-a 1-9", "./a $SLURM_ARRAY_TASK_ID >result", "shared-output", 3),
    ("-n4", "export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK", "unset-slurm-var", 3),
    ("-n4", "mpirun -np $SLURM_PROCS ./a", "unset-slurm-var", 3),
    ("-n4", "set -eu\n./a ${SLURM_ARRAY_TASK_ID}", "unset-slurm-var", 4),
    ("-n1", "nohup ./a >log 2>&1 &\necho started", "background-no-wait", 3),
    ("-n1", "conda activate x\npython a.py", "conda-activate", 3),
    ("-n1", "cd \"$(dirname \"$0\")\"", "local-files", 3),
    ("-N2 -n2", "cp a $TMPDIR/\nsrun $TMPDIR/a", "local-files", 4),
    ("-n4", "srun -n2 ./a &\nsrun -n2 ./b &\nwait", "step-busy", 3),
    ("-n4", "srun matlab -batch run", "srun-duplicates", 3),
    ("-n1 -c32", "N=$((16 * 2))\ntime mpiexec -n $N ./a", "too-many-ranks", 4),
    ("-N2 --ntasks-per-node=2 -c2", "srun -n16 ./a", "too-many-ranks", 3),
    ("--ntasks-per-node=4 -c2", "OMP_NUM_THREADS=8\nexport OMP_NUM_THREADS\nsrun ./a", "threads-over-cpus", 4),
    ("-n4 -c4", "mpirun --bind-to core ./a", "binding", 3),
    ("-n4", "ml openmpi\nsrun --mpi=none ./a", "mpi-singletons", 4),
    ("-n4", "export OMPI_MCA_btl=tcp", "mca-btl", 3),
    ("-n4", "srun --mca btl self,tcp ./a", "mpirun-setup", 3),
    ("-n4", "module load openmpi\nmpirun -genv A 1 ./a", "mpirun-setup", 4),
    ("-c4", "matlab -batch sim", "parpool-over-cpus", 3),
    ("-c4", "matlab -nodisplay -r \"run.m; exit\"", "matlab-invocation", 3),
    ("-N2", "srun torchrun --nnodes=2 --node_rank $SLURM_NODEID t.py", "torchrun-shape", 3),
];

#[test]
fn each_mistake_is_found_alone_and_a_mechanical_fix_leaves_none() {
    for (options, body, id, line) in MISTAKES {
        let text = script(options, body);
        let found = check(&text);
        assert_eq!(
            Vec::from_iter(found.iter().map(|finding| (finding.id, finding.line))),
            [(id, line)],
            "{options} {body}"
        );
        assert_eq!(
            check(&mend(&text, &found)).is_empty(),
            found[0].is_mechanical(),
            "{options} {body}"
        );
    }
}

#[test]
fn what_only_looks_wrong_draws_nothing() {
    for (options, body) in [
        ("-t 10:00 --mem=500", "# SBATCH -n2\n##SBATCH -n3\n#!SBATCH -n4\n./a"),
        (
            "-n1",
            "cat >child <<-E\n#SBATCH -n9\n\tmpirun -np 9 ./a &\n\tE\nx='\n#SBATCH -n2'",
        ),
        (
            "-n2",
            "if [ -n \"$SLURM_CPUS_PER_TASK\" ]; then t=$SLURM_CPUS_PER_TASK; fi\n./a $SLURM_CPUS_PER_TASK",
        ),
        ("-n2", "N=64\nif small; then N=2; fi\nmpirun -np $N ./a"),
        ("-n2", "mpirun --oversubscribe -np 8 ./a; mpirun -np 2 ./a -n 100"),
        ("-N4", "export OMP_NUM_THREADS=56\nibrun ./a; mpirun -np 224 ./a"),
        ("-n1", "nvidia-smi -l >gpu.log &\npython train.py"),
        ("-n4", "for i in 1 2; do srun --exact -n1 ./a & done\nwait"),
        ("-n1", "source ~/.bashrc\nconda activate x"),
        (
            "-a 1-9",
            "mkdir $SLURM_ARRAY_TASK_ID; cd $SLURM_ARRAY_TASK_ID\n./a >out",
        ),
        ("-n1", "./a $SLURM_ARRAY_TASK_ID $SLURM_TMPDIR"),
        ("-t5", "# Usage: sbatch -c 8 job.sh\n./a $SLURM_CPUS_PER_TASK"),
        ("-n4", "srun ./a -np 4 --mca x"),
        ("-n4", "srun $OPTIONS -n$N --cpus-per-task=$C ./a"),
        ("-n1", "make\n./absent"),
        ("--export=NONE", "unset SLURM_EXPORT_ENV\nexport A=1\nsrun ./a"),
        ("--export=NONE", "export A=1\nsrun --export=ALL ./a"),
        (
            "-n4",
            "srun bash -c './a $SLURM_PROCID'; srun bash -c \"./a \\$SLURM_PROCID\"",
        ),
        (
            "-n1",
            "while read x; do srun ./a </dev/null; echo | srun ./b; srun --input=none ./c; done <list",
        ),
        (
            "-n1",
            "while read -u3 x; do srun ./a; done 3<list; for x in 1 2; do srun ./a; done",
        ),
        ("--signal=USR1@90", "srun python3 train.py"),
        ("--signal=B:USR1@90", "trap save USR1\n./a &\nwait"),
        (
            "-a 1-9",
            "./a || scancel $SLURM_ARRAY_JOB_ID\nscancel ${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}",
        ),
        (
            "-n4",
            "L=\"torchrun --nnodes 2 --node_rank \\$SLURM_PROCID\"\nsrun bash -c \"$L t.py\"",
        ),
        ("-n2", "./a <input file> &\nmpirun -np <ranks> ./a\nwait"),
    ] {
        let found = check(&script(options, body));
        assert!(found.is_empty(), "{options} {body}: {found:?}");
    }
}

#[test]
fn several_fixes_are_made_together_and_other_bytes_are_kept() {
    let saved = b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH --mem=4 # 4 caf\xe9\r\nset -o pipefail\r\n#SBATCH -n2\r\n#SBATCH -t5\r\n./a &";
    let mended = b"#!/bin/bash\n#SBATCH --mem=4G # 4 caf\xe9\n#SBATCH -n2\n#SBATCH -t5\nset -o pipefail\n./a &\nwait\n";
    assert_eq!(bstr::BString::from(mend(saved, &check(saved))), bstr::BStr::new(mended));
}

#[test]
fn deep_nesting_and_growing_words_are_not_followed() {
    let body = format!("a=xx\n{}{}", "a=$a$a\n".repeat(100), "$(".repeat(20_000));
    assert!(check(&script("-n1", &body)).is_empty());
}

proptest! {
    #[test]
    fn any_mixture_is_checked_and_mended(
        pieces in prop::collection::vec((0..MISTAKES.len(), 0..80usize, "[\n\r \"'$(){}<>&;#\\\\é\u{a0}-]{0,3}"), 1..8),
    ) {
        let mut text = script(MISTAKES[pieces[0].0].0, "");
        for (row, length, noise) in &pieces {
            text.extend(MISTAKES[*row].1.bytes().take(*length).chain(noise.bytes()).chain([b'\n']));
        }
        let (found, lines) = (check(&text), bstr::ByteSlice::lines(&text[..]).count());
        prop_assert!(found.iter().all(|finding| (1..=lines).contains(&finding.line)));
        prop_assert!(bstr::ByteSlice::lines(&mend(&text, &found)[..]).count() >= lines);
    }
}
