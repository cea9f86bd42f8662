//! What the REST API and the web pages share: taking connections, and passing a request on.
//!
//! This crate is internal to Muster and has no stable interface.

mod forward;
mod listener;

pub use forward::forward;
pub use listener::{CLIENT_TIME, Listener, converse, serve, tls};
