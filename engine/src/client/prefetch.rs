//! A prefetch for all the consumers of a channel together. Their queues may be on any shard, so the
//! channel hands it out in grants to the consumers that ask for it.

use std::collections::{BTreeMap, VecDeque};

use super::shard_buffers::ShardBuffers;
use crate::data::QueueKey;
use crate::ids::ConsumerId;
use crate::rpc::QueueRequest;

#[derive(Debug, Default)]
pub struct GlobalPrefetch {
    /// Zero for none.
    limit: u16,
    /// Consumers' unacked messages, and all of `granted`.
    in_use: u64,
    /// By serial, what consumers have been granted and have neither used nor returned.
    granted: BTreeMap<u64, u64>,
    /// The consumers that want a grant, in turn.
    waiting: VecDeque<(ConsumerId, QueueKey)>,
    /// Deliveries made under the old limit may be on their way, so `in_use` may be too low.
    is_changing: bool,
}

impl GlobalPrefetch {
    pub fn limit(&self) -> u16 {
        self.limit
    }

    /// Returns whether the limit differs. If so, nothing is granted until `finish_change`.
    pub fn begin_change(&mut self, limit: u16) -> bool {
        let differs = std::mem::replace(&mut self.limit, limit) != limit;
        if differs {
            self.waiting.clear();
            self.is_changing = true;
        }
        differs
    }

    pub fn finish_change(&mut self, shards: &mut ShardBuffers) {
        self.is_changing = false;
        self.grant(shards);
    }

    pub fn want(&mut self, consumer: ConsumerId, queue: QueueKey, shards: &mut ShardBuffers) {
        if self.limit > 0 {
            self.waiting.push_back((consumer, queue));
            self.grant(shards);
            // The queue keeps messages for the consumer until it hears that the channel is full.
            if !self.waiting.is_empty() {
                shards.tell(queue, QueueRequest::Grant(consumer, 0));
            }
        }
    }

    /// Counts deliveries until they are settled.
    #[inline]
    pub fn hold(&mut self, count: u64) {
        self.in_use += count;
    }

    /// Notes that a consumer has used or returned this much of its grant.
    #[inline]
    pub fn spend(&mut self, serial: u64, count: u64, shards: &mut ShardBuffers) {
        let mut spent = 0;
        if let Some(granted) = self.granted.get_mut(&serial) {
            spent = count.min(*granted);
            *granted -= spent;
        }
        self.free(spent, shards);
    }

    pub fn forget(&mut self, serial: u64, shards: &mut ShardBuffers) {
        self.waiting.retain(|(waiting, _)| waiting.serial != serial);
        let granted = self.granted.remove(&serial).unwrap_or(0);
        self.free(granted, shards);
    }

    #[inline]
    pub fn free(&mut self, count: u64, shards: &mut ShardBuffers) {
        debug_assert!(count <= self.in_use, "only prefetch that is in use can be freed");
        self.in_use -= count;
        if !self.waiting.is_empty() {
            self.grant(shards);
        }
    }

    /// Divides what is free among the consumers that wait.
    fn grant(&mut self, shards: &mut ShardBuffers) {
        while !self.is_changing
            && self.in_use < u64::from(self.limit)
            && let Some((consumer, queue)) = self.waiting.pop_front()
        {
            let free = u64::from(self.limit) - self.in_use;
            let share = free.div_ceil(self.waiting.len() as u64 + 1);
            self.in_use += share;
            *self.granted.entry(consumer.serial).or_default() += share;
            shards.tell(queue, QueueRequest::Grant(consumer, share.try_into().unwrap_or(u32::MAX)));
        }
    }
}
