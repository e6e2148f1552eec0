//! Counting what a channel does, and telling how it stands.

use std::time::Instant;

use super::{Channel, Mode};
use crate::connection::Activity;
use crate::status::{ChannelStatus, Counter, Counters, ExchangeTraffic, UnackedStatus};
use crate::workflows;

#[derive(Debug, Default)]
pub struct Meter {
    pub counters: Counters,
    /// What its connection's activity has had of them.
    accounted: Counters,
    /// The exchange of the latest publish, and what has gone through it and is not in `counters`.
    exchange: Vec<u8>,
    pending: ExchangeTraffic,
}

impl Meter {
    pub fn is_on(&self, exchange: &[u8]) -> bool {
        self.exchange == exchange
    }

    pub fn switch_to(&mut self, exchange: &[u8], activity: &mut Activity) {
        if !self.is_on(exchange) {
            self.close_run(activity);
            exchange.clone_into(&mut self.exchange);
        }
    }

    #[inline(always)]
    pub fn published(&mut self, copies: usize, must_return: bool) {
        self.pending.published += 1;
        self.pending.routed += copies as u64;
        if copies == 0 {
            *if must_return { &mut self.pending.returned } else { &mut self.pending.dropped } += 1;
        }
    }

    /// For a publish that has found no queue.
    #[cold]
    pub fn note_unroutable(&mut self, key: &[u8], must_return: bool) {
        if workflows::may_be_unroutable(&self.exchange, key) {
            let ExchangeTraffic { expected_returns, expected_drops, .. } = &mut self.pending;
            *if must_return { expected_returns } else { expected_drops } += 1;
        }
    }

    fn close_run(&mut self, activity: &mut Activity) {
        let run = std::mem::take(&mut self.pending);
        if run.published == 0 {
            return;
        }
        self.counters[Counter::Publish] += run.published;
        self.counters[Counter::Routed] += run.routed;
        self.counters[Counter::DropUnroutable] += run.dropped;
        self.counters[Counter::ReturnUnroutable] += run.returned;
        let name = String::from_utf8_lossy(&self.exchange);
        match activity.exchanges.get_mut(&*name) {
            Some(total) => *total += run,
            None => drop(activity.exchanges.insert(name.into(), run)),
        }
    }
}

impl Channel {
    /// Adds what it has done since the last call to its connection's activity.
    pub fn account(&mut self, activity: &mut Activity) {
        let meter = &mut self.meter;
        meter.close_run(activity);
        if let Mode::Confirm(confirms) = &self.mode {
            meter.counters[Counter::PublishToConfirm] = confirms.published;
        }
        activity.counters +=
            meter.counters - std::mem::replace(&mut meter.accounted, meter.counters);
    }

    /// `None` once it is closing.
    pub fn status(&mut self, activity: &mut Activity, now: Instant) -> Option<ChannelStatus> {
        self.account(activity);
        self.holders.update(&self.unacked, now);
        let holdings = self.holders.iter().map(|((queue, consumer), held)| UnackedStatus {
            queue,
            consumer,
            count: held.count,
            idle_seconds: (now - held.idle_since).as_secs(),
        });
        let (unconfirmed, uncommitted_publishes) = match &self.mode {
            Mode::Plain => (None, None),
            Mode::Confirm(confirms) => (Some(confirms.published - confirms.confirmed), None),
            Mode::Transaction(transaction) => (None, Some(transaction.publishes.len() as u64)),
        };
        (!self.has_failed).then(|| ChannelStatus {
            number: self.id.number,
            confirms: unconfirmed.is_some(),
            is_transactional: uncommitted_publishes.is_some(),
            prefetch: self.prefetch,
            global_prefetch: self.global_prefetch.limit,
            unacked: self.unacked.spans().map(|span| span.count).sum(),
            unacked_by_holder: holdings.collect(),
            unconfirmed: unconfirmed.unwrap_or(0),
            uncommitted_publishes: uncommitted_publishes.unwrap_or(0),
            uncommitted_acks: self.uncommitted_settlements().map(|span| span.count).sum(),
            counters: self.meter.counters,
            consumers: self.consumer_statuses(),
        })
    }
}
