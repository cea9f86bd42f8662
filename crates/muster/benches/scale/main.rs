//! The real server and commands at the size of a large centre, and first at a tenth of it.
//!
//! usage: cargo bench --bench scale [restart] [history] [polling] [standby] [agents] [rejoin]

mod agents;
mod polling;
mod record;
mod stand_in;
mod standby;
#[path = "../../../core/benches/queue/workload.rs"]
mod workload;

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use workload::Size;

/// The first argument of a process of stand-in agents.
const STAND_INS: &str = "stand-ins";

/// A server's directory, and the server once it has been started.
struct Head {
    dir: TempDir,
    port: u16,
    server: Option<Child>,
}

impl Head {
    fn new(config: &str) -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        fs::write(dir.path().join("muster.toml"), format!("port = {port}\n{config}")).unwrap();
        Self {
            dir,
            port,
            server: None,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn addresses(&self) -> Vec<String> {
        vec![format!("127.0.0.1:{}", self.port)]
    }

    fn file(&self) -> muster_model::StoreLocation {
        muster_model::StoreLocation::File(self.path("muster.db"))
    }

    fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = server.kill().and_then(|()| server.wait());
            let _ = fs::remove_file(self.path("socket"));
        }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        command
            .args(line.split(' '))
            .current_dir(&self.dir)
            .env("MUSTER_SOCKET", self.path("socket"))
            .env("TZ", "UTC");
        command.stdin(Stdio::null());
        command
    }

    /// Returns when it serves commands.
    fn start(&mut self) {
        let server = self
            .command("server --config muster.toml --state-dir . --address 127.0.0.1")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        self.server = Some(server);
        while !self.path("socket").exists() {
            assert_eq!(
                self.server.as_mut().unwrap().try_wait().unwrap(),
                None,
                "the server has failed"
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn run(&self, line: &str) -> String {
        let output = self.command(line).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "{line} has failed");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs each of the command lines, and prints the median and the longest of their times.
    fn time(&self, what: &str, lines: impl IntoIterator<Item = String>) {
        let mut times = Vec::new();
        let mut printed = 0;
        for line in lines {
            let began = Instant::now();
            printed += self.run(&line).lines().count();
            times.push(began.elapsed());
        }
        times.sort();
        let median = times[times.len() / 2];
        let longest = times[times.len() - 1];
        print(
            what,
            median,
            &format!(
                "longest of {} {longest:.1?}, {} lines each",
                times.len(),
                printed / times.len()
            ),
        );
    }
}

impl Drop for Head {
    fn drop(&mut self) {
        self.kill();
    }
}

fn print(what: &str, time: Duration, remark: &str) {
    println!("  {what:<44} {time:>10.1?}  {remark}");
}

fn main() {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    if named.first().is_some_and(|word| word == STAND_INS) {
        return stand_in::main(&named[1..]);
    }
    let benchmarks = [
        ("restart", record::restart as fn(Size)),
        ("history", record::history),
        ("polling", polling::run),
        ("standby", standby::run),
        ("agents", agents::run),
        ("rejoin", agents::rejoin),
    ];
    for (_, run) in benchmarks
        .iter()
        .filter(|(name, _)| named.is_empty() || named.iter().any(|wanted| wanted == name))
    {
        [Size(1), Size(10)].into_iter().for_each(run);
    }
}
