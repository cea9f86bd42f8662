//! What a command needs to use a cluster: the connection, allocations, and the launch and I/O of steps.
//!
//! It cannot import the daemons, so no command can depend on running beside one.
//!
//! This crate is internal to Muster and has no stable interface.

pub mod allocation;
pub mod caller;
mod connection;
pub mod console;
pub mod personal;
mod refused;
mod runtime;
pub mod script;
pub mod step;

pub use connection::{Client, Connection, GLANCE, LONG_LOOK, UNREACHABLE};
pub use refused::Refused;
pub use runtime::block_on;
