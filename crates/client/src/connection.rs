//! Finds the cluster and sends it requests, retrying while a daemon restarts.

use std::io::{self, BufReader, IsTerminal, Write};
use std::marker::PhantomData;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use muster_host::config::SYSTEM_CONFIG;
use muster_host::sockets::{self, AGENT_SOCKET, RUN_DIR, SERVER_SOCKET, SOCKET_VARIABLE};
use muster_model::{Action, ActionResult, Attempt, ClusterView, Config, Filter, HistoryQuery, Job, JobRef, Refusal};
use muster_proto::client::{About, Endpoint, Opening, Page};
use muster_proto::listing::{Entry, Unpacker};
use muster_proto::request::{self, Bearer, Message, Request};
use muster_proto::{OPENING_PROTOCOL, frame};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::personal::PersonalCluster;
use crate::refused::Refused;
use crate::{caller, console};

pub const UNREACHABLE: &str = "Unable to contact slurm controller (connect failure)";
/// The most estimates in one request, so that they fit in one message.
const MAX_ESTIMATES: usize = 200_000;
/// How long the server looks ahead for a listing that is about start times, and for one that only includes them.
pub const LONG_LOOK: Duration = Duration::from_secs(5);
pub const GLANCE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    /// The sockets to try, in order.
    sockets: Vec<PathBuf>,
    personal: Option<PersonalCluster>,
    /// Starts the personal cluster if it is not running.
    starts: bool,
    /// Never gives up. That is right within a job, which has a time limit of its own and much to lose.
    patient: bool,
    bearer: Option<Bearer>,
}

/// How [`Message::WithToken`] is sent, without a copy of the request.
#[derive(Serialize)]
enum Borrowed<'a> {
    WithToken(&'a Bearer, &'a Message),
}

/// A connection on which replies of this type are to come.
pub struct Connection<T>(BufReader<UnixStream>, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Connection<T> {
    pub fn reply(&mut self) -> io::Result<Result<T, Refusal>> {
        frame::read(&mut self.0)
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(Some(timeout))
    }

    pub fn into_socket(self) -> UnixStream {
        self.0.into_inner()
    }
}

fn slurm_conf() -> Option<PathBuf> {
    let usual = [
        "/etc/slurm/slurm.conf",
        "/etc/slurm-llnl/slurm.conf",
        "/usr/local/etc/slurm.conf",
        "/run/slurm/conf/slurm.conf",
    ];
    let mut paths = std::env::var_os("SLURM_CONF")
        .map(PathBuf::from)
        .into_iter()
        .chain(usual.map(PathBuf::from));
    paths.find(|path| path.is_file() && std::fs::File::open(path).is_ok())
}

/// Whether to start a personal cluster when none is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum IfAbsent {
    Start,
    DoNotStart,
}

impl Client {
    pub fn find() -> Result<Self> {
        Self::locate(IfAbsent::DoNotStart)
    }

    /// Finds the cluster, or starts a personal one. This is for the commands that make jobs.
    pub fn find_or_start() -> Result<Self> {
        Self::locate(IfAbsent::Start)
    }

    pub fn personal(personal: PersonalCluster) -> Self {
        Self {
            sockets: vec![personal.socket()],
            personal: Some(personal),
            starts: false,
            patient: false,
            bearer: None,
        }
    }

