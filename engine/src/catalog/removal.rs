//! Removing entries, with all that depends on them. A function that returns a `bool` tells whether
//! there was anything to remove.

use std::sync::Arc;

use super::edit::Edit;
use super::web_sessions;
use crate::data::QueueKey;
use crate::data::records::{BindingRecord, Destination, Name, Record, TopicPermission, VhostId};

pub fn remove_user(edit: &mut Edit<'_>, name: &str) -> bool {
    let Some(user) = edit.catalog().user(name).cloned() else { return false };
    let vhosts: Vec<_> = edit.catalog().vhosts().map(|vhost| vhost.record.id).collect();
    for id in vhosts {
        remove_permission(edit, id, name);
        remove_topic_permissions(edit, id, name, None);
    }
    web_sessions::end_all_of(edit, name);
    edit.remove(Record::User(user));
    true
}

pub fn remove_permission(edit: &mut Edit<'_>, id: VhostId, user: &str) -> bool {
    let found = edit.catalog().vhost(id).and_then(|vhost| vhost.permission(user));
    let Some(permission) = found.cloned() else { return false };
    edit.remove(Record::Permission(id, permission));
    true
}

/// Removes the user's permission for `exchange` or, without one, for every exchange.
pub fn remove_topic_permissions(
    edit: &mut Edit<'_>,
    id: VhostId,
    user: &str,
    exchange: Option<&str>,
) -> bool {
    let Ok(vhost) = edit.vhost(id) else { return false };
    let is_chosen =
        |permission: &&TopicPermission| exchange.is_none_or(|only| only == &*permission.exchange);
    let chosen: Vec<_> = vhost.permissions.topics_of(user).filter(is_chosen).cloned().collect();
    let has_any = !chosen.is_empty();
    for permission in chosen {
        edit.remove(Record::TopicPermission(id, permission));
    }
    has_any
}

pub fn remove_vhost(edit: &mut Edit<'_>, name: &str) -> bool {
    let Some(vhost) = edit.catalog().vhost_named(name).cloned() else { return false };
    let id = vhost.record.id;
    let exchanges = vhost.exchanges().map(|exchange| exchange.record.name.clone());
    remove_exchanges(edit, id, exchanges.collect());
    for queue in vhost.queues_with_hidden() {
        remove_queue(edit, queue.record.key);
    }
    // The exchanges have taken their topic permissions with them.
    let vhost = edit.vhost(id).expect("only its contents have been removed").clone();
    for permission in vhost.permissions() {
        edit.remove(Record::Permission(id, permission.clone()));
    }
    for permission in vhost.topic_permissions() {
        edit.remove(Record::TopicPermission(id, permission.clone()));
    }
    for parameter in vhost.parameters() {
        edit.remove(Record::Parameter(Some(id), parameter.clone()));
    }
    for policy in vhost.policies() {
        edit.remove(Record::Policy(id, policy.clone()));
    }
    edit.remove(Record::Vhost(vhost.record));
    true
}

pub fn remove_queue(edit: &mut Edit<'_>, key: QueueKey) -> bool {
    let Some(record) = edit.catalog().queue(key).map(|queue| queue.record.clone()) else {
        return false;
    };
    let bindings = bindings_to(edit, record.vhost, &Destination::Queue(key));
    remove_bindings(edit, record.vhost, &bindings);
    edit.remove(Record::Queue(record));
    true
}

/// Removes bindings, and the auto-delete exchanges that this leaves unused.
pub fn remove_bindings(edit: &mut Edit<'_>, id: VhostId, bindings: &[Arc<BindingRecord>]) {
    let unused = bindings.iter().filter_map(|binding| remove_binding(edit, binding)).collect();
    remove_exchanges(edit, id, unused);
}

/// Works through a list, not by recursion, because a chain of auto-delete exchanges can be long.
pub fn remove_exchanges(edit: &mut Edit<'_>, id: VhostId, mut names: Vec<Name>) {
    while let Some(name) = names.pop() {
        edit.prepare_exchange_removal(id, &name);
        let Ok(vhost) = edit.vhost(id) else { return };
        let Some(exchange) = vhost.exchange(&name).cloned() else { continue };
        let topic_permissions: Vec<_> = vhost.permissions.topics_on(&name).cloned().collect();
        let incoming = bindings_to(edit, id, &Destination::Exchange(name));
        for binding in exchange.bindings().chain(&incoming) {
            names.extend(remove_binding(edit, binding));
        }
        edit.remove(Record::Exchange((*exchange.record).clone()));
        for permission in topic_permissions {
            edit.remove(Record::TopicPermission(id, permission));
        }
        if let Some(queue) = exchange.record.delay_queue {
            remove_queue(edit, queue);
        }
    }
}

fn bindings_to(edit: &Edit<'_>, id: VhostId, destination: &Destination) -> Vec<Arc<BindingRecord>> {
    let vhost = edit.catalog().vhost(id);
    vhost.into_iter().flat_map(|vhost| vhost.bindings_to(destination)).cloned().collect()
}

/// Returns the source's name if it is auto-delete and this was its last binding.
fn remove_binding(edit: &mut Edit<'_>, binding: &BindingRecord) -> Option<Name> {
    let id = edit.catalog().vhost(binding.vhost)?.exchange(&binding.source)?.binding_id(binding)?;
    edit.remove(Record::Binding { id, binding: binding.clone() });
    let source = edit.catalog().vhost(binding.vhost)?.exchange(&binding.source)?;
    (source.record.auto_delete && !source.has_bindings()).then(|| binding.source.clone())
}
