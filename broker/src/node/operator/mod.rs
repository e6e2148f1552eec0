//! Working on a vhost's messages without a connection, under a user's permissions.

mod browsing;
mod moving;
mod publishing;

use std::sync::Arc;

use lebre_store::catalog::{Name, QueueKind, VhostId};
use lebre_store::{Chunk, Message, Millis, QueueKey, Seq};

pub use self::browsing::{Browse, Browsed};
pub use self::moving::{Destination, Moved, Selection};
use super::Node;
use super::line::{CHANNEL, Line};
use crate::catalog::{Catalog, Right, Vhost};
use crate::fault::{Fault, Resource};
use crate::handoff::{Answer, QueueRequest, Settlement, Verdict};

/// One answer holds no more than this, apart from its last message.
const MAX_ANSWER_BYTES: usize = 64 * 1024 * 1024;
const MAX_ANSWER_MESSAGES: usize = 50_000;

#[derive(Clone)]
pub struct Operator {
    node: Arc<Node>,
    vhost: VhostId,
    vhost_name: Name,
    /// Absent for the broker's owner.
    user: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GetMode {
    /// Changes nothing.
    Peek,
    Ack,
    Reject,
}

/// One message, as it was when it was looked at.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// Its place in its queue, which it keeps while it is there. In a stream, its offset.
    pub id: Seq,
    /// Unknown after a get.
    pub enqueued_at: Option<Millis>,
    pub redelivered: bool,
    /// It has been delivered, and not yet acked.
    pub is_held: bool,
    /// After a get, how many are ready behind it.
    pub remaining: u64,
    chunk: Chunk,
}

impl Sighting {
    pub fn message(&self) -> Message<'_> {
        self.chunk.messages().next().unwrap_or_default()
    }
}

/// What an operator does to a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Deed {
    Look,
    /// Takes messages, by this name.
    Take(&'static str),
    Delete,
}

impl Node {
    pub fn operator(self: &Arc<Self>, vhost: &str, user: Option<Name>) -> Result<Operator, Fault> {
        let id = self.catalog().existing_vhost(vhost)?.record.id;
        Ok(Operator { node: self.clone(), vhost: id, vhost_name: vhost.into(), user })
    }
}

impl Operator {
    fn vhost_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a Vhost, Fault> {
        catalog.vhost(self.vhost).ok_or_else(|| Fault::no_vhost(&self.vhost_name))
    }

    fn resource<'a>(&'a self, queue: &'a str) -> Resource<'a> {
        Resource::queue(queue, &self.vhost_name)
    }

    fn gone(&self, queue: &str) -> Fault {
        Fault::not_found(self.resource(queue))
    }

    fn queue_for(&self, deed: Deed, name: &str) -> Result<QueueKey, Fault> {
        let catalog = self.node.catalog();
        let (vhost, resource) = (self.vhost_in(&catalog)?, self.resource(name));
        let right = if deed == Deed::Delete { Right::Configure } else { Right::Read };
        vhost.access(self.user.as_deref()).check(right, resource)?;
        // An exclusive queue's messages are its owner's alone.
        let record = &vhost.usable_queue(name, None)?.record;
        match deed {
            Deed::Take(verb) if record.kind == QueueKind::Stream => {
                Err(Fault::precondition(format_args!("cannot {verb} {resource}: it is a stream")))
            }
            _ => Ok(record.key),
        }
    }

    /// Returns how many messages that dropped.
    pub async fn purge(&self, queue: &str) -> Result<u64, Fault> {
        let key = self.queue_for(Deed::Take("purge"), queue)?;
        self.count(queue, &Line::open(&self.node).ask(key, QueueRequest::Purge).await?)
    }

    /// Returns how many messages were ready in it.
    pub async fn delete_queue(
        &self,
        queue: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<u64, Fault> {
        let (key, delete) =
            (self.queue_for(Deed::Delete, queue)?, QueueRequest::Delete { if_unused, if_empty });
        self.count(queue, &Line::open(&self.node).ask(key, delete).await?)
    }

    fn count(&self, queue: &str, answer: &Answer) -> Result<u64, Fault> {
        answer.count_removed(self.resource(queue))?.ok_or_else(|| self.gone(queue))
    }

    /// Gives fewer than `count` if they would not fit one answer.
    pub async fn get(
        &self,
        queue: &str,
        count: u32,
        mode: GetMode,
    ) -> Result<Vec<Sighting>, Fault> {
        let verdict = match mode {
            GetMode::Peek => return self.peek(queue, count as usize).await,
            GetMode::Ack => Verdict::Ack,
            GetMode::Reject => Verdict::Discard,
        };
        let key = self.queue_for(Deed::Take("take messages from"), queue)?;
        let (mut line, mut got, mut bytes) = (Line::open(&self.node), Vec::new(), 0);
        while got.len() < MAX_ANSWER_MESSAGES.min(count as usize) && bytes < MAX_ANSWER_BYTES {
            match line.ask(key, QueueRequest::Get { channel: CHANNEL, no_ack: false }).await? {
                Answer::Got { run, remaining } => {
                    bytes += run.messages.size();
                    let (id, redelivered) = (run.first, run.redelivered);
                    let chunk = run
                        .messages
                        .messages()
                        .next()
                        .map_or(run.messages.clone(), |it| Chunk::of(&it));
                    got.push(Sighting {
                        id,
                        enqueued_at: None,
                        redelivered,
                        is_held: false,
                        remaining,
                        chunk,
                    });
                }
                Answer::Gone => return Err(self.gone(queue)),
                _ => break,
            }
        }
        line.tell(key, got.iter().map(|it| settle(it.id, verdict)).collect(), false).await?;
        Ok(got)
    }
}

fn settle(id: Seq, verdict: Verdict) -> QueueRequest {
    QueueRequest::Settle(Settlement {
        channel: CHANNEL,
        consumer: None,
        messages: id..id + 1,
        verdict,
    })
}
