//! The names of limits and of the resources in them, and the reasons that jobs wait with.

use muster_model::*;

use crate::fields::{Style, Value};
use crate::values::{Parsed, list, megabytes, number, time_limit};

/// What one of Slurm's settings limits: one measure, or any resources that it lists.
pub(crate) type Limit = (Scope, Option<&'static Measure>);

/// The first name is the one that a dump has.
pub(super) const NAMES: [(&str, Limit); 18] = [
    ("GrpTRES", (Scope::Group, None)),
    ("GrpJobs", (Scope::Group, Some(&Measure::Jobs))),
    ("GrpSubmitJobs GrpSubmit", (Scope::Group, Some(&Measure::Submissions))),
    ("MaxTRESPerJob MaxTRES", (Scope::Job, None)),
    ("MaxWallDurationPerJob MaxWall", (Scope::Job, Some(&Measure::Minutes))),
    ("MaxJobs MaxJobsPerUser MaxJobsPU", (Scope::User, Some(&Measure::Jobs))),
    (
        "MaxSubmitJobs MaxSubmit MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU",
        (Scope::User, Some(&Measure::Submissions)),
    ),
    ("MaxTRESPerUser MaxTRESPU", (Scope::User, None)),
    ("MaxTRESPerAccount MaxTRESPA", (Scope::Account, None)),
    ("MaxJobsPerAccount MaxJobsPA", (Scope::Account, Some(&Measure::Jobs))),
    ("MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA", (Scope::Account, Some(&Measure::Submissions))),
    // Older names for one resource of a list.
    ("GrpCPUs", (Scope::Group, Some(&Measure::Cpus))),
    ("GrpNodes", (Scope::Group, Some(&Measure::Nodes))),
    ("GrpMemory GrpMem", (Scope::Group, Some(&Measure::MemoryMb))),
    ("MaxCPUsPerJob MaxCPUs", (Scope::Job, Some(&Measure::Cpus))),
    ("MaxNodesPerJob MaxNodes", (Scope::Job, Some(&Measure::Nodes))),
    ("MaxCPUsPerUser MaxCPUsPU", (Scope::User, Some(&Measure::Cpus))),
    ("MaxNodesPerUser MaxNodesPU", (Scope::User, Some(&Measure::Nodes))),
];

/// None for a measure that is no resource.
pub(crate) fn resource_name(measure: &Measure) -> Option<String> {
    Some(match measure {
        Measure::Submissions | Measure::Jobs | Measure::Minutes => return None,
        Measure::Cpus => "cpu".into(),
        Measure::MemoryMb => "mem".into(),
        Measure::Nodes => "node".into(),
        Measure::Gpus(None) => "gres/gpu".into(),
        Measure::Gpus(Some(kind)) => format!("gres/gpu:{kind}"),
        Measure::Counted(name) => format!("gres/{name}"),
        Measure::Licence(name) => format!("license/{name}"),
    })
}

pub(crate) fn resource(name: &str) -> Parsed<Measure> {
    let (kind, own) = name.split_once('/').unwrap_or((name, ""));
    Ok(match (kind.to_lowercase().as_str(), own.to_lowercase()) {
        ("cpu", _) => Measure::Cpus,
        ("mem", _) => Measure::MemoryMb,
        ("node", _) => Measure::Nodes,
        ("gres", own) if own.split(':').next() == Some("gpu") => Measure::Gpus(own.get(4..).map(Into::into)),
        ("gres", own) if !own.is_empty() => Measure::Counted(own),
        ("license", _) if !own.is_empty() => Measure::Licence(own.into()),
        _ => return Err(format!("{name:?} is not one of cpu, mem, node, gres/NAME, license/NAME")),
    })
}

pub(super) fn set(limits: &mut Limits, (scope, measure): Limit, text: &str) -> Parsed<()> {
    let mut set = |measure: Measure, text: &str| {
        let most = match measure {
            _ if text == "-1" => None,
            Measure::Minutes => time_limit(text)?.seconds().map(|seconds| seconds as u64 / 60),
            Measure::MemoryMb => Some(megabytes(text)?),
            _ => Some(number(text)?),
        };
        limits.remove(&(scope, measure.clone()));
        limits.extend(most.map(|most| ((scope, measure), most)));
        Ok(())
    };
    match measure {
        Some(measure) => set(measure.clone(), text),
        None => list(text).iter().try_for_each(|item| {
            let (name, amount) =
                item.split_once('=').ok_or("write such as cpu=16,gres/gpu=1, or cpu=-1 for no limit")?;
            set(resource(name)?, amount)
        }),
    }
}

/// `limits` are in their order.
pub(crate) fn show<'a>(
    limits: impl Iterator<Item = (&'a (Scope, Measure), u64)>,
    (scope, measure): Limit,
) -> Option<String> {
    let mut own = limits.filter(|(key, _)| key.0 == scope).map(|(key, most)| (&key.1, most));
    if let Some(measure) = measure {
        return own.find(|(own, _)| *own == measure).map(|(_, most)| most.to_string());
    }
    let item = |(measure, most): (&Measure, u64)| {
        let amount = if *measure == Measure::MemoryMb {
            Value::Megabytes(most).show(&Style::default())
        } else {
            most.to_string()
        };
        // A size that is shown with a fraction could not be read back.
        let amount = if amount.contains('.') { format!("{most}M") } else { amount };
        Some(format!("{}={amount}", resource_name(measure)?))
    };
    crate::values::optional(&own.filter_map(item).collect::<Vec<_>>().join(","))
}

/// The reason, as Slurm spells it.
pub fn reason(Breach { holder, scope, measure, .. }: &Breach) -> String {
    let is_qos = matches!(holder, Holder::Qos(_));
    let owner = if is_qos { "QOS" } else { "Assoc" };
    let (what, ending) = match measure {
        Measure::Submissions if *scope == Scope::User => ("SubmitJob", "Limit"),
        Measure::Submissions => ("SubmitJobs", "Limit"),
        Measure::Jobs => ("Jobs", "Limit"),
        Measure::Minutes => ("WallDuration", "Limit"),
        Measure::Cpus => ("Cpu", "Limit"),
        Measure::Nodes => ("Node", "Limit"),
        Measure::MemoryMb if *scope == Scope::Group => ("Mem", "Limit"),
        Measure::MemoryMb => (if is_qos { "Memory" } else { "Mem" }, ""),
        Measure::Gpus(_) | Measure::Counted(_) => ("GRES", ""),
        Measure::Licence(_) => ("License", ""),
    };
    match scope {
        Scope::Job => format!("{owner}Max{what}PerJob{ending}"),
        Scope::User if is_qos => format!("QOSMax{what}PerUser{ending}"),
        Scope::User => format!("AssocMax{what}{ending}"),
        Scope::Account => format!("Max{what}PerAccount"),
        Scope::Group => format!("{owner}Grp{what}{ending}"),
    }
}
