//! Submits pilots to Slurm, and cancels them. It is a thread of the personal cluster's, and a client like any other.
//!
//! Pilots are known by their names in Slurm's queue, so a restart finds them all again.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use muster_client::personal::PersonalCluster;
use muster_client::{Client, caller};
use muster_host::os;
use muster_model::{AWAITS_ALLOCATION, ClusterView, Filter, JobState, NodeChange};
use muster_proto::request;
use muster_slurm::values::dates;

use super::AllocationPlan;
use super::autoscale::{Demand, Slot};
use crate::shell::quoted;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// Centres do not like to be polled. Slurm is asked sooner only when an allocation's agents have gone.
const BETWEEN_QUESTIONS: Duration = Duration::from_secs(30);
const LONGEST_DELAY: Duration = Duration::from_secs(1800);

pub struct Fleet {
    plan: AllocationPlan,
    stop: Sender<()>,
}

struct Pilot {
    job: String,
    has_joined: bool,
    unwanted_since: Option<Instant>,
}

struct Autoscaler {
    plan: AllocationPlan,
    personal: PersonalCluster,
    cluster: Client,
    /// The pilots, by slot.
    pilots: HashMap<u32, Pilot>,
    asked_slurm: Option<Instant>,
    /// After pilots have failed: how long the last delay was, and when it ends.
    delay: (Duration, Instant),
}

impl Fleet {
    pub fn launch(plan: AllocationPlan, personal: PersonalCluster) -> Self {
        let (stop, stopped) = mpsc::channel();
        let cluster = Client::personal(personal.clone());
        let mut keeper = Autoscaler {
            plan: plan.clone(),
            personal,
            cluster,
            pilots: HashMap::new(),
            asked_slurm: None,
            delay: (Duration::ZERO, Instant::now()),
        };
        thread::spawn(move || {
            let mut pause = BETWEEN_LOOKS;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                pause = match keeper.look() {
                    Ok(()) => (began.elapsed() * 10).clamp(BETWEEN_LOOKS, BETWEEN_QUESTIONS),
                    Err(error) => {
                        tracing::error!("{error:#}");
                        BETWEEN_QUESTIONS
                    }
                };
            }
        });
        Self { plan, stop }
    }

    /// A pilot that this misses ends by itself, when it finds no server.
    pub fn disband(self) {
        drop(self.stop);
        let cancel = |pilots: HashMap<_, String>| {
            pilots
                .values()
                .try_for_each(|job| self.plan.slurm.ask("scancel", &[job]).map(drop))
        };
        if let Err(error) = self.plan.pilots().and_then(cancel) {
            tracing::error!("cannot give the allocations back: {error:#}");
        }
    }
}

impl AllocationPlan {
    fn job_name(&self) -> Result<String> {
        Ok(format!("muster-{}-{}-", os::host_name()?, self.port))
    }

    /// The pilots' job ids, by slot.
    fn pilots(&self) -> Result<HashMap<u32, String>> {
        let user = caller::identity().uid.to_string();
        let name = self.job_name()?;
        let mut squeue = self.slurm.command("squeue");
        // The user's own habits must not hide one.
        std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_"))
            .for_each(|(name, _)| _ = squeue.env_remove(name));
        let listed = squeue
            .args(["--noheader", "--all", "--user", &user, "--format=%A %j"])
            .output()?;
        anyhow::ensure!(
            listed.status.success(),
            "Slurm's squeue failed: {}",
            String::from_utf8_lossy(&listed.stderr)
        );
        let pilot = |line: &str| {
            line.split_once(' ')
                .and_then(|(id, job_name)| Some((job_name.strip_prefix(&name)?.parse().ok()?, id.into())))
        };
        Ok(String::from_utf8_lossy(&listed.stdout)
            .lines()
            .filter_map(pilot)
            .collect())
    }
}

impl Autoscaler {
    fn look(&mut self) -> Result<()> {
        let view = self.cluster.view()?;
        let now = dates::now();
        let has_lost_agents = self
            .pilots
            .iter()
            .any(|(&slot, pilot)| pilot.has_joined && self.slot(&view, slot) == Slot::Awaited);
        let patience = if has_lost_agents {
            3 * BETWEEN_LOOKS
        } else {
            BETWEEN_QUESTIONS
        };
        if self
            .asked_slurm
            .is_none_or(|asked| !self.pilots.is_empty() && asked.elapsed() >= patience)
        {
            self.ask_slurm()?;
        }
        let waiting = self.cluster.jobs(Filter {
            states: vec![JobState::Pending],
            ..Filter::default()
        })?;
        let demand = Demand::of(&self.plan, &waiting, now);
        let slots = Vec::from_iter((1..=self.plan.slots).map(|slot| self.slot(&view, slot)));
        for (number, &slot) in (1..).zip(&slots) {
            let names = self.plan.names(number);
            let is_open = view
                .nodes
                .iter()
                .any(|node| names.contains(&node.record.name) && node.record.drain.is_none());
            if slot == Slot::Empty && is_open {
                self.close(number, "")?;
            }
            let Some(pilot) = self.pilots.get_mut(&number) else {
                continue;
            };
            pilot.unwanted_since = (!demand.keeps(slot)).then(|| pilot.unwanted_since.unwrap_or_else(Instant::now));
            let unwanted_for = pilot.unwanted_since.map(|since| since.elapsed().as_secs());
            if slot != Slot::Awaited && !std::mem::replace(&mut pilot.has_joined, true) {
                self.delay.0 = Duration::ZERO;
                // The jobs that were seen to wait may now start, so they are no reason to ask for more.
                return self.open(number);
            }
            if unwanted_for >= Some(self.plan.idle_seconds.into()) {
                self.give_back(number)?;
            }
        }
        let empty = (1..).zip(&slots).filter(|(_, slot)| **slot == Slot::Empty);
        for (number, _) in empty.take(demand.more(&slots)) {
            if Instant::now() >= self.delay.1
                && let Err(error) = self.submit(number)
            {
                self.hold_back(number, &format!("{error:#}"))?;
            }
        }
        Ok(())
    }

