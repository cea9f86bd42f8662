//! The scheduler, as one deterministic state machine with no I/O and no clock. See [`Cluster`].
//!
//! This crate is internal to Muster and has no stable interface.

mod accounts;
mod actions;
mod admission;
mod amount;
mod arrays;
mod backfill;
mod changes;
mod clock;
mod cluster;
mod configuration;
mod dependencies;
mod dependents;
mod epilogs;
mod fair_share;
mod faults;
mod index;
mod layout;
mod licences;
mod lifecycle;
mod limits;
mod membership;
mod misfit;
mod nodes;
mod outlook;
mod owners;
mod picking;
mod placement;
mod playback;
mod preemption;
mod priority;
mod queue;
mod reservations;
mod responsive;
mod restore;
mod rights;
mod schedule;
mod steps;
mod table;
mod tallies;
#[cfg(test)]
mod tests;
mod trust;
mod unsaved;
mod vacancies;
mod views;

pub use cluster::{Cluster, Effect};
pub use playback::{Forecast, Simulation};
pub use restore::AdoptableStep;
pub use trust::ServerHosts;