    fn locate(if_absent: IfAbsent) -> Result<Self> {
        let at = |sockets| Self {
            sockets,
            personal: None,
            starts: false,
            patient: caller::is_in_a_job(),
            bearer: None,
        };
        if let Some(socket) = std::env::var_os(SOCKET_VARIABLE).filter(|socket| !socket.is_empty()) {
            return Ok(at(vec![socket.into()]));
        }
        let system = [SERVER_SOCKET, AGENT_SOCKET].map(PathBuf::from);
        if system.iter().any(|socket| socket.exists()) {
            return Ok(at(system.into()));
        }
        let personal = PersonalCluster::locate()?;
        // A socket, even one left by a crash, shows that the user has chosen a personal cluster here.
        if !personal.socket().exists() {
            if let Some(sign) = [RUN_DIR, SYSTEM_CONFIG]
                .into_iter()
                .find(|sign| Path::new(sign).exists())
            {
                bail!(
                    "{UNREACHABLE}\n\
                     This host belongs to a cluster ({sign} exists), but no Muster daemon runs here.\n\
                     Have its administrator start `muster agent` or `muster server`, or start a personal cluster with \
                     `muster up`."
                );
            }
            if let Some(conf) = slurm_conf().filter(|_| if_absent == IfAbsent::Start) {
                bail!(
                    "this is Muster, on a host that belongs to a Slurm cluster ({} exists)\n\
                     Use Slurm's own command to run there, or start a personal cluster on this host with `muster up`.",
                    conf.display()
                );
            }
        }
        Ok(Self {
            starts: if_absent == IfAbsent::Start,
            ..Self::personal(personal)
        })
    }

    /// Whether a daemon serves here, or has left its socket.
    pub fn exists(&self) -> bool {
        self.personal.is_none() || self.sockets[0].exists()
    }

    pub fn is_personal(&self) -> bool {
        self.personal.is_some()
    }

    pub fn patient(&self) -> Self {
        Self {
            patient: true,
            starts: false,
            ..self.clone()
        }
    }

    /// Acts for the token's owner, and with their rights alone.
    pub fn with_token(&self, bearer: Bearer) -> Self {
        Self {
            bearer: Some(bearer),
            patient: false,
            starts: false,
            ..self.clone()
        }
    }

    fn encode(&self, request: &Message) -> io::Result<Vec<u8>> {
        match &self.bearer {
            Some(bearer) => frame::encode(&Borrowed::WithToken(bearer, request)),
            None => frame::encode(request),
        }
    }

    /// The one that answers now.
    pub fn socket(&self) -> &Path {
        self.sockets
            .iter()
            .find(|socket| sockets::connect(socket).is_ok())
            .unwrap_or(&self.sockets[0])
    }

    pub fn open<T>(&self, target: Endpoint, then: &[u8]) -> io::Result<Connection<T>> {
        let mut socket = Err(io::ErrorKind::NotFound.into());
        for path in &self.sockets {
            socket = socket.or_else(|_: io::Error| sockets::connect(path));
        }
        let mut socket = socket?;
        // If the daemon turns this away, it may close before it has read it all, and its answer then says why.
        let _ = socket.write_all(
            &[
                &frame::encode(&Opening {
                    protocol: OPENING_PROTOCOL,
                    target,
                })?,
                then,
            ]
            .concat(),
        );
        Ok(Connection(BufReader::with_capacity(64 << 10, socket), PhantomData))
    }

    /// Sends the request and lets `listen` read the answer, all over again if the connection breaks.
    pub fn call_with_retry<R: Request, T>(
        &self,
        request: R,
        listen: impl FnMut(Connection<R::Reply>) -> io::Result<Result<T, Refusal>>,
    ) -> Result<T> {
        self.exchange(&request.into(), listen)
    }

