//! What each path does.

mod account_changes;
mod accounts;
mod cluster;
mod job_description;
mod jobs;
mod past_jobs;
mod submit;

use crate::route::Route;

pub(crate) fn all() -> Vec<Route> {
    let each = [
        submit::routes,
        jobs::routes,
        cluster::routes,
        past_jobs::routes,
        accounts::routes,
        account_changes::routes,
    ];
    each.into_iter().flat_map(|routes| routes()).collect()
}
