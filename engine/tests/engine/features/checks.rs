//! Holding what a queue has delivered and dead-lettered against the model.

use std::cmp::Reverse;
use std::collections::VecDeque;

use lebre_engine::data::State;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{AMPLE, Delivery};

use super::queue::Place;
use super::{Case, Held, QUEUE};

impl Case {
    pub fn check(&mut self) {
        self.sim.settle();
        let mut deliveries = VecDeque::from(self.sim.take_deliveries(self.client));
        assert_eq!(self.sim.sockets[self.client].take_events(), []);
        while let takers @ [_, ..] = &self.takers()[..]
            && let places @ [_, ..] = &self.queue.candidates()[..]
        {
            let delivery = deliveries.pop_front().expect("a consumer is left waiting");
            assert!(takers.contains(&delivery.consumer), "{delivery:?} is not for {takers:?}");
            self.hand_over(places, &delivery);
        }
        assert_eq!(deliveries, [], "more was delivered than should be");
        self.queue.keep_house();
        self.check_stored_count();

        let mut letters = self.sim.take_deliveries(self.undertaker);
        if let Some(last) = letters.last().filter(|_| self.sim.is_clustered()) {
            self.sim.sockets[self.undertaker].send(1, requests::ack(last.tag, true));
        }
        letters.sort_by_key(|letter| letter.message.id);
        let mut dead = std::mem::take(&mut self.queue.dead);
        dead.retain(|_| self.queue.recipe.dead_letters);
        dead.sort_by_key(|(message, _)| message.id);
        let found: Vec<_> = letters.iter().map(|letter| letter.message).collect();
        assert_eq!(found, dead.iter().map(|dead| dead.0).collect::<Vec<_>>(), "the dead letters");
        for (letter, (_, reasons)) in letters.iter().zip(dead) {
            let is_right = reasons.contains(&letter.death.as_deref().unwrap());
            assert!(is_right, "{letter:?} should have died of {reasons:?}");
        }
    }

    /// Unlike a question, this does not wake a queue that has lost its timer.
    fn check_stored_count(&self) {
        let key = self.sim.key_of(QUEUE);
        let stored = self.sim.journal.image().states().map(|(queue, state)| match state {
            State::Lane(lane) if Some(queue) == key => lane.count,
            _ => 0,
        });
        let entries = self.queue.ready.values().chain(self.held.values().map(|held| &held.entry));
        let kept = entries.filter(|entry| {
            self.sim.is_clustered() || self.queue.recipe.kind.keeps(entry.message.persistent)
        });
        assert_eq!(stored.sum::<u64>(), kept.count() as u64, "the messages on disk");
    }

    pub fn check_count(&mut self) {
        assert_eq!(self.sim.ready_count(self.client, QUEUE), self.queue.ready.len());
        assert_eq!(self.sim.status(QUEUE).delayed.count, self.queue.retries.len() as u64);
    }

    /// The consumers of which one gets the next message.
    pub fn takers(&mut self) -> Vec<String> {
        let held = |tag: &str| self.held.values().filter(|held| held.consumer == tag).count();
        let mut takers: Vec<_> = self.consumers.iter().collect();
        if self.queue.recipe.single_active {
            // The first is the active one, and the rest stand by in order of arrival.
            let best = (0..takers.len()).min_by_key(|index| Reverse(takers[*index].priority));
            if let Some(best @ 1..) = best.filter(|_| self.queue.recipe.kind == Kind::Quorum) {
                if held(&takers[0].tag) > 0 {
                    return Vec::new();
                }
                let best = self.consumers.remove(best);
                let outranked = std::mem::replace(&mut self.consumers[0], best);
                self.consumers.push(outranked);
                return self.takers();
            }
            takers.truncate(1);
        }
        takers.retain(|taker| held(&taker.tag) < taker.prefetch.into());
        // While the window is full, consumers lose their turns, but all on one connection alike.
        let top = takers.iter().map(|taker| taker.priority).max();
        let is_strict = self.sim.limits.delivery_window_bytes == AMPLE;
        takers.retain(|taker| Some(taker.priority) == top || !is_strict);
        takers.into_iter().map(|taker| taker.tag.clone()).collect()
    }

    pub fn hand_over(&mut self, places: &[Place], delivery: &Delivery) {
        let ready = &mut self.queue.ready;
        let Some(&place) = places.iter().find(|place| ready[*place].message == delivery.message)
        else {
            panic!("{delivery:?} came before {:?}", ready[&places[0]]);
        };
        let mut entry = ready.remove(&place).unwrap();
        let may_be_flagged = entry.was_delivered || entry.has_seen_restart;
        assert!(
            if delivery.redelivered { may_be_flagged } else { !entry.was_delivered },
            "the flag of {delivery:?}"
        );
        let is_counted = self.queue.recipe.counts_deliveries() && entry.returns > 0;
        assert_eq!(delivery.returns, is_counted.then_some(entry.returns), "{delivery:?}");
        entry.was_delivered = true;
        self.held.insert(delivery.tag, Held { place, entry, consumer: delivery.consumer.clone() });
    }
}
