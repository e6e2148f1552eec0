//! The commands that declare and pause queues, checked in RabbitMQ's order.

use lebre_codec::Table;

use super::arguments::{check_name, check_same};
use super::edit::Edit;
use super::policies::Subject;
use super::{
    Actor, CommandOutcome, DeclarationRules, QueueDeclaration, QueueEntry, Right, Vhost, known,
};
use crate::bindings;
use crate::data::records::{Limit, QueueKind, QueueRecord, VhostId};
use crate::error::{Error, Resource};

pub fn declare_queue(
    edit: &mut Edit<'_>,
    id: VhostId,
    actor: &Actor,
    new: QueueDeclaration,
    rules: DeclarationRules,
) -> Result<CommandOutcome, Error> {
    let vhost = edit.vhost(id)?;
    check_name("a queue", &new.name)?;
    let resource = vhost.queue_resource(&new.name);
    let access = vhost.access(&actor.principal);
    let arguments = Table::trusted(&new.arguments);
    let owner = actor.session.filter(|_| new.exclusive);
    if !new.server_named {
        resource.check_not_reserved()?;
    }
    // Direct reply-to gives an application nothing but its own replies, and so takes no permission.
    let is_hidden = bindings::is_reply_address(&new.name);
    if !is_hidden {
        access.check(Right::Configure, resource)?;
    }
    let default_kind = default_kind(&new, vhost);
    if let Some(old) = vhost.queue(&new.name) {
        if old.owner != owner {
            return Err(Error::locked(resource));
        }
        let asks_for_classic = known::queue_kind(resource, arguments)
            .is_ok_and(|kind| kind.unwrap_or(default_kind) == QueueKind::Classic);
        if rules.relaxes_quorum_checks && asks_for_classic && old.record.kind == QueueKind::Quorum {
            known::check_similar_queue(resource, arguments, &old.record)?;
        } else {
            check_same(resource, "durable", new.durable && !new.exclusive, old.is_stored())?;
            check_same(resource, "auto_delete", new.auto_delete, old.record.auto_delete)?;
            known::check_same_queue(resource, arguments, default_kind, &old.record)?;
        }
        let key = old.record.key;
        edit.count_redeclare();
        return Ok(CommandOutcome::Queue { key, is_new: false });
    }
    if !is_hidden {
        check_queue_limit(vhost, &new.name)?;
        rules.check_room_for_queue(edit.catalog(), &new.name)?;
    }
    let key = arguments.get("x-dead-letter-routing-key").and_then(lebre_codec::Value::as_string);
    access.check_forwarding_from(
        resource,
        known::name_in(arguments, "x-dead-letter-exchange"),
        key,
    )?;
    let kind = known::queue_kind(resource, arguments)?.unwrap_or(default_kind);
    known::QUEUE.validate(resource, arguments, Some(kind))?;
    known::check_combination(resource, arguments, kind)?;
    if kind != QueueKind::Classic {
        check_replicable(&new, resource, kind)?;
    }
    let key = edit.next_queue_key(new.durable && owner.is_none());
    let QueueDeclaration { name, durable, auto_delete, arguments, .. } = new;
    let record = QueueRecord {
        key,
        vhost: id,
        name,
        kind,
        durable,
        auto_delete,
        arguments,
        is_paused: false,
        owner: owner.map(|session| session.0),
    };
    let applied = vhost.policies.applied_to(Subject::Queue(&record))?;
    edit.add_queue(QueueEntry::new(record, applied));
    Ok(CommandOutcome::Queue { key, is_new: true })
}

pub fn set_paused(
    edit: &mut Edit<'_>,
    id: VhostId,
    actor: &Actor,
    name: &str,
    is_paused: bool,
) -> Result<CommandOutcome, Error> {
    let vhost = edit.vhost(id)?;
    vhost.access(&actor.principal).check(Right::Configure, vhost.queue_resource(name))?;
    let queue = vhost.usable_queue(name, actor.session)?;
    if queue.record.is_paused == is_paused {
        return Ok(CommandOutcome::Unchanged);
    }
    let record = QueueRecord { is_paused, ..queue.record.clone() };
    edit.update_queue(QueueEntry::new(record, queue.applied.clone()));
    Ok(CommandOutcome::Changed)
}

fn check_queue_limit(vhost: &Vhost, queue: &str) -> Result<(), Error> {
    let limit =
        vhost.record.limits.get(&Limit::Queues).and_then(|limit| usize::try_from(*limit).ok());
    let Some(limit) = limit.filter(|limit| vhost.queue_count() >= *limit) else { return Ok(()) };
    Err(Error::precondition(format_args!(
        "cannot declare queue '{queue}': queue limit in vhost '{}' ({limit}) is reached",
        vhost.record.name
    )))
}

/// The type of a queue whose arguments name none. Only a classic queue can be temporary.
fn default_kind(queue: &QueueDeclaration, vhost: &Vhost) -> QueueKind {
    if !queue.durable || queue.exclusive || queue.auto_delete {
        return QueueKind::Classic;
    }
    vhost.record.default_queue_kind.unwrap_or(queue.fallback_kind)
}

fn check_replicable(
    queue: &QueueDeclaration,
    resource: Resource<'_>,
    kind: QueueKind,
) -> Result<(), Error> {
    if queue.server_named {
        let kind = known::queue_kind_name(kind);
        let detail =
            format_args!("Cannot declare a server-named queue for type rabbit_{kind}_queue");
        return Err(Error::precondition(detail));
    }
    let invalid = [
        (queue.auto_delete, "auto-delete"),
        (queue.exclusive, "exclusive-owner"),
        (!queue.durable, "non-durable"),
    ];
    let Some((_, property)) = invalid.iter().find(|(set, _)| *set) else { return Ok(()) };
    Err(Error::precondition(format_args!("invalid property '{property}' for {resource}")))
}
