//! Takes clients' requests into the log, and gives each its reply.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use lebre_client_common::{Broker, Error, LogThrottle, closed, now, random_id};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;

use crate::ledger::{Divergence, Ledger, Outcome, Submission, Trouble};
use crate::log::{Log, Service};
use crate::wire::{self, Verdict};
use crate::{Endpoint, Protocol, http, redis};

/// While so many are being synced, requests gather for the next.
const ENTRIES_IN_FLIGHT: usize = 2;
const MAX_CLIENTS: usize = 10_000;
const TICK: Duration = Duration::from_millis(50);
const RECONNECT_EVERY: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(10);

pub struct Gateway {
    service: Service,
    listener: TcpListener,
    endpoint: Endpoint,
    timeout: Duration,
}

/// What a client's connection hands its requests to.
#[derive(Clone)]
pub struct Counter {
    events: UnboundedSender<Event>,
    timeout: Duration,
}

enum Event {
    Submitted(Submission),
    Connected(UnboundedSender<Order>),
    Confirmed,
    Replied(Vec<u8>),
    Lost,
    /// It is answered when no client waits any more.
    Stopping(oneshot::Sender<()>),
}

enum Order {
    Append(Vec<u8>),
    Outvote(Verdict),
    Report(Vec<u8>),
}

impl Counter {
    /// Gives an outcome for each. A client submits again only after that, which keeps its order.
    pub async fn submit(&self, requests: Vec<Bytes>) -> Vec<Outcome> {
        let (answer, answered) = oneshot::channel();
        let count = requests.len();
        let deadline = Instant::now() + self.timeout;
        let _ = self.events.send(Event::Submitted(Submission { requests, deadline, answer }));
        answered.await.unwrap_or_else(|_| vec![Err(Trouble::BrokerLost); count])
    }
}

