//! The words of `scontrol update NodeName=…` and `scontrol reboot`.

use muster_model::{NextState, NodeChange, RebootRequest, Urgency};

use crate::values::{Parsed, keyword, name_of, one_of};

pub(crate) const NEXT_STATES: [(&str, NextState); 2] = [("RESUME", NextState::Resume), ("DOWN", NextState::Down)];

const POWER_DOWNS: [(&str, Urgency); 3] = [
    ("POWER_DOWN", Urgency::WhenIdle),
    ("POWER_DOWN_ASAP", Urgency::Asap),
    ("POWER_DOWN_FORCE", Urgency::Force),
];

pub(crate) fn update(pairs: &[(&str, String)]) -> Parsed<NodeChange> {
    let mut values = [""; 2];
    for (key, value) in pairs {
        values[keyword(key, &[("State", 0), ("Reason", 1)])?] = value;
    }
    let [state, reason] = values;
    let mut states = vec![
        ("DRAIN", NodeChange::Drain(reason.into())),
        ("DOWN", NodeChange::Down(reason.into())),
        ("RESUME", NodeChange::Resume),
        ("IDLE", NodeChange::Resume),
        ("UNDRAIN", NodeChange::Undrain),
        ("CANCEL_REBOOT", NodeChange::CancelReboot),
        ("POWER_UP", NodeChange::PowerUp),
    ];
    let given = Some(reason.to_owned()).filter(|reason| !reason.is_empty());
    states.extend(POWER_DOWNS.map(|(name, urgency)| (name, NodeChange::PowerDown(urgency, given.clone()))));
    match one_of(state, &states).map_err(|why| format!("the State {why}"))? {
        NodeChange::Drain(_) | NodeChange::Down(_) if reason.is_empty() => Err("say why, with Reason=TEXT".into()),
        change => Ok(change),
    }
}

/// Returns the host list, as it was written, and the request.
pub fn reboot(words: &[String]) -> Parsed<(String, RebootRequest)> {
    let mut request = RebootRequest::default();
    let mut lists = Vec::new();
    for word in words {
        match word.split_once('=') {
            Some((key, value)) => match keyword(key, &["NextState", "Reason"].map(|key| (key, key)))? {
                "Reason" => request.reason = Some(value.into()),
                _ => request.next_state = Some(one_of(value, &NEXT_STATES).map_err(|why| format!("NextState {why}"))?),
            },
            None if word.eq_ignore_ascii_case("ASAP") => request.urgency = Urgency::Asap,
            None => lists.push(word.as_str()),
        }
    }
    if request.urgency == Urgency::Asap {
        request.next_state.get_or_insert(NextState::Resume);
    }
    Ok((lists.join(","), request))
}

pub(crate) fn show(change: &NodeChange) -> String {
    let because = |reason: &Option<String>| {
        reason
            .iter()
            .map(|reason| format!(" Reason={reason}"))
            .collect::<String>()
    };
    match change {
        NodeChange::Drain(reason) => format!("State=DRAIN Reason={reason}"),
        NodeChange::Down(reason) => format!("State=DOWN Reason={reason}"),
        NodeChange::Undrain => "State=UNDRAIN".into(),
        NodeChange::Resume => "State=RESUME".into(),
        NodeChange::Weight(weight) => format!("Weight={weight}"),
        NodeChange::CancelReboot => "State=CANCEL_REBOOT".into(),
        NodeChange::PowerUp => "State=POWER_UP".into(),
        NodeChange::PowerDown(urgency, reason) => {
            format!("State={}{}", name_of(urgency, &POWER_DOWNS), because(reason))
        }
        NodeChange::Reboot(request) => {
            let asap = if request.urgency == Urgency::Asap { " ASAP" } else { "" };
            let next = request
                .next_state
                .map(|state| format!(" NextState={}", name_of(&state, &NEXT_STATES)));
            format!("reboot{asap}{}{}", next.unwrap_or_default(), because(&request.reason))
        }
    }
}
