//! Other hosts: how they enrol, join and take orders.

pub(crate) mod adoption;
pub(crate) mod enrolment;
pub(crate) mod session;
