//! Changing accounts, users, associations and qualities of service. A request is carried out whole, or not at all.

use anyhow::{Context, Error, Result, ensure};
use axum::http::Method;
use muster_model::AccountTree;
use muster_proto::request;
use muster_slurm::accounts::Statement;
use muster_slurm::json::Empty;
use muster_slurm::json::accounts::QOS_FLAGS;
use muster_slurm::json::limits::{OF_ASSOCIATION, OF_QOS};
use muster_slurm::values::{list_of, one_of};
use schemars::JsonSchema;
use serde::Serialize;

use super::accounts::{self, ASSOCIATION_PARAMETERS};
use crate::call::Call;
use crate::failure::Failure;
use crate::members::Kind::{Limits, List, Number, Object, Objects, ReadOnly, Resources, Text};
use crate::members::{Given, Member};
use crate::route::Route;

const NAMED: &[Member] = &[("name", Text, ""), ("direct", ReadOnly, "")];
const ACCOUNT: &[Member] = &[
    ("name", Text, ""),
    ("description", Text, "Description"),
    ("organization", Text, "Organization"),
    ("coordinators", Objects(NAMED), ""),
    ("associations", ReadOnly, ""),
];
const USER: &[Member] = &[
    ("name", Text, ""),
    ("administrator_level", List, "AdminLevel"),
    ("default.account", Text, "DefaultAccount"),
    ("default.wckey", Text, "DefaultWCKey"),
    ("coordinators", Objects(NAMED), ""),
    ("default.qos", ReadOnly, ""),
    ("associations", ReadOnly, ""),
    ("wckeys", ReadOnly, ""),
    ("flags", ReadOnly, ""),
];
const ASSOCIATION: &[Member] = &[
    ("cluster", Text, ""),
    ("account", Text, ""),
    ("user", Text, ""),
    ("partition", Text, ""),
    ("is_default", crate::members::Kind::Flag, ""),
    ("parent_account", Text, "Parent"),
    ("shares_raw", Number, "Fairshare"),
    ("priority", Number, "Priority"),
    ("qos", List, "QOS"),
    ("default.qos", Text, "DefaultQOS"),
    ("", Limits(OF_ASSOCIATION), ""),
    ("id", ReadOnly, ""),
    ("lineage", ReadOnly, ""),
];
const QOS: &[Member] = &[
    ("name", Text, ""),
    ("description", Text, "Description"),
    ("priority", Number, "Priority"),
    ("flags", List, "Flags"),
    ("preempt.list", List, "Preempt"),
    ("preempt.mode", List, "PreemptMode"),
    ("limits.grace_time", Number, "GraceTime"),
    ("usage_factor", Number, "UsageFactor"),
    ("limits.", Limits(OF_QOS), ""),
    ("id", ReadOnly, ""),
];
const WCKEY: &[Member] = &[
    ("name", Text, ""),
    ("user", Text, ""),
    ("cluster", Text, ""),
    ("id", ReadOnly, ""),
];
const TERMS: &[Member] = &[
    ("parent", Text, "Parent"),
    ("fairshare", Number, "Fairshare"),
    ("priority", Number, "Priority"),
    ("qoslevel", List, "QOS"),
    ("defaultqos", Text, "DefaultQOS"),
    ("grpjobs", Number, "GrpJobs"),
    ("grpjobsaccrue", Number, "GrpJobsAccrue"),
    ("grpsubmitjobs", Number, "GrpSubmitJobs"),
    ("grpwall", Number, "GrpWall"),
    ("grptres", Resources, "GrpTRES"),
    ("grptresmins", Resources, "GrpTRESMins"),
    ("grptresrunmins", Resources, "GrpTRESRunMins"),
    ("maxjobs", Number, "MaxJobs"),
    ("maxjobsaccrue", Number, "MaxJobsAccrue"),
    ("maxsubmitjobs", Number, "MaxSubmitJobs"),
    ("maxwalldurationperjob", Number, "MaxWall"),
    ("maxtresminsperjob", Resources, "MaxTRESMins"),
    ("maxtresperjob", Resources, "MaxTRES"),
    ("maxtrespernode", Resources, "MaxTRESPerNode"),
];
const NEW_ACCOUNTS: &[Member] = &[
    ("association_condition.accounts", List, "Name"),
    ("association_condition.clusters", List, ""),
    ("association_condition.association", Object(TERMS), ""),
    ("account.description", Text, "Description"),
    ("account.organization", Text, "Organization"),
];
const NEW_USERS: &[Member] = &[
    ("association_condition.users", List, "Name"),
    ("association_condition.accounts", List, "Account"),
    ("association_condition.partitions", List, "Partition"),
    ("association_condition.wckeys", List, "WCKey"),
    ("association_condition.clusters", List, ""),
    ("association_condition.association", Object(TERMS), ""),
    ("user.adminlevel", List, "AdminLevel"),
    ("user.defaultaccount", Text, "DefaultAccount"),
    ("user.defaultwckey", Text, "DefaultWCKey"),
];

