//! Performs steps in one virtual host, and records what comes back.

use lapin::types::AMQPValue;
use lebre_conformance::raw::{Incoming, Raw, Request, Scope, method};
use lebre_conformance::{exchange, queue};

use crate::deliberate;
use crate::model::{Held, Model};
use crate::observation::{Observation, Stream, deaths, describe};
use crate::step::{Action, CHANNELS, Destination, Name, Step, channels_of, connection_of};

/// Each connection has a third channel, so that looking at queues disturbs no step.
const PROBE: u16 = 3;
/// An empty quorum queue. All quorum queues share one log, so a get from this one is answered only
/// after the others' earlier commands are written.
const FENCE: &str = "fence";

pub struct Driver {
    address: String,
    vhost: String,
    connections: [Raw; 2],
    has_fence: bool,
    /// The queues and exchanges that were gone when their counts were last read.
    vanished: Vec<Destination>,
    /// What the broker closed during this step.
    pub closed: Option<Scope>,
    pub model: Model,
    pub observation: Observation,
}

impl Driver {
    pub fn new(address: &str, vhost: &str) -> Self {
        Self {
            address: address.to_owned(),
            vhost: vhost.to_owned(),
            connections: [connect(address, vhost), connect(address, vhost)],
            has_fence: false,
            vanished: Vec::new(),
            closed: None,
            model: Model::default(),
            observation: Observation::default(),
        }
    }

    /// Returns once the channel has handled the step. Queues may not have yet.
    pub fn perform(&mut self, step: &Step) {
        self.observation = Observation::default();
        self.closed = None;
        let connection = connection_of(step.channel);
        let number = number_of(step.channel);
        let request = step.action.request(|tag| self.model.channels[step.channel].resolve(tag));
        self.model.note_sent(step);
        if !step.action.has_reply() {
            self.connections[connection].send(request.on_channel(number));
            self.call(connection, number, ping());
            return;
        }
        let number = if matches!(step.action, Action::CloseConnection) { 0 } else { number };
        let reply = self.call(connection, number, request);
        if self.closed.is_some() {
            return;
        }
        self.record(step.channel, &reply, step.action.queue());
        self.model.note_accepted(step);
        match step.action {
            Action::Get { queue, no_ack } if reply.id == method::BASIC_GET_OK => {
                let got = reply.get_ok();
                let held = held(&reply, got.delivery_tag, got.redelivered, queue);
                self.model.note_delivery(step.channel, held, no_ack);
            }
            Action::CloseChannel => self.reopen(connection, number),
            Action::CloseConnection => self.reconnect(connection),
            _ => {}
        }
    }

    /// Makes a round trip through every queue and listening channel. Returns whether nothing has
    /// changed since the last one, and nothing is known to be under way.
    pub fn look_around(&mut self) -> bool {
        let before = self.observation.clone();
        if self.model.queues.values().any(|queue| queue.spec.is_quorum()) {
            self.pass_fence();
        }
        if self
            .model
            .queues
            .values()
            .any(|queue| queue.spec.arguments.has("x-dead-letter-exchange"))
        {
            self.await_sync();
        }
        let mut is_at_rest = self.read_counts();
        for channel in 0..CHANNELS {
            let state = &self.model.channels[channel];
            if state.consumer.is_some() || state.awaits_confirm {
                self.call(connection_of(channel), number_of(channel), ping());
            }
            is_at_rest &= !self.model.channels[channel].awaits_confirm;
        }
        is_at_rest && self.observation == before
    }

    /// Brings the model up to date with the final counts.
    pub fn finish_step(&mut self) {
        for gone in self.vanished.drain(..) {
            self.model.forget(gone);
        }
        for queue in self.model.queues.values_mut() {
            queue.requeued = queue.requeued.min(queue.ready);
            queue.peak = if queue.ready == 0 { 0 } else { queue.peak.max(queue.ready) };
        }
    }

    fn pass_fence(&mut self) {
        if !std::mem::replace(&mut self.has_fence, true) {
            self.call(0, PROBE, queue(FENCE).durable().of_type("quorum").into());
        }
        assert_eq!(self.call(0, PROBE, method::get_no_ack(FENCE)).id, method::BASIC_GET_EMPTY);
    }

    /// lebre sends a dead letter on once it is synced, and no count shows it arriving in a full
    /// queue. A durable change is answered only after all earlier writes are synced.
    fn await_sync(&mut self) {
        self.call(0, PROBE, exchange(FENCE, "direct").durable().into());
        self.call(0, PROBE, method::exchange_delete(FENCE));
    }

