//! The `Key=Value` settings of accounts, users and qualities of service: reading them, and writing them back.

use std::collections::BTreeSet;

use muster_model::{Account, Association, LimitScope, Limits, Qos, QosChoice, Role, Shares, Tres, User};

use crate::fields::{Style, Value};
use crate::values::billing::decimal;
use crate::values::keyword;
use crate::values::limits::{self, Limit, resource_name};
use crate::values::{PREEMPT_MODES, Parsed, list, name_of, number, one_of, optional};
use muster_model::{Decimal, QosFlag};

/// How a dump spells shares that are the parent's.
const PARENTS_SHARES: u32 = i32::MAX as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Description,
    Organization,
    Parent,
    DefaultAccount,
    AdminLevel,
    Coordinator,
    Shares,
    Priority,
    Qos,
    DefaultQos,
    RawUsage,
    Preempt,
    PreemptMode,
    GraceTime,
    ExemptTime,
    Flags,
    UsageFactor,
    Wckeys,
    DefaultWckey,
    Limit(Limit),
}

/// In the order in which Slurm lists them, after `DenyOnLimit`.
const FLAGS: [(&str, QosFlag); 7] = [
    ("PartitionMaxNodes", QosFlag::AnyMaxNodes),
    ("PartitionMinNodes", QosFlag::AnyMinNodes),
    ("OverPartQOS", QosFlag::OverPartition),
    ("PartitionTimeLimit", QosFlag::AnyTime),
    ("RequiresReservation", QosFlag::NeedsReservation),
    ("NoDecay", QosFlag::NoFading),
    ("UsageFactorSafe", QosFlag::SafeFactor),
];

pub(super) fn show_flags(qos: &Qos) -> String {
    let others = FLAGS
        .iter()
        .filter(|(_, flag)| qos.flags.contains(flag))
        .map(|(name, _)| *name);
    Vec::from_iter(
        qos.refuses_over_limit
            .then_some("DenyOnLimit")
            .into_iter()
            .chain(others),
    )
    .join(",")
}

const KEYS: [(&str, Key); 19] = [
    ("GraceTime", Key::GraceTime),
    ("PreemptExemptTime", Key::ExemptTime),
    ("UsageFactor", Key::UsageFactor),
    ("WCKeys WCKey", Key::Wckeys),
    ("DefaultWCKey", Key::DefaultWckey),
    ("Description Descr", Key::Description),
    ("Organization", Key::Organization),
    ("Parent", Key::Parent),
    ("DefaultAccount", Key::DefaultAccount),
    ("AdminLevel", Key::AdminLevel),
    ("Coordinator", Key::Coordinator),
    ("Fairshare Shares", Key::Shares),
    ("Priority", Key::Priority),
    ("QOS QOSLevel", Key::Qos),
    ("DefaultQOS", Key::DefaultQos),
    ("RawUsage", Key::RawUsage),
    ("Preempt", Key::Preempt),
    ("PreemptMode", Key::PreemptMode),
    ("Flags", Key::Flags),
];

#[derive(Clone, Debug)]
pub(super) struct Setting {
    pub key: Key,
    name: String,
    /// The `+` or `-` before the equals sign, if there was one.
    sign: Option<char>,
    pub value: String,
}

