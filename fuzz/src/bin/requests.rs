//! Requests that no command would send. They are in JSON, which mutates better than the same values in MessagePack.
#![no_main]

use muster_core::Forecast;
use muster_fuzz::{cluster, finish_round, list, user};
use muster_model::*;
use muster_proto::client::Request;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let (mut cluster, user) = (cluster(), user());
    let requests = serde_json::Deserializer::from_slice(json).into_iter::<Request>().map_while(Result::ok);
    for request in requests.filter(|request| request.check_size().is_ok()) {
        match request {
            Request::Submit(submission, _) => drop(cluster.submit(&user, submission, Some(StoredScript::default()))),
            Request::Allocate(submission) => drop(cluster.submit(&user, submission, None)),
            Request::StartStep(key, steps) => drop(cluster.start_steps(
                &user,
                key,
                &Vec::from_iter(steps.into_iter().map(|(job, step, _)| (job, step))),
            )),
            Request::Act(filter, action) => drop(cluster.act(&user, &filter, &action)),
            Request::Release(job, exit) => drop(cluster.release(&user, job, exit)),
            Request::Detach(job) => drop(cluster.detach(&user, job)),
            Request::Jobs(filter) => drop(cluster.jobs(&filter)),
            Request::Estimates(..) => drop(Forecast::new(cluster.clone()).look_further()),
            _ => cluster.advance(cluster.now().plus_seconds(600)),
        }
        finish_round(&mut cluster);
    }
    list(&cluster);
});
