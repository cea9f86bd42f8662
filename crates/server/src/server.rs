//! The state that a leader's tasks share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use muster_model::{Config, JobId, Timestamp};
use muster_net::Network;
use muster_net::names::Names;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::aside::Aside;

use crate::election::Candidate;
use crate::engine::Engine;
use crate::filter::JobFilter;
use crate::forecasts::Forecasts;
use crate::quota::UserQuota;
use crate::request_counts::RequestCounts;
use crate::settings::Settings;
use crate::sign_ins::SignIns;
use crate::storage::keys::SharedKeys;
use crate::storage::lease::LeaderLease;
use crate::storage::readers::Readers;
use crate::waiting_steps::WaitingSteps;

/// A leader. Its tasks run until their runtime is dropped, which is how it steps down.
pub struct Server {
    pub(crate) candidate: Arc<Candidate>,
    pub(crate) config: watch::Sender<Arc<Config>>,
    pub(crate) engine: Engine,
    pub(crate) forecasts: Forecasts,
    pub(crate) readers: Readers,
    pub(crate) user_names: Names,
    pub(crate) memberships: Names,
    /// Whether any partition is only for some groups, as of the last change to them.
    pub(crate) asks_for_groups: AtomicBool,
    pub(crate) job_filter: Mutex<Option<Arc<JobFilter>>>,
    pub(crate) request_counts: Mutex<RequestCounts>,
    pub(crate) keys: SharedKeys,
    pub(crate) lease: LeaderLease,
    pub(crate) started: Timestamp,
    pub(crate) gateway_networks: (Network, Network),
    /// How many times a client has come to attend each job.
    pub(crate) attendance: Mutex<HashMap<JobId, u64>>,
    pub(crate) waiting_steps: WaitingSteps,
    pub(crate) request_bytes: UserQuota,
    pub(crate) listings: UserQuota,
    pub(crate) aside: Aside,
    pub(crate) followers: UserQuota,
    pub(crate) sign_ins: Mutex<SignIns>,
    pub(crate) stopped: Notify,
}

impl Server {
    pub(crate) fn settings(&self) -> &Settings {
        &self.candidate.settings
    }
}
