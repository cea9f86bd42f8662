//! The real program, driven from a shell as a user would drive it.

mod batch;
mod clients;
mod durability;
mod hosts;
#[cfg(feature = "hpc-tests")]
mod hpc;
mod personal;
mod resources;
mod site;
mod steps;
