//! A gateway's event loop, between its clients and its connection to the broker.
//!
//! The loop never waits for the broker, so clients are answered in time whatever the broker does.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lebre_client_common::now;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use crate::in_flight::{Divergence, InFlight, Outcome, RequestError, Submission};
use crate::wire::{self, Verdict};

/// While this many entries await their confirms, requests gather for the next entry.
const MAX_UNCONFIRMED: usize = 2;
pub const TICK: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// A client's connection submits its requests through this handle.
#[derive(Clone)]
pub struct GatewayHandle {
    events: UnboundedSender<Event>,
    timeout: Duration,
}

pub enum Event {
    Submitted(Submission),
    Connected(UnboundedSender<Publish>),
    Confirmed,
    Replied(Vec<u8>),
    Lost,
    /// The sender is answered when no client waits any more.
    Stopping(oneshot::Sender<()>),
}

pub enum Publish {
    Append(Vec<u8>),
    Outvote(Verdict),
    Report(Vec<u8>),
}

impl GatewayHandle {
    pub fn new(events: UnboundedSender<Event>, timeout: Duration) -> Self {
        Self { events, timeout }
    }

    /// Returns an outcome for each request. A client submits again only after that, which keeps its
    /// requests in order.
    pub async fn submit(&self, requests: Vec<Bytes>) -> Vec<Outcome> {
        let (answer, answered) = oneshot::channel();
        let count = requests.len();
        let deadline = Instant::now() + self.timeout;
        let _ = self.events.send(Event::Submitted(Submission { requests, deadline, answer }));
        answered.await.unwrap_or_else(|_| vec![Err(RequestError::BrokerLost); count])
    }
}

pub struct Dispatcher {
    in_flight: InFlight,
    /// The way to the broker, while there is a connection.
    publisher: Option<UnboundedSender<Publish>>,
    unconfirmed: usize,
    /// When each pair of replicas was last reported to differ.
    reported: HashMap<[String; 2], Instant>,
    is_stopping: bool,
    drained: Option<oneshot::Sender<()>>,
}

impl Dispatcher {
    pub fn new(gateway: String) -> Self {
        Self {
            in_flight: InFlight::new(gateway, rand::random()),
            publisher: None,
            unconfirmed: 0,
            reported: HashMap::new(),
            is_stopping: false,
            drained: None,
        }
    }

    pub async fn run(mut self, mut inbox: UnboundedReceiver<Event>) -> Infallible {
        let mut events = Vec::new();
        let mut tick = tokio::time::interval(TICK);
        loop {
            if let Some(drained) = self.drained.take_if(|_| self.in_flight.is_idle()) {
                let _ = drained.send(());
            }
            tokio::select! {
                _ = inbox.recv_many(&mut events, usize::MAX) => {}
                _ = tick.tick() => self.in_flight.expire(Instant::now()),
            }
            for event in events.drain(..) {
                self.handle(event);
            }
            while let Some(publisher) = &self.publisher
                && self.unconfirmed < MAX_UNCONFIRMED
                && let Some(entry) = self.in_flight.next_entry(now())
            {
                self.unconfirmed += 1;
                let _ = publisher.send(Publish::Append(wire::encode(&entry)));
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Submitted(Submission { requests, answer, .. }) if self.is_stopping => {
                let _ = answer.send(vec![Err(RequestError::Stopping); requests.len()]);
            }
            Event::Submitted(submission) => self.in_flight.submit(submission),
            Event::Stopping(drained) => {
                self.is_stopping = true;
                self.drained = Some(drained);
            }
            Event::Connected(publisher) => {
                self.publisher = Some(publisher);
                self.unconfirmed = 0;
            }
            Event::Confirmed => {
                debug_assert!(self.unconfirmed > 0, "a confirm came for no entry");
                self.unconfirmed -= 1;
            }
            Event::Replied(bytes) => {
                let Some(replies) = wire::decode(&bytes) else { return };
                for divergence in self.in_flight.record(replies, Instant::now()) {
                    self.report(&divergence);
                }
            }
            Event::Lost => {
                self.publisher = None;
                self.in_flight.lose_broker();
            }
        }
    }

    /// A pair that was reported lately is reported again only if one of the two is outvoted.
    fn report(&mut self, divergence: &Divergence) {
        let Some(publisher) = &self.publisher else { return };
        if let Some(verdict) = divergence.verdict() {
            self.unconfirmed += 1;
            let _ = publisher.send(Publish::Outvote(verdict));
        }
        let Divergence { replica, other, offset, request, is_outvoted } = divergence;
        let mut pair = [replica.clone(), other.clone()];
        pair.sort();
        self.reported.retain(|_, at| at.elapsed() < REPORT_EVERY);
        if self.reported.contains_key(&pair) && !is_outvoted {
            return;
        }
        self.reported.insert(pair, Instant::now());
        tracing::error!(replica, other, offset, request, is_outvoted, "replicas diverge");
        if let Ok(json) = serde_json::to_vec(divergence) {
            let _ = publisher.send(Publish::Report(json));
        }
    }
}
