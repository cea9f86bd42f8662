//! The end of a tunnel that is in the job: it joins the streams on its input and output to the app's socket.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use muster_client::block_on;
use muster_mux::{Stream, accept_streams};
use tokio::net::UnixStream;

pub const COMMAND: &str = "app-relay";

pub fn run(socket: PathBuf) -> Result<()> {
    block_on(async {
        let tunnel = tokio::io::join(tokio::io::stdin(), tokio::io::stdout());
        accept_streams(tunnel, usize::MAX, move |stream| {
            drop(tokio::spawn(join(stream, socket.clone())))
        })
        .await;
        Ok(())
    })
}

async fn join(mut stream: Stream, socket: PathBuf) -> io::Result<()> {
    let mut app = UnixStream::connect(socket).await?;
    // Another user could have made a directory of that name on the node.
    if app.peer_cred()?.uid() == nix::unistd::geteuid().as_raw() {
        tokio::io::copy_bidirectional(&mut stream, &mut app).await?;
    }
    Ok(())
}
