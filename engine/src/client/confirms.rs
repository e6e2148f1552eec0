//! Publisher confirms. The publishes of one flush are a *round*, which is confirmed once every shard
//! has done its batch of that flush.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use rangemap::RangeSet;

use super::shard_buffers::{ShardBuffers, Ticket};
use crate::ids::ChannelId;

/// The numbers of one channel's publishes, which start at 1.
#[derive(Debug, Default)]
pub struct Confirms {
    published: u64,
    /// The last publish of the previous round.
    flushed: u64,
    confirmed: u64,
    refused: RangeSet<u64>,
}

impl Confirms {
    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn unconfirmed(&self) -> u64 {
        self.published - self.confirmed
    }

    /// Numbers a publish. With the first of a round, the channel joins `confirming`.
    #[inline]
    pub fn number(&mut self, channel: u16, confirming: &mut Vec<u16>) -> u64 {
        if self.published == self.flushed {
            confirming.push(channel);
        }
        self.published += 1;
        self.published
    }

    /// Returns the last publish of the round.
    pub fn end_round(&mut self) -> u64 {
        self.flushed = self.published;
        self.published
    }

    pub fn refuse(&mut self, publishes: Range<u64>) {
        if !publishes.is_empty() {
            self.refused.insert(publishes);
        }
    }

    /// Takes the next publishes up to `last` that have the same result, and whether they were accepted.
    pub fn take_next(&mut self, last: u64) -> Option<(RangeInclusive<u64>, bool)> {
        debug_assert!(last <= self.flushed, "only publishes that were sent can be confirmed");
        let first = Some(self.confirmed + 1).filter(|first| *first <= last)?;
        let refused = self.refused.first().cloned();
        let is_accepted = refused.as_ref().is_none_or(|refused| refused.start > first);
        self.confirmed = match refused {
            None => last,
            Some(refused) if is_accepted => last.min(refused.start - 1),
            Some(refused) => last.min(refused.end - 1).max(first),
        };
        if !is_accepted {
            self.refused.remove(0..self.confirmed + 1);
        }
        Some((first..=self.confirmed, is_accepted))
    }
}

#[derive(Debug)]
struct Round {
    tickets: Vec<Ticket>,
    last_publishes: Vec<(ChannelId, u64)>,
}

/// A client's rounds that have yet to be confirmed, oldest first.
#[derive(Debug, Default)]
pub struct Rounds(VecDeque<Round>);

impl Rounds {
    pub fn push(&mut self, tickets: Vec<Ticket>, last_publishes: Vec<(ChannelId, u64)>) {
        self.0.push_back(Round { tickets, last_publishes });
    }

    pub fn tickets_mut(&mut self) -> Vec<&mut Ticket> {
        self.0.iter_mut().flat_map(|round| &mut round.tickets).collect()
    }

    /// Takes the last publish of each channel in the rounds that are done. The latest round comes
    /// first, so that one confirm covers the earlier rounds too.
    pub fn take_done<'a>(
        &'a mut self,
        shards: &ShardBuffers,
    ) -> impl Iterator<Item = (ChannelId, u64)> + use<'a> {
        let is_done = |round: &&Round| round.tickets.iter().all(|&ticket| shards.is_done(ticket));
        let done = self.0.iter().take_while(is_done).count();
        self.0.drain(..done).rev().flat_map(|round| round.last_publishes)
    }
}
