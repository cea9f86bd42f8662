use crate::daemons::{Daemon, cluster};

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
    site.expect("sacct -nXP --array -j 1 -o JobID | sort -u | wc -l; record 1_20 State", &["400", "COMPLETED"]);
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
