//! A copy of the queue and the nodes that the server keeps current, and that every open page reads.
//!
//! So the server does the same work for two hundred pages as for one.

mod answers;
mod mirror;
mod nodes;
mod planner;
mod routes;

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use muster_client::Refused;
use muster_model::{Identity, Refusal, Rights, Timestamp};
use muster_proto::frame;
use muster_proto::news::{HEARTBEAT, News};
use muster_proto::request::{self, Message, Request};
use muster_slurm::values::dates;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;

use self::mirror::Mirror;
pub(crate) use self::nodes::{NodeRow, licences};
use self::planner::Planner;

/// After so many missed heartbeats the server is taken to be away.
const SILENT_BEATS: u32 = 4;
const RETRY_AFTER: Duration = Duration::from_millis(250);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
pub(crate) const AWAY: &str = "the cluster's server is not answering; running jobs go on";

type Connect = dyn Fn(Message) -> io::Result<UnixStream> + Send + Sync;

pub(crate) struct Live {
    /// Sends a request to the server, and gives the connection on which it replies.
    connect: Box<Connect>,
    /// What the page is told about how it is served.
    setting: Value,
    mirror: RwLock<Mirror>,
    planner: Planner,
    answers: answers::Answers,
    status: watch::Sender<Status>,
    signed_out: Mutex<HashMap<u32, Timestamp>>,
}

/// What is pushed to each page. A number changes whenever that part does.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
struct Status {
    is_reachable: bool,
    jobs: u64,
    nodes: u64,
    outline: u64,
    plan: u64,
    rights: u64,
}

/// Someone who looks at the page.
pub(crate) struct Viewer {
    /// None for this process's own user.
    identity: Option<Identity>,
    /// With the version of [`Status::rights`] at which they were fetched.
    rights: Mutex<Option<(u64, Arc<Rights>)>>,
    is_signed_out: AtomicBool,
}

impl Viewer {
    pub(crate) fn new(identity: Option<Identity>) -> Self {
        Self {
            identity,
            rights: Mutex::default(),
            is_signed_out: false.into(),
        }
    }

    pub(crate) fn sign_out(&self) {
        self.is_signed_out.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_signed_out(&self) -> bool {
        self.is_signed_out.load(Ordering::Relaxed)
    }
}

impl Live {
    pub(crate) fn start(
        setting: Value,
        connect: impl Fn(Message) -> io::Result<UnixStream> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let live = Arc::new(Self {
            connect: Box::new(connect),
            setting,
            // A page may outlive this process, and must find the next one's versions to be higher.
            mirror: Mirror::after(dates::now().0 as u64 * 1000).into(),
            planner: Planner::default(),
            answers: answers::Answers::default(),
            status: watch::Sender::default(),
            signed_out: Mutex::default(),
        });
        let (follower, planner) = (live.clone(), live.clone());
        std::thread::spawn(move || follower.keep_following());
        std::thread::spawn(move || planner.keep_planning());
        live
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.status.borrow().is_reachable
    }

    /// When all of a user's sessions were last ended.
    pub(crate) fn signed_out_at(&self, uid: u32) -> Option<Timestamp> {
        self.signed_out.lock().get(&uid).copied()
    }

    /// Does not wait for a server that is away.
    pub(crate) fn ask<R: Request>(&self, request: R) -> Result<R::Reply> {
        let ask = || {
            let socket = (self.connect)(request.into())?;
            socket.set_read_timeout(Some(ANSWER_WITHIN))?;
            frame::read::<Result<R::Reply, Refusal>>(&mut BufReader::new(socket))
        };
        Ok(ask().ok().context(AWAY)?.map_err(Refused)?)
    }

    fn rights(&self, viewer: &Viewer) -> Result<Arc<Rights>> {
        let version = self.status.borrow().rights;
        let mut kept = viewer.rights.lock();
        if let Some((_, rights)) = kept.as_ref().filter(|(fetched_at, _)| *fetched_at == version) {
            return Ok(rights.clone());
        }
        let rights = Arc::new(self.ask(request::RightsOf(viewer.identity.clone()))?);
        *kept = Some((version, rights.clone()));
        Ok(rights)
    }

    fn announce(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_if_modified(|status| {
            let before = *status;
            change(status);
            *status != before
        });
    }

    fn keep_following(&self) {
        loop {
            // Whatever the cause, the pages are told that the server is away.
            let _ = self.follow();
            self.announce(|status| status.is_reachable = false);
            std::thread::sleep(RETRY_AFTER);
        }
    }

    fn follow(&self) -> Result<()> {
        let socket = (self.connect)(Message::Follow)?;
        socket.set_read_timeout(Some(HEARTBEAT * SILENT_BEATS))?;
        let mut socket = BufReader::with_capacity(64 << 10, socket);
        // Pages go on reading the old copy until a new one is whole.
        let mut fresh = None;
        loop {
            let mut news = frame::read::<Result<News, Refusal>>(&mut socket)?.map_err(Refused)?;
            let has_more = news.has_more;
            self.signed_out.lock().extend(news.signed_out.drain(..));
            if news.are_rights_new {
                self.announce(|status| status.rights += 1);
            }
            if news.starts_afresh {
                fresh = Some(Mirror::after(self.mirror.read().latest_version()));
            }
            match &mut fresh {
                Some(fresh) => fresh.take_in(news)?,
                None => self.mirror.write().take_in(news)?,
            }
            if has_more {
                continue;
            }
            let mut mirror = self.mirror.write();
            if let Some(fresh) = fresh.take() {
                *mirror = fresh;
            }
            mirror.queue.tidy();
            self.announce(|status| {
                status.is_reachable = true;
                status.jobs = mirror.queue.version;
                status.nodes = mirror.nodes.version;
                status.outline = mirror.outline_version;
            });
        }
    }
}
