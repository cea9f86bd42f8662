//! Servers and agents as separate processes, over TLS on loopback. Each has its name for its directory, socket and log.

use std::fs::File;
use std::net::TcpListener;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::site::Site;

pub(crate) struct Daemon(Child);

impl Daemon {
    /// `command` starts with the program, or with what is to run it.
    pub(crate) fn start(site: &Site, name: &str, command: &str) -> Self {
        let script = format!("MUSTER_SOCKET=$PWD/{name}.sock exec {command} --state-dir {name} 2>>{name}.log");
        Self(site.shell(&script).spawn().unwrap())
    }

    pub(crate) fn server(site: &Site, name: &str) -> Self {
        Self::server_by(site, name, "muster")
    }

    /// Returns when commands work through it.
    pub(crate) fn server_by(site: &Site, name: &str, program: &str) -> Self {
        let server = Self::start(site, name, &format!("{program} server --config {name}.toml"));
        site.run(&format!("eventually on {name} sinfo"));
        server
    }

    pub(crate) fn agent(site: &Site, name: &str) -> Self {
        Self::agent_by(site, name, "muster")
    }

    pub(crate) fn agent_by(site: &Site, name: &str, program: &str) -> Self {
        Self::start(
            site,
            name,
            &format!("{program} agent --join $(<address) --port 0 --name {name} --token-file token"),
        )
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub(crate) fn has_failed(mut self) -> bool {
        !self.0.wait().unwrap().success()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// One that the kernel gives to no connection, and that no other test takes while its server is away.
pub(crate) fn own_port() -> u16 {
    let claim = |port: &u16| {
        let lock = File::create(std::env::temp_dir().join(format!("muster-test-port-{port}")));
        let lock = lock.ok().filter(|lock| {
            lock.try_lock().is_ok()
                && TcpListener::bind(("::", *port))
                    .or(TcpListener::bind(("0.0.0.0", *port)))
                    .is_ok()
        });
        lock.map(std::mem::forget).is_some()
    };
    (21_000..30_000).find(claim).unwrap()
}

impl Site {
    /// Whose commands go to the server `head`, which has this configuration and is the one that agents are told of.
    pub(crate) fn with_head(config: &str) -> Self {
        let mut site = Self::without_cluster();
        site.socket = Some(site.path("head.sock"));
        site.write("address", site.configure("head", config));
        site
    }

    /// Returns the server's address.
    pub(crate) fn configure(&self, server: &str, config: &str) -> String {
        let port = own_port();
        self.write(
            &format!("{server}.toml"),
            format!("port = {port}\nkill_wait_seconds = 1\n{config}"),
        );
        format!("127.0.0.1:{port}")
    }

    /// Returns when `a` and `b` are nodes.
    pub(crate) fn join_nodes(&self, program: &str) -> [Daemon; 2] {
        self.run("muster token >token");
        let agents = ["a", "b"].map(|name| Daemon::agent_by(self, name, program));
        self.run("eventually prints 2 sinfo -h -t idle -o %D");
        agents
    }

    /// Job 1, whose step on both nodes lasts until the file `go` is there; and job 2, which is held.
    pub(crate) fn start_long_job(&self) {
        self.run(
            r#"export MUSTER_SOCKET=$PWD/a.sock
            sbatch -N2 -o out --wrap "srun sh -c 'echo before; $until_go; echo after'; exit 6"; sbatch -H --wrap true
            eventually prints 2 grep -c before out"#,
        );
    }

    #[track_caller]
    pub(crate) fn expect_long_job_whole(&self) {
        self.expect(
            "export MUSTER_SOCKET=$PWD/a.sock; touch go; finish 1; xargs <out; sacct -nP -j 1,2 -o JobID,State,ExitCode | xargs",
            &["before before after after", "1|FAILED|6:0 1.batch|FAILED|6:0 1.0|COMPLETED|0:0 2|PENDING|0:0"],
        );
    }

    #[track_caller]
    pub(crate) fn expect_complaint(&self, script: &str, words: &str) {
        let complaint = self.complaint(script);
        assert!(complaint.contains(words), "{script}: {complaint}");
    }
}

pub(crate) fn cluster(config: &str) -> (Site, Daemon, [Daemon; 2]) {
    let site = Site::with_head(config);
    let server = Daemon::server(&site, "head");
    let agents = site.join_nodes("muster");
    (site, server, agents)
}