    fn exchange<Reply, T>(
        &self,
        request: &Message,
        mut listen: impl FnMut(Connection<Reply>) -> io::Result<Result<T, Refusal>>,
    ) -> Result<T> {
        request.check_size().map_err(Refused)?;
        let mut encoded = self.encode(request)?;
        let first_sent = Instant::now();
        let mut backoff = muster_host::Backoff::new(Duration::from_millis(5), Duration::from_millis(300));
        let mut away_since = None;
        let mut has_said = false;
        loop {
            let began = Instant::now();
            let cause = match self.open(Endpoint::Server, &encoded) {
                Ok(connection) => match listen(connection) {
                    Ok(Err(Refusal::Unavailable(why))) if self.patient || request.is_read_only() => why,
                    Ok(answer) => return Ok(answer.map_err(Refused)?),
                    Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                        bail!("cannot read the server's answer: {error}")
                    }
                    Err(_) => "the daemon on this host has no contact with the server".to_owned(),
                },
                Err(error) => self.when_absent(&error)?,
            };
            // A conversation that lasted was contact, so the wait starts afresh.
            let since = *away_since.insert(
                away_since
                    .filter(|_| began.elapsed() < PATIENCE / 2)
                    .unwrap_or_else(Instant::now),
            );
            ensure!(
                self.patient || since.elapsed() < PATIENCE,
                "{UNREACHABLE}\nFor {} s, {cause}.",
                PATIENCE.as_secs()
            );
            if since.elapsed() > Duration::from_secs(2)
                && io::stderr().is_terminal()
                && !std::mem::replace(&mut has_said, true)
            {
                console::inform(format_args!("waiting, since {cause}"));
            }
            thread::sleep(backoff.next_pause());
            if let Message::Submit(request::Submit(submission, script)) = request {
                let again = request::SubmitAgain(submission.clone(), script.clone(), first_sent.elapsed());
                encoded = self.encode(&again.into())?;
            }
        }
    }

    /// Returns the cause, if waiting may help.
    fn when_absent(&self, error: &io::Error) -> Result<String> {
        let cause = format!(
            "no daemon answers at {}: {error}",
            self.sockets[self.sockets.len() - 1].display()
        );
        match &self.personal {
            // A personal cluster that was stopped on purpose has taken its socket away.
            personal if self.patient && personal.as_ref().is_none_or(|personal| personal.socket().exists()) => {
                Ok(cause)
            }
            Some(personal) if self.starts => personal.start().map(|()| cause),
            Some(personal) => {
                personal.check_host()?;
                bail!(
                    "{UNREACHABLE}\nNo cluster is running. Start a personal one with `muster up`, or just submit a job."
                )
            }
            None if self.sockets.iter().any(|socket| socket.exists())
                && error.kind() != io::ErrorKind::PermissionDenied =>
            {
                Ok(cause)
            }
            None => Err(anyhow!("{UNREACHABLE}\nOn this host, {cause}.")),
        }
    }

    pub fn call<R: Request>(&self, request: R) -> Result<R::Reply> {
        self.call_with_retry(request, |mut connection| connection.reply())
    }

    pub fn list<T: DeserializeOwned>(&self, request: impl Request<Reply = Page<T>>) -> Result<Vec<T>> {
        self.gather(request, Vec::new, |all, items| {
            all.extend(items);
            Ok(())
        })
    }

    pub fn jobs(&self, filter: Filter) -> Result<Vec<Job>> {
        self.fold_jobs(filter, Vec::new, Vec::push)
    }

    /// Takes each job as it comes, and so needs no room for them all.
    pub fn fold_jobs<S>(&self, filter: Filter, begin: impl Fn() -> S, add: impl Fn(&mut S, Job)) -> Result<S> {
        let add_page = |(sum, unpacker): &mut (S, Unpacker), entries: Vec<Entry>| {
            entries
                .into_iter()
                .try_for_each(|entry| unpacker.unpack(entry).map(|job| add(sum, job)))
        };
        Ok(self
            .gather(request::Listing(filter), || (begin(), Unpacker::default()), add_page)?
            .0)
    }

    /// Collects every page of a reply, and begins again if the connection breaks.
    fn gather<T: DeserializeOwned, S>(
        &self,
        request: impl Request<Reply = Page<T>>,
        begin: impl Fn() -> S,
        add_page: impl Fn(&mut S, Vec<T>) -> io::Result<()>,
    ) -> Result<S> {
        self.call_with_retry(request, |mut connection| {
            let mut sum = begin();
            loop {
                let Page { items, is_last } = match connection.reply()? {
                    Ok(page) => page,
                    Err(refusal) => return Ok(Err(refusal)),
                };
                add_page(&mut sum, items)?;
                if is_last {
                    return Ok(Ok(sum));
                }
            }
        })
    }

    /// Gives each waiting job its estimate, as far as the server can look ahead within `patience`.
    pub fn estimate(&self, jobs: &mut [Job], patience: Duration) -> Result<()> {
        let waiting: Vec<_> = jobs
            .iter_mut()
            .filter(|job| job.is_pending() && job.hold.is_none())
            .take(MAX_ESTIMATES)
            .collect();
        if !waiting.is_empty() {
            let request = request::Estimates(
                waiting.iter().map(|job| job.lasting_name()).collect(),
                patience.as_millis() as u32,
            );
            for (job, estimate) in waiting.into_iter().zip(self.call(request)?) {
                job.estimate = estimate.map(Box::new);
            }
        }
        Ok(())
    }

    pub fn history(&self, query: HistoryQuery) -> Result<Vec<Attempt>> {
        self.list(request::History(query))
    }

    /// Takes each attempt as it comes, and so needs no room for them all.
    pub fn fold_history<S>(
        &self,
        query: HistoryQuery,
        begin: impl Fn() -> S,
        add: impl Fn(&mut S, Attempt),
    ) -> Result<S> {
        self.gather(request::History(query), begin, |sum, attempts| {
            attempts.into_iter().for_each(|attempt| add(sum, attempt));
            Ok(())
        })
    }

    /// The latest attempt of a job, or of each in its family.
    pub fn record_of(&self, job: impl Into<JobRef>) -> Result<Vec<Attempt>> {
        self.history(HistoryQuery {
            filter: Filter::job(job),
            ..HistoryQuery::default()
        })
    }

    pub fn act(&self, filter: Filter, action: Action) -> Result<ActionResult> {
        let acted: ActionResult = match action {
            // It does no harm twice, and so needs no receipt.
            Action::Cancel => self.call(request::Act(filter, action))?,
            _ => self.call_once(request::Act(filter, action))?,
        };
        if let Some(why) = acted.unsaved.as_ref().filter(|_| !acted.done.is_empty()) {
            console::warn(format_args!(
                "the server cannot save its state: {why}\n\
                 Running jobs are being ended. If it is restarted before it can save, waiting jobs will be back."
            ));
        }
        Ok(acted)
    }

    /// Sends a request that must not be carried out again if its answer is lost.
    pub fn call_once<R: Request>(&self, request: R) -> Result<R::Reply> {
        let keyed = Message::Once(caller::retry_key()?, Box::new(request.into()));
        let send = |message| self.exchange(message, |mut connection| connection.reply());
        let answer = send(&keyed);
        let refusal = answer.as_ref().err().and_then(anyhow::Error::downcast_ref);
        // Jobs run the new commands from the moment of an upgrade, when the server may still be the old one.
        let is_too_new =
            matches!(refusal, Some(Refused(Refusal::Invalid(why))) if why.contains("unknown variant `Once`"));
        match &keyed {
            Message::Once(_, message) if is_too_new => send(message),
            _ => answer,
        }
    }

    pub fn view(&self) -> Result<ClusterView> {
        self.call(request::Cluster)
    }

    pub fn about(&self) -> Result<About> {
        let mut about = self.call(request::About)?;
        // A newer server may have keys that this command does not know either.
        if let Some(whole) = about.whole_config.take().and_then(|text| Config::parse(&text).ok()) {
            about.config = whole;
        }
        Ok(about)
    }

    /// Checks the names given to `--clusters`, and returns this cluster's if there were any.
    pub fn check_name(&self, names: &[String]) -> Result<Option<String>> {
        if names.is_empty() {
            return Ok(None);
        }
        let cluster_name = self.about()?.config.name;
        let is_named = names.iter().any(|name| *name == cluster_name || name == "all");
        ensure!(
            is_named,
            "No cluster '{}' known by database\nThis cluster is {cluster_name}, and it knows no others; drop --clusters.",
            names.join(",")
        );
        Ok(Some(cluster_name))
    }
}
