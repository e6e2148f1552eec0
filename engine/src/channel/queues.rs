//! The methods of the queue class.

use bytes::Bytes;
use lebre_codec::method::{
    QueueBind, QueueBindOk, QueueDeclare, QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge,
    QueuePurgeOk, QueueUnbind, QueueUnbindOk,
};
use lebre_codec::{Method, ReplyCode, Table};

use super::{
    Channel, Step, Then, View, Wait, clean_name, exchanges, name, random_name, reply_to, wire_count,
};
use crate::catalog::{BindingRequest, BindingTarget, Change, QueueDeclaration, QueueEntry, Right};
use crate::connection::Shared;
use crate::data::records::{Name, QueueKind, QueueRecord};
use crate::error::Error;
use crate::rpc::{Answer, QueueRequest};

impl Channel {
    /// An empty name stands for the queue that the channel declared last.
    fn or_last_queue<'a>(&'a self, name: &'a str) -> Result<&'a str, Error> {
        if !name.is_empty() {
            return Ok(name);
        }
        let none = || Error::new(ReplyCode::NotFound, "no previously declared queue");
        self.last_queue.as_deref().ok_or_else(none)
    }

    pub(super) fn readable_queue<'a>(
        &self,
        queue: &[u8],
        shared: &Shared,
        view: View<'a>,
    ) -> Result<&'a QueueEntry, Error> {
        let name = self.or_last_queue(name(queue)?)?;
        view.access(shared).check(Right::Read, view.vhost.queue_resource(name))?;
        if reply_to::is_pseudo_queue(name) {
            return Err(Error::not_found(view.vhost.queue_resource(name)));
        }
        view.vhost.usable_queue(name, Some(shared.session))
    }

    pub(super) fn declare_queue(
        &self,
        declare: &QueueDeclare<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let QueueDeclare { passive, durable, exclusive, auto_delete, no_wait, .. } = *declare;
        let name = clean_name(declare.queue)?;
        if reply_to::is_pseudo_queue(&name) {
            return self.declare_pseudo_queue(&name, no_wait, shared, view);
        }
        if passive {
            view.access(shared).check_any(view.vhost.queue_resource(&name))?;
            let key = view.vhost.usable_queue(&name, Some(shared.session))?.record.key;
            let then = Then::Declare { queue: name, declaration: None, no_wait };
            return Ok(Step::wait(Wait::Ask(key, QueueRequest::Inspect), then));
        }
        let server_named = name.is_empty();
        let declaration = QueueDeclaration {
            name: if server_named { random_name("amq.gen-").into() } else { name },
            server_named,
            durable,
            exclusive,
            auto_delete,
            arguments: Bytes::copy_from_slice(declare.arguments.as_bytes()),
            fallback_kind: shared.context.options.default_queue_kind,
        };
        Ok(commit_declaration(declaration, no_wait))
    }

    pub(super) fn declared(
        &mut self,
        queue: Name,
        declaration: Option<QueueDeclaration>,
        no_wait: bool,
        answer: &Answer,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let &Answer::Counts { messages, consumers } = answer else {
            // The queue that the declaration found was being deleted. Now it can make a new one.
            let retry = declaration.map(|declaration| commit_declaration(declaration, no_wait));
            return retry.ok_or_else(|| Error::not_found(view.vhost.queue_resource(&queue)));
        };
        let reply = QueueDeclareOk {
            queue: queue.as_bytes(),
            message_count: wire_count(messages),
            consumer_count: wire_count(consumers as u64),
        };
        self.reply(Method::QueueDeclareOk(reply), no_wait, shared);
        self.last_queue = Some(queue);
        Ok(Step::Done)
    }

    pub(super) fn bind_queue(&self, bind: &QueueBind<'_>) -> Result<Step, Error> {
        let QueueBind { queue, exchange, routing_key, arguments, no_wait } = *bind;
        let request = self.binding(queue, exchange, routing_key, arguments)?;
        Ok(Step::commit(Change::Bind(request), Method::QueueBindOk(QueueBindOk {}), no_wait))
    }

    pub(super) fn unbind_queue(&self, unbind: &QueueUnbind<'_>) -> Result<Step, Error> {
        let QueueUnbind { queue, exchange, routing_key, arguments } = *unbind;
        let request = self.binding(queue, exchange, routing_key, arguments)?;
        Ok(Step::commit(Change::Unbind(request), Method::QueueUnbindOk(QueueUnbindOk {}), false))
    }

    fn binding(
        &self,
        queue: &[u8],
        exchange: &[u8],
        routing_key: &[u8],
        arguments: Table<'_>,
    ) -> Result<BindingRequest, Error> {
        let name: Name = self.or_last_queue(&clean_name(queue)?)?.into();
        let both_empty = queue.is_empty() && routing_key.is_empty();
        let routing_key = if both_empty { name.as_bytes() } else { routing_key };
        let target = BindingTarget::Queue(name.clone());
        exchanges::binding(exchange, target, routing_key, arguments)
    }

    pub(super) fn purge_queue(
        &self,
        purge: &QueuePurge<'_>,
        shared: &Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let record = &self.readable_queue(purge.queue, shared, view)?.record;
        check_not_stream(record, "queue.purge", view)?;
        let then = Then::Purge { queue: record.name.clone(), no_wait: purge.no_wait };
        Ok(Step::wait(Wait::Ask(record.key, QueueRequest::Purge), then))
    }

    pub(super) fn purged(
        &self,
        queue: &str,
        no_wait: bool,
        answer: &Answer,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let &Answer::Counts { messages, .. } = answer else {
            return Err(Error::not_found(view.vhost.queue_resource(queue)));
        };
        let reply = QueuePurgeOk { message_count: wire_count(messages) };
        Ok(self.reply(Method::QueuePurgeOk(reply), no_wait, shared))
    }

    pub(super) fn delete_queue(
        &self,
        delete: &QueueDelete<'_>,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let QueueDelete { if_unused, if_empty, no_wait, .. } = *delete;
        let queue: Name = self.or_last_queue(&clean_name(delete.queue)?)?.into();
        view.access(shared).check(Right::Configure, view.vhost.queue_resource(&queue))?;
        if view.vhost.queue(&queue).is_none() || reply_to::is_pseudo_queue(&queue) {
            return self.deleted(&queue, no_wait, &Answer::Gone, shared, view);
        }
        let key = view.vhost.usable_queue(&queue, Some(shared.session))?.record.key;
        let request = QueueRequest::Delete { if_unused, if_empty };
        Ok(Step::wait(Wait::Ask(key, request), Then::Delete { queue, no_wait }))
    }

    pub(super) fn deleted(
        &self,
        queue: &str,
        no_wait: bool,
        answer: &Answer,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let message_count =
            answer.count_removed(view.vhost.queue_resource(queue))?.map_or(0, wire_count);
        Ok(self.reply(Method::QueueDeleteOk(QueueDeleteOk { message_count }), no_wait, shared))
    }
}

fn commit_declaration(declaration: QueueDeclaration, no_wait: bool) -> Step {
    let change = Change::DeclareQueue(declaration.clone());
    let queue = declaration.name.clone();
    Step::wait(
        Wait::Commit(change),
        Then::Declare { queue, declaration: Some(declaration), no_wait },
    )
}

pub fn check_not_stream(queue: &QueueRecord, method: &str, view: View<'_>) -> Result<(), Error> {
    if queue.kind == QueueKind::Stream {
        let stream = view.vhost.queue_resource(&queue.name);
        return Err(Error::not_implemented(format_args!(
            "{method} not supported by stream queues {stream}"
        )));
    }
    Ok(())
}
