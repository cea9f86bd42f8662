//! Each cause is provoked in a real job.

use crate::site::Site;

/// Each row is the cause, and the arguments of an `sbatch` whose job then ends by itself.
fn expect_causes(site: &Site, rows: &[(&str, &str)]) {
    let submit: String = rows
        .iter()
        .map(|(_, arguments)| format!("jobs+=($(submit {arguments}))\n"))
        .collect();
    let causes: Vec<_> = rows.iter().map(|(cause, _)| *cause).collect();
    site.expect(
        &format!("{submit}for job in ${{jobs[@]}}; do finish $job; cause $job; done"),
        &causes,
    );
}

#[test]
fn failures_are_named() {
    let site = Site::new();
    site.write("windows", "#!/bin/bash\n\r\n");
    site.write("main.c", "void gone(void); int main(void) { gone(); }");
    site.run(
        "echo 'void gone(void) {}' | cc -shared -xc - -o libgone.so; cc main.c -L. -lgone -o needy; rm libgone.so",
    );
    expect_causes(
        &site,
        &[
            ("null", "--wrap true"),
            ("unknown", "--wrap 'exit 3'"),
            ("log-path", "-o windows/log --wrap true"),
            ("disk-full", "--wrap '/bin/echo >/dev/full'"),
            ("module-not-loaded", "--wrap no-such-program"),
            ("shebang-sh", "--wrap 'module load gcc'"),
            ("file-format", "--wrap 'bash windows'"),
            ("unset-slurm-var", "--wrap 'set -u; echo $SLURM_ARRAY_TASK_ID'"),
            ("binary-mismatch", "--wrap ./needy"),
            ("binary-mismatch", "--wrap 'ulimit -c 0; kill -ILL $$'"),
            ("crash", "--wrap 'ulimit -c 0; kill -SEGV $$'"),
            ("killed", "--wrap 'kill -KILL $$'"),
            ("too-many-ranks", "-n1 --wrap 'srun -n3 true'"),
            ("mem-conflict", "--wrap 'srun --mem=1 --mem-per-cpu=1 true'"),
            ("local-files", "-N2 --wrap 'srun ./absent'"),
            ("exit-masked", "--wrap 'srun false; echo done'"),
            ("background-no-wait", "--wrap 'sleep 100 &'"),
            ("cancelled", "--wrap 'scancel $SLURM_JOB_ID; sleep 100'"),
        ],
    );
    let answer = site.run("fails sbatch -QW --wrap 'printf \"last \\033[2J words\\n\"; exit 3'; muster why");
    assert!(
        answer.contains("does not know") && answer.contains("| last ?[2J words"),
        "{answer}"
    );
}

#[test]
fn slow_jobs_are_named() {
    let spin = "timeout 4 sh -c \"while :; do :; done\"";
    expect_causes(
        &Site::with_nodes("node = [{ names = 'n[1-2]', cpus = 16 }]"),
        &[
            ("idle-allocation", "-c4 --wrap 'sleep 3'"),
            ("no-launcher", "-N2 --wrap 'sleep 3'"),
            (
                "threads-over-cpus",
                &format!("--wrap 'for n in 1 2 3; do {spin} & done; wait'"),
            ),
            (
                "app-tuning",
                "-N1 -n2 --wrap 'srun bash -c \"((SLURM_PROCID)) || (ulimit -t 3; while :; do :; done) 2>/dev/null; :\"'",
            ),
            (
                "step-busy",
                "-N1 -n2 --wrap 'for n in 1 2; do srun -n1 sh -c \"until grep -q disabled slurm-$SLURM_JOB_ID.out; do sleep 0.1; done\" & done; wait'",
            ),
            ("small-files", "--wrap 'dd if=/dev/zero of=/dev/null bs=1 count=500000'"),
        ],
    );
}

#[test]
fn waits_are_named_with_who_holds_what() {
    let site = Site::configured(
        "licenses = { matlab = 1 }\napproval_above = '600'\npartition = [{ name = 'p', default = true, default_time = '60' }]",
    );
    site.expect(
        r#"sacctmgr -Qi add qos one MaxJobs=1; failed=$(submit --wrap false); finish $failed
        holder=$(submit -q one -L matlab --wrap "$until_go"); node=$(squeue -h -j $holder -o %N)
        for options in -H '-b now+1hour' "-d afterok:$failed" "-d afterok:$holder" '-L matlab' '-q one' '-t 601' '-N2 --exclusive'; do
            cause $(submit $options --wrap true)
        done
        muster why | grep -cE "held by job $holder|should start by|without --exclusive"
        scontrol update NodeName=$node State=DRAIN Reason=fan; cause $(submit -w $node --wrap true); muster why | grep -c fan"#,
        &["held", "begin-time", "dependency-never", "dependency", "matlab-licence", "qos-limit", "approval", "pending-busy", "3", "pending-unavailable", "1"],
    );
}

