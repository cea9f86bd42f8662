//! A cluster of several hosts: restarts, upgrades, and who may join.

use std::fs::File;
use std::io::Read;

use nix::sys::signal::Signal;

use crate::daemons::{Daemon, cluster};
use crate::site::Site;

const JOIN: &str = "muster agent --join $(<address) --port 0 --state-dir new";

#[test]
fn jobs_outlive_the_server_and_every_agent() {
    let (site, server, agents) = cluster("");
    site.start_long_job();
    drop((server, agents));
    site.run("touch go");
    let _agents = ["a", "b"].map(|name| Daemon::agent(&site, name));
    let _server = Daemon::server(&site, "head");
    site.expect_long_job_whole();
}

#[test]
fn commands_wait_for_a_server_that_is_away() {
    let (site, server, _agents) = cluster("");
    site.start_long_job();
    drop(server);
    let waiting =
        "touch asked; on a squeue -h -j 1 -o %T >seen & on b submit --wrap true >id & sinfo -h -o %D >nodes; wait";
    let mut commands = site.shell(waiting).spawn().unwrap();
    site.run("eventually test -e nodes");
    let _server = Daemon::server(&site, "head");
    commands.wait().unwrap();
    site.expect("cat seen id nodes; touch go; finish 1,3", &["RUNNING", "3", "2"]);
}

#[test]
#[ignore = "needs an earlier build, named in MUSTER_EARLIER"]
fn a_cluster_is_upgraded_host_by_host_under_a_running_job() {
    let site = Site::with_head("");
    let earlier = std::env::var("MUSTER_EARLIER").unwrap();
    site.run(&format!(
        "cp -P bin/muster new; cp {earlier} old; rm bin/*; ./old links bin; ln -s ../old bin/muster"
    ));
    let server = Daemon::server(&site, "head");
    let agents = site.join_nodes("muster");
    site.start_long_job();
    drop(server);
    let _server = Daemon::server_by(&site, "head", "./new");
    site.expect(
        "eventually on a srun -N2 true; on b sacct -nXP -j 1 -o State",
        &["RUNNING"],
    );
    // The token from before still works, and so does an agent that is left behind.
    let _late = Daemon::agent(&site, "c");
    site.run("eventually srun -w c true");
    drop(agents);
    let _agents = ["a", "b"].map(|name| Daemon::agent_by(&site, name, "./new"));
    site.run("eventually on a ./new srun -N3 true");
    site.expect_long_job_whole();
}

#[test]
#[ignore = "needs an earlier build, named in MUSTER_EARLIER"]
fn a_new_setting_keeps_jobs_off_old_agents_until_they_are_upgraded_and_old_commands_still_work() {
    let site = Site::with_head("");
    let earlier = std::env::var("MUSTER_EARLIER").unwrap();
    site.run(&format!(
        "cp -P bin/muster new; cp {earlier} old; rm bin/*; ./old links bin; ln -s ../old bin/muster"
    ));
    let _server = Daemon::server_by(&site, "head", "./new");
    let agents = site.join_nodes("muster");
    site.run("sed -i '1i prolog_epilog_timeout_seconds = 5' head.toml; scontrol reconfigure");
    site.run("scontrol show config; sinfo; sbatch --wrap true; squeue");
    let explanation = site.run("./new why 1");
    assert!(
        explanation.contains("The agent on a is of an earlier release"),
        "{explanation}"
    );
    drop(agents);
    let _agents = ["a", "b"].map(|name| Daemon::agent_by(&site, name, "./new"));
    site.expect("finish 1; record 1 State", &["COMPLETED"]);
}

#[test]
fn a_node_that_falls_silent_is_given_up_and_ends_the_old_copy_when_it_returns() {
    let (site, _server, [a, _b]) = cluster("node_timeout_seconds = 1");
    site.run(
        r#"scontrol update NodeName=b State=DRAIN Reason=later
        sbatch --wrap "echo \$\$ >pid.\$SLURMD_NODENAME; $until_go"; eventually test -s pid.a
        scontrol update NodeName=b State=RESUME"#,
    );
    a.signal(Signal::SIGSTOP);
    site.run("eventually prints NODE_FAIL sh -c 'sacct -nXPD -o State | head -1'; eventually test -s pid.b; kill -0 $(<pid.a)");
    a.signal(Signal::SIGCONT);
    site.expect(
        r#"eventually srun -w a true; kill -0 $(<pid.a) 2>/dev/null || echo gone; touch go; finish 1; sacct -nXPD -j 1 -o State,NodeList"#,
        &["gone", "NODE_FAIL|a", "COMPLETED|b"],
    );
}