/// A body has the form of the answer that lists the same things.
macro_rules! list_of_objects {
    ($name:literal, $table:expr) => {
        &[
            ($name, Objects($table), ""),
            ("meta", ReadOnly, ""),
            ("errors", ReadOnly, ""),
            ("warnings", ReadOnly, ""),
        ]
    };
}
const ACCOUNTS: &[Member] = list_of_objects!("accounts", ACCOUNT);
const USERS: &[Member] = list_of_objects!("users", USER);
const ASSOCIATIONS: &[Member] = list_of_objects!("associations", ASSOCIATION);
const QOS_LIST: &[Member] = list_of_objects!("qos", QOS);
const WCKEYS: &[Member] = list_of_objects!("wckeys", WCKEY);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::POST, "slurmdb/accounts/", "Add or change accounts", |call| {
            set_each(call, ACCOUNTS, Edit::set_account)
        })
        .body(ACCOUNTS),
        Route::new(Method::POST, "slurmdb/users/", "Add or change users", |call| {
            set_each(call, USERS, Edit::set_user)
        })
        .body(USERS),
        Route::new(
            Method::POST,
            "slurmdb/associations/",
            "Add or change associations",
            |call| set_each(call, ASSOCIATIONS, Edit::set_association),
        )
        .body(ASSOCIATIONS),
        Route::new(
            Method::POST,
            "slurmdb/qos/",
            "Add or change qualities of service",
            |call| set_each(call, QOS_LIST, Edit::set_qos),
        )
        .body(QOS_LIST),
        Route::new(Method::POST, "slurmdb/wckeys/", "Give users wckeys", |call| {
            set_each(call, WCKEYS, Edit::set_wckey)
        })
        .body(WCKEYS),
        Route::new(
            Method::POST,
            "slurmdb/accounts_association/",
            "Add accounts, with their terms",
            add_accounts,
        )
        .body(NEW_ACCOUNTS),
        Route::new(
            Method::POST,
            "slurmdb/users_association/",
            "Add users to accounts",
            add_users,
        )
        .body(NEW_USERS),
        Route::new(
            Method::DELETE,
            "slurmdb/account/{account_name}",
            "Delete an account, and all below it",
            delete_account,
        ),
        Route::new(Method::DELETE, "slurmdb/user/{name}", "Delete a user", |call| {
            delete(call, "user").map(|_| Empty {})
        }),
        Route::new(
            Method::DELETE,
            "slurmdb/qos/{qos}",
            "Delete a quality of service",
            delete_qos,
        ),
        Route::new(
            Method::DELETE,
            "slurmdb/wckey/{id}",
            "Take a wckey from its user",
            delete_wckey,
        ),
        Route::new(
            Method::DELETE,
            "slurmdb/associations/",
            "Delete the associations that match",
            delete_associations,
        )
        .query(ASSOCIATION_PARAMETERS),
        Route::new(Method::DELETE, "slurmdb/association/", "The same", delete_associations)
            .query(ASSOCIATION_PARAMETERS),
    ]
}

/// A copy of the accounts, which the statements of `sacctmgr` change.
struct Edit<'a> {
    call: &'a Call,
    tree: AccountTree,
}

impl<'a> Edit<'a> {
    fn begin(call: &'a Call) -> Result<Self> {
        Ok(Self {
            call,
            tree: call.cluster.call(request::Accounts)?,
        })
    }

    fn commit(self) -> Result<()> {
        self.call.cluster.call(request::EditAccountTree(self.tree))
    }

