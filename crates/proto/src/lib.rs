//! The messages that Muster's processes exchange, and how they are framed. There is no TLS and no runtime here.
//!
//! This crate is internal to Muster and has no stable interface. Its messages are another matter: processes of
//! different versions exchange them, so a field may be added with a default but never renamed.

pub mod channel;
pub mod client;
pub mod frame;
pub mod health;
pub mod hosts;
pub mod launch;
pub mod listing;
pub mod news;
pub mod relay;
pub mod request;
pub mod tasks;
mod weight;

/// Raised when a change cannot be made by adding fields. A server speaks every earlier one too.
pub const PROTOCOL: u32 = 4;
/// That of a command's [`Opening`](client::Opening). It is raised more seldom, since jobs run the new program's
/// commands from the moment of an upgrade, while their host's daemon may still be the old one.
pub const OPENING_PROTOCOL: u32 = 2;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
