//! The calls that declare, inspect, purge and delete queues.
//!
//! Direct reply-to has a pseudo-queue. Its consumer gets a real queue, exclusive and auto-delete, whose
//! name is the address that requests carry. So replies need no path of their own.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::call::{Reply, Step, Then, Wait};
use super::open_vhost::View;
use crate::bindings::REPLY_TO;
use crate::catalog::{Change, QueueDeclaration, QueueEntry, Right};
use crate::data::records::{Name, QueueKind, QueueRecord};
use crate::error::{Error, Resource};
use crate::ids::SessionId;
use crate::rpc::{Answer, QueueRequest};

/// A name that nobody can guess or has used.
pub fn random_name(prefix: &str) -> Name {
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>())).into()
}

/// Whether the name is that of direct reply-to's pseudo-queue, or of an address below it.
pub fn is_reply_queue(name: &str) -> bool {
    name.strip_prefix(REPLY_TO).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The queue, if the session may take messages from it.
pub fn readable<'a>(
    name: &str,
    session: SessionId,
    view: &View<'a>,
) -> Result<&'a QueueEntry, Error> {
    let resource = view.vhost.queue_resource(name);
    view.access().check(Right::Read, resource)?;
    if is_reply_queue(name) {
        return Err(Error::not_found(resource));
    }
    view.vhost.usable_queue(name, Some(session))
}

pub fn check_not_stream(queue: &QueueRecord, method: &str, view: &View<'_>) -> Result<(), Error> {
    if queue.kind == QueueKind::Stream {
        let stream = view.vhost.queue_resource(&queue.name);
        return Err(Error::not_implemented(format_args!(
            "{method} not supported by stream queues {stream}"
        )));
    }
    Ok(())
}

pub fn declare(declaration: QueueDeclaration, view: &View<'_>) -> Result<Step, Error> {
    if is_reply_queue(&declaration.name) {
        return inspect_reply_queue(declaration.name, view);
    }
    Ok(commit_declaration(declaration))
}

fn commit_declaration(declaration: QueueDeclaration) -> Step {
    let change = Change::DeclareQueue(declaration.clone());
    let queue = declaration.name.clone();
    Step::Wait(Wait::Commit(change), Then::Declare { queue, declaration: Some(declaration) })
}

pub fn inspect(queue: Name, session: SessionId, view: &View<'_>) -> Result<Step, Error> {
    if is_reply_queue(&queue) {
        return inspect_reply_queue(queue, view);
    }
    view.access().check_any(view.vhost.queue_resource(&queue))?;
    let key = view.vhost.usable_queue(&queue, Some(session))?.record.key;
    Ok(Step::Wait(
        Wait::Ask(key, QueueRequest::Inspect),
        Then::Declare { queue, declaration: None },
    ))
}

/// A server declares a reply address to learn whether the requester is still there.
fn inspect_reply_queue(name: Name, view: &View<'_>) -> Result<Step, Error> {
    if &*name != REPLY_TO && view.vhost.queue(&name).is_none() {
        return Err(Error::not_found(view.vhost.queue_resource(&name)));
    }
    Ok(Step::Done(Reply::Queue { name, messages: 0, consumers: 1 }))
}

pub fn declared(
    name: Name,
    declaration: Option<QueueDeclaration>,
    answer: &Answer,
    vhost: &str,
) -> Result<Step, Error> {
    if let Answer::Counts { messages, consumers } = *answer {
        return Ok(Step::Done(Reply::Queue { name, messages, consumers }));
    }
    // The queue that the declaration found was being deleted, so a second one makes a new queue.
    let retry = declaration.map(commit_declaration);
    retry.ok_or_else(|| Error::not_found(Resource::queue(&name, vhost)))
}

pub fn purge(queue: &str, session: SessionId, view: &View<'_>) -> Result<Step, Error> {
    let record = &readable(queue, session, view)?.record;
    check_not_stream(record, "queue.purge", view)?;
    Ok(Step::Wait(Wait::Ask(record.key, QueueRequest::Purge), Then::Purge(record.name.clone())))
}

pub fn purged(queue: Resource<'_>, answer: &Answer) -> Result<Step, Error> {
    let count = answer.count_removed(queue)?.ok_or_else(|| Error::not_found(queue))?;
    Ok(Step::Done(Reply::Removed(count)))
}

/// `request` is the delete, with its conditions.
pub fn delete(
    queue: Name,
    request: QueueRequest,
    session: SessionId,
    view: &View<'_>,
) -> Result<Step, Error> {
    view.access().check(Right::Configure, view.vhost.queue_resource(&queue))?;
    if view.vhost.queue(&queue).is_none() || is_reply_queue(&queue) {
        return Ok(Step::Done(Reply::Removed(0)));
    }
    let key = view.vhost.usable_queue(&queue, Some(session))?.record.key;
    Ok(Step::Wait(Wait::Ask(key, request), Then::Delete(queue)))
}

pub fn deleted(queue: Resource<'_>, answer: &Answer) -> Result<Step, Error> {
    Ok(Step::Done(Reply::Removed(answer.count_removed(queue)?.unwrap_or(0))))
}
