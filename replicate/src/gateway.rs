//! Takes clients' requests into the log, and gives each its reply.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use lebre_client_common::{Broker, Error, LogThrottle, closed, random_id};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;

use crate::dispatcher::{Dispatcher, Event, GatewayHandle, Publish, TICK};
use crate::endpoint::{Endpoint, Protocol};
use crate::log::{Log, Service};
use crate::{http, redis};

const MAX_CLIENTS: usize = 10_000;
const RECONNECT_EVERY: Duration = Duration::from_millis(200);

pub struct Gateway {
    service: Service,
    listener: TcpListener,
    endpoint: Endpoint,
    timeout: Duration,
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

    /// Serves until `stop`, and waits for a broker that is away. The gateway fails only if its
    /// first connection is refused.
    pub async fn run(
        &self,
        stop: impl Future<Output = ()>,
        on_ready: impl FnOnce(),
    ) -> Result<(), Error> {
        let (events, inbox) = unbounded_channel();
        let id = random_id();
        let gateway = GatewayHandle::new(events.clone(), self.timeout);
        let serve = async {
            tokio::select! {
                never = self.accept(gateway) => match never {},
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
            never = Dispatcher::new(id.clone()).run(inbox) => match never {},
            refusal = self.stay_connected(&id, &events, on_ready) => Err(refusal),
        }
    }

    async fn accept(&self, gateway: GatewayHandle) -> Infallible {
        let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
        let endpoint = Arc::new(self.endpoint.clone());
        loop {
            let (socket, remote) = match self.listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a client");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let Ok(permit) = permits.clone().try_acquire_owned() else { continue };
            let gateway = gateway.clone();
            let endpoint = endpoint.clone();
            tokio::spawn(async move {
                let _ = socket.set_nodelay(true);
                match endpoint.protocol {
                    Protocol::Redis => drop(redis::serve(socket, &endpoint, &gateway).await),
                    Protocol::Http => http::serve(socket, remote.ip(), gateway).await,
                }
                drop(permit);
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
                on_ready.take().into_iter().for_each(|callback| callback());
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
    let (publisher, mut requested) = unbounded_channel();
    let (confirms, mut pending) = unbounded_channel();
    let _ = events.send(Event::Connected(publisher));
    let publish = async {
        loop {
            match requested.recv().await.ok_or_else(closed)? {
                Publish::Append(entry) => drop(confirms.send(log.append(&entry).await?)),
                Publish::Outvote(verdict) => drop(confirms.send(log.outvote(&verdict).await?)),
                Publish::Report(divergence) => log.report(&divergence).await?,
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