pub(super) type Written = Vec<(&'static str, String)>;

impl Setting {
    pub(super) fn parse(name: &str, value: &str) -> Parsed<Self> {
        let keys: Vec<_> = KEYS
            .into_iter()
            .chain(limits::NAMES.map(|(names, limit)| (names, Key::Limit(limit))))
            .collect();
        let plain = name.trim_end_matches(['+', '-']);
        let sign = name.chars().last().filter(|last| "+-".contains(*last));
        let unknown =
            |_| format!("Unknown option: {name}\nMuster has no such setting; sacctmgr --help lists those that it has.");
        let key = keyword(plain, &keys).map_err(unknown)?;
        if sign.is_some() && !matches!(key, Key::Qos | Key::Preempt | Key::Flags | Key::Wckeys) {
            return Err(format!("{plain} is no list, so it takes = and not {name}="));
        }
        Ok(Self {
            key,
            name: name.into(),
            sign,
            value: value.trim_matches(['\'', '"']).into(),
        })
    }

    /// Puts the setting before what is wrong with it.
    fn attempt(&self, change: impl FnOnce(&str) -> Parsed<()>) -> Parsed<()> {
        change(&self.value).map_err(|why| format!("{}={}: {why}", self.name, self.value))
    }

    /// The names, each with whether it is added or taken away, unless they are all that there is to be.
    fn names(&self) -> Vec<(String, Option<bool>)> {
        let name = |item: String| {
            let sign = item.chars().next().filter(|first| "+-".contains(*first)).or(self.sign);
            (
                item.trim_start_matches(['+', '-']).to_owned(),
                sign.map(|sign| sign == '+'),
            )
        };
        list(&self.value.to_lowercase())
            .into_iter()
            .filter(|item| item != "-1")
            .map(name)
            .collect()
    }

    fn change_set(&self, set: &mut BTreeSet<String>) {
        if self.sign.is_none() && self.names().iter().all(|(_, is_added)| is_added.is_none()) {
            set.clear();
        }
        for (name, is_added) in self.names() {
            let _ = if is_added == Some(false) {
                set.remove(&name)
            } else {
                set.insert(name)
            };
        }
    }

    fn change_qos_choice(&self, choice: &mut QosChoice) {
        let names = self.names();
        match &mut choice.all {
            _ if names.is_empty() => *choice = QosChoice::default(),
            Some(all) => self.change_set(all),
            None if names.iter().all(|(_, is_added)| is_added.is_none()) => {
                *choice = QosChoice {
                    all: Some(names.into_iter().map(|(name, _)| name).collect()),
                    ..QosChoice::default()
                }
            }
            None => choice.exceptions.extend(
                names
                    .into_iter()
                    .map(|(name, is_added)| (name, is_added != Some(false))),
            ),
        }
        // An empty list means the parent's, as it does in a dump.
        choice.all.take_if(|all| all.is_empty());
    }

    /// A list of resources or flags as one setting for each, and any other as itself.
    pub(super) fn item_by_item(self) -> Vec<Self> {
        match self.key {
            Key::Flags | Key::Limit((_, None)) => list(&self.value)
                .into_iter()
                .map(|value| Self {
                    value,
                    sign: Some('+'),
                    ..self.clone()
                })
                .collect(),
            _ => vec![self],
        }
    }

    /// Whether a value that is refused here can be one that Slurm has.
    pub(super) fn may_be_unsupported(&self) -> bool {
        let is_unknown_resource = || limits::resource(self.value.split('=').next().unwrap_or_default()).is_err();
        matches!(self.key, Key::Flags | Key::PreemptMode)
            || (matches!(self.key, Key::Limit((_, None))) && is_unknown_resource())
    }

    pub(super) fn is_about_user(&self) -> bool {
        matches!(
            self.key,
            Key::DefaultAccount | Key::AdminLevel | Key::Coordinator | Key::Wckeys | Key::DefaultWckey
        )
    }

    pub(super) fn apply_to_user(&self, user: &mut User) -> Parsed<()> {
        self.attempt(|text| {
            match self.key {
                Key::DefaultAccount => user.default_account = text.to_lowercase(),
                Key::AdminLevel => user.role = keyword(text, &ROLES)?,
                Key::Wckeys => {
                    self.change_set(&mut user.wckeys);
                    user.default_wckey.take_if(|key| !user.wckeys.contains(key));
                }
                Key::DefaultWckey => {
                    user.default_wckey = self.names().pop().map(|(name, _)| name);
                    user.wckeys.extend(user.default_wckey.clone());
                }
                _ => self.change_set(&mut user.coordinates),
            }
            Ok(())
        })
    }

    pub(super) fn apply_to_account(&self, account: &mut Account) -> Parsed<()> {
        match self.key {
            Key::Description => account.description = optional(&self.value),
            Key::Organization => account.organization = optional(&self.value),
            Key::Parent => account.parent = Some(self.value.to_lowercase()),
            _ => return self.apply_to_association(&mut account.association),
        }
        Ok(())
    }

    pub(super) fn apply_to_association(&self, association: &mut Association) -> Parsed<()> {
        self.attempt(|text| {
            match self.key {
                Key::Shares if text.eq_ignore_ascii_case("parent") || number(text) == Ok(PARENTS_SHARES) => {
                    association.shares = Shares::Parent
                }
                Key::Shares => association.shares = unless_cleared(text)?.map(Shares::Own).unwrap_or_default(),
                Key::Priority => association.priority = unless_cleared(text)?,
                Key::Qos => self.change_qos_choice(&mut association.qos),
                Key::DefaultQos => association.default_qos = self.names().pop().map(|(name, _)| name),
                Key::RawUsage => one_of(text, &[("0", ())])?,
                Key::Limit(
                    (
                        LimitScope::Account
                        | LimitScope::JobLeast
                        | LimitScope::UserRunMinutes
                        | LimitScope::AccountRunMinutes,
                        _,
                    )
                    | (LimitScope::User, None | Some(Tres::Cpus | Tres::Nodes)),
                ) => {
                    return Err(
                        "only a qos has that; for one user or account, use GrpTRES, GrpJobs or GrpSubmitJobs".into(),
                    );
                }
                Key::Limit(limit) => limits::set(&mut association.limits, limit, text)?,
                _ => return Err("that cannot be set here".into()),
            }
            Ok(())
        })
    }

    pub(super) fn apply_to_qos(&self, qos: &mut Qos) -> Parsed<()> {
        self.attempt(|text| {
            match self.key {
                Key::Description => qos.description = optional(text),
                Key::Priority => qos.priority = unless_cleared(text)?.unwrap_or(0),
                Key::Preempt => self.change_set(&mut qos.preempts),
                Key::PreemptMode => qos.preemption = crate::values::preempt_mode(text)?,
                // It is typed in seconds, and listed as a time.
                Key::GraceTime if text.contains(':') => qos.grace_seconds = Some(crate::values::seconds(text)?),
                Key::GraceTime => qos.grace_seconds = unless_cleared(text)?,
                Key::ExemptTime => {
                    qos.exempt_seconds = (text != "-1").then(|| crate::values::seconds(text)).transpose()?
                }
                Key::Flags => {
                    let mut flags = BTreeSet::from_iter(list(&show_flags(qos).to_lowercase()));
                    self.change_set(&mut flags);
                    let refuses_over_limit = flags.remove("denyonlimit");
                    let flag = |name: &String| {
                        one_of(name, &FLAGS)
                            .map_err(|_| format!("{name} is not supported; sacctmgr --help lists the flags"))
                    };
                    qos.flags = flags.iter().map(flag).collect::<Parsed<_>>()?;
                    qos.refuses_over_limit = refuses_over_limit;
                }
                Key::RawUsage => one_of(text, &[("0", ())])?,
                Key::UsageFactor => {
                    let factor = (text != "-1").then(|| decimal(text)).transpose()?;
                    qos.usage_factor = factor.filter(|&factor| factor != Decimal::ONE);
                }
                Key::Limit(limit) => limits::set(&mut qos.limits, limit, text)?,
                _ => return Err("a qos has no such setting".into()),
            }
            Ok(())
        })
    }
}

fn unless_cleared(text: &str) -> Parsed<Option<u32>> {
    (text != "-1").then(|| number(text)).transpose()
}

const ROLES: [(&str, Role); 3] = [
    ("None", Role::User),
    ("Operator", Role::Operator),
    ("Administrator", Role::Administrator),
];

pub(crate) fn show_role(role: Role) -> &'static str {
    ROLES.iter().find(|row| row.1 == role).unwrap_or(&ROLES[2]).0
}

