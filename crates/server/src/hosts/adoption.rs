//! After a restore, takes over the steps that a node has and the record lacks.

use std::io;

use muster_core::AdoptableStep;
use muster_model::{Inventory, Job, JobId};
use muster_net::Stream;
use muster_net::framed::{self, within};
use muster_proto::hosts::{SILENCE, Welcome};
use muster_proto::launch::{Launch, Work};
use muster_store::Blob;

use crate::engine::EngineState;

/// Returns the launches that the agent still has, of the welcome's unknown steps.
pub(crate) async fn ask_for_launches(agent: &mut Stream, welcome: &Welcome) -> io::Result<Vec<Launch>> {
    framed::send(agent, &Ok::<_, String>(welcome)).await?;
    let mut launches = Vec::new();
    for &step in &welcome.unknown_steps {
        let launch: Option<Launch> = within(Some(SILENCE), framed::receive(agent)).await?;
        launches.extend(launch.filter(|launch| launch.key() == step));
    }
    Ok(launches)
}

impl EngineState {
    /// Returns the adopted jobs that have clients.
    pub(crate) fn adopt(
        &mut self,
        node: &str,
        inventory: &Inventory,
        launches: Vec<Launch>,
    ) -> muster_store::Result<Vec<JobId>> {
        let mut steps = Vec::new();
        let mut attended = Vec::new();
        for Launch {
            job,
            components,
            step,
            work,
            ticket,
            ..
        } in launches
        {
            if !self
                .keys
                .lock()
                .authority
                .ticket(job.step_key(step.id), step.key)
                .admits(&ticket)
            {
                continue;
            }
            self.recall_family(&job)?;
            if let Work::Script(script) = work {
                self.commit
                    .blobs
                    .extend(Blob::of_script(&script)?.map(|blob| (job.family(), blob)));
            }
            if job.attended {
                attended.push(job.family());
            }
            steps.push(AdoptableStep { job, components, step });
        }
        if !steps.is_empty() {
            tracing::info!("{node} has {} step(s) that the restored state lacks", steps.len());
        }
        self.cluster.adopt(node, inventory, steps);
        Ok(attended)
    }

    /// A job that had ended when the backup was taken may have been requeued since.
    fn recall_family(&mut self, job: &Job) -> muster_store::Result<()> {
        let is_forgotten = self.cluster.job(job.id).is_none() && self.store.owner_of(job.id)?.is_some();
        if is_forgotten || !self.cluster.knows(job.family()) {
            self.cluster.recall(self.store.family(job.family())?);
        }
        Ok(())
    }
}
