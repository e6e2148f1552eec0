//! One channel of a client that does things at random, without waiting for answers.

use std::collections::{BTreeMap, VecDeque};

use lebre_codec::Method;
use lebre_codec::method::{ChannelCloseOk, TxCommitOk};
use lebre_simulator::requests;
use lebre_simulator::sim::{AMPLE, Delivery, Event, Message, Sim};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::ledger::{Fate, Ledger, Placed};
use super::{QUEUES, RECEIPTS, SHARED, VOLATILE};

const MAX_UNREAD_BYTES: usize = 20_000;
const MAX_CALLS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Publishes with confirms, and consumes.
    Plain,
    /// Publishes without confirms, and consumes.
    Trusting,
    /// Consumes, and publishes a receipt in the transaction that acks.
    Transactional,
    /// Also purges and deletes, and so keeps to a queue of which little is promised.
    Destructive,
}

/// What a request means once it is answered.
enum Call {
    Other,
    Get(usize),
    Qos { global_prefetch: u16 },
    Commit { receipt: u64, acked: Vec<Placed> },
}

pub struct Worker {
    pub client: usize,
    pub channel: u16,
    id: u64,
    role: Role,
    is_closing: bool,
    calls: VecDeque<Call>,
    unconfirmed: VecDeque<u64>,
    confirmed: u64,
    prefetch: u16,
    global_prefetch: u16,
    /// The queue and prefetch of every consumer that it has started.
    consumers: BTreeMap<String, (usize, u16)>,
    active: Vec<String>,
    held: BTreeMap<u64, (Placed, String)>,
}

impl Worker {
    pub fn open(client: usize, channel: u16, sim: &mut Sim, ledger: &mut Ledger) -> Self {
        let roles = [
            Role::Plain,
            Role::Plain,
            Role::Plain,
            Role::Trusting,
            Role::Transactional,
            Role::Destructive,
        ];
        let mut worker = Self {
            client,
            channel,
            id: ledger.next_id(),
            role: *roles.choose(&mut sim.rng).unwrap(),
            is_closing: false,
            calls: VecDeque::new(),
            unconfirmed: VecDeque::new(),
            confirmed: 0,
            prefetch: 0,
            global_prefetch: 0,
            consumers: BTreeMap::new(),
            active: Vec::new(),
            held: BTreeMap::new(),
        };
        worker.call(sim, requests::OPEN, Call::Other);
        match worker.role {
            Role::Trusting => {}
            Role::Transactional => worker.call(sim, requests::TX_SELECT, Call::Other),
            _ => worker.call(sim, requests::CONFIRM_SELECT, Call::Other),
        }
        ledger.clients.insert(worker.id, client);
        worker
    }

    fn send(&self, sim: &mut Sim, method: Method<'_>) {
        sim.sockets[self.client].send(self.channel, method);
    }

    fn call(&mut self, sim: &mut Sim, method: Method<'_>, call: Call) {
        self.send(sim, method);
        self.calls.push_back(call);
    }

    pub fn act(&mut self, sim: &mut Sim, ledger: &mut Ledger) {
        let is_backed_up =
            sim.sockets[self.client].sent.len() > MAX_UNREAD_BYTES || self.calls.len() > MAX_CALLS;
        if self.is_closing || is_backed_up {
            return;
        }
        let is_destructive = self.role == Role::Destructive;
        let queue = if is_destructive { VOLATILE } else { sim.rng.random_range(SHARED) };
        let (name, kind) = QUEUES[queue];
        match sim.rng.random_range(0..100) {
            0..25 if self.role != Role::Transactional => self.publish(queue, sim, ledger),
            25..35 if self.active.len() < 3 => {
                let tag = format!("c{}", ledger.next_id());
                self.call(sim, requests::consume(name, &tag, false), Call::Other);
                self.consumers.insert(tag.clone(), (queue, self.prefetch));
                self.active.push(tag);
            }
            35..38 if !self.active.is_empty() => {
                let tag = self.active.remove(0);
                self.call(sim, requests::cancel(&tag), Call::Other);
            }
            38..43 => {
                let count = sim.rng.random_range(0..8);
                let global = sim.rng.random();
                self.prefetch = if global { self.prefetch } else { count };
                let global_prefetch = if global { count } else { 0 };
                self.call(sim, requests::qos(count, global), Call::Qos { global_prefetch });
            }
            // A get at the unacked limit would close the channel, and drop the acks behind it.
            43..48 if is_destructive || sim.limits.unacked_messages == AMPLE as u64 => {
                self.call(sim, requests::get(name, false), Call::Get(queue));
            }
            48 => {
                self.give_up(ledger);
                self.call(sim, requests::CLOSE, Call::Other);
            }
            49..56 if is_destructive => self.call(sim, requests::purge(name), Call::Other),
            56..58 if is_destructive => self.call(sim, requests::delete(name), Call::Other),
            58..70 if is_destructive => self.call(sim, requests::declare(name, kind), Call::Other),
            _ => self.settle_some(sim, ledger),
        }
    }

