//! Reading accounts, users, associations and qualities of service.

use anyhow::{Error, Result};
use axum::http::Method;
use muster_model::AccountTree;
use muster_proto::request;
use muster_slurm::accounts::Statement;
use muster_slurm::accounts::fields::Row;
use muster_slurm::json::accounts::{Accounts, Associations, Clusters, QosList, Users, Wckeys, association_id};
use muster_slurm::json::common::{Resource, Resources};
use schemars::JsonSchema;
use serde::Serialize;

use crate::call::Call;
use crate::failure::Failure;
use crate::route::Route;

pub(super) const ASSOCIATION_PARAMETERS: &[&str] = &["account", "cluster", "id", "partition", "qos", "user"];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "slurmdb/accounts/", "List the accounts", accounts).query(&["WithAssociations"]),
        Route::new(
            Method::GET,
            "slurmdb/account/{account_name}",
            "Show an account",
            accounts,
        )
        .query(&["with_assocs"]),
        Route::new(Method::GET, "slurmdb/users/", "List the users", users).query(&["with_assocs"]),
        Route::new(Method::GET, "slurmdb/user/{name}", "Show a user", users).query(&["with_assocs"]),
        Route::new(Method::GET, "slurmdb/associations/", "List associations", associations)
            .query(ASSOCIATION_PARAMETERS),
        Route::new(Method::GET, "slurmdb/association/", "The same", associations).query(ASSOCIATION_PARAMETERS),
        Route::new(Method::GET, "slurmdb/qos/", "List the qualities of service", qos).query(&["name"]),
        Route::new(Method::GET, "slurmdb/qos/{qos}", "Show a quality of service", qos),
        Route::new(Method::GET, "slurmdb/wckeys/", "List the wckeys", wckeys).query(&["cluster", "name", "user"]),
        Route::new(Method::GET, "slurmdb/wckey/{id}", "Show a wckey", wckey),
        Route::new(Method::GET, "slurmdb/tres/", "List the kinds of resource", resources),
        Route::new(Method::GET, "slurmdb/clusters/", "Show the one cluster", clusters),
        Route::new(
            Method::GET,
            "slurmdb/cluster/{cluster_name}",
            "The same, by its name",
            clusters,
        ),
        Route::new(Method::GET, "slurmdb/config", "Show all of those at once", everything),
    ]
}

/// What `sacctmgr show` lists for the parameters.
pub(super) fn rows<'a>(call: &'a Call, tree: &'a AccountTree, entity: &str) -> Result<Vec<Row<'a>>> {
    let mut words = ["show", entity, "withassoc"].map(String::from).to_vec();
    let given = ["name", "account", "cluster", "partition", "qos", "user"]
        .map(|key| Some(format!("{key}={}", call.parameter(key)?)));
    words.extend(given.into_iter().flatten());
    let mut rows = Statement::parse(&words)
        .map_err(Error::msg)?
        .rows(tree, &call.cluster_name);
    let ids = call.list("id");
    rows.retain(|row| {
        ids.is_empty()
            || ids.contains(
                &association_id(
                    row.account.unwrap_or_default(),
                    row.user.unwrap_or_default(),
                    row.partition,
                )
                .to_string(),
            )
    });
    Ok(rows)
}

/// All rows, or those of what the path names.
fn listing<T>(
    call: &Call,
    entity: &str,
    name: for<'a> fn(&Row<'a>) -> Option<&'a str>,
    make: impl Fn(&[Row]) -> T,
) -> Result<T> {
    let tree = call.cluster.call(request::Accounts)?;
    let mut rows = rows(call, &tree, entity)?;
    if !call.subject.is_empty() {
        rows.retain(|row| name(row) == Some(&call.subject));
        rows.first().ok_or_else(|| Failure::not_found(entity, &call.subject))?;
    }
    Ok(make(&rows))
}

fn accounts(call: &mut Call) -> Result<Accounts> {
    let with_associations = call.flag("with_assocs") || call.flag("WithAssociations");
    listing(
        call,
        "account",
        |row| row.account,
        |rows| Accounts::new(rows, with_associations),
    )
}

fn users(call: &mut Call) -> Result<Users> {
    listing(
        call,
        "user",
        |row| row.user,
        |rows| Users::new(rows, call.flag("with_assocs")),
    )
}

fn associations(call: &mut Call) -> Result<Associations> {
    listing(call, "association", |_| None, Associations::new)
}

fn qos(call: &mut Call) -> Result<QosList> {
    listing(call, "qos", |row| Some(row.qos?.0), QosList::new)
}

fn wckeys(call: &mut Call) -> Result<Wckeys> {
    listing(call, "wckey", |_| None, Wckeys::new)
}

pub(super) fn wckey(call: &mut Call) -> Result<Wckeys> {
    let id = std::mem::take(&mut call.subject);
    let mut all = wckeys(call)?;
    all.wckeys.retain(|key| key.id.to_string() == id);
    all.wckeys
        .first()
        .ok_or_else(|| Failure::not_found("wckey with the id", &id))?;
    Ok(all)
}

fn resources(call: &mut Call) -> Result<Resources> {
    Ok(Resources {
        all: Resource::all(&call.cluster.view()?),
    })
}

fn clusters(call: &mut Call) -> Result<Clusters> {
    let about = call.cluster.about()?;
    if !call.subject.is_empty() && call.subject != about.config.name {
        return Err(Failure::not_found("cluster", &call.subject));
    }
    Ok(Clusters::new(&call.cluster.view()?, about.host, about.config.port))
}

#[derive(Serialize, JsonSchema)]
struct Everything {
    #[serde(flatten)]
    clusters: Clusters,
    tres: Vec<Resource>,
    #[serde(flatten)]
    accounts: Accounts,
    #[serde(flatten)]
    users: Users,
    #[serde(flatten)]
    qos: QosList,
    #[serde(flatten)]
    wckeys: Wckeys,
    #[serde(flatten)]
    associations: Associations,
}

fn everything(call: &mut Call) -> Result<Everything> {
    Ok(Everything {
        clusters: clusters(call)?,
        tres: resources(call)?.all,
        accounts: accounts(call)?,
        users: users(call)?,
        qos: qos(call)?,
        wckeys: wckeys(call)?,
        associations: associations(call)?,
    })
}
