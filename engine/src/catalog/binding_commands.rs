//! The commands that bind and unbind, checked in RabbitMQ's order.

use lebre_codec::{Table, TableBuilder};

use super::edit::Edit;
use super::exchange_commands::check_not_default;
use super::{Actor, BindingRequest, BindingTarget, CommandOutcome, Right, Vhost, removal};
use crate::data::records::{BindingRecord, Destination, Record, VhostId};
use crate::error::Error;

pub fn bind(
    edit: &mut Edit<'_>,
    id: VhostId,
    actor: &Actor,
    request: BindingRequest,
) -> Result<CommandOutcome, Error> {
    let vhost = edit.vhost(id)?;
    check_may_bind(&request, vhost, actor)?;
    if let BindingTarget::Exchange(name) = &request.target {
        vhost.access(&actor.principal).check_forwarding(name, None)?;
    }
    let source = vhost.existing_exchange(&request.source)?;
    let (binding, usable) = resolve_binding(request, vhost, actor)?;
    usable?;
    source.bindings.validate(&binding)?;
    if source.binding_id(&binding).is_some() {
        return Ok(CommandOutcome::Unchanged);
    }
    source.bindings.check_room_for(&binding)?;
    let id = edit.take_id();
    edit.put(Record::Binding { id, binding }).map(|()| CommandOutcome::Created)
}

pub fn unbind(
    edit: &mut Edit<'_>,
    id: VhostId,
    actor: &Actor,
    request: BindingRequest,
) -> Result<CommandOutcome, Error> {
    let vhost = edit.vhost(id)?;
    check_may_bind(&request, vhost, actor)?;
    let Some(source) = vhost.exchange(&request.source) else {
        return Ok(CommandOutcome::Unchanged);
    };
    let Ok((binding, usable)) = resolve_binding(request, vhost, actor) else {
        return Ok(CommandOutcome::Unchanged);
    };
    let exists = source.binding_id(&binding).is_some();
    if exists {
        usable?;
        removal::remove_bindings(edit, id, &[binding.into()]);
    }
    Ok(CommandOutcome::changed_if(exists))
}

fn check_may_bind(request: &BindingRequest, vhost: &Vhost, actor: &Actor) -> Result<(), Error> {
    let access = vhost.access(&actor.principal);
    match &request.target {
        BindingTarget::Queue(name) => access.check(Right::Write, vhost.queue_resource(name))?,
        BindingTarget::Exchange(name) => {
            access.check(Right::Write, vhost.exchange_resource(name))?;
            check_not_default(name)?;
        }
    }
    check_not_default(&request.source)?;
    if request.routing_key.len() > 255 {
        return Err(Error::precondition("a routing key takes up to 255 bytes"));
    }
    access.check(Right::Read, vhost.exchange_resource(&request.source))?;
    access.check_topic(Right::Read, &request.source, &request.routing_key)
}

/// The binding, if its destination exists, and whether the actor may use that destination.
fn resolve_binding(
    request: BindingRequest,
    vhost: &Vhost,
    actor: &Actor,
) -> Result<(BindingRecord, Result<(), Error>), Error> {
    let mut usable = Ok(());
    let destination = match &request.target {
        BindingTarget::Queue(name) => {
            usable = vhost.usable_queue(name, actor.session).map(drop);
            let queue = vhost.queue(name).filter(|queue| !queue.is_hidden());
            let missing = || Error::not_found(vhost.queue_resource(name));
            Destination::Queue(queue.ok_or_else(missing)?.record.key)
        }
        BindingTarget::Exchange(name) => {
            Destination::Exchange(vhost.existing_exchange(name)?.record.name.clone())
        }
    };
    let sorted = Table::trusted(&request.arguments).sorted().into_iter();
    let arguments = sorted.fold(TableBuilder::default(), |all, (key, value)| all.value(key, value));
    let binding = BindingRecord {
        vhost: vhost.record.id,
        source: request.source,
        destination,
        routing_key: request.routing_key,
        arguments: arguments.into_bytes().into(),
    };
    Ok((binding, usable))
}
