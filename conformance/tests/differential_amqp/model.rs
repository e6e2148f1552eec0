//! What a client can know of a virtual host from the answers that it has had. The model predicts
//! nothing: it only guides the choice of steps.

use std::collections::{BTreeMap, BTreeSet};

use crate::step::{
    Action, Binding, CHANNELS, Destination, Exchange, Name, Queue, Step, Tag, Verb, channels_of,
    connection_of,
};

#[derive(Default)]
pub struct Model {
    pub queues: BTreeMap<Name, KnownQueue>,
    pub exchanges: BTreeMap<Name, Exchange>,
    pub bindings: Vec<Binding>,
    pub channels: [Channel; CHANNELS],
    pub has_used_priorities: bool,
    /// Every name that a quorum queue has had.
    pub quorum_names: BTreeSet<Name>,
}

pub struct KnownQueue {
    pub spec: Queue,
    /// The connection that declared the queue.
    pub connection: usize,
    pub ready: u32,
    /// The most messages that have been ready since the queue was last empty.
    pub peak: u32,
    /// At most this many of the ready messages were requeued.
    pub requeued: u32,
    pub may_hold_expired: bool,
}

#[derive(Default)]
pub struct Channel {
    pub held: Vec<Held>,
    pub consumer: Option<Consumer>,
    pub confirming: bool,
    pub awaits_confirm: bool,
    /// In a transaction, the queues that its publishes may reach.
    pub transaction: Option<BTreeSet<Name>>,
    /// Whether one of the transaction's queues has since been deleted.
    pub has_lost_target: bool,
}

#[derive(Clone, Copy)]
pub struct Consumer {
    pub queue: Name,
    pub no_ack: bool,
}

/// A delivery that has not been settled for good.
pub struct Held {
    pub tag: u64,
    /// `None` once the queue is deleted.
    pub queue: Option<Name>,
    pub redelivered: bool,
    pub delivery_count: i64,
    /// Whether the delivery went to a consumer that is still there.
    pub has_consumer: bool,
    /// The queues in which the message has died.
    pub deaths: Vec<String>,
    pub uncommitted: Option<Verb>,
}

impl Channel {
    pub fn unsettled(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().filter(|held| held.uncommitted.is_none())
    }

    pub fn resolve(&self, tag: Tag) -> u64 {
        match tag {
            Tag::Held(position) => {
                self.unsettled().take(position + 1).last().map_or(1, |held| held.tag)
            }
            Tag::Literal(tag) => tag,
        }
    }

    pub fn covered_by(&self, verb: Verb, tag: Tag) -> impl Iterator<Item = &Held> {
        let tag = self.resolve(tag);
        self.unsettled().filter(move |held| {
            held.tag == tag || verb.is_multiple() && (held.tag < tag || tag == 0)
        })
    }
}

impl Model {
    pub fn is_quorum(&self, queue: Name) -> bool {
        self.queues.get(queue).is_some_and(|known| known.spec.is_quorum())
    }

    /// Notes a step as if it succeeded. If it does not, its channel is reset anyway.
    pub fn note_sent(&mut self, step: &Step) {
        let reach = match &step.action {
            Action::Publish(message) => self.reach(message.exchange, Some(&message.keys())),
            _ => BTreeSet::new(),
        };
        let channel = &mut self.channels[step.channel];
        match step.action {
            Action::Publish(ref message) => {
                self.has_used_priorities |= message.priority.is_some();
                channel.awaits_confirm = channel.confirming;
                for (name, queue) in &mut self.queues {
                    queue.may_hold_expired |=
                        reach.contains(name) && message.expiration == Some("0");
                }
                if let Some(transaction) = &mut channel.transaction {
                    transaction.extend(reach);
                }
            }
            Action::Consume { queue, no_ack, .. } => {
                channel.consumer = Some(Consumer { queue, no_ack });
            }
            Action::Settle { verb, tag } => {
                let tags: Vec<_> = channel.covered_by(verb, tag).map(|held| held.tag).collect();
                if tags.contains(&channel.resolve(tag)) || channel.resolve(tag) == 0 {
                    for held in channel.held.iter_mut().filter(|held| tags.contains(&held.tag)) {
                        held.uncommitted = Some(verb);
                    }
                }
                if channel.transaction.is_none() {
                    self.commit(step.channel);
                }
            }
            Action::Recover => self.release(step.channel, |held| held.uncommitted.is_none()),
            Action::ConfirmSelect => channel.confirming = true,
            Action::TxSelect => _ = channel.transaction.get_or_insert_default(),
            Action::Commit => self.commit(step.channel),
            Action::Rollback => {
                channel.has_lost_target = false;
                channel.transaction.iter_mut().for_each(BTreeSet::clear);
                for held in &mut channel.held {
                    held.uncommitted = None;
                }
            }
            _ => {}
        }
    }

