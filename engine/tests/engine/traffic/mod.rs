//! Many clients at once, with nothing waiting for anything else.

mod ledger;
mod worker;

use std::ops::Range;

use lebre_simulator::requests::{self, Kind};
use lebre_simulator::sim::{AMPLE, Event, Sim, Socket, handshake};
use rand::Rng;
use rand::seq::IndexedMutRandom;

use self::ledger::Ledger;
use self::worker::Worker;
use crate::seeds::for_each_seed;

const QUEUES: [(&str, Kind); 5] = [
    ("durable", Kind::Durable),
    ("quorum", Kind::Quorum),
    ("transient", Kind::Transient),
    ("receipts", Kind::Durable),
    ("volatile", Kind::AutoDelete),
];
/// The queues that are bound to the fanout, and that most workers use.
const SHARED: Range<usize> = 0..3;
/// Transactions publish here, and nobody consumes.
const RECEIPTS: usize = 3;
/// Purged and deleted at any time.
const VOLATILE: usize = 4;

const CLIENTS: usize = 3;
const CHANNELS: u16 = 2;

#[test]
fn concurrent_clients_lose_nothing_and_wait_for_nothing() {
    for_each_seed(35, |seed| {
        let mut traffic = Traffic::new(Sim::with_random_limits(seed));
        traffic.run(5_000);
        traffic.wind_down();
        assert_eq!(traffic.losses(), [""; 0]);
    });
}

pub struct Traffic {
    pub sim: Sim,
    ledger: Ledger,
    workers: Vec<Worker>,
}

impl Traffic {
    pub fn new(sim: Sim) -> Self {
        let mut traffic = Self { sim, ledger: Ledger::default(), workers: Vec::new() };
        traffic.ledger.allows_repeats = traffic.sim.cluster.faults.has_late_nodes;
        traffic.ledger.is_clustered = traffic.sim.is_clustered();
        traffic.declare_missing_queues();
        traffic
    }

    fn declare_missing_queues(&mut self) {
        let client = self.sim.connect_for_good();
        for (index, (name, kind)) in QUEUES.into_iter().enumerate() {
            if !self.sim.has_queue(name) {
                let shard = self.sim.rng.random_range(0..3);
                self.sim.declare(client, name, kind, shard);
                if SHARED.contains(&index) {
                    self.sim.call_ok(client, 1, requests::bind_to_fanout(name));
                }
            }
        }
        self.sim.sockets[client].hang_up();
    }

    /// Stops in the middle of things.
    pub fn run(&mut self, steps: usize) {
        let steps_per_act = self.sim.rng.random_range(3..30);
        for _ in 0..steps {
            let is_busy = self.sim.step();
            self.listen();
            if !is_busy || self.sim.rng.random_ratio(1, steps_per_act) {
                self.act();
            }
        }
    }

    fn act(&mut self) {
        let Self { sim, ledger, workers } = self;
        if workers.len() < CLIENTS * usize::from(CHANNELS) {
            let client = sim.accept();
            sim.sockets[client].sent = handshake(0);
            workers.extend((1..=CHANNELS).map(|number| Worker::open(client, number, sim, ledger)));
        }
        let worker = workers.choose_mut(&mut sim.rng).unwrap();
        if sim.rng.random_ratio(1, 200) {
            let client = worker.client;
            self.disconnect(client);
        } else {
            worker.act(sim, ledger);
        }
    }

    fn disconnect(&mut self, client: usize) {
        for mut worker in self.workers.extract_if(.., |worker| worker.client == client) {
            worker.give_up(&mut self.ledger);
        }
        self.sim.sockets[client].hang_up();
    }

    /// Returns whether there was anything to hear.
    fn listen(&mut self) -> bool {
        let mut has_heard = false;
        for client in 0..self.sim.sockets.len() {
            for (channel, event) in self.sim.sockets[client].take_events() {
                has_heard = true;
                let mut workers = self.workers.iter_mut();
                match workers.find(|worker| (worker.client, worker.channel) == (client, channel)) {
                    Some(worker) => worker.hear(event, &mut self.sim, &mut self.ledger),
                    None => assert!(matches!(event, Event::Other(_)), "{event:?}"),
                }
            }
        }
        has_heard
    }

    pub fn crash(&mut self) {
        self.sim.crash();
        self.ledger.crashed();
        self.workers.clear();
        for (name, kind) in &QUEUES[..VOLATILE] {
            assert_eq!(self.sim.has_queue(name), *kind != Kind::Transient, "{name} after a crash");
        }
        self.declare_missing_queues();
    }

    pub fn kill_a_node(&mut self) {
        let clients = self.sim.kill_a_node();
        self.ledger.died(&clients);
        for client in clients {
            self.disconnect(client);
        }
    }

    /// Checks that no prefetch has leaked: whoever has room has emptied its queue.
    pub fn assert_consumers_are_full(&mut self) {
        self.sim.settle();
        while self.listen() {
            self.sim.settle();
        }
        let queues: Vec<_> = self.workers.iter().flat_map(Worker::queues_with_room).collect();
        for queue in queues.into_iter().filter(|queue| *queue != VOLATILE) {
            let name = QUEUES[queue].0;
            let is_limited = self.sim.limits.unacked_messages != AMPLE as u64;
            assert!(
                is_limited || self.sim.status(name).ready.count == 0,
                "a consumer of {name} is idle"
            );
        }
    }

    /// Acks all that comes, checks that nobody is then left waiting, and disconnects.
    pub fn wind_down(&mut self) {
        let mut is_busy = true;
        while is_busy {
            self.sim.settle();
            is_busy = self.listen();
            for worker in &mut self.workers {
                is_busy |= worker.ack_all(&mut self.sim, &mut self.ledger);
            }
        }
        let observer = self.sim.connect();
        for queue in self.workers.iter().flat_map(Worker::assert_is_owed_nothing) {
            let name = QUEUES[queue].0;
            assert_eq!(self.sim.ready_count(observer, name), 0, "a consumer of {name} is idle");
        }
        for client in 0..self.sim.sockets.len() {
            self.disconnect(client);
        }
        self.sim.settle();
        assert!(self.sim.sockets.iter().all(Socket::is_over));
    }

    /// Drains every queue, and returns what should have been there and was not.
    pub fn losses(&mut self) -> Vec<String> {
        for (queue, (name, _)) in QUEUES.into_iter().enumerate() {
            if self.sim.has_queue(name) {
                self.ledger.drained(queue, &self.sim.drain(name));
            }
        }
        self.sim.release_stragglers();
        self.sim.assert_nothing_is_left();
        self.ledger.losses()
    }
}
