//! Who may run jobs, within which limits, and what each has used.

pub(crate) mod fair_share;
pub(crate) mod limits;
pub(crate) mod rights;
pub(crate) mod tree;