/// Some limits have another name on a QOS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LimitsOf {
    Qos,
    Association,
}

fn written<const N: usize>(settings: [(&'static str, Option<String>); N], limits: &Limits, owner: LimitsOf) -> Written {
    let limit = |(names, limit): (&'static str, Limit)| {
        let name = names
            .split(' ')
            .find(|name| owner == LimitsOf::Qos && name.ends_with("PerUser"))
            .or(names.split(' ').next())?;
        let is_listed_elsewhere = limit.1.is_some_and(|measure| limits::resource_name(measure).is_some());
        Some((
            name,
            show_limit(limits.iter().map(|(key, &most)| (key, most)), limit).filter(|_| !is_listed_elsewhere)?,
        ))
    };
    let plain = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
    plain.chain(limits::NAMES.into_iter().filter_map(limit)).collect()
}

fn quoted(text: impl AsRef<str>) -> String {
    format!("'{}'", text.as_ref())
}

fn quoted_list(names: impl IntoIterator<Item = String>) -> Option<String> {
    optional(&Vec::from_iter(names).join(",")).map(quoted)
}

pub(super) fn of_association(association: &Association) -> Written {
    let exceptions = association
        .qos
        .exceptions
        .iter()
        .map(|(name, &is_added)| format!("{}{name}", if is_added { '+' } else { '-' }));
    let settings = [
        ("DefaultQOS", association.default_qos.as_ref().map(quoted)),
        (
            "Fairshare",
            Some(
                if let Shares::Own(count) = association.shares {
                    count
                } else {
                    PARENTS_SHARES
                }
                .to_string(),
            ),
        ),
        ("Priority", association.priority.map(|priority| priority.to_string())),
        (
            "QOS",
            quoted_list(association.qos.all.iter().flatten().cloned().chain(exceptions)),
        ),
    ];
    written(settings, &association.limits, LimitsOf::Association)
}

pub(super) fn of_account(account: &Account) -> Written {
    let texts = [
        ("Description", account.description.as_ref().map(quoted)),
        ("Organization", account.organization.as_ref().map(quoted)),
    ];
    [
        written(texts, &Limits::new(), LimitsOf::Association),
        of_association(&account.association),
    ]
    .concat()
}

pub(super) fn of_user(user: &User) -> Written {
    let settings = [
        ("DefaultAccount", Some(quoted(&user.default_account))),
        (
            "AdminLevel",
            (user.role != Role::User).then(|| quoted(show_role(user.role))),
        ),
        ("Coordinator", quoted_list(user.coordinates.clone())),
        ("DefaultWCKey", user.default_wckey.as_ref().map(quoted)),
        ("WCKeys", quoted_list(user.wckeys.clone())),
    ];
    written(settings, &Limits::new(), LimitsOf::Association)
}

pub(super) fn of_qos(qos: &Qos) -> Written {
    let settings = [
        ("Description", qos.description.as_ref().map(quoted)),
        ("Flags", optional(&show_flags(qos)).map(quoted)),
        ("UsageFactor", qos.usage_factor.map(|factor| factor.get().to_string())),
        ("GraceTime", qos.grace_seconds.map(|seconds| seconds.to_string())),
        (
            "PreemptExemptTime",
            qos.exempt_seconds
                .map(|seconds| format!("'{}'", muster_model::ClockTime(seconds.into()))),
        ),
        ("Preempt", quoted_list(qos.preempts.clone())),
        (
            "PreemptMode",
            qos.preemption.map(|_| quoted(name_of(&qos.preemption, &PREEMPT_MODES))),
        ),
        ("Priority", (qos.priority > 0).then(|| qos.priority.to_string())),
    ];
    written(settings, &qos.limits, LimitsOf::Qos)
}

/// `limits` are in their order.
pub(crate) fn show_limit<'a>(
    limits: impl Iterator<Item = (&'a (LimitScope, Tres), u64)>,
    (scope, measure): Limit,
) -> Option<String> {
    let mut in_scope = limits
        .filter(|(key, _)| key.0 == scope)
        .map(|(key, most)| (&key.1, most));
    if let Some(measure) = measure {
        return in_scope
            .find(|(listed, _)| *listed == measure)
            .map(|(_, most)| most.to_string());
    }
    let item = |(measure, most): (&Tres, u64)| {
        let amount = if *measure == Tres::MemoryMb {
            Value::Megabytes(most).show(&Style::default())
        } else {
            most.to_string()
        };
        // A size that is shown with a fraction could not be read back.
        let amount = if amount.contains('.') {
            format!("{most}M")
        } else {
            amount
        };
        Some(format!("{}={amount}", resource_name(measure)?))
    };
    let (billing, others): (Vec<_>, Vec<_>) = in_scope.partition(|(measure, _)| **measure == Tres::Billing);
    optional(&Vec::from_iter(billing.into_iter().chain(others).filter_map(item)).join(","))
}
