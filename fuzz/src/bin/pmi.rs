//! What two tasks write to their supervisor, and what `srun` says that the other nodes have put.
#![no_main]

use muster_mpi::{Pmi, World};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut pmi = Pmi::new(World {
        name: "w".into(),
        nodes: vec![("a".into(), vec![0, 2]), ("b".into(), vec![1])],
        own: 0,
    });
    let mut unread = [Vec::new(), Vec::new()];
    for (turn, piece) in bytes.split(|&byte| byte == b'|').enumerate() {
        match turn % 3 {
            2 => pmi.fence_done(piece),
            task => {
                unread[task].extend(piece);
                let _ = (
                    pmi.serve(task, &mut unread[task]),
                    pmi.take_replies(task),
                    pmi.take_messages(),
                );
            }
        }
    }
});
