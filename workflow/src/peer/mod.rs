//! A peer: it bids, runs its services, hosts agents and guards instances.

mod agent;
mod command;
mod executions;
mod file;
mod guardian;
mod host;
mod http;
mod presence;
mod service;

use std::collections::HashSet;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use self::executions::Executions;
use self::presence::Presence;
pub use self::service::Service;
use crate::link::{Link, closed};
use crate::mail::{Ask, Bid, Mail};
use crate::{Address, Broker, Description, Error, auction};

const RECONNECT_EVERY: Duration = Duration::from_millis(500);

pub struct Peer {
    name: String,
    concurrency: NonZero<usize>,
    services: Vec<Arc<Service>>,
}

/// The peer stops when this is dropped, and others take its work over.
pub struct RunningPeer(
    #[expect(dead_code, reason = "it is held for its drop")] AbortOnDropHandle<Result<(), Error>>,
);

/// What a peer's agents and guardians share, for as long as one connection lasts.
struct Session {
    link: Arc<Link>,
    address: Address,
    executions: Arc<Executions>,
    presence: Presence,
    /// The instances whose streams it is reading for its agents.
    hosted: Mutex<HashSet<String>>,
}

/// Named after the machine.
impl Default for Peer {
    fn default() -> Self {
        Self::new(&rustix::system::uname().nodename().to_string_lossy())
    }
}

impl Peer {
    /// With no service, and room for four calls at once.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            concurrency: NonZero::<usize>::MIN.saturating_add(3),
            services: Vec::new(),
        }
    }

    #[must_use]
    pub fn concurrency(self, concurrency: NonZero<usize>) -> Self {
        Self { concurrency, ..self }
    }

    #[must_use]
    pub fn offer(mut self, service: Service) -> Self {
        self.services.push(service.into());
        self
    }

    /// Returns once it can be found. It reconnects by itself.
    pub async fn start(self, broker: &Broker) -> Result<RunningPeer, Error> {
        let ((ready, is_ready), broker) = (oneshot::channel(), broker.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            self.run(&broker, move || _ = ready.send(())).await
        }));
        match is_ready.await {
            Ok(()) => Ok(RunningPeer(task)),
            Err(_) => Err(task.await.ok().and_then(Result::err).unwrap_or_else(closed)),
        }
    }

    /// Serves for ever, and waits for a broker that is away. It fails only if its first connection is
    /// refused.
    pub async fn run(self, broker: &Broker, on_ready: impl FnOnce()) -> Result<(), Error> {
        let executions = Arc::new(Executions::new(self.services.clone(), self.concurrency));
        let (mut on_ready, mut last_cause) = (Some(on_ready), String::new());
        loop {
            let ready = || {
                let names: Vec<_> = self.services.iter().map(|it| &it.description.name).collect();
                tracing::info!(peer = self.name, services = ?names, "connected");
                last_cause.clear();
                on_ready.take().into_iter().for_each(|tell| tell());
            };
            match self.serve(broker, &executions, ready).await {
                Err(refusal @ Error::Refused(_)) if on_ready.is_some() => return Err(refusal),
                Err(error) if error.to_string() != last_cause => {
                    last_cause = error.to_string();
                    tracing::warn!(peer = self.name, error = last_cause, "trying again");
                }
                _ => {}
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    }

    async fn serve(
        &self,
        broker: &Broker,
        executions: &Arc<Executions>,
        on_ready: impl FnOnce(),
    ) -> Result<(), Error> {
        let (link, mut mail) =
            Link::open(broker, &format!("lebre flow peer {}", self.name)).await?;
        let [mut roll, mut plans] = link.enrol().await?;
        on_ready();
        let session = Arc::new(Session {
            address: Address { peer: self.name.clone(), inbox: link.inbox.clone() },
            presence: Presence::start(link.clone()),
            link,
            executions: executions.clone(),
            hosted: Mutex::default(),
        });
        let mut tasks = JoinSet::new();
        let error = loop {
            tokio::select! {
                Some(mail) = mail.recv() => match mail {
                    Mail::Ask(ask) => drop(session.link.send(&ask.reply_to, &Mail::Bid(self.bid(&ask, &session)))),
                    Mail::Place { instance } if session.hosted.lock().insert(instance.clone()) => drop(tasks.spawn(host::host(session.clone(), instance))),
                    _ => {}
                },
                plan = plans.next() => match plan {
                    Some(Ok(delivery)) => drop(tasks.spawn(guardian::guard(session.clone(), delivery))),
                    _ => break closed(),
                },
                None | Some(Err(_)) = roll.next() => break closed(),
                // Going away is the one sure way to have others take over what could not be done.
                Some(done) = tasks.join_next() => if let Err(error) = done.unwrap_or_else(|it| Err(Error::Unable(it.to_string()))) { break error },
                () = session.link.lost.cancelled() => break closed(),
            }
        };
        session.link.lost.cancel();
        tasks.abort_all();
        session.link.close().await;
        Err(error)
    }

    fn bid(&self, ask: &Ask, session: &Session) -> Bid {
        let offer = |service: &Arc<Service>| {
            let Description { name, cost, .. } = &service.description;
            let cost = auction::price(
                *cost,
                service.floor.unwrap_or(*cost),
                &session.address.inbox,
                ask.best.get(name),
            );
            Description { cost, ..service.description.clone() }
        };
        let offers =
            self.services.iter().filter(|it| it.description.is_asked_for(ask)).map(offer).collect();
        Bid {
            id: ask.id.clone(),
            address: session.address.clone(),
            hosts_agents: true,
            load: session.executions.load(),
            offers,
        }
    }
}
