//! Which nodes of a cluster are serving, and the queues that go when one stops.

use lebre_store::QueueKey;
use lebre_store::catalog::{Epochs, Name, Record};

use super::edit::{Edit, Effects};
use super::{Catalog, Command, Outcome};
use crate::epoch::Epoch;
use crate::fault::Fault;
use crate::handoff::SHARDS;

impl Catalog {
    pub fn is_clustered(&self) -> bool {
        self.epochs.is_some()
    }

    /// Those that have not ended, each with its node. A single node has none.
    pub fn epochs(&self) -> impl Iterator<Item = (Epoch, &Name)> {
        self.epochs.iter().flat_map(|it| &it.live).map(|(epoch, node)| (Epoch(*epoch), node))
    }

    pub fn is_live(&self, epoch: Epoch) -> bool {
        !self.is_clustered() || self.node_of(epoch).is_some()
    }

    pub fn node_of(&self, epoch: Epoch) -> Option<&Name> {
        self.epochs.as_ref()?.live.get(&epoch.0)
    }

    /// The epoch that a shard belongs to, if that is not mirrored and is still there.
    pub fn home_of(&self, shard: u16) -> Option<(Epoch, &Name)> {
        self.epochs().find(|(epoch, _)| epoch.shards().contains(&shard))
    }

    pub fn shards(&self) -> impl Iterator<Item = u16> {
        (0..SHARDS).chain(self.epochs().flat_map(|(epoch, _)| epoch.shards()))
    }

    /// Ends the node's earlier epoch, if it has one.
    pub fn start_epoch(&mut self, node: &Name, effects: &mut Effects) -> Epoch {
        self.end_epoch_of(node, effects);
        let mut epochs = self.epochs.as_deref().cloned().unwrap_or_default();
        epochs.last += 1;
        while self.home_of(Epoch(epochs.last).shards().start).is_some() {
            epochs.last += 1;
        }
        let epoch = Epoch(epochs.last);
        epochs.live.insert(epoch.0, node.clone());
        Edit { catalog: self, effects }.put_epochs(epochs);
        epoch
    }

    fn end_epoch_of(&mut self, node: &str, effects: &mut Effects) {
        let found = self.epochs().find(|(_, own)| &***own == node).map(|(epoch, _)| epoch);
        if let Some(epoch) = found {
            self.end_epoch(epoch, effects);
        }
    }

    pub fn end_epoch(&mut self, epoch: Epoch, effects: &mut Effects) {
        let mut epochs = self.epochs.as_deref().cloned().unwrap_or_default();
        if epochs.live.remove(&epoch.0).is_none() {
            return;
        }
        let own = self.queues.keys().filter(|key| epoch.shards().contains(&key.shard));
        let own: Vec<_> = own.copied().collect();
        let mut edit = Edit { catalog: self, effects };
        for key in own {
            edit.remove_queue(key);
        }
        edit.put_epochs(epochs);
        effects.ended_epochs.push(epoch);
    }

    /// Like `apply`. A queue that the command declares lives in `home` unless it is mirrored.
    pub fn apply_from(
        &mut self,
        home: Epoch,
        command: Command,
        effects: &mut Effects,
    ) -> Result<Outcome, Fault> {
        // Nothing would ever remove a queue in the shards of an epoch that has ended.
        let is_stale = match &command {
            Command::In(_, actor, _) | Command::InWithRules(_, actor, ..) => {
                actor.session.is_some_and(|session| session.epoch() != home)
            }
            _ => false,
        };
        if is_stale || !self.is_live(home) {
            return Err(Fault::cut_off());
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
        let ended = older.epochs().map(|(epoch, _)| epoch).filter(|it| !self.is_live(*it));
        Effects {
            removed_queues: removed.copied().collect(),
            changed_queues: self.queues.keys().copied().collect(),
            ended_epochs: ended.collect(),
            ..Effects::default()
        }
    }

    /// Where the next queue goes. Bindings take ids too, so queues' ids come in strides, and
    /// scrambling spreads them over the shards.
    pub(super) fn next_queue_key(&self, is_stored: bool) -> QueueKey {
        let shards = self.home.filter(|_| !is_stored).map_or(0..SHARDS, Epoch::shards);
        let scrambled = (self.next_id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16;
        let share = u16::MAX / (shards.end - shards.start) + 1;
        QueueKey { shard: shards.start + scrambled / share, id: self.next_id }
    }
}

impl Edit<'_> {
    fn put_epochs(&mut self, epochs: Epochs) {
        self.catalog.epochs = Some(epochs.clone().into());
        self.added(Record::Epochs(epochs));
    }
}
