//! Makes one request for GPUs out of the many options that speak of them.

use muster_model::{GpuBinding, GpuRequest, Gpus, GpusPer, NodeCount, Shape};

use crate::values::Parsed;

#[derive(Clone, Debug, Default)]
pub struct GpuOptions {
    pub per_job: Option<Gpus>,
    pub per_node: Option<Gpus>,
    pub per_socket: Option<Gpus>,
    pub per_task: Option<Gpus>,
    pub cpus_per_gpu: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
}

impl GpuOptions {
    pub(crate) fn counts(&self) -> impl Iterator<Item = &Gpus> {
        [&self.per_job, &self.per_node, &self.per_socket, &self.per_task]
            .into_iter()
            .flatten()
    }

    /// Takes from an earlier request what no option has said anew.
    pub(crate) fn fill_in(&mut self, earlier: &GpuRequest) {
        if self.counts().next().is_none() {
            let count = match earlier.per {
                GpusPer::Job => &mut self.per_job,
                GpusPer::Node => &mut self.per_node,
                GpusPer::Task => &mut self.per_task,
            };
            *count = Some(earlier.gpus.clone());
        }
        if self.counts().any(|gpus| gpus.count > 0) {
            self.cpus_per_gpu = self.cpus_per_gpu.or(earlier.cpus_per_gpu);
        }
    }

    /// Beside an option that asks for GPUs, a count of zero only clears what another way of asking had said.
    fn without_cleared(&self) -> Self {
        let mut options = self.clone();
        if self.counts().any(|gpus| gpus.count > 0) {
            for gpus in [
                &mut options.per_job,
                &mut options.per_node,
                &mut options.per_socket,
                &mut options.per_task,
            ] {
                gpus.take_if(|gpus| gpus.count == 0);
            }
        }
        options
    }

    /// Fills in the numbers of nodes and tasks that follow from those of GPUs, and the other way round.
    pub(crate) fn request(&self, shape: &mut Shape) -> Parsed<Option<GpuRequest>> {
        self.without_cleared().settle(shape)
    }

    fn settle(&self, shape: &mut Shape) -> Parsed<Option<GpuRequest>> {
        let mut kinds = self.counts().filter_map(|gpus| gpus.kind.as_ref());
        let kind = kinds.next().cloned();
        if kinds.any(|other| Some(other) != kind.as_ref()) {
            return Err("the options name different types of GPU; keep one, or use a heterogeneous job".into());
        }
        let count = |gpus: &Option<Gpus>| gpus.as_ref().map(|gpus| gpus.count);
        let per_job = count(&self.per_job);
        let per_task = count(&self.per_task).filter(|&each| each > 0);
        let (count, per) = match (per_job, self.on_each_node(shape)?, per_task, self.tasks_per_gpu) {
            (.., Some(_), Some(_)) => return Err("--ntasks-per-gpu cannot go with --gpus-per-task".into()),
            (None, None, None, None) => return Ok(count(&self.per_task).map(|_| self.of(None, 0, GpusPer::Node))),
            (None, None, Some(each), _) => (each, GpusPer::Task),
            (None, None, None, Some(sharers)) => (
                shape
                    .tasks
                    .ok_or("--ntasks-per-gpu needs --ntasks, --gpus or --gres")?
                    .div_ceil(sharers),
                GpusPer::Job,
            ),
            (_, Some(on_node), ..) => {
                per_job.map_or(Ok(()), |all| settle_nodes(shape, all, on_node))?;
                let room = self.room(on_node, shape.tasks_per_node)?;
                if room.is_some() && shape.tasks.is_none_or(|tasks| Some(tasks) > room) {
                    shape.tasks_per_node = shape.tasks_per_node.or(room);
                }
                (on_node, GpusPer::Node)
            }
            (Some(all), None, ..) => {
                let asked = shape
                    .tasks
                    .or(shape.tasks_per_node.and(shape.nodes).map(|_| shape.least_tasks()));
                let room = self.room(all, asked)?;
                shape.tasks = shape.tasks.or(room.filter(|_| asked.is_none()));
                match per_task.filter(|each| each.saturating_mul(shape.least_tasks()) == all) {
                    Some(each) => (each, GpusPer::Task),
                    None => (all, GpusPer::Job),
                }
            }
        };
        Ok(Some(self.of(kind, count, per)))
    }

    fn of(&self, kind: Option<String>, count: u32, per: GpusPer) -> GpuRequest {
        GpuRequest {
            gpus: Gpus { kind, count },
            per,
            cpus_per_gpu: self.cpus_per_gpu,
        }
    }

    fn on_each_node(&self, shape: &Shape) -> Parsed<Option<u32>> {
        let named = self.per_node.as_ref().map(|gpus| gpus.count);
        let Some(each) = &self.per_socket else { return Ok(named) };
        let sockets = shape.sockets.ok_or("--gpus-per-socket needs --sockets-per-node")?;
        Ok(named.max(Some(each.count.saturating_mul(sockets))))
    }

    /// How many tasks so many GPUs are for, if the options say.
    fn room(&self, gpus: u32, tasks: Option<u32>) -> Parsed<Option<u32>> {
        let Some(each) = self.per_task.as_ref().map(|gpus| gpus.count).filter(|&each| each > 0) else {
            return Ok(self
                .tasks_per_gpu
                .map(|sharers| sharers.saturating_mul(gpus))
                .filter(|&room| room > 0));
        };
        match tasks.unwrap_or(1) {
            tasks if tasks > gpus / each => Err(format!(
                "{tasks} task(s) x --gpus-per-task={each} is more than the {gpus} GPU(s) asked for"
            )),
            _ => Ok(Some(gpus / each)),
        }
    }

    /// The binding for a step that has no `--gpu-bind`.
    pub(crate) fn binding(&self) -> GpuBinding {
        let per_task = self
            .without_cleared()
            .per_task
            .map(|gpus| GpuBinding::GpusPerTask(gpus.count));
        per_task
            .or(self.tasks_per_gpu.map(GpuBinding::TasksPerGpu))
            .unwrap_or_default()
    }
}

fn settle_nodes(shape: &mut Shape, all: u32, on_node: u32) -> Parsed<()> {
    let allowed = shape.nodes.map_or(1..=u32::MAX, |nodes| nodes.min..=nodes.max);
    let nodes = all
        .checked_div(on_node)
        .filter(|nodes| nodes * on_node == all && allowed.contains(nodes));
    let disagree = || format!("--gpus={all} is not the number of nodes x {on_node} GPU(s) on each; drop one option");
    shape.nodes = Some(NodeCount::exactly(nodes.ok_or_else(disagree)?));
    Ok(())
}
