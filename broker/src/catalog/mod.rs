//! Vhosts, users, exchanges, queues and bindings.
//!
//! A catalog is an immutable value that shares its structure with its predecessors. Readers take
//! the current one without a lock, and it changes only by [`Command`]s.

pub(crate) mod arguments;
mod command;
mod edit;
pub(crate) mod known;
mod rules;
pub mod settings;

use std::sync::Arc;

pub use command::{BindingRequest, BindingTarget, Command, Outcome, QueueDeclaration};
pub use edit::Effects;
use lebre_store::QueueKey;
use lebre_store::catalog::{
    BindingRecord, Destination, ExchangeRecord, Name, QueueKind, QueueRecord, UserRecord, VhostId,
    VhostRecord,
};

use self::settings::QueueSettings;
use crate::fault::{Fault, Resource};
use crate::handoff::SessionId;
use crate::routing::Bindings;

pub(crate) type Map<K, V> = rpds::HashTrieMapSync<K, V, foldhash::quality::RandomState>;
type Set<T> = rpds::HashTrieSetSync<T, foldhash::quality::RandomState>;

#[derive(Clone, Default)]
pub struct Catalog {
    index: u64,
    next_id: u64,
    users: Map<Name, UserRecord>,
    vhost_ids: Map<Name, VhostId>,
    vhosts: Map<VhostId, Vhost>,
    queues: Map<QueueKey, Arc<QueueEntry>>,
    exclusive_queues: Map<SessionId, Set<QueueKey>>,
}

#[derive(Clone)]
pub struct Vhost {
    pub record: VhostRecord,
    exchanges: Map<Name, Exchange>,
    queues: Map<Name, Arc<QueueEntry>>,
    bindings_to: Map<Destination, Set<Arc<BindingRecord>>>,
}

#[derive(Clone)]
pub struct Exchange {
    pub record: Arc<ExchangeRecord>,
    binding_ids: Map<Arc<BindingRecord>, u64>,
    pub(crate) bindings: Bindings,
    /// Where messages go that match no binding.
    pub(crate) alternate: Option<Name>,
}

#[derive(Debug)]
pub struct QueueEntry {
    pub record: QueueRecord,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<SessionId>,
    pub settings: QueueSettings,
}

impl Catalog {
    /// Rises with every change.
    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn user(&self, name: &str) -> Option<&UserRecord> {
        self.users.get(name)
    }

    pub fn vhost(&self, id: VhostId) -> Option<&Vhost> {
        self.vhosts.get(&id)
    }

    pub fn vhost_named(&self, name: &str) -> Option<&Vhost> {
        self.vhost(*self.vhost_ids.get(name)?)
    }

    pub fn queue(&self, key: QueueKey) -> Option<&Arc<QueueEntry>> {
        self.queues.get(&key)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueEntry>> {
        self.queues.values()
    }

    pub fn exclusive_queues(&self, owner: SessionId) -> impl Iterator<Item = QueueKey> {
        self.exclusive_queues.get(&owner).into_iter().flatten().copied()
    }
}

impl Vhost {
    pub fn exchange(&self, name: &str) -> Option<&Exchange> {
        self.exchanges.get(name)
    }

    pub fn queue(&self, name: &str) -> Option<&QueueEntry> {
        self.queues.get(name).map(Arc::as_ref)
    }

    pub(crate) fn exchange_resource<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource::exchange(name, &self.record.name)
    }

    pub(crate) fn queue_resource<'a>(&'a self, name: &'a str) -> Resource<'a> {
        Resource::queue(name, &self.record.name)
    }

    pub(crate) fn existing_exchange(&self, name: &str) -> Result<&Exchange, Fault> {
        self.exchange(name).ok_or_else(|| Fault::not_found(self.exchange_resource(name)))
    }

    /// The queue, if it exists and is not exclusive to another connection.
    pub(crate) fn usable_queue(&self, name: &str, user: SessionId) -> Result<&QueueEntry, Fault> {
        match self.queue(name) {
            None => Err(Fault::not_found(self.queue_resource(name))),
            Some(queue) if queue.owner.is_some_and(|owner| owner != user) => {
                Err(Fault::locked(self.queue_resource(name)))
            }
            Some(queue) => Ok(queue),
        }
    }
}

impl QueueEntry {
    fn new(record: QueueRecord, owner: Option<SessionId>) -> Self {
        Self { settings: QueueSettings::of(&record), record, owner }
    }

    /// Whether a message that is published to it outlives a restart.
    pub(crate) fn keeps(&self, persistent: bool) -> bool {
        self.is_stored() && (persistent || self.record.kind != QueueKind::Classic)
    }

    /// Whether it outlives a restart. An exclusive queue ends with its connection.
    pub fn is_stored(&self) -> bool {
        self.record.durable && self.owner.is_none()
    }
}
