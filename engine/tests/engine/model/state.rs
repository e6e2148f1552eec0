//! What queues and channels should hold, kept in the plainest way.

use std::collections::{BTreeMap, VecDeque};

use lebre_simulator::requests::Kind;
use lebre_simulator::sim::{Delivery, Message};

/// A client and a channel number.
pub type ChannelKey = (usize, u16);

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub message: Message,
    /// Its place in the queue, to which a requeue returns it.
    pub place: u64,
    /// Unknown for a message that was waiting at a restart.
    pub redelivered: Option<bool>,
}

pub struct Queue {
    pub kind: Kind,
    pub shard: u16,
    pub ready: VecDeque<Entry>,
}

pub struct Unacked {
    pub queue: String,
    pub entry: Entry,
    /// Empty for a get.
    pub consumer: String,
    /// Set once an open transaction has settled it: whether that was a requeue.
    pub pending_requeue: Option<bool>,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Plain,
    Confirm {
        published: u64,
        confirmed: u64,
    },
    Transaction(Vec<(Vec<String>, Message)>),
}

#[derive(Default)]
pub struct Channel {
    pub mode: Mode,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub last_tag: u64,
    pub unacked: BTreeMap<u64, Unacked>,
}

pub struct Consumer {
    pub channel: ChannelKey,
    pub queue: String,
    pub no_ack: bool,
    pub prefetch: u16,
    pub last_served: u64,
    /// Since when it has had room and no delivery.
    pub waiting_since: u64,
}

/// No queue name or consumer tag is used twice.
#[derive(Default)]
pub struct Model {
    pub queues: BTreeMap<String, Queue>,
    pub channels: BTreeMap<ChannelKey, Channel>,
    pub consumers: BTreeMap<String, Consumer>,
    pub max_unacked: u64,
    pub clock: u64,
}

impl Model {
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn channel(&mut self, key: ChannelKey) -> &mut Channel {
        self.channels.get_mut(&key).unwrap()
    }

    pub fn ready(&mut self, queue: &str) -> &mut VecDeque<Entry> {
        &mut self.queues.get_mut(queue).unwrap().ready
    }

    pub fn consumer_count(&self, queue: &str) -> usize {
        self.consumers.values().filter(|consumer| consumer.queue == queue).count()
    }

    pub fn enqueue(&mut self, queues: &[String], message: Message) {
        let entry = Entry { message, place: self.tick(), redelivered: Some(false) };
        for name in queues {
            if let Some(queue) = self.queues.get_mut(name) {
                queue.ready.push_back(entry);
            }
        }
    }

    pub fn settle(&mut self, channel: ChannelKey, tag: u64, requeue: bool) {
        let Unacked { queue, entry, .. } = self.channel(channel).unacked.remove(&tag).unwrap();
        if let Some(queue) = self.queues.get_mut(&queue).filter(|_| requeue) {
            let index = queue.ready.partition_point(|other| other.place < entry.place);
            queue.ready.insert(index, Entry { redelivered: Some(true), ..entry });
        }
    }

    /// The tags that a client may still settle.
    pub fn open_tags(&self, channel: ChannelKey) -> Vec<u64> {
        let unacked = self.channels[&channel].unacked.iter();
        unacked
            .filter(|(_, unacked)| unacked.pending_requeue.is_none())
            .map(|(tag, _)| *tag)
            .collect()
    }

    pub fn cancel(&mut self, tag: &str) {
        let queue = self.consumers.remove(tag).unwrap().queue;
        if self.queues[&queue].kind == Kind::AutoDelete && self.consumer_count(&queue) == 0 {
            self.queues.remove(&queue);
        }
    }

    pub fn consumers_on(&self, channel: ChannelKey) -> Vec<String> {
        let on_channel = self.consumers.iter().filter(|(_, consumer)| consumer.channel == channel);
        on_channel.map(|(tag, _)| tag.clone()).collect()
    }

    pub fn close(&mut self, channel: ChannelKey) {
        for tag in self.consumers_on(channel) {
            self.cancel(&tag);
        }
        while let Some(&tag) = self.channels[&channel].unacked.keys().next() {
            self.settle(channel, tag, true);
        }
        self.channels.remove(&channel);
    }

    /// A restart with every write on disk.
    pub fn restart(&mut self) {
        self.consumers.clear();
        while let Some(&channel) = self.channels.keys().next() {
            self.close(channel);
        }
        self.queues.retain(|_, queue| queue.kind != Kind::Transient);
        for queue in self.queues.values_mut() {
            queue.ready.retain(|entry| queue.kind.keeps(entry.message.persistent));
            for entry in &mut queue.ready {
                entry.redelivered = entry.redelivered.filter(|flag| *flag);
            }
        }
    }

    /// Whether a client is below the limit on what it holds from a queue's shard.
    pub fn may_hold_more(&self, client: usize, queue: &str) -> bool {
        let shard = self.queues[queue].shard;
        let channels = self.channels.range((client, 0)..(client + 1, 0));
        let held = channels.flat_map(|(_, channel)| channel.unacked.values());
        let held = held.filter(|unacked| {
            self.queues.get(&unacked.queue).is_some_and(|queue| queue.shard == shard)
        });
        (held.count() as u64) < self.max_unacked
    }

    /// Whether a consumer is below every limit. No-ack ones have none but the global prefetch.
    pub fn has_room(&self, tag: &str) -> bool {
        let consumer = &self.consumers[tag];
        let channel = &self.channels[&consumer.channel];
        let is_below = |limit: u16, counts: &dyn Fn(&str) -> bool| {
            let held = channel.unacked.values().filter(|unacked| counts(&unacked.consumer));
            limit == 0 || held.count() < limit.into()
        };
        is_below(channel.global_prefetch, &|holder| !holder.is_empty())
            && (consumer.no_ack
                || (is_below(consumer.prefetch, &|holder| holder == tag)
                    && self.may_hold_more(consumer.channel.0, &consumer.queue)))
    }

    /// Moves the message at `index` to a channel, if that is what was delivered.
    pub fn hand_over(
        &mut self,
        (queue, index): (&str, usize),
        channel: ChannelKey,
        delivery: &Delivery,
        no_ack: bool,
    ) {
        let entry = self.ready(queue).remove(index).expect("a message that is ready");
        assert_eq!(delivery.message, entry.message, "{queue} delivered out of order");
        let flag = delivery.redelivered;
        assert_eq!(flag, entry.redelivered.unwrap_or(flag), "the flag of {delivery:?}");
        if !no_ack {
            let queue = queue.to_owned();
            let consumer = delivery.consumer.clone();
            let unacked = Unacked { queue, entry, consumer, pending_requeue: None };
            self.channel(channel).unacked.insert(delivery.tag, unacked);
        }
    }
}
