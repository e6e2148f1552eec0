//! A reach that carries nothing but bytes.
//!
//! Every link is delayed on its own. An unreliable one also loses, repeats and reorders request batches,
//! and resends all that no events has called done. Event batches come back once each and in order.
//! Forwards suffer the same, and nobody but their queue resends them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use lebre_engine::ids::SessionId;
use lebre_engine::rpc::{EventBatch, Forward, QueueRequest, Request, RequestBatch};
use lebre_engine::seams::{ShardInput, Transport};
use rand::Rng;
use rand::rngs::StdRng;
use serde::Serialize;

use super::mailbox::Mailbox;

pub type LinkId = (SessionId, u16);

#[derive(Default)]
pub struct WireTransport {
    pub is_unreliable: bool,
    links: Mutex<BTreeMap<LinkId, Link>>,
    forwards: Mailbox<Vec<u8>>,
    /// Copies that turn up long after.
    stragglers: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Link {
    not_done: BTreeMap<u64, Vec<u8>>,
    in_flight: VecDeque<Vec<u8>>,
    /// Resends stop once all has arrived in order. Each causes a events, which would otherwise
    /// hide a events that the shard forgot to send.
    arrived: u64,
    event_batches: VecDeque<Vec<u8>>,
    is_detaching: bool,
}

impl Transport for WireTransport {
    fn send(&self, shard: u16, mut request_batch: RequestBatch) {
        remove_hash_order(&mut request_batch.requests);
        let mut links = self.links.lock().unwrap();
        let link = links.entry((request_batch.session, shard)).or_default();
        let bytes = encode(&request_batch);
        link.not_done.insert(request_batch.seq, bytes.clone());
        link.in_flight.push_back(bytes);
    }

    fn forward(&self, forward: Forward) {
        self.forwards.push(encode(&forward));
    }

    fn send_events(&self, session: SessionId, events: EventBatch) {
        if let Some(link) = self.links.lock().unwrap().get_mut(&(session, events.shard)) {
            link.event_batches.push_back(encode(&events));
        }
    }

    fn detach(&self, shard: u16, session: SessionId) {
        let link = Link { is_detaching: true, ..Link::default() };
        self.links.lock().unwrap().insert((session, shard), link);
    }
}

impl WireTransport {
    fn links(&mut self) -> &mut BTreeMap<LinkId, Link> {
        self.links.get_mut().unwrap()
    }

    /// Each link, and whether it has something for its shard and for its connection.
    pub fn traffic(&mut self) -> impl Iterator<Item = (LinkId, bool, bool)> {
        self.links().iter().map(|(id, link)| {
            let has_gap =
                link.not_done.last_key_value().is_some_and(|(seq, _)| *seq > link.arrived);
            let for_shard = link.is_detaching || has_gap || !link.in_flight.is_empty();
            (*id, for_shard, !link.event_batches.is_empty())
        })
    }

    pub fn carry_to_shard(&mut self, id: LinkId, rng: &mut StdRng) -> Option<ShardInput> {
        let is_unreliable = self.is_unreliable;
        let mut mishap = |odds| is_unreliable && rng.random_ratio(1, odds);
        let link = self.links().get_mut(&id)?;
        if link.is_detaching {
            self.links().remove(&id);
            return Some(ShardInput::Detached(id.0));
        }
        if link.in_flight.is_empty() {
            link.in_flight.extend(link.not_done.values().cloned());
        }
        let bytes =
            if mishap(20) { link.in_flight.pop_back() } else { link.in_flight.pop_front() }?;
        if mishap(10) {
            link.in_flight.push_back(bytes.clone());
        }
        if mishap(20) {
            return None;
        }
        let request_batch: RequestBatch = ciborium::from_reader(&bytes[..]).unwrap();
        link.arrived += u64::from(request_batch.seq == link.arrived + 1);
        Some(ShardInput::RequestBatch(request_batch))
    }

    pub fn has_forwards(&self) -> bool {
        self.forwards.has_mail()
    }

    pub fn carry_forward(&mut self, rng: &mut StdRng) -> Option<Forward> {
        let mut mishap = |odds| self.is_unreliable && rng.random_ratio(1, odds);
        let mut forwards = self.forwards.items();
        let bytes = if mishap(5) { forwards.pop_back() } else { forwards.pop_front() }?;
        if mishap(10) {
            forwards.push_back(bytes.clone());
        }
        if mishap(5) {
            self.stragglers.push(bytes.clone());
        }
        if mishap(20) {
            forwards.extend(self.stragglers.drain(..));
        }
        (!mishap(15)).then(|| ciborium::from_reader(&bytes[..]).unwrap())
    }

    pub fn release_stragglers(&mut self) {
        self.forwards.items().extend(self.stragglers.drain(..));
    }

    pub fn carry_to_connection(&mut self, id: LinkId) -> EventBatch {
        let link = self.links().get_mut(&id).unwrap();
        let events: EventBatch =
            ciborium::from_reader(&link.event_batches.pop_front().unwrap()[..]).unwrap();
        link.not_done = link.not_done.split_off(&(events.done + 1));
        events
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

/// A connection seals chunks and releases channels in the order of randomly keyed hash maps. The
/// order means nothing, but it would keep a seed from repeating its run.
pub fn remove_hash_order(requests: &mut [Request]) {
    let rank = |request: &Request| match request {
        Request::Queue(key, QueueRequest::Append(_)) => Some((0, key.id)),
        Request::Release(channel) => Some((1, channel.number.into())),
        _ => None,
    };
    for run in requests.chunk_by_mut(|a, b| rank(a).zip(rank(b)).is_some_and(|(a, b)| a.0 == b.0)) {
        run.sort_by_key(rank);
    }
}
