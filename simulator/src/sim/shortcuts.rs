//! What a client does when the order of events is not the point. Each leaves the node at rest.

use lebre_codec::method::QueueDeclare;
use lebre_codec::{Method, TableBuilder};
use lebre_engine::data::QueueKey;

use super::{Delivery, Event, Sim, handshake};
use crate::requests::{self, Kind};

impl Sim {
    /// A client that has logged in and opened channel 1.
    pub fn connect(&mut self) -> usize {
        self.connect_with_heartbeat(0)
    }

    pub fn connect_with_heartbeat(&mut self, seconds: u16) -> usize {
        let client = self.accept();
        self.log_in(client, seconds)
    }

    /// To the node that never dies.
    pub fn connect_for_good(&mut self) -> usize {
        let client = self.accept_on(self.lasting_lease());
        self.log_in(client, 0)
    }

    /// To a node that can die.
    pub fn connect_elsewhere(&mut self) -> usize {
        let client = self.accept_on(self.cluster.nodes[1].lease_id);
        self.log_in(client, 0)
    }

    fn log_in(&mut self, client: usize, seconds: u16) -> usize {
        self.sockets[client].sent = handshake(seconds);
        self.sockets[client].send(1, requests::OPEN);
        self.run();
        let last = self.sockets[client].take_events().pop();
        assert_eq!(last, Some((1, Event::ok(requests::OPEN))));
        client
    }

    /// Sends a request and returns its answer. Deliveries and confirms stay to be taken.
    pub fn call(&mut self, client: usize, channel: u16, request: Method<'_>) -> Event {
        self.sockets[client].send(channel, request);
        self.settle();
        let events = &mut self.sockets[client].events;
        let is_answer = |(on, event): &(u16, Event)| {
            let is_unasked = matches!(
                event,
                Event::Delivered(_)
                    | Event::Confirmed { .. }
                    | Event::Refused { .. }
                    | Event::Cancelled(_)
            );
            *on == channel && !is_unasked
        };
        let index = events.iter().position(is_answer);
        events.remove(index.unwrap_or_else(|| panic!("{request:?} was never answered"))).1
    }

    pub fn call_ok(&mut self, client: usize, channel: u16, request: Method<'_>) {
        assert_eq!(self.call(client, channel, request), Event::ok(request));
    }

    /// Declares a new queue on a given shard.
    pub fn declare(&mut self, client: usize, queue: &str, kind: Kind, shard: u16) {
        self.declare_with(client, queue, kind, shard, TableBuilder::default());
    }

    pub fn declare_with(
        &mut self,
        client: usize,
        queue: &str,
        kind: Kind,
        shard: u16,
        arguments: TableBuilder,
    ) {
        self.committer.steer_next_queue(shard);
        let Method::QueueDeclare(plain) = requests::declare(queue, kind) else { unreachable!() };
        let arguments = arguments.copy(plain.arguments, |_| true);
        let declare = QueueDeclare { arguments: arguments.as_table(), ..plain };
        let answer = self.call(client, 1, Method::QueueDeclare(declare));
        assert_eq!(answer, Event::Declared { messages: 0, consumers: 0 });
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.key_of(name).is_some()
    }

    pub fn key_of(&self, name: &str) -> Option<QueueKey> {
        Some(self.committer.latest().vhost_named("/").unwrap().queue(name)?.record.key)
    }

    /// The hidden queue of a delayed exchange.
    pub fn delay_queue_of(&self, exchange: &str) -> QueueKey {
        let vhost = self.committer.latest().vhost_named("/").unwrap();
        vhost.exchange(exchange).unwrap().record.delay_queue.unwrap()
    }

    pub fn ready_count(&mut self, client: usize, queue: &str) -> usize {
        match self.call(client, 1, requests::inspect(queue)) {
            Event::Declared { messages, .. } => messages,
            other => panic!("inspecting {queue} gave {other:?}"),
        }
    }

    /// Takes the deliveries that have come to a client, and leaves its other events.
    pub fn take_deliveries(&mut self, client: usize) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        self.sockets[client].events.retain(|(_, event)| {
            let Event::Delivered(delivery) = event else { return true };
            deliveries.push(delivery.clone());
            false
        });
        deliveries
    }

    /// Consumes all that is ready in a queue, which must be as much as the queue says it has.
    pub fn drain(&mut self, queue: &str) -> Vec<Delivery> {
        let client = self.connect();
        let count = self.ready_count(client, queue);
        self.call_ok(client, 1, requests::consume(queue, "drain", true));
        let deliveries = self.take_deliveries(client);
        assert_eq!(deliveries.len(), count, "{queue} miscounted its messages");
        self.sockets[client].hang_up();
        self.settle();
        deliveries
    }

    pub fn delivered_ids(&mut self, client: usize) -> Vec<u64> {
        self.take_deliveries(client).iter().map(|delivery| delivery.message.id).collect()
    }

    pub fn drained_ids(&mut self, queue: &str) -> Vec<u64> {
        self.drain(queue).iter().map(|delivery| delivery.message.id).collect()
    }

    /// Lets old copies of forwards arrive.
    pub fn release_stragglers(&mut self) {
        self.transport.release_stragglers();
        self.settle();
    }

    /// Deletes all that is named, which must leave no trace on disk and no timer.
    pub fn delete_everything(&mut self, queues: &[&str], exchanges: &[&str]) {
        let client = self.connect();
        for queue in queues {
            assert!(matches!(self.call(client, 1, requests::delete(queue)), Event::Removed(_)));
        }
        for exchange in exchanges {
            self.call_ok(client, 1, requests::delete_exchange(exchange));
        }
        self.release_stragglers();
        assert_eq!(self.journal.image().real_queues().next(), None);
        assert_eq!((self.shard_memory(), self.shard_deadline()), (0, None));
    }

    /// For when every queue has been drained or deleted.
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.journal.image().chunk_count(), 0, "chunks are left on disk");
        assert_eq!(self.shard_memory(), 0, "bodies are left in memory");
        for (key, stored) in self.journal.image().real_queues() {
            assert!(self.committer.latest().queue(*key).is_some(), "{key:?} left {stored:?}");
            assert!(stored.delayed.is_empty(), "delayed messages are left on disk");
        }
    }
}