#[test]
fn a_wrong_token_a_second_server_and_a_nodes_administrator_are_refused() {
    let (site, _server, _agents) = cluster("");
    site.run("sed -E 's/^(muster1-).{8}/\\1AAAAAAAA/' token >wrong; echo hello >junk");
    site.expect_complaint(&format!("{JOIN} --name c --token-file wrong"), "the token is wrong");
    site.expect_complaint(
        &format!("{JOIN} --name c --token-file junk"),
        "does not hold the output of `muster token`",
    );
    site.expect_complaint(&format!("{JOIN} --name c"), "has not joined");
    site.expect_complaint(
        &format!("{JOIN} --name a --token-file token"),
        "another host has the name a",
    );
    site.expect_complaint("muster server --state-dir head", "another server is using");
    for deed in [
        "muster token",
        "muster revoke b",
        "muster backup copy",
        "scontrol update NodeName=b State=DOWN Reason=x",
    ] {
        site.expect_complaint(&format!("on a {deed}"), "Access/permission denied");
    }
    site.expect("sinfo -h -o '%N %t'", &["a,b idle"]);
}

#[test]
fn a_new_token_disturbs_no_host_and_admits_one_that_has_lost_its_state() {
    let (site, _server, [_a, b]) = cluster("");
    site.run("mv token old; muster token --rotate >token; ! cmp -s old token");
    site.expect_complaint(&format!("{JOIN} --name c --token-file old"), "has been replaced");
    drop(b);
    site.run("rm -r b");
    let _b = Daemon::agent(&site, "b");
    site.run("eventually srun -N2 true");
}

#[test]
fn a_revoked_host_ends_its_jobs_and_stays_out_until_it_has_the_new_token() {
    let (site, server, [a, _b]) = cluster("");
    site.run(r#"sbatch -w a --no-requeue --wrap "echo \$\$ >pid; $until_go"; eventually test -s pid; cp -a a/credentials stolen"#);
    site.expect_complaint("muster revoke typo", "no host has joined as");
    site.run("muster revoke a");
    assert!(a.has_failed());
    site.expect(
        "kill -0 $(<pid) 2>/dev/null || echo gone; record 1 State; sinfo -h -n a -o %E",
        &["gone", "NODE_FAIL", "Revoked"],
    );

    drop(server);
    let _server = Daemon::server(&site, "head");
    site.run("cp stolen a/credentials");
    assert!(Daemon::agent(&site, "a").has_failed());
    site.run("muster token >token; cp stolen a/credentials");
    let _a = Daemon::agent(&site, "a");
    site.run("eventually srun -w a true");
}

#[test]
fn a_token_for_one_host_admits_only_that_host_and_only_once() {
    let (site, server, _agents) = cluster("");
    site.run("muster token --host c >token");
    site.expect_complaint(&format!("{JOIN} --name d --token-file token"), "is for another host");
    let c = Daemon::agent(&site, "c");
    site.run("eventually srun -w c true");
    drop((c, server));
    let _server = Daemon::server(&site, "head");
    site.expect_complaint(
        &format!("{JOIN} --name c --token-file token"),
        "has been replaced or used",
    );
    let _c = Daemon::agent(&site, "c");
    site.run("eventually srun -w c true");
}

#[test]
fn the_daemons_are_position_independent() {
    const SHARED_OBJECT: u16 = 3;
    let mut header = [0; 18];
    File::open(env!("CARGO_BIN_EXE_muster"))
        .unwrap()
        .read_exact(&mut header)
        .unwrap();
    assert_eq!(u16::from_ne_bytes([header[16], header[17]]), SHARED_OBJECT);
}
