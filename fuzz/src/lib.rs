//! A small cluster, and what its daemons and other users' commands do with whatever it accepts.

use muster_core::{Cluster, Effect};
use muster_model::{
    Config, Environment, Filter, Hook, Identity, Inventory, Job, NodeRegistration, Principal, Snapshot, StepId,
    Timestamp,
};
use muster_slurm::environment::{self, Place};
use muster_slurm::fields::jobs::{Row, TABLE};
use muster_slurm::fields::{Format, Layout, Style};
use muster_slurm::{file_pattern, json, mail};

const CONFIG: &str = r#"
    node = [{ names = "n[1-3]", cpus = 8, sockets = 2, threads_per_core = 2, memory_mb = 8000, gpus = ["a:2"], features = ["f"], resources = { nvme = 9 } }]
    licenses = { seat = 2 }
    partition = [{ name = "p", default = true }, { name = "q", max_time = "60" }]
"#;

pub fn cluster() -> Cluster {
    thread_local!(static FRESH: Cluster = {
        let mut cluster = Cluster::new(Config::parse(CONFIG).unwrap(), Snapshot::default(), Timestamp(1 << 40));
        for node in ["n1", "n2", "n3"] {
            cluster.node_joined(node, NodeRegistration::default(), Inventory::default());
        }
        cluster
    });
    FRESH.with(Cluster::clone)
}

pub fn user() -> Principal {
    Principal {
        identity: Identity {
            uid: 1,
            user: "u".into(),
            ..Identity::default()
        },
        ..Principal::default()
    }
}

pub fn finish_round(cluster: &mut Cluster) {
    for effect in cluster.finish_round().1 {
        match effect {
            Effect::Launch { parts, job, step } => {
                for place in parts {
                    launch(place, &job, step);
                }
            }
            Effect::Mail {
                job,
                mail_type,
                failed_tasks,
            } => drop(mail::compose("c", &job, mail_type, failed_tasks.as_ref())),
            _ => {}
        }
    }
}

fn launch(place: usize, job: &Job, step: StepId) {
    let Some(step) = job.step(step) else { return };
    let place = Place {
        switches: &[],
        cluster: "c",
        job,
        components: &[],
        step,
        part: &step.parts[place],
        local: 0,
    };
    environment::set_for_task(&mut Environment::new(), &place, None);
    environment::for_node_hook(Hook::Prolog, "c", job);
    environment::host_file(job);
    file_pattern::paths_of_script(job);
}

/// Whatever a job has in it, a listing has no control character but its line ends.
pub fn list(cluster: &Cluster) {
    let layout = Layout::listing(TABLE, &Format::Letters("%all".into())).unwrap();
    for job in cluster.jobs(&Filter::default()).iter().take(3) {
        let row = Row {
            job,
            step: None,
            now: cluster.now(),
            cluster: "c",
            accounting: false,
        };
        let mut text = String::new();
        layout.line(&mut text, &Style::default(), |value| value(&row));
        assert!(!text.trim_end_matches('\n').contains(char::is_control), "{text:?}");
        json::accounted::AccountedJob::new(&row, &[]);
    }
}
