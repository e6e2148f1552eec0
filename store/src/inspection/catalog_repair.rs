//! Makes a catalog that has lost records into one that loads.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use lebre_engine::data::QueueKey;
use lebre_engine::data::records::{
    Destination, ExchangeRecord, LimitValues, Name, QueueKind, QueueRecord, Record, VhostId,
    VhostRecord,
};

pub struct RepairedCatalog {
    pub catalog: Vec<Record>,
    /// What was made up or left out, in words.
    pub changes: Vec<String>,
    /// The queues that stand in for those of which only messages were left.
    pub adopted: BTreeSet<QueueKey>,
}

fn vhost_of(record: &Record) -> Option<VhostId> {
    match record {
        Record::Permission(id, _)
        | Record::TopicPermission(id, _)
        | Record::Parameter(Some(id), _)
        | Record::Policy(id, _) => Some(*id),
        Record::Exchange(exchange) => Some(exchange.vhost),
        Record::Queue(queue) => Some(queue.vhost),
        Record::Binding { binding, .. } => Some(binding.vhost),
        _ => None,
    }
}

fn next_id(record: &Record) -> u64 {
    let own = match record {
        Record::NextId(id) => return *id,
        Record::Vhost(vhost) => vhost.id.0,
        Record::Queue(queue) => queue.key.id,
        Record::Binding { id, .. } => *id,
        _ => 0,
    };
    own.max(vhost_of(record).map_or(0, |vhost| vhost.0)).saturating_add(1)
}

fn queue(key: QueueKey, vhost: VhostId, name: Name, kind: QueueKind) -> Record {
    let durable = true;
    let auto_delete = false;
    let is_paused = false;
    let owner = None;
    let arguments = Bytes::new();
    Record::Queue(QueueRecord {
        key,
        vhost,
        name,
        kind,
        durable,
        auto_delete,
        arguments,
        is_paused,
        owner,
    })
}

fn queue_keys(catalog: &[Record]) -> BTreeSet<QueueKey> {
    catalog
        .iter()
        .filter_map(|record| if let Record::Queue(queue) = record { Some(queue.key) } else { None })
        .collect()
}

/// `holders` are the queues that have messages.
pub fn repair_catalog(catalog: Vec<Record>, holders: &BTreeSet<QueueKey>) -> RepairedCatalog {
    let mut repaired = RepairedCatalog { catalog, changes: Vec::new(), adopted: BTreeSet::new() };
    repaired.add_delay_queues();
    repaired.adopt(holders);
    repaired.add_vhosts();
    let outdated = repaired.rename_duplicates();
    repaired.drop_loose_bindings(&outdated);
    repaired
}

impl RepairedCatalog {
    fn add_delay_queues(&mut self) {
        let known = queue_keys(&self.catalog);
        let lost = self.catalog.iter().filter_map(|record| {
            let Record::Exchange(exchange) = record else { return None };
            let key = exchange.delay_queue.filter(|key| !known.contains(key))?;
            Some(queue(key, exchange.vhost, exchange.name.clone(), QueueKind::Delay))
        });
        self.catalog.extend(lost.collect::<Vec<_>>());
    }

    fn adopt(&mut self, holders: &BTreeSet<QueueKey>) {
        self.adopted = holders - &queue_keys(&self.catalog);
        let ids = self.adopted.iter().map(|key| key.id.saturating_add(1));
        let new_vhost = VhostId(self.catalog.iter().map(next_id).chain(ids).max().unwrap_or(1));
        self.catalog.retain(|record| !matches!(record, Record::NextId(_)));
        self.catalog.push(Record::NextId(new_vhost.0.saturating_add(1)));
        for &key in &self.adopted {
            let name = salvaged_name(key.id);
            let vhost = salvaged_name(new_vhost.0);
            self.changes.push(format!(
                "queue {name:?} in vhost {vhost:?} has the messages of a queue whose record is lost"
            ));
            self.catalog.push(queue(key, new_vhost, name, QueueKind::Classic));
        }
    }

