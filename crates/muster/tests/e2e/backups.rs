//! Backups and restores.

use nix::sys::signal::Signal;

use crate::daemons::{Daemon, cluster};
use crate::site::Site;

const SERVE: &str = "muster server --config head.toml --state-dir head";
const RESTORE: &str = "muster restore --config head.toml --state-dir head";

#[test]
fn a_restored_backup_runs_nothing_twice_and_keeps_what_still_runs() {
    let (site, server, _agents) = cluster("");
    site.start_long_job();
    site.run(
        "sbatch -w a --wrap 'echo ran >>runs; until [ -e later ]; do sleep 0.02; done'
        sbatch -d afterok:3 --wrap 'echo ran >>runs'
        eventually test -s runs; muster backup copy; cp copy untouched; touch later; finish 4; sbatch -W --wrap true",
    );
    site.expect_complaint("muster backup copy", "exists already");
    site.expect_complaint(&format!("{RESTORE} copy"), "another server is using");
    drop(server);
    site.expect_complaint(&format!("{RESTORE} head.toml"), "damaged");
    site.expect_complaint(&format!("{RESTORE} head/muster.db"), "not made by `muster backup`");
    site.run(&format!("{RESTORE} copy; cmp copy untouched"));
    let _server = Daemon::server(&site, "head");
    site.expect(
        "eventually prints 'JobHeldUser JobHeldUser' sh -c 'squeue -h -j 3,4 -o %r | xargs'
        submit -W --wrap true; grep -c ran runs; stat -c %a copy; ls head/replaced-*/muster.db | wc -l",
        &["1000005", "2", "600", "1"],
    );
    site.expect_long_job_whole();
}

#[test]
fn a_backup_taken_under_load_is_of_one_moment() {
    let (site, server, _agents) = cluster("");
    site.run("sbatch -a 1-400 -o /dev/null --wrap true; eventually prints COMPLETED record 1_20 State; muster backup copy; finish 1");
    drop(server);
    site.run(&format!("{RESTORE} copy"));
    let _server = Daemon::server(&site, "head");
    site.expect(
        "sacct -nXP --array -j 1 -o JobID | sort -u | wc -l; record 1_20 State",
        &["400", "COMPLETED"],
    );
}

#[test]
fn a_database_that_is_damaged_missing_or_old_is_never_started_from() {
    let (site, server, _agents) = cluster("");
    site.run("sbatch -W --wrap true");
    drop(server);
    site.run("cp -a head first");
    let server = Daemon::server(&site, "head");
    site.run("muster backup copy");
    drop(server);
    for (harm, words) in [
        ("cp first/muster.db* head", "is an old copy"),
        ("yes | head -c 20000 >head/muster.db", "it is damaged"),
        (": >head/muster.db", "is missing or empty"),
        ("true", "is missing or empty"),
    ] {
        site.expect_complaint(&format!("rm -f head/muster.db*; {harm}; {SERVE}"), words);
    }
    site.run(&format!("{RESTORE} copy"));
    let _server = Daemon::server(&site, "head");
    site.expect(
        "record 1 State; eventually srun -N2 true; find head a -type f -perm /077 ! -name '*.hosts'",
        &["COMPLETED"],
    );
}

#[test]
fn jobs_and_steps_that_began_after_the_backup_are_adopted_and_no_id_is_given_twice() {
    let (site, server, _agents) = cluster("");
    site.run(
        r#"sbatch -w a --wrap "until [ -e later ]; do sleep 0.02; done; srun sh -c 'touch 1.up; $until_go; exit 4'"
        sbatch -H -w a --wrap "touch 2.up; $until_go; exit 5"; eventually prints RUNNING record 1 State
        muster backup copy; touch later; scontrol release 2
        sbatch -w b -J new --wrap "touch 3.up; $until_go; exit 6"; eventually ls 1.up 2.up 3.up"#,
    );
    drop(server);
    site.run(&format!("{RESTORE} copy"));
    let server = Daemon::server(&site, "head");
    site.expect(
        "eventually prints 3 sh -c 'squeue -h -t running | wc -l'; touch go; finish 1,2,3
        sacct -nP -j 1.0 -o ExitCode; sacct -nXPD -o JobID,JobName,ExitCode | xargs; sinfo -h -o %T; submit -H --wrap true >first",
        &["4:0", "1|wrap|4:0 2|wrap|5:0 3|new|6:0", "idle"],
    );
    drop(server);
    site.run(&format!("{RESTORE} copy"));
    let _server = Daemon::server(&site, "head");
    site.run("(( $(submit -H --wrap true) > $(<first) ))");
}

#[test]
fn a_backup_brings_back_the_configuration_and_overwrites_none() {
    const RESTORE: &str = "muster down; muster restore copy --state-dir .local/state/muster 2>said";
    let site = Site::configured("partition = [{ name = 'kept', default = true }]");
    site.expect(
        &format!(
            "muster backup copy; rm -r .config; {RESTORE}; muster up; sinfo -h -o %R
            echo 'name = \"new\"' >.config/muster/muster.toml; {RESTORE}; cat .config/muster/muster.toml
            grep -c muster.toml.from-backup said; grep -c kept .local/state/muster/muster.toml.from-backup"
        ),
        &["kept", "name = \"new\"", "1", "1"],
    );
}

#[test]
fn a_clean_stop_leaves_everything_in_the_databases_own_file() {
    let (site, server, _agents) = cluster("");
    site.run("sbatch -W --wrap true");
    server.signal(Signal::SIGTERM);
    assert!(!server.has_failed());
    site.run("test ! -s head/muster.db-wal; rm -f head/muster.db-*");
    let _server = Daemon::server(&site, "head");
    site.expect("record 1 State", &["COMPLETED"]);
}

#[test]
fn a_damaged_or_missing_log_is_reported_and_what_is_left_can_be_salvaged() {
    let (site, server, _agents) = cluster("");
    site.run("sbatch -H --wrap true; stat -c %s head/muster.db-wal >size; sbatch -W --wrap true");
    drop(server);
    site.expect_complaint(
        &format!("mv head/muster.db-wal log; cp head/muster.db whole; {SERVE}"),
        "write-ahead log",
    );
    site.run(
        "cp whole head/muster.db; cp log head/muster.db-wal
        printf XXXX | dd of=head/muster.db-wal bs=1 seek=$(($(<size) + 100)) conv=notrunc",
    );
    site.expect_complaint(SERVE, "write-ahead log is damaged or missing");
    site.run(&format!("{RESTORE} --salvage"));
    let _server = Daemon::server(&site, "head");
    site.expect(
        "record 1 State; echo $(($(submit -W --wrap true) > 2))",
        &["PENDING", "1"],
    );
}
