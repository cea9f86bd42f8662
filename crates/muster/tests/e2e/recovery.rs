//! Jobs that start again when they hang, and nodes that end their jobs when their lease runs out.

use nix::sys::signal::Signal;

use crate::daemons::Daemon;
use crate::site::Site;

#[test]
fn a_job_that_spins_without_progress_starts_again() {
    let site = Site::new();
    site.write(
        "job.sh",
        "#!/bin/bash
#MUSTER --restart-if-hung=0:05 --progress=state-%j
[[ $SLURM_RESTART_COUNT ]] && exit
mkdir state-$SLURM_JOB_ID
while ((SECONDS < 7)); do echo >>state-$SLURM_JOB_ID/steps; sleep 0.1; done
touch worked; sleep 1000",
    );
    site.expect(
        "sbatch -Q job.sh; finish 1; ls worked; sacct -nXPD -o State
        muster report 1 | grep -c 'Attempt 1 .* no progress for 5 s'; cause 1",
        &["worked", "REQUEUED", "COMPLETED", "1", "hung"],
    );
    assert!(site.complaint("sbatch --no-requeue job.sh").contains("cannot go with"));
}

#[test]
fn with_leases_the_old_copy_is_dead_before_the_new_one_starts() {
    let site = Site::with_head("node_timeout_seconds = 10\nrecovery.leases = true");
    let _server = Daemon::server(&site, "head");
    site.run("muster token >token");
    let first = Daemon::agent(&site, "a");
    site.run(
        "eventually prints idle sinfo -ho %T
        sbatch -Q -o log --open-mode=append --wrap 'flock -n lock -c \"echo alone; $until_go\" || echo overlap'
        eventually grep alone log",
    );
    let _second = Daemon::agent(&site, "b");
    first.signal(Signal::SIGKILL);
    site.expect(
        "eventually prints 'b 1' squeue -h -O NodeList:2,RestartCnt:1
        eventually prints 2 grep -cE '^(alone|overlap)' log; touch go; grep -E '^(alone|overlap)' log",
        &["alone", "alone"],
    );
}
