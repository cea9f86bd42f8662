//! Messages on a byte stream: a four-byte length, and then MessagePack with named fields.
//!
//! A frame of no bytes says that the client at the far end has gone. Only that client's own host sends it, so it
//! tells a client that died from a daemon in between that did.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::weight;

pub const HANG_UP: [u8; 4] = [0; 4];
pub const MAX_FRAME_BYTES: usize = 64 << 20;
/// The largest frame from a peer that has not yet shown who it is.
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

pub fn body_length(header: [u8; 4], limit: usize) -> io::Result<usize> {
    match u32::from_be_bytes(header) as usize {
        0 => Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the client has gone")),
        length if length > limit => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("a message of {length} bytes is over the limit of {limit}"),
        )),
        length => Ok(length),
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8], length: usize) -> io::Result<T> {
    if body.len() < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    rmp_serde::from_slice(body).map_err(unreadable)
}

/// As [`decode`], for a message that any user may have written.
pub fn decode_untrusted<T: DeserializeOwned>(body: &[u8], length: usize) -> io::Result<T> {
    weight::check(body).map_err(unreadable)?;
    decode(body, length)
}

fn unreadable(error: rmp_serde::decode::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// Memory is taken as bytes arrive, and not on the word of the header.
pub fn room_for(length: usize) -> Vec<u8> {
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

/// Takes the first whole message off the front of a buffer, for readers that must not block.
pub fn take<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((message, bytes)) = first(buffer)? else {
        return Ok(None);
    };
    buffer.drain(..bytes);
    Ok(Some(message))
}

/// Leaves it there, and says how long it is.
pub fn first<T: DeserializeOwned>(buffer: &[u8]) -> io::Result<Option<(T, usize)>> {
    let Some((header, rest)) = buffer.split_first_chunk() else {
        return Ok(None);
    };
    let length = body_length(*header, MAX_FRAME_BYTES)?;
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    Ok(Some((decode(body, length)?, 4 + length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_yields_only_whole_messages() {
        let whole = [encode(&"one").unwrap(), encode(&"two").unwrap()].concat();
        let mut buffer = Vec::new();
        let mut seen = Vec::new();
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
        assert_eq!(
            read::<String>(&mut &[0xff; 4][..]).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }
}
