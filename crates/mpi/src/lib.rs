//! How MPI's ranks find each other: PMI-1 and PMI-2, served here, and PMIx, served by the system's library.
//!
//! This crate is internal to Muster and has no stable interface.

mod hub;
mod pmi;
pub mod pmix;
mod world;

pub use hub::Hub;
pub use pmi::Pmi;
pub use world::World;
