//! A client's side of its delivery windows, which take from the node's budget for deliveries.
//!
//! A shard delivers only within the *allowance* that the client has given it, and asks when the
//! next message does not fit. While the budget has room to spare, an allowance grows to a full
//! window, and stays so while it is used. Otherwise the client gets room for one message at a
//! time. A client that is slow while the budget is tight has its output moved to disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::budget::{Budget, Share};
use crate::data::Chunk;
use crate::limits::Limits;
use crate::rpc::WindowUpdate;

const GROWTH_FACTOR: usize = 4;
/// An allowance that is unused for this long goes back to the budget.
const IDLE: Duration = Duration::from_secs(1);
const MAX_IDLE: Duration = Duration::from_mins(1);

#[derive(Debug)]
struct Window {
    shard: u16,
    allowance: usize,
    /// The cost of deliveries that the socket has yet to take, and of those that are in memory.
    unsent: usize,
    in_memory: usize,
    /// The cost of deliveries that the socket has taken, and that the shard still counts.
    sent: usize,
    /// Covers the allowance or what is in memory, less the part that is free.
    share: Share,
    needs_update: bool,
    /// When the allowance was last raised or used, and whether it has been used since it was raised.
    active_at: Instant,
    is_used: bool,
    /// This doubles whenever a grant goes unused, so that a shard whose disk is slow gets to use one.
    idle_limit: Duration,
}

/// An allowance for one message, which ends when the socket has taken that.
#[derive(Debug)]
struct OneOff {
    shard: u16,
    usual_allowance: usize,
    /// Where the message ends in the output, once it has come.
    end: Option<u64>,
}

/// Consecutive deliveries of one shard.
#[derive(Debug)]
struct Unsent {
    end: u64,
    shard: u16,
    cost: usize,
    is_in_memory: bool,
}

#[derive(Debug)]
pub struct Windows {
    budget: Arc<Budget>,
    free_bytes: usize,
    full_bytes: usize,
    /// One for each shard that has delivered, in the order of their numbers.
    all: Vec<Window>,
    unsent: VecDeque<Unsent>,
    /// Shards that have asked, with the size of the message. Those in `refused` have been told to
    /// wait, and are in the order of that.
    asked: Vec<(u16, usize)>,
    refused: VecDeque<(u16, usize)>,
    one_off: Option<OneOff>,
}

impl Windows {
    pub fn new(budget: Arc<Budget>, limits: &Limits) -> Self {
        Self {
            budget,
            free_bytes: limits.free_window_bytes,
            full_bytes: limits.delivery_window_bytes,
            all: Vec::new(),
            unsent: VecDeque::new(),
            asked: Vec::new(),
            refused: VecDeque::new(),
            one_off: None,
        }
    }

    #[inline]
    fn index_of(&mut self, shard: u16, now: Instant) -> usize {
        self.all.binary_search_by_key(&shard, |window| window.shard).unwrap_or_else(|index| {
            let window = Window {
                shard,
                allowance: self.free_bytes,
                unsent: 0,
                in_memory: 0,
                sent: 0,
                share: Share::empty(&self.budget),
                needs_update: false,
                active_at: now,
                is_used: true,
                idle_limit: IDLE,
            };
            self.all.insert(index, window);
            index
        })
    }

    #[inline]
    fn get(&mut self, shard: u16, now: Instant) -> &mut Window {
        let index = self.index_of(shard, now);
        &mut self.all[index]
    }

    /// Notes deliveries that end at `end` in the output.
    #[inline]
    pub fn delivered(&mut self, shard: u16, cost: usize, end: u64, now: Instant) {
        let window = self.get(shard, now);
        window.unsent += cost;
        window.in_memory += cost;
        window.active_at = now;
        window.is_used = true;
        window.idle_limit = IDLE;
        self.unsent.push_back(Unsent { end, shard, cost, is_in_memory: true });
        if let Some(one_off) = self.one_off.as_mut().filter(|one_off| one_off.shard == shard) {
            one_off.end.get_or_insert(end);
        }
    }

    /// Notes that the shard has a message of this size, which does not fit its allowance.
    pub fn ask(&mut self, shard: u16, bytes: usize) {
        self.refused.retain(|(refused, _)| *refused != shard);
        self.asked.push((shard, bytes));
    }

    /// The cost of the deliveries that wait in memory.
    pub fn in_memory(&self) -> usize {
        self.all.iter().map(|window| window.in_memory).sum()
    }

    /// How much of the node's budget the windows hold.
    pub fn held_bytes(&self) -> usize {
        self.all.iter().map(|window| window.share.bytes()).sum()
    }

