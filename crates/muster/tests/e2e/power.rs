//! Nodes that are switched off, and machines that take their place.

use crate::daemons::Daemon;
use crate::site::Site;

#[test]
fn a_new_machine_takes_a_cloud_nodes_name_only_while_that_is_off_and_only_once() {
    let site = Site::with_head("");
    let home = site.path("").display().to_string();
    site.write_program(
        "resume",
        &format!("cd {home}; muster token --host $1 >new; mv new token"),
    );
    site.write_program("suspend", &format!("echo $1 >{home}/suspended"));
    site.run(
        r#"cat >>head.toml <<END
node = [{ names = 'a', cloud = true, cpus = 1, memory_mb = 100 }]
power = { suspend_program = '$PWD/suspend', resume_program = '$PWD/resume', suspend_timeout_seconds = 1 }
END"#,
    );
    let _server = Daemon::server(&site, "head");
    let join = "muster agent --join $(<address) --port 0 --name a --token-file token --state-dir other";
    for job in 1..=2 {
        site.expect(
            &format!(
                "eventually prints idle~ sinfo -h -o %T; sbatch -Q --wrap true; eventually test -e token
                squeue -h -o %T; muster why {job} | grep -c 'a to be powered up'"
            ),
            &["CONFIGURING", "1"],
        );
        let agent = Daemon::agent(&site, "a");
        site.expect(&format!("finish {job}; record {job} State"), &["COMPLETED"]);
        site.expect_complaint(&format!("MUSTER_SOCKET=$PWD/other.sock {join}"), "token");
        site.expect(
            "scontrol update NodeName=a State=POWER_DOWN; eventually test -s suspended; cat suspended",
            &["a"],
        );
        drop(agent);
        site.run("rm -r a token suspended");
    }
}
