//! Muster's plain types: jobs, steps, nodes, requests, host lists and configuration.
//!
//! This crate is internal to Muster and has no stable interface. The serialised names of its types are another
//! matter: they are stored on disk and sent between hosts, so a field may be added with a default but never renamed.

mod account_tree;
mod audit;
mod binding;
mod capability;
mod config;
mod constraint;
mod dependency;
mod durable;
mod event;
mod fault;
mod gpus;
pub mod hostlist;
mod ids;
mod index_set;
mod interner;
mod job;
mod licence;
mod limits;
mod locality;
mod node;
mod payload;
mod priority;
mod query;
mod refusal;
mod request;
mod reservation;
mod resources;
mod service;
mod step;
mod time;
mod usage;

pub use account_tree::*;
pub use audit::*;
pub use binding::*;
pub use capability::*;
pub use config::*;
pub use constraint::*;
pub use dependency::*;
pub use durable::*;
pub use event::*;
pub use fault::*;
pub use gpus::*;
pub use ids::*;
pub use index_set::*;
pub use interner::*;
pub use job::*;
pub use licence::*;
pub use limits::*;
pub use locality::*;
pub use node::*;
pub use payload::*;
pub use priority::*;
pub use query::*;
pub use refusal::*;
pub use request::*;
pub use reservation::*;
pub use resources::*;
pub use service::*;
pub use step::*;
pub use time::*;
pub use usage::*;
