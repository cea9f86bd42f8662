//! How Muster's processes talk: messages, framing, the network between hosts, and enrolment.
//!
//! This crate is internal to Muster and has no stable interface. Its messages are another matter: processes of
//! different versions exchange them, so a field may be added with a default but never renamed.

mod authority;
pub mod channel;
pub mod client;
pub mod files;
pub mod frame;
mod gateway;
pub mod hosts;
mod mux;
mod network;
pub mod tasks;
mod tls;

pub use authority::{Authority, Credentials, KeyRequest, Token, random};
pub use gateway::{Gateway, splice};
pub use network::{Exchange, Incoming, Network, Peer, Stream};

/// Raised when a change cannot be made by adding fields.
pub const PROTOCOL: u32 = 1;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