    pub fn has_refused(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Whether a shard has asked since the last `update`.
    pub fn has_requests(&self) -> bool {
        !self.asked.is_empty()
    }

    /// Answers shards, and gives back to them what the socket has taken, which is the output up to
    /// `sent_bytes`. While `is_on_disk`, no allowance grows.
    pub fn update(
        &mut self,
        sent_bytes: u64,
        is_on_disk: bool,
        now: Instant,
        mut send: impl FnMut(u16, WindowUpdate),
    ) {
        while self.unsent.front().is_some_and(|unsent| unsent.end <= sent_bytes)
            && let Some(unsent) = self.unsent.pop_front()
        {
            let window = self.get(unsent.shard, now);
            window.unsent -= unsent.cost;
            window.in_memory -= if unsent.is_in_memory { unsent.cost } else { 0 };
            window.sent += unsent.cost;
        }
        if let Some(over) =
            self.one_off.take_if(|one_off| one_off.end.is_some_and(|end| end <= sent_bytes))
        {
            self.get(over.shard, now).lower_to(over.usual_allowance);
        }
        self.settle_shares();
        if !self.asked.is_empty() || !self.refused.is_empty() {
            self.answer(is_on_disk, now);
        }
        for window in &mut self.all {
            if std::mem::take(&mut window.needs_update) || window.sent >= self.full_bytes / 4 {
                let update = WindowUpdate {
                    sent: std::mem::take(&mut window.sent),
                    allowance: window.allowance,
                    is_full: self.refused.iter().any(|(shard, _)| *shard == window.shard),
                };
                send(window.shard, update);
            }
        }
    }

    /// A shard can deliver within an allowance that has been lowered, until it hears of that.
    #[inline]
    fn settle_shares(&mut self) {
        for window in &mut self.all {
            let bytes = window.allowance.max(window.in_memory);
            window.share.cover(bytes.saturating_sub(self.free_bytes));
        }
    }

    fn answer(&mut self, is_on_disk: bool, now: Instant) {
        // A shard that has waited is only told to ask again: another consumer may have its message
        // by now, and a grant would then lie unused.
        let mut waiting = self.refused.iter();
        let position =
            waiting.position(|&(shard, bytes)| self.could_take(shard, bytes, is_on_disk));
        if let Some((shard, _)) = position.and_then(|index| self.refused.remove(index)) {
            self.get(shard, now).needs_update = true;
        }
        for (shard, bytes) in std::mem::take(&mut self.asked) {
            let index = self.index_of(shard, now);
            self.all[index].needs_update = true;
            let needed = self.all[index].unsent + bytes;
            let fits = needed <= self.all[index].allowance;
            let is_granted = !is_on_disk
                && (self.grow(index, bytes, now) || fits || self.grant_one_off(index, needed, now));
            if !is_granted && !self.refused.iter().any(|(refused, _)| *refused == shard) {
                self.refused.push_back((shard, bytes));
            }
        }
    }

    fn could_take(&self, shard: u16, bytes: usize, is_on_disk: bool) -> bool {
        let Some(window) = self.all.iter().find(|window| window.shard == shard) else {
            return false;
        };
        let missing = (window.unsent + bytes).saturating_sub(window.allowance);
        !is_on_disk
            && (missing == 0
                || (self.one_off.is_none() && Share::empty(&self.budget).require(missing)))
    }

    /// Raises an allowance towards a full window and one message, from what the budget can spare.
    fn grow(&mut self, index: usize, message_bytes: usize, now: Instant) -> bool {
        let held_elsewhere = self.held_bytes() - self.all[index].share.bytes();
        let window = &mut self.all[index];
        let most = self.full_bytes.saturating_add(message_bytes.max(Chunk::FULL_BYTES));
        let wanted = window.allowance.saturating_mul(GROWTH_FACTOR).min(most);
        let wanted = wanted.max(window.unsent + message_bytes);
        let has_one_off =
            self.one_off.as_ref().is_some_and(|one_off| one_off.shard == window.shard);
        let may_grow = wanted > window.allowance
            && !has_one_off
            && window.share.request(wanted - self.free_bytes, held_elsewhere);
        if may_grow {
            window.raise_to(wanted, now);
        }
        may_grow
    }

    fn grant_one_off(&mut self, index: usize, needed: usize, now: Instant) -> bool {
        let window = &mut self.all[index];
        let is_free = |other: &OneOff| other.shard == window.shard && other.end.is_none();
        let is_made = self.one_off.as_ref().is_none_or(is_free)
            && window.share.require(needed - self.free_bytes);
        if is_made {
            let shard = window.shard;
            let usual_allowance = window.allowance;
            self.one_off.get_or_insert(OneOff { shard, usual_allowance, end: None });
            window.raise_to(needed, now);
        }
        is_made
    }

    /// Gives back the allowances that have not been used lately.
    pub fn release_idle(&mut self, now: Instant) {
        for window in &mut self.all {
            if window.allowance > self.free_bytes && now >= window.active_at + window.idle_limit {
                if !window.is_used {
                    window.idle_limit = (window.idle_limit * 2).min(MAX_IDLE);
                }
                window.lower_to(self.free_bytes);
                self.one_off
                    .take_if(|one_off| one_off.shard == window.shard && one_off.end.is_none());
            }
        }
        self.unsent.shrink_to(self.unsent.len() * 2);
        self.settle_shares();
    }

    /// Gives back every allowance. Only what is in memory is then held.
    pub fn release_all(&mut self) {
        self.all.iter_mut().for_each(|window| window.lower_to(self.free_bytes));
        self.one_off.take_if(|one_off| one_off.end.is_none());
        self.settle_shares();
    }

    /// Notes that all the output has been moved to disk.
    pub fn spilled(&mut self) {
        self.unsent.iter_mut().for_each(|unsent| unsent.is_in_memory = false);
        self.all.iter_mut().for_each(|window| window.in_memory = 0);
        self.settle_shares();
    }
}

impl Window {
    fn raise_to(&mut self, allowance: usize, now: Instant) {
        self.allowance = allowance;
        self.active_at = now;
        self.is_used = false;
    }

    fn lower_to(&mut self, allowance: usize) {
        self.needs_update |= allowance < self.allowance;
        self.allowance = self.allowance.min(allowance);
    }
}
