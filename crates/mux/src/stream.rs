//! A two-way byte stream, and how to join two of them.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_PUMPED_BYTES: usize = 64 << 10;

pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// Carries bytes both ways until one side has no more to say.
pub async fn splice(a: impl AsyncRead + AsyncWrite, b: impl AsyncRead + AsyncWrite) {
    let (from_a, to_a) = tokio::io::split(a);
    let (from_b, to_b) = tokio::io::split(b);
    tokio::select! {
        () = pump(from_a, to_b) => {}
        () = pump(from_b, to_a) => {}
    }
}

async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    // Most streams carry one short message, and there can be thousands.
    let mut buffer = vec![0; 4 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        if to.write_all(&buffer[..count]).await.is_err() {
            // That side has closed, but what it said last may still be on its way in the other direction.
            return std::future::pending().await;
        }
        buffer.resize(buffer.len().max(2 * count).min(MAX_PUMPED_BYTES), 0);
    }
}
