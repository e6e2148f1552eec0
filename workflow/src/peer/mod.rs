//! A peer: it bids, runs its services, hosts agents and supervises instances. A peer whose services
//! all have roles only takes their tasks.

mod agent;
mod claimed_task;
mod command;
mod executions;
mod executor;
mod failover;
mod file;
mod forwarder;
mod handover;
mod host;
mod http;
mod http_client;
mod presence;
mod service;
mod step;
mod supervisor;
mod task_manager;
mod workers;

use std::collections::HashSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use lebre_client_common::{LogThrottle, closed};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use self::executions::Executions;
use self::executor::Executor;
use self::handover::Handovers;
use self::presence::Presence;
pub use self::service::Service;
use self::workers::Workers;
use crate::link::{Link, worklists};
use crate::message::{Ask, Bid, Message};
use crate::wording::quoted_list;
use crate::{Address, Broker, Description, Error, auction};

const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// This is within the 30 seconds that Kubernetes gives a pod by default.
const DEFAULT_GRACE: Duration = Duration::from_secs(25);

pub struct Peer {
    name: String,
    concurrency: NonZero<usize>,
    services: Vec<Arc<Service>>,
    store: Option<PathBuf>,
    grace: Duration,
}

/// The peer stops when this is dropped, and others take its work over.
pub struct RunningPeer(
    #[expect(dead_code, reason = "it is held for its drop")] AbortOnDropHandle<Result<(), Error>>,
);

/// What a peer's agents and supervisors share, for as long as one connection lasts.
struct PeerContext {
    link: Arc<Link>,
    address: Address,
    executions: Arc<Executions>,
    presence: Presence,
    workers: Workers,
    handovers: Handovers,
    /// The instances whose streams the peer is reading for its agents.
    hosted: Mutex<HashSet<String>>,
}

/// The default peer is named after the machine.
impl Default for Peer {
    fn default() -> Self {
        Self::new(&rustix::system::uname().nodename().to_string_lossy())
    }
}

