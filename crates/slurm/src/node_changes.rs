//! The words of `scontrol update NodeName=…` and `scontrol reboot`.

use muster_model::{NextState, NodeChange, RebootRequest, Urgency};

use crate::values::{Parsed, keyword, list, name_of, number, one_of, optional};

pub(crate) const NEXT_STATES: [(&str, NextState); 2] = [("RESUME", NextState::Resume), ("DOWN", NextState::Down)];

const POWER_DOWNS: [(&str, Urgency); 3] = [
    ("POWER_DOWN", Urgency::WhenIdle),
    ("POWER_DOWN_ASAP", Urgency::Asap),
    ("POWER_DOWN_FORCE", Urgency::Force),
];

#[derive(Clone, Copy)]
enum Key {
    State,
    Reason,
    Weight,
    AvailableFeatures,
    ActiveFeatures,
    Comment,
    Extra,
}

const KEYS: [(&str, Key); 7] = [
    ("State", Key::State),
    ("Reason", Key::Reason),
    ("Weight", Key::Weight),
    ("AvailableFeatures Features", Key::AvailableFeatures),
    ("ActiveFeatures", Key::ActiveFeatures),
    ("Comment", Key::Comment),
    ("Extra", Key::Extra),
];

pub(crate) fn update(pairs: &[(&str, String)]) -> Parsed<Vec<NodeChange>> {
    let mut changes = Vec::new();
    let (mut state, mut reason, mut available, mut active) = (None, None, None, None);
    for (key, value) in pairs {
        let in_context = |why| format!("{key}={value}: {why}");
        match keyword(key, &KEYS).map_err(|why| in_context(format!("{why}; a node's hardware is in muster.toml")))? {
            Key::State => state = Some(value.as_str()),
            Key::Reason => reason = Some(value.as_str()),
            Key::Weight => changes.push(NodeChange::Weight(number(value).map_err(in_context)?)),
            Key::AvailableFeatures => available = Some(list(value)),
            Key::ActiveFeatures => active = Some(list(value)),
            Key::Comment => changes.push(NodeChange::Comment(optional(value))),
            Key::Extra => changes.push(NodeChange::Extra(optional(value))),
        }
    }
    // A node has one list, and it is the active features that jobs get.
    changes.extend(active.or(available).map(NodeChange::Features));
    if state.or(reason).is_some() {
        changes.push(change_of_state(state.unwrap_or_default(), reason.unwrap_or_default())?);
    }
    Ok(changes)
}

fn change_of_state(state: &str, reason: &str) -> Parsed<NodeChange> {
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
        NodeChange::Features(features) => format!("AvailableFeatures={}", features.join(",")),
        NodeChange::Comment(text) => format!("Comment={}", text.as_deref().unwrap_or_default()),
        NodeChange::Extra(text) => format!("Extra={}", text.as_deref().unwrap_or_default()),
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
