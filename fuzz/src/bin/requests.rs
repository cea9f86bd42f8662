//! Requests that no command would send. They are in JSON, which mutates better than the same values in MessagePack.
#![no_main]

use muster_core::Forecast;
use muster_fuzz::{cluster, finish_round, list, user};
use muster_model::StoredScript;
use muster_proto::request::{self, Message};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let (mut cluster, user) = (cluster(), user());
    let requests = serde_json::Deserializer::from_slice(json)
        .into_iter::<Message>()
        .map_while(Result::ok);
    for request in requests.filter(|request| request.check_size().is_ok()) {
        match request {
            Message::Submit(request::Submit(submission, _)) => {
                drop(cluster.submit(&user, submission, Some(StoredScript::default())))
            }
            Message::Allocate(request::Allocate(submission)) => drop(cluster.submit(&user, submission, None)),
            Message::StartStep(request::StartStep(key, steps)) => drop(cluster.start_steps(
                &user,
                key,
                &Vec::from_iter(steps.into_iter().map(|(job, step, _)| (job, step))),
            )),
            Message::Act(request::Act(filter, action)) => drop(cluster.act(&user, &filter, &action)),
            Message::Release(request::Release(job, exit)) => drop(cluster.release(&user, job, exit)),
            Message::Detach(request::Detach(job)) => drop(cluster.detach(&user, job)),
            Message::Jobs(request::Jobs(filter)) => drop(cluster.jobs(&filter)),
            Message::Estimates(..) => drop(Forecast::new(cluster.clone()).look_further()),
            _ => cluster.advance(cluster.now().plus_seconds(600)),
        }
        finish_round(&mut cluster);
    }
    list(&cluster);
});
