//! Adding and removing entries, keeping the indexes and the stored records in step.

use std::hash::Hash;
use std::sync::Arc;

use lebre_codec::Table;
use lebre_store::QueueKey;
use lebre_store::catalog::{
    BindingRecord, CatalogWrite, Destination, Name, QueueKind, Record, VhostId,
};

use super::{Catalog, Exchange, Map, QueueEntry, Set, Vhost};
use crate::routing::Bindings;

/// What must happen because of a change.
#[derive(Debug, Default)]
pub struct Effects {
    /// To be made durable before anyone sees the change.
    pub writes: Vec<CatalogWrite>,
    /// For their shards, once the change can be seen.
    pub removed_queues: Vec<QueueKey>,
    pub removed_vhosts: Vec<VhostId>,
}

pub(super) struct Edit<'a> {
    pub catalog: &'a mut Catalog,
    pub effects: &'a mut Effects,
}

impl Catalog {
    /// Rebuilds a catalog from its stored records, or returns the first that refers to nothing.
    pub fn restore(records: impl IntoIterator<Item = Record>) -> Result<Self, Box<Record>> {
        let mut catalog = Self::default();
        for record in records {
            catalog.insert(record.clone()).ok_or_else(|| Box::new(record))?;
        }
        Ok(catalog)
    }

    fn insert(&mut self, record: Record) -> Option<()> {
        match record {
            Record::NextId(id) => self.next_id = id,
            Record::User(user) => self.users.insert_mut(user.name.clone(), user),
            Record::Vhost(record) => {
                self.vhost_ids.insert_mut(record.name.clone(), record.id);
                let (exchanges, queues, bindings_to) = Default::default();
                self.vhosts.insert_mut(record.id, Vhost { record, exchanges, queues, bindings_to });
            }
            Record::Exchange(record) => {
                let exchanges = &mut self.vhosts.get_mut(&record.vhost)?.exchanges;
                let alternate = Table::trusted(&record.arguments).get("alternate-exchange");
                let alternate =
                    alternate.and_then(|it| str::from_utf8(it.bytes).ok()).map(Name::from);
                let (name, bindings) = (record.name.clone(), Bindings::new(&record).ok()?);
                let (record, binding_ids) = (record.into(), Map::default());
                exchanges.insert_mut(name, Exchange { record, binding_ids, bindings, alternate });
            }
            Record::Queue(record) => self.insert_queue(QueueEntry::new(record, None))?,
            Record::Binding { id, binding } => {
                let binding = Arc::new(binding);
                let vhost = self.vhosts.get_mut(&binding.vhost)?;
                let source = vhost.exchanges.get_mut(&binding.source)?;
                source.bindings.insert(&binding);
                source.binding_ids.insert_mut(binding.clone(), id);
                add_member(&mut vhost.bindings_to, binding.destination.clone(), binding);
            }
        }
        Some(())
    }

    fn insert_queue(&mut self, queue: QueueEntry) -> Option<()> {
        let (key, queue) = (queue.record.key, Arc::new(queue));
        let vhost = self.vhosts.get_mut(&queue.record.vhost)?;
        if queue.record.kind != QueueKind::Delay {
            vhost.queues.insert_mut(queue.record.name.clone(), queue.clone());
        }
        if let Some(owner) = queue.owner {
            add_member(&mut self.exclusive_queues, owner, key);
        }
        self.queues.insert_mut(key, queue);
        Some(())
    }

    /// Whether a record outlives a restart. A binding does if both its ends do.
    fn is_stored(&self, record: &Record) -> bool {
        match record {
            Record::NextId(_) | Record::User(_) | Record::Vhost(_) => true,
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
        }
    }
}

