//! Random queues, exchanges, bindings and messages, from few enough names that they meet.

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use crate::model::Model;
use crate::step::Value::{Bool, Int, Long, Text, Texts};
use crate::step::{Binding, Destination, Exchange, Message, Name, Queue, Table, Value};

pub const QUEUES: [Name; 4] = ["q1", "q2", "q3", "q4"];
pub const EXCHANGES: [Name; 4] = ["x1", "x2", "x3", "x4"];
const KINDS: [Name; 4] = ["direct", "fanout", "topic", "headers"];
const KEYS: [Name; 7] = ["a", "a", "a", "b", "a.b", "a.b.c", ""];
const PATTERNS: [Name; 7] = ["#", "*", "a.*", "a.#", "#.b", "*.b.#", "#.#"];
/// Outlasts any case, so that no answer depends on the clock.
const HOUR_MS: i32 = 3_600_000;

pub struct Dice {
    rng: StdRng,
    /// A case leans to quorum queues or to priorities, since it may not have both.
    likes_quorum: bool,
    published: usize,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        Self { likes_quorum: rng.random_ratio(2, 5), rng, published: 0 }
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.rng.random_ratio(chance, 100)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound)
    }

    pub fn any_of<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        choices.into_iter().choose_stable(&mut self.rng)
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        self.any_of(choices).expect("there is a choice")
    }

    /// A queue's name, nearly always of one that exists.
    pub fn queue_name(&mut self, model: &Model) -> Name {
        let known = self.any_of(model.queues.keys().copied());
        known.filter(|_| self.percent(97)).unwrap_or_else(|| self.pick(QUEUES))
    }

    /// An exchange's name, nearly always of one that exists.
    pub fn exchange_name(&mut self, model: &Model) -> Name {
        let known = self.any_of(model.exchanges.keys().copied());
        let others = EXCHANGES.into_iter().chain(["", "amq.direct", "amq.fanout"]);
        known.filter(|_| self.percent(94)).unwrap_or_else(|| self.pick(others))
    }

    fn integer(&mut self, choices: impl IntoIterator<Item = i32>) -> Value {
        let number = self.pick(choices);
        if self.percent(50) { Int(number) } else { Long(number.into()) }
    }

    pub fn queue(&mut self, name: Name) -> Queue {
        let is_quorum = self.likes_quorum && self.percent(65);
        let mut arguments = self.queue_arguments(is_quorum);
        if is_quorum || self.percent(20) {
            arguments.set("x-queue-type", Text(if is_quorum { "quorum" } else { "classic" }));
        }
        if self.percent(8) {
            self.spoil(&mut arguments);
        }
        Queue {
            name,
            durable: self.percent(if is_quorum { 96 } else { 50 }),
            exclusive: self.percent(if is_quorum { 2 } else { 8 }),
            auto_delete: self.percent(if is_quorum { 2 } else { 12 }),
            arguments,
        }
    }

    fn queue_arguments(&mut self, is_quorum: bool) -> Table {
        let mut arguments = Table::default();
        if self.percent(35) {
            arguments.set("x-max-length", self.integer([0, 1, 1, 2, 2, 3]));
        }
        if self.percent(15) {
            arguments.set("x-max-length-bytes", self.integer([0, 6, 12, 20]));
        }
        if self.percent(if arguments.0.is_empty() { 4 } else { 70 }) {
            let choices = ["drop-head", "reject-publish", "reject-publish-dlx"];
            arguments.set("x-overflow", Text(self.pick(choices)));
        }
        if self.percent(60) {
            let (exchange, key) = if self.percent(50) {
                ("", self.any_of(QUEUES).filter(|_| self.percent(95)))
            } else {
                (self.pick(EXCHANGES), self.any_of(KEYS).filter(|_| self.percent(40)))
            };
            arguments.set("x-dead-letter-exchange", Text(exchange));
            arguments.0.extend(key.map(|key| ("x-dead-letter-routing-key", Text(key))));
        }
        if self.percent(22) {
            arguments.set("x-message-ttl", self.integer([0, HOUR_MS]));
        }
        if self.percent(5) {
            arguments.set("x-expires", self.integer([HOUR_MS]));
        }
        if self.percent(12) {
            arguments.set("x-single-active-consumer", Bool(self.percent(85)));
        }
        if is_quorum && self.percent(50) {
            arguments.set("x-delivery-limit", self.integer([-1, 0, 0, 1, 1, 2]));
        }
        if !is_quorum && self.percent(35) {
            arguments.set("x-max-priority", self.integer([0, 1, 3, 5, 10]));
        }
        arguments
    }

    /// Sets an argument that is invalid, or that means nothing.
    fn spoil(&mut self, arguments: &mut Table) {
        let (key, value) = self.pick([
            ("x-max-length", Int(-1)),
            ("x-max-length", Text("1")),
            ("x-max-length-bytes", Long(-1)),
            ("x-max-length-bytes", Bool(true)),
            ("x-overflow", Text("sideways")),
            ("x-overflow", Int(1)),
            ("x-message-ttl", Int(-1)),
            ("x-message-ttl", Text("0")),
            ("x-expires", Int(0)),
            ("x-max-priority", Int(256)),
            ("x-max-priority", Int(-1)),
            ("x-max-priority", Text("5")),
            ("x-delivery-limit", Text("1")),
            ("x-dead-letter-exchange", Int(1)),
            ("x-dead-letter-routing-key", Int(1)),
            ("x-dead-letter-routing-key", Text("a")),
            ("x-single-active-consumer", Text("yes")),
            ("x-queue-type", Text("odd")),
            ("x-unheard-of", Int(1)),
        ]);
        arguments.set(key, value);
    }

    /// The same queue, or one that differs in one respect.
    pub fn queue_like(&mut self, known: &Queue) -> Queue {
        let mut queue = known.clone();
        let other = self.queue(known.name);
        match self.below(10) {
            0 => queue.durable ^= true,
            1 => queue.exclusive ^= true,
            2 => queue.auto_delete ^= true,
            3..=5 => queue.arguments.0.extend(self.any_of(other.arguments.0)),
            6 => _ = self.any_of(known.arguments.0.keys()).map(|k| queue.arguments.0.remove(k)),
            _ => {}
        }
        queue
    }

    pub fn exchange(&mut self, name: Name) -> Exchange {
        let mut arguments = Table::default();
        if self.percent(30) {
            let alternate = if self.percent(92) { Text(self.pick(EXCHANGES)) } else { Int(1) };
            arguments.set("alternate-exchange", alternate);
        }
        Exchange {
            name: if self.percent(2) { "amq.mine" } else { name },
            kind: if self.percent(2) { "odd" } else { self.pick(KINDS) },
            durable: self.percent(50),
            auto_delete: self.percent(15),
            internal: self.percent(4),
            arguments,
        }
    }

    /// The same exchange, or one that differs in one respect.
    pub fn exchange_like(&mut self, known: &Exchange) -> Exchange {
        let mut exchange = known.clone();
        let other = self.exchange(known.name);
        match self.below(8) {
            0 => exchange.durable ^= true,
            1 => exchange.auto_delete ^= true,
            2 => exchange.internal ^= true,
            3 => exchange.kind = other.kind,
            4 => exchange.arguments = other.arguments,
            _ => {}
        }
        exchange
    }

    pub fn binding(&mut self, model: &Model) -> Binding {
        let source = self.exchange_name(model);
        let destination = if self.percent(78) {
            Destination::Queue(self.queue_name(model))
        } else {
            Destination::Exchange(self.exchange_name(model))
        };
        let kind = model.exchanges.get(source).map(|exchange| exchange.kind);
        let is_pattern = self.percent(if kind == Some("topic") { 70 } else { 4 });
        let mut arguments = Table::default();
        if kind == Some("headers") || self.percent(5) {
            arguments = self.headers();
            if self.percent(70) {
                let choices = ["all", "any", "all-with-x", "any-with-x"];
                let x_match = if self.percent(5) { "some" } else { self.pick(choices) };
                arguments.set("x-match", Text(x_match));
            }
        }
        let key = self.pick(if is_pattern { PATTERNS } else { KEYS });
        Binding { source, destination, key, arguments }
    }

    fn headers(&mut self) -> Table {
        let mut headers = Table::default();
        for key in ["colour", "size", "x-tag"] {
            if self.percent(35) {
                headers.set(key, self.pick([Int(1), Long(1), Int(1), Text("1"), Bool(true)]));
            }
        }
        headers
    }

    pub fn message(&mut self, model: &Model) -> Message {
        let exchange = if self.percent(45) { "" } else { self.exchange_name(model) };
        let key = |dice: &mut Self| {
            if exchange.is_empty() { dice.queue_name(model) } else { dice.pick(KEYS) }
        };
        let mut headers = if self.percent(50) { self.headers() } else { Table::default() };
        for header in ["CC", "BCC"] {
            if self.percent(10) {
                let keys = (0..self.below(3)).map(|_| key(self)).collect();
                headers.set(header, if self.percent(95) { Texts(keys) } else { Text("a") });
            }
        }
        let expirations = ["0", "0", "0", "0", "0", "3600000", "3600000", "3600000", "-1", "soon"];
        let padding = ".".repeat(self.below(6));
        self.published += 1;
        Message {
            exchange,
            key: key(self),
            mandatory: self.percent(40),
            persistent: self.percent(50),
            priority: (!self.likes_quorum && self.percent(55))
                .then(|| self.pick([0, 1, 2, 3, 5, 9, 255])),
            expiration: self.percent(14).then(|| self.pick(expirations)),
            user_id: self.percent(3).then(|| self.pick(["guest", "guest", "stranger"])),
            headers,
            body: format!("m{}{padding}", self.published),
        }
    }
}
