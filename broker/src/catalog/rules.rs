//! Whether a command is allowed, checked in RabbitMQ's order. A refused command changes nothing.

use lebre_codec::{Table, TableBuilder};
use lebre_store::QueueKey;
use lebre_store::catalog::{
    BindingRecord, Destination, ExchangeKind, ExchangeRecord, Name, QueueKind, QueueRecord, Record,
    VhostId, VhostRecord,
};

use super::arguments::check_same;
use super::edit::{Edit, Effects};
use super::known;
use super::{
    BindingRequest, BindingTarget, Catalog, Command, Outcome, QueueDeclaration, QueueEntry, Vhost,
};
use crate::auth;
use crate::fault::Fault;
use crate::handoff::SHARDS;
use crate::routing::Bindings;

const BUILT_IN_EXCHANGES: [(&str, ExchangeKind); 6] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];
const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

impl Catalog {
    /// What a new data folder holds: the user `guest` and the vhost `/`.
    pub fn initial() -> (Self, Effects) {
        let (mut catalog, mut effects) = (Self::default(), Effects::default());
        let mut edit = Edit { catalog: &mut catalog, effects: &mut effects };
        edit.add(Record::User(auth::guest()));
        edit.add_vhost("/".into());
        (catalog, effects)
    }

    /// Applies a command, and adds what must follow from it to `effects`. It is deterministic.
    pub fn apply(&mut self, command: Command, effects: &mut Effects) -> Result<Outcome, Fault> {
        let mut edit = Edit { catalog: self, effects };
        let changed = match command {
            Command::DeclareQueue(declaration) => {
                return edit.declare_queue(declaration).map(Outcome::Queue);
            }
            Command::DeclareVhost(name) => edit.declare_vhost(name)?,
            Command::DeleteVhost(name) => edit.remove_vhost(&name),
            Command::DeclareExchange { record, delays } => edit.declare_exchange(record, delays)?,
            Command::DeleteExchange { vhost, name, if_unused } => {
                edit.delete_exchange(vhost, &name, if_unused)?
            }
            Command::DeleteQueue(key) => edit.remove_queue(key),
            Command::Bind(request) => edit.bind(request)?,
            Command::Unbind(request) => edit.unbind(request)?,
        };
        Ok(if changed { Outcome::Changed } else { Outcome::Unchanged })
    }
}