    /// Notes what a step changes only if the broker accepts it.
    pub fn note_accepted(&mut self, step: &Step) {
        match &step.action {
            Action::DeclareQueue(spec) => {
                self.quorum_names.extend(spec.is_quorum().then_some(spec.name));
                self.queues.entry(spec.name).or_insert_with(|| KnownQueue {
                    spec: spec.clone(),
                    connection: connection_of(step.channel),
                    ready: 0,
                    peak: 0,
                    requeued: 0,
                    may_hold_expired: false,
                });
            }
            Action::DeclareExchange(spec) => {
                self.exchanges.entry(spec.name).or_insert_with(|| spec.clone());
            }
            Action::DeleteQueue { name, .. } => self.forget(Destination::Queue(name)),
            Action::DeleteExchange { name, .. } => self.forget(Destination::Exchange(name)),
            Action::Bind(binding) => self.bindings.push(binding.clone()),
            Action::Unbind(binding) => self.bindings.retain(|other| other != binding),
            Action::Cancel => {
                let channel = &mut self.channels[step.channel];
                channel.consumer = None;
                for held in &mut channel.held {
                    held.has_consumer = false;
                }
            }
            _ => {}
        }
    }

    pub fn note_delivery(&mut self, channel: usize, held: Held, no_ack: bool) {
        if let Some(queue) = held.queue.and_then(|name| self.queues.get_mut(name)) {
            queue.requeued = queue.requeued.saturating_sub(held.redelivered.into());
        }
        if !no_ack {
            self.channels[channel].held.push(held);
        }
    }

    pub fn note_channel_closed(&mut self, channel: usize) {
        self.release(channel, |_| true);
        self.channels[channel] = Channel::default();
    }

    pub fn note_connection_closed(&mut self, connection: usize) {
        for channel in channels_of(connection) {
            self.note_channel_closed(channel);
        }
    }

    pub fn forget(&mut self, gone: Destination) {
        self.bindings.retain(|binding| {
            binding.destination != gone && Destination::Exchange(binding.source) != gone
        });
        match gone {
            Destination::Exchange(name) => _ = self.exchanges.remove(name),
            Destination::Queue(name) => {
                self.queues.remove(name);
                for channel in &mut self.channels {
                    channel.has_lost_target |=
                        channel.transaction.as_ref().is_some_and(|targets| targets.contains(name));
                }
                for held in self.channels.iter_mut().flat_map(|channel| &mut channel.held) {
                    held.queue.take_if(|queue| *queue == name);
                }
            }
        }
    }

    fn commit(&mut self, channel: usize) {
        self.release(channel, |held| held.uncommitted.is_some_and(Verb::requeues));
        let channel = &mut self.channels[channel];
        channel.held.retain(|held| held.uncommitted.is_none());
        channel.has_lost_target = false;
        channel.transaction.iter_mut().for_each(BTreeSet::clear);
    }

    fn release(&mut self, channel: usize, is_requeued: impl Fn(&Held) -> bool) {
        for held in self.channels[channel].held.extract_if(.., |held| is_requeued(held)) {
            if let Some(queue) = held.queue.and_then(|name| self.queues.get_mut(name)) {
                queue.requeued += 1;
            }
        }
    }

    /// Every queue that a message might reach, and perhaps more. `None` stands for any keys.
    pub fn reach(&self, exchange: Name, keys: Option<&[Name]>) -> BTreeSet<Name> {
        let has_key = |key| keys.is_none_or(|keys| keys.contains(&key));
        let mut queues = BTreeSet::new();
        let mut visited = BTreeSet::new();
        let mut pending = vec![exchange];
        while let Some(name) = pending.pop() {
            if !visited.insert(name) {
                continue;
            }
            if name.is_empty() {
                queues.extend(self.queues.keys().filter(|&&queue| has_key(queue)));
            }
            let spec = self.exchanges.get(name);
            pending.extend(spec.and_then(|spec| spec.arguments.text("alternate-exchange")));
            for binding in self.bindings.iter().filter(|binding| binding.source == name) {
                let is_literal = spec.is_some_and(|spec| {
                    spec.kind == "direct"
                        || spec.kind == "topic" && !binding.key.contains(['*', '#'])
                });
                match binding.destination {
                    _ if is_literal && !has_key(binding.key) => {}
                    Destination::Queue(queue) => _ = queues.insert(queue),
                    Destination::Exchange(next) => pending.push(next),
                }
            }
        }
        queues
    }

    /// The deliveries that a step would put back in their queues, each with its channel.
    pub fn requeued_by(&self, step: &Step) -> Vec<(usize, &Held)> {
        let channel = &self.channels[step.channel];
        let held: Vec<_> = match step.action {
            Action::Settle { verb, tag } if verb.requeues() && channel.transaction.is_none() => {
                channel.covered_by(verb, tag).collect()
            }
            Action::Commit => {
                let held = channel.held.iter();
                held.filter(|held| held.uncommitted.is_some_and(Verb::requeues)).collect()
            }
            Action::Recover => channel.unsettled().collect(),
            Action::CloseChannel => channel.held.iter().collect(),
            Action::CloseConnection => {
                let all = |index: usize| self.channels[index].held.iter().map(move |h| (index, h));
                return channels_of(connection_of(step.channel))
                    .into_iter()
                    .flat_map(all)
                    .collect();
            }
            _ => Vec::new(),
        };
        held.into_iter().map(|held| (step.channel, held)).collect()
    }
}
