//! Working on a vhost's messages without a connection, under a user's permissions.

mod browsing;
mod moving;
mod pages;
mod publishing;
mod streams;

use std::sync::Arc;

use lebre_engine::catalog::{Catalog, Principal, Right, Vhost};
use lebre_engine::client::{Call, Reply};
use lebre_engine::data::records::{Name, QueueKind, VhostId};
use lebre_engine::data::{Chunk, Message, Millis, QueueKey};
use lebre_engine::ids::ChannelId;
pub use lebre_engine::rpc::delayed::MessageId;
use lebre_engine::rpc::{Outcome, QueueRequest};
use lebre_engine::{Error, ErrorKind, Resource};

pub use self::browsing::Browse;
pub use self::moving::{Destination, Moved, Selection};
pub use self::pages::MessageState;
pub use self::publishing::Publication;
pub use self::streams::StreamReader;
use crate::admin::client::OperatorClient;
use crate::node::Node;

/// One answer holds no more than this, apart from its last message.
const MAX_ANSWER_BYTES: usize = 64 * 1024 * 1024;
const MAX_ANSWER_MESSAGES: usize = 50_000;

#[derive(Clone)]
pub struct Operator {
    node: Arc<Node>,
    vhost: VhostId,
    vhost_name: Name,
    principal: Principal,
}

/// What holds the messages that an operator works on.
#[derive(Clone, Debug)]
pub enum Source {
    Queue(Name),
    /// The exchange must be a delayed one.
    Exchange(Name),
}

/// A source that the operator may use, and the queue that has its messages.
struct OpenSource {
    source: Source,
    key: QueueKey,
    kind: QueueKind,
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
pub struct BrowsedMessage {
    /// The message's place in its queue, which it keeps until it is delayed, falls due or dies. In
    /// a stream this is its offset.
    pub id: MessageId,
    pub state: MessageState,
    /// When a delayed message is due.
    pub due_at: Option<Millis>,
    /// Unknown after a get.
    pub enqueued_at: Option<Millis>,
    pub redelivered: bool,
    /// After a get, how many are ready behind it.
    pub remaining: u64,
    chunk: Chunk,
}

impl BrowsedMessage {
    pub fn message(&self) -> Message<'_> {
        self.chunk.messages().next().unwrap_or_default()
    }
}

/// What an operator does to a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Look,
    /// Takes messages. The verb is for the text of an error.
    Take(&'static str),
    Delete,
}

impl Operator {
    pub fn new(node: &Arc<Node>, vhost: &str, principal: Principal) -> Result<Self, Error> {
        let id = node.catalog().existing_vhost(vhost)?.record.id;
        Ok(Self { node: node.clone(), vhost: id, vhost_name: vhost.into(), principal })
    }

    /// A client that has the vhost open for this operator, and its one channel.
    fn open_channel(&self) -> Result<(OperatorClient, ChannelId), Error> {
        let catalog = self.node.catalog();
        let vhost = self.vhost_in(&catalog)?;
        let client = OperatorClient::open(&self.node);
        let channel =
            client.with(|client| client.open_for_operator(vhost, self.principal.clone()))?;
        Ok((client, channel))
    }

    /// The same, with the channel in confirm mode.
    async fn open_confirming_channel(&self) -> Result<(OperatorClient, ChannelId), Error> {
        let (mut client, channel) = self.open_channel()?;
        client.call(channel, Call::SelectConfirms).await?;
        Ok((client, channel))
    }

    fn vhost_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a Vhost, Error> {
        catalog.vhost(self.vhost).ok_or_else(|| Error::no_vhost(&self.vhost_name))
    }

    fn resource<'a>(&'a self, source: &'a Source) -> Resource<'a> {
        match source {
            Source::Queue(name) => Resource::queue(name, &self.vhost_name),
            Source::Exchange(name) => Resource::exchange(name, &self.vhost_name),
        }
    }

    fn gone(&self, source: &Source) -> Error {
        Error::not_found(self.resource(source))
    }

