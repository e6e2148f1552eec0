//! The commands that change exchanges, queues and bindings, checked in RabbitMQ's order.

use bytes::Bytes;
use lebre_codec::{Table, TableBuilder};

use super::arguments::check_same;
use super::edit::Edit;
use super::policies::Subject;
use super::rules::check_name;
use super::{
    Access, Actor, Applied, BindingRequest, BindingTarget, CommandOutcome, DeclarationRules,
    Exchange, ExchangeDeclaration, QueueDeclaration, QueueEntry, Right, Vhost, known,
};
use crate::bindings;
use crate::data::records::{
    BindingRecord, Destination, ExchangeRecord, Limit, Name, QueueKind, QueueRecord, Record,
    VhostId,
};
use crate::error::{Error, Resource};

impl Edit<'_> {
    pub(super) fn declare_exchange(
        &mut self,
        id: VhostId,
        actor: &Actor,
        new: ExchangeDeclaration,
        rules: DeclarationRules,
    ) -> Result<CommandOutcome, Error> {
        let ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments } = new;
        let vhost = self.vhost(id)?;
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
        check_outlet(access, resource, known::name_in(table, known::ALTERNATE_EXCHANGE), None)?;
        rules.check_room_for_exchange(self.catalog, resource)?;
        // In a cluster even a transient exchange outlives the node that declared it.
        let durable = durable || self.catalog.is_clustered();
        record.delay_queue = delays.then(|| self.catalog.next_queue_key(durable));
        let delay_queue = record.delay_queue;
        self.add(Record::Exchange(record))?;
        if let Some(key) = delay_queue {
            self.next_id();
            let kind = QueueKind::Delay;
            let arguments = Bytes::new();
            let auto_delete = false;
            let is_paused = false;
            let record = QueueRecord {
                key,
                vhost: id,
                name,
                kind,
                durable,
                auto_delete,
                arguments,
                is_paused,
                owner: None,
            };
            self.add_queue(QueueEntry::new(record, Applied::default()));
        }
        Ok(CommandOutcome::Created)
    }

    pub(super) fn delete_exchange(
        &mut self,
        id: VhostId,
        actor: &Actor,
        name: &Name,
        if_unused: bool,
    ) -> Result<CommandOutcome, Error> {
        check_not_default(name)?;
        let vhost = self.vhost(id)?;
        let resource = vhost.exchange_resource(name);
        if resource.check_not_reserved().is_err() {
            return Err(Error::refused(format_args!("deletion of system {resource} not allowed")));
        }
        vhost.access(&actor.principal).check(Right::Configure, resource)?;
        let Some(exchange) = vhost.exchange(name) else { return Ok(CommandOutcome::Unchanged) };
        if if_unused && !exchange.binding_ids.is_empty() {
            return Err(Error::precondition(format_args!("{resource} in use")));
        }
        self.remove_exchanges(id, vec![name.clone()]);
        Ok(CommandOutcome::Changed)
    }

    pub(super) fn declare_queue(
        &mut self,
        id: VhostId,
        actor: &Actor,
        new: QueueDeclaration,
        rules: DeclarationRules,
    ) -> Result<CommandOutcome, Error> {
        let vhost = self.vhost(id)?;
        check_name("a queue", &new.name)?;
        let resource = vhost.queue_resource(&new.name);
        let access = vhost.access(&actor.principal);
        let arguments = Table::trusted(&new.arguments);
        let owner = actor.session.filter(|_| new.exclusive);
        if !new.server_named {
            resource.check_not_reserved()?;
        }
        // Direct reply-to gives a client nothing but its own replies, and is no queue to it.
        let is_hidden = bindings::is_reply_address(&new.name);
        if !is_hidden {
            access.check(Right::Configure, resource)?;
        }
        let default_kind = new.default_kind(vhost);
        if let Some(old) = vhost.queue(&new.name) {
            if old.owner != owner {
                return Err(Error::locked(resource));
            }
            let asks_for_classic = known::queue_kind(resource, arguments)
                .is_ok_and(|kind| kind.unwrap_or(default_kind) == QueueKind::Classic);
            if rules.relaxes_quorum_checks
                && asks_for_classic
                && old.record.kind == QueueKind::Quorum
            {
                known::check_similar_queue(resource, arguments, &old.record)?;
            } else {
                check_same(resource, "durable", new.durable && !new.exclusive, old.is_stored())?;
                check_same(resource, "auto_delete", new.auto_delete, old.record.auto_delete)?;
                known::check_same_queue(resource, arguments, default_kind, &old.record)?;
            }
            let key = old.record.key;
            self.effects.declared_queues += 1;
            return Ok(CommandOutcome::Queue { key, is_new: false });
        }
        if !is_hidden {
            check_queue_limit(vhost, &new.name)?;
            rules.check_room_for_queue(self.catalog, &new.name)?;
        }
        let key =
            arguments.get("x-dead-letter-routing-key").and_then(lebre_codec::Value::as_string);
        check_outlet(access, resource, known::name_in(arguments, "x-dead-letter-exchange"), key)?;
        let kind = known::queue_kind(resource, arguments)?.unwrap_or(default_kind);
        known::QUEUE.validate(resource, arguments, Some(kind))?;
        known::check_combination(resource, arguments, kind)?;
        if kind != QueueKind::Classic {
            new.check_replicable(resource, kind)?;
        }
        let key = self.catalog.next_queue_key(new.durable && owner.is_none());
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
        self.next_id();
        self.add_queue(QueueEntry::new(record, applied));
        Ok(CommandOutcome::Queue { key, is_new: true })
    }

    pub(super) fn set_paused(
        &mut self,
        id: VhostId,
        actor: &Actor,
        name: &str,
        is_paused: bool,
    ) -> Result<CommandOutcome, Error> {
        let vhost = self.vhost(id)?;
        vhost.access(&actor.principal).check(Right::Configure, vhost.queue_resource(name))?;
        let queue = vhost.usable_queue(name, actor.session)?;
        if queue.record.is_paused == is_paused {
            return Ok(CommandOutcome::Unchanged);
        }
        let record = QueueRecord { is_paused, ..queue.record.clone() };
        self.replace_queue(QueueEntry::new(record.clone(), queue.applied.clone()));
        self.added(Record::Queue(record));
        Ok(CommandOutcome::Changed)
    }

    pub(super) fn bind(
        &mut self,
        id: VhostId,
        actor: &Actor,
        request: BindingRequest,
    ) -> Result<CommandOutcome, Error> {
        let vhost = self.vhost(id)?;
        request.check_allowed(vhost, actor)?;
        if let BindingTarget::Exchange(name) = &request.target {
            vhost.access(&actor.principal).check_outlet(name, None)?;
        }
        let source = vhost.existing_exchange(&request.source)?;
        let (binding, lock) = request.resolve(vhost, actor)?;
        lock?;
        source.bindings.validate(&binding)?;
        if source.binding_ids.contains_key(&binding) {
            return Ok(CommandOutcome::Unchanged);
        }
        source.bindings.check_room_for(&binding)?;
        let id = self.next_id();
        self.add(Record::Binding { id, binding }).map(|()| CommandOutcome::Created)
    }

    pub(super) fn unbind(
        &mut self,
        id: VhostId,
        actor: &Actor,
        request: BindingRequest,
    ) -> Result<CommandOutcome, Error> {
        let vhost = self.vhost(id)?;
        request.check_allowed(vhost, actor)?;
        let Some(source) = vhost.exchange(&request.source) else {
            return Ok(CommandOutcome::Unchanged);
        };
        let Ok((binding, lock)) = request.resolve(vhost, actor) else {
            return Ok(CommandOutcome::Unchanged);
        };
        let exists = source.binding_ids.contains_key(&binding);
        if exists {
            lock?;
            self.remove_bindings(id, [binding.into()]);
        }
        Ok(CommandOutcome::changed_if(exists))
    }
}

