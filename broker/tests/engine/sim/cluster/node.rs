//! One epoch of one node: what it knows of the shards, and what its sessions send them.

use std::collections::BTreeSet;

use lebre_broker::Epoch;
use lebre_broker::attachment::Attachment;
use lebre_broker::handoff::{Handoff, Parcel, Report, SHARDS, SessionId, Tenure};
use lebre_broker::seams::{Reach, ShardEvent, Whereabouts};

use crate::sim::mailbox::Mailbox;
use crate::sim::reach::{encode, remove_hash_order};

pub type Tenures = [Tenure; SHARDS as usize];

pub struct Node {
    pub epoch: Epoch,
    pub is_dead: bool,
    /// The latest that it has heard of, and those that it has sent `AllAttached`.
    pub tenures: Tenures,
    pub told: Tenures,
    pub lost: BTreeSet<u16>,
    /// Its sessions have yet to be told that a shard has moved.
    pub has_news: bool,
    /// For this many idle steps it hears no news, or if it is dead, its epoch does not end.
    pub delay: u32,
    pub sent: Mailbox<(u16, ShardEvent)>,
}

impl Node {
    pub fn new(epoch: Epoch, tenures: Tenures) -> Self {
        let (told, lost, sent) = Default::default();
        Self { epoch, is_dead: false, tenures, told, lost, has_news: false, delay: 0, sent }
    }

    pub fn tenure(&self, shard: u16) -> Tenure {
        self.tenures.get(usize::from(shard)).copied().unwrap_or_default()
    }

    pub fn announce(&mut self) {
        let told = std::mem::replace(&mut self.told, self.tenures);
        for shard in (0..SHARDS).filter(|&it| told[usize::from(it)] != self.tenure(it)) {
            self.sent.push((shard, ShardEvent::AllAttached(self.epoch, self.tenure(shard))));
        }
    }
}

impl Reach for Node {
    fn send(&self, shard: u16, mut handoff: Handoff) {
        remove_hash_order(&mut handoff.requests);
        self.sent.push((shard, ShardEvent::Handoff(handoff)));
    }

    fn attach(&self, shard: u16, attachment: Attachment) {
        let attachment = ciborium::from_reader(&encode(&attachment)[..]).unwrap();
        self.sent.push((shard, ShardEvent::Attached(attachment)));
    }

    fn detach(&self, shard: u16, session: SessionId) {
        self.sent.push((shard, ShardEvent::Detached(session)));
    }

    fn whereabouts(&self, shard: u16) -> Whereabouts {
        if self.epoch.shards().contains(&shard) {
            Whereabouts::Here
        } else if self.lost.contains(&shard) {
            Whereabouts::Lost
        } else {
            Whereabouts::Led(self.tenure(shard))
        }
    }

    fn forward(&self, _: Parcel) {
        unreachable!("only a shard forwards");
    }

    fn report(&self, _: SessionId, _: Report) {
        unreachable!("only a shard reports");
    }
}
