//! One lease of one node: what it knows of the shards, and what its sessions send them.

use std::collections::BTreeSet;

use lebre_engine::ids::{LeaderEpoch, LeaseId, SHARDS, SessionId};
use lebre_engine::rpc::{EventBatch, Forward, RequestBatch, Resume};
use lebre_engine::seams::{Location, ShardInput, Transport};

use super::mailbox::Mailbox;
use super::transport::{encode, remove_hash_order};

pub type LeaderEpochs = [LeaderEpoch; SHARDS as usize];

pub struct Node {
    pub lease_id: LeaseId,
    pub is_dead: bool,
    /// The latest that it has heard of, and those that it has sent `AllResumed`.
    pub leader_epochs: LeaderEpochs,
    pub told: LeaderEpochs,
    pub lost: BTreeSet<u16>,
    /// Its sessions have yet to be told that a shard has moved.
    pub has_news: bool,
    /// For this many idle steps it hears no news, or if it is dead, its lease does not end.
    pub delay: u32,
    pub sent: Mailbox<(u16, ShardInput)>,
}

impl Node {
    pub fn new(lease_id: LeaseId, leader_epochs: LeaderEpochs) -> Self {
        let (told, lost, sent) = Default::default();
        Self {
            lease_id,
            is_dead: false,
            leader_epochs,
            told,
            lost,
            has_news: false,
            delay: 0,
            sent,
        }
    }

    pub fn leader_epoch(&self, shard: u16) -> LeaderEpoch {
        self.leader_epochs.get(usize::from(shard)).copied().unwrap_or_default()
    }

    pub fn announce(&mut self) {
        let told = std::mem::replace(&mut self.told, self.leader_epochs);
        for shard in
            (0..SHARDS).filter(|&shard| told[usize::from(shard)] != self.leader_epoch(shard))
        {
            self.sent
                .push((shard, ShardInput::AllResumed(self.lease_id, self.leader_epoch(shard))));
        }
    }
}

impl Transport for Node {
    fn send(&self, shard: u16, mut request_batch: RequestBatch) {
        remove_hash_order(&mut request_batch.requests);
        self.sent.push((shard, ShardInput::RequestBatch(request_batch)));
    }

    fn resume(&self, shard: u16, resume: Resume) {
        let resume = ciborium::from_reader(&encode(&resume)[..]).unwrap();
        self.sent.push((shard, ShardInput::Resumed(resume)));
    }

    fn detach(&self, shard: u16, session: SessionId) {
        self.sent.push((shard, ShardInput::Detached(session)));
    }

    fn location(&self, shard: u16) -> Location {
        if self.lease_id.shards().contains(&shard) {
            Location::Here
        } else if self.lost.contains(&shard) {
            Location::Lost
        } else {
            Location::Led(self.leader_epoch(shard))
        }
    }

    fn forward(&self, _: Forward) {
        unreachable!("only a shard forwards");
    }

    fn send_events(&self, _: SessionId, _: EventBatch) {
        unreachable!("only a shard event_batches");
    }
}
