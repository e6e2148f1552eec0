//! What goes wrong in a cluster.
//!
//! A failover keeps a prefix of the leader's batches that has every completed one. The deposed
//! leader runs on for a while and commits nothing. When it stops, its links lose what is in flight
//! from some point on. A node that dies takes its connections and its own shards at once, and its
//! lease ends some time later.

use std::collections::BTreeSet;

use lebre_engine::data::State;
use lebre_engine::ids::{LeaderEpoch, SHARDS};
use lebre_engine::rpc::EventBatch;
use lebre_engine::seams::{Journal, ShardInput};
use lebre_engine::shard::{EpochFloor, Moment, Shard};
use rand::Rng;
use rand::seq::IteratorRandom;

use super::cluster::{Cluster, NODES};
use super::leader::{Leader, cut};
use super::shard_host::{ShardHost, events_of};
use super::{Sim, Socket};

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// How many steps there are to a failover, on average. Zero for none.
    pub steps_per_failover: u32,
    /// A new leader may go on without a node, which attaches later.
    pub has_late_nodes: bool,
    pub sabotage: Option<Sabotage>,
}

/// A breach of the engine's contract, which the tests must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    CompletesBeforeCommit,
    ForgetsSessions,
    ForgetsRefusals,
    ForgetsRemovals,
    ForgetsDeliveryWatermarks,
    ForgetsSources,
    ForgetsClosures,
    DropsHoldings,
    DropsSubscriptions,
    DropsQuestions,
    DropsActiveConsumers,
    DropsOffsets,
    DropsDetachments,
    DropsCredit,
    AnnouncesEarly,
}

impl Faults {
    pub const PUNCTUAL: Self =
        Self { steps_per_failover: 150, has_late_nodes: false, sabotage: None };
    pub const LATE: Self = Self { has_late_nodes: true, ..Self::PUNCTUAL };

    pub(super) fn tamper_with(self, mut event: ShardInput) -> Option<ShardInput> {
        match (self.sabotage, &mut event) {
            (Some(Sabotage::DropsDetachments), ShardInput::Detached(_)) => return None,
            (Some(sabotage), ShardInput::Resumed(it)) => match sabotage {
                Sabotage::DropsHoldings => it.holdings.clear(),
                Sabotage::DropsSubscriptions => it.subscriptions.clear(),
                Sabotage::DropsQuestions => it.question = None,
                Sabotage::DropsActiveConsumers => {
                    for it in &mut it.subscriptions {
                        it.is_active = false;
                        it.has_unacked = false;
                    }
                }
                Sabotage::DropsOffsets => {
                    it.subscriptions
                        .iter_mut()
                        .for_each(|subscription| subscription.options.stream = None);
                }
                _ => {}
            },
            _ => {}
        }
        Some(event)
    }

    pub(super) fn tamper_with_events(self, events: &mut EventBatch) {
        if self.sabotage == Some(Sabotage::DropsCredit) && events.leader_epoch > LeaderEpoch(1) {
            events.credit = 0;
        }
    }

    /// Returns whether a new leader gets to see the state.
    fn pass_on(self, state: &mut State) -> bool {
        match (self.sabotage, state) {
            (Some(Sabotage::ForgetsSessions), State::Session(..))
            | (Some(Sabotage::ForgetsSources), State::Source { .. })
            | (Some(Sabotage::ForgetsClosures), State::Closed) => return false,
            (Some(Sabotage::ForgetsRefusals), State::Session(_, it)) => it.refusals.clear(),
            (Some(Sabotage::ForgetsRemovals), State::Session(_, it)) => it.removed = None,
            (Some(Sabotage::ForgetsDeliveryWatermarks), State::Lane(it)) => {
                it.delivery_watermark = 0..0;
            }
            _ => {}
        }
        true
    }
}

impl Sim {
    pub(in crate::sim) fn perhaps_fail_over(&mut self) {
        let odds = self.cluster.faults.steps_per_failover;
        if odds > 0 && self.rng.random_ratio(1, odds) {
            self.fail_over();
        }
    }

    /// Ends the failovers, and lets the last one finish.
    pub fn calm(&mut self) {
        self.cluster.faults.steps_per_failover = 0;
        self.settle();
    }

    /// Gives one of the shards that have queues a new leader.
    pub fn fail_over(&mut self) {
        let keys = self.committer.latest().queues().map(|queue| queue.record.key.shard);
        let used: BTreeSet<_> = keys.filter(|shard| *shard < SHARDS).collect();
        if let Some(shard) = used.into_iter().choose(&mut self.rng) {
            self.fail_over_shard(shard);
        }
    }