    /// Reads the counts of all queues. Returns false while an exclusive queue outlives its
    /// connection.
    fn read_counts(&mut self) -> bool {
        let queues = self.model.queues.iter();
        let queues = queues.map(|(&name, known)| (Destination::Queue(name), known.connection));
        let exchanges = self.model.exchanges.values().filter(|spec| spec.auto_delete);
        let exchanges = exchanges.map(|spec| (Destination::Exchange(spec.name), 0));
        let mut is_final = true;
        self.vanished.clear();
        for (subject, connection) in queues.chain(exchanges).collect::<Vec<_>>() {
            let (name, request) = match subject {
                Destination::Queue(name) => (name, queue(name).passive().into()),
                Destination::Exchange(name) => (name, exchange(name, "").passive().into()),
            };
            let reply = self.call(connection, PROBE, request);
            let line = match reply.id {
                method::CHANNEL_CLOSE => {
                    let code = reply.close().code;
                    is_final &= code == 404;
                    self.vanished.push(subject);
                    format!("refused with {code}")
                }
                method::QUEUE_DECLARE_OK => {
                    let counts = reply.declare_ok();
                    let known = self.model.queues.get_mut(name).expect("it came from the ledger");
                    known.ready = counts.message_count;
                    if deliberate::miscounts_consumers(&self.model, name) {
                        format!("{} ready", counts.message_count)
                    } else {
                        format!(
                            "{} ready, {} consumers",
                            counts.message_count, counts.consumer_count
                        )
                    }
                }
                _ => "exists".to_owned(),
            };
            self.observation.queue_counts.insert(name, line);
        }
        is_final
    }

    /// Sends a request and returns its reply or refusal, dealing with whatever comes first.
    fn call(&mut self, connection: usize, number: u16, request: Request) -> Incoming {
        self.connections[connection].send(request.on_channel(number));
        loop {
            let incoming = self.connections[connection].receive();
            let channel = channel_at(connection, incoming.channel);
            match incoming.id {
                method::CHANNEL_OPEN_OK => continue,
                method::CONNECTION_CLOSE => {
                    self.record(channels_of(connection)[0], &incoming, None);
                    self.closed = Some(Scope::Connection);
                    self.connections[connection].send(Request::new(method::CONNECTION_CLOSE_OK));
                    self.reconnect(connection);
                    return incoming;
                }
                method::CHANNEL_CLOSE => {
                    if let Some(channel) = channel {
                        self.record(channel, &incoming, None);
                        self.closed = Some(Scope::Channel);
                    }
                    let close_ok = Request::new(method::CHANNEL_CLOSE_OK);
                    self.connections[connection].send(close_ok.on_channel(incoming.channel));
                    self.reopen(connection, incoming.channel);
                }
                _ if Stream::of(&incoming) != Stream::Reply => {
                    self.hear(channel.expect("only steps publish and consume"), &incoming);
                    continue;
                }
                _ => assert_eq!(incoming.channel, number, "unasked: {:?}", incoming.parsed()),
            }
            if incoming.channel == number {
                return incoming;
            }
        }
    }

    fn hear(&mut self, channel: usize, incoming: &Incoming) {
        let queue = self.model.channels[channel].consumer.map(|consumer| consumer.queue);
        self.record(channel, incoming, queue);
        let state = &mut self.model.channels[channel];
        match incoming.id {
            method::BASIC_DELIVER => {
                let consumer = state.consumer.expect("a delivery has a consumer");
                let deliver = incoming.deliver();
                let held =
                    held(incoming, deliver.delivery_tag, deliver.redelivered, consumer.queue);
                self.model.note_delivery(channel, held, consumer.no_ack);
            }
            method::BASIC_CANCEL => state.consumer = None,
            method::BASIC_RETURN => {}
            _ => state.awaits_confirm = false,
        }
    }

    /// `queue` is the queue that the message comes from, where that matters.
    fn record(&mut self, channel: usize, incoming: &Incoming, queue: Option<Name>) {
        let ignored = queue.map(|queue| deliberate::ignored_fields(&self.model, queue, incoming));
        let lines = self.observation.heard.entry((Stream::of(incoming), channel)).or_default();
        lines.push(describe(incoming, &self.vhost, &ignored.unwrap_or_default()));
    }

    fn reopen(&mut self, connection: usize, number: u16) {
        if let Some(channel) = channel_at(connection, number) {
            self.model.note_channel_closed(channel);
        }
        self.connections[connection].send(method::channel_open(number));
    }

    fn reconnect(&mut self, connection: usize) {
        self.model.note_connection_closed(connection);
        self.connections[connection] = connect(&self.address, &self.vhost);
    }
}

fn connect(address: &str, vhost: &str) -> Raw {
    let mut raw = Raw::open(address, vhost);
    raw.call(method::channel_open(2));
    raw.call(method::channel_open(PROBE));
    raw
}

/// The number that a channel has on its connection.
fn number_of(channel: usize) -> u16 {
    [1, 2][channel % 2]
}

fn channel_at(connection: usize, number: u16) -> Option<usize> {
    channels_of(connection).into_iter().find(|&channel| number_of(channel) == number)
}

fn ping() -> Request {
    Request::new(method::CHANNEL_FLOW).bits(&[true])
}

fn held(incoming: &Incoming, tag: u64, redelivered: bool, queue: Name) -> Held {
    let properties = incoming.content.parsed_properties();
    let count = properties.headers().as_ref().and_then(|all| all.inner().get("x-delivery-count"));
    let delivery_count = count.and_then(AMQPValue::as_long_long_int).unwrap_or(0);
    let has_consumer = incoming.id == method::BASIC_DELIVER;
    let deaths = deaths(incoming);
    Held {
        tag,
        queue: Some(queue),
        redelivered,
        delivery_count,
        has_consumer,
        deaths,
        uncommitted: None,
    }
}
