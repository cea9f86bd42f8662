//! Who may run jobs, within which limits, and what each has used.

pub(crate) mod accrual;
pub(crate) mod budgets;
pub(crate) mod fair_share;
pub(crate) mod ledger;
pub(crate) mod limits;
pub(crate) mod rights;
pub(crate) mod rules;
pub(crate) mod tree;
