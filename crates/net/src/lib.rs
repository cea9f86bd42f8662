//! How daemons reach each other: mutual TLS, the cluster's certificate authority, the gateway through which a host's
//! commands reach the cluster, and the tree of a wide step.
//!
//! This crate is internal to Muster and has no stable interface.

mod authority;
mod forwarding;
pub mod framed;
mod gateway;
pub mod names;
mod network;
mod peer;
mod relay;
mod servers;
mod tls;

pub use authority::{Authority, Credentials, JoinSecret, KeyRequest, Token, fingerprint};
pub use forwarding::Forwarder;
pub use gateway::Gateway;
pub use muster_mux::{Stream, splice};
pub use network::{InProcessNetwork, Incoming, Network, pause_after};
pub use peer::Peer;
pub use relay::Relay;
pub use servers::{Servers, with_port};
