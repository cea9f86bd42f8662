//! Many streams on one connection: between two daemons, or between `srun` and its host's daemon.
//!
//! This crate is internal to Muster and has no stable interface.

mod connection;
mod stream;

pub use connection::{MAX_STREAMS, StreamOpener, accept_streams};
pub use stream::{Stream, splice};
