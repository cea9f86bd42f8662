//! The names of limits and of the resources in them, and the reasons that jobs wait with.

use muster_model::{LimitHolder, LimitScope, LimitViolation, Limits, Shares, Tres};

use crate::values::{Parsed, list, megabytes, number, time_limit};

/// What one of Slurm's settings limits: one measure, or any resources that it lists.
pub(crate) type Limit = (LimitScope, Option<&'static Tres>);

pub(crate) const WALL_BUDGET: Limit = (LimitScope::Budget, Some(&Tres::Jobs));

/// The first name is the one that a dump has.
pub(crate) const NAMES: [(&str, Limit); 32] = [
    ("GrpTRES", (LimitScope::Group, None)),
    ("GrpJobs", (LimitScope::Group, Some(&Tres::Jobs))),
    ("GrpSubmitJobs GrpSubmit", (LimitScope::Group, Some(&Tres::Submissions))),
    ("MaxTRESPerJob MaxTRES", (LimitScope::Job, None)),
    ("MaxWallDurationPerJob MaxWall", (LimitScope::Job, Some(&Tres::Minutes))),
    (
        "MaxJobs MaxJobsPerUser MaxJobsPU",
        (LimitScope::User, Some(&Tres::Jobs)),
    ),
    (
        "MaxSubmitJobs MaxSubmit MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU",
        (LimitScope::User, Some(&Tres::Submissions)),
    ),
    ("MaxTRESPerUser MaxTRESPU", (LimitScope::User, None)),
    ("MaxTRESPerAccount MaxTRESPA", (LimitScope::Account, None)),
    ("MaxJobsPerAccount MaxJobsPA", (LimitScope::Account, Some(&Tres::Jobs))),
    (
        "MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA",
        (LimitScope::Account, Some(&Tres::Submissions)),
    ),
    ("GrpTRESMins", (LimitScope::Budget, None)),
    ("GrpWall", WALL_BUDGET),
    ("GrpTRESRunMins", (LimitScope::GroupRunMinutes, None)),
    (
        "MaxTRESRunMinsPerUser MaxTRESRunMinsPU",
        (LimitScope::UserRunMinutes, None),
    ),
    (
        "MaxTRESRunMinsPerAccount MaxTRESRunMinsPA",
        (LimitScope::AccountRunMinutes, None),
    ),
    ("MaxTRESMinsPerJob MaxTRESMins", (LimitScope::JobMinutes, None)),
    ("MaxTRESPerNode", (LimitScope::Node, None)),
    ("MinTRESPerJob MinTRES", (LimitScope::JobLeast, None)),
    ("GrpJobsAccrue", (LimitScope::Group, Some(&Tres::Accruing))),
    (
        "MaxJobsAccrue MaxJobsAccruePerUser MaxJobsAccruePU",
        (LimitScope::User, Some(&Tres::Accruing)),
    ),
    (
        "MaxJobsAccruePerAccount MaxJobsAccruePA",
        (LimitScope::Account, Some(&Tres::Accruing)),
    ),
    // Older names for one resource of a list.
    ("GrpCPUMins", (LimitScope::Budget, Some(&Tres::Cpus))),
    ("GrpCPURunMins", (LimitScope::GroupRunMinutes, Some(&Tres::Cpus))),
    (
        "MaxCPUMinsPerJob MaxCPUMins",
        (LimitScope::JobMinutes, Some(&Tres::Cpus)),
    ),
    ("GrpCPUs", (LimitScope::Group, Some(&Tres::Cpus))),
    ("GrpNodes", (LimitScope::Group, Some(&Tres::Nodes))),
    ("GrpMemory GrpMem", (LimitScope::Group, Some(&Tres::MemoryMb))),
    ("MaxCPUsPerJob MaxCPUs", (LimitScope::Job, Some(&Tres::Cpus))),
    ("MaxNodesPerJob MaxNodes", (LimitScope::Job, Some(&Tres::Nodes))),
    ("MaxCPUsPerUser MaxCPUsPU", (LimitScope::User, Some(&Tres::Cpus))),
    ("MaxNodesPerUser MaxNodesPU", (LimitScope::User, Some(&Tres::Nodes))),
];

/// None for a measure that is no resource.
pub(crate) fn resource_name(measure: &Tres) -> Option<String> {
    Some(match measure {
        Tres::Submissions | Tres::Jobs | Tres::Minutes | Tres::Accruing => return None,
        Tres::Billing => "billing".into(),
        Tres::Cpus => "cpu".into(),
        Tres::MemoryMb => "mem".into(),
        Tres::Nodes => "node".into(),
        Tres::Gpus(None) => "gres/gpu".into(),
        Tres::Gpus(Some(kind)) => format!("gres/gpu:{kind}"),
        Tres::Counted(name) => format!("gres/{name}"),
        Tres::Licence(name) => format!("license/{name}"),
    })
}

pub(crate) fn resource(name: &str) -> Parsed<Tres> {
    let (kind, detail) = name.split_once('/').unwrap_or((name, ""));
    Ok(match (kind.to_lowercase().as_str(), detail.to_lowercase()) {
        ("cpu", _) => Tres::Cpus,
        ("mem", _) => Tres::MemoryMb,
        ("node", _) => Tres::Nodes,
        ("billing", _) => Tres::Billing,
        ("gres", detail) if detail.split(':').next() == Some("gpu") => Tres::Gpus(detail.get(4..).map(Into::into)),
        ("gres", detail) if !detail.is_empty() => Tres::Counted(detail),
        ("license", _) if !detail.is_empty() => Tres::Licence(detail.into()),
        _ => {
            return Err(format!(
                "{name:?} is not one of cpu, mem, node, billing, gres/NAME, license/NAME"
            ));
        }
    })
}

pub(crate) fn set(limits: &mut Limits, (scope, measure): Limit, text: &str) -> Parsed<()> {
    let mut set = |measure: Tres, text: &str| {
        let most = match measure {
            _ if text == "-1" => None,
            Tres::Jobs if scope == LimitScope::Budget && text == "0" => Some(0),
            Tres::Jobs if scope == LimitScope::Budget => time_limit(text)?.seconds().map(|seconds| seconds as u64 / 60),
            Tres::Minutes => time_limit(text)?.seconds().map(|seconds| seconds as u64 / 60),
            Tres::MemoryMb => Some(megabytes(text)?),
            _ => Some(number(text)?),
        };
        limits.remove(&(scope, measure.clone()));
        limits.extend(most.map(|most| ((scope, measure), most)));
        Ok(())
    };
    match measure {
        Some(measure) => set(measure.clone(), text),
        None => list(text).iter().try_for_each(|item| {
            let (name, amount) = item
                .split_once('=')
                .ok_or("write such as cpu=16,gres/gpu=1, or cpu=-1 for no limit")?;
            set(resource(name)?, amount)
        }),
    }
}

/// The reason, as Slurm spells it.
pub fn reason(
    LimitViolation {
        holder, scope, measure, ..
    }: &LimitViolation,
) -> String {
    let is_qos = matches!(holder, LimitHolder::Qos(_));
    let owner = if is_qos { "QOS" } else { "Assoc" };
    let (what, ending) = match measure {
        Tres::Submissions if *scope == LimitScope::User => ("SubmitJob", "Limit"),
        Tres::Submissions => ("SubmitJobs", "Limit"),
        Tres::Jobs if *scope == LimitScope::Budget => return format!("{owner}GrpWallLimit"),
        Tres::Jobs | Tres::Accruing => ("Jobs", "Limit"),
        Tres::Billing => ("Billing", ""),
        Tres::Cpus if scope.is_timed() && scope.is_on_group() => ("CPU", "Limit"),
        Tres::Nodes if *scope > LimitScope::Group => ("Node", ""),
        Tres::Minutes => ("WallDuration", "Limit"),
        Tres::Cpus => ("Cpu", "Limit"),
        Tres::Nodes => ("Node", "Limit"),
        Tres::MemoryMb if *scope == LimitScope::Group => ("Mem", "Limit"),
        Tres::MemoryMb => (if is_qos { "Memory" } else { "Mem" }, ""),
        Tres::Gpus(_) | Tres::Counted(_) => ("GRES", ""),
        Tres::Licence(_) => ("License", ""),
    };
    match scope {
        LimitScope::Job => format!("{owner}Max{what}PerJob{ending}"),
        LimitScope::User if is_qos => format!("QOSMax{what}PerUser{ending}"),
        LimitScope::User => format!("AssocMax{what}{ending}"),
        LimitScope::Account => format!("Max{what}PerAccount"),
        LimitScope::Group => format!("{owner}Grp{what}{ending}"),
        LimitScope::Node => format!("{owner}Max{what}PerNode"),
        LimitScope::JobLeast if *measure == Tres::Cpus => "QOSMinCpuNotSatisfied".into(),
        LimitScope::JobLeast => format!("QOSMin{what}"),
        LimitScope::JobMinutes => format!("{owner}Max{what}MinutesPerJob{ending}"),
        LimitScope::Budget => format!("{owner}Grp{what}Minutes{ending}"),
        LimitScope::GroupRunMinutes => format!("{owner}Grp{what}RunMinutes{ending}"),
        LimitScope::UserRunMinutes => format!("Max{what}RunMinsPerUser"),
        LimitScope::AccountRunMinutes => format!("Max{what}RunMinsPerAccount"),
    }
}

pub(crate) fn show_shares(shares: Shares) -> String {
    if let Shares::Own(count) = shares {
        count.to_string()
    } else {
        "parent".into()
    }
}
