//! Judges a history, one event at a time. No I/O.

mod stream;
#[cfg(test)]
mod tests;
mod violation;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use self::stream::Log;
pub use self::violation::Violation;
use crate::history::{Body, ConnectionId, Event, Id, Node, Queue, Route};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub confirmed: u64,
    pub nacked: u64,
    pub republished: u64,
    pub delivered: u64,
    /// Deliveries of a publish that its queue had delivered before.
    pub repeats: u64,
    pub read: u64,
    pub dropped: u64,
}

struct Publish {
    connection: ConnectionId,
    digest: u64,
    route: Route,
    is_confirmed: bool,
}

#[derive(Default)]
struct Confirms {
    last_tag: u64,
    unanswered: BTreeMap<u64, Id>,
}

#[derive(Default)]
pub struct Checker {
    pub counts: Counts,
    pub violations: Vec<Violation>,
    nodes: HashMap<ConnectionId, Node>,
    affected: Vec<Node>,
    have_faults_ended: bool,
    publishes: HashMap<Id, Publish>,
    confirms: HashMap<ConnectionId, Confirms>,
    /// How many publishes of each publisher.
    confirmed: HashMap<u32, u64>,
    delivered: HashSet<(Queue, Id)>,
    unflagged: HashSet<(Queue, Id)>,
    settled: HashSet<(Queue, Id)>,
    /// The messages that are confirmed and not yet settled.
    owed: BTreeSet<(Queue, Id)>,
    /// Each publisher's latest publish that a connection has had from a queue for the first time.
    latest: HashMap<(ConnectionId, Queue, u32), Id>,
    log: Log,
}

impl Checker {
    pub fn observe(&mut self, event: &Event) {
        if let Err(violation) = self.judge(event) {
            self.violations.push(violation);
        }
    }

    /// How many confirmed messages the queues have yet to bring.
    pub fn owed(&self) -> usize {
        self.owed.len()
    }

    pub fn is_owed_by(&self, queue: Queue) -> bool {
        let first = (queue, Id { publisher: 0, number: 0 });
        self.owed.range(first..).next().is_some_and(|(owing, _)| *owing == queue)
    }

    pub fn confirmed_for(&self, publisher: u32) -> u64 {
        self.confirmed.get(&publisher).copied().unwrap_or(0)
    }

    /// Ends the history, once consumers have had every chance. What is still missing is lost.
    pub fn conclude(&mut self) {
        let lost = std::mem::take(&mut self.owed).into_iter();
        self.violations.extend(lost.map(|(queue, id)| Violation::Lost { queue, id }));
    }

    fn judge(&mut self, event: &Event) -> Result<(), Violation> {
        match *event {
            Event::Opened { connection, node } => _ = self.nodes.insert(connection, node),
            Event::Dropped { connection, ref reason } => {
                self.counts.dropped += 1;
                let node = self.nodes[&connection];
                if !self.affected.contains(&node) {
                    return Err(Violation::Dropped { connection, node, reason: reason.clone() });
                }
            }
            Event::Published { connection, body: Body { id, digest }, route, repeats } => {
                self.counts.republished += u64::from(repeats.is_some());
                let publish = Publish { connection, digest, route, is_confirmed: false };
                self.publishes.insert(id, publish);
                let confirms = self.confirms.entry(connection).or_default();
                confirms.last_tag += 1;
                confirms.unanswered.insert(confirms.last_tag, id);
            }
            Event::Answered { connection, tag, multiple, is_ack } => {
                self.answer(connection, tag, multiple, is_ack)?;
            }
            Event::Delivered { connection, queue, body, redelivered } => {
                self.deliver(connection, queue, body, redelivered)?;
            }
            Event::Settled { queue, id } => self.settle(queue, id),
            Event::Subscribed { connection, offset } => self.log.subscribe(connection, offset),
            Event::Read { connection, stream, offset, body } => {
                self.counts.read += 1;
                let follows = self.log.advance(connection, offset);
                let id = self.recognise(stream, body)?;
                if self.have_faults_ended {
                    self.settle(stream, id);
                }
                follows?;
                self.log.place(offset, id)?;
                self.keep_order(connection, stream, id)?;
            }
            Event::Affected(ref nodes) => self.affected.clone_from(nodes),
            Event::FaultsEnded => self.have_faults_ended = true,
        }
        Ok(())
    }

    fn answer(
        &mut self,
        connection: ConnectionId,
        tag: u64,
        multiple: bool,
        is_ack: bool,
    ) -> Result<(), Violation> {
        let unanswered = &mut self.confirms.entry(connection).or_default().unanswered;
        if !unanswered.contains_key(&tag) {
            return Err(Violation::StrayConfirm { connection, tag });
        }
        let tags = if multiple { 0..=tag } else { tag..=tag };
        for (_, id) in unanswered.extract_if(tags, |_, _| true) {
            let publish = self.publishes.get_mut(&id).expect("a tag is a publish's");
            publish.is_confirmed = is_ack;
            if is_ack {
                self.counts.confirmed += 1;
                *self.confirmed.entry(id.publisher).or_default() += 1;
                let queues = publish.route.queues.iter().chain(publish.route.dead_letters);
                let copies = queues.map(|queue| (*queue, id));
                self.owed.extend(copies.filter(|copy| !self.settled.contains(copy)));
            } else {
                self.counts.nacked += 1;
            }
        }
        Ok(())
    }

    /// Connections see things in no reliable order, so a flagged delivery may come first.
    fn deliver(
        &mut self,
        connection: ConnectionId,
        queue: Queue,
        body: Option<Body>,
        redelivered: bool,
    ) -> Result<(), Violation> {
        self.counts.delivered += 1;
        let id = self.recognise(queue, body)?;
        self.counts.repeats += u64::from(!self.delivered.insert((queue, id)));
        if redelivered {
            return Ok(());
        }
        if !self.unflagged.insert((queue, id)) {
            return Err(Violation::UnflaggedRepeat { queue, id });
        }
        if self.publishes[&id].route.dead_letters.contains(&queue) {
            return Ok(());
        }
        self.keep_order(connection, queue, id)
    }

    fn settle(&mut self, queue: Queue, id: Id) {
        self.settled.insert((queue, id));
        self.owed.remove(&(queue, id));
    }

    fn recognise(&self, queue: Queue, body: Option<Body>) -> Result<Id, Violation> {
        let invented = || Violation::Invented { queue, id: body.map(|body| body.id) };
        let Body { id, digest } = body.ok_or_else(invented)?;
        let leads_here = |publish: &&Publish| {
            publish.route.queues.contains(&queue) || publish.route.dead_letters.contains(&queue)
        };
        let publish = self.publishes.get(&id).filter(leads_here).ok_or_else(invented)?;
        if publish.digest == digest { Ok(id) } else { Err(Violation::Altered { queue, id }) }
    }

    /// A publish may be overtaken only if it was left unconfirmed on a lost connection, and only by
    /// the publishes of the next connection.
    fn keep_order(&mut self, reader: ConnectionId, queue: Queue, id: Id) -> Result<(), Violation> {
        let latest = self.latest.entry((reader, queue, id.publisher)).or_insert(id);
        *latest = id.max(*latest);
        let own = &self.publishes[&id];
        let later = &self.publishes[latest];
        if *latest != id && (own.is_confirmed || own.connection == later.connection) {
            return Err(Violation::OutOfOrder { queue, id, after: *latest });
        }
        Ok(())
    }
}
