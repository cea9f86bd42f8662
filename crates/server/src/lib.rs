//! The server: joins the scheduler to the database and to the network.
//!
//! A [`Candidate`] waits until it may lead, and then becomes a [`Server`]. Requests from commands (`api`) and messages
//! from agents (`hosts`) become tasks for the `engine`, which is the one thread that owns the cluster.
//!
//! This crate is internal to Muster and has no stable interface.

mod api;
mod aside;
mod election;
mod engine;
mod filter;
mod forecasts;
mod hosts;
mod quota;
mod request_counts;
mod serve;
mod server;
mod services;
mod settings;
mod sign_ins;
mod storage;
mod waiting_steps;

pub use election::{Candidate, Leadership};
pub use serve::{Ending, terminated};
pub use server::Server;
pub use settings::Settings;
pub use storage::backup;
