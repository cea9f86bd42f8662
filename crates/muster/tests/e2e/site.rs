//! A home directory of its own for each test, and a cluster in it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;
use tempfile::TempDir;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

pub(crate) struct Site {
    home: TempDir,
    /// Named to the commands, so that they never reach a real cluster on the machine that runs the tests.
    pub socket: Option<PathBuf>,
}

impl Site {
    pub(crate) fn without_cluster() -> Self {
        let home = tempfile::tempdir().unwrap();
        let site = Self {
            socket: Some(home.path().join(".local/state/muster/socket")),
            home,
        };
        assert!(
            Command::new(MUSTER)
                .arg("links")
                .arg(site.path("bin"))
                .status()
                .unwrap()
                .success()
        );
        std::os::unix::fs::symlink(MUSTER, site.path("bin/muster")).unwrap();
        // For a job's script to call. Its parent is only a stand-in.
        site.write_program(
            "bin/supervisor",
            "p=$PPID; until [ $(cat /proc/$p/comm) = muster-step ]; do p=$(ps -o ppid= -p $p | xargs); done; echo $p",
        );
        site
    }

    /// A personal cluster of two virtual nodes, with four CPUs each.
    pub(crate) fn new() -> Self {
        Self::configured("")
    }

    /// `$HOME` in the configuration stands for the test's directory.
    pub(crate) fn configured(config: &str) -> Self {
        let site = Self::without_cluster();
        let config = config.replace("$HOME", site.home.path().to_str().unwrap());
        site.write(".config/muster/muster.toml", format!("kill_wait_seconds = 1\n{config}"));
        site.run("muster up --nodes 2 --cpus 4");
        site
    }

    /// A personal cluster whose one node is this machine.
    pub(crate) fn real() -> Self {
        Self::with_nodes("")
    }

    /// With the nodes that the configuration lists.
    pub(crate) fn with_nodes(config: &str) -> Self {
        let site = Self::without_cluster();
        site.write(".config/muster/muster.toml", config);
        site.run("muster up");
        site
    }

    /// Of a job's first step.
    pub(crate) fn usage_on_first_node(&self, job: &str) -> serde_json::Value {
        let mut record: serde_json::Value = serde_json::from_str(&self.run(&format!("sacct --json -j {job}"))).unwrap();
        record["jobs"][0]["steps"][0]["usage_by_node"][0].take()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// A script for sh. Another process writes it, since a file that a forked test had open could not be run.
    pub(crate) fn write_program(&self, name: &str, commands: &str) {
        let mut writer = Command::new("sh");
        writer
            .args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#])
            .arg(self.path(name))
            .arg(commands);
        assert!(writer.status().unwrap().success());
    }

    pub(crate) fn shell(&self, script: &str) -> Command {
        self.prepare(Command::new("bash"), script)
    }

    /// A script that hangs fails its test, and does not hold up the others for ever.
    fn output(&self, script: &str) -> Output {
        let mut limited = Command::new("timeout");
        limited.args(["--signal=KILL", "150", "bash"]);
        // Files, since what a failed script leaves in the background would hold a pipe open.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let append_to = |file: &tempfile::NamedTempFile| fs::File::options().append(true).open(file).unwrap();
        let status = self
            .prepare(limited, script)
            .stdout(append_to(&stdout))
            .stderr(append_to(&stderr))
            .status()
            .unwrap();
        Output {
            status,
            stdout: fs::read(stdout).unwrap(),
            stderr: fs::read(stderr).unwrap(),
        }
    }

    fn prepare(&self, mut shell: Command, script: &str) -> Command {
        shell.arg("-c").arg(format!("{}\n{script}", include_str!("helpers.sh")));
        shell
            .env_clear()
            .env("HOME", self.home.path())
            .envs(self.socket.as_ref().map(|socket| ("MUSTER_SOCKET", socket)));
        shell.env(
            "PATH",
            format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()),
        );
        shell.current_dir(self.home.path()).stdin(Stdio::null());
        shell
    }

    /// What the script prints. Every command must succeed, and so must every wait.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        let output = self.output(script);
        let text = String::from_utf8_lossy(&output.stdout);
        let errors = String::from_utf8_lossy(&output.stderr);
        eprint!("{errors}");
        assert!(
            output.status.success() && !text.contains("never true:"),
            "{}: {text}",
            output.status
        );
        text.into_owned()
    }

    #[track_caller]
    pub(crate) fn expect(&self, script: &str, lines: &[&str]) {
        assert_eq!(self.run(script).lines().collect::<Vec<_>>(), lines);
    }

    /// What the script says on stderr. It must fail, and print nothing else.
    #[track_caller]
    pub(crate) fn complaint(&self, script: &str) -> String {
        let output = self.output(script);
        assert!(
            !output.status.success() && output.stdout.is_empty(),
            "{script}: {output:?}"
        );
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    /// Kills the personal cluster's process, which is whatever serves this test's socket.
    pub(crate) fn crash(&self) {
        let socket = muster_host::sockets::connect(self.socket.as_ref().unwrap()).unwrap();
        kill(
            Pid::from_raw(getsockopt(&socket, PeerCredentials).unwrap().pid()),
            Signal::SIGKILL,
        )
        .unwrap();
        fs::File::open(self.path(".local/state/muster/server.lock"))
            .unwrap()
            .lock_shared()
            .unwrap();
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.shell("touch go; muster down --yes").output();
    }
}
