//! The parts of a queue that hold messages, and reading each a page at a time.

use std::cmp::Reverse;
use std::ops::Range;

use lebre_engine::Error;
use lebre_engine::data::records::QueueKind;
use lebre_engine::data::{Lane, Message, Millis, Seq, Tier, Timeline};
use lebre_engine::queue::OUTBOX_LANE;
use lebre_engine::rpc::delayed::{self, DelayedPage, MessageId};
use lebre_engine::rpc::{Answer, Page, QueueRequest};
use serde::{Deserialize, Serialize};

use super::{OpenSource, Operator};
use crate::admin::client::OperatorClient;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MessageState {
    Ready,
    Unacked,
    /// The message waits for a retry, or in a delayed exchange.
    Delayed,
    /// The message has died, and its queue keeps it until the dead-letter exchange's targets have it.
    DeadLettered,
}

/// The parts of a queue, in the order in which they are browsed.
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

    /// The state of the part's messages that no consumer holds.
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
    page.runs.iter().flat_map(|run| {
        run.range().zip(run.messages.messages()).map(|(seq, message)| Item {
            id: seq.into(),
            message,
            enqueued_at: run.enqueued_at,
            due_at: None,
            redelivered: run.redelivered,
            is_durable: run.is_durable,
            is_held: run.is_held,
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
        client: &mut OperatorClient,
        queue: &OpenSource,
        is_wanted: impl Fn(MessageState) -> bool,
    ) -> Result<(Vec<Range<MessageId>>, Timeline), Error> {
        let Answer::Extent(lanes, timeline) = client.ask(queue.key, QueueRequest::Extent).await?
        else {
            return Err(self.gone(&queue.source));
        };
        let schedule = (queue.kind != QueueKind::Stream).then_some(delayed::IDS);
        let parts = lanes.into_iter().map(ids_of).chain(schedule);
        let wanted = parts.filter(|ids| is_wanted(Part::of(ids.start).state(queue.kind)));
        Ok((wanted.collect(), *timeline))
    }
}
