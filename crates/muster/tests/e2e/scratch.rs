//! Each job's scratch directory.

use crate::site::Site;

fn site(settings: &str) -> Site {
    Site::configured(&format!("scratch_dir = '$HOME/scratch'\n{settings}"))
}

#[test]
fn each_virtual_node_has_its_own_directory_which_goes_with_the_job() {
    site("").expect(
        r#"sbatch -QW -N2 --wrap '[ $TMPDIR = $SLURM_TMPDIR ] && stat -c %a $TMPDIR
            srun sh -c "cd \$TMPDIR; mkdir -p a/b; ln -s $HOME/bin a/b; chmod 0 a/b a; pwd" | sort -u | grep -c $HOME/scratch
            srun sh -c "ls \$TMPDIR"'
        xargs <slurm-1.out; eventually prints '' ls scratch; test -e bin/sbatch"#,
        &["700 2 a a"],
    );
}

#[test]
fn a_users_own_wins_and_a_parent_jobs_does_not() {
    let site = site("");
    site.write(
        "job.sh",
        r#"#!/bin/bash
        TMPDIR=$HOME/inner srun printenv TMPDIR
        TMPDIR=$TMPDIR/part srun sh -c 'test -d $TMPDIR && basename $TMPDIR'
        env -u SLURM_TMPDIR -u SLURM_JOB_ID sbatch -QW -o child --wrap 'echo $TMPDIR'
        grep -c "/muster-job.$((SLURM_JOB_ID + 1))\." child"#,
    );
    site.expect(
        r#"sbatch -QW job.sh; TMPDIR=$HOME/outer sbatch -QW --wrap 'srun printenv TMPDIR'; sed "s,$HOME,," slurm-[13].out"#,
        &["/inner", "part", "1", "/outer"],
    );
}

#[test]
fn a_failed_jobs_directory_is_kept_and_a_crash_leaves_no_other() {
    let site = site("keep_failed_scratch = '60'");
    site.run(r#"for code in 0 1; do sbatch -Q --wrap "touch \$TMPDIR/$code up$code; $until_go; exit $code"; done; eventually ls up0 up1"#);
    site.crash();
    site.expect(
        "touch go; muster up; finish 1,2; eventually prints 1 sh -c 'ls scratch/*'; ls scratch | wc -l",
        &["1"],
    );
}

#[test]
fn every_job_has_a_host_file_with_a_line_for_each_task() {
    Site::new().expect(
        r#"show='xargs <$MUSTER_HOSTFILE'
        sbatch -QW -N2 --ntasks-per-node=2 -c2 --wrap "$show; srun -n1 -w node2 sh -c '$show'"; cat slurm-1.out
        salloc -Q -N2 -n3 sh -c "$show""#,
        &[
            "node1 node1 node2 node2",
            "node1 node1 node2 node2",
            "node1 node1 node2",
        ],
    );
}
