//! Answers one request from a command.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;
use std::sync::Arc;

use muster_model::*;
use muster_store::{Blob, Store};
use muster_wire::client::{About, Admission, Page, Request, Submitted};
use muster_wire::{Stream, VERSION, frame};
use serde::Serialize;
use tokio::sync::mpsc;

use crate::engine::{Progress, State, unavailable};
use crate::{Server, database, mail};

/// Room for the largest script, and an environment as large as the kernel lets a process have.
const MAX_REQUEST_BYTES: usize = 16 << 20;
const PAGE_ITEMS: usize = 500;

pub(crate) struct Client(Stream);

impl Client {
    pub(crate) async fn reply<T: Serialize>(&mut self, answer: &Result<T, Refusal>) -> io::Result<()> {
        frame::send(&mut self.0, answer).await
    }

    /// A client says nothing after its request, so anything that can be read means that it has gone.
    pub(crate) async fn unless_gone<T>(&mut self, waiting: impl Future<Output = T>) -> io::Result<T> {
        tokio::select! {
            done = waiting => Ok(done),
            gone = frame::receive_up_to::<()>(&mut self.0, 0) => Err(gone.err().unwrap_or(io::ErrorKind::InvalidData.into())),
        }
    }

    async fn reply_when<T: Serialize>(&mut self, waiting: impl Future<Output = Result<T, Refusal>>) -> io::Result<()> {
        let answer = self.unless_gone(waiting).await?;
        self.reply(&answer).await
    }
}

/// A caller whose rights have yet to be looked up.
#[derive(Clone)]
struct Asker {
    identity: Identity,
    is_privileged: bool,
    is_on_server: bool,
    /// For an asker on another host, which cannot reach an agent beside the server by its loopback address.
    server_host: Option<String>,
}

impl Asker {
    fn caller(&self, state: &State) -> Caller {
        let is_trusted_host = self.is_on_server || state.cluster.accepts_administration_from(&self.identity.host);
        Caller { identity: self.identity.clone(), admin: self.is_privileged && is_trusted_host }
    }

    fn admission(&self, state: &State, key: StepKey, step: Step) -> Admission {
        let address = |name| {
            let seen = state.cluster.node(name).and_then(|node| node.record.contact).unwrap_or_default().address;
            match (seen.parse::<SocketAddr>(), &self.server_host) {
                (Ok(seen), Some(host)) if seen.ip().is_loopback() => format!("{host}:{}", seen.port()),
                _ => seen,
            }
        };
        Admission {
            key,
            ticket: state.authority.ticket(key, step.key),
            addresses: step.nodes().map(address).collect(),
            step,
        }
    }

    /// The job, from the record if need be, if it is the asker's to look into.
    fn own_job(&self, state: &mut State, id: JobId) -> Result<Arc<Job>, Refusal> {
        state.recall(id)?;
        state.cluster.owned_job(&self.caller(state), id)
    }
}

impl Server {
    /// `host` is None for the server's own.
    pub(crate) async fn serve_client(
        self: Arc<Self>,
        identity: Identity,
        host: Option<String>,
        ip: Option<IpAddr>,
        stream: Stream,
    ) -> io::Result<()> {
        let asker = Asker {
            is_privileged: [0, self.settings.owner].contains(&identity.uid),
            is_on_server: host.is_none(),
            server_host: ip.filter(|ip| !ip.is_loopback()).map(|_| self.settings.host.clone()),
            identity: Identity { host: host.unwrap_or_else(|| self.settings.host.clone()), ..identity },
        };
        let mut client = Client(stream);
        match frame::receive_up_to(&mut client.0, MAX_REQUEST_BYTES).await {
            Ok(request) => self.answer_request(&mut client, asker, request).await,
            Err(error) => {
                client.reply::<()>(&Err(Refusal::Invalid(format!("the server cannot read the request: {error}")))).await
            }
        }
    }

