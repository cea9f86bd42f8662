//! The file that a site's resume program reads.

use std::collections::HashSet;
use std::sync::Arc;

use muster_model::{Job, hostlist};
use serde_json::json;

/// What a resume program finds in `SLURM_RESUME_FILE`: the nodes to power up, and the jobs that wait for them.
pub fn resume_file(nodes: &[String], jobs: &[Arc<Job>]) -> String {
    let resumed = HashSet::<&str>::from_iter(nodes.iter().map(String::as_str));
    let waiting = |job: &Arc<Job>| {
        json!({
            "job_id": job.id,
            "nodes_alloc": hostlist::compress(job.nodes()),
            "nodes_resume": hostlist::compress(job.nodes().filter(|node| resumed.contains(node))),
            "partition": job.limits.partition,
            "features": job.request.shape.constraint.as_ref().map(|constraint| &constraint.text),
            "reservation": job.request.reservation,
            "oversubscribe": if job.limits.exclusive { "NO" } else { "OK" },
            "extra": null,
        })
    };
    let all = hostlist::compress(nodes.iter().map(String::as_str));
    json!({"all_nodes_resume": all, "jobs": Vec::from_iter(jobs.iter().map(waiting))}).to_string()
}
