//! A method that cannot be answered at once: what it waits for, and what it does then.

use lebre_codec::Method;
use lebre_codec::method::ChannelCloseOk;

use super::consuming::{Consumer, Subscription};
use super::{Channel, View};
use crate::catalog::{Change, CommandOutcome, QueueDeclaration};
use crate::connection::Shared;
use crate::data::QueueKey;
use crate::data::records::Name;
use crate::error::Error;
use crate::rpc::{Answer, QueueRequest};

#[derive(Debug)]
pub enum Step {
    Done,
    /// The channel's number is free again.
    Closed,
    Wait(Box<(Wait, Then)>),
}

#[derive(Debug)]
pub enum Wait {
    Commit(Change),
    Ask(QueueKey, QueueRequest),
    /// For all that the connection has handed off, and for the writes that it caused.
    Barrier {
        sync: bool,
    },
}

#[derive(Debug)]
pub enum Wakeup {
    Committed(CommandOutcome),
    Answered(Answer),
    Flushed,
}

#[derive(Debug)]
pub enum Then {
    Reply {
        method: Method<'static>,
        no_wait: bool,
    },
    /// `declaration` is absent if the declare is passive.
    Declare {
        queue: Name,
        declaration: Option<QueueDeclaration>,
        no_wait: bool,
    },
    Purge {
        queue: Name,
        no_wait: bool,
    },
    Delete {
        queue: Name,
        no_wait: bool,
    },
    Consume {
        queue: Name,
        consumer: Consumer,
        no_wait: bool,
    },
    ConsumeReplies {
        queue: Name,
        subscription: Subscription,
    },
    Cancel {
        tag: Box<[u8]>,
        no_wait: bool,
    },
    Get {
        queue: Name,
        key: QueueKey,
        no_ack: bool,
    },
    Qos,
    SettleTransaction,
    Close,
}

impl Step {
    pub fn wait(wait: Wait, then: Then) -> Self {
        Self::Wait(Box::new((wait, then)))
    }

    pub fn commit(change: Change, method: Method<'static>, no_wait: bool) -> Self {
        Self::wait(Wait::Commit(change), Then::Reply { method, no_wait })
    }
}

impl Channel {
    pub fn resume(
        &mut self,
        then: Then,
        wakeup: Wakeup,
        shared: &mut Shared,
        view: View<'_>,
    ) -> Result<Step, Error> {
        let answer = match wakeup {
            Wakeup::Committed(CommandOutcome::Queue { key, .. }) => {
                return Ok(match then {
                    Then::ConsumeReplies { queue, subscription } => {
                        self.subscribe(key, queue, subscription)
                    }
                    then => Step::wait(Wait::Ask(key, QueueRequest::Inspect), then),
                });
            }
            Wakeup::Answered(answer) => answer,
            Wakeup::Committed(_) | Wakeup::Flushed => Answer::Done,
        };
        match then {
            Then::Reply { method, no_wait } => Ok(self.reply(method, no_wait, shared)),
            Then::Declare { queue, declaration, no_wait } => {
                self.declared(queue, declaration, no_wait, &answer, shared, view)
            }
            Then::Purge { queue, no_wait } => self.purged(&queue, no_wait, &answer, shared, view),
            Then::Delete { queue, no_wait } => self.deleted(&queue, no_wait, &answer, shared, view),
            Then::Consume { queue, consumer, no_wait } => {
                self.started(queue, consumer, no_wait, &answer, shared, view)
            }
            Then::ConsumeReplies { queue, .. } => {
                Err(Error::not_found(view.vhost.queue_resource(&queue)))
            }
            Then::Cancel { tag, no_wait } => Ok(self.cancelled(&tag, no_wait, shared)),
            Then::Get { queue, key, no_ack } => self.got(&queue, key, no_ack, answer, shared, view),
            Then::Qos => Ok(self.prefetch_set(shared)),
            Then::SettleTransaction => self.settle_transaction(shared),
            Then::Close => {
                self.reply(Method::ChannelCloseOk(ChannelCloseOk {}), false, shared);
                Ok(Step::Closed)
            }
        }
    }
}
