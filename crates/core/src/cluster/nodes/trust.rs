//! Keeps root on a compute node from administering the cluster by way of a job.
//!
//! Root on any host can speak for any user. Administration is therefore accepted only from trusted hosts; but a job
//! that runs on one speaks from there. So the job of a user with rights runs on a trusted host only if it came from
//! one, and only a trusted host, or one of the job's own nodes, can change what such a job does.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_model::{Identity, Job, JobId, Principal, Refusal, Role, hostlist};

use crate::cluster::Cluster;
use crate::index::queue::ResourceRequest;
use crate::nodes::node::NodeIndex;

/// Where the cluster's servers run, and as whom.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerHosts {
    pub names: Vec<String>,
    pub uid: u32,
}

/// The hosts from which the cluster can be administered.
#[derive(Clone, Default)]
pub(crate) struct TrustedHosts {
    servers: ServerHosts,
    /// The nodes from which the cluster can be administered.
    nodes: BTreeSet<NodeIndex>,
}

impl Cluster {
    pub fn set_server_hosts(&mut self, servers: ServerHosts) {
        if self.trust.servers != servers {
            self.trust.servers = servers;
            self.find_trusted_nodes();
        }
    }

    /// Root on a compute node is the easiest root to become, so by default it is not trusted to administer.
    pub fn accepts_administration_from(&self, host: &str) -> bool {
        match &self.config.admin_hosts {
            Some(hosts) => hosts.0.iter().any(|name| name == host),
            // Nor is one that has been taken out of the configuration.
            None => !self.is_node(host) && self.nodes.find(host).is_none(),
        }
    }

    pub(crate) fn find_trusted_nodes(&mut self) {
        for index in 0..self.nodes.all.len() {
            self.weigh_trust(index);
        }
    }

    pub(crate) fn weigh_trust(&mut self, index: NodeIndex) {
        let node = &self.nodes.all[index];
        let host = node
            .record
            .registration
            .as_ref()
            .map(|registration| registration.host.as_str());
        let is_server = self
            .trust
            .servers
            .names
            .iter()
            .any(|name| name == node.name() || Some(name.as_str()) == host);
        let has_changed = if is_server || self.accepts_administration_from(node.name()) {
            self.trust.nodes.insert(index)
        } else {
            self.trust.nodes.remove(&index)
        };
        if has_changed {
            self.review_everything();
        }
    }

    pub fn is_trusted_node(&self, name: &str) -> bool {
        self.nodes
            .find(name)
            .is_some_and(|index| self.trust.nodes.contains(&index))
    }

    fn has_rights(&self, user: &Identity) -> bool {
        let listed = self.account_tree.users.get(&user.user);
        [0, self.trust.servers.uid].contains(&user.uid)
            || user.gid == 0
            || listed.is_some_and(|listed| listed.role > Role::User || !listed.coordinates.is_empty())
    }

    /// The trusted nodes, but for those that share an address with `host` and so are the same machine.
    fn out_of_reach_from(&self, host: &str) -> impl Iterator<Item = &str> {
        let ip = |node: &str| Some(self.address_of(node)?.rsplit_once(':')?.0);
        let origin = ip(host);
        let trusted = self.trust.nodes.iter().map(|&index| self.nodes.all[index].name());
        trusted.filter(move |name| origin.is_none() || ip(name) != origin)
    }

    /// The nodes on which a job may not run, because of who asked for it and from where.
    pub(crate) fn barred_nodes(&self, job: &Job) -> Vec<String> {
        if job.is_from_untrusted_host && self.has_rights(&job.owner) {
            self.out_of_reach_from(&job.owner.host).map(str::to_owned).collect()
        } else {
            Vec::new()
        }
    }

    /// Refuses a new job that could run nowhere else.
    pub(crate) fn check_not_barred(&self, job: &Job) -> Result<(), Refusal> {
        let barred = self.barred_nodes(job);
        let is_stranded = !barred.is_empty()
            && !self.could_ever_place(&[self.resource_request(job)])
            && self.could_ever_place(&[ResourceRequest::of(&job.request)]);
        if is_stranded {
            Err(denial(&job.owner, &barred))
        } else {
            Ok(())
        }
    }

    /// The job, if the caller may run things in it, read its secrets, or change what it runs.
    pub fn job_to_enter(&self, caller: &Principal, id: JobId) -> Result<Arc<Job>, Refusal> {
        let job = self.owned_job(caller, id)?;
        let host = &caller.identity.host;
        if !caller.is_on_untrusted_host || job.is_from_untrusted_host || !self.has_rights(&job.owner) {
            return Ok(job);
        }
        let could_run_on = |node: &&str| job.is_pending() || job.allocation_on(node).is_some();
        let exposed = Vec::from_iter(self.out_of_reach_from(host).filter(could_run_on).map(str::to_owned));
        let components = job
            .component
            .map_or(vec![id], |component| self.members(component.leader));
        if exposed.is_empty() || components.iter().any(|id| self.jobs[id].allocation_on(host).is_some()) {
            return Ok(job);
        }
        Err(denial(&caller.identity, &exposed))
    }
}

fn denial(Identity { user, host, .. }: &Identity, trusted: &[String]) -> Refusal {
    let trusted = hostlist::compress(trusted.iter().map(String::as_str));
    Refusal::Invalid(format!(
        "Access/permission denied\n\
         As {user}, a job on {trusted} could administer the cluster, and {host} is not trusted to.\n\
         Do this from the server's host, or from one of admin_hosts."
    ))
}