    fn find(&self, action: Action, source: Source) -> Result<OpenSource, Error> {
        let catalog = self.node.catalog();
        let vhost = self.vhost_in(&catalog)?;
        let resource = self.resource(&source);
        let access = vhost.access(&self.principal);
        let right = if action == Action::Delete { Right::Configure } else { Right::Read };
        access.check(right, resource)?;
        let (key, kind) = match &source {
            Source::Queue(name) => {
                // An exclusive queue's messages are its owner's alone.
                let record = &vhost.usable_queue(name, None)?.record;
                (record.key, record.kind)
            }
            Source::Exchange(name) => {
                // Every subscriber may read an exchange, perhaps only some of its topics. Whoever
                // may configure it could delete it, and the topic permissions with it.
                if action != Action::Look || access.limits_keys(name) {
                    access.check(Right::Configure, resource)?;
                }
                let key = vhost.existing_exchange(name)?.record.delay_queue.ok_or_else(|| {
                    Error::precondition(format_args!(
                        "{resource} holds no messages: it is not a delayed exchange"
                    ))
                })?;
                (key, QueueKind::Delay)
            }
        };
        if let (Action::Take(verb), QueueKind::Stream) = (action, kind) {
            return Err(Error::precondition(format_args!(
                "cannot {verb} {resource}: it is a stream"
            )));
        }
        Ok(OpenSource { source, key, kind })
    }

    /// Drops the ready and the delayed messages.
    pub async fn purge(&self, source: Source) -> Result<(), Error> {
        self.remove(Action::Take("purge"), source, QueueRequest::Purge).await.map(drop)
    }

    /// Drops the dead letters that the queue keeps for targets that have not taken them.
    pub async fn purge_dead_letters(&self, queue: &str) -> Result<(), Error> {
        let source = Source::Queue(queue.into());
        self.remove(Action::Take("purge"), source, QueueRequest::PurgeDeadLetters).await.map(drop)
    }

    /// Returns how many messages were ready in the queue.
    pub async fn delete_queue(
        &self,
        queue: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<u64, Error> {
        let delete = QueueRequest::Delete { if_unused, if_empty };
        self.remove(Action::Delete, Source::Queue(queue.into()), delete).await
    }

    /// Sends a purge or a delete, and returns the count in its answer.
    async fn remove(
        &self,
        action: Action,
        source: Source,
        request: QueueRequest,
    ) -> Result<u64, Error> {
        let OpenSource { source, key, .. } = self.find(action, source)?;
        let answer = OperatorClient::open(&self.node).ask(key, request).await?;
        answer.count_removed(self.resource(&source))?.ok_or_else(|| self.gone(&source))
    }

    /// Gives fewer than `count` messages if they would not fit one answer.
    pub async fn get(
        &self,
        queue: &str,
        count: u32,
        mode: GetMode,
    ) -> Result<Vec<BrowsedMessage>, Error> {
        let outcome = match mode {
            GetMode::Peek => return self.peek(queue, count as usize).await,
            GetMode::Ack => Outcome::Ack,
            GetMode::Reject => Outcome::Discard,
        };
        let OpenSource { key, .. } =
            self.find(Action::Take("take messages from"), Source::Queue(queue.into()))?;
        let (mut client, channel) = self.open_channel()?;
        let mut got = Vec::new();
        let mut bytes = 0;
        while got.len() < MAX_ANSWER_MESSAGES.min(count as usize) && bytes < MAX_ANSWER_BYTES {
            let (run, remaining) =
                match client.call(channel, Call::Get { queue, no_ack: false }).await {
                    Ok(Reply::Got { run, remaining, .. }) => (run, remaining),
                    // The answer ends where the queue does, or the limit on unacked messages.
                    Ok(_) | Err(Error { kind: ErrorKind::PreconditionFailed, .. }) => break,
                    Err(error) => return Err(error),
                };
            bytes += run.messages.size();
            got.extend(run.messages.messages().map(|message| BrowsedMessage {
                id: run.first.into(),
                state: MessageState::Unacked,
                due_at: None,
                enqueued_at: None,
                redelivered: run.redelivered,
                remaining,
                // A copy, since the run may be part of a much larger chunk.
                chunk: Chunk::of(&message),
            }));
        }
        client.with(|client| {
            let settled = client.settle(channel.number, 0, true, outcome);
            settled.map(|()| client.await_writes(key.shard, false))
        })??;
        client.reply().await.map(|_| got)
    }
}
