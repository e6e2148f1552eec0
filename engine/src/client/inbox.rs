//! The event batches that shards have sent a client, and that it has yet to act on.
//!
//! A client acts on one event each time that its protocol polls. So a protocol that closes a channel
//! because of one event hears nothing of that channel from the rest of the batch.

use std::collections::VecDeque;
use std::vec;

use super::shard_buffers::ShardBuffers;
use crate::rpc::{EventBatch, ShardEvent};

#[derive(Debug, Default)]
pub struct Inbox {
    batches: VecDeque<EventBatch>,
    current: Option<Current>,
}

#[derive(Debug)]
struct Current {
    shard: u16,
    events: vec::IntoIter<ShardEvent>,
    delivery_cost: usize,
}

pub enum Item {
    Event {
        shard: u16,
        event: ShardEvent,
    },
    /// A batch has ended. Its deliveries took this much of the shard's window.
    End {
        shard: u16,
        delivery_cost: usize,
    },
}

impl Inbox {
    pub fn push(&mut self, batch: EventBatch) {
        self.batches.push_back(batch);
    }

    pub fn trim(&mut self) {
        self.batches.shrink_to_fit();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.current.is_none() && self.batches.is_empty()
    }

    /// As each batch begins, `shards` learns how far its shard has got.
    #[inline]
    pub fn pop(&mut self, shards: &mut ShardBuffers) -> Option<Item> {
        if self.current.is_none() {
            let batch = self.batches.pop_front()?;
            shards.advance(&batch);
            let events = batch.events.into_iter();
            self.current = Some(Current { shard: batch.shard, events, delivery_cost: 0 });
        }
        let Current { shard, events, delivery_cost } = self.current.as_mut()?;
        let shard = *shard;
        if let Some(event) = events.next() {
            *delivery_cost += event.delivery_cost();
            return Some(Item::Event { shard, event });
        }
        self.current.take().map(|ended| Item::End { shard, delivery_cost: ended.delivery_cost })
    }
}
