//! The real program, driven from a shell as a user would drive it.

mod batch;
mod durability;
mod hosts;
#[cfg(feature = "hpc-tests")]
mod hpc;
mod personal;
mod site;
mod steps;
