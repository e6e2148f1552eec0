//! The methods of the exchange class.

use bytes::Bytes;
use lebre_codec::method::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete,
    ExchangeDeleteOk, ExchangeUnbind, ExchangeUnbindOk,
};
use lebre_codec::{Method, Table};

use super::{Channel, Step, View, clean_name, name};
use crate::catalog::{BindingRequest, BindingTarget, Change, ExchangeDeclaration};
use crate::connection::Shared;
use crate::error::Error;

impl Channel {
    pub(super) fn declare_exchange(
        &self,
        declare: &ExchangeDeclare<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let ExchangeDeclare { durable, auto_delete, internal, no_wait, .. } = *declare;
        let name = clean_name(declare.exchange)?;
        let reply = Method::ExchangeDeclareOk(ExchangeDeclareOk {});
        if declare.passive {
            if name.is_empty() {
                return Err(Error::default_exchange());
            }
            view.access(shared).check_any(view.vhost.exchange_resource(&name))?;
            view.vhost.existing_exchange(&name)?;
            return Ok(self.reply(reply, no_wait, shared));
        }
        let kind = String::from_utf8_lossy(declare.kind).into();
        let arguments = Bytes::copy_from_slice(declare.arguments.as_bytes());
        let declaration =
            ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments };
        Ok(Step::commit(Change::DeclareExchange(declaration), reply, no_wait))
    }
}

pub fn delete(delete: &ExchangeDelete<'_>) -> Result<Step, Error> {
    let change =
        Change::DeleteExchange { name: clean_name(delete.exchange)?, if_unused: delete.if_unused };
    Ok(Step::commit(change, Method::ExchangeDeleteOk(ExchangeDeleteOk {}), delete.no_wait))
}

pub fn bind(bind: &ExchangeBind<'_>) -> Result<Step, Error> {
    let target = BindingTarget::Exchange(clean_name(bind.destination)?);
    let request = binding(bind.source, target, bind.routing_key, bind.arguments)?;
    let reply = Method::ExchangeBindOk(ExchangeBindOk {});
    Ok(Step::commit(Change::Bind(request), reply, bind.no_wait))
}

pub fn unbind(unbind: &ExchangeUnbind<'_>) -> Result<Step, Error> {
    let target = BindingTarget::Exchange(clean_name(unbind.destination)?);
    let request = binding(unbind.source, target, unbind.routing_key, unbind.arguments)?;
    let reply = Method::ExchangeUnbindOk(ExchangeUnbindOk {});
    Ok(Step::commit(Change::Unbind(request), reply, unbind.no_wait))
}

pub fn binding(
    source: &[u8],
    target: BindingTarget,
    routing_key: &[u8],
    arguments: Table<'_>,
) -> Result<BindingRequest, Error> {
    Ok(BindingRequest {
        source: clean_name(source)?,
        target,
        routing_key: Bytes::copy_from_slice(name(routing_key)?.as_bytes()),
        arguments: Bytes::copy_from_slice(arguments.as_bytes()),
    })
}
