//! The real program, driven from a shell as a user would drive it.

mod accounts;
mod advice;
mod batch;
mod clients;
#[cfg(feature = "root-tests")]
mod containment;
mod durability;
mod hosts;
#[cfg(feature = "hpc-tests")]
mod hpc;
mod personal;
mod placement;
mod resources;
mod rules;
mod scratch;
mod simulate;
mod site;
mod steps;
mod usage;
mod why;