    /// Returns whether it found anything to act on.
    fn run(&mut self, verb: &str, entity: &str, words: &[String]) -> Result<bool> {
        let words = [&[verb.into(), entity.into()], words].concat();
        Statement::parse(&words)
            .and_then(|statement| statement.apply(&mut self.tree))
            .map_err(Error::msg)
    }

    fn modify(&mut self, entity: &str, conditions: &[String], settings: Vec<String>) -> Result<()> {
        if !settings.is_empty() {
            self.run("modify", entity, &[conditions, &["set".into()], &settings].concat())?;
        }
        Ok(())
    }

    fn check_cluster(&self, names: Option<&str>) -> Result<()> {
        let is_ours = names.is_none_or(|names| names.is_empty() || names == self.call.cluster_name);
        ensure!(
            is_ours,
            "this is the cluster {}, and there is no other",
            self.call.cluster_name
        );
        Ok(())
    }

    fn set_account(&mut self, given: &Given) -> Result<()> {
        let name = given.required("name")?;
        self.run("add", "account", &[format!("Name={name}")])?;
        for coordinator in given.objects("coordinators") {
            self.run(
                "add",
                "coordinator",
                &[
                    format!("Account={name}"),
                    format!("Names={}", coordinator.required("name")?),
                ],
            )?;
        }
        self.modify("account", &[format!("Name={name}")], settings(given)?)
    }

    fn set_user(&mut self, given: &Given) -> Result<()> {
        let name = given.required("name")?;
        let named = format!("Name={name}");
        if !self.tree.users.contains_key(name) {
            let account = given
                .required("default.account")
                .context("a new user needs an account")?;
            self.run("add", "user", &[named.clone(), format!("Account={account}")])?;
        }
        for account in given.objects("coordinators") {
            self.run(
                "add",
                "coordinator",
                &[named.clone(), format!("Account={}", account.required("name")?)],
            )?;
        }
        self.modify("user", &[named], settings(given)?)
    }

    fn set_association(&mut self, given: &Given) -> Result<()> {
        self.check_cluster(given.text("cluster"))?;
        let account = given.required("account")?;
        let mut settings = settings(given)?;
        let Ok(user) = given.required("user") else {
            let named = [format!("Name={account}")];
            self.run("add", "account", &named)?;
            return self.modify("account", &named, settings);
        };
        let partition = given.text("partition").unwrap_or_default();
        let place = [
            format!("Name={user}"),
            format!("Account={account}"),
            format!("Partition={partition}"),
        ];
        self.run("add", "user", &place)?;
        settings.extend((given.text("is_default") == Some("yes")).then(|| format!("DefaultAccount={account}")));
        self.modify("user", &place, settings)
    }

    fn set_qos(&mut self, given: &Given) -> Result<()> {
        let named = [format!("Name={}", given.required("name")?)];
        self.run("add", "qos", &named)?;
        self.modify("qos", &named, settings(given)?)
    }

    fn set_wckey(&mut self, given: &Given) -> Result<()> {
        self.check_cluster(given.text("cluster"))?;
        let words = [
            format!("Name={}", given.required("user")?),
            format!("WCKey={}", given.required("name")?),
        ];
        self.run("add", "user", &words).map(drop)
    }
}

/// In the words that `sacctmgr` has for them.
fn settings(given: &Given) -> Result<Vec<String>> {
    let flags = QOS_FLAGS.map(|(name, word, _)| (name, word));
    let mut words = Vec::new();
    for (_, key, text) in given.keyed() {
        let value = match (key, text) {
            ("Parent" | "DefaultAccount" | "DefaultWCKey", "") | ("AdminLevel", "Not Set") => continue,
            ("PreemptMode", "DISABLED") => "cluster".into(),
            ("Flags", names) => list_of(names, |name| one_of(name, &flags))
                .map_err(Error::msg)
                .context("in flags")?
                .join(","),
            _ => text.into(),
        };
        words.push(format!("{key}={value}"));
    }
    Ok(words)
}

