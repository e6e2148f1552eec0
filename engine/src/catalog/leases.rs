//! Which nodes of a cluster are serving, and the queues that go when one stops.

use super::edit::{Edit, Effects};
use super::{Catalog, Command, CommandOutcome};
use crate::data::QueueKey;
use crate::data::records::{Leases, Name, Record};
use crate::error::Error;
use crate::ids::{LeaseId, SHARDS};

impl Catalog {
    pub fn is_clustered(&self) -> bool {
        self.leases.is_some()
    }

    /// Those that have not ended, each with its node. A single node has none.
    pub fn leases(&self) -> impl Iterator<Item = (LeaseId, &Name)> {
        self.leases
            .iter()
            .flat_map(|it| &it.live)
            .map(|(lease_id, node)| (LeaseId(*lease_id), node))
    }

    pub fn is_live(&self, lease_id: LeaseId) -> bool {
        !self.is_clustered() || self.node_of(lease_id).is_some()
    }

    pub fn node_of(&self, lease_id: LeaseId) -> Option<&Name> {
        self.leases.as_ref()?.live.get(&lease_id.0)
    }

    /// The lease that a shard belongs to, if that is not mirrored and is still there.
    pub fn home_of(&self, shard: u16) -> Option<(LeaseId, &Name)> {
        self.leases().find(|(lease_id, _)| lease_id.shards().contains(&shard))
    }

    pub fn shards(&self) -> impl Iterator<Item = u16> {
        (0..SHARDS).chain(self.leases().flat_map(|(lease_id, _)| lease_id.shards()))
    }

    /// Ends the node's earlier lease, if it has one.
    pub fn start_lease(&mut self, node: &Name, effects: &mut Effects) -> LeaseId {
        self.end_lease_of(node, effects);
        let mut leases = self.leases.as_deref().cloned().unwrap_or_default();
        leases.last += 1;
        while self.home_of(LeaseId(leases.last).shards().start).is_some() {
            leases.last += 1;
        }
        let lease_id = LeaseId(leases.last);
        leases.live.insert(lease_id.0, node.clone());
        Edit { catalog: self, effects }.put_leases(leases);
        lease_id
    }

    fn end_lease_of(&mut self, node: &str, effects: &mut Effects) {
        let found = self.leases().find(|(_, own)| &***own == node).map(|(lease_id, _)| lease_id);
        if let Some(lease_id) = found {
            self.end_lease(lease_id, effects);
        }
    }

    pub fn end_lease(&mut self, lease_id: LeaseId, effects: &mut Effects) {
        let mut leases = self.leases.as_deref().cloned().unwrap_or_default();
        if leases.live.remove(&lease_id.0).is_none() {
            return;
        }
        let own = self.queues.keys().filter(|key| lease_id.shards().contains(&key.shard));
        let own: Vec<_> = own.copied().collect();
        let mut edit = Edit { catalog: self, effects };
        for key in own {
            edit.remove_queue(key);
        }
        edit.put_leases(leases);
        effects.ended_leases.push(lease_id);
    }

    /// Like `apply`. A queue that the command declares lives in `home` unless it is mirrored.
    pub fn apply_from(
        &mut self,
        home: LeaseId,
        command: Command,
        effects: &mut Effects,
    ) -> Result<CommandOutcome, Error> {
        // Nothing would ever remove a queue in the shards of a lease that has ended.
        let is_stale = match &command {
            Command::In(_, actor, _) | Command::InWithRules(_, actor, ..) => {
                actor.session.is_some_and(|session| session.lease_id() != home)
            }
            _ => false,
        };
        if is_stale || !self.is_live(home) {
            return Err(Error::cut_off());
        }
        self.home = Some(home);
        self.apply(command, effects)
    }

    /// Gives it the index that it has on every node of a cluster, which must be above that of
    /// `before`, the catalog that it was made from.
    pub fn renumber(&mut self, index: u64, before: Option<&Self>) {
        if before.is_none_or(|before| before.rules_index != self.rules_index) {
            self.rules_index = index;
        }
        self.index = index;
    }

    /// What shards must be told when it takes the place of `older` in one step.
    pub fn differences(&self, older: &Self) -> Effects {
        let removed = older.queues.keys().filter(|key| self.queue(**key).is_none());
        let ended = older.leases().map(|(lease_id, _)| lease_id).filter(|it| !self.is_live(*it));
        Effects {
            removed_queues: removed.copied().collect(),
            changed_queues: self.queues.keys().copied().collect(),
            ended_leases: ended.collect(),
            ..Effects::default()
        }
    }

    /// Where the next queue goes. Bindings take ids too, so queues' ids come in strides, and
    /// scrambling spreads them over the shards.
    pub(super) fn next_queue_key(&self, is_stored: bool) -> QueueKey {
        let shards = self.home.filter(|_| !is_stored).map_or(0..SHARDS, LeaseId::shards);
        let scrambled = (self.next_id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16;
        let share = u16::MAX / (shards.end - shards.start) + 1;
        QueueKey { shard: shards.start + scrambled / share, id: self.next_id }
    }
}

impl Edit<'_> {
    fn put_leases(&mut self, leases: Leases) {
        self.catalog.leases = Some(leases.clone().into());
        self.added(Record::Leases(leases));
    }
}
