//! Hands jobs' mail to the host's sendmail, one message at a time and away from the engine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use muster_host::program::{Failure, Program};
use muster_model::{Config, IndexSet, Job, MailType};

const MAX_UNSENT: usize = 10_000;
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(crate) fn program(config: &Config) -> &Path {
    config.sendmail.as_deref().unwrap_or(Path::new("/usr/sbin/sendmail"))
}

pub(crate) struct Mailer {
    cluster: String,
    program: PathBuf,
    /// The mail thread starts with the first message.
    outbox: Option<SyncSender<String>>,
}

impl Mailer {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            cluster: config.name.clone(),
            program: program(config).to_owned(),
            outbox: None,
        }
    }

    pub(crate) fn send(&mut self, job: &Job, mail_type: MailType, failed_tasks: Option<&IndexSet>) {
        let Some(message) = muster_slurm::mail::compose(&self.cluster, job, mail_type, failed_tasks) else {
            return tracing::warn!("job {} has no address to which mail can go", job.id);
        };
        let outbox = self.outbox.get_or_insert_with(|| {
            let (outbox, unsent) = mpsc::sync_channel::<String>(MAX_UNSENT);
            let program = self.program.clone();
            std::thread::spawn(move || {
                for error in unsent.iter().filter_map(|message| deliver(&program, message).err()) {
                    tracing::warn!("a mail is lost, since {} {error}", program.display());
                }
            });
            outbox
        });
        if outbox.try_send(message).is_err() {
            tracing::warn!(
                "dropped mail about job {}: {MAX_UNSENT} messages are waiting to be sent",
                job.id
            );
        }
    }
}

fn deliver(program: &Path, message: String) -> Result<(), Failure> {
    let mut sendmail = Command::new(program);
    sendmail.args(["-i", "-t"]);
    Program::new(sendmail, TIME_LIMIT)
        .with_input(message.into())
        .run()
        .map(drop)
}
