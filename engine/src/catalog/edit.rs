//! Adding entries, keeping the indexes and the stored records in step.

use std::hash::Hash;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::access::{Grant, TopicGrant};
use super::policies::{Compiled, Subject};
use super::{Catalog, Exchange, QueueEntry, SessionTable, Vhost, upgrade, web_sessions};
use crate::data::QueueKey;
use crate::data::records::{CatalogWrite, Destination, Parameter, QueueKind, Record, VhostId};
use crate::error::Error;
use crate::ids::LeaseId;
use crate::persistent::{Map, Set};

/// What must happen because of a change.
#[derive(Debug, Default)]
pub struct Effects {
    /// To be made durable before anyone sees the change.
    pub writes: Vec<CatalogWrite>,
    /// For their shards, once the change can be seen.
    pub removed_queues: Vec<QueueKey>,
    /// Likewise: those with new settings, and new ones that have a timer to start.
    pub changed_queues: Vec<QueueKey>,
    pub ended_leases: Vec<LeaseId>,
    /// These count only queues that are not hidden.
    pub declared_queues: u64,
    pub created_queues: u64,
    pub deleted_queues: u64,
}

impl Effects {
    pub fn append(&mut self, later: Self) {
        self.writes.extend(later.writes);
        self.removed_queues.extend(later.removed_queues);
        self.changed_queues.extend(later.changed_queues);
        self.ended_leases.extend(later.ended_leases);
        self.declared_queues += later.declared_queues;
        self.created_queues += later.created_queues;
        self.deleted_queues += later.deleted_queues;
    }
}

pub(super) struct Edit<'a> {
    pub catalog: &'a mut Catalog,
    pub effects: &'a mut Effects,
}

impl Catalog {
    /// Rebuilds a catalog from its stored records.
    pub fn restore(records: impl IntoIterator<Item = Record>) -> Result<Self, Error> {
        let mut catalog = Self::default();
        for record in records {
            let key = record.key();
            let label = || format!("the record with key {}", key.escape_ascii());
            catalog.insert(record).map_err(|error| error.about(&label()))?;
        }
        // A single node that was made from a member's data may have missed logouts.
        if !catalog.is_clustered() {
            catalog.web_sessions = SessionTable::default();
        }
        Ok(catalog)
    }

    fn vhost_mut(&mut self, id: VhostId) -> Result<&mut Vhost, Error> {
        self.vhosts.get_mut(&id).ok_or_else(|| Error::forced("the vhost is deleted"))
    }

    /// Adds a record, or replaces its namesake. If that fails, nothing has changed.
    fn insert(&mut self, record: Record) -> Result<(), Error> {
        match record {
            Record::NextId(id) => self.next_id = id,
            Record::Leases(leases) => self.leases = Some(leases.into()),
            Record::Roster(_) => {}

            Record::User(user) => self.users.insert_mut(user.name.clone(), user),
            Record::Vhost(record) => {
                self.vhost_ids.insert_mut(record.name.clone(), record.id);
                match self.vhosts.get_mut(&record.id) {
                    Some(vhost) => vhost.record = record,
                    None => self.vhosts.insert_mut(record.id, Vhost::new(record)),
                }
            }
            Record::Permission(id, record) => {
                self.vhost_mut(id)?.grants.insert_mut(record.user.clone(), Grant::new(record)?);
            }
            Record::TopicPermission(id, record) => {
                let vhost = self.vhost_mut(id)?;
                let user = record.user.clone();
                let own = vhost.topic_grants.get(&user).cloned().unwrap_or_default();
                let exchange = record.exchange.clone();
                let name = &vhost.record.name;
                vhost
                    .topic_grants
                    .insert_mut(user, own.insert(exchange, TopicGrant::new(record, name)?));
            }
            Record::Parameter(None, parameter) => match &*parameter.component {
                web_sessions::COMPONENT => self.web_sessions.insert(value_of(&parameter)?),
                upgrade::COMPONENT => self.policy_rules = value_of(&parameter)?,
                _ => self.global_parameters.insert_mut(parameter.name.clone(), parameter),
            },
            Record::Parameter(Some(id), it) => {
                self.vhost_mut(id)?
                    .parameters
                    .insert_mut((it.component.clone(), it.name.clone()), it);
            }
            Record::Policy(id, policy) => {
                self.vhost_mut(id)?.policies.insert(Compiled::new(policy)?.into());
            }
            Record::Exchange(record) => {
                let vhost = self.vhost_mut(record.vhost)?;
                let applied = vhost.policies.applied_to(Subject::Exchange(&record.name))?;
                vhost.exchanges.insert_mut(record.name.clone(), Exchange::new(record, applied)?);
            }
            Record::Queue(record) => {
                let applied =
                    self.vhost_mut(record.vhost)?.policies.applied_to(Subject::Queue(&record))?;
                self.insert_queue(QueueEntry::new(record, applied));
            }
            Record::Binding { id, binding } => {
                let binding = Arc::new(binding);
                let vhost = self.vhost_mut(binding.vhost)?;
                let source = vhost.exchanges.get_mut(&binding.source);
                let source =
                    source.ok_or_else(|| Error::precondition("its exchange is missing"))?;
                source.bindings.insert(&binding);
                source.binding_ids.insert_mut(binding.clone(), id);
                add_member(&mut vhost.bindings_to, binding.destination.clone(), binding);
            }
        }
        Ok(())
    }

