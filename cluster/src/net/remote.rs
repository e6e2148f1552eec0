//! What this node knows of one peer. This state outlives links and also the peer's membership, so
//! that a peer that leaves and comes back has nothing delivered twice.

use std::sync::Arc;

use bytes::Bytes;
use lebre_engine::data::records::Name;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::frame::Header;
use super::hello::{Hello, HelloKind};
use super::link::{Link, TrafficClass};
use super::mesh::Peer;
use super::relay::Relay;
use super::tls::Connection;

const NOT_TRIED: &str = "it has not answered yet";
const NOT_A_PEER: &str = "it is not a member";

/// The two connections of a link that is about to start.
pub struct Connections {
    pub hello: Hello,
    pub urgent: Connection,
    pub bulk: Connection,
}

pub struct Remote {
    pub name: Name,
    /// Ends the wait between two dials.
    pub dial_now: Notify,
    arrival: Notify,
    changes: watch::Sender<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` while the node is not in the peer set.
    address: Option<String>,
    link: Option<Arc<Link>>,
    heartbeat: Option<Bytes>,
    problem: Option<String>,
    relay: Relay,
    /// The first connection that the peer has dialled, which waits here for the second.
    half: Option<(Hello, Connection)>,
    arrived: Option<Connections>,
}

impl Remote {
    pub fn new(name: Name, changes: watch::Sender<()>) -> Self {
        let dial_now = Notify::new();
        let arrival = Notify::new();
        Self { name, dial_now, arrival, changes, state: Mutex::default() }
    }

    pub fn address(&self) -> Option<String> {
        self.state.lock().address.clone()
    }

    pub fn set_address(&self, address: Option<String>) {
        let mut state = self.state.lock();
        if state.address == address {
            return;
        }
        if address.is_none() {
            if let Some(link) = &state.link {
                link.end(NOT_A_PEER);
            }
            state.relay.drop_queued();
            *state = State { relay: std::mem::take(&mut state.relay), ..State::default() };
        }
        state.address = address;
        self.dial_now.notify_one();
        self.changes.send_replace(());
    }

    pub fn peer(&self) -> Option<Peer> {
        let state = self.state.lock();
        let problem = || state.problem.clone().unwrap_or_else(|| NOT_TRIED.to_owned());
        Some(Peer {
            address: state.address.clone()?,
            heartbeat: state.heartbeat.clone(),
            problem: state.heartbeat.is_none().then(problem),
            version: state.link.as_ref().map(|link| link.version),
        })
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        self.state.lock().link.clone().filter(|link| !link.has_ended())
    }

    pub fn relay(&self, message: Bytes) {
        let mut state = self.state.lock();
        if state.address.is_some() {
            let number = state.relay.send(message.clone());
            if let Some(link) = &state.link {
                link.send(TrafficClass::Bulk, Header::Relay(number), &[message]);
            }
        }
    }

    pub fn with_relay<T>(&self, action: impl FnOnce(&mut Relay) -> T) -> T {
        action(&mut self.state.lock().relay)
    }

    /// The previous link's tasks must have ended.
    pub fn attach(&self, link: &Arc<Link>) {
        let mut state = self.state.lock();
        if state.address.is_none() {
            return link.end(NOT_A_PEER);
        }
        for (number, message) in state.relay.link(link.incarnation) {
            link.send(TrafficClass::Bulk, Header::Relay(number), std::slice::from_ref(message));
        }
        state.link = Some(link.clone());
    }

    pub fn detach(&self) {
        let mut state = self.state.lock();
        state.link = None;
        if state.heartbeat.take().is_some() {
            self.changes.send_replace(());
        }
    }

    pub fn set_heartbeat(&self, heartbeat: Bytes) {
        let mut state = self.state.lock();
        if state.link.is_none() || state.heartbeat.as_ref() == Some(&heartbeat) {
            return;
        }
        let is_first = state.heartbeat.replace(heartbeat).is_none();
        state.problem = None;
        drop(state);
        self.changes.send_replace(());
        if is_first {
            tracing::info!("linked to node {}", self.name.escape_debug());
        }
    }

    pub fn report(&self, problem: &str) {
        let mut state = self.state.lock();
        let Some(address) = state.address.clone() else { return };
        if state.problem.replace(problem.to_owned()).as_deref() != Some(problem) {
            drop(state);
            self.changes.send_replace(());
            let name = self.name.escape_debug();
            let address = address.escape_debug();
            tracing::warn!("no link to node {name} at {address}: {problem}");
        }
    }

    /// Takes a connection that the peer has dialled.
    pub fn offer(&self, hello: Hello, connection: Connection) {
        let mut state = self.state.lock();
        match state.half.take() {
            Some((first, other)) if first.attempt == hello.attempt => {
                let is_urgent = hello.kind == HelloKind::URGENT;
                let (urgent, bulk) =
                    if is_urgent { (connection, other) } else { (other, connection) };
                state.arrived = Some(Connections { hello, urgent, bulk });
                if let Some(link) = &state.link {
                    link.end("it has given up the link for a new one");
                }
                self.arrival.notify_one();
            }
            _ => state.half = Some((hello, connection)),
        }
    }

    /// Waits until the peer has dialled both connections. Cancel-safe.
    pub async fn arrival(&self) -> Connections {
        loop {
            if let Some(connections) = self.state.lock().arrived.take() {
                return connections;
            }
            self.arrival.notified().await;
        }
    }
}
