//! One connection, its socket, and the client's end of that socket.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use bytes::Buf;
use lebre_amqp091::Connection;
use lebre_codec::Method;
use lebre_engine::catalog::{Catalog, CommandOutcome};
use lebre_engine::client::{Client, NodeContext, Output, Protocol};
use lebre_engine::ids::{LeaseId, SessionId};
use lebre_engine::rpc::EventBatch;
use lebre_engine::seams::{Committer, Transport};
use lebre_engine::{Error, status};
use rand::Rng;
use rand::rngs::StdRng;

use super::mailbox::Mailbox;
use super::wire::{Event, Message};

/// As in the real driver.
const PAUSED_INPUT_BYTES: usize = 4096;

/// What the client does with the bytes that come to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Parses,
    Discards,
    Never,
}

enum Mail {
    EventBatch(EventBatch),
    Committed(Result<CommandOutcome, Error>),
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Socket {
    pub reading: Reading,
    /// Written by the client, and not yet read by the broker.
    pub sent: Vec<u8>,
    pub events: Vec<(u16, Event)>,
    pub connection: Connection,
    /// A shard may have moved or been lost since the client last followed.
    pub(super) must_follow: bool,
    is_dead: bool,
    session: SessionId,
    input: Vec<u8>,
    received: Vec<u8>,
    mail: Mailbox<Mail>,
    has_hung_up: bool,
    has_seen_end: bool,
}

impl Socket {
    pub fn new(session: SessionId, context: Arc<NodeContext>, now: Instant) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 5672));
        let endpoints = status::Endpoints { remote: address, local: address, tls: None };
        Self {
            reading: Reading::Parses,
            sent: Vec::new(),
            events: Vec::new(),
            connection: Connection::accept(Client::new(session, context), endpoints, now),
            must_follow: false,
            is_dead: false,
            session,
            input: Vec::new(),
            received: Vec::new(),
            mail: Mailbox::default(),
            has_hung_up: false,
            has_seen_end: false,
        }
    }

    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        method.write(&mut self.sent, channel);
    }

    pub fn publish(&mut self, channel: u16, queue: Option<&str>, message: Message) {
        message.write(&mut self.sent, channel, queue);
    }

    /// Goes away without a word. What it has sent still arrives.
    pub fn hang_up(&mut self) {
        self.has_hung_up = true;
        self.reading = Reading::Discards;
        self.events.clear();
    }

    pub fn lease_id(&self) -> LeaseId {
        self.session.lease_id()
    }

    /// Its node is gone.
    pub(super) fn die(&mut self) {
        self.is_dead = true;
    }

    pub fn is_over(&self) -> bool {
        self.is_dead || self.connection.is_closed()
    }

    pub(super) fn must_follow(&self) -> bool {
        self.must_follow && !self.is_over()
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.connection.client().egress().output
    }

    pub fn set_alarms(&mut self, alarms: status::Alarms) {
        self.connection.client().set_alarms(alarms);
    }

    pub fn take_events(&mut self) -> Vec<(u16, Event)> {
        std::mem::take(&mut self.events)
    }

    pub(super) fn post(&self, events: EventBatch) {
        self.mail.push(Mail::EventBatch(events));
    }

    pub(super) fn can_read(&self) -> bool {
        (!self.sent.is_empty() || self.has_hung_up != self.has_seen_end)
            && (self.connection.wants_input() || self.input.len() < PAUSED_INPUT_BYTES)
            && !self.is_over()
    }

    pub(super) fn read(&mut self, rng: &mut StdRng) {
        self.has_seen_end = self.sent.is_empty();
        self.input.extend_from_slice(self.sent.drain(..portion(self.sent.len(), rng)).as_slice());
        self.connection.heard();
    }

    pub(super) fn can_write(&mut self) -> bool {
        self.reading != Reading::Never && !self.is_dead && self.output().has_remaining()
    }

    pub(super) fn write(&mut self, rng: &mut StdRng) {
        let output = self.output();
        let bytes = output.copy_to_bytes(portion(output.remaining(), rng));
        if self.reading == Reading::Parses {
            self.received.extend_from_slice(&bytes);
            let mut rest = &self.received[..];
            let mut unparsed = self.received.len();
            while let Some(event) = Event::read(&mut rest) {
                self.events.push(event);
                unparsed = rest.len();
            }
            self.received.drain(..self.received.len() - unparsed);
        }
    }

    pub(super) fn needs_turn(&self, now: Instant) -> bool {
        let is_due = self.connection.deadline().is_some_and(|deadline| deadline <= now);
        !self.is_over() && (is_due || self.mail.has_mail() || self.must_follow)
    }

    pub(super) fn turn(
        &mut self,
        catalog: &Catalog,
        transport: &dyn Transport,
        committer: &dyn Committer,
        rng: &mut StdRng,
        now: Instant,
    ) {
        let connection = &mut self.connection;
        if connection.is_closed() {
            return;
        }
        // What is in the mailbox may have come before the news of a failover or after.
        let early =
            if self.must_follow { rng.random_range(0..=self.mail.items().len()) } else { 0 };
        for index in 0.. {
            if index == early && std::mem::take(&mut self.must_follow) {
                connection.client().follow_shards(transport, catalog, now);
                connection.handle_events(now);
            }
            match self.mail.pop() {
                Some(Mail::EventBatch(batch)) => connection.client().receive(batch, catalog, now),
                Some(Mail::Committed(result)) => {
                    connection.client().committed(result, catalog, now);
                }
                None => break,
            }
            connection.handle_events(now);
        }
        let used = connection.receive(&self.input, catalog, now);
        self.input.drain(..used);
        if self.has_seen_end && !connection.is_paused() {
            connection.disconnected();
        }
        connection.tick(now);
        let client = connection.client();
        client.flush(catalog, transport);
        self.must_follow |= client.take_lost_shard();
        for command in client.take_commands() {
            committer.commit(command, self.mail.reply(Mail::Committed));
        }
        connection.handle_events(now);
        if connection.is_closed() {
            let shards = connection.client().shards_used();
            shards.for_each(|shard| transport.detach(shard, self.session));
        }
    }
}

/// How much a socket passes at once: anything from a byte to a large buffer.
fn portion(available: usize, rng: &mut StdRng) -> usize {
    let most = 1 << rng.random_range(2..17);
    available.min(rng.random_range(1..=most))
}
