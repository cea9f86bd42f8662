//! Several servers on one PostgreSQL database.

use muster_store::scratch::ScratchPostgres;
use nix::sys::signal::Signal;

use crate::daemons::{self, Daemon};
use crate::site::Site;

fn store(database: &ScratchPostgres) -> String {
    format!("store = '{}'", database.url())
}

fn server(site: &Site, name: &str) -> Daemon {
    let server = Daemon::start(
        site,
        name,
        &format!("muster server --config {name}.toml --address 127.0.0.1"),
    );
    site.run(&format!("eventually on {name} sinfo"));
    server
}

/// The agents are given only the first server.
fn cluster() -> (ScratchPostgres, Site, [Daemon; 2], [Daemon; 2]) {
    let database = ScratchPostgres::new().unwrap();
    let site = Site::with_head(&store(&database));
    site.configure("spare", &store(&database));
    let head = server(&site, "head");
    let agents = site.join_nodes("muster");
    let servers = [head, server(&site, "spare")];
    site.run("eventually test -e a/servers -a -e b/servers; grep -q 'standing by' spare.log");
    site.start_long_job();
    (database, site, servers, agents)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_takes_over_and_a_restarted_agent_finds_it() {
    let (_database, site, [head, _spare], [a, _b]) = cluster();
    drop((head, a));
    let _a = Daemon::agent(&site, "a");
    site.expect(
        "on b submit -W -w a --wrap true; on spare muster token | cmp - token",
        &["3"],
    );
    let _head = server(&site, "head");
    site.expect("record 3 State; grep -c 'standing by' head.log", &["COMPLETED", "1"]);
    site.expect_long_job_whole();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_leader_that_wakes_up_deposed_does_nothing_of_its_own() {
    let (_database, site, [head, _spare], _agents) = cluster();
    head.signal(Signal::SIGSTOP);
    let mut stuck = site.shell("submit -W --wrap 'echo old >>runs' >stuck").spawn().unwrap();
    site.expect("on a submit -W --wrap 'echo new >>runs'", &["3"]);
    head.signal(Signal::SIGCONT);
    assert!(stuck.wait().unwrap().success());
    site.expect(
        "cat stuck runs; grep -c -e 'lost the lead' -e 'standing by' head.log",
        &["4", "new", "old", "2"],
    );
    site.expect_long_job_whole();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_outlive_the_database() {
    let (database, site, _servers, _agents) = cluster();
    database.crash().unwrap();
    let mut waiting = site.shell("on a submit -W --wrap true >id").spawn().unwrap();
    site.run("touch go; eventually grep -q 'lost the lead' head.log");
    database.start().unwrap();
    assert!(waiting.wait().unwrap().success());
    site.expect("cat id", &["3"]);
    site.expect_long_job_whole();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_running_cluster_moves_to_postgres_and_its_backup_moves_back() {
    const PLACE: &str = "--config head.toml --state-dir head";
    let database = ScratchPostgres::new().unwrap();
    let (site, head, _agents) = daemons::cluster("");
    site.start_long_job();
    drop(head);
    site.expect_complaint(&format!("muster migrate {PLACE}"), "names no database");
    site.run(&format!(
        "cp head.toml plain.toml; echo \"{}\" >>head.toml",
        store(&database)
    ));
    site.expect_complaint(&format!("muster server {PLACE}"), "muster migrate");
    site.run(&format!("muster migrate {PLACE}"));
    let head = server(&site, "head");
    site.run("eventually srun -N2 true; muster backup copy");
    drop(head);
    site.expect_complaint("muster server --config plain.toml --state-dir head", "is an old copy");
    site.expect_complaint(&format!("muster restore copy {PLACE}"), "already holds");
    site.run(&format!("mv plain.toml head.toml; muster restore copy {PLACE}"));
    let _head = server(&site, "head");
    site.expect_long_job_whole();
}
