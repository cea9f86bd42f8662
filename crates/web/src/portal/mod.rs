//! `muster portal`: the page, for everyone on the cluster. It is three kinds of process.
//!
//! - The [`launcher`] is root. It hears from no one but the front, and does two small things for it.
//! - The [`front`] faces the network, as a user with no rights. It keeps the sessions and the copy of the queue.
//! - A [`worker`] runs as one user, with their login environment, and does all that is done in their name.

mod app_gate;
mod cookies;
mod front;
mod handoff;
mod launcher;
mod oidc;
mod sessions;
mod sign_in;
mod state;
mod worker;
mod workers;

use anyhow::{Context, Result};
use muster_client::{Client, console};
use muster_model::PortalConfig;
use muster_proto::request;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a link that signs you in to the portal, once
    Link {
        /// For another user, as root
        #[arg(short, long, value_name = "NAME")]
        user: Option<String>,
    },
    /// End all your sessions in the portal
    SignOut {
        /// Another user's, as root
        #[arg(short, long, value_name = "NAME")]
        user: Option<String>,
    },
    /// Serve the portal on this host, as root, in the foreground
    Serve,
    #[command(hide = true)]
    Front,
    #[command(hide = true)]
    Worker {
        /// Becomes this user first, and starts again with their login environment
        #[arg(long)]
        uid: Option<u32>,
    },
}

fn config(cluster: &Client) -> Result<PortalConfig> {
    cluster.about()?.config.portal.context(
        "this cluster has no portal, since its muster.toml has no [portal] table\n\
         `muster web` gives you the same page for yourself.",
    )
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Link { user } => {
                let cluster = Client::find()?;
                let url = config(&cluster)?.url;
                // A browser sends no fragment, so the code stays out of every proxy's log.
                console::print(format!("{url}/#enter/{}\n", cluster.call(request::SignInCode(user))?))?;
                let minutes = request::SIGN_IN_SECONDS / 60;
                console::inform(format_args!(
                    "the link works once, within {minutes} minutes; keep it to yourself"
                ));
                Ok(())
            }
            Self::SignOut { user } => Client::find()?.call(request::SignOut(user)),
            Self::Serve => launcher::run(),
            Self::Front => {
                let cluster = Client::find()?;
                front::run(config(&cluster.patient())?)
            }
            Self::Worker { uid: Some(uid) } => worker::log_in(uid),
            Self::Worker { uid: None } => worker::serve(),
        }
    }
}
