//! Applies the fields that a `job_submit.lua` has set.

use std::mem::discriminant;

use muster_model::{ArrayRequest, Change, GpuRequest, GpusPer, Memory, NodeCount, TimeLimit, Timestamp};

use super::{Field, Fields, INFINITE, MAIL_BITS, MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16, NO_VAL64, NewJob};
use crate::values::{self, Parsed, constraint, dependency, hosts, list, memory_per_cpu, memory_per_node};

#[derive(Clone, Copy)]
struct Reader<'a>(&'a Fields);

impl Reader<'_> {
    fn text(self, name: &str) -> Option<String> {
        self.0.get(name).map(Field::text).filter(|text| !text.is_empty())
    }

    /// None for nil, and for Slurm's marks for no value.
    fn number(self, name: &str) -> Parsed<Option<f64>> {
        let number: Option<f64> = self.text(name).map(|text| values::number(&text)).transpose()?;
        if number.is_some_and(|number| number < 0.0 || number.is_nan()) {
            return Err("it is below zero".into());
        }
        Ok(number.filter(|&number| ![NO_VAL as f64, NO_VAL64].contains(&number)))
    }

    fn count(self, name: &str) -> Parsed<Option<u32>> {
        Ok(self
            .number(name)?
            .map(|number| number as u32)
            .filter(|&count| count > 0 && i64::from(count) != NO_VAL16))
    }

    fn memory(self, name: &str) -> Parsed<Option<Memory>> {
        if name == "mem_per_tres" {
            return Ok(self.for_each_gpu(name)?.map(Memory::PerGpu));
        }
        let memory = |mb: f64| match name {
            "min_mem_per_cpu" => memory_per_cpu(&format!("{mb:.0}")),
            _ if mb >= MEM_PER_CPU => memory_per_cpu(&format!("{:.0}", mb - MEM_PER_CPU)),
            _ => memory_per_node(&format!("{mb:.0}")),
        };
        self.number(name)?.map(memory).transpose()
    }

    /// The number in such as `gres:gpu:4`.
    fn for_each_gpu(self, name: &str) -> Parsed<Option<u64>> {
        self.text(name)
            .map(|text| values::number(text.rsplit([':', '=']).next().unwrap_or_default()))
            .transpose()
    }

    fn nodes(self) -> Parsed<Option<NodeCount>> {
        let (min, max) = (self.count("min_nodes")?, self.count("max_nodes")?);
        Ok(min.or(max.map(|_| 1)).map(|min| NodeCount {
            min,
            max: max.unwrap_or(min).max(min),
        }))
    }

    fn time_limit(self) -> Parsed<Option<TimeLimit>> {
        let limit = |minutes: f64| match minutes as i64 {
            0 | INFINITE.. => TimeLimit::Unlimited,
            minutes => TimeLimit::Minutes(minutes as u32),
        };
        Ok(self.number("time_limit")?.map(limit))
    }

    /// The change that gives the field its value. None if no change can, or if it has no value.
    fn change(self, name: &str) -> Parsed<Option<Change>> {
        let text = self.text(name);
        let whole = text.as_deref().unwrap_or_default();
        Ok(match name {
            "name" => text.map(Change::Name),
            "comment" => Some(Change::Comment(text)),
            "account" => Some(Change::Account(text.map(|name| name.to_lowercase()))),
            "qos" => Some(Change::Qos(text.map(|name| name.to_lowercase()))),
            "reservation" => Some(Change::Reservation(text)),
            "wckey" => Some(Change::Wckey(text)),
            "partition" => Some(Change::Partitions(list(whole))),
            "features" => Some(Change::Constraint(constraint(whole)?)),
            "dependency" => Some(Change::Dependency(dependency::parse(whole)?)),
            "req_nodes" => Some(Change::RequiredNodes(hosts(whole)?)),
            "exc_nodes" => Some(Change::ExcludedNodes(hosts(whole)?)),
            "mail_user" => text.map(Change::MailTo),
            "work_dir" => text.map(|path| Change::WorkDir(path.into())),
            "std_in" => text.map(|path| Change::Input(path.into())),
            "std_out" => text.map(|path| Change::Output(path.into())),
            "std_err" => text.map(|path| Change::Error(path.into())),
            "time_limit" => self.time_limit()?.map(Change::TimeLimit),
            "begin_time" => self
                .number(name)?
                .map(|seconds| Change::Begin(Timestamp::from_seconds(seconds as i64))),
            "nice" => Some(Change::Nice(
                self.number(name)?.map_or(0, |nice| (nice - NICE_OFFSET as f64) as i32),
            )),
            "requeue" => Some(Change::Requeue(self.number(name)? != Some(0.0))),
            "min_nodes" | "max_nodes" => self.nodes()?.map(Change::Nodes),
            "num_tasks" => self.count(name)?.map(Change::Tasks),
            "ntasks_per_node" => self.count(name)?.map(Change::TasksPerNode),
            "cpus_per_task" => self.count(name)?.map(Change::CpusPerTask),
            "pn_min_cpus" => self.count(name)?.map(Change::MinCpusPerNode),
            "pn_min_memory" | "min_mem_per_node" | "min_mem_per_cpu" | "mem_per_tres" => {
                self.memory(name)?.map(Change::Memory)
            }
            "mail_type" => {
                let bits = self.number(name)?.unwrap_or(0.0) as i64;
                let when = MAIL_BITS
                    .iter()
                    .filter(|(bit, _)| bits & bit != 0)
                    .map(|&(_, kind)| kind);
                Some(Change::MailWhen(when.collect(), false))
            }
            _ => None,
        })
    }
}

