//! The commands that Muster adds to Slurm's: advice, templates, MATLAB, checkpoints, benchmarks and the simulator.
//!
//! Most of them work on a Slurm cluster too, through a [`backend`].
//!
//! This crate is internal to Muster and has no stable interface.

pub mod accounts;
pub mod advice;
pub mod backend;
pub mod bench;
pub mod budget;
pub mod checkpoint;
pub mod matlab;
pub mod moving;
pub mod pilots;
pub mod rerun;
pub mod sbatch;
mod shell;
pub mod simulate;
pub mod templates;