    fn slot(&self, view: &ClusterView, slot: u32) -> Slot {
        let names = self.plan.names(slot);
        let joined = Vec::from_iter(
            view.nodes
                .iter()
                .filter(|node| node.responding && names.contains(&node.record.name)),
        );
        let until = joined
            .iter()
            .filter_map(|node| Some(node.record.registration.as_ref()?.grant?.until))
            .min();
        match until {
            _ if !self.pilots.contains_key(&slot) => Slot::Empty,
            None => Slot::Awaited,
            Some(_) if joined.iter().any(|node| node.used_cpus > 0) => Slot::Busy,
            Some(until) => Slot::Idle {
                lasts: until.since(dates::now()),
            },
        }
    }

    fn ask_slurm(&mut self) -> Result<()> {
        let listed = self.plan.pilots()?;
        self.asked_slurm = Some(Instant::now());
        for (
            slot,
            Pilot {
                job,
                has_joined,
                unwanted_since,
            },
        ) in Vec::from_iter(self.pilots.extract_if(|slot, _| !listed.contains_key(slot)))
        {
            tracing::info!("Slurm's job {job} has ended");
            if !has_joined && unwanted_since.is_none() {
                let log = self.personal.dir.join(format!("pilots/{job}.log"));
                self.hold_back(
                    slot,
                    &format!("Slurm's job {job} ended before it joined; see {}", log.display()),
                )?;
            }
        }
        for (slot, job) in listed {
            self.pilots.entry(slot).or_insert(Pilot {
                job,
                has_joined: false,
                unwanted_since: None,
            });
        }
        Ok(())
    }

    fn open(&self, slot: u32) -> Result<()> {
        self.cluster
            .call(request::ChangeNodes(self.plan.names(slot), NodeChange::Undrain))
    }

    /// `sinfo -R` and `muster why` show the detail.
    fn close(&self, slot: u32, detail: &str) -> Result<()> {
        self.cluster.call(request::ChangeNodes(
            self.plan.names(slot),
            NodeChange::Drain(format!("{AWAITS_ALLOCATION}{detail}")),
        ))
    }

    /// Waits ever longer before the next.
    fn hold_back(&mut self, slot: u32, why: &str) -> Result<()> {
        tracing::error!("{why}");
        let delay = (self.delay.0 * 2).clamp(BETWEEN_QUESTIONS, LONGEST_DELAY);
        self.delay = (delay, Instant::now() + delay);
        self.close(slot, &format!(": {why}"))
    }

    fn submit(&mut self, slot: u32) -> Result<()> {
        let dir = self.personal.dir.join("pilots");
        let token = self.cluster.call(request::Token)?;
        fs::create_dir_all(&dir)?;
        if fs::read_to_string(dir.join("token")).ok().as_ref() != Some(&token) {
            muster_host::files::replace(&dir.join("token"), token.as_bytes(), muster_host::files::PRIVATE)?;
        }
        let script = format!(
            include_str!("pilot.sh"),
            muster = quoted(std::env::current_exe()?)?,
            slurm = quoted(&self.plan.slurm.dir)?,
            berth = slot,
            server = quoted(format!(
                "{}:{}",
                nix::unistd::gethostname()?.to_string_lossy(),
                self.plan.port
            ))?,
            token = quoted(dir.join("token"))?,
        );
        fs::write(dir.join("pilot.sh"), script)?;
        let name = format!("--job-name={}{slot}", self.plan.job_name()?);
        let log = format!("--output={}/%j.log", dir.display());
        let home = format!("--chdir={}", dir.display());
        let script = dir.join("pilot.sh").display().to_string();
        let fixed = ["--parsable", "--no-requeue", &name, &log, &home];
        let words = Vec::from_iter(
            fixed
                .into_iter()
                .chain(self.plan.options.iter().map(String::as_str))
                .chain([script.as_str()]),
        );
        // Slurm may take the job and still fail to say so.
        self.asked_slurm = None;
        let printed = self.plan.slurm.ask("sbatch", &words)?;
        let job = printed
            .split([';', '\n'])
            .next()
            .context("Slurm's sbatch gave no id")?
            .to_owned();
        tracing::info!("asked Slurm for an allocation, as job {job}");
        let detail = format!(": it has asked Slurm, as job {job}");
        self.pilots.insert(
            slot,
            Pilot {
                job,
                has_joined: false,
                unwanted_since: None,
            },
        );
        self.close(slot, &detail)
    }

    /// A job may have started since the last look, so the nodes are closed first.
    fn give_back(&mut self, slot: u32) -> Result<()> {
        self.close(slot, "")?;
        if self.slot(&self.cluster.view()?, slot) == Slot::Busy {
            return self.open(slot);
        }
        let Some(pilot) = self.pilots.get_mut(&slot) else {
            return Ok(());
        };
        tracing::info!("giving back Slurm's job {}", pilot.job);
        pilot.has_joined = true;
        pilot.unwanted_since = Some(Instant::now());
        self.plan.slurm.ask("scancel", &[&pilot.job]).map(drop)
    }
}
