//! Messages on a byte stream: a four-byte length, and then MessagePack with named fields.
//!
//! A frame of no bytes says that the client at the far end has gone. Only that client's own host sends it, so it
//! tells a client that died from a daemon in between that did.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::weight;

pub const HANG_UP: [u8; 4] = [0; 4];
pub const MAX_FRAME_BYTES: usize = 64 << 20;
/// For a peer that has not yet shown who it is.
pub const MAX_GREETING_BYTES: usize = 4 << 10;

pub fn is_hang_up(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionAborted
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    rmp_serde::encode::write_named(&mut frame, message).map_err(io::Error::other)?;
    let header = u32::try_from(frame.len() - 4).unwrap_or(u32::MAX).to_be_bytes();
    body_length(header, MAX_FRAME_BYTES)?;
    frame[..4].copy_from_slice(&header);
    Ok(frame)
}

fn body_length(header: [u8; 4], limit: usize) -> io::Result<usize> {
    match u32::from_be_bytes(header) as usize {
        0 => Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the client has gone")),
        length if length > limit => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("a message of {length} bytes is over the limit of {limit}"),
        )),
        length => Ok(length),
    }
}

fn decode<T: DeserializeOwned>(body: &[u8], length: usize) -> io::Result<T> {
    if body.len() < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    rmp_serde::from_slice(body).map_err(unreadable)
}

fn unreadable(error: rmp_serde::decode::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// Memory is taken as bytes arrive, and not on the word of the header.
fn room_for(length: usize) -> Vec<u8> {
    Vec::with_capacity(length.min(128 << 10))
}

pub fn read<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let length = body_length(header, MAX_FRAME_BYTES)?;
    let mut body = room_for(length);
    from.take(length as u64).read_to_end(&mut body)?;
    decode(&body, length)
}

pub fn write(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?)
}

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
    weight::check(&body).map_err(unreadable)?;
    decode(&body, length)
}

async fn receive_bytes(from: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Vec<u8>> {
    let mut body = room_for(length);
    from.take(length as u64).read_to_end(&mut body).await.map(|_| body)
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).await?;
    to.flush().await
}

/// Takes the first whole message off the front of a buffer, for readers that must not block.
pub fn take<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((message, bytes)) = first(buffer)? else { return Ok(None) };
    buffer.drain(..bytes);
    Ok(Some(message))
}

/// Leaves it there, and says how long it is.
pub fn first<T: DeserializeOwned>(buffer: &[u8]) -> io::Result<Option<(T, usize)>> {
    let Some((header, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let length = body_length(*header, MAX_FRAME_BYTES)?;
    let Some(body) = rest.get(..length) else { return Ok(None) };
    Ok(Some((decode(body, length)?, 4 + length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_yields_only_whole_messages() {
        let whole = [encode(&"one").unwrap(), encode(&"two").unwrap()].concat();
        let (mut buffer, mut seen) = (Vec::new(), Vec::new());
        for byte in whole {
            buffer.push(byte);
            seen.extend(take::<String>(&mut buffer).unwrap());
        }
        assert_eq!(seen, ["one", "two"]);
    }

    #[test]
    fn a_hang_up_differs_from_a_broken_connection() {
        assert!(is_hang_up(&read::<String>(&mut &HANG_UP[..]).unwrap_err()));
        assert!(!is_hang_up(&read::<String>(&mut &[][..]).unwrap_err()));
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        assert_eq!(read::<String>(&mut &[0xff; 4][..]).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