#[test]
fn a_time_limit_and_a_lost_node_are_named() {
    let site = Site::new();
    site.write("long.sh", "#!/bin/sh\n#SBATCH -t1\nsleep 100\n");
    site.expect(
        r#"sbatch -Q -J long long.sh; sbatch -Q --no-requeue -N2 --wrap "$until_go"
        scontrol update NodeName=$(scontrol show hostnames $(squeue -h -j2 -o %N) | tail -1) State=DOWN Reason=test
        finish 2; cause 2; finish 1; cause 1; muster why 1 | tail -1; muster check -J long long.sh | grep -c 'as job 1'"#,
        &["node-fail", "timeout", "Try: sbatch -Q -J long --time=00:02:00 long.sh", "1"],
    );
}

#[test]
#[ignore = "needs root"]
fn running_out_of_memory_is_named() {
    expect_causes(
        &Site::real(),
        &[("oom", "--mem=20M --wrap 'head -c 200M /dev/zero | tail'")],
    );
}

#[test]
#[ignore = "needs HPC software"]
fn troubles_with_mpi_and_modules_are_named() {
    let site = Site::new();
    site.run(&format!(
        "mpicc.openmpi {}/../../examples/hello.c -o hello",
        env!("CARGO_MANIFEST_DIR")
    ));
    site.write("load", ". /usr/share/lmod/lmod/init/bash; module load absent");
    expect_causes(
        &site,
        &[
            ("module-unknown", "--wrap 'bash load'"),
            ("mpi-singletons", "-n2 --wrap 'srun --mpi=none ./hello'"),
            ("mca-btl", "-n2 --wrap 'OMPI_MCA_btl=absent srun ./hello'"),
            ("wrong-fabric", "-n2 --wrap 'OMPI_MCA_pml=absent srun ./hello'"),
        ],
    );
}

#[test]
fn an_array_is_explained_by_its_causes_and_what_they_share() {
    let site = Site::new();
    site.write(
        "task.sh",
        "#!/bin/bash\ncase $SLURM_ARRAY_TASK_ID in 2 | 4) frobnicate ;; 1?) cat part$SLURM_ARRAY_TASK_ID ;; esac\n",
    );
    site.run("fails sbatch -QW -a 1-14 task.sh");
    let answer: serde_json::Value = serde_json::from_str(&site.run("muster why --json 1")).unwrap();
    let groups = answer["groups"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(groups.map(|group| [&group["tasks"], &group["cause"]])),
        [["10-14", "missing-file"], ["2,4", "module-not-loaded"]]
    );
    let shown = site.run("muster why 1");
    assert!(
        shown.starts_with("In job 1, 7 of 14 tasks failed") && shown.contains("No index above 9"),
        "{shown}"
    );
    let by_node = "for n in 1 2 3 4 5 6; do [ $SLURM_ARRAY_TASK_ID != $n ] || touch began$n; done
        until [ -e began1 -a -e began6 ]; do sleep 0.02; done; [ $SLURMD_NODENAME = node1 ]";
    site.write("node.sh", format!("#!/bin/sh\n{by_node}\n"));
    site.expect(
        "fails sbatch -QW -a 1-6 --mem=1 node.sh; muster why | grep -c 'ran on node2, where no task succeeded'",
        &["1"],
    );
}

#[test]
fn a_step_that_waits_and_ones_own_hold_are_named() {
    Site::new().expect(
        r#"srun -N1 -n2 sh -c "[ \$SLURM_PROCID = 1 ] || srun -Q -n2 true" & eventually prints step-busy cause 1; scancel 1
        job=$(submit -b now+1hour --wrap true); scontrol hold $job; muster why $job | head -1"#,
        &["Job 2 (wrap) is held by its owner."],
    );
}

#[test]
fn a_site_can_add_rules_and_a_bad_file_is_named() {
    let site = Site::new();
    let rule = "[[rule]]\nid = 'mesh'\nwhen = ['E42 in (?<part>\\w+)']\nwhat = 'met a bad mesh in {part}'\nfix = 'Refine {part}.'\n";
    site.write(
        ".config/muster/rules/own.toml",
        format!("\u{feff}{}", rule.replace('\n', "\r\n")),
    );
    site.write(".config/muster/rules/bad.toml", "[[rule]]\nwhen = 3");
    site.expect(
        "fails sbatch -QW --wrap 'echo E42 in wing; exit 1'; muster why 2>said | head -2; grep -c 'bad.toml are not used' said",
        &["Job 1 (wrap) met a bad mesh in wing.", "Try: Refine wing.", "1"],
    );
}

#[test]
fn a_log_that_is_gone_is_not_taken_for_an_empty_one() {
    let site = Site::new();
    let answer = site.run("fails sbatch -QW -o out --wrap 'cat absent'; rm out; muster why 1");
    assert!(answer.contains("its log cannot be read"), "{answer}");
}
