//! What can happen to a job, with a file for each verb.

pub(crate) mod actions;
pub(crate) mod arrays;
pub(crate) mod cancel;
pub(crate) mod configuring;
pub(crate) mod dependencies;
pub(crate) mod end;
pub(crate) mod entry;
pub(crate) mod epilogs;
pub(crate) mod hold;
pub(crate) mod idle_gpus;
pub(crate) mod interactive;
pub(crate) mod mail;
pub(crate) mod recovery;
pub(crate) mod recurring;
pub(crate) mod requeue;
mod retry;
pub(crate) mod review;
pub(crate) mod shrink;
pub(crate) mod signal;
pub(crate) mod start;
pub(crate) mod steps;
pub(crate) mod submit;
mod suspension;
pub(crate) mod timers;
pub(crate) mod top;
pub(crate) mod update;
