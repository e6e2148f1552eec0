//! Queues against a simple model. The node comes to rest after each operation, so the model can
//! say exactly what must have happened.

mod checks;
mod state;

use lebre_codec::Method;
use lebre_codec::method::BasicGetEmpty;
use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{AMPLE, Event, Message, Sim, Socket};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use self::state::{Channel, ChannelKey, Consumer, Mode, Model, Queue};
use crate::seeds::for_each_seed;

const CLIENTS: usize = 2;
const QUEUES: usize = 3;
const OPERATIONS: usize = 150;

#[test]
fn queues_match_the_model_within_tiny_limits() {
    for_each_seed(50, |seed| run(Sim::with_random_limits(seed)));
}

#[test]
fn consumers_take_strict_turns_while_connections_have_room() {
    for_each_seed(20, |seed| {
        let mut limits = Sim::with_random_limits(seed).limits;
        limits.delivery_window_bytes = AMPLE;
        limits.unacked_messages = AMPLE as u64;
        run(Sim::new(seed, limits));
    });
}

fn run(sim: Sim) {
    let model = Model { max_unacked: sim.limits.unacked_messages, ..Model::default() };
    let mut case = Case { sim, model };
    for _ in 0..OPERATIONS {
        case.replenish();
        case.operate();
        case.model.check(&mut case.sim, true);
    }
    case.empty_every_queue();
}

struct Case {
    sim: Sim,
    model: Model,
}

impl Case {
    fn call(&mut self, (client, number): ChannelKey, request: Method<'_>) -> Event {
        self.sim.call(client, number, request)
    }

    fn call_ok(&mut self, (client, number): ChannelKey, request: Method<'_>) {
        self.sim.call_ok(client, number, request);
    }

    /// Replaces the clients and queues that have gone.
    fn replenish(&mut self) {
        while self.model.channels.len() < 2 * CLIENTS {
            let client = self.sim.connect();
            self.select_mode((client, 1));
            self.open((client, 2));
        }
        while self.model.queues.len() < QUEUES {
            let kinds = [Kind::Transient, Kind::Durable, Kind::AutoDelete, Kind::Quorum];
            let kind = *kinds.choose(&mut self.sim.rng).unwrap();
            let name = format!("q{}", self.model.tick());
            let shard = self.sim.rng.random_range(0..2);
            let client = self.model.channels.keys().next().unwrap().0;
            self.sim.declare(client, &name, kind, shard);
            self.call_ok((client, 1), requests::bind_to_fanout(&name));
            self.model.queues.insert(name, Queue { kind, shard, ready: [].into() });
        }
    }

    fn open(&mut self, channel: ChannelKey) {
        self.call_ok(channel, requests::OPEN);
        self.select_mode(channel);
    }

    fn select_mode(&mut self, channel: ChannelKey) {
        let mode = match self.sim.rng.random_range(0..4) {
            0 => Mode::Plain,
            1 => {
                self.call_ok(channel, requests::TX_SELECT);
                Mode::Transaction(Vec::new())
            }
            _ => {
                self.call_ok(channel, requests::CONFIRM_SELECT);
                Mode::Confirm { published: 0, confirmed: 0 }
            }
        };
        self.model.channels.insert(channel, Channel { mode, ..Channel::default() });
    }

    fn operate(&mut self) {
        let rng = &mut self.sim.rng;
        let channel = *self.model.channels.keys().choose(rng).unwrap();
        let queue = self.model.queues.keys().choose(rng).unwrap().clone();
        match rng.random_range(0..100) {
            0..22 => self.publish(channel, &queue),
            22..46 => self.settle(channel),
            46..54 => self.get(channel, &queue),
            54..62 => self.consume(channel, queue),
            62..69 => self.set_prefetch(channel),
            69..73 => self.cancel(channel),
            73..83 => self.end_transaction(channel),
            83..86 => self.recover(channel),
            86..90 => self.inspect(channel, &queue),
            90..92 => {
                let count = self.model.ready(&queue).drain(..).count();
                assert_eq!(self.call(channel, requests::purge(&queue)), Event::Removed(count));
            }
            92..94 => self.delete(channel, &queue),
            94..97 => {
                self.call_ok(channel, requests::CLOSE);
                self.model.close(channel);
                self.open(channel);
            }
            97 => self.disconnect(channel.0),
            _ => {
                self.sim.journal.sync_all();
                self.sim.crash();
                self.model.restart();
            }
        }
    }