impl Edit<'_> {
    fn vhost(&self, id: VhostId) -> Result<&Vhost, Fault> {
        self.catalog.vhost(id).ok_or_else(|| Fault::forced("the vhost is deleted"))
    }

    fn declare_vhost(&mut self, name: Name) -> Result<bool, Fault> {
        if name.is_empty() || name.len() > 255 {
            return Err(Fault::precondition("a vhost's name takes from 1 to 255 bytes"));
        }
        let is_new = self.catalog.vhost_named(&name).is_none();
        if is_new {
            self.add_vhost(name);
        }
        Ok(is_new)
    }

    fn add_vhost(&mut self, name: Name) {
        let id = VhostId(self.next_id());
        self.add(Record::Vhost(VhostRecord { id, name }));
        for (name, kind) in BUILT_IN_EXCHANGES {
            self.add(Record::Exchange(ExchangeRecord {
                vhost: id,
                name: name.into(),
                kind,
                delay_queue: None,
                durable: true,
                auto_delete: false,
                internal: name == TRACE_EXCHANGE,
                arguments: bytes::Bytes::new(),
            }));
        }
    }

    fn declare_exchange(&mut self, mut new: ExchangeRecord, delays: bool) -> Result<bool, Fault> {
        let vhost = self.vhost(new.vhost)?;
        let resource = vhost.exchange_resource(&new.name);
        let arguments = Table::trusted(&new.arguments);
        if let Some(old) = vhost.exchange(&new.name).map(|exchange| &exchange.record) {
            let [new_kind, old_kind] = [new.kind, old.kind].map(known::exchange_kind_name);
            let shown = |kind, delays| if delays { known::DELAYED_EXCHANGE } else { kind };
            check_same(
                resource,
                "type",
                shown(new_kind, delays),
                shown(old_kind, old.delay_queue.is_some()),
            )?;
            check_same(resource, "x-delayed-type", new_kind, old_kind)?;
            check_same(resource, "durable", new.durable, old.durable)?;
            check_same(resource, "auto_delete", new.auto_delete, old.auto_delete)?;
            check_same(resource, "internal", new.internal, old.internal)?;
            known::EXCHANGE.check_same(
                resource,
                arguments,
                Table::trusted(&old.arguments),
                None,
            )?;
            return Ok(false);
        }
        resource.check_not_reserved()?;
        known::EXCHANGE.validate(resource, arguments, None)?;
        Bindings::new(&new)?;
        new.delay_queue = delays.then(|| self.next_queue_key());
        if let Some(key) = new.delay_queue {
            let ExchangeRecord { vhost, durable, .. } = new;
            let (name, kind, arguments) = (new.name.clone(), QueueKind::Delay, bytes::Bytes::new());
            let record =
                QueueRecord { key, vhost, name, kind, durable, auto_delete: false, arguments };
            self.add_queue(QueueEntry::new(record, None));
        }
        self.add(Record::Exchange(new));
        Ok(true)
    }

    fn delete_exchange(
        &mut self,
        id: VhostId,
        name: &Name,
        if_unused: bool,
    ) -> Result<bool, Fault> {
        let vhost = self.vhost(id)?;
        let resource = vhost.exchange_resource(name);
        if resource.check_not_reserved().is_err() {
            return Err(Fault::refused(format_args!("deletion of system {resource} not allowed")));
        }
        let Some(exchange) = vhost.exchange(name) else { return Ok(false) };
        if if_unused && !exchange.binding_ids.is_empty() {
            return Err(Fault::precondition(format_args!("{resource} in use")));
        }
        self.remove_exchanges(id, vec![name.clone()]);
        Ok(true)
    }

    fn declare_queue(&mut self, new: QueueDeclaration) -> Result<QueueKey, Fault> {
        let vhost = self.vhost(new.vhost)?;
        let resource = vhost.queue_resource(&new.name);
        let arguments = Table::trusted(&new.arguments);
        let owner = new.exclusive.then_some(new.session);
        if !new.server_named {
            resource.check_not_reserved()?;
        }
        if let Some(old) = vhost.queue(&new.name) {
            if old.owner != owner {
                return Err(Fault::locked(resource));
            }
            check_same(resource, "durable", new.durable && !new.exclusive, old.is_stored())?;
            check_same(resource, "auto_delete", new.auto_delete, old.record.auto_delete)?;
            let old_arguments = Table::trusted(&old.record.arguments);
            known::check_same_queue(resource, arguments, old_arguments, old.record.kind)?;
            return Ok(old.record.key);
        }
        let kind = known::queue_kind(resource, arguments)?;
        known::QUEUE.validate(resource, arguments, Some(kind))?;
        known::check_combination(resource, arguments, kind)?;
        if kind != QueueKind::Classic {
            if new.server_named {
                let kind = known::queue_kind_name(kind);
                let detail = format_args!(
                    "Cannot declare a server-named queue for type rabbit_{kind}_queue"
                );
                return Err(Fault::precondition(detail));
            }
            let invalid = [
                (new.auto_delete, "auto-delete"),
                (new.exclusive, "exclusive-owner"),
                (!new.durable, "non-durable"),
            ];
            if let Some((_, property)) = invalid.iter().find(|(set, _)| *set) {
                let detail = format_args!("invalid property '{property}' for {resource}");
                return Err(Fault::precondition(detail));
            }
        }
        let key = self.next_queue_key();
        let QueueDeclaration { vhost, name, durable, auto_delete, arguments, .. } = new;
        let record = QueueRecord { key, vhost, name, kind, durable, auto_delete, arguments };
        self.add_queue(QueueEntry::new(record, owner));
        Ok(key)
    }

    fn next_queue_key(&mut self) -> QueueKey {
        let id = self.next_id();
        QueueKey { shard: shard_for(id), id }
    }

    fn bind(&mut self, request: BindingRequest) -> Result<bool, Fault> {
        let vhost = self.vhost(request.vhost)?;
        let source = vhost.existing_exchange(&request.source)?;
        let (binding, lock) = resolve(vhost, request)?;
        lock?;
        source.bindings.validate(&binding)?;
        if source.binding_ids.contains_key(&binding) {
            return Ok(false);
        }
        let id = self.next_id();
        self.add(Record::Binding { id, binding });
        Ok(true)
    }

    fn unbind(&mut self, request: BindingRequest) -> Result<bool, Fault> {
        let vhost = self.vhost(request.vhost)?;
        let Some(source) = vhost.exchange(&request.source) else { return Ok(false) };
        let Ok((binding, lock)) = resolve(vhost, request) else { return Ok(false) };
        let exists = source.binding_ids.contains_key(&binding);
        if exists {
            lock?;
            self.remove_bindings(binding.vhost, [binding.into()]);
        }
        Ok(exists)
    }
}

/// The binding, if its destination exists, and whether the session may use that destination.
fn resolve(
    vhost: &Vhost,
    request: BindingRequest,
) -> Result<(BindingRecord, Result<(), Fault>), Fault> {
    let mut lock = Ok(());
    let destination = match &request.target {
        BindingTarget::Queue(name) => {
            lock = vhost.usable_queue(name, request.session).map(drop);
            let missing = || Fault::not_found(vhost.queue_resource(name));
            Destination::Queue(vhost.queue(name).ok_or_else(missing)?.record.key)
        }
        BindingTarget::Exchange(name) => {
            Destination::Exchange(vhost.existing_exchange(name)?.record.name.clone())
        }
    };
    let sorted = Table::trusted(&request.arguments).sorted().into_iter();
    let arguments = sorted.fold(TableBuilder::default(), |all, (key, value)| all.value(key, value));
    let binding = BindingRecord {
        vhost: request.vhost,
        source: request.source,
        destination,
        routing_key: request.routing_key,
        arguments: arguments.into_bytes().into(),
    };
    Ok((binding, lock))
}

/// Bindings take ids too, so queues' ids come in strides. Scrambling spreads them evenly.
fn shard_for(id: u64) -> u16 {
    let scrambled = (id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16;
    scrambled / (u16::MAX / SHARDS + 1)
}
