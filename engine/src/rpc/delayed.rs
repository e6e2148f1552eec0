//! How operators name and reach the messages that wait for a time.
//!
//! Such messages are stored in chunks, in order of their due time. When one is moved away, an empty
//! message stays in its place as a *gap*, so that the others of its chunk keep their ids.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data::{Chunk, ChunkBuilder, Delayed, DueKey, Message};
use crate::ids::ChannelId;

/// Names a message within its queue. A message in a lane has its number for an id. The id of a
/// delayed message is its due time, its chunk's serial, and its position in that chunk.
pub type MessageId = u128;

/// The ids of delayed messages. No due time is zero, so they are above all those of lanes.
pub const IDS: Range<MessageId> = 1 << DUE_SHIFT..MessageId::MAX;

const DUE_SHIFT: u32 = 64;
/// A chunk of 64 KiB has room for about 5,000 messages.
const SERIAL_SHIFT: u32 = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DelayedRequest {
    /// Asks for a page, starting with the chunk that has this id.
    Browse(MessageId),
    /// The same, and if the page has a message, none of the queue's falls due until the channel
    /// has sent `Remove` or is released. A failover ends the claim too.
    Claim(ChannelId, MessageId),
    /// Removes those of the messages that are still there, and is answered once that is committed.
    Remove(ChannelId, Vec<Range<MessageId>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DelayedPage {
    pub chunks: Vec<Delayed>,
    /// The first id after the page, unless the page is the last.
    pub next: Option<MessageId>,
}

pub(crate) fn first_id(key: DueKey) -> MessageId {
    MessageId::from(key.due) << DUE_SHIFT | MessageId::from(key.serial) << SERIAL_SHIFT
}

/// The key of the chunk that has this id.
#[expect(clippy::cast_possible_truncation, reason = "each cast takes one half of the id")]
pub(crate) fn key_of(id: MessageId) -> DueKey {
    DueKey { due: (id >> DUE_SHIFT) as u64, serial: id as u64 >> SERIAL_SHIFT }
}

/// The messages of a chunk with their ids, and without its gaps.
pub fn messages(delayed: &Delayed) -> impl Iterator<Item = (MessageId, Message<'_>)> {
    (first_id(delayed.key)..).zip(delayed.chunk.messages()).filter(|(_, message)| !message.is_gap())
}

/// The chosen messages as a chunk with no gaps, if there are any.
pub(crate) fn select(delayed: &Delayed, is_chosen: impl Fn(MessageId) -> bool) -> Option<Chunk> {
    let chosen = || messages(delayed).filter(|(id, _)| is_chosen(*id));
    if chosen().count() == delayed.chunk.count() as usize {
        return Some(delayed.chunk.clone());
    }
    let mut builder = ChunkBuilder::default();
    chosen().for_each(|(_, message)| builder.push(&message));
    (builder.count() > 0).then(|| builder.finish())
}

/// The chunk with a gap in the place of each chosen message, unless only gaps would be left.
pub(crate) fn without(delayed: &Delayed, is_chosen: impl Fn(MessageId) -> bool) -> Option<Chunk> {
    messages(delayed).find(|(id, _)| !is_chosen(*id))?;
    let mut builder = ChunkBuilder::default();
    for (id, message) in (first_id(delayed.key)..).zip(delayed.chunk.messages()) {
        builder.push(if is_chosen(id) { &Message::GAP } else { &message });
    }
    Some(builder.finish())
}