    fn publish(&mut self, channel: ChannelKey, queue: &str) {
        let rng = &mut self.sim.rng;
        let target = rng.random_ratio(3, 4).then_some(queue);
        let queues: Vec<_> = match target {
            Some(queue) => vec![queue.to_owned()],
            None => self.model.queues.keys().cloned().collect(),
        };
        let persistence = *[0.0, 0.5, 0.9, 1.0].choose(rng).unwrap();
        for _ in 0..*[1, 2, 3, 5, 8, 20, 90].choose(rng).unwrap() {
            let message = Message::random(self.model.tick(), rng.random_bool(persistence), rng);
            self.sim.sockets[channel.0].publish(channel.1, target, message);
            match &mut self.model.channel(channel).mode {
                Mode::Plain => {}
                Mode::Confirm { published, .. } => *published += 1,
                Mode::Transaction(publishes) => {
                    publishes.push((queues.clone(), message));
                    continue;
                }
            }
            self.model.enqueue(&queues, message);
        }
    }

    fn settle(&mut self, channel: ChannelKey) {
        let rng = &mut self.sim.rng;
        let mut tags = self.model.open_tags(channel);
        let Some(&tag) = tags.choose(rng) else { return };
        let multiple = rng.random();
        let requeue = rng.random_ratio(1, 3);
        let tag = if multiple && rng.random_ratio(1, 4) { 0 } else { tag };
        let method = match (multiple, requeue, rng.random()) {
            (_, false, true) => requests::ack(tag, multiple),
            (false, _, _) if rng.random() => requests::reject(tag, requeue),
            _ => requests::nack(tag, multiple, requeue),
        };
        self.sim.sockets[channel.0].send(channel.1, method);
        tags.retain(|&open| open == tag || tag == 0 || (multiple && open < tag));
        for tag in tags {
            let state = self.model.channel(channel);
            if let Mode::Transaction(_) = state.mode {
                state.unacked.get_mut(&tag).unwrap().pending_requeue = Some(requeue);
            } else {
                self.model.settle(channel, tag, requeue);
            }
        }
    }

    fn end_transaction(&mut self, channel: ChannelKey) {
        let state = self.model.channel(channel);
        let Mode::Transaction(publishes) = &mut state.mode else { return };
        let publishes = std::mem::take(publishes);
        let unacked = state.unacked.iter_mut();
        let settlements: Vec<_> = unacked
            .filter_map(|(tag, unacked)| Some((*tag, unacked.pending_requeue.take()?)))
            .collect();
        if self.sim.rng.random_ratio(1, 4) {
            return self.call_ok(channel, requests::ROLLBACK);
        }
        self.call_ok(channel, requests::COMMIT);
        let is_atomic = publishes.is_empty() || settlements.is_empty();
        for (queues, message) in publishes {
            self.model.enqueue(&queues, message);
        }
        for (tag, requeue) in settlements {
            self.model.settle(channel, tag, requeue);
        }
        self.model.check(&mut self.sim, is_atomic);
    }

    fn recover(&mut self, channel: ChannelKey) {
        self.call_ok(channel, requests::RECOVER);
        for tag in self.model.open_tags(channel) {
            self.model.settle(channel, tag, true);
        }
    }

