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
pub mod listing;
mod mux;
pub mod names;
mod network;
pub mod relay;
mod servers;
pub mod tasks;
mod tls;
mod weight;

pub use authority::{Authority, Credentials, JoinSecret, KeyRequest, Token, fingerprint, random};
pub use gateway::{Gateway, make_room_for_bursts, splice};
pub use network::{InProcessNetwork, Incoming, Network, Peer, Stream};
pub use servers::{Servers, with_port};

/// Raised when a change cannot be made by adding fields. A server speaks every earlier one too.
pub const PROTOCOL: u32 = 3;
/// That of a command's [`Opening`](client::Opening). It is raised more seldom, since jobs run the new program's
/// commands from the moment of an upgrade, while their host's daemon may still be the old one.
pub const OPENING_PROTOCOL: u32 = 2;
/// What the buffers along a stream may hold. A write that fills one wakes its reader, which costs more than the bytes.
const BURST_BYTES: usize = 512 << 10;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