impl Edit<'_> {
    pub fn next_id(&mut self) -> u64 {
        self.catalog.next_id += 1;
        self.catalog.next_id - 1
    }

    pub fn add(&mut self, record: Record) {
        self.catalog.insert(record.clone());
        self.added(record);
    }

    pub fn add_queue(&mut self, queue: QueueEntry) {
        let record = Record::Queue(queue.record.clone());
        self.catalog.insert_queue(queue);
        self.added(record);
    }

    fn added(&mut self, record: Record) {
        self.catalog.index += 1;
        if self.catalog.is_stored(&record) {
            let next_id = Record::NextId(self.catalog.next_id);
            self.effects.writes.extend([record, next_id].map(CatalogWrite::Put));
        }
    }

    /// To be called while the record, and what it refers to, is still there.
    fn removing(&mut self, record: Record) {
        self.catalog.index += 1;
        if self.catalog.is_stored(&record) {
            self.effects.writes.push(CatalogWrite::Delete(record));
        }
    }

    pub fn remove_vhost(&mut self, name: &str) -> bool {
        let Some(vhost) = self.catalog.vhost_named(name).cloned() else { return false };
        let id = vhost.record.id;
        self.remove_exchanges(id, vhost.exchanges.keys().cloned().collect());
        for queue in vhost.queues.values() {
            self.remove_queue(queue.record.key);
        }
        self.removing(Record::Vhost(vhost.record));
        self.catalog.vhost_ids.remove_mut(name);
        self.catalog.vhosts.remove_mut(&id);
        self.effects.removed_vhosts.push(id);
        true
    }

    pub fn remove_queue(&mut self, key: QueueKey) -> bool {
        let Some(queue) = self.catalog.queues.get(&key).cloned() else { return false };
        let record = &queue.record;
        self.remove_bindings(
            record.vhost,
            self.bindings_to(record.vhost, &Destination::Queue(key)),
        );
        self.removing(Record::Queue(record.clone()));
        self.catalog.queues.remove_mut(&key);
        if let Some(vhost) = self.catalog.vhosts.get_mut(&record.vhost)
            && record.kind != QueueKind::Delay
        {
            vhost.queues.remove_mut(&record.name);
        }
        if let Some(owner) = queue.owner {
            remove_member(&mut self.catalog.exclusive_queues, &owner, &key);
        }
        self.effects.removed_queues.push(key);
        true
    }

    /// Removes bindings, and the auto-delete exchanges that this leaves unused.
    pub fn remove_bindings(
        &mut self,
        vhost: VhostId,
        bindings: impl IntoIterator<Item = Arc<BindingRecord>>,
    ) {
        let unused = bindings.into_iter().filter_map(|binding| self.remove_binding(&binding));
        let unused = unused.collect();
        self.remove_exchanges(vhost, unused);
    }

    /// Works through a list, not by recursion: a chain of auto-delete exchanges can be long.
    pub fn remove_exchanges(&mut self, id: VhostId, mut names: Vec<Name>) {
        while let Some(name) = names.pop() {
            let exchange =
                self.catalog.vhosts.get_mut(&id).and_then(|it| it.exchanges.get_mut(&name));
            let Some(exchange) = exchange else { continue };
            exchange.bindings.prepare_deletion();
            let exchange = exchange.clone();
            let incoming = self.bindings_to(id, &Destination::Exchange(name.clone()));
            for binding in exchange.binding_ids.keys().chain(&incoming) {
                names.extend(self.remove_binding(binding));
            }
            self.removing(Record::Exchange((*exchange.record).clone()));
            if let Some(vhost) = self.catalog.vhosts.get_mut(&id) {
                vhost.exchanges.remove_mut(&name);
            }
            if let Some(queue) = exchange.record.delay_queue {
                self.remove_queue(queue);
            }
        }
    }

    fn bindings_to(&self, vhost: VhostId, destination: &Destination) -> Vec<Arc<BindingRecord>> {
        let bindings =
            self.catalog.vhost(vhost).and_then(|vhost| vhost.bindings_to.get(destination));
        bindings.into_iter().flatten().cloned().collect()
    }

    /// Returns the source's name if it is auto-delete and this was its last binding.
    fn remove_binding(&mut self, binding: &Arc<BindingRecord>) -> Option<Name> {
        let source = self.catalog.vhost(binding.vhost)?.exchange(&binding.source)?;
        let id = *source.binding_ids.get(binding)?;
        self.removing(Record::Binding { id, binding: (**binding).clone() });
        let vhost = self.catalog.vhosts.get_mut(&binding.vhost)?;
        remove_member(&mut vhost.bindings_to, &binding.destination, binding);
        let source = vhost.exchanges.get_mut(&binding.source)?;
        source.binding_ids.remove_mut(binding);
        source.bindings.remove(binding);
        (source.record.auto_delete && source.binding_ids.is_empty()).then(|| binding.source.clone())
    }
}

fn add_member<K: Clone + Eq + Hash, T: Eq + Hash>(sets: &mut Map<K, Set<T>>, key: K, member: T) {
    match sets.get_mut(&key) {
        Some(set) => set.insert_mut(member),
        None => sets.insert_mut(key, Set::default().insert(member)),
    }
}

fn remove_member<K: Clone + Eq + Hash, T: Eq + Hash>(
    sets: &mut Map<K, Set<T>>,
    key: &K,
    member: &T,
) {
    if sets.get_mut(key).is_some_and(|set| set.remove_mut(member) && set.is_empty()) {
        sets.remove_mut(key);
    }
}