    /// Adds the missing vhosts, and the built-in exchanges of every vhost. The exchanges go first,
    /// because of two records with one key the later is kept.
    fn add_vhosts(&mut self) {
        let own_id = |record: &Record| {
            if let Record::Vhost(vhost) = record { Some(vhost.id.0) } else { None }
        };
        let known: BTreeSet<_> = self.catalog.iter().filter_map(own_id).collect();
        let used: BTreeSet<_> =
            self.catalog.iter().filter_map(vhost_of).map(|vhost| vhost.0).collect();
        for id in &used - &known {
            self.changes.push(format!(
                "vhost {:?} is new, and has what was left without one",
                salvaged_name(id)
            ));
            self.catalog.push(Record::Vhost(VhostRecord {
                id: VhostId(id),
                name: salvaged_name(id),
                description: Name::default(),
                tags: Vec::new(),
                default_queue_kind: None,
                is_protected: false,
                limits: LimitValues::new(),
            }));
        }
        let built_in = used.union(&known).flat_map(|id| ExchangeRecord::built_in(VhostId(*id)));
        self.catalog.splice(..0, built_in.map(Record::Exchange));
    }

    /// Where a deletion is lost and two records have one name, the newer keeps the name. Returns
    /// the queues that were renamed.
    fn rename_duplicates(&mut self) -> BTreeSet<QueueKey> {
        let mut taken = HashSet::new();
        let mut outdated = BTreeSet::new();
        for record in self.catalog.iter_mut().rev() {
            let (scope, name, id, key) = match record {
                Record::Vhost(vhost) => (None, &mut vhost.name, vhost.id.0, None),
                Record::Queue(queue) if queue.kind != QueueKind::Delay => {
                    (Some(queue.vhost), &mut queue.name, queue.key.id, Some(queue.key))
                }
                _ => continue,
            };
            if !taken.insert((scope, name.clone())) {
                self.changes
                    .push(format!("an earlier {name:?} is now called {:?}", salvaged_name(id)));
                *name = salvaged_name(id);
                outdated.extend(key);
            }
        }
        outdated
    }

    fn drop_loose_bindings(&mut self, outdated: &BTreeSet<QueueKey>) {
        let queues = &queue_keys(&self.catalog) - outdated;
        let mut exchanges = HashSet::new();
        self.catalog.retain(|record| {
            if let Record::Exchange(exchange) = record {
                exchanges.insert((exchange.vhost, exchange.name.clone()));
            }
            let Record::Binding { binding, .. } = record else { return true };
            let has = |name: &Name| exchanges.contains(&(binding.vhost, name.clone()));
            let has_ends = has(&binding.source)
                && match &binding.destination {
                    Destination::Queue(key) => queues.contains(key),
                    Destination::Exchange(name) => has(name),
                };
            let change = || format!("a binding from {:?} has lost one of its ends", binding.source);
            self.changes.extend((!has_ends).then(change));
            has_ends
        });
    }
}

fn salvaged_name(id: u64) -> Name {
    format!("salvaged-{id}").into()
}

#[cfg(test)]
mod tests {
    use lebre_engine::data::records::BindingRecord;

    use super::*;

    #[test]
    fn a_queue_whose_deletion_is_lost_gives_up_its_name_and_bindings() {
        let vhost = VhostId(1);
        let keys = [2, 3].map(|id| QueueKey { shard: 0, id });
        let queues = keys.map(|key| queue(key, vhost, "jobs".into(), QueueKind::Classic));
        let bindings = keys.map(|key| {
            let source = "amq.topic".into();
            let destination = Destination::Queue(key);
            let binding = BindingRecord {
                vhost,
                source,
                destination,
                routing_key: Bytes::new(),
                arguments: Bytes::new(),
            };
            Record::Binding { id: key.id + 2, binding }
        });
        let repaired =
            repair_catalog([queues, bindings.clone()].concat(), &BTreeSet::new()).catalog;
        for (key, name) in keys.into_iter().zip(["salvaged-2", "jobs"]) {
            assert!(repaired.contains(&queue(key, vhost, name.into(), QueueKind::Classic)));
        }
        assert_eq!(bindings.map(|binding| repaired.contains(&binding)), [false, true]);
        assert!(repaired.contains(&Record::NextId(7)));
    }
}
