//! A server and agents as separate processes, over TLS on loopback.

use std::process::Child;

use crate::site::Site;

struct Daemon(Child);

impl Daemon {
    fn start(site: &Site, name: &str, command: &str) -> Self {
        let script = format!("MUSTER_SOCKET=$PWD/{name}.sock exec muster {command} --state-dir {name} 2>>{name}.log");
        Self(site.shell(&script).spawn().unwrap())
    }

    fn server(site: &Site) -> Self {
        let server = Self::start(site, "head", "server --config muster.toml");
        site.run("eventually sinfo");
        server
    }

    fn agent(site: &Site, name: &str) -> Self {
        Self::start(site, name, &format!("agent --join 127.0.0.1:$(<port) --port 0 --name {name} --token-file token"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn cluster() -> (Site, Daemon, [Daemon; 2]) {
    let mut site = Site::without_cluster();
    site.socket = Some(site.path("head.sock"));
    site.write("muster.toml", "port = 0");
    let server = Daemon::server(&site);
    site.run("grep -o 'port [0-9]*' head.log | cut -c6- >port; echo port = $(<port) >muster.toml; muster token >token");
    let agents = ["a", "b"].map(|name| Daemon::agent(&site, name));
    site.run("eventually prints 2 sinfo -h -t idle -o %D");
    (site, server, agents)
}

#[test]
fn jobs_outlive_the_server_and_every_agent() {
    let (site, server, agents) = cluster();
    site.run(
        r#"export MUSTER_SOCKET=$PWD/a.sock
        sbatch -N2 -o out --wrap "srun sh -c 'echo before; $until_go; echo after'; exit 6"; sbatch -H --wrap true
        eventually prints 2 grep -c before out"#,
    );
    drop((server, agents));
    site.run("touch go");
    let _agents = ["a", "b"].map(|name| Daemon::agent(&site, name));
    let _server = Daemon::server(&site);
    site.expect(
        "finish 1; xargs <out; sacct -nP -o JobID,State,ExitCode | xargs",
        &["before before after after", "1|FAILED|6:0 1.batch|FAILED|6:0 1.0|COMPLETED|0:0 2|PENDING|0:0"],
    );
}

#[test]
fn a_wrong_token_a_second_server_and_a_nodes_administrator_are_refused() {
    let (site, _server, _agents) = cluster();
    let join = "muster agent --join 127.0.0.1:$(<port) --port 0 --name c --state-dir c --token-file";
    site.run("sed -E 's/^(muster1-).{8}/\\1AAAAAAAA/' token >wrong; echo hello >junk");
    for (command, expected) in [
        (format!("{join} wrong"), "the token is wrong"),
        (format!("{join} junk"), "does not hold the output of `muster token`"),
        ("muster server --state-dir head".into(), "another server is using"),
        ("MUSTER_SOCKET=a.sock muster token".into(), "Access/permission denied"),
        ("MUSTER_SOCKET=a.sock scontrol update NodeName=b State=DRAIN Reason=x".into(), "Access/permission denied"),
    ] {
        let complaint = site.complaint(&command);
        assert!(complaint.contains(expected), "{command}: {complaint}");
    }
    site.expect("sinfo -h -o '%N %t'", &["a,b idle"]);
}
