//! Input past a limit, and bytes that no command would send.

use std::io::{Read, Write};

use muster_host::sockets;
use muster_model::Refusal;
use muster_proto::client::{Endpoint, Opening};
use muster_proto::request::Message;
use muster_proto::{PROTOCOL, frame};

use crate::site::Site;

#[test]
fn input_past_a_limit_is_refused_in_little_memory() {
    let site = Site::configured("max_jobs_per_user = 2");
    site.run("echo '#!/bin/sh' >huge; truncate -s 1G huge; sbatch -H --wrap true; sbatch -H -a 1-1000 --wrap true");
    for (command, words) in [
        ("sbatch huge", "limit of 4 MB"),
        ("sbatch <huge", "limit of 4 MB"),
        ("sbatch --export-file huge --wrap true", "limit of 16 MB"),
        ("srun -w ./huge true", "limit of 16 MB"),
        ("srun --multi-prog huge", "limit of 16 MB"),
        ("sbatch -w 'node[1-9999999999]' --wrap true", "hosts"),
        ("scontrol show hostnames 'a[1-99999]b[1-99999]'", "hosts"),
        ("sbatch -a 0-4000000000 --wrap true", "Invalid job array specification"),
        ("squeue -n $(seq -s, 3000)", "split the list"),
        ("sbatch --wrap true", "max_jobs_per_user"),
    ] {
        site.expect_complaint(&format!("ulimit -d 200000; {command}"), words);
    }
}

fn connect(site: &Site) -> std::os::unix::net::UnixStream {
    let mut socket = sockets::connect(site.socket.as_ref().unwrap()).unwrap();
    frame::write(
        &mut socket,
        &Opening {
            protocol: PROTOCOL,
            target: Endpoint::Server,
        },
    )
    .unwrap();
    socket
}

#[test]
fn a_message_that_is_too_long_too_deep_or_nonsense_gets_an_answer() {
    let site = Site::new();
    let framed = |body: Vec<u8>| [(body.len() as u32).to_be_bytes().to_vec(), body].concat();
    let many_jobs = [
        b"\x81\xa8Allocate\x81\xaacomponents\xdd\0\x80\0\0".to_vec(),
        vec![0x80; 1 << 23],
    ]
    .concat();
    for bytes in [
        vec![0x7f; 4],
        framed(vec![0x91; 100_000]),
        framed(b"hello".into()),
        framed(many_jobs),
    ] {
        let mut socket = connect(&site);
        socket.write_all(&bytes).unwrap();
        let answer: Result<(), Refusal> = frame::read(&mut socket).unwrap();
        assert!(
            matches!(&answer, Err(Refusal::Invalid(why)) if why.contains("cannot read the request")),
            "{answer:?}"
        );
    }
    site.run("srun true");
}

#[test]
fn connections_are_refused_past_the_limit_and_accepted_again_below_it() {
    let site = Site::without_cluster();
    site.run("ulimit -n 400; muster up; sbatch -H --wrap true");
    let wait = |_| {
        let mut socket = sockets::connect(site.socket.as_ref().unwrap()).unwrap();
        let _ = frame::write(
            &mut socket,
            &Opening {
                protocol: PROTOCOL,
                target: Endpoint::Server,
            },
        );
        let _ = frame::write(
            &mut socket,
            &Message::AwaitEnd(muster_proto::request::AwaitEnd(muster_model::JobId(1))),
        );
        socket
    };
    let mut waiting: Vec<_> = (0..101).map(wait).collect();
    let mut answer = Vec::new();
    let _ = waiting[100].read_to_end(&mut answer);
    assert!(String::from_utf8_lossy(&answer).contains("you have 100 connections"));
    waiting.clear();
    site.run("eventually scancel 1");
}
