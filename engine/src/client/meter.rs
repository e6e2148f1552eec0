//! Counting what a channel does.

use foldhash::HashMap;

use crate::data::records::{Name, VhostId};
use crate::status::{Churn, Counter, Counters, ExchangeTraffic, Sizes};
use crate::workflows;

/// What a client has done since it was last asked.
#[derive(Debug, Default)]
pub struct Activity {
    pub vhost: Option<VhostId>,
    pub counters: Counters,
    pub exchanges: HashMap<Name, ExchangeTraffic>,
    pub sizes: Sizes,
    pub churn: Churn,
}

#[derive(Debug, Default)]
pub struct Meter {
    pub counters: Counters,
    /// The part of `counters` that has been added to the client's activity.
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

    /// Adds what has been counted since the last call to the client's activity.
    pub fn add_to(&mut self, activity: &mut Activity) {
        self.close_run(activity);
        activity.counters += self.counters - std::mem::replace(&mut self.accounted, self.counters);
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
