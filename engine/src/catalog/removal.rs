//! Removing entries, with all that depends on them.

use std::hash::Hash;
use std::sync::Arc;

use super::edit::Edit;
use crate::data::QueueKey;
use crate::data::records::{
    BindingRecord, Destination, Name, Parameter, QueueKind, Record, VhostId,
};
use crate::persistent::{Map, Set};

impl Edit<'_> {
    pub fn remove_user(&mut self, name: &str) -> bool {
        let Some(user) = self.catalog.user(name).cloned() else { return false };
        for id in self.catalog.vhosts.keys().copied().collect::<Vec<_>>() {
            self.remove_permission(id, name);
            self.remove_topic_permissions(id, name, None);
        }
        self.end_web_sessions_of(name);
        self.removing(Record::User(user));
        self.catalog.users.remove_mut(name)
    }

    pub fn remove_permission(&mut self, id: VhostId, user: &str) -> bool {
        let found = self.catalog.vhost(id).and_then(|vhost| vhost.permission(user));
        let Some(permission) = found.cloned() else { return false };
        self.removing(Record::Permission(id, permission));
        self.catalog.vhosts.get_mut(&id).is_some_and(|vhost| vhost.grants.remove_mut(user))
    }

    pub fn remove_topic_permissions(
        &mut self,
        id: VhostId,
        user: &str,
        exchange: Option<&str>,
    ) -> bool {
        let found = self.catalog.vhost(id).and_then(|vhost| vhost.topic_grants.get(user));
        let Some(before) = found.cloned() else { return false };
        let mut after = before.clone();
        for (name, grant) in before.iter().filter(|it| exchange.is_none_or(|only| only == &**it.0))
        {
            self.removing(Record::TopicPermission(id, grant.record.clone()));
            after.remove_mut(name);
        }
        let has_removed = after.size() < before.size();
        if let Some(vhost) = self.catalog.vhosts.get_mut(&id) {
            vhost.topic_grants.remove_mut(user);
            if !after.is_empty() {
                vhost.topic_grants.insert_mut(user.into(), after);
            }
        }
        has_removed
    }

    pub fn remove_parameter(&mut self, id: Option<VhostId>, parameter: Parameter) {
        let Parameter { component, name, .. } = parameter.clone();
        self.removing(Record::Parameter(id, parameter));
        match id.and_then(|id| self.catalog.vhosts.get_mut(&id)) {
            Some(vhost) => vhost.parameters.remove_mut(&(component, name)),
            None => self.catalog.global_parameters.remove_mut(&name),
        };
    }

    pub fn remove_vhost(&mut self, name: &str) -> bool {
        let Some(vhost) = self.catalog.vhost_named(name).cloned() else { return false };
        let id = vhost.record.id;
        self.remove_exchanges(id, vhost.exchanges.keys().cloned().collect());
        for queue in vhost.queues.values() {
            self.remove_queue(queue.record.key);
        }
        let Some(vhost) = self.catalog.vhost(id).cloned() else { return false };
        let records = (vhost.permissions().map(|it| Record::Permission(id, it.clone())))
            .chain(vhost.topic_permissions().map(|it| Record::TopicPermission(id, it.clone())))
            .chain(vhost.parameters().map(|it| Record::Parameter(Some(id), it.clone())))
            .chain(vhost.policies().map(|it| Record::Policy(id, it.clone())));
        records.for_each(|record| self.removing(record));
        self.removing(Record::Vhost(vhost.record));
        self.catalog.vhost_ids.remove_mut(name);
        self.catalog.vhosts.remove_mut(&id)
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
            vhost.hidden_queues -= usize::from(queue.is_hidden());
        }
        if let Some(owner) = queue.owner {
            remove_member(&mut self.catalog.exclusive_queues, &owner, &key);
        }
        self.effects.removed_queues.push(key);
        self.effects.deleted_queues += u64::from(!queue.is_hidden());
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
            let users = self.catalog.vhost(id).into_iter().flat_map(|vhost| &vhost.topic_grants);
            let users = users.filter(|(_, own)| own.contains_key(&name));
            for user in users.map(|(user, _)| user.clone()).collect::<Vec<_>>() {
                self.remove_topic_permissions(id, &user, Some(&name));
            }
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

fn remove_member<K: Clone + Eq + Hash, T: Eq + Hash>(
    sets: &mut Map<K, Set<T>>,
    key: &K,
    member: &T,
) {
    if sets.get_mut(key).is_some_and(|set| set.remove_mut(member) && set.is_empty()) {
        sets.remove_mut(key);
    }
}
