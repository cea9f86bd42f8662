//! `muster ssh`, alone and as ssh's way into a job.

use crate::site::Site;

#[test]
fn a_command_runs_in_the_job_and_a_job_that_waits_is_explained() {
    let site = Site::new();
    site.expect(
        r#"sbatch -Q -N2 -J work --wrap "$until_go"; sbatch -Q --hold --wrap true; eventually prints RUNNING record 1 State
        muster ssh -w node2 work 'echo $SLURM_JOB_ID $SLURMD_NODENAME'; muster ssh 1 exit 7 || echo $?"#,
        &["1 node2", "7"],
    );
    site.expect_complaint("muster ssh 2", "muster why 2");
    site.expect_complaint("muster ssh nothing", "there is no job nothing");
}

#[test]
#[ignore = "needs OpenSSH and rsync"]
fn ssh_scp_and_rsync_reach_a_job_and_say_nothing() {
    let site = Site::new();
    site.write(
        "config",
        "ProxyCommand muster ssh %h\nIdentityFile key\nUserKnownHostsFile known\nStrictHostKeyChecking no\nLogLevel ERROR",
    );
    site.expect(
        r#"exec 2>&1; ssh-keygen -q -N '' -t ed25519 -f key; head -c 5M /dev/urandom >sent
        sbatch -Q --wrap "$until_go"; eventually prints RUNNING record 1 State
        ssh -F config job-1 'echo $SLURM_JOB_ID' 2>&1 | tail -1
        scp -q -F config sent job-1:$PWD/there; rsync -e 'ssh -F config' job-1:$PWD/there back; cmp sent back
        eventually prints 1.batch squeue -h -s -o %i"#,
        &["1"],
    );
}
