//! The steps of which every command is made. Each keeps the catalog's entries, its indexes and its
//! stored records in step, and nothing else changes an entry.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::policies::{CompiledPolicy, Policies, Subject};
use super::{AppliedPolicies, Catalog, Effects, QueueEntry, Vhost, upgrade, web_sessions};
use crate::data::QueueKey;
use crate::data::records::{
    CatalogWrite, Destination, Leases, Name, Parameter, QueueKind, Record, VhostId,
};
use crate::error::Error;
use crate::ids::{LeaseId, SHARDS};

/// A catalog that is being changed, and the effects of the changes so far.
pub(super) struct Edit<'a> {
    catalog: &'a mut Catalog,
    effects: &'a mut Effects,
    /// In a cluster, the lease of the node that sent the command.
    origin: Option<LeaseId>,
}

impl<'a> Edit<'a> {
    pub fn new(
        catalog: &'a mut Catalog,
        effects: &'a mut Effects,
        origin: Option<LeaseId>,
    ) -> Self {
        Self { catalog, effects, origin }
    }

    pub fn catalog(&self) -> &Catalog {
        self.catalog
    }

    pub fn vhost(&self, id: VhostId) -> Result<&Vhost, Error> {
        self.catalog.vhost(id).ok_or_else(vhost_is_deleted)
    }

