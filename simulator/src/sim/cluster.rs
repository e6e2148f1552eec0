//! Several nodes, over one catalog and one store that stand for what Raft has committed.
//!
//! Between a node and one leader epoch of a shard all travels in order. [`faults`] has what goes wrong.

use std::time::Duration;

use lebre_engine::catalog::Effects;
use lebre_engine::ids::{LeaderEpoch, LeaseId, SHARDS};
use lebre_engine::rpc::Forward;
use lebre_engine::seams::{Journal, ShardInput, Transport};
use lebre_engine::shard::{Moment, Shard};
use rand::Rng;
use rand::seq::IteratorRandom;

use super::Sim;
use super::faults::{Faults, Sabotage};
use super::leader::{Leader, LeaderJournal, take};
use super::node::{LeaderEpochs, Node};
use super::shard_host::{ShardHost, events_of};

pub(super) const NODES: [&str; 3] = ["a", "b", "c"];

/// Empty for a single node.
#[derive(Default)]
pub struct Cluster {
    pub faults: Faults,
    /// The first never dies.
    pub(super) nodes: Vec<Node>,
    pub(super) leaders: Vec<Leader>,
    pub(super) leader_epochs: LeaderEpochs,
    /// Every node that serves has applied the catalog up to the start of the latest lease.
    pub(super) leased_index: u64,
}

/// Each names a leader or a node by its index.
#[derive(Clone, Copy)]
pub enum Step {
    ToShard(usize, LeaseId),
    ToNode(usize, LeaseId),
    Turn(usize),
    Replicate(usize),
    Stop(usize),
    Idle(usize),
    Learn(usize),
    Announce(usize),
}

impl Cluster {
    pub fn hosts(&self) -> impl Iterator<Item = &ShardHost> {
        self.leaders.iter().filter_map(|leader| leader.host.as_ref())
    }

    pub(super) fn node_of(&self, lease_id: LeaseId) -> Option<&Node> {
        self.nodes.iter().find(|node| node.lease_id == lease_id)
    }
}

impl Sim {
    /// Makes a new node the first of three.
    #[must_use]
    pub fn clustered(mut self, faults: Faults) -> Self {
        self.shards.clear();
        // A node that is only slow must not outlast a new leader's wait for it.
        self.time_per_step = self.time_per_step.min(Duration::from_micros(16));
        for name in NODES {
            self.committer.start_lease(name);
        }
        self.run();
        (0..SHARDS).for_each(|shard| self.elect(shard));
        self.run();
        self.cluster.faults = faults;
        self
    }

    pub fn is_clustered(&self) -> bool {
        !self.cluster.nodes.is_empty()
    }

    pub(super) fn random_lease(&mut self) -> LeaseId {
        let live = self.cluster.nodes.iter().filter(|node| !node.is_dead);
        live.choose(&mut self.rng).map(|node| node.lease_id).unwrap_or_default()
    }

    /// Of the node that never dies.
    pub fn lasting_lease(&self) -> LeaseId {
        self.cluster.nodes.first().map(|node| node.lease_id).unwrap_or_default()
    }

    pub(super) fn offer_cluster_steps(&self, mut offer: impl FnMut(Step, u32)) {
        let [_, _, _, there, back, _, shard, _, append, ..] = self.speeds;
        let [.., news, stop] = self.speeds;
        let now = self.millis();
        for (index, leader) in self.cluster.leaders.iter().enumerate() {
            leader
                .inbound
                .keys()
                .for_each(|&lease_id| offer(Step::ToShard(index, lease_id), there));
            leader.outbound.keys().for_each(|&lease_id| offer(Step::ToNode(index, lease_id), back));
            let Some(host) = &leader.host else { continue };
            if host.has_work(now) {
                offer(Step::Turn(index), shard);
            }
            if leader.replica.is_some() {
                offer(Step::Stop(index), stop.div_ceil(8));
            } else if leader.proposals.has_mail() {
                offer(Step::Replicate(index), append);
            }
        }
        for (index, node) in self.cluster.nodes.iter().enumerate() {
            if node.delay > 0 {
                offer(Step::Idle(index), news);
            } else if node.is_dead {
            } else if node.has_news {
                offer(Step::Learn(index), news);
            } else if node.told != node.leader_epochs
                && !self
                    .sockets
                    .iter()
                    .any(|socket| socket.lease_id() == node.lease_id && socket.must_follow())
            {
                offer(Step::Announce(index), news);
            }
        }
    }

