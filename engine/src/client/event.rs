//! What a client tells its protocol.

use std::ops::RangeInclusive;

use super::call::Reply;
use crate::data::{Chunk, QueueKey};
use crate::error::Error;
use crate::ids::ConsumerId;
use crate::rpc::Run;
use crate::status::DropReason;

/// One delivery or confirm covers many messages, so there is no event for each message.
#[derive(Debug)]
pub enum Event {
    /// The result of the call that was made last.
    Answered(Result<Reply, Error>),
    /// The messages of `run` have consecutive delivery tags, starting with `first_tag`.
    Deliver {
        consumer: ConsumerId,
        first_tag: u64,
        run: Run,
    },
    /// The consumer has ended, because its queue was deleted or lost.
    Cancelled(ConsumerId),
    /// These publishes of a channel are safe, or else a queue has refused them.
    Confirmed {
        channel: u16,
        publishes: RangeInclusive<u64>,
        is_accepted: bool,
    },
    /// The one message of this chunk was mandatory, and has reached no queue.
    Returned {
        channel: u16,
        message: Chunk,
    },
    /// A queue did not keep a publish that has yet to be confirmed. A failover may lose this event.
    Declined {
        queue: QueueKey,
        reason: DropReason,
    },
    /// A publish waits for an alarm, which has this reason.
    Blocked(&'static str),
    Unblocked,
    /// The protocol must give up the messages that it has half received.
    UploadFailed(Error),
    /// The protocol must close this channel.
    ChannelFailed(u16, Error),
    /// The protocol must close the connection.
    Failed(Error),
    /// The output has been discarded, for this reason. The protocol must end without a word.
    Dropped(String),
}
