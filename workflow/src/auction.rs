//! The bids of one auction, and the order in which they win.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::message::{BestOffer, Bid, Description};

/// What an open auction's bidder takes off the best cost, as a share of its own first cost.
const UNDERCUT: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    #[default]
    LowestCost,
    LeastLoad,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub rule: Rule,
    /// Bidders hear the best cost, and may go below it.
    pub is_open: bool,
    /// The auction ends sooner than this when all the peers that the broker knows have bid.
    pub deadline: Duration,
}

impl Default for Terms {
    fn default() -> Self {
        Self { rule: Rule::default(), is_open: false, deadline: Duration::from_secs(2) }
    }
}

#[derive(Debug, Default)]
pub struct Auction {
    /// The latest bid from each inbox.
    bids: BTreeMap<String, Bid>,
    heard: HashSet<String>,
    best: BTreeMap<String, BestOffer>,
}

impl Auction {
    /// A bid replaces the bidder's earlier one. Returns how many peers have bid in this round.
    pub fn record(&mut self, bid: Bid) -> usize {
        self.heard.insert(bid.address.inbox.clone());
        self.bids.insert(bid.address.inbox.clone(), bid);
        self.heard.len()
    }

    /// Starts the next round, and returns the best offers if the last round has bettered any.
    pub fn next_round(&mut self) -> Option<BTreeMap<String, BestOffer>> {
        self.heard.clear();
        let mut has_changed = false;
        for (inbox, bid) in &self.bids {
            for Description { name, cost, .. } in &bid.offers {
                if self.best.get(name).is_none_or(|best| *cost < best.cost) {
                    self.best.insert(name.clone(), BestOffer { cost: *cost, inbox: inbox.clone() });
                    has_changed = true;
                }
            }
        }
        has_changed.then(|| self.best.clone())
    }

    pub fn bids(&self) -> impl Iterator<Item = &Bid> {
        self.bids.values()
    }

    /// Returns every offer, the best first. Equal offers are shuffled, which spreads the work.
    pub fn ranking(&self, rule: Rule) -> Vec<(&Bid, &Description)> {
        let mut offers: Vec<_> =
            self.bids().flat_map(|bid| bid.offers.iter().map(move |offer| (bid, offer))).collect();
        offers.shuffle(&mut rand::rng());
        offers.sort_by(|(bid, offer), (other_bid, other_offer)| {
            let by_cost = offer.cost.total_cmp(&other_offer.cost);
            let by_load = bid.load.total_cmp(&other_bid.load);
            if rule == Rule::LowestCost { by_cost.then(by_load) } else { by_load.then(by_cost) }
        });
        offers
    }
}

/// What to bid, for a service that asks `cost` and will go down to `floor`.
pub fn price(cost: f64, floor: f64, inbox: &str, best: Option<&BestOffer>) -> f64 {
    match best {
        None => cost,
        Some(best) if best.inbox == inbox => best.cost.clamp(floor.min(cost), cost),
        Some(best) => (best.cost - cost * UNDERCUT).clamp(floor.min(cost), cost),
    }
}
