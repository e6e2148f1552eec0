//! The parts of a queue that hold messages, and reading each a page at a time.

use std::cmp::Reverse;
use std::ops::Range;

use lebre_store::catalog::QueueKind;
use lebre_store::{Lane, Message, Millis, Seq, Tier, Timeline};
use serde::{Deserialize, Serialize};

use super::{Found, Operator};
use crate::delayed::{self, DelayedPage, MessageId};
use crate::excerpt::Page;
use crate::fault::Fault;
use crate::handoff::{Answer, QueueRequest};
use crate::node::line::Line;
use crate::queue::OUTBOX_LANE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MessageState {
    Ready,
    Unacked,
    /// It waits for a retry, or in a delayed exchange.
    Delayed,
    /// It has died, and its queue keeps it until the dead-letter exchange's targets have it.
    DeadLettered,
}

/// In the order in which they are browsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Lane(Reverse<Lane>),
    Outbox,
    Schedule,
}

impl Part {
    pub fn of(id: MessageId) -> Self {
        match Seq::try_from(id).map(Lane::of) {
            Ok(OUTBOX_LANE) => Self::Outbox,
            Ok(lane) => Self::Lane(Reverse(lane)),
            Err(_) => Self::Schedule,
        }
    }

    /// The state of its messages that no consumer holds.
    pub fn state(self, kind: QueueKind) -> MessageState {
        match self {
            Self::Lane(_) => MessageState::Ready,
            Self::Outbox if kind != QueueKind::Delay => MessageState::DeadLettered,
            Self::Outbox | Self::Schedule => MessageState::Delayed,
        }
    }
}

/// One message of a page.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub id: MessageId,
    pub message: Message<'a>,
    pub enqueued_at: Millis,
    pub due_at: Option<Millis>,
    pub redelivered: bool,
    pub is_durable: bool,
    pub is_held: bool,
}

pub fn lane_items(page: &Page) -> impl Iterator<Item = Item<'_>> {
    page.excerpts.iter().flat_map(|excerpt| {
        excerpt.range().zip(excerpt.messages.messages()).map(|(seq, message)| Item {
            id: seq.into(),
            message,
            enqueued_at: excerpt.enqueued_at,
            due_at: None,
            redelivered: excerpt.redelivered,
            is_durable: excerpt.is_durable,
            is_held: excerpt.is_held,
        })
    })
}

pub fn delayed_items(page: &DelayedPage) -> impl Iterator<Item = Item<'_>> {
    page.chunks.iter().flat_map(|chunk| {
        delayed::messages(chunk).map(|(id, message)| Item {
            id,
            message,
            enqueued_at: chunk.enqueued_at,
            due_at: Some(chunk.key.due),
            redelivered: chunk.returns > 0,
            is_durable: chunk.tier == Tier::Durable,
            is_held: false,
        })
    })
}

pub fn ids_of(seqs: Range<Seq>) -> Range<MessageId> {
    seqs.start.into()..seqs.end.into()
}

/// For ids within a lane or the outbox.
pub fn seqs_of(ids: &Range<MessageId>) -> Range<Seq> {
    let [start, end] = [ids.start, ids.end].map(|id| Seq::try_from(id).unwrap_or(Seq::MAX));
    start..end
}

impl Operator {
    /// The ids of each part that the queue has now and whose state is wanted, in order. With
    /// them comes the timeline of the queue's shard.
    pub(super) async fn parts(
        &self,
        line: &mut Line,
        queue: &Found,
        is_wanted: impl Fn(MessageState) -> bool,
    ) -> Result<(Vec<Range<MessageId>>, Timeline), Fault> {
        let Answer::Extent(lanes, timeline) = line.ask(queue.key, QueueRequest::Extent).await?
        else {
            return Err(self.gone(&queue.source));
        };
        let schedule = (queue.kind != QueueKind::Stream).then_some(delayed::IDS);
        let parts = lanes.into_iter().map(ids_of).chain(schedule);
        let wanted = parts.filter(|ids| is_wanted(Part::of(ids.start).state(queue.kind)));
        Ok((wanted.collect(), *timeline))
    }
}