/// The default exchange can be published to, and nothing else.
fn check_not_default(exchange: &str) -> Result<(), Error> {
    if exchange.is_empty() { Err(Error::default_exchange()) } else { Ok(()) }
}

/// An alternate or dead-letter exchange takes the rights that moving the messages by hand would.
fn check_outlet(
    access: Access<'_>,
    source: Resource<'_>,
    outlet: Option<&str>,
    key: Option<&[u8]>,
) -> Result<(), Error> {
    let Some(outlet) = outlet else { return Ok(()) };
    access.check(Right::Read, source)?;
    access.check_outlet(outlet, key)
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

fn check_queue_limit(vhost: &Vhost, queue: &str) -> Result<(), Error> {
    let limit = vhost.record.limits.get(&Limit::Queues).and_then(|it| usize::try_from(*it).ok());
    let Some(limit) = limit.filter(|limit| vhost.queue_count() >= *limit) else { return Ok(()) };
    Err(Error::precondition(format_args!(
        "cannot declare queue '{queue}': queue limit in vhost '{}' ({limit}) is reached",
        vhost.record.name
    )))
}

impl QueueDeclaration {
    /// Its type, if its arguments name none. Only a classic queue can be temporary.
    fn default_kind(&self, vhost: &Vhost) -> QueueKind {
        if !self.durable || self.exclusive || self.auto_delete {
            return QueueKind::Classic;
        }
        vhost.record.default_queue_kind.unwrap_or(self.fallback_kind)
    }

    fn check_replicable(&self, resource: Resource<'_>, kind: QueueKind) -> Result<(), Error> {
        if self.server_named {
            let kind = known::queue_kind_name(kind);
            let detail =
                format_args!("Cannot declare a server-named queue for type rabbit_{kind}_queue");
            return Err(Error::precondition(detail));
        }
        let invalid = [
            (self.auto_delete, "auto-delete"),
            (self.exclusive, "exclusive-owner"),
            (!self.durable, "non-durable"),
        ];
        let Some((_, property)) = invalid.iter().find(|(set, _)| *set) else { return Ok(()) };
        Err(Error::precondition(format_args!("invalid property '{property}' for {resource}")))
    }
}

impl BindingRequest {
    fn check_allowed(&self, vhost: &Vhost, actor: &Actor) -> Result<(), Error> {
        let access = vhost.access(&actor.principal);
        match &self.target {
            BindingTarget::Queue(name) => access.check(Right::Write, vhost.queue_resource(name))?,
            BindingTarget::Exchange(name) => {
                access.check(Right::Write, vhost.exchange_resource(name))?;
                check_not_default(name)?;
            }
        }
        check_not_default(&self.source)?;
        if self.routing_key.len() > 255 {
            return Err(Error::precondition("a routing key takes up to 255 bytes"));
        }
        access.check(Right::Read, vhost.exchange_resource(&self.source))?;
        access.check_topic(Right::Read, &self.source, &self.routing_key)
    }

    /// The binding, if its destination exists, and whether the actor may use that destination.
    fn resolve(
        self,
        vhost: &Vhost,
        actor: &Actor,
    ) -> Result<(BindingRecord, Result<(), Error>), Error> {
        let mut lock = Ok(());
        let destination = match &self.target {
            BindingTarget::Queue(name) => {
                lock = vhost.usable_queue(name, actor.session).map(drop);
                let queue = vhost.queue(name).filter(|queue| !queue.is_hidden());
                let missing = || Error::not_found(vhost.queue_resource(name));
                Destination::Queue(queue.ok_or_else(missing)?.record.key)
            }
            BindingTarget::Exchange(name) => {
                Destination::Exchange(vhost.existing_exchange(name)?.record.name.clone())
            }
        };
        let sorted = Table::trusted(&self.arguments).sorted().into_iter();
        let arguments =
            sorted.fold(TableBuilder::default(), |all, (key, value)| all.value(key, value));
        let binding = BindingRecord {
            vhost: vhost.record.id,
            source: self.source,
            destination,
            routing_key: self.routing_key,
            arguments: arguments.into_bytes().into(),
        };
        Ok((binding, lock))
    }
}
