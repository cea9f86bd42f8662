//! `muster bench`: what each benchmark does on a node, how it is planned, and what its figures come to. Submitting
//! the jobs is left to the command.
//!
//! This crate is internal to Muster and has no stable interface. The fields of its results are `--json`'s, and stay.

pub mod cpu;
mod figure;
pub mod hpl;
pub mod io;
mod kernels;
pub mod network;
pub mod node;
mod plot;
pub mod scaling;
mod sheet;

pub use sheet::{Sheet, page};
