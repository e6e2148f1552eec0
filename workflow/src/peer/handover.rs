//! Finding an idle provider for a call that waits for a busy one.
//!
//! All of a peer's calls of one service share one auction a second, and count what they hand over
//! against its bids, so that they do not all go to one provider.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::link::{Link, bidding};
use crate::message::{Bid, Description};
use crate::plan::{ask_for, can_provide};
use crate::{Address, Error, Rank, Rule, Task, Terms};

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Handovers {
    /// The bids of the latest auction for each service.
    cache: Mutex<HashMap<String, CachedBids>>,
}

struct CachedBids {
    at: Instant,
    providers: Vec<Provider>,
}

struct Provider {
    /// The bid's load is kept up to date with the calls that have been handed over since.
    bid: Bid,
    had_room: bool,
}

impl Handovers {
    /// Returns once there is a provider to which the call should go instead of `present`. A call
    /// that is suspected of killing peers runs alone, so it goes only to a provider that has no
    /// call at all.
    pub async fn find(
        &self,
        link: &Link,
        task: &Task,
        rule: Rule,
        present: &Address,
        is_suspect: bool,
    ) -> Result<Rank, Error> {
        let since = Instant::now();
        loop {
            sleep(LOOK_EVERY).await;
            let mut cache = self.cache.lock().await;
            cache.retain(|_, cached| cached.at.elapsed() < LOOK_EVERY);
            if !cache.contains_key(&task.service) {
                let auction = bidding::auction(link, ask_for([task]), Terms::default()).await?;
                cache.insert(task.service.clone(), CachedBids::of(auction.bids()));
            }
            // A provider that hangs must not keep a task for longer than an attempt could take.
            let is_late =
                task.timeout_ms.is_some_and(|limit| crate::millis(since.elapsed()) > limit);
            let minds_cost = rule == Rule::LowestCost && !is_late;
            let cached = cache.get_mut(&task.service);
            if let Some(rank) =
                cached.and_then(|cached| cached.take(task, present, minds_cost, is_suspect))
            {
                return Ok(rank);
            }
        }
    }
}

impl Provider {
    fn offer(&self, task: &Task) -> Option<&Description> {
        self.bid.offers.iter().find(|offer| can_provide(task, offer))
    }

    fn load_of_one_call(&self) -> f64 {
        1.0 / self.bid.concurrency.map_or(1.0, |count| count.get().into())
    }
}

impl CachedBids {
    fn of<'a>(bids: impl Iterator<Item = &'a Bid>) -> Self {
        let providers = bids.map(|bid| Provider { had_room: bid.load < 1.0, bid: bid.clone() });
        Self { at: Instant::now(), providers: providers.collect() }
    }

    /// Chooses the least loaded of the providers that had room, as long as that evens the loads
    /// out.
    fn take(
        &mut self,
        task: &Task,
        present: &Address,
        minds_cost: bool,
        is_suspect: bool,
    ) -> Option<Rank> {
        // A provider that makes no offer any more is stopping, and any other is better.
        let own = self.providers.iter().find(|provider| provider.bid.address == *present);
        let (cost, load_without) = own
            .and_then(|own| Some((own.offer(task)?.cost, own.bid.load - own.load_of_one_call())))
            .unwrap_or((f64::INFINITY, f64::INFINITY));
        let is_better = |other: &&mut Provider| {
            other.had_room
                && (!is_suspect || other.bid.load <= 0.0)
                && other.bid.address != *present
                && (other.bid.load < 1.0
                    || other.bid.load + other.load_of_one_call() <= load_without)
                && other.offer(task).is_some_and(|offer| !minds_cost || offer.cost <= cost)
        };
        let better = self.providers.iter_mut().filter(is_better);
        let best = better.min_by(|a, b| a.bid.load.total_cmp(&b.bid.load))?;
        let rank = Rank::of((&best.bid, best.offer(task)?));
        best.bid.load += best.load_of_one_call();
        for own in self.providers.iter_mut().filter(|provider| provider.bid.address == *present) {
            own.bid.load = load_without;
        }
        Some(rank)
    }
}
