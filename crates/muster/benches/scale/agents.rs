//! A server with thousands of [stand-in](crate::stand_in) agents.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use muster_host::Backoff;
use muster_net::{Servers, framed};
use muster_proto::hosts::{FromAgent, ToAgent};
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::stand_in::{FENCE_BYTES, enrol, join};
use crate::workload::Size;
use crate::{Head, STAND_INS, print};

/// Each takes about eight open files.
const STAND_INS_PER_PROCESS: usize = 1000;

/// These only keep in touch with the server, and have no port of their own.
pub(crate) fn rejoin(size: Size) {
    let count = size.nodes() as usize;
    println!("{count} stand-in agents");
    muster_host::limits::allow_many_files();
    let mut head = Head::new(&size.config());
    head.start();
    let (joined, mut heard) = mpsc::unbounded_channel();
    let keep_in_touch = async |servers: Servers, joined: UnboundedSender<()>| {
        loop {
            let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(600));
            let mut stream = loop {
                match join(&servers, 1).await {
                    Ok(stream) => break stream,
                    Err(_) => tokio::time::sleep(backoff.next_pause()).await,
                }
            };
            let _ = joined.send(());
            while let Ok(order) = framed::receive(&mut stream).await {
                if matches!(order, ToAgent::Heartbeat) {
                    let _ = framed::send(&mut stream, &FromAgent::Heartbeat).await;
                }
            }
        }
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for network in enrol(head.dir.path(), &head.addresses()[0], &head.run("token"), 1..=count).await {
            tokio::spawn(keep_in_touch(Servers::new(network, head.addresses()), joined.clone()));
        }
        for _ in 0..count {
            heard.recv().await;
        }
        head.kill();
        let began = Instant::now();
        head.start();
        for _ in 0..count {
            heard.recv().await;
        }
        let took = began.elapsed();
        assert_eq!(head.run("sinfo -h -o %T/%D").trim(), format!("idle/{count}"));
        print("from a restart until all have joined again", took, "");
    });
}

/// The processes of the stand-ins, which end when this is dropped.
struct StandIns(Vec<Child>);

impl Drop for StandIns {
    fn drop(&mut self) {
        for process in &mut self.0 {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// The TCP connections that a process has.
fn connections(process: u32) -> usize {
    let sockets = Command::new("ss")
        .args(["-Htnp", "state", "established"])
        .output()
        .unwrap();
    let owner = format!("pid={process},");
    sockets
        .stdout
        .lines()
        .map_while(Result::ok)
        .filter(|line| line.contains(&owner))
        .count()
}

/// One `srun` on every node, with an MPI fence and a line of output from each.
pub(crate) fn run(size: Size) {
    let count = size.nodes() as usize;
    println!("{count} stand-in agents");
    muster_host::limits::allow_many_files();
    let mut head = Head::new(&size.config());
    head.start();
    let (reader, writer) = std::io::pipe().unwrap();
    let mut heard = BufReader::new(reader).lines();
    let mut expect = |line: &str, times: usize| {
        for _ in 0..times {
            assert_eq!(heard.next().unwrap().unwrap(), line);
        }
    };

    let began = Instant::now();
    let token = head.run("token");
    let mut stand_ins = StandIns(Vec::new());
    // The nodes are dealt out in turn, since the first ones are the tree's parents, and have most of the work.
    let processes = count / STAND_INS_PER_PROCESS;
    for first in 1..=processes {
        // The server would otherwise get no more of the machine than each of these.
        let mut process = Command::new("nice");
        process.arg(std::env::current_exe().unwrap());
        process.args([STAND_INS, &head.addresses()[0], token.trim()]);
        process.args([first, count, processes].map(|number| number.to_string()));
        process.current_dir(&head.dir).stdout(writer.try_clone().unwrap());
        stand_ins.0.push(process.spawn().unwrap());
        expect("joined", STAND_INS_PER_PROCESS);
    }
    print("all enrol and join", began.elapsed(), "");

    for what in ["the first step", "the next step"] {
        let began = Instant::now();
        let srun = head
            .command(&format!("srun -N{count} true"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        expect("launched", count);
        print(&format!("{what} starts on all"), began.elapsed(), "");
        let output = srun.wait_with_output().unwrap();
        let took = began.elapsed();
        assert!(output.status.success());
        let mut lines = Vec::from_iter(output.stdout.lines().map_while(Result::ok));
        lines.sort_by_key(|line| (line.len(), line.clone()));
        assert!(
            lines
                .into_iter()
                .eq((0..count).map(|rank| format!("{rank} {}", count * FENCE_BYTES)))
        );
        // The server has one from each agent, and is also the daemon of srun's host.
        let to_agents = connections(head.server.as_ref().unwrap().id()) - count;
        let remark = format!("srun's host has {to_agents} connections to agents");
        print("its fence and all its output have come", took, &remark);
    }
}