    pub fn fail_over_shard(&mut self, shard: u16) {
        let mut leaders = self.cluster.leaders.iter_mut();
        let old = leaders.find(|leader| leader.number == shard && leader.is_current()).unwrap();
        let mut proposals = std::mem::take(&mut *old.proposals.items());
        cut(&mut proposals, &mut self.rng);
        for (batch, _) in proposals {
            self.journal.append(batch, Box::new(drop));
        }
        self.journal.catch_up(&mut self.rng);
        old.replica = Some(self.journal.image().of_shard(shard));
        if self.rng.random() {
            old.stop(&mut self.rng);
        }
        self.elect(shard);
    }

    /// The first node hears of the new leader only after `meanwhile`.
    pub fn fail_over_without_first_node(&mut self, shard: u16, meanwhile: impl FnOnce(&mut Self)) {
        self.fail_over_shard(shard);
        self.cluster.nodes[0].has_news = false;
        self.settle();
        meanwhile(self);
        self.cluster.nodes[0].has_news = true;
        self.settle();
    }

    /// Opens a leader epoch with any catalog that its contract allows.
    pub(super) fn elect(&mut self, number: u16) {
        let now = self.millis();
        let Cluster { faults, nodes, leaders, leader_epochs, leased_index } = &mut self.cluster;
        let mut states: Vec<_> = self.journal.image().of_shard(number).states().collect();
        states.retain_mut(|(_, state)| faults.pass_on(state));
        let floor = EpochFloor::of(&states);
        let latest = self.committer.latest();
        let least = floor.catalog_index.max(*leased_index);
        let catalog = self.committer.oldest_at(self.rng.random_range(least..=latest.index()));
        let leader_epoch = LeaderEpoch(leader_epochs[usize::from(number)].0 + 1);
        let shard = Shard::lead(number, leader_epoch, self.limits, states, Moment { catalog, now });
        let host = ShardHost::new(shard, catalog.index());
        if catalog.index() < latest.index() {
            let missed = latest.differences(catalog);
            events_of(&missed, number).for_each(|event| host.tell_at(latest.index(), event));
        }
        for node in nodes {
            node.has_news = true;
            let is_late = faults.has_late_nodes && !node.is_dead && self.rng.random_ratio(1, 4);
            if is_late {
                node.delay = self.rng.random_range(1..40);
            }
            if is_late || (node.is_dead && self.rng.random()) {
                host.tell(ShardInput::Unreachable(node.lease_id));
            }
            if faults.sabotage == Some(Sabotage::AnnouncesEarly) {
                host.tell(ShardInput::AllResumed(node.lease_id, leader_epoch));
            }
        }
        leader_epochs[usize::from(number)] = leader_epoch;
        leaders.push(Leader::new(number, leader_epoch, host));
    }

    /// Kills a node other than the first, unless one is down. It comes back in a new lease.
    /// Returns the clients that it had.
    pub fn kill_a_node(&mut self) -> Vec<usize> {
        let Cluster { nodes, leaders, .. } = &mut self.cluster;
        if nodes.iter().any(|node| node.is_dead) {
            return Vec::new();
        }
        let node = &mut nodes[self.rng.random_range(1..NODES.len())];
        node.is_dead = true;
        node.delay = self.rng.random_range(1..30);
        let lease_id = node.lease_id;
        for leader in leaders {
            leader.outbound.remove(&lease_id);
            leader.inbound.retain(|from, link| *from != lease_id || cut(link, &mut self.rng));
            if lease_id.shards().contains(&leader.number) {
                leader.stop(&mut self.rng);
            }
        }
        self.journal.catch_up(&mut self.rng);
        self.journal.drop_shards(&lease_id.shards());
        if self.rng.random() {
            self.fail_over();
        }
        let own =
            self.sockets.iter_mut().enumerate().filter(|(_, socket)| socket.lease_id() == lease_id);
        own.map(|(client, socket)| (client, socket.die()).0).collect()
    }

    /// Disconnects everyone, which must leave no session's progress in the store.
    pub fn assert_no_session_is_left(&mut self) {
        self.sockets.iter_mut().for_each(Socket::hang_up);
        self.close_operator();
        self.settle();
        assert!(self.sockets.iter().all(Socket::is_over), "a connection never closed");
        let mut states = self.journal.image().states();
        assert_eq!(
            states.find(|(_, state)| matches!(state, State::Session(..))),
            None,
            "a session is left"
        );
    }
}
