//! Commands whose first answer is lost.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::net::UnixListener;

use muster_host::sockets;
use muster_proto::client::Opening;
use muster_proto::frame;
use muster_proto::request::Message;

use crate::site::Site;

/// Serves `lossy.sock`, which passes every request on, and drops the first answer to each that changes anything.
pub(crate) fn lose_first_answers(site: &Site) {
    let listener = UnixListener::bind(site.path("lossy.sock")).unwrap();
    let socket = site.socket.clone().unwrap();
    let log = site.path("lost");
    std::thread::spawn(move || {
        let mut seen = HashSet::new();
        for mut client in listener.incoming().flatten() {
            let opening: Opening = frame::read(&mut client).unwrap();
            let request: Message = frame::read(&mut client).unwrap();
            let mut server = sockets::connect(&socket).unwrap();
            frame::write(&mut server, &opening).unwrap();
            frame::write(&mut server, &request).unwrap();
            if matches!(request, Message::Once(..) | Message::Act(..) | Message::Submit(..))
                && seen.insert(format!("{request:?}"))
            {
                server.read_exact(&mut [0]).unwrap();
                std::fs::write(&log, seen.len().to_string()).unwrap();
            } else {
                std::thread::spawn(move || io::copy(&mut server, &mut client));
            }
        }
    });
}

#[test]
fn a_longer_limit_a_signal_and_a_requeue_each_apply_once() {
    let site = Site::new();
    lose_first_answers(&site);
    site.expect(
        r#"sbatch -Q -t 10 --wrap "trap 'echo got >>signals' USR1; trap 'touch marked' USR2; echo ran >>runs; $until_go"
        eventually test -s runs
        on lossy scontrol update JobId=1 TimeLimit=+30; squeue -h -o %l
        on lossy scancel -b -s USR1 1; scancel -b -s USR2 1; eventually test -e marked; cat signals
        on lossy scontrol requeue 1; eventually prints 2 grep -c ran runs; touch go; finish 1
        sacct -nXPD -o State; cat lost"#,
        &["40:00", "got", "REQUEUED", "COMPLETED", "3"],
    );
}
