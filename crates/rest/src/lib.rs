//! `slurmrestd`: Slurm's REST API. It has no rights and no key of its own, but passes each request's token on to the
//! server.
//!
//! This crate is internal to Muster and has no stable interface.

mod call;
mod failure;

mod members;
mod openapi;
mod route;
mod routes;
mod service;

use std::path::PathBuf;

use anyhow::Result;
use muster_client::{Client, block_on, caller};
use muster_http::Listener;

pub struct Settings {
    pub addresses: Vec<String>,
    /// The files of the certificates and of their key.
    pub tls: Option<[PathBuf; 2]>,
    /// The user and the group to go on as.
    pub run_as: [Option<u32>; 2],
    pub max_connections: u32,
    pub logs_requests: bool,
}

/// The OpenAPI description.
pub fn description() -> serde_json::Value {
    openapi::describe(&routes::all())
}

pub fn serve(settings: Settings) -> Result<()> {
    let tls = settings.tls.as_ref().map(muster_http::tls).transpose()?;
    let bind = |address: &String| Listener::bind(address, tls.clone());
    let listeners = settings.addresses.iter().map(bind).collect::<Result<Vec<_>>>()?;
    let [uid, gid] = settings.run_as;
    caller::become_user(uid, gid)?;
    let router = service::router(
        Client::find()?,
        routes::all(),
        description().to_string(),
        settings.logs_requests,
    );
    block_on(muster_http::serve(listeners, router, settings.max_connections))
}