/// Puts what a script has made of one field among a job's changes. Returns false if no change can do that.
pub fn take_change(changes: &mut Vec<Change>, name: &str, fields: &Fields) -> Parsed<bool> {
    let reader = Reader(fields);
    if name == "time_limit" {
        changes.retain(|change| !matches!(change, Change::TimeLimit(_) | Change::TimeLimitBy(_)));
    }
    let Some(new) = reader.change(name)? else {
        return Ok(name == "time_limit");
    };
    changes.retain(|change| discriminant(change) != discriminant(&new));
    // Here nil stands for leaving a thing as it is.
    changes.extend(fields.contains_key(name).then_some(new));
    Ok(true)
}

impl NewJob<'_> {
    /// Applies what a script has made of one field. Returns false if Muster has nothing for it.
    pub fn take(&mut self, name: &str, fields: &Fields) -> Parsed<bool> {
        let reader = Reader(fields);
        if let Some(change) = reader.change(name)? {
            change.apply(self.request, TimeLimit::Unlimited);
            return Ok(true);
        }
        let shape = &mut self.request.shape;
        match name {
            "min_nodes" | "max_nodes" => shape.nodes = None,
            "num_tasks" => shape.tasks = None,
            "ntasks_per_node" => shape.tasks_per_node = None,
            "cpus_per_task" => shape.cpus_per_task = None,
            "pn_min_cpus" => shape.min_cpus_per_node = None,
            "pn_min_memory" | "min_mem_per_node" | "min_mem_per_cpu" | "mem_per_tres" => {
                // A script that asks for memory in another way clears the way that the user had.
                let others = ["min_mem_per_node", "min_mem_per_cpu", "mem_per_tres"]
                    .into_iter()
                    .filter(|_| name != "pn_min_memory");
                shape.memory = others.filter_map(|other| reader.memory(other).ok()?).next();
            }
            "ntasks_per_socket" => shape.tasks_per_socket = reader.count(name)?,
            "sockets_per_node" => shape.sockets = reader.count(name)?,
            "cores_per_socket" => shape.cores_per_socket = reader.count(name)?,
            "threads_per_core" => shape.threads_per_core = reader.count(name)?,
            "pn_min_tmp_disk" => shape.disk_mb = reader.number(name)?.map(|mb| mb as u64),
            "shared" => {
                shape.exclusive = reader
                    .number(name)?
                    .filter(|&shared| shared != NO_VAL16 as f64)
                    .map(|shared| shared != 1.0)
            }
            "licenses" => shape.licences = values::licences(&reader.text(name).unwrap_or_default())?,
            "cpus_per_tres" => {
                let cpus = reader.for_each_gpu(name)?.map(|cpus| cpus as u32);
                shape.gpus.iter_mut().for_each(|gpus| gpus.cpus_per_gpu = cpus);
            }
            "gres" | "tres_per_node" => self.take_generic(GpusPer::Node, reader.text(name))?,
            "tres_per_job" => self.take_generic(GpusPer::Job, reader.text(name))?,
            "tres_per_task" => self.take_generic(GpusPer::Task, reader.text(name))?,
            "time_limit" => self.request.time_limit = None,
            "priority" if reader.number(name)?.is_none_or(|priority| priority == 0.0) => {
                self.request.hold = reader.number(name)?.is_some()
            }
            "array_inx" => self.take_array(reader.text(name))?,
            "script" | "environment" => return Ok(self.take_into_script(name, fields.get(name))),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn take_generic(&mut self, per: GpusPer, text: Option<String>) -> Parsed<()> {
        let text = text
            .unwrap_or("none".into())
            .replace("gres:", "")
            .replace("gres/", "")
            .replace('=', ":");
        let generic = values::generic_resources(&text)?;
        let shape = &mut self.request.shape;
        let cpus_per_gpu = shape.gpus.as_ref().and_then(|gpus| gpus.cpus_per_gpu);
        match generic.gpus.into_iter().next() {
            Some(gpus) => {
                shape.gpus = Some(Box::new(GpuRequest {
                    gpus,
                    per,
                    cpus_per_gpu,
                }))
            }
            None => drop(shape.gpus.take_if(|gpus| gpus.per == per)),
        }
        if per == GpusPer::Node {
            shape.resources = generic.counted;
        }
        Ok(())
    }

    fn take_array(&mut self, text: Option<String>) -> Parsed<()> {
        let array = text.map(|text| values::array(&text)).transpose()?;
        self.request.array = array
            .as_ref()
            .map(|(tasks, throttle)| ArrayRequest::over(tasks, *throttle));
        *self.array_tasks = array.map(|(tasks, _)| tasks);
        Ok(())
    }

    fn take_into_script(&mut self, name: &str, value: Option<&Field>) -> bool {
        match (&mut self.script, value) {
            (Some(script), Some(Field::Text(text))) if name == "script" => script.text = text.clone(),
            (Some(script), Some(Field::Table(variables))) if name == "environment" => {
                let environment = &mut script.context.environment;
                // The script was not shown names that are not text.
                environment.retain(|name, _| str::from_utf8(name).is_err());
                for (name, value) in variables {
                    let value = if let Field::Text(bytes) = value {
                        bytes.clone()
                    } else {
                        value.text().into()
                    };
                    environment.insert(name.as_str().into(), value);
                }
            }
            _ => return false,
        }
        true
    }
}