impl Peer {
    /// Makes a peer with no service, and room for four calls at once.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            concurrency: NonZero::<usize>::MIN.saturating_add(3),
            services: Vec::new(),
            store: None,
            grace: DEFAULT_GRACE,
        }
    }

    /// Reads a peer's TOML file. Its commands run in the file's folder.
    pub fn load(path: &Path) -> Result<Self, Error> {
        file::load(path)
    }

    #[must_use]
    pub fn concurrency(self, concurrency: NonZero<usize>) -> Self {
        Self { concurrency, ..self }
    }

    /// Sets the folder in which the peer keeps disconnectable tasks.
    #[must_use]
    pub fn store(self, folder: PathBuf) -> Self {
        Self { store: Some(folder), ..self }
    }

    /// Sets how long the peer's calls may go on once it is told to stop.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    #[must_use]
    pub fn offer(mut self, service: Service) -> Self {
        self.services.push(service.into());
        self
    }

    /// Returns once the peer can be found. The peer reconnects by itself.
    pub async fn start(self, broker: &Broker) -> Result<RunningPeer, Error> {
        let (ready, is_ready) = oneshot::channel();
        let broker = broker.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            self.run(&broker, move || _ = ready.send(())).await
        }));
        match is_ready.await {
            Ok(()) => Ok(RunningPeer(task)),
            Err(_) => Err(task.await.ok().and_then(Result::err).unwrap_or_else(closed)),
        }
    }

    /// Serves for ever, and waits for a broker that is away. The peer fails only if its first
    /// connection is refused.
    pub async fn run(self, broker: &Broker, on_ready: impl FnOnce()) -> Result<(), Error> {
        self.run_until(broker, on_ready, std::future::pending()).await
    }

    /// Serves like [`run`](Self::run) until `stop`. The peer then begins no further call, and
    /// returns once those that have begun are reported, or its grace is over.
    pub async fn run_until(
        self,
        broker: &Broker,
        on_ready: impl FnOnce(),
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let executions = Arc::new(Executions::new(self.services.clone(), self.concurrency));
        let finish = async {
            stop.await;
            let grace = humantime::format_duration(self.grace);
            tracing::info!("stopping once the calls that have begun are done, or in {grace}");
            if tokio::time::timeout(self.grace, executions.finish()).await.is_err() {
                tracing::warn!("stopping calls that are not done, for other peers to make again");
            }
        };
        tokio::select! {
            refusal = self.work(broker, &executions, on_ready) => refusal,
            () = finish => Ok(()),
        }
    }

    async fn work(
        &self,
        broker: &Broker,
        executions: &Arc<Executions>,
        on_ready: impl FnOnce(),
    ) -> Result<(), Error> {
        let has_roles = self.services.iter().any(|service| service.role.is_some());
        let is_host = !has_roles || self.services.iter().any(|service| service.role.is_none());
        let unready = Mutex::new((u8::from(has_roles) + u8::from(is_host), Some(on_ready)));
        let ready = || {
            let mut unready = unready.lock();
            unready.0 -= 1;
            (unready.0 == 0)
                .then(|| unready.1.take())
                .flatten()
                .into_iter()
                .for_each(|callback| callback());
        };
        let host = async {
            if !is_host {
                return Ok(());
            }
            self.reconnecting(&ready, |ready| self.serve(broker, executions, ready)).await
        };
        let take = async {
            if !has_roles {
                return Ok(());
            }
            let executor = Executor::new(self, broker, executions.clone())?;
            let connect = self.reconnecting(&ready, |ready| executor.serve(broker, ready));
            tokio::try_join!(connect, executor.work()).map(drop)
        };
        tokio::try_join!(host, take).map(drop)
    }

    /// `serve` says through its argument when it is connected.
    async fn reconnecting<F: Future<Output = Result<(), Error>>>(
        &self,
        on_first: impl FnOnce(),
        serve: impl Fn(oneshot::Sender<()>) -> F,
    ) -> Result<(), Error> {
        let mut on_first = Some(on_first);
        let mut throttle = LogThrottle::default();
        loop {
            let (ready, is_ready) = oneshot::channel();
            let greet = async {
                if is_ready.await.is_ok() {
                    let names = self.services.iter().map(|service| &service.description.name);
                    tracing::info!(peer = self.name, services = %quoted_list(names), "connected");
                    throttle.clear();
                    on_first.take().into_iter().for_each(|callback| callback());
                }
            };
            match tokio::join!(serve(ready), greet).0 {
                Err(refusal @ (Error::Refused(_) | Error::Invalid(_))) if on_first.is_some() => {
                    return Err(refusal);
                }
                Err(error) => throttle.log(&error),
                Ok(()) => {}
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    }

    async fn serve(
        &self,
        broker: &Broker,
        executions: &Arc<Executions>,
        ready: oneshot::Sender<()>,
    ) -> Result<(), Error> {
        let (link, mut message) =
            Link::open(broker, &format!("lebre flow peer {}", self.name)).await?;
        let [mut roll, mut plans] = link.register_peer().await?;
        let mut requests = worklists::requests(&link).await?;
        let _ = ready.send(());
        let context = Arc::new(PeerContext {
            address: Address { peer: self.name.clone(), inbox: link.inbox.clone() },
            presence: Presence::start(link.clone()),
            link,
            executions: executions.clone(),
            workers: Workers::default(),
            handovers: Handovers::default(),
            hosted: Mutex::default(),
        });
        let mut tasks = JoinSet::new();
        let error = loop {
            tokio::select! {
                Some(message) = message.recv() => match message {
                    Message::Ask(ask) => drop(context.link.send(&ask.reply_to, &Message::Bid(self.bid(&ask, &context)))),
                    Message::Place { instance } if context.hosted.lock().insert(instance.clone()) => drop(tasks.spawn(host::host(context.clone(), instance))),
                    _ => {}
                },
                plan = plans.next() => match plan {
                    Some(Ok(delivery)) => drop(tasks.spawn(supervisor::supervise(context.clone(), delivery))),
                    _ => break closed(),
                },
                request = requests.next() => match request {
                    Some(Ok(delivery)) => drop(tasks.spawn(forwarder::forward(context.clone(), delivery))),
                    _ => break closed(),
                },
                None | Some(Err(_)) = roll.next() => break closed(),
                // Disconnecting is the one sure way to have others take over what could not be
                // done.
                Some(done) = tasks.join_next() => if let Err(error) = done.unwrap_or_else(|error| Err(Error::Unable(error.to_string()))) { break error },
                () = context.link.lost.cancelled() => break closed(),
            }
        };
        context.link.lost.cancel();
        tasks.abort_all();
        context.link.close().await;
        Err(error)
    }

    fn bid(&self, ask: &Ask, context: &PeerContext) -> Bid {
        let offer = |service: &Arc<Service>| {
            let Description { name, cost, .. } = &service.description;
            let cost = auction::price(
                *cost,
                service.floor.unwrap_or(*cost),
                &context.address.inbox,
                ask.best.get(name),
            );
            Description { cost, ..service.description.clone() }
        };
        let is_finishing = context.executions.is_finishing();
        let offers = self
            .services
            .iter()
            .filter(|service| service.role.is_none() && service.description.is_asked_for(ask))
            .filter(|_| !is_finishing)
            .map(offer)
            .collect();
        Bid {
            id: ask.id.clone(),
            address: context.address.clone(),
            hosts_agents: true,
            load: context.executions.load(),
            concurrency: self.concurrency.try_into().ok(),
            offers,
        }
    }
}