impl Gateway {
    /// A password in `endpoint` is what Redis clients must give. `timeout` is their wait for a reply.
    pub async fn bind(
        broker: Broker,
        name: &str,
        mut endpoint: Endpoint,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        // Redis's clients give up after five seconds, and then send the command again.
        let usual_seconds = if endpoint.protocol == Protocol::Redis { 3 } else { 30 };
        let timeout = timeout.unwrap_or(Duration::from_secs(usual_seconds));
        let service = Service::new(broker, endpoint.protocol, name)?;
        let unable = |error| Error::Unable(format!("cannot listen on {endpoint}: {error}"));
        let listener = TcpListener::bind(&endpoint.address).await.map_err(unable)?;
        let address = listener.local_addr().map_err(unable)?;
        if endpoint.protocol == Protocol::Redis
            && endpoint.password.is_none()
            && !address.ip().is_loopback()
        {
            return Err(Error::invalid(
                "beyond loopback a Redis gateway needs a password, as in redis://:PASSWORD@HOST:PORT",
            ));
        }
        endpoint.address = address.to_string();
        Ok(Self { service, listener, endpoint, timeout })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Serves until `stop`, and waits for a broker that is away. It fails only if its first connection
    /// is refused.
    pub async fn run(
        &self,
        stop: impl Future<Output = ()>,
        on_ready: impl FnOnce(),
    ) -> Result<(), Error> {
        let (events, inbox) = unbounded_channel();
        let id = random_id();
        let counter = Counter { events: events.clone(), timeout: self.timeout };
        let serve = async {
            tokio::select! {
                never = self.accept(counter) => match never {},
                () = stop => {}
            }
            // Clients that are waiting still get their replies.
            let (drained, is_drained) = oneshot::channel();
            let _ = events.send(Event::Stopping(drained));
            let _ = is_drained.await;
            sleep(TICK).await;
        };
        tokio::select! {
            () = serve => Ok(()),
            never = keep_books(Ledger::new(id.clone(), rand::random()), inbox) => match never {},
            refusal = self.stay_connected(&id, &events, on_ready) => Err(refusal),
        }
    }

    async fn accept(&self, counter: Counter) -> Infallible {
        let room = Arc::new(Semaphore::new(MAX_CLIENTS));
        let endpoint = Arc::new(self.endpoint.clone());
        loop {
            let (socket, peer) = match self.listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a client");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let Ok(place) = room.clone().try_acquire_owned() else { continue };
            let counter = counter.clone();
            let endpoint = endpoint.clone();
            tokio::spawn(async move {
                let _ = socket.set_nodelay(true);
                match endpoint.protocol {
                    Protocol::Redis => drop(redis::serve(socket, &endpoint, &counter).await),
                    Protocol::Http => http::serve(socket, peer.ip(), counter).await,
                }
                drop(place);
            });
        }
    }

    async fn stay_connected(
        &self,
        id: &str,
        events: &UnboundedSender<Event>,
        on_ready: impl FnOnce(),
    ) -> Error {
        let mut on_ready = Some(on_ready);
        let mut throttle = LogThrottle::default();
        loop {
            let Err(error) = async {
                let log = self.service.connect("gateway").await?;
                let replies = log.replies(id).await?;
                tracing::info!(log = self.service.name, "connected");
                throttle.clear();
                on_ready.take().into_iter().for_each(|tell| tell());
                let failure = relay(&log, replies, events).await;
                let _ = events.send(Event::Lost);
                log.close().await;
                failure
            }
            .await;
            if on_ready.is_some() && matches!(error, Error::Refused(_)) {
                return error;
            }
            throttle.log(&error);
            sleep(RECONNECT_EVERY).await;
        }
    }
}

async fn relay(
    log: &Log,
    mut replies: lapin::Consumer,
    events: &UnboundedSender<Event>,
) -> Result<Infallible, Error> {
    let (orders, mut ordered) = unbounded_channel();
    let (confirms, mut pending) = unbounded_channel();
    let _ = events.send(Event::Connected(orders));
    let publish = async {
        loop {
            match ordered.recv().await.ok_or_else(closed)? {
                Order::Append(entry) => drop(confirms.send(log.append(&entry).await?)),
                Order::Outvote(verdict) => drop(confirms.send(log.outvote(&verdict).await?)),
                Order::Report(divergence) => log.report(&divergence).await?,
            }
        }
    };
    let confirm = async {
        while pending.recv().await.ok_or_else(closed)?.await?.is_ack() {
            let _ = events.send(Event::Confirmed);
        }
        Err(Error::Lost("the log did not take an entry".into()))
    };
    let listen = async {
        loop {
            let _ = events.send(Event::Replied(replies.next().await.ok_or_else(closed)??.data));
        }
    };
    tokio::select! {
        failure = publish => failure,
        failure = confirm => failure,
        failure = listen => failure,
    }
}

/// It never waits for the broker, so clients are answered in time whatever that does.
async fn keep_books(mut ledger: Ledger, mut inbox: UnboundedReceiver<Event>) -> Infallible {
    let mut orders = None::<UnboundedSender<Order>>;
    let mut in_flight = 0;
    let mut events = Vec::new();
    let mut tick = tokio::time::interval(TICK);
    let mut reported = HashMap::new();
    let mut is_stopping = false;
    let mut drained = None::<oneshot::Sender<()>>;
    loop {
        drained.take_if(|_| ledger.is_idle()).map(|done| done.send(()));
        tokio::select! {
            _ = inbox.recv_many(&mut events, usize::MAX) => {}
            _ = tick.tick() => ledger.expire(Instant::now()),
        }
        for event in events.drain(..) {
            match event {
                Event::Submitted(Submission { requests, answer, .. }) if is_stopping => {
                    let _ = answer.send(vec![Err(Trouble::Stopping); requests.len()]);
                }
                Event::Stopping(answer) => (is_stopping, drained) = (true, Some(answer)),
                Event::Submitted(submission) => ledger.submit(submission),
                Event::Connected(new) => (orders, in_flight) = (Some(new), 0),
                Event::Confirmed => in_flight -= 1,
                Event::Replied(bytes) => {
                    let Some(replies) = wire::decode(&bytes) else { continue };
                    for divergence in ledger.hear(replies, Instant::now()) {
                        let Some(orders) = &orders else { break };
                        if let Some(verdict) = divergence.verdict() {
                            in_flight += 1;
                            let _ = orders.send(Order::Outvote(verdict));
                        }
                        if let Some(order) = report(&divergence, &mut reported) {
                            let _ = orders.send(order);
                        }
                    }
                }
                Event::Lost => {
                    orders = None;
                    ledger.lose_broker();
                }
            }
        }
        while let Some(orders) = orders.as_ref().filter(|_| in_flight < ENTRIES_IN_FLIGHT)
            && let Some(entry) = ledger.next_entry(now())
        {
            in_flight += 1;
            let _ = orders.send(Order::Append(wire::encode(&entry)));
        }
    }
}

/// Nothing, if the same two have been reported lately and neither is outvoted.
fn report(divergence: &Divergence, reported: &mut HashMap<[String; 2], Instant>) -> Option<Order> {
    let Divergence { replica, other, offset, request, is_outvoted } = divergence;
    let mut pair = [replica.clone(), other.clone()];
    pair.sort();
    reported.retain(|_, at| at.elapsed() < REPORT_EVERY);
    if reported.contains_key(&pair) && !is_outvoted {
        return None;
    }
    reported.insert(pair, Instant::now());
    tracing::error!(replica, other, offset, request, is_outvoted, "replicas diverge");
    serde_json::to_vec(divergence).ok().map(Order::Report)
}
