//! One leader epoch of a shard, with its links to each node and the entries that it has proposed.

use std::collections::{BTreeMap, VecDeque};

use lebre_engine::data::{Batch, Loaded, Read};
use lebre_engine::ids::{LeaderEpoch, LeaseId, SessionId};
use lebre_engine::rpc::EventBatch;
use lebre_engine::seams::{Journal, Reply, ShardInput};
use rand::Rng;
use rand::rngs::StdRng;

use super::image::Image;
use super::journal::MemoryJournal;
use super::mailbox::Mailbox;
use super::shard_host::ShardHost;

pub struct Leader {
    pub number: u16,
    pub epoch: LeaderEpoch,
    /// Absent once it has stopped. Its event batches may still be on their way.
    pub host: Option<ShardHost>,
    /// If it is deposed, what its replica held then.
    pub replica: Option<Image>,
    pub proposals: Mailbox<(Batch, Reply<()>)>,
    /// No link is empty.
    pub inbound: BTreeMap<LeaseId, VecDeque<ShardInput>>,
    pub outbound: BTreeMap<LeaseId, VecDeque<(SessionId, EventBatch)>>,
}

/// A leader's journal.
pub struct LeaderJournal<'a> {
    pub proposals: &'a Mailbox<(Batch, Reply<()>)>,
    pub replica: Option<&'a Image>,
    pub store: &'a MemoryJournal,
    pub completes_early: bool,
}

impl Journal for LeaderJournal<'_> {
    fn append(&self, batch: Batch, mut reply: Reply<()>) {
        if self.completes_early {
            std::mem::replace(&mut reply, Box::new(drop))(());
        }
        if self.replica.is_none() {
            self.proposals.push((batch, reply));
        }
    }

    fn read(&self, read: Read, reply: Reply<Loaded>) {
        match self.replica {
            Some(replica) => reply(replica.read(&read)),
            None => self.store.read(read, reply),
        }
    }
}

impl Leader {
    pub fn new(number: u16, epoch: LeaderEpoch, host: ShardHost) -> Self {
        let (proposals, inbound, outbound) = Default::default();
        Self { number, epoch, host: Some(host), replica: None, proposals, inbound, outbound }
    }

    pub fn is_current(&self) -> bool {
        self.host.is_some() && self.replica.is_none()
    }

    pub fn stop(&mut self, rng: &mut StdRng) {
        self.host = None;
        self.proposals.items().clear();
        self.inbound.clear();
        self.outbound.retain(|_, link| cut(link, rng));
    }
}

/// Loses the end of what is in flight, and returns whether anything is left.
pub fn cut<T>(link: &mut VecDeque<T>, rng: &mut StdRng) -> bool {
    link.truncate(rng.random_range(0..=link.len()));
    !link.is_empty()
}

pub fn take<T>(links: &mut BTreeMap<LeaseId, VecDeque<T>>, lease_id: LeaseId) -> T {
    let link = links.get_mut(&lease_id).unwrap();
    let item = link.pop_front().unwrap();
    if link.is_empty() {
        links.remove(&lease_id);
    }
    item
}