    fn insert_queue(&mut self, queue: QueueEntry) {
        let key = queue.record.key;
        let queue = Arc::new(queue);
        if let Some(vhost) = self.vhosts.get_mut(&queue.record.vhost)
            && queue.record.kind != QueueKind::Delay
        {
            vhost.queues.insert_mut(queue.record.name.clone(), queue.clone());
            vhost.hidden_queues += usize::from(queue.is_hidden());
        }
        if let Some(owner) = queue.owner {
            add_member(&mut self.exclusive_queues, owner, key);
        }
        self.queues.insert_mut(key, queue);
    }

    /// Whether a record outlives a restart. A binding does if both its ends do.
    fn is_stored(&self, record: &Record) -> bool {
        match record {
            // A node that restarts must come back to the catalog that the others have.
            _ if self.is_clustered() => true,
            Record::Parameter(None, parameter) => &*parameter.component != web_sessions::COMPONENT,
            Record::Exchange(exchange) => exchange.durable,
            Record::Queue(queue) => self.queue(queue.key).is_some_and(|it| it.is_stored()),
            Record::Binding { binding, .. } => {
                let is_durable = |name| {
                    let exchange = self.vhost(binding.vhost).and_then(|vhost| vhost.exchange(name));
                    exchange.is_some_and(|exchange| exchange.record.durable)
                };
                is_durable(&binding.source)
                    && match &binding.destination {
                        Destination::Queue(key) => {
                            self.queue(*key).is_some_and(|it| it.is_stored())
                        }
                        Destination::Exchange(name) => is_durable(name),
                    }
            }
            _ => true,
        }
    }
}

impl Edit<'_> {
    pub fn next_id(&mut self) -> u64 {
        self.catalog.next_id += 1;
        self.catalog.next_id - 1
    }

    pub fn add(&mut self, record: Record) -> Result<(), Error> {
        self.catalog.insert(record.clone())?;
        self.added(record);
        Ok(())
    }

    pub fn add_queue(&mut self, queue: QueueEntry) {
        self.effects.declared_queues += u64::from(!queue.is_hidden());
        self.effects.created_queues += u64::from(!queue.is_hidden());
        self.effects.changed_queues.extend(queue.settings.expires.map(|_| queue.record.key));
        let record = Record::Queue(queue.record.clone());
        self.catalog.insert_queue(queue);
        self.added(record);
    }

    /// Gives a queue that is not hidden new settings.
    pub fn replace_queue(&mut self, queue: QueueEntry) {
        self.effects.changed_queues.push(queue.record.key);
        self.catalog.insert_queue(queue);
    }

    /// To be called once the record is in the catalog.
    pub fn added(&mut self, record: Record) {
        if self.note_change(&record) {
            self.effects.writes.push(CatalogWrite::Put(record));
            self.store_next_id();
        }
    }

    pub fn store_next_id(&mut self) {
        self.effects.writes.push(CatalogWrite::Put(Record::NextId(self.catalog.next_id)));
    }

    /// To be called while the record, and what it refers to, is still there.
    pub fn removing(&mut self, record: Record) {
        if self.note_change(&record) {
            self.effects.writes.push(CatalogWrite::Delete(record));
        }
    }

    /// Returns whether the change must be stored.
    fn note_change(&mut self, record: &Record) -> bool {
        self.catalog.index += 1;
        if let Record::User(_) | Record::Vhost(_) | Record::Permission(..) | Record::Policy(..) =
            record
        {
            self.catalog.rules_index = self.catalog.index;
        }
        self.catalog.is_stored(record)
    }
}

fn value_of<T: DeserializeOwned>(parameter: &Parameter) -> Result<T, Error> {
    serde_json::from_str(&parameter.json).map_err(Error::precondition)
}

fn add_member<K: Clone + Eq + Hash, T: Eq + Hash>(sets: &mut Map<K, Set<T>>, key: K, member: T) {
    match sets.get_mut(&key) {
        Some(set) => set.insert_mut(member),
        None => sets.insert_mut(key, Set::default().insert(member)),
    }
}
