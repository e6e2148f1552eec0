//! The operations of a channel that have a result, and the steps by which they get it.

use lebre_codec::Table;

use super::consumers::{Consumer, NewConsumer};
use crate::catalog::{Change, QueueDeclaration};
use crate::data::records::Name;
use crate::data::{Millis, QueueKey};
use crate::rpc::{Answer, QueueRequest, Run};

/// Unless it says otherwise, a call is answered with [`Reply::Done`].
#[derive(Debug)]
pub enum Call<'a> {
    /// Declares or deletes an exchange or a binding.
    Change(Change),
    /// Fails unless the exchange exists.
    InspectExchange(Name),
    /// Answered with [`Reply::Queue`].
    DeclareQueue(QueueDeclaration),
    /// Answered with [`Reply::Queue`].
    InspectQueue(Name),
    /// Answered with [`Reply::Removed`].
    PurgeQueue(&'a str),
    /// Answered with [`Reply::Removed`], also if there is no such queue.
    DeleteQueue {
        queue: Name,
        if_unused: bool,
        if_empty: bool,
    },
    /// Answered with [`Reply::Consuming`].
    Consume(ConsumeRequest<'a>),
    /// Ends the consumer with this serial. Deliveries may still come before the reply.
    Cancel(u64),
    /// Answered with [`Reply::Got`] or [`Reply::Empty`].
    Get {
        queue: &'a str,
        no_ack: bool,
    },
    /// Limits the unacked messages of each later consumer, or of all the channel's together.
    SetPrefetch {
        count: u16,
        is_global: bool,
    },
    /// Requeues every unacked message.
    Recover,
    SelectConfirms,
    SelectTransactions,
    Commit,
    Rollback,
    /// Releases the channel, and is answered once its publishes and acks have been handled.
    Close,
}

#[derive(Debug)]
pub struct ConsumeRequest<'a> {
    pub queue: &'a str,
    /// The consumer's name in the API.
    pub tag: Name,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: Table<'a>,
}

#[derive(Debug)]
pub enum Reply {
    Done,
    Queue {
        name: Name,
        messages: u64,
        consumers: usize,
    },
    /// How many messages a purge or a delete took.
    Removed(u64),
    /// The serial of the new consumer.
    Consuming(u64),
    /// The run has one message, behind which `remaining` are ready.
    Got {
        tag: u64,
        run: Run,
        remaining: u64,
    },
    Empty,
    /// A shard's answer to [`Client::ask`](super::Client::ask).
    Answer(Answer),
}

/// How far a call has got.
#[derive(Debug)]
pub enum Step {
    Done(Reply),
    /// The call is done, and its channel has ended.
    Closed,
    Wait(Wait, Then),
}

#[derive(Debug)]
pub enum Wait {
    Commit(Change),
    Ask(QueueKey, QueueRequest),
    /// For all the requests that the client has sent, and for the writes that they caused.
    Barrier {
        sync: bool,
    },
}

/// What a call does once its wait is over.
#[derive(Debug)]
pub enum Then {
    Reply,
    /// `declaration` is absent if the queue is only inspected.
    Declare {
        queue: Name,
        declaration: Option<QueueDeclaration>,
    },
    Purge(Name),
    Delete(Name),
    Consume {
        queue: Name,
        is_stream: bool,
        consumer: Consumer,
    },
    ConsumeReplies {
        queue: Name,
        consumer: NewConsumer,
    },
    Cancel(u64),
    Get {
        queue: Name,
        key: QueueKey,
        no_ack: bool,
        timeout_ms: Option<Millis>,
    },
    SetPrefetch,
    SettleTransaction,
    Close,
}