    async fn answer_request(self: &Arc<Self>, client: &mut Client, asker: Asker, request: Request) -> io::Result<()> {
        let engine = &self.engine;
        match request {
            Request::Submit(submission, script) => client.reply(&self.submit(asker, submission, script).await).await,
            Request::Rehearse(submission) => {
                let rehearse = move |state: &mut State| {
                    recall_awaited(state, &submission)?;
                    state.cluster.rehearse(&asker.caller(state), submission)
                };
                client.reply(&engine.call(rehearse).await).await
            }
            Request::Allocate(submission) => {
                let allocate = move |state: &mut State| {
                    recall_awaited(state, &submission)?;
                    state.cluster.submit(&asker.caller(state), submission, None)
                };
                self.attend_or_refuse(client, engine.call(allocate).await).await
            }
            Request::Attend(id) => {
                self.attend_or_refuse(
                    client,
                    engine.call(move |state| asker.own_job(state, id).map(|job| job.id)).await,
                )
                .await
            }
            Request::Release(id, exit) => {
                let release = async {
                    engine
                        .call(move |state| {
                            asker.own_job(state, id).and_then(|_| state.cluster.release(&asker.caller(state), id, exit))
                        })
                        .await?;
                    self.await_end(id).await
                };
                client.reply_when(release).await
            }
            Request::Detach(id) => {
                client.reply(&engine.call(move |state| state.cluster.detach(&asker.caller(state), id)).await).await
            }
            Request::AwaitEnd(id) => client.reply_when(self.await_end(id)).await,
            Request::StartStep(key, steps) => self.start_step(client, asker, key, steps).await,
            Request::Admit(id, step) => {
                let admit = move |state: &mut State| {
                    let job = asker.own_job(state, id)?;
                    Ok(asker.admission(
                        state,
                        job.step_key(step),
                        job.step(step).ok_or(Refusal::UnknownStep(id, step))?.clone(),
                    ))
                };
                client.reply(&engine.call(admit).await).await
            }
            Request::Jobs(filter) => self.list_jobs(client, filter).await,
            Request::History(query) => self.list_history(client, query).await,
            Request::Script(id) => {
                let read = move |state: &mut State| {
                    let batch = asker.own_job(state, id)?.script.clone().ok_or(Refusal::NoScript(id))?;
                    state.store.blob::<bstr::BString>(&batch.stored.text).map_err(unavailable)
                };
                client.reply(&engine.call(read).await).await
            }
            Request::Act(filter, action) => {
                client
                    .reply(
                        &engine.call(move |state| Ok(state.cluster.act(&asker.caller(state), &filter, &action))).await,
                    )
                    .await
            }
            Request::Cluster => client.reply(&engine.call(|state| Ok(state.cluster.view())).await).await,
            Request::About => {
                let (config, host) = (self.settings.config.clone(), self.settings.host.clone());
                client.reply(&Ok(About { config, host, version: VERSION.into(), started: self.started })).await
            }
            Request::ChangeNodes(names, change) => {
                client
                    .reply(
                        &engine
                            .call(move |state| state.cluster.change_nodes(&asker.caller(state), &names, &change))
                            .await,
                    )
                    .await
            }
            Request::ChangePartition(name, change) => {
                client
                    .reply(
                        &engine
                            .call(move |state| state.cluster.change_partition(&asker.caller(state), &name, change))
                            .await,
                    )
                    .await
            }
            Request::Directory => client.reply(&engine.call(|state| Ok(state.cluster.directory().clone())).await).await,
            Request::ReplaceDirectory(changed) => {
                client
                    .reply(
                        &engine.call(move |state| state.cluster.replace_directory(&asker.caller(state), changed)).await,
                    )
                    .await
            }
            Request::Token => client.reply(&self.token(&asker)).await,
            Request::Stop { cancel_running } => {
                let in_the_way = self.stop(asker, cancel_running).await;
                let replied = client.reply(&in_the_way).await;
                if in_the_way.is_ok_and(|jobs| jobs.is_empty()) {
                    // The answer is still in this process, on its way through the gateway, until the client hangs up.
                    let _ = client.unless_gone(std::future::pending::<()>()).await;
                    self.stopped.notify_one();
                }
                replied
            }
        }
    }

    async fn submit(&self, asker: Asker, submission: Submission, script: Script) -> Result<Submitted, Refusal> {
        if script.text.len() > MAX_SCRIPT_BYTES {
            return Err(Refusal::Invalid(format!("a script may have at most {MAX_SCRIPT_BYTES} bytes")));
        }
        let (text, context) =
            (Blob::new(&script.text).map_err(unavailable)?, Blob::new(&script.context).map_err(unavailable)?);
        let stored = StoredScript { text: text.digest.clone(), context: context.digest.clone() };
        let wants_mail =
            submission.components.iter().filter_map(|request| request.mail.as_ref()).any(|mail| !mail.when.is_empty());
        let submitted = self.engine.call(move |state| {
            recall_awaited(state, &submission)?;
            let id = state.cluster.submit(
                &asker.caller(state),
                submission,
                Some(Batch { stored, arguments: script.arguments }),
            )?;
            state.commit.blobs.extend([text, context]);
            Ok((id, state.cluster.job(id).and_then(|job| state.cluster.exceeded_time_limit(job))))
        });
        let (id, exceeded_time_limit) = submitted.await?;
        let mailer = mail::program(&self.settings.config);
        Ok(Submitted {
            id,
            exceeded_time_limit,
            missing_mailer: (wants_mail && !mailer.exists()).then(|| mailer.display().to_string()),
        })
    }

    async fn attend_or_refuse(self: &Arc<Self>, client: &mut Client, job: Result<JobId, Refusal>) -> io::Result<()> {
        match job {
            Ok(id) => self.attend(client, id).await,
            refused => client.reply(&refused).await,
        }
    }

