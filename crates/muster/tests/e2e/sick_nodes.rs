//! Nodes that are up but cannot run jobs, and the site's programs when they fail or hang.

use crate::daemons::{Daemon, cluster};
use crate::site::Site;

#[test]
fn an_unusable_scratch_disk_drains_nodes_and_fails_no_job() {
    let site = Site::configured("scratch_dir = '$HOME/disk/scratch'");
    site.expect(
        r#"sinfo >/dev/null; rm -r disk; touch disk; sbatch -Q --no-requeue -a 1-20 --wrap 'echo ran >>runs'
        eventually prints 2 sinfo -h -t drained -o %D; sinfo -h -o %E | grep -c "scratch_dir $HOME/disk/scratch is unusable"
        rm disk; finish 1; sacct -nXP -o State | uniq -c | xargs; wc -l <runs; sinfo -h -o %T"#,
        &["1", "20 COMPLETED", "20", "idle"],
    );
}

#[test]
fn a_dead_zygote_is_replaced_and_no_job_notices() {
    Site::new().expect(
        r#"zygote=$(srun -w node1 sh -c 'ps -o ppid= -p $(supervisor)'); kill -9 $zygote
        sbatch -QW -w node1 -a 1-8 --wrap true; sacct -nXP -o State | uniq -c | xargs; sinfo -h -o %T"#,
        &["9 COMPLETED", "idle"],
    );
}

#[test]
fn the_third_dead_supervisor_drains_the_node_and_a_job_that_had_begun_obeys_no_requeue() {
    Site::new().expect(
        r#"for job in 1 2 3; do
            sbatch -Q --no-requeue -w node1 --wrap 'kill -9 $(supervisor); exec sleep 600'; finish $job
            echo $(record $job State) $(cause $job) $(sinfo -h -n node1 -o %T)
        done
        sinfo -h -n node1 -o %E | cut -d, -f1; muster why 1 | grep -c 'fault on node1'"#,
        &[
            "NODE_FAIL node-fail idle",
            "NODE_FAIL node-fail idle",
            "NODE_FAIL node-fail drained",
            "3 supervisors died in a row",
            "1",
        ],
    );
}

#[test]
fn a_job_cannot_run_again_by_signalling_its_parent() {
    Site::new().expect(
        r#"for signal in KILL TERM HUP; do sbatch -Q --wrap "echo ran >>runs; kill -$signal \$PPID"; done
        sbatch -Q --wrap 'echo ran >>runs; srun sh -c "kill -9 \$PPID"'
        finish 1,2,3,4; wc -l <runs; sacct -nXPD -o JobID | xargs; sinfo -h -o %T"#,
        &["4", "1 2 3 4", "idle"],
    );
}

#[test]
fn a_failed_prolog_drains_only_its_node_and_its_words_reach_the_reason_and_why() {
    let site = Site::configured("prolog = '$HOME/prolog'");
    site.write_program(
        "prolog",
        "[ $SLURMD_NODENAME = node1 ] || { echo 'no GPU driver' >&2; exit 3; }",
    );
    site.expect(
        r#"sbatch -Q -N2 --wrap 'srun touch ran'; eventually prints PENDING/JobHeldUser squeue -h -o %T/%r
        sinfo -h -N -o '%N %T'; sinfo -h -n node2 -o %E | grep -c 'no GPU driver'
        muster why 1 >why; grep -c 'held by Muster after a fault on node2' why; grep -c 'no GPU driver' why; cause 1"#,
        &["node1 idle", "node2 drained", "1", "1", "1", "node-fail"],
    );
}

#[test]
fn a_prolog_or_an_epilog_that_hangs_is_ended_at_its_time_limit() {
    let site = Site::configured("prolog = '$HOME/hook'\nepilog = '$HOME/hook'\nprolog_epilog_timeout_seconds = 2");
    site.write_program(
        "hook",
        "case $SLURM_SCRIPT_CONTEXT/$SLURMD_NODENAME in prolog*/node1 | epilog*/node2) exec sleep 600; esac",
    );
    site.expect(
        r#"for node in node1 node2; do sbatch -Q -w $node --wrap true; done; eventually prints 2 sh -c 'sinfo -h -N -t drained | wc -l'
        sinfo -h -N -o %E; record 1,2 State"#,
        &[
            "Prolog of job 1 gave no answer in 2 s",
            "Epilog of job 2 gave no answer in 2 s",
            "PENDING",
            "COMPLETED",
        ],
    );
}

#[test]
fn a_job_that_is_cancelled_in_its_prolog_never_starts() {
    let site = Site::configured("prolog = '$HOME/prolog'");
    site.write_program(
        "prolog",
        &format!("echo $$ >{}; exec sleep 600", site.path("pid").display()),
    );
    site.expect(
        "sbatch -Q --wrap 'touch ran'; eventually test -s pid; scancel 1; finish 1; eventually test ! -e /proc/$(<pid)
        record 1 State | cut -c-9; sinfo -h -o %T; test ! -e ran",
        &["CANCELLED", "idle"],
    );
}