    /// Runs `steps` on a copy, which replaces the catalog only if they all succeed.
    pub fn atomically(
        &mut self,
        steps: impl FnOnce(&mut Edit<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut draft = self.catalog.clone();
        let mut effects = Effects::default();
        steps(&mut Edit::new(&mut draft, &mut effects, self.origin))?;
        *self.catalog = draft;
        self.effects.append(effects);
        Ok(())
    }

    /// Takes an id for a new vhost, queue or binding.
    pub fn take_id(&mut self) -> u64 {
        self.catalog.next_id += 1;
        self.catalog.next_id - 1
    }

    /// The key of the next queue, whose id `add_queue` takes. In a cluster, a queue that is not
    /// stored lives in a shard of the node that declares it.
    pub fn next_queue_key(&self, is_stored: bool) -> QueueKey {
        let id = self.catalog.next_id;
        let shards = self.origin.filter(|_| !is_stored).map_or(0..SHARDS, LeaseId::shards);
        // Bindings take ids too, so the ids of queues come in strides. Scrambling spreads them evenly.
        let scrambled = (id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16;
        let share = u16::MAX / (shards.end - shards.start) + 1;
        QueueKey { shard: shards.start + scrambled / share, id }
    }

    /// Adds a record, or replaces the one with the same key. If that fails, nothing has changed.
    pub fn put(&mut self, record: Record) -> Result<(), Error> {
        insert(self.catalog, record.clone())?;
        self.record_put(record);
        Ok(())
    }

    /// Removes a record that the catalog has, once whatever refers to it has been removed.
    pub fn remove(&mut self, record: Record) {
        // Whether a record is stored depends on entries that its removal takes away.
        let is_stored = is_stored(self.catalog, &record);
        self.advance_index(&record);
        if let Record::Queue(queue) = &record {
            let is_listed = self.catalog.queue(queue.key).is_some_and(|entry| !entry.is_hidden());
            self.effects.deleted_queues += u64::from(is_listed);
            self.effects.removed_queues.push(queue.key);
        }
        delete(self.catalog, &record).expect("a vhost is removed after all that it holds");
        if is_stored {
            self.effects.writes.push(CatalogWrite::Delete(record));
        }
    }

    /// Adds a queue that has the key from `next_queue_key`.
    pub fn add_queue(&mut self, queue: QueueEntry) {
        let id = self.take_id();
        assert_eq!(queue.record.key.id, id, "no two queues may share an id");
        self.effects.declared_queues += u64::from(!queue.is_hidden());
        self.effects.created_queues += u64::from(!queue.is_hidden());
        self.effects.changed_queues.extend(queue.settings.expires.map(|_| queue.record.key));
        let record = Record::Queue(queue.record.clone());
        insert_queue(self.catalog, queue);
        self.record_put(record);
    }

    /// Gives an existing queue a new record.
    pub fn update_queue(&mut self, queue: QueueEntry) {
        let record = Record::Queue(queue.record.clone());
        self.replace_queue(queue);
        self.record_put(record);
    }

    /// Counts a declare of a queue that exists already.
    pub fn count_redeclare(&mut self) {
        self.effects.declared_queues += 1;
    }

    /// Makes the removal of all of an exchange's bindings cheaper. The exchange must go next.
    pub fn prepare_exchange_removal(&mut self, id: VhostId, name: &str) {
        if let Ok(vhost) = vhost_mut(self.catalog, id) {
            vhost.prepare_exchange_removal(name);
        }
    }

    /// Replaces a vhost's policies, and matches them anew against the queues and exchanges that
    /// `is_affected` picks. If a match fails, nothing has changed. The caller then records the
    /// change of the one policy, with `record_put` or `remove`.
    pub fn replace_policies(
        &mut self,
        id: VhostId,
        policies: Policies,
        is_affected: impl Fn(Subject<'_>, &AppliedPolicies) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let vhost = self.vhost(id)?;
        let rematch = |subject, old: &AppliedPolicies| -> Result<Option<AppliedPolicies>, Error> {
            let new = is_affected(subject, old)?.then(|| policies.applied_to(subject));
            Ok(new.transpose()?.filter(|new| new != old))
        };
        let mut queues = Vec::new();
        let mut exchanges = Vec::new();
        for queue in vhost.queues() {
            let new = rematch(Subject::Queue(&queue.record), &queue.applied)?;
            queues.extend(new.map(|new| QueueEntry::new(queue.record.clone(), new)));
        }
        for exchange in vhost.exchanges() {
            let name = &exchange.record.name;
            let new = rematch(Subject::Exchange(name), &exchange.applied)?;
            exchanges.extend(new.map(|new| (Name::clone(name), new)));
        }
        vhost_mut(self.catalog, id)?.set_policies(policies, exchanges);
        for queue in queues {
            self.replace_queue(queue);
        }
        Ok(())
    }

    /// Replaces the leases. `ended` is the one that they no longer have, if any.
    pub fn put_leases(&mut self, leases: Leases, ended: Option<LeaseId>) {
        self.catalog.leases = Some(leases.clone().into());
        self.record_put(Record::Leases(leases));
        self.effects.ended_leases.extend(ended);
    }

    /// Advances the index and asks for the write, for a record that is in the catalog already.
    pub fn record_put(&mut self, record: Record) {
        self.advance_index(&record);
        if is_stored(self.catalog, &record) {
            self.effects.writes.push(CatalogWrite::Put(record));
            self.effects.writes.push(CatalogWrite::Put(Record::NextId(self.catalog.next_id)));
        }
    }

    fn replace_queue(&mut self, queue: QueueEntry) {
        assert!(self.catalog.queue(queue.record.key).is_some(), "only a queue that exists changes");
        self.effects.changed_queues.push(queue.record.key);
        insert_queue(self.catalog, queue);
    }

    fn advance_index(&mut self, changed: &Record) {
        self.catalog.index += 1;
        if let Record::User(_) | Record::Vhost(_) | Record::Permission(..) | Record::Policy(..) =
            changed
        {
            self.catalog.revalidation_index = self.catalog.index;
        }
    }
}

fn vhost_is_deleted() -> Error {
    Error::unavailable("the vhost is deleted")
}

fn vhost_mut(catalog: &mut Catalog, id: VhostId) -> Result<&mut Vhost, Error> {
    catalog.vhosts.get_mut(&id).ok_or_else(vhost_is_deleted)
}

/// Adds a record's entry, or replaces the one with the same key. If that fails, nothing has changed.
pub(super) fn insert(catalog: &mut Catalog, record: Record) -> Result<(), Error> {
    match record {
        Record::NextId(id) => catalog.next_id = id,
        Record::Leases(leases) => catalog.leases = Some(leases.into()),
        Record::ClusterMap(_) => {}
        Record::User(user) => catalog.users.insert_mut(user.name.clone(), user),
        Record::Vhost(record) => {
            catalog.vhost_ids.insert_mut(record.name.clone(), record.id);
            match catalog.vhosts.get_mut(&record.id) {
                Some(vhost) => vhost.record = record,
                None => catalog.vhosts.insert_mut(record.id, Vhost::new(record)),
            }
        }
        Record::Permission(id, record) => vhost_mut(catalog, id)?.permissions.insert(record)?,
        Record::TopicPermission(id, record) => {
            let vhost = vhost_mut(catalog, id)?;
            vhost.permissions.insert_topic(record, &vhost.record.name)?;
        }
        Record::Parameter(None, parameter) => match &*parameter.component {
            web_sessions::COMPONENT => catalog.web_sessions.insert(value_of(&parameter)?),
            upgrade::COMPONENT => catalog.policy_rules = value_of(&parameter)?,
            _ => catalog.global_parameters.insert_mut(parameter.name.clone(), parameter),
        },
        Record::Parameter(Some(id), parameter) => {
            vhost_mut(catalog, id)?.insert_parameter(parameter);
        }
        Record::Policy(id, policy) => {
            vhost_mut(catalog, id)?.policies.insert(CompiledPolicy::new(policy)?.into());
        }
        Record::Exchange(record) => vhost_mut(catalog, record.vhost)?.insert_exchange(record)?,
        Record::Queue(record) => {
            let vhost = vhost_mut(catalog, record.vhost)?;
            let applied = vhost.policies.applied_to(Subject::Queue(&record))?;
            insert_queue(catalog, QueueEntry::new(record, applied));
        }
        Record::Binding { id, binding } => {
            vhost_mut(catalog, binding.vhost)?.insert_binding(id, binding)?;
        }
    }
    Ok(())
}

/// Undoes `insert`.
fn delete(catalog: &mut Catalog, record: &Record) -> Result<(), Error> {
    match record {
        Record::NextId(_) | Record::Leases(_) | Record::ClusterMap(_) => {
            unreachable!("these records are only ever replaced")
        }
        Record::User(user) => drop(catalog.users.remove_mut(&user.name)),
        Record::Vhost(record) => {
            catalog.vhost_ids.remove_mut(&record.name);
            catalog.vhosts.remove_mut(&record.id);
        }
        Record::Permission(id, record) => vhost_mut(catalog, *id)?.permissions.remove(&record.user),
        Record::TopicPermission(id, record) => {
            vhost_mut(catalog, *id)?.permissions.remove_topic(&record.user, &record.exchange);
        }
        Record::Parameter(None, parameter) => match &*parameter.component {
            web_sessions::COMPONENT => catalog.web_sessions.remove(&parameter.name),
            _ => drop(catalog.global_parameters.remove_mut(&parameter.name)),
        },
        Record::Parameter(Some(id), parameter) => {
            vhost_mut(catalog, *id)?.remove_parameter(parameter);
        }
        Record::Policy(id, policy) => {
            vhost_mut(catalog, *id)?.policies.remove(policy.kind, &policy.name);
        }
        Record::Exchange(record) => vhost_mut(catalog, record.vhost)?.remove_exchange(&record.name),
        Record::Queue(record) => delete_queue(catalog, record.key),
        Record::Binding { binding, .. } => {
            vhost_mut(catalog, binding.vhost)?.remove_binding(binding);
        }
    }
    Ok(())
}

fn insert_queue(catalog: &mut Catalog, queue: QueueEntry) {
    let key = queue.record.key;
    let queue = Arc::new(queue);
    if let Some(vhost) = listing_vhost(catalog, &queue) {
        vhost.insert_queue(queue.clone());
    }
    if let Some(owner) = queue.owner {
        catalog.exclusive_queues.insert(owner, key);
    }
    catalog.queues.insert_mut(key, queue);
}

fn delete_queue(catalog: &mut Catalog, key: QueueKey) {
    let Some(queue) = catalog.queue(key).cloned() else { return };
    if let Some(vhost) = listing_vhost(catalog, &queue) {
        vhost.remove_queue(&queue);
    }
    if let Some(owner) = queue.owner {
        catalog.exclusive_queues.remove(&owner, &key);
    }
    catalog.queues.remove_mut(&key);
}

/// The vhost that finds the queue by its name. The queue of a delayed exchange has none, because it
/// has its exchange's name, which an application's queue may have too.
fn listing_vhost<'a>(catalog: &'a mut Catalog, queue: &QueueEntry) -> Option<&'a mut Vhost> {
    catalog.vhosts.get_mut(&queue.record.vhost).filter(|_| queue.record.kind != QueueKind::Delay)
}

/// Whether a record outlives a restart. A binding does if both its ends do.
fn is_stored(catalog: &Catalog, record: &Record) -> bool {
    let is_stored_queue = |key| catalog.queue(key).is_some_and(|queue| queue.is_stored());
    match record {
        // A node that restarts must come back to the catalog that the others have.
        _ if catalog.is_clustered() => true,
        Record::Parameter(None, parameter) => &*parameter.component != web_sessions::COMPONENT,
        Record::Exchange(exchange) => exchange.durable,
        Record::Queue(queue) => is_stored_queue(queue.key),
        Record::Binding { binding, .. } => {
            let is_durable = |name| {
                let exchange = catalog.vhost(binding.vhost).and_then(|vhost| vhost.exchange(name));
                exchange.is_some_and(|exchange| exchange.record.durable)
            };
            is_durable(&binding.source)
                && match &binding.destination {
                    Destination::Queue(key) => is_stored_queue(*key),
                    Destination::Exchange(name) => is_durable(name),
                }
        }
        _ => true,
    }
}

fn value_of<T: DeserializeOwned>(parameter: &Parameter) -> Result<T, Error> {
    serde_json::from_str(&parameter.json).map_err(Error::precondition)
}
