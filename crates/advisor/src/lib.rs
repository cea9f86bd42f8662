//! The rules behind `muster check`, `why`, `report` and `doctor`: facts in, findings out. It does no I/O, and serves
//! for a Slurm cluster as for Muster's own.
//!
//! This crate is internal to Muster and has no stable interface.

pub mod check;
mod culprit;
pub mod doctor;
mod launch;
pub mod report;
mod shell;
pub mod surroundings;
mod used;
pub mod why;
mod words;