fn set_each<'a>(call: &'a Call, table: &[Member], set: fn(&mut Edit<'a>, &Given) -> Result<()>) -> Result<Empty> {
    let (body, list) = (Given::read(&call.json()?, table)?, table[0].0);
    body.objects(list)
        .next()
        .with_context(|| format!("the member {list} is missing"))?;
    let mut edit = Edit::begin(call)?;
    for (place, given) in body.objects(list).enumerate() {
        set(&mut edit, given).with_context(|| format!("nothing was changed, because of {list}[{place}]"))?;
    }
    edit.commit().map(|()| Empty {})
}

/// Returns the names, if anything was new.
fn add(call: &Call, table: &[Member], entity: &str) -> Result<String> {
    let body = Given::read(&call.json()?, table)?;
    let names = body.required(table[0].0)?;
    let mut words = settings(&body)?;
    for terms in body.objects("association_condition.association") {
        words.extend(settings(terms)?);
    }
    let mut edit = Edit::begin(call)?;
    edit.check_cluster(body.text("association_condition.clusters"))?;
    let is_new = edit.run("add", entity, &words)?;
    edit.commit()?;
    Ok(if is_new { names } else { "" }.into())
}

#[derive(Serialize, JsonSchema)]
struct AddedAccounts {
    added_accounts: String,
}

fn add_accounts(call: &mut Call) -> Result<AddedAccounts> {
    add(call, NEW_ACCOUNTS, "account").map(|added_accounts| AddedAccounts { added_accounts })
}

#[derive(Serialize, JsonSchema)]
struct AddedUsers {
    added_users: String,
}

fn add_users(call: &mut Call) -> Result<AddedUsers> {
    add(call, NEW_USERS, "user").map(|added_users| AddedUsers { added_users })
}

/// Returns the name of what the path names.
fn delete(call: &Call, entity: &str) -> Result<Vec<String>> {
    let mut edit = Edit::begin(call)?;
    if call.subject.contains(',') || !edit.run("delete", entity, &[format!("Name={}", call.subject)])? {
        return Err(Failure::not_found(entity, &call.subject));
    }
    edit.commit().map(|()| vec![call.subject.clone()])
}

#[derive(Serialize, JsonSchema)]
struct RemovedAccounts {
    removed_accounts: Vec<String>,
}

fn delete_account(call: &mut Call) -> Result<RemovedAccounts> {
    delete(call, "account").map(|removed_accounts| RemovedAccounts { removed_accounts })
}

#[derive(Serialize, JsonSchema)]
struct RemovedQos {
    removed_qos: Vec<String>,
}

fn delete_qos(call: &mut Call) -> Result<RemovedQos> {
    delete(call, "qos").map(|removed_qos| RemovedQos { removed_qos })
}

#[derive(Serialize, JsonSchema)]
struct DeletedWckeys {
    deleted_wckeys: Vec<String>,
}

fn delete_wckey(call: &mut Call) -> Result<DeletedWckeys> {
    let keys = accounts::wckey(call)?.wckeys;
    let mut edit = Edit::begin(call)?;
    for key in &keys {
        edit.run(
            "delete",
            "user",
            &[format!("Name={}", key.user), format!("WCKey={}", key.name)],
        )?;
    }
    edit.commit()?;
    Ok(DeletedWckeys {
        deleted_wckeys: keys.into_iter().map(|key| key.name).collect(),
    })
}

#[derive(Serialize, JsonSchema)]
struct RemovedAssociations {
    removed_associations: Vec<String>,
}

fn delete_associations(call: &mut Call) -> Result<RemovedAssociations> {
    let is_chosen = ["account", "user", "id"].iter().any(|name| !call.list(name).is_empty());
    ensure!(is_chosen, "say which, with account, user or id");
    let mut edit = Edit::begin(call)?;
    let before = edit.tree.clone();
    let mut removed_associations = Vec::new();
    for row in accounts::rows(call, &before, "association")? {
        let (account, partition) = (row.account.unwrap_or_default(), row.partition);
        match row.user {
            Some(user) => edit.run(
                "delete",
                "user",
                &[
                    format!("Name={user}"),
                    format!("Account={account}"),
                    format!("Partition={partition}"),
                ],
            ),
            None => edit.run("delete", "account", &[format!("Name={account}")]),
        }?;
        removed_associations.push(format!(
            "C = {} A = {account} U = {} P = {partition}",
            row.cluster,
            row.user.unwrap_or_default()
        ));
    }
    edit.commit().map(|()| RemovedAssociations { removed_associations })
}