    fn publish(&mut self, queue: usize, sim: &mut Sim, ledger: &mut Ledger) {
        let fans_out = queue != VOLATILE && sim.rng.random_ratio(1, 5);
        let (queues, name) =
            if fans_out { (SHARED, None) } else { (queue..queue + 1, Some(QUEUES[queue].0)) };
        let persistence = *[0.0, 0.7, 1.0, 1.0].choose(&mut sim.rng).unwrap();
        for _ in 0..*[1, 1, 2, 4, 8, 30].choose(&mut sim.rng).unwrap() {
            let persistent = sim.rng.random_bool(persistence);
            let message = Message::random(ledger.next_id(), persistent, &mut sim.rng);
            sim.sockets[self.client].publish(self.channel, name, message);
            queues.clone().for_each(|queue| ledger.published(queue, message, self.id));
            self.unconfirmed.extend((self.role != Role::Trusting).then_some(message.id));
        }
    }

    fn settle_some(&mut self, sim: &mut Sim, ledger: &mut Ledger) {
        let Some(&tag) = self.held.keys().choose(&mut sim.rng) else { return };
        let multiple = sim.rng.random();
        if sim.rng.random_ratio(3, 4) {
            self.ack(tag, multiple, sim, ledger);
        } else if self.role == Role::Transactional {
            let receipt = self.publish_receipt(sim, ledger);
            ledger.set_fate((RECEIPTS, receipt), Fate::Gone);
            self.send(sim, requests::ack(tag, multiple));
            self.call(sim, requests::ROLLBACK, Call::Other);
        } else {
            self.send(sim, requests::nack(tag, multiple, true));
            self.let_go(tag, multiple, Fate::Ready, ledger);
        }
    }

    /// Returns whether there was anything to ack.
    pub fn ack_all(&mut self, sim: &mut Sim, ledger: &mut Ledger) -> bool {
        let last = self.held.keys().last().copied();
        last.inspect(|&tag| self.ack(tag, true, sim, ledger)).is_some()
    }

    fn ack(&mut self, tag: u64, multiple: bool, sim: &mut Sim, ledger: &mut Ledger) {
        // The ack goes first, so that only the commit can put the two in the right order.
        self.send(sim, requests::ack(tag, multiple));
        let receipt = (self.role == Role::Transactional).then(|| self.publish_receipt(sim, ledger));
        let acked = self.let_go(tag, multiple, Fate::Acked { receipt }, ledger);
        if let Some(receipt) = receipt {
            self.call(sim, requests::COMMIT, Call::Commit { receipt, acked });
        }
    }

    fn publish_receipt(&self, sim: &mut Sim, ledger: &mut Ledger) -> u64 {
        let message = Message::random(ledger.next_id(), true, &mut sim.rng);
        sim.sockets[self.client].publish(self.channel, Some(QUEUES[RECEIPTS].0), message);
        ledger.published(RECEIPTS, message, self.id);
        message.id
    }

    fn let_go(&mut self, tag: u64, multiple: bool, fate: Fate, ledger: &mut Ledger) -> Vec<Placed> {
        let tags = if multiple { 0..=tag } else { tag..=tag };
        let placed: Vec<_> =
            self.held.extract_if(tags, |_, _| true).map(|(_, held)| held.0).collect();
        for &placed in &placed {
            ledger.set_fate(placed, fate);
        }
        placed
    }

