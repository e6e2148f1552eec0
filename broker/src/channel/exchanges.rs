//! The methods of the exchange class.

use bytes::Bytes;
use lebre_codec::method::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete,
    ExchangeDeleteOk, ExchangeUnbind, ExchangeUnbindOk,
};
use lebre_codec::{Method, Table};
use lebre_store::catalog::{ExchangeRecord, Name};

use super::{Channel, Step, View, clean_name, name};
use crate::catalog::{BindingRequest, BindingTarget, Command, known};
use crate::connection::Shared;
use crate::fault::Fault;

/// The default exchange can be published to, and nothing else.
fn exchange_name(bytes: &[u8]) -> Result<Name, Fault> {
    Some(clean_name(bytes)?).filter(|name| !name.is_empty()).ok_or_else(Fault::default_exchange)
}

impl Channel {
    pub(super) fn declare_exchange(
        &self,
        declare: &ExchangeDeclare<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Fault> {
        let reply = Method::ExchangeDeclareOk(ExchangeDeclareOk {});
        if declare.passive {
            view.vhost.existing_exchange(&exchange_name(declare.exchange)?)?;
            return Ok(self.reply(reply, declare.no_wait, shared));
        }
        let (kind, delays) = known::exchange_kind(declare.kind, declare.arguments)?;
        let record = ExchangeRecord {
            vhost: view.vhost.record.id,
            kind,
            delay_queue: None,
            name: exchange_name(declare.exchange)?,
            durable: declare.durable,
            auto_delete: declare.auto_delete,
            internal: declare.internal,
            arguments: Bytes::copy_from_slice(declare.arguments.as_bytes()),
        };
        Ok(Step::commit(Command::DeclareExchange { record, delays }, reply, declare.no_wait))
    }
}

pub fn delete(delete: &ExchangeDelete<'_>, view: View<'_>) -> Result<Step, Fault> {
    let (vhost, name) = (view.vhost.record.id, exchange_name(delete.exchange)?);
    let command = Command::DeleteExchange { vhost, name, if_unused: delete.if_unused };
    Ok(Step::commit(command, Method::ExchangeDeleteOk(ExchangeDeleteOk {}), delete.no_wait))
}

pub fn bind(bind: &ExchangeBind<'_>, shared: &Shared, view: View<'_>) -> Result<Step, Fault> {
    let target = BindingTarget::Exchange(exchange_name(bind.destination)?);
    let request = binding(bind.source, target, bind.routing_key, bind.arguments, shared, view)?;
    let reply = Method::ExchangeBindOk(ExchangeBindOk {});
    Ok(Step::commit(Command::Bind(request), reply, bind.no_wait))
}

pub fn unbind(it: &ExchangeUnbind<'_>, shared: &Shared, view: View<'_>) -> Result<Step, Fault> {
    let target = BindingTarget::Exchange(exchange_name(it.destination)?);
    let request = binding(it.source, target, it.routing_key, it.arguments, shared, view)?;
    let reply = Method::ExchangeUnbindOk(ExchangeUnbindOk {});
    Ok(Step::commit(Command::Unbind(request), reply, it.no_wait))
}

pub fn binding(
    source: &[u8],
    target: BindingTarget,
    routing_key: &[u8],
    arguments: Table<'_>,
    shared: &Shared,
    view: View<'_>,
) -> Result<BindingRequest, Fault> {
    Ok(BindingRequest {
        vhost: view.vhost.record.id,
        session: shared.session,
        source: exchange_name(source)?,
        target,
        routing_key: Bytes::copy_from_slice(name(routing_key)?.as_bytes()),
        arguments: Bytes::copy_from_slice(arguments.as_bytes()),
    })
}
