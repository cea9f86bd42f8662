//! Sends and receives [frames](muster_proto::frame) on asynchronous streams.

use std::io;
use std::time::Duration;

use muster_proto::frame::{MAX_FRAME_BYTES, body_length, decode, decode_untrusted, encode, room_for};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    receive_up_to(from, MAX_FRAME_BYTES).await
}

pub async fn receive_up_to<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<T> {
    let length = receive_length(from, limit).await?;
    decode(&receive_bytes(from, length).await?, length)
}

pub async fn receive_length(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<usize> {
    let mut header = [0; 4];
    from.read_exact(&mut header).await?;
    body_length(header, limit)
}

/// A frame as it came, to be passed on or [`read`].
pub async fn receive_whole(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = receive_length(from, MAX_FRAME_BYTES).await?;
    Ok([&(length as u32).to_be_bytes()[..], &receive_bytes(from, length).await?].concat())
}

/// The body of a message that any user may have written.
pub async fn receive_untrusted<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
    length: usize,
) -> io::Result<T> {
    let body = receive_bytes(from, length).await?;
    decode_untrusted(&body, length)
}

async fn receive_bytes(from: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Vec<u8>> {
    let mut body = room_for(length);
    from.take(length as u64).read_to_end(&mut body).await.map(|_| body)
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).await?;
    to.flush().await
}

/// Gives up on a peer after `patience`, if there is one.
pub async fn within<T>(patience: Option<Duration>, heard: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let Some(patience) = patience else { return heard.await };
    let silent = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("it was silent for {} s", patience.as_secs()),
        )
    };
    tokio::time::timeout(patience, heard).await.map_err(silent)?
}
