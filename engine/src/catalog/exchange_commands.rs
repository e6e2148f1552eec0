//! The commands that declare and delete exchanges, checked in RabbitMQ's order.

use bytes::Bytes;
use lebre_codec::Table;

use super::arguments::{check_name, check_same};
use super::edit::Edit;
use super::{
    Actor, AppliedPolicies, CommandOutcome, DeclarationRules, Exchange, ExchangeDeclaration,
    QueueEntry, Right, known, removal,
};
use crate::data::records::{ExchangeRecord, Name, QueueKind, QueueRecord, Record, VhostId};
use crate::error::{Error, Resource};

pub fn declare_exchange(
    edit: &mut Edit<'_>,
    id: VhostId,
    actor: &Actor,
    new: ExchangeDeclaration,
    rules: DeclarationRules,
) -> Result<CommandOutcome, Error> {
    let ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments } = new;
    let vhost = edit.vhost(id)?;
    let table = Table::trusted(&arguments);
    let (kind, delays) = known::exchange_kind(kind.as_bytes(), table)?;
    check_not_default(&name)?;
    check_name("an exchange", &name)?;
    let resource = vhost.exchange_resource(&name);
    let access = vhost.access(&actor.principal);
    access.check(Right::Configure, resource)?;
    let mut record = ExchangeRecord {
        vhost: id,
        name: name.clone(),
        kind,
        delay_queue: None,
        durable,
        auto_delete,
        internal,
        arguments: arguments.clone(),
    };
    if let Some(old) = vhost.exchange(&name) {
        return check_same_exchange(resource, &record, delays, old)
            .map(|()| CommandOutcome::Unchanged);
    }
    resource.check_not_reserved()?;
    known::EXCHANGE.validate(resource, table, None)?;
    access.check_forwarding_from(
        resource,
        known::name_in(table, known::ALTERNATE_EXCHANGE),
        None,
    )?;
    rules.check_room_for_exchange(edit.catalog(), resource)?;
    // In a cluster even a transient exchange outlives the node that declared it.
    let durable = durable || edit.catalog().is_clustered();
    record.delay_queue = delays.then(|| edit.next_queue_key(durable));
    let delay_queue = record.delay_queue;
    edit.put(Record::Exchange(record))?;
    if let Some(key) = delay_queue {
        let record = QueueRecord {
            key,
            vhost: id,
            name,
            kind: QueueKind::Delay,
            durable,
            auto_delete: false,
            arguments: Bytes::new(),
            is_paused: false,
            owner: None,
        };
        edit.add_queue(QueueEntry::new(record, AppliedPolicies::default()));
    }
    Ok(CommandOutcome::Created)
}

pub fn delete_exchange(
    edit: &mut Edit<'_>,
    id: VhostId,
    actor: &Actor,
    name: &Name,
    if_unused: bool,
) -> Result<CommandOutcome, Error> {
    check_not_default(name)?;
    let vhost = edit.vhost(id)?;
    let resource = vhost.exchange_resource(name);
    if resource.check_not_reserved().is_err() {
        return Err(Error::refused(format_args!("deletion of system {resource} not allowed")));
    }
    vhost.access(&actor.principal).check(Right::Configure, resource)?;
    let Some(exchange) = vhost.exchange(name) else { return Ok(CommandOutcome::Unchanged) };
    if if_unused && exchange.has_bindings() {
        return Err(Error::precondition(format_args!("{resource} in use")));
    }
    removal::remove_exchanges(edit, id, vec![name.clone()]);
    Ok(CommandOutcome::Changed)
}

/// The default exchange can be published to, and nothing else.
pub fn check_not_default(exchange: &str) -> Result<(), Error> {
    if exchange.is_empty() { Err(Error::default_exchange()) } else { Ok(()) }
}

fn check_same_exchange(
    resource: Resource<'_>,
    new: &ExchangeRecord,
    delays: bool,
    old: &Exchange,
) -> Result<(), Error> {
    let [new_kind, old_kind] = [new.kind, old.record.kind].map(known::exchange_kind_name);
    let shown = if delays { known::DELAYED_EXCHANGE } else { new_kind };
    check_same(resource, "type", shown, old.kind_name())?;
    check_same(resource, "x-delayed-type", new_kind, old_kind)?;
    let old = &old.record;
    check_same(resource, "durable", new.durable, old.durable)?;
    check_same(resource, "auto_delete", new.auto_delete, old.auto_delete)?;
    check_same(resource, "internal", new.internal, old.internal)?;
    let [new, old] = [new, old].map(|record| Table::trusted(&record.arguments));
    known::EXCHANGE.check_same(resource, new, old, None)
}
