//! Disks that fill, clocks that jump, and files and readers that hang.

use crate::daemons::Daemon;
use crate::site::Site;

/// Runs a daemon with a small disk of its own for its state.
fn on_small_disk(name: &str) -> String {
    format!(r#"unshare --mount sh -c 'mkdir {name}; mount -t tmpfs -o size=8m tmpfs {name}; exec "$@"' - muster"#)
}

fn filler(daemon: &Daemon, name: &str) -> String {
    format!("/proc/{}/cwd/{name}/filler", daemon.pid())
}

#[test]
#[ignore = "needs root"]
fn a_server_with_a_full_disk_refuses_jobs_answers_questions_and_recovers() {
    let site = Site::with_head("");
    let server = Daemon::server_by(&site, "head", &on_small_disk("head"));
    let _agents = site.join_nodes("muster");
    site.start_long_job();
    site.run(&format!("! cat /dev/zero >{}", filler(&server, "head")));
    site.expect_complaint(
        "sbatch --wrap 'touch refused'",
        "cannot save its state: its disk is full",
    );
    site.expect(
        "squeue -h -j 1 -o %T; touch go; eventually prints 2 grep -c after out; record 2 State",
        &["RUNNING", "PENDING"],
    );
    site.run(&format!("rm {}", filler(&server, "head")));
    site.expect_long_job_whole();
    site.run("sbatch -W --wrap true; test ! -e refused");
}

#[test]
#[ignore = "needs root"]
fn a_failed_commit_drops_no_agent_and_keeps_a_cancellation_and_the_end_of_a_dead_salloc() {
    let site = Site::with_head("");
    let server = Daemon::server_by(&site, "head", &on_small_disk("head"));
    let _agents = site.join_nodes("muster");
    site.expect(
        &format!(
            r#"sbatch -Q --wrap "echo \$\$ >pid; $until_go"; salloc -Q sh -c "touch granted; $until_go" >/dev/null & salloc=$!
            eventually test -s pid -a -e granted; lines=$(cat a.log b.log | wc -l)
            fails cat /dev/zero >{0}; kill -9 $salloc; scancel 1; eventually test ! -e /proc/$(<pid); eventually prints '' squeue -h
            rm {0}; eventually srun -N2 true; record 1,2 State | cut -c-9; touch go; echo $(($(cat a.log b.log | wc -l) - lines))"#,
            filler(&server, "head")
        ),
        &["CANCELLED", "CANCELLED", "0"],
    );
}

#[test]
#[ignore = "needs root"]
fn a_personal_cluster_whose_disk_is_full_can_be_stopped_with_its_jobs() {
    Site::without_cluster().expect(
        r#"mkdir -p .local/state; export -f eventually
        unshare --mount bash -c '
            mount -t tmpfs -o size=20m tmpfs .local/state && muster up || exit
            sbatch -Q --wrap "echo \$\$ >pid; $until_go"; eventually test -s pid; cat /dev/zero >.local/state/filler
            muster down --yes; eventually test ! -e /proc/$(<pid) && echo stopped; flock -n .local/state/muster/server.lock echo down'"#,
        &["stopped", "down"],
    );
}

#[test]
#[ignore = "needs root"]
fn a_node_with_a_full_disk_keeps_its_exit_codes_and_takes_no_work_until_it_has_room() {
    let site = Site::with_head("");
    let server = Daemon::server(&site, "head");
    site.run("muster token >token");
    let a = Daemon::agent_by(&site, "a", &on_small_disk("a"));
    site.run(r#"eventually srun true; sbatch --wrap "touch began; $until_go; exit 4"; eventually test -e began"#);
    drop(server);
    site.run(&format!("! cat /dev/zero >{}; touch go", filler(&a, "a")));
    let _server = Daemon::server(&site, "head");
    site.expect("finish 2; record 2 ExitCode", &["4:0"]);
    site.run(&format!(
        "eventually prints '' ls -I '*.hosts' $(dirname {0})/steps; ! cat /dev/zero >>{0}; sbatch --wrap 'echo ran >>runs'
        eventually prints 'The disk of its state folder is full' sinfo -h -o %E",
        filler(&a, "a")
    ));
    site.expect(
        &format!("rm {}; finish 3; record 3 State; cat runs", filler(&a, "a")),
        &["COMPLETED", "ran"],
    );
}

#[test]
#[ignore = "needs HPC software"]
fn a_jump_of_the_servers_clock_neither_kills_a_job_nor_stops_the_queue() {
    const FAKED: &str = "env LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) FAKETIME_TIMESTAMP_FILE=$HOME/offset \
        FAKETIME_NO_CACHE=1 DONT_FAKE_MONOTONIC=1 muster";
    let site = Site::with_head("");
    site.write("offset", "+0");
    let _server = Daemon::server_by(&site, "head", FAKED);
    let _agents = site.join_nodes("muster");
    site.run(r#"sbatch -t 10 --wrap "$until_go"; eventually prints RUNNING record 1 State"#);
    for offset in ["+30d", "-30d", "+0"] {
        site.expect(
            &format!("echo {offset} >next; mv next offset; srun -t 1 -N2 true; record 1 State"),
            &["RUNNING"],
        );
    }
    site.expect(
        "touch go; finish 1; record 1 State; echo $(($(record 1 ElapsedRaw) < 600)); grep -c 'clock has jumped' head.log",
        &["COMPLETED", "1", "3"],
    );
}

/// Opening a pipe that has no reader hangs, as a directory whose file server has gone does.
#[test]
fn an_output_file_that_hangs_holds_up_only_its_job_which_can_be_cancelled() {
    Site::new().expect(
        "mkfifo stuck; sbatch -Q -w node1 -o stuck --wrap true; eventually prints RUNNING record 1 State
        srun -w node1 echo others run; scancel 1; finish 1; record 1 State | cut -c-9",
        &["others run", "CANCELLED"],
    );
}

#[test]
fn a_client_that_stops_reading_slows_only_its_own_step_which_can_be_cancelled() {
    Site::new().expect(
        r#"srun -w node1 sh -c 'echo $$ >pid; exec yes' >/dev/null & client=$!
        eventually test -s pid; kill -STOP $client
        is_held_up() { local before=$(grep wchar /proc/$(<pid)/io); srun -w node1 true; prints "$before" grep wchar /proc/$(<pid)/io; }
        eventually is_held_up; scancel 1; finish 1; kill -CONT $client; wait; record 1 State | cut -c-9"#,
        &["CANCELLED"],
    );
}

#[test]
fn sigterm_ends_an_srun_whose_reader_has_stopped() {
    Site::new().expect(
        r#"mkfifo pipe; exec 3<>pipe; srun sh -c 'echo $$ >pid; exec yes' >pipe 2>&1 & client=$!; eventually test -s pid
        is_held_up() { local before=$(grep wchar /proc/$(<pid)/io); srun true; prints "$before" grep wchar /proc/$(<pid)/io; }
        eventually is_held_up; kill -TERM $client; wait $client || echo ended; finish 1; test ! -e /proc/$(<pid)"#,
        &["ended"],
    );
}
