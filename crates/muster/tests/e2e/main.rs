//! The real program, driven from a shell as a user would drive it.

mod accounts;
mod advice;
mod backups;
mod batch;
#[cfg(feature = "browser-tests")]
mod browser;
mod clients;
#[cfg(feature = "root-tests")]
mod containment;
mod daemons;
mod durability;
#[cfg(feature = "postgres-tests")]
mod failover;
mod faults;
mod hosts;
#[cfg(feature = "hpc-tests")]
mod hpc;
mod limits;
mod personal;
mod placement;
mod resources;
mod retries;
mod rules;
mod scratch;
mod sick_nodes;
mod simulate;
mod site;
mod starters;
mod steps;
mod usage;
#[cfg(feature = "browser-tests")]
mod web;
mod why;
mod wide;