    /// To be called when its channel or connection is about to end.
    pub fn give_up(&mut self, ledger: &mut Ledger) {
        self.is_closing = true;
        self.let_go(u64::MAX, true, Fate::Ready, ledger);
    }

    pub fn hear(&mut self, event: Event, sim: &mut Sim, ledger: &mut Ledger) {
        match event {
            Event::Delivered(delivery) => {
                let (queue, prefetch) = self.consumers[&delivery.consumer];
                self.hold(queue, &delivery, ledger);
                if !ledger.allows_repeats {
                    self.check_prefetch(&delivery.consumer, prefetch);
                }
            }
            Event::Confirmed { tag, multiple } => {
                assert!(tag == self.confirmed + 1 || (multiple && tag > self.confirmed));
                for _ in std::mem::replace(&mut self.confirmed, tag)..tag {
                    ledger.confirmed(self.unconfirmed.pop_front().expect("a publish to confirm"));
                }
            }
            Event::Cancelled(tag) => self.active.retain(|active| *active != tag),
            Event::ChannelClosed(code) => {
                assert!(self.role == Role::Destructive && matches!(code, 404 | 406), "{code}");
                self.send(sim, requests::CLOSE_OK);
                // If two closes crossed, the answer to ours is still to come.
                if !self.is_closing {
                    *self = Self::open(self.client, self.channel, sim, ledger);
                }
            }
            Event::Other(ChannelCloseOk::ID) => {
                *self = Self::open(self.client, self.channel, sim, ledger);
            }
            answer => self.answered(answer, ledger),
        }
    }

    fn answered(&mut self, answer: Event, ledger: &mut Ledger) {
        match (self.calls.pop_front().expect("a request to answer"), answer) {
            (Call::Get(queue), Event::Got { delivery, .. }) => self.hold(queue, &delivery, ledger),
            (Call::Qos { global_prefetch }, _) => self.global_prefetch = global_prefetch,
            (Call::Commit { receipt, acked }, answer) => {
                assert_eq!(answer, Event::Other(TxCommitOk::ID));
                ledger.confirmed(receipt);
                for placed in acked {
                    ledger.set_fate(placed, Fate::Gone);
                }
            }
            _ => {}
        }
    }

    fn hold(&mut self, queue: usize, delivery: &Delivery, ledger: &mut Ledger) {
        ledger.saw(queue, delivery, self.id);
        if !self.is_closing {
            let placed = (queue, delivery.message.id);
            ledger.take(placed, Fate::Held, self.id);
            self.held.insert(delivery.tag, (placed, delivery.consumer.clone()));
        }
    }

    fn check_prefetch(&self, consumer: &str, prefetch: u16) {
        let holders = || self.held.values().map(|(_, holder)| holder);
        let own = holders().filter(|holder| *holder == consumer).count();
        assert!(prefetch == 0 || own <= prefetch.into(), "{own} held on a prefetch of {prefetch}");
        let is_changing = self.calls.iter().any(|call| matches!(call, Call::Qos { .. }));
        let all = holders().filter(|tag| !tag.is_empty()).count();
        let limit = self.global_prefetch;
        assert!(
            is_changing || limit == 0 || all <= limit.into(),
            "{all} held on a global prefetch of {limit}"
        );
    }

    /// For when the node is at rest. The queues from which a consumer could take more.
    pub fn queues_with_room(&self) -> impl Iterator<Item = usize> {
        let is_below = |limit: u16, counts: &dyn Fn(&str) -> bool| {
            limit == 0
                || self.held.values().filter(|(_, holder)| counts(holder)).count() < limit.into()
        };
        self.active.iter().filter_map(move |tag| {
            let (queue, prefetch) = self.consumers[tag];
            (is_below(prefetch, &|holder| holder == tag)
                && is_below(self.global_prefetch, &|holder| !holder.is_empty()))
            .then_some(queue)
        })
    }

    /// For when the node is at rest and this holds nothing. Returns the queues that it consumes.
    pub fn assert_is_owed_nothing(&self) -> impl Iterator<Item = usize> {
        assert!(self.calls.is_empty(), "a request was never answered");
        assert!(self.unconfirmed.is_empty(), "a publish was never confirmed");
        self.active.iter().map(|tag| self.consumers[tag].0)
    }
}
