//! A script's `#SBATCH` lines, and the job and step that they make.
#![no_main]

use muster_fuzz::{cluster, finish_round, list, user};
use muster_model::{IdempotencyKey, StoredScript, Submission};
use muster_slurm::Command;
use muster_slurm::options::JobOptions;
use muster_slurm::script::BatchScript;

fn submit(lines: &[u8]) -> Option<()> {
    let script = BatchScript::read("job", &[b"#!/bin/sh\n", lines].concat()).ok()?;
    let options = JobOptions::gather(Command::Sbatch, &Default::default(), &script.directives, &[]).ok()?;
    let request = |options: &JobOptions| options.job_request("job", &mut Vec::new()).ok();
    let components = options.iter().map(request).collect::<Option<_>>()?;
    let mut cluster = cluster();
    let submission = Submission {
        components,
        ..Submission::default()
    };
    let id = cluster
        .submit(&user(), submission, Some(StoredScript::default()))
        .ok()?;
    finish_round(&mut cluster);
    list(&cluster);
    let step = options
        .last()?
        .step_request("step", cluster.job(id)?, &mut Vec::new())
        .ok()?;
    cluster.start_steps(&user(), IdempotencyKey(1), &[(id, step)]).ok()?;
    finish_round(&mut cluster);
    Some(())
}

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    // A value with a slash may name a file, which would be read.
    if !lines.contains(&b'/') {
        submit(lines);
    }
});
