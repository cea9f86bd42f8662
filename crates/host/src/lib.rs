//! What any of Muster's programs may ask of the machine that it runs on.
//!
//! This crate is internal to Muster and has no stable interface.

pub mod program;
