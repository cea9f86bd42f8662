//! Dependencies, such as `afterok:12:13,afterany:14_2`.

use muster_model::{Awaited, Condition, ConditionState, Dependency, DependencyTarget, DependencyType, JobId};

use super::{Parsed, number, one_of};

const KINDS: [(&str, DependencyType); 5] = [
    ("after", DependencyType::Started { minutes_ago: 0 }),
    ("afterany", DependencyType::Ended),
    ("afterok", DependencyType::Succeeded),
    ("afternotok", DependencyType::Failed),
    ("aftercorr", DependencyType::CounterpartSucceeded),
];

pub fn parse(text: &str) -> Parsed<Option<Dependency>> {
    if text.is_empty() || text == "0" {
        return Ok(None);
    }
    if text.contains(',') && text.contains('?') {
        return Err("join all the conditions with a comma, or all with ?".into());
    }
    let mut awaited = Vec::new();
    for item in text.split([',', '?']) {
        // Without burst buffers, the end of their work is the end of the job.
        let item = item.replace("afterburstbuffer:", "afterany:");
        // What `squeue` prints may be handed back.
        let item = item.trim_end_matches("(unfulfilled)").trim_end_matches("(failed)");
        match item.split_once(':') {
            None if item.eq_ignore_ascii_case("singleton") => awaited.push(Awaited::Singleton),
            None => awaited.push(job(DependencyType::Ended, item)?),
            Some((kind, ids)) => {
                let dependency_type = one_of(kind, &KINDS)?;
                ids.split(':')
                    .try_for_each(|id| job(dependency_type, id).map(|job| awaited.push(job)))?;
            }
        }
    }
    let conditions = awaited
        .into_iter()
        .map(|on| Condition {
            on,
            verdict: ConditionState::Open,
        })
        .collect();
    Ok(Some(Dependency {
        any: text.contains('?'),
        conditions,
    }))
}

fn job(dependency_type: DependencyType, text: &str) -> Parsed<Awaited> {
    let (id, dependency_type) = match text.split_once('+') {
        Some((id, minutes)) if matches!(dependency_type, DependencyType::Started { .. }) => (
            id,
            DependencyType::Started {
                minutes_ago: number(minutes)?,
            },
        ),
        _ => (text, dependency_type),
    };
    let target = match id.split_once('_') {
        Some((id, "*")) => number(id).map(|id| DependencyTarget::Array(JobId(id))),
        Some((id, task)) => number(id).and_then(|id| Ok(DependencyTarget::Task(JobId(id), number(task)?))),
        None => number(id).map(|id| DependencyTarget::Job(JobId(id))),
    };
    target
        .map(|target| Awaited::Job(dependency_type, target))
        .map_err(|_| format!("{text:?} is not a job id; write such as afterok:1234"))
}

/// Whether each condition is followed by its state, such as `(unfulfilled)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    WithVerdicts,
    AsAsked,
}

pub fn show(dependency: &Dependency, detail: Detail) -> String {
    let show_one = |condition: &Condition| {
        let verdict = match condition.verdict {
            _ if detail == Detail::AsAsked => "",
            ConditionState::Hopeless => "(failed)",
            ConditionState::Open | ConditionState::Met => "(unfulfilled)",
        };
        let Awaited::Job(dependency_type, target) = condition.on else {
            return format!("singleton{verdict}");
        };
        let kind = KINDS
            .iter()
            .find(|(_, kind)| *kind == dependency_type)
            .map_or("after", |(name, _)| name);
        let task = match target {
            DependencyTarget::Job(_) => String::new(),
            DependencyTarget::Array(_) => "_*".into(),
            DependencyTarget::Task(_, task) => format!("_{task}"),
        };
        let delay = if let DependencyType::Started {
            minutes_ago: minutes @ 1..,
        } = dependency_type
        {
            format!("+{minutes}")
        } else {
            String::new()
        };
        format!("{kind}:{}{task}{delay}{verdict}", target.id())
    };
    dependency
        .conditions
        .iter()
        .map(show_one)
        .collect::<Vec<_>>()
        .join(if dependency.any { "?" } else { "," })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spells_out_the_short_forms() {
        assert_eq!(
            show(&parse("7,afterok:8:9_2").unwrap().unwrap(), Detail::AsAsked),
            "afterany:7,afterok:8,afterok:9_2"
        );
        for text in [
            "afterok:",
            "afterok:name",
            "whenever:1",
            "after:1,after:2?after:3",
            "afterok:1+5",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn prints_what_it_reads(
            items in prop::collection::vec(r"singleton|after:[1-9]\+[1-9]|after(any|ok|notok|corr)?:[1-9][0-9]{0,5}(_\*|_[0-9])?", 1..5),
            separator in "[,?]",
        ) {
            let text = items.join(&separator);
            let dependency = parse(&text).unwrap().unwrap();
            prop_assert_eq!(show(&dependency, Detail::AsAsked), text);
            prop_assert_eq!(parse(&show(&dependency, Detail::WithVerdicts)), Ok(Some(dependency)));
        }
    }
}
