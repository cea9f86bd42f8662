//! The scheduler, as one deterministic state machine with no I/O and no clock. Start at [`Cluster`].
//!
//! `cluster` has everything that can happen, by subject. The other modules are the data that it works on, and do
//! not know of it.
//!
//! This crate is internal to Muster and has no stable interface.

mod cluster;
mod collections;
mod index;
mod job_table;
mod nodes;
mod placement;

pub use cluster::{AdoptableStep, Cluster, Effect, Forecast, ServerHosts, Simulation};