    async fn await_end(&self, id: JobId) -> Result<(), Refusal> {
        self.engine
            .until(move |state| Ok(if state.cluster.is_alive(id) { Progress::WaitFor(id) } else { Progress::Done(()) }))
            .await
    }

    async fn start_step(
        &self,
        client: &mut Client,
        asker: Asker,
        key: RetryKey,
        steps: Vec<(JobId, StepRequest, Tasks)>,
    ) -> io::Result<()> {
        let (requests, tasks): (Vec<_>, Vec<_>) =
            steps.into_iter().map(|(job, request, tasks)| ((job, request), tasks)).unzip();
        let try_once = Arc::new(move |state: &mut State| {
            let &(first, _) = requests.first().ok_or(Refusal::Invalid("a step needs a job".into()))?;
            let family = asker.own_job(state, first)?.component.map_or(first, |component| component.leader);
            let Some(started) = state.cluster.start_steps(&asker.caller(state), key, &requests)? else {
                return Ok(Progress::WaitFor(family));
            };
            let kept = started.iter().zip(&tasks).map(|((key, _), tasks)| (key.job, key.step, Some(tasks.clone())));
            state.commit.step_tasks.extend(kept);
            Ok(Progress::Done(Some(
                started.into_iter().map(|(key, step)| asker.admission(state, key, step)).collect::<Vec<_>>(),
            )))
        });
        let first_try = try_once.clone();
        match self.engine.call(move |state| first_try(state)).await {
            Ok(Progress::Done(started)) => client.reply(&Ok(started)).await,
            Err(refusal) => client.reply::<()>(&Err(refusal)).await,
            Ok(Progress::WaitFor(_)) => {
                client.reply(&Ok(None::<()>)).await?;
                client.reply_when(self.engine.until(move |state| try_once(state))).await
            }
        }
    }

    async fn list_jobs(&self, client: &mut Client, filter: Filter) -> io::Result<()> {
        let jobs = match self.engine.call(move |state| Ok(state.cluster.jobs(&filter))).await {
            Ok(jobs) => jobs,
            refused => return client.reply(&refused).await,
        };
        let mut pages = jobs.chunks(PAGE_ITEMS);
        let last = pages.next_back().unwrap_or_default();
        for (items, is_last) in pages.map(|items| (items, false)).chain([(last, true)]) {
            client.reply(&Ok(Page { items: items.to_vec(), is_last })).await?;
        }
        Ok(())
    }

    /// Reads on a connection and a thread of its own, so that no submission waits for a long query.
    async fn list_history(&self, client: &mut Client, query: HistoryQuery) -> io::Result<()> {
        let (pages, mut ready) = mpsc::channel(2);
        let path = database(&self.settings.state_dir);
        tokio::task::spawn_blocking(move || {
            let mut items = Vec::new();
            let found = |attempt| {
                items.push(attempt);
                let is_full = items.len() == PAGE_ITEMS;
                match is_full
                    && pages.blocking_send(Ok(Page { items: std::mem::take(&mut items), is_last: false })).is_err()
                {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            };
            let read = Store::open_to_read(&path).and_then(|store| store.history(&query, found));
            let _ = pages.blocking_send(read.map(|()| Page { items, is_last: true }).map_err(unavailable));
        });
        while let Some(page) = ready.recv().await {
            client.reply(&page).await?;
        }
        Ok(())
    }

    fn token(&self, asker: &Asker) -> Result<String, Refusal> {
        if self.settings.personal {
            return Err(Refusal::Invalid(
                "a personal cluster takes no other hosts; start one that does with `muster server`".into(),
            ));
        }
        match asker.is_privileged && asker.is_on_server {
            true => Ok(self.authority.token().to_string()),
            false => Err(Refusal::NotAdmin(format!("get the token, and only on {}", self.settings.host))),
        }
    }

    async fn stop(&self, asker: Asker, cancel_running: bool) -> Result<Vec<JobId>, Refusal> {
        if !self.settings.personal || !asker.is_privileged {
            return Err(Refusal::Invalid(
                "this is not a personal cluster; its administrator stops `muster server`".into(),
            ));
        }
        let stop = self.engine.until(move |state| {
            let running = state.cluster.running_jobs();
            if !running.is_empty() && !cancel_running {
                return Ok(Progress::Done(running.into_iter().collect()));
            }
            state.cluster.close(asker.identity.uid);
            Ok(state.cluster.running_jobs().first().map_or(Progress::Done(Vec::new()), |&job| Progress::WaitFor(job)))
        });
        stop.await
    }
}

/// A dependency may name a job that ended long ago.
fn recall_awaited(state: &mut State, submission: &Submission) -> Result<(), Refusal> {
    let dependencies = submission.components.iter().filter_map(|request| request.dependency.as_ref());
    dependencies.flat_map(|dependency| &dependency.conditions).try_for_each(|condition| match condition.on {
        Awaited::Job(_, target) => state.recall(target.id()),
        Awaited::Singleton => Ok(()),
    })
}
