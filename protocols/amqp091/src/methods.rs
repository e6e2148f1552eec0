//! Reading a method's fields as the engine's names, changes and outcomes.

use bytes::Bytes;
use lebre_codec::method::{
    ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDeleteOk, ExchangeUnbindOk,
    QueueDeclare,
};
use lebre_codec::{Method, ReplyCode, SyntaxError, Table};
use lebre_engine::catalog::{
    BindingRequest, BindingTarget, Change, ExchangeDeclaration, Name, QueueDeclaration, QueueKind,
};
use lebre_engine::client::{Call, random_name};
use lebre_engine::rpc::Outcome;

use crate::exception::Exception;

pub fn parse(payload: &[u8]) -> Result<Method<'_>, Exception> {
    Method::parse(payload).map_err(|error| match error {
        SyntaxError::UnknownMethod(..) => Exception::new(ReplyCode::CommandInvalid, error),
        _ => Exception::undecodable(error),
    })
}

/// Names must be text, unlike the routing keys of messages.
pub fn name(bytes: &[u8]) -> Result<&str, Exception> {
    str::from_utf8(bytes).map_err(|_| {
        Exception::new(ReplyCode::FrameError, "Malformed UTF-8 in shortstr").without_method()
    })
}

/// A name as it is declared, bound or deleted: RabbitMQ drops line breaks there.
pub fn clean_name(bytes: &[u8]) -> Result<Name, Exception> {
    Ok(name(bytes)?.replace(['\r', '\n'], "").into())
}

/// The tag, `multiple` and outcome of a method that settles.
pub fn settlement(method: &Method<'_>) -> Option<(u64, bool, Outcome)> {
    let outcome =
        |requeue, failed| if requeue { Outcome::Return { failed } } else { Outcome::Discard };
    match method {
        Method::BasicAck(ack) => Some((ack.delivery_tag, ack.multiple, Outcome::Ack)),
        Method::BasicNack(nack) => {
            Some((nack.delivery_tag, nack.multiple, outcome(nack.requeue, false)))
        }
        Method::BasicReject(reject) => {
            Some((reject.delivery_tag, false, outcome(reject.requeue, true)))
        }
        _ => None,
    }
}

/// The call that a method of the exchange class makes, its reply, and its `no_wait`.
pub fn exchange_call(
    method: &Method<'_>,
) -> Result<(Call<'static>, Method<'static>, bool), Exception> {
    let between = |source, destination, routing_key, arguments| {
        binding(source, BindingTarget::Exchange(clean_name(destination)?), routing_key, arguments)
    };
    Ok(match *method {
        Method::ExchangeDeclare(declare) => {
            let reply = Method::ExchangeDeclareOk(ExchangeDeclareOk {});
            (declare_exchange(&declare)?, reply, declare.no_wait)
        }
        Method::ExchangeDelete(delete) => {
            let name = clean_name(delete.exchange)?;
            let change = Change::DeleteExchange { name, if_unused: delete.if_unused };
            (Call::Change(change), Method::ExchangeDeleteOk(ExchangeDeleteOk {}), delete.no_wait)
        }
        Method::ExchangeBind(bind) => {
            let request = between(bind.source, bind.destination, bind.routing_key, bind.arguments)?;
            let reply = Method::ExchangeBindOk(ExchangeBindOk {});
            (Call::Change(Change::Bind(request)), reply, bind.no_wait)
        }
        Method::ExchangeUnbind(bind) => {
            let request = between(bind.source, bind.destination, bind.routing_key, bind.arguments)?;
            let reply = Method::ExchangeUnbindOk(ExchangeUnbindOk {});
            (Call::Change(Change::Unbind(request)), reply, bind.no_wait)
        }
        _ => return Err(Exception::new(ReplyCode::CommandInvalid, "unimplemented method")),
    })
}

fn declare_exchange(declare: &ExchangeDeclare<'_>) -> Result<Call<'static>, Exception> {
    let ExchangeDeclare { passive, durable, auto_delete, internal, .. } = *declare;
    let name = clean_name(declare.exchange)?;
    if passive {
        return Ok(Call::InspectExchange(name));
    }
    let kind = String::from_utf8_lossy(declare.kind).into();
    let arguments = Bytes::copy_from_slice(declare.arguments.as_bytes());
    let declaration = ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments };
    Ok(Call::Change(Change::DeclareExchange(declaration)))
}

pub fn declare_queue(
    declare: &QueueDeclare<'_>,
    fallback_kind: QueueKind,
) -> Result<Call<'static>, Exception> {
    let QueueDeclare { passive, durable, exclusive, auto_delete, .. } = *declare;
    let name = clean_name(declare.queue)?;
    if passive {
        return Ok(Call::InspectQueue(name));
    }
    let server_named = name.is_empty();
    Ok(Call::DeclareQueue(QueueDeclaration {
        name: if server_named { random_name("amq.gen-") } else { name },
        server_named,
        durable,
        exclusive,
        auto_delete,
        arguments: Bytes::copy_from_slice(declare.arguments.as_bytes()),
        fallback_kind,
    }))
}

pub fn binding(
    source: &[u8],
    target: BindingTarget,
    routing_key: &[u8],
    arguments: Table<'_>,
) -> Result<BindingRequest, Exception> {
    Ok(BindingRequest {
        source: clean_name(source)?,
        target,
        routing_key: Bytes::copy_from_slice(name(routing_key)?.as_bytes()),
        arguments: Bytes::copy_from_slice(arguments.as_bytes()),
    })
}