    fn get(&mut self, channel: ChannelKey, queue: &str) {
        let no_ack = self.sim.rng.random_ratio(1, 3);
        let answer = self.call(channel, requests::get(queue, no_ack));
        if self.model.ready(queue).is_empty() {
            assert_eq!(answer, Event::Other(BasicGetEmpty::ID));
        } else if no_ack || self.model.may_hold_more(channel.0, queue) {
            let Event::Got { delivery, remaining } = answer else { panic!("{answer:?}") };
            self.model.count_tag(channel, &delivery);
            self.model.hand_over((queue, 0), channel, &delivery, no_ack);
            assert_eq!(remaining, self.model.ready(queue).len());
        } else {
            self.reopen_after_refusal(channel, &answer);
        }
    }

    fn reopen_after_refusal(&mut self, channel: ChannelKey, answer: &Event) {
        assert_eq!(*answer, Event::ChannelClosed(406));
        self.sim.sockets[channel.0].send(channel.1, requests::CLOSE_OK);
        self.model.close(channel);
        self.open(channel);
    }

    fn consume(&mut self, channel: ChannelKey, queue: String) {
        let now = self.model.tick();
        let no_ack = self.sim.rng.random_ratio(1, 8);
        let tag = format!("c{now}");
        let prefetch = self.model.channel(channel).prefetch;
        self.call_ok(channel, requests::consume(&queue, &tag, no_ack));
        let consumer =
            Consumer { channel, queue, no_ack, prefetch, last_served: 0, waiting_since: now };
        self.model.consumers.insert(tag, consumer);
    }

    fn set_prefetch(&mut self, channel: ChannelKey) {
        let count = *[0, 1, 2, 3, 7, 40].choose(&mut self.sim.rng).unwrap();
        let global = self.sim.rng.random();
        self.call_ok(channel, requests::qos(count, global));
        let state = self.model.channel(channel);
        (state.prefetch, state.global_prefetch) =
            if global { (state.prefetch, count) } else { (count, 0) };
    }

    fn cancel(&mut self, channel: ChannelKey) {
        if let Some(tag) = self.model.consumers_on(channel).choose(&mut self.sim.rng) {
            self.call_ok(channel, requests::cancel(tag));
            self.model.cancel(tag);
        }
    }

    fn inspect(&mut self, channel: ChannelKey, queue: &str) {
        let messages = self.model.ready(queue).len();
        let consumers = self.model.consumer_count(queue);
        let answer = self.call(channel, requests::inspect(queue));
        assert_eq!(answer, Event::Declared { messages, consumers });
    }

    fn delete(&mut self, channel: ChannelKey, queue: &str) {
        let [if_unused, if_empty] = [(); 2].map(|()| self.sim.rng.random_ratio(1, 4));
        let answer = self.call(channel, requests::delete_if(queue, if_unused, if_empty));
        let count = self.model.ready(queue).len();
        if (if_empty && count > 0) || (if_unused && self.model.consumer_count(queue) > 0) {
            return self.reopen_after_refusal(channel, &answer);
        }
        assert_eq!(answer, Event::Removed(count));
        self.model.queues.remove(queue);
    }

    fn disconnect(&mut self, client: usize) {
        self.sim.sockets[client].hang_up();
        self.model.close((client, 1));
        self.model.close((client, 2));
    }

    fn empty_every_queue(mut self) {
        while let Some(&(client, _)) = self.model.channels.keys().next() {
            self.disconnect(client);
            self.model.check(&mut self.sim, true);
        }
        assert!(self.sim.sockets.iter().all(Socket::is_closed));
        let client = self.sim.connect();
        for name in self.model.queues.keys().cloned().collect::<Vec<_>>() {
            if self.sim.rng.random() {
                let count = self.model.ready(&name).len();
                assert_eq!(self.call((client, 1), requests::delete(&name)), Event::Removed(count));
            } else {
                for delivery in self.sim.drain(&name) {
                    self.model.hand_over((&name, 0), (client, 1), &delivery, true);
                }
                assert!(self.model.ready(&name).is_empty(), "{name} lost messages");
            }
        }
        self.sim.assert_nothing_is_left();
    }
}
