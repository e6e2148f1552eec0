//! Holding what came unasked, once the node is at rest, against the model.

use std::collections::BTreeMap;

use lebre_simulator::sim::{AMPLE, Delivery, Event, Sim};

use super::state::{ChannelKey, Mode, Model};

impl Model {
    /// `is_atomic` says that the last operation changed each queue in one step, so that the
    /// model fixes the order of the deliveries that followed.
    pub fn check(&mut self, sim: &mut Sim, is_atomic: bool) {
        sim.settle();
        let mut deliveries = Vec::new();
        for (client, socket) in sim.sockets.iter_mut().enumerate() {
            for (number, event) in socket.take_events() {
                self.observe((client, number), event, &mut deliveries);
            }
        }
        // A consumer whose connection is full loses its turn, and no client can see when.
        let has_strict_turns =
            sim.limits.delivery_window_bytes == AMPLE && self.max_unacked == AMPLE as u64;
        self.replay(deliveries, is_atomic, is_atomic && has_strict_turns);
        self.check_nothing_is_owed();
    }

    fn observe(&mut self, channel: ChannelKey, event: Event, deliveries: &mut Vec<Delivery>) {
        match event {
            Event::Delivered(delivery) => {
                assert_eq!(self.consumers[&delivery.consumer].channel, channel);
                self.count_tag(channel, &delivery);
                deliveries.push(delivery);
            }
            Event::Confirmed { tag, multiple } => {
                let Mode::Confirm { confirmed, .. } = &mut self.channel(channel).mode else {
                    panic!("a confirm that nobody asked for");
                };
                assert!(tag == *confirmed + 1 || (multiple && tag > *confirmed), "confirm {tag}");
                *confirmed = tag;
            }
            Event::Cancelled(tag) => {
                let consumer = self.consumers.remove(&tag).unwrap();
                assert!(!self.queues.contains_key(&consumer.queue), "{tag} was cancelled");
            }
            other => panic!("{other:?} came unasked on {channel:?}"),
        }
    }

    pub fn count_tag(&mut self, channel: ChannelKey, delivery: &Delivery) {
        let channel = self.channel(channel);
        channel.last_tag += 1;
        assert_eq!(delivery.tag, channel.last_tag);
    }

    /// Goes through deliveries in the order in which the queues must have made them.
    fn replay(&mut self, mut deliveries: Vec<Delivery>, is_ordered: bool, has_turns: bool) {
        let find = |model: &Self, delivery: &Delivery| {
            let ready = &model.queues[&model.consumers[&delivery.consumer].queue].ready;
            let index = ready.iter().position(|entry| entry.message == delivery.message);
            index.unwrap_or_else(|| panic!("{delivery:?} was not ready"))
        };
        // A no-ack delivery may come before or after those that use up a global prefetch.
        let is_no_ack = |delivery: &Delivery| self.consumers[&delivery.consumer].no_ack;
        for delivery in deliveries.iter().filter(|delivery| is_no_ack(delivery)) {
            assert!(self.has_room(&delivery.consumer), "{delivery:?} is over the limit");
        }
        deliveries.sort_by_cached_key(|delivery| find(self, delivery));
        let mut last_tags = BTreeMap::new();
        for delivery in deliveries {
            let tag = &delivery.consumer;
            let consumer = &self.consumers[tag];
            let queue = consumer.queue.clone();
            let channel = consumer.channel;
            let no_ack = consumer.no_ack;
            assert!(no_ack || self.has_room(tag), "{delivery:?} is over a limit");
            let previous = last_tags.insert((channel, queue.clone()), delivery.tag);
            assert!(!is_ordered || previous < Some(delivery.tag), "{delivery:?} overtook another");
            if has_turns {
                self.check_turn(tag);
            }
            let index = if is_ordered { 0 } else { find(self, &delivery) };
            self.hand_over((&queue, index), channel, &delivery, no_ack);
            let now = self.tick();
            let consumer = self.consumers.get_mut(tag).unwrap();
            consumer.last_served = now;
            consumer.waiting_since = now;
        }
        for tag in self.consumers.keys().cloned().collect::<Vec<_>>() {
            if !has_turns || !self.is_in_line(&tag) {
                self.consumers.get_mut(&tag).unwrap().waiting_since = self.clock;
            }
        }
    }

    /// A consumer under a global prefetch has to ask first, and is passed over meanwhile.
    fn is_in_line(&self, tag: &str) -> bool {
        self.channels[&self.consumers[tag].channel].global_prefetch == 0 && self.has_room(tag)
    }

    fn check_turn(&self, tag: &str) {
        let served = &self.consumers[tag];
        for (other_tag, other) in &self.consumers {
            let was_ahead = other.queue == served.queue && other.waiting_since < served.last_served;
            assert!(!(was_ahead && self.is_in_line(other_tag)), "{tag} took {other_tag}'s turn");
        }
    }

    fn check_nothing_is_owed(&self) {
        for (tag, consumer) in &self.consumers {
            let queue = self.queues.get(&consumer.queue).expect("a cancel for a deleted queue");
            assert!(queue.ready.is_empty() || !self.has_room(tag), "{tag} is left waiting");
        }
        for channel in self.channels.values() {
            if let Mode::Confirm { published, confirmed } = channel.mode {
                assert_eq!(confirmed, published, "publishes are left unconfirmed");
            }
        }
    }
}
