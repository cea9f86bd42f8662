//! What any of Muster's programs may ask of this machine: its hardware, files, sockets, limits and other programs.
//!
//! This crate is internal to Muster and has no stable interface.

mod backoff;
pub mod config;
pub mod files;
pub mod limits;
pub mod links;
pub mod login;
pub mod machine;
pub mod os;
pub mod program;
mod random;
pub mod site;
pub mod sockets;
mod sys;
pub mod systemd;

pub use backoff::Backoff;
pub use random::{random, secret};
pub use sys::{Disposition, is_ignored, keep_freed_memory, restore_default_action, set_disposition, terminal_size};
