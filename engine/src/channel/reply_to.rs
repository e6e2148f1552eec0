//! Direct reply-to. The consumer of the pseudo-queue gets a queue of its own, exclusive and
//! auto-delete, whose name is the address that requests carry. So replies need no path of their own.

use lebre_codec::Method;
use lebre_codec::method::{BasicConsume, QueueDeclareOk};

use super::consuming::Subscription;
use super::{Channel, Step, Then, View, Wait, random_name};
use crate::bindings::REPLY_TO;
use crate::catalog::{Change, QueueDeclaration, Right, Vhost};
use crate::connection::Shared;
use crate::error::Error;

/// Whether the name is the pseudo-queue or lies below it.
pub fn is_pseudo_queue(name: &str) -> bool {
    name.strip_prefix(REPLY_TO).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// A client hears only the replies to its own requests, so it needs no more than to be let in.
pub fn check_may_hear_replies(vhost: &Vhost, shared: &Shared) -> Result<(), Error> {
    let access = vhost.access(&shared.principal);
    if access.may_enter() {
        Ok(())
    } else {
        access.check(Right::Read, vhost.queue_resource(REPLY_TO))
    }
}

impl Channel {
    pub(super) fn consume_replies(
        &self,
        consume: &BasicConsume<'_>,
        subscription: Subscription,
        shared: &Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        if self.reply_address.is_some() {
            return Err(Error::precondition("reply consumer already set"));
        }
        if !consume.no_ack {
            return Err(Error::precondition("reply consumer cannot acknowledge"));
        }
        check_may_hear_replies(view.vhost, shared)?;
        let declaration = QueueDeclaration {
            name: random_name(&format!("{REPLY_TO}.lebre.")).into(),
            server_named: true,
            exclusive: true,
            auto_delete: true,
            ..QueueDeclaration::default()
        };
        let then = Then::ConsumeReplies { queue: declaration.name.clone(), subscription };
        Ok(Step::wait(Wait::Commit(Change::DeclareQueue(declaration)), then))
    }

    /// A server declares an address to learn whether the requester is still there.
    pub(super) fn declare_pseudo_queue(
        &self,
        name: &str,
        no_wait: bool,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        if name != REPLY_TO && view.vhost.queue(name).is_none() {
            return Err(Error::not_found(view.vhost.queue_resource(name)));
        }
        let reply = QueueDeclareOk { queue: name.as_bytes(), message_count: 0, consumer_count: 1 };
        Ok(self.reply(Method::QueueDeclareOk(reply), no_wait, shared))
    }
}
