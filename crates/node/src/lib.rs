//! What runs on a node: the agent, its zygote, and one supervisor for each step.
//!
//! ```text
//! agent        talks to the server, and never forks a job
//! └ zygote     small and single-threaded, so that forking it is cheap and safe
//!   └ supervisor   owns one step's tasks, and outlives the other two
//! ```
//!
//! This crate is internal to Muster and has no stable interface.

mod agent;
mod cgroup;
mod container;
mod lease;
mod spec;
mod supervisor;
mod sys;

pub mod zygote;

pub use agent::{Agent, Settings, enrol};