#[test]
fn an_epilog_that_ends_while_the_server_is_away_runs_once_and_still_counts() {
    let (site, server, [a, _b]) = cluster("");
    let home = site.path("");
    site.write_program(
        "epilog",
        &format!(
            "cd {}; echo ran >>runs; until [ -e go ]; do sleep 0.02; done; echo dirty >&2; exit 1",
            home.display()
        ),
    );
    site.run(r#"echo "epilog = '$HOME/epilog'" >>head.toml; scontrol reconfigure; sbatch -w a --wrap true; eventually test -s runs"#);
    assert_eq!(site.run("cause 1"), "completing\n");
    drop(server);
    site.run("touch go; eventually grep -q dirty a.log");
    drop(a);
    let _server = Daemon::server(&site, "head");
    let _a = Daemon::agent(&site, "a");
    site.expect(
        "finish 1; cat runs; record 1 State; sinfo -h -n a -o %E | grep -c dirty",
        &["ran", "COMPLETED", "1"],
    );
}

mod as_root {
    use super::*;

    /// Of the nodes `a` and `b`, the first has mounts of its own, which `setup` makes.
    fn with_sick_node(config: &str, setup: &str) -> (Site, [Daemon; 3]) {
        let site = Site::with_head("");
        site.run(&format!("chmod 777 .; echo \"{config}\" >>head.toml"));
        let server = Daemon::server(&site, "head");
        site.run("muster token >token");
        let a = Daemon::agent_by(
            &site,
            "a",
            &format!(r#"unshare --mount sh -c '{setup}; exec "$@"' - muster"#),
        );
        let b = Daemon::agent(&site, "b");
        site.run("eventually prints 2 sinfo -h -t idle -o %D");
        (site, [server, a, b])
    }

    #[track_caller]
    fn expect_all_to_run_on_b(site: &Site, reason: &str) {
        site.expect(
            "sbatch -Q --no-requeue -a 1-12 -o /dev/null --wrap 'echo ran >>runs'; eventually prints '' squeue -h
            sacct -nXP -o State,NodeList | uniq -c | xargs; wc -l <runs; sinfo -h -n a -o %T",
            &["12 COMPLETED|b", "12", "drained"],
        );
        let given = site.run("sinfo -h -n a -o %E");
        assert!(given.contains(reason), "{given}");
    }

    #[test]
    #[ignore = "needs root"]
    fn a_full_scratch_disk_drains_its_node() {
        let setup = "mkdir scratch; mount -t tmpfs -o size=1m tmpfs scratch; cat /dev/zero >scratch/filler";
        let (site, _daemons) = with_sick_node("scratch_dir = '$HOME/scratch'", setup);
        expect_all_to_run_on_b(&site, "its disk is full");
    }

    #[test]
    #[ignore = "needs root"]
    fn a_noexec_state_directory_drains_its_node() {
        let (site, _daemons) = with_sick_node("", "mkdir a; mount -t tmpfs -o noexec tmpfs a");
        expect_all_to_run_on_b(&site, "mounted noexec");
    }

    #[test]
    #[ignore = "needs root"]
    fn a_node_that_can_no_longer_make_cgroups_is_drained() {
        let (site, [_server, a, _b]) = with_sick_node("", "true");
        site.run(&format!(
            "nsenter --mount --target {} sh -c 'findmnt -ln -t cgroup,cgroup2 -o TARGET | xargs -n1 mount -o remount,bind,ro'",
            a.pid()
        ));
        expect_all_to_run_on_b(&site, "cannot make cgroups");
    }

    /// Runs a command as another user, who may not be able to reach the program where it was built.
    const AS: &str =
        r#"cp bin/muster copy; as() { setpriv --reuid $1 --regid $(id -g $1) --clear-groups ./copy "${@:2}"; }"#;

    #[test]
    #[ignore = "needs root"]
    fn one_unknown_user_drains_no_node_and_a_node_that_knows_no_user_is_drained() {
        let (site, _daemons) = with_sick_node("", "grep -v ^bin: /etc/passwd >passwd; mount --bind passwd /etc/passwd");
        site.expect(
            &format!(
                "{AS}; as daemon sbatch -QW -w b --wrap true
                as bin sbatch -Q -w a --wrap true; eventually prints JobHeldUser squeue -h -o %r
                sinfo -h -o %T; muster why 2 | grep -c 'On a: the node has no user'
                grep ^root: /etc/passwd >passwd; as bin sbatch -QW --wrap true
                record 3 State,NodeList; sinfo -h -n a -o %E | cut -d, -f1"
            ),
            &["idle", "1", "COMPLETED|b", "It cannot look up users"],
        );
    }

    /// A process that writes to a frozen file system cannot be killed.
    #[test]
    #[ignore = "needs root"]
    fn a_process_that_cannot_be_killed_drains_its_node_and_holds_no_other() {
        let site = Site::new();
        site.expect(
            r#"muster down; truncate -s 16M image; mkfs.ext4 -q image; mkdir disk
            export -f eventually prints finish record cause
            unshare --mount bash -c '
                mount -o loop image disk && mountpoint -q disk && muster up || exit; trap "fsfreeze -u disk" EXIT
                sbatch -Q -N2 --exclusive --wrap "echo \$\$ >pid; while :; do echo >disk/file; done"
                eventually test -e disk/file; fsfreeze -f disk; eventually prints D ps -o state= -p $(<pid); scancel 1
                sbatch -QW -w node2 --wrap true; squeue -h -j 1 -o %T; muster why 1 | grep -c "processes to end on node1"
                finish 1; sinfo -h -N -o "%N %T"; muster why 1 | grep -c "left node1 drained: .* cannot be killed"'"#,
            &["COMPLETING", "1", "node1 drained", "node2 idle", "1"],
        );
    }
}
