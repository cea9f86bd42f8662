//! Jobs outlive the daemons.

use crate::site::Site;

#[test]
fn a_crash_loses_no_job_and_no_exit_code() {
    let site = Site::new();
    site.run(
        r#"sbatch -w node1 --exclusive --wrap "echo ran >>runs; $until_go; exit 7"
        sbatch -w node2 --wrap 'echo ran >>runs; until [ -e later ]; do sleep 0.02; done; exit 8'
        sbatch -w node1 --wrap 'echo ran >>runs'
        eventually prints 2 grep -c ran runs"#,
    );
    site.crash();
    site.expect(
        "touch go; eventually test -s .local/state/muster/nodes/node1/steps/1.0.batch.report
        muster up; finish 3; squeue -h -o '%i %T'; touch later; finish 2; sacct -nXP -o ExitCode | xargs; grep -c ran runs",
        &["2 RUNNING", "7:0 8:0 0:0", "3"],
    );
}

#[test]
fn a_step_and_its_output_carry_on_through_a_crash() {
    let site = Site::new();
    let mut srun = site
        .shell("srun -N2 sh -c \"seq 1000; $until_go; seq 1001 200000; exit 5\" >out || echo $? >status")
        .spawn()
        .unwrap();
    site.run("eventually prints 2 grep -cx 1000 out");
    site.crash();
    site.run("touch go; muster up");
    srun.wait().unwrap();
    site.expect(
        "sort -n out | uniq -c | awk '$1 == 2' | wc -l; wc -l <out; cat status; record 1 ExitCode",
        &["200000", "400000", "5", "5:0"],
    );
}

#[test]
fn a_job_whose_supervisor_dies_is_requeued() {
    Site::new().expect(
        r#"sbatch -QW --wrap '[ -n "$SLURM_RESTART_COUNT" ] || { kill -9 $(supervisor); exec sleep 600; }'; sacct -nXPD -o State"#,
        &["NODE_FAIL", "COMPLETED"],
    );
}

#[test]
fn an_array_that_failed_long_ago_is_no_success_after_a_restart() {
    let site = Site::configured("ended_job_seconds = 0");
    site.run(
        r#"sbatch -H -a 0-2 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 0))'; sbatch -H -J early -d afterok:1 --wrap 'touch ran'
        scontrol release 1; eventually prints early squeue -h -t all -o %j"#,
    );
    site.crash();
    site.expect(
        "muster up; scontrol release 2; sbatch -Q -d afterok:1 --wrap 'touch ran'; sbatch -QW -d afternotok:1 --wrap true
        squeue -h -t pending -o %r; test ! -e ran",
        &["DependencyNeverSatisfied", "DependencyNeverSatisfied"],
    );
}
