//! Brings what a live Slurm knows over to Muster. Slurm is only asked, through its own commands, and each step can be
//! taken again.

mod history;
mod scripts;

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use muster_client::{Client, console};
use muster_model::{AccountTree, Config, Reservation, ReservationChange, Timestamp};
use muster_proto::request;
use muster_slurm::accounts::dump;
use muster_slurm::foreign::{self, Fields, QOS_FIELDS};
use muster_slurm::import::{self, Import, Loss};
use muster_slurm::printable;
use muster_slurm::values::dates;

use self::history::History;
use crate::backend::idle;
use crate::backend::slurm::Slurm;
use crate::simulate;

/// Slurm goes on giving out ids while a site moves, so Muster's start at least so far above.
const SPARE_JOB_IDS: u32 = 1_000_000;
const MONTH_SECONDS: i64 = 30 * 86_400;

/// What has been learnt of a Slurm cluster.
pub struct Site {
    slurm: Slurm,
    pub config: Config,
    losses: Vec<Loss>,
    /// None where Slurm has no database.
    accounts: Option<AccountTree>,
    reservations: Vec<Reservation>,
    history: History,
}

fn tell(text: impl AsRef<str>) -> Result<()> {
    Ok(console::print(format!("{}\n", text.as_ref()))?)
}

impl Site {
    pub fn survey(slurm: Slurm, slurm_conf: Option<PathBuf>, since: Timestamp) -> Result<Self> {
        let general = Fields::of_settings(&slurm.ask("scontrol", &["show", "config"])?);
        let path = slurm_conf
            .or(general.get("SLURM_CONF").map(Into::into))
            .context("Slurm does not say where its slurm.conf is; name it with --slurm-conf")?;
        let Import {
            mut config, mut losses, ..
        } = import::read(&path).map_err(Error::msg)?;

        let has_database = general
            .get("AccountingStorageType")
            .is_some_and(|kind| kind.ends_with("slurmdbd"));
        let accounts = has_database.then(|| accounts(&slurm, &config.name)).transpose()?;
        let history = if has_database {
            History::list(&slurm, since)?
        } else {
            History::default()
        };
        let next_id = general.get("NEXT_JOB_ID").and_then(|id| id.parse().ok()).unwrap_or(0);
        config.first_job_id = (history.highest_id().max(next_id) / SPARE_JOB_IDS + 2).saturating_mul(SPARE_JOB_IDS);

        let view = idle::cluster(config.clone(), AccountTree::default(), Vec::new(), dates::now()).view();
        let (reservations, lost) = foreign::reservations(&slurm.show(&["reservations"])?, &view);
        losses.extend(lost);
        Ok(Self {
            slurm,
            config,
            losses,
            accounts,
            reservations,
            history,
        })
    }

    /// With no cluster, it only reports.
    pub fn bring_over(mut self, cluster: Option<&Client>) -> Result<()> {
        if let Some(cluster) = cluster {
            self.bring_accounts(cluster)?;
            self.bring_reservations(cluster)?;
        }
        let month_ago = dates::now().plus_seconds(-MONTH_SECONDS);
        let recent = self.history.read(&self.slurm, cluster, month_ago)?;
        if !self.losses.is_empty() {
            tell(format!("\nWhat would change\n\n{}", import::report(&self.losses)))?;
        }
        let Some(accounts) = self.accounts else {
            return tell("\nSlurm has no database here, so it has no accounts or history to bring over.");
        };
        match simulate::beside_slurm(&recent, self.config, accounts) {
            Some(table) => tell(format!("\nThe last 30 days, as they were and replayed\n\n{table}"))?,
            None => tell("\nNo job ran to its end in the last 30 days, so there is nothing to replay.\n")?,
        }
        tell(scripts::report(&self.slurm, &recent)?)
    }

    /// What both have becomes as it is in Slurm. What only Muster has stays.
    fn bring_accounts(&self, cluster: &Client) -> Result<()> {
        let Some(theirs) = self.accounts.clone() else {
            return Ok(());
        };
        let counts = [theirs.accounts.len() - 1, theirs.users.len(), theirs.qos.len()];
        let mut tree = cluster.call(request::Accounts)?;
        tree.accounts.extend(theirs.accounts);
        tree.users.extend(theirs.users);
        tree.qos.extend(theirs.qos);
        cluster
            .call(request::EditAccountTree(tree))
            .context("the accounts were not brought over")?;
        let usage = foreign::usage(&self.slurm.show(&["assoc_mgr"])?);
        for part in usage.chunks(5000) {
            cluster.call(request::CarryUsageOver(part.into()))?;
        }
        let [accounts, users, qos] = counts;
        tell(format!(
            "Accounts: {accounts}, with {users} user(s), {qos} QOS and their past usage."
        ))
    }

    fn bring_reservations(&mut self, cluster: &Client) -> Result<()> {
        let present = cluster.view()?.reservations;
        let mut count = 0;
        for reservation in &self.reservations {
            let change = match present.iter().any(|own| own.name == reservation.name) {
                true => ReservationChange::Update(reservation.clone(), None),
                false => ReservationChange::Create(reservation.clone(), None),
            };
            match cluster.call_once(request::ChangeReservation(change)) {
                Ok(_) => count += 1,
                Err(why) => self
                    .losses
                    .push(foreign::lost_reservation(&reservation.name, &why.to_string())),
            }
        }
        tell(format!("Reservations: {count}."))
    }
}

fn accounts(slurm: &Slurm, cluster: &str) -> Result<AccountTree> {
    let qos = slurm.ask("sacctmgr", &["-nP", "show", "qos", &format!("format={QOS_FIELDS}")])?;
    let dir = tempfile::tempdir()?;
    let file = dir.path().join("dump");
    slurm.ask("sacctmgr", &["dump", cluster, &format!("file={}", file.display())])?;
    let text = foreign::qos_lines(&qos) + &String::from_utf8_lossy(&std::fs::read(file)?);
    let mut tree = AccountTree::default();
    let left_out = dump::load(&text, &mut tree)
        .map_err(Error::msg)
        .context("cannot read Slurm's accounts")?;
    for warning in left_out {
        console::warn(printable(&warning));
    }
    Ok(tree)
}