    pub(super) fn take_cluster_step(&mut self, step: Step) {
        let Cluster { leaders, nodes, .. } = &mut self.cluster;
        match step {
            Step::ToShard(index, lease_id) => {
                let event = take(&mut leaders[index].inbound, lease_id);
                leaders[index].host.as_ref().unwrap().tell(event);
            }
            Step::ToNode(index, lease_id) => {
                let (session, events) = take(&mut leaders[index].outbound, lease_id);
                self.deliver(session, events);
            }
            Step::Turn(index) => self.leader_turn(index),
            Step::Replicate(index) => {
                let (batch, reply) = leaders[index].proposals.pop().unwrap();
                self.journal.append(batch, reply);
            }
            Step::Stop(index) => leaders[index].stop(&mut self.rng),
            Step::Idle(index) => {
                nodes[index].delay -= 1;
                if nodes[index].is_dead && nodes[index].delay == 0 {
                    self.committer.start_lease(NODES[index]);
                }
            }
            Step::Learn(index) => self.learn(index),
            Step::Announce(index) => nodes[index].announce(),
        }
        self.cluster.leaders.retain(|leader| leader.host.is_some() || !leader.outbound.is_empty());
    }

    pub(super) fn learn(&mut self, index: usize) {
        let node = &mut self.cluster.nodes[index];
        node.leader_epochs = self.cluster.leader_epochs;
        node.has_news = false;
        for socket in self.sockets.iter_mut().filter(|socket| socket.lease_id() == node.lease_id) {
            socket.must_follow = true;
        }
        if index == 0 {
            self.operator.follow(node);
        }
    }

    /// Puts what sessions have sent on the links to the leader epochs that their nodes know.
    pub(super) fn post(&mut self) {
        let Cluster { nodes, leaders, faults, .. } = &mut self.cluster;
        for node in nodes {
            while let Some((shard, event)) = node.sent.pop() {
                let is_meant = |leader: &&mut Leader| {
                    (leader.number, leader.epoch) == (shard, node.leader_epoch(shard))
                        && leader.host.is_some()
                };
                if let Some(leader) = leaders.iter_mut().find(is_meant) {
                    let event = faults.tamper_with(event);
                    leader.inbound.entry(node.lease_id).or_default().extend(event);
                    leader.inbound.retain(|_, link| !link.is_empty());
                }
            }
        }
    }

    pub(super) fn route_forward(&mut self, forward: Forward) {
        let shard = forward.shard();
        let catalog = self.committer.latest();
        let leaders = self.cluster.leaders.iter().filter(|leader| leader.number == shard);
        match (leaders.filter_map(|leader| leader.host.as_ref()).choose(&mut self.rng), forward) {
            (Some(host), forward) => host.tell(ShardInput::Forward(forward)),
            // As a shard answers for a queue that has been deleted.
            (None, Forward::Transfers(all)) if catalog.lease_of_shard(shard).is_none() => {
                for transfer in all.iter().filter(|transfer| !transfer.is_at_least_once) {
                    self.transport.forward(transfer.receipt());
                }
            }
            _ => {}
        }
    }

    /// Acts on a catalog that has just been published.
    pub(super) fn install(&mut self, effects: &Effects) {
        let catalog = self.committer.latest();
        let now = self.millis();
        let Cluster { nodes, leaders, leader_epochs, leased_index, .. } = &mut self.cluster;
        for leader in &*leaders {
            let Some(host) = &leader.host else { continue };
            events_of(effects, leader.number)
                .for_each(|input| host.tell_at(catalog.index(), input));
        }
        for (lease_id, name) in catalog.leases() {
            let index = NODES.iter().position(|known| **known == **name).unwrap();
            if nodes.get(index).is_some_and(|node| node.lease_id == lease_id) {
                continue;
            }
            nodes.splice(index..nodes.len().min(index + 1), [Node::new(lease_id, *leader_epochs)]);
            *leased_index = catalog.index();
            for number in lease_id.shards() {
                let shard = Shard::open(number, self.limits, [], Moment { catalog, now });
                let host = ShardHost::new(shard, catalog.index());
                leaders.push(Leader::new(number, LeaderEpoch::default(), host));
            }
        }
        for node in nodes.iter_mut().filter(|_| !effects.ended_leases.is_empty()) {
            node.lost.extend(effects.ended_leases.iter().flat_map(|lease_id| lease_id.shards()));
            node.has_news = true;
        }
    }

    pub(super) fn leader_turn(&mut self, index: usize) {
        let now = self.millis();
        let Cluster { leaders, nodes, faults, .. } = &mut self.cluster;
        let Leader { host: Some(host), proposals, replica, outbound, .. } = &mut leaders[index]
        else {
            return;
        };
        if self.rng.random_ratio(1, 3) {
            host.catch_up(&self.committer);
        }
        host.handle_events(1 << self.rng.random_range(0..7), &self.committer, now);
        let completes_early = faults.sabotage == Some(Sabotage::CompletesBeforeCommit);
        let journal = LeaderJournal {
            proposals,
            replica: replica.as_ref(),
            store: &self.journal,
            completes_early,
        };
        let budget = self.limits.shard_memory_bytes;
        let event_batches =
            host.finish_turn(budget, &journal, &self.committer, &self.transport, now);
        for (session, mut events) in event_batches {
            faults.tamper_with_events(&mut events);
            if nodes.iter().any(|node| node.lease_id == session.lease_id() && !node.is_dead) {
                outbound.entry(session.lease_id()).or_default().push_back((session, events));
            }
        }
    }
}
