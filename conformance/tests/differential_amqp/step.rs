//! What a case is made of, and how each step is spelled on the wire.

use std::fmt;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use lebre_conformance::raw::{Request, method, wire};
use lebre_conformance::{string, table};

pub type Name = &'static str;

/// Channels 0 and 1 share one connection, 2 and 3 the other.
pub const CHANNELS: usize = 4;
pub const CONSUMER_TAG: &str = "consumer";

pub fn connection_of(channel: usize) -> usize {
    channel / 2
}

pub fn channels_of(connection: usize) -> [usize; 2] {
    [connection * 2, connection * 2 + 1]
}

#[derive(Clone, Debug)]
pub struct Step {
    pub channel: usize,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    DeclareQueue(Queue),
    FindQueue(Name),
    DeleteQueue { name: Name, if_unused: bool, if_empty: bool },
    Purge(Name),
    DeclareExchange(Exchange),
    FindExchange(Name),
    DeleteExchange { name: Name, if_unused: bool },
    Bind(Binding),
    Unbind(Binding),
    Publish(Message),
    Get { queue: Name, no_ack: bool },
    Prefetch(u16),
    Consume { queue: Name, no_ack: bool, exclusive: bool, arguments: Table },
    Cancel,
    Settle { verb: Verb, tag: Tag },
    Recover,
    ConfirmSelect,
    TxSelect,
    Commit,
    Rollback,
    CloseChannel,
    CloseConnection,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub name: Name,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

impl Queue {
    pub fn is_quorum(&self) -> bool {
        self.arguments.text("x-queue-type") == Some("quorum")
    }

    pub fn has_single_active_consumer(&self) -> bool {
        self.arguments.0.get("x-single-active-consumer") == Some(&Value::Bool(true))
    }
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub name: Name,
    pub kind: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub source: Name,
    pub destination: Destination,
    pub key: Name,
    pub arguments: Table,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub exchange: Name,
    pub key: Name,
    pub mandatory: bool,
    pub persistent: bool,
    pub priority: Option<u8>,
    pub expiration: Option<Name>,
    pub user_id: Option<Name>,
    pub headers: Table,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Ack { multiple: bool },
    Nack { multiple: bool, requeue: bool },
    Reject { requeue: bool },
}

impl Verb {
    pub fn is_multiple(self) -> bool {
        matches!(self, Self::Ack { multiple: true } | Self::Nack { multiple: true, .. })
    }

    pub fn requeues(self) -> bool {
        matches!(self, Self::Nack { requeue: true, .. } | Self::Reject { requeue: true })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Tag {
    /// A position among the channel's unsettled deliveries, which stays meaningful when shrinking
    /// renumbers them.
    Held(usize),
    Literal(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Bool(bool),
    Int(i32),
    Long(i64),
    Text(Name),
    Texts(Vec<Name>),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Table(pub std::collections::BTreeMap<Name, Value>);

impl Table {
    pub fn set(&mut self, key: Name, value: Value) {
        self.0.insert(key, value);
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Option<Name> {
        match self.0.get(key)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn integer(&self, key: &str) -> Option<i64> {
        match *self.0.get(key)? {
            Value::Int(number) => Some(number.into()),
            Value::Long(number) => Some(number),
            _ => None,
        }
    }

    fn encoded(&self) -> FieldTable {
        table(self.0.iter().map(|(&key, value)| {
            let value = match value {
                Value::Bool(flag) => AMQPValue::Boolean(*flag),
                Value::Int(number) => AMQPValue::LongInt(*number),
                Value::Long(number) => AMQPValue::LongLongInt(*number),
                Value::Text(text) => string(text),
                Value::Texts(texts) => AMQPValue::FieldArray(
                    texts.iter().map(|t| string(t)).collect::<Vec<_>>().into(),
                ),
            };
            (key, value)
        }))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Action {
    pub fn has_reply(&self) -> bool {
        !matches!(self, Self::Publish(_) | Self::Settle { .. })
    }

    /// The queue whose counts or message the reply gives.
    pub fn queue(&self) -> Option<Name> {
        match *self {
            Self::DeclareQueue(Queue { name, .. }) | Self::FindQueue(name) => Some(name),
            Self::Get { queue, .. } => Some(queue),
            _ => None,
        }
    }

    pub fn request(&self, resolve: impl Fn(Tag) -> u64) -> Request {
        match self {
            Self::DeclareQueue(queue) => method::named(method::QUEUE_DECLARE, queue.name)
                .bits(&[false, queue.durable, queue.exclusive, queue.auto_delete])
                .table(&queue.arguments.encoded()),
            Self::FindQueue(name) => lebre_conformance::queue(name).passive().into(),
            Self::DeleteQueue { name, if_unused, if_empty } => {
                method::named((50, 40), name).bits(&[*if_unused, *if_empty])
            }
            Self::Purge(name) => method::purge(name),
            Self::DeclareExchange(spec) => method::named(method::EXCHANGE_DECLARE, spec.name)
                .short_string(spec.kind)
                .bits(&[false, spec.durable, spec.auto_delete, spec.internal])
                .table(&spec.arguments.encoded()),
            Self::FindExchange(name) => lebre_conformance::exchange(name, "").passive().into(),
            Self::DeleteExchange { name, if_unused: true } => {
                method::exchange_delete_if_unused(name)
            }
            Self::DeleteExchange { name, if_unused: false } => method::exchange_delete(name),
            Self::Bind(binding) => binding.request(method::QUEUE_BIND, method::EXCHANGE_BIND),
            Self::Unbind(binding) => binding.request(QUEUE_UNBIND, method::EXCHANGE_UNBIND),
            Self::Publish(message) => message.request(),
            Self::Get { queue, no_ack: true } => method::get_no_ack(queue),
            Self::Get { queue, no_ack: false } => method::get(queue),
            Self::Prefetch(count) => method::prefetch_per_consumer(*count),
            Self::Consume { queue, no_ack, exclusive, arguments } => method::named((60, 20), queue)
                .short_string(CONSUMER_TAG)
                .bits(&[false, *no_ack, *exclusive])
                .table(&arguments.encoded()),
            Self::Cancel => method::cancel(CONSUMER_TAG),
            Self::Settle { verb, tag } => {
                let (id, bits) = match *verb {
                    Verb::Ack { multiple } => (method::BASIC_ACK, [multiple, false]),
                    Verb::Nack { multiple, requeue } => (BASIC_NACK, [multiple, requeue]),
                    Verb::Reject { requeue } => ((60, 90), [requeue, false]),
                };
                Request::new(id).long_long(resolve(*tag)).bits(&bits)
            }
            Self::Recover => Request::new(method::BASIC_RECOVER).bits(&[true]),
            Self::ConfirmSelect => method::confirm_select(),
            Self::TxSelect => Request::new(method::TX_SELECT),
            Self::Commit => Request::new(method::TX_COMMIT),
            Self::Rollback => Request::new(method::TX_ROLLBACK),
            Self::CloseChannel => method::channel_close(),
            Self::CloseConnection => method::connection_close(),
        }
    }
}

const QUEUE_UNBIND: method::Id = (50, 50);
pub const BASIC_NACK: method::Id = (60, 120);

impl Binding {
    fn request(&self, for_queue: method::Id, for_exchange: method::Id) -> Request {
        let (id, destination) = match self.destination {
            Destination::Queue(name) => (for_queue, name),
            Destination::Exchange(name) => (for_exchange, name),
        };
        let request =
            method::named(id, destination).short_string(self.source).short_string(self.key);
        // Alone of the four, queue.unbind has no no-wait bit.
        let request = if id == QUEUE_UNBIND { request } else { request.bits(&[]) };
        request.table(&self.arguments.encoded())
    }
}

impl Message {
    /// The routing key, and those in `CC` and `BCC`.
    pub fn keys(&self) -> Vec<Name> {
        let mut keys = vec![self.key];
        for header in ["CC", "BCC"] {
            if let Some(Value::Texts(copies)) = self.headers.0.get(header) {
                keys.extend(copies);
            }
        }
        keys
    }

    fn request(&self) -> Request {
        let mut properties = BasicProperties::default();
        if self.persistent {
            properties = properties.with_delivery_mode(2).with_message_id(self.body.clone().into());
        }
        if let Some(priority) = self.priority {
            properties = properties.with_priority(priority);
        }
        if let Some(expiration) = self.expiration {
            properties = properties.with_expiration(expiration.into());
        }
        if let Some(user_id) = self.user_id {
            properties = properties.with_user_id(user_id.into());
        }
        if !self.headers.0.is_empty() {
            properties = properties.with_headers(self.headers.encoded());
        }
        let publish = if self.mandatory { method::publish_mandatory } else { method::publish };
        publish(self.exchange, self.key).content(&wire::properties(&properties), &self.body)
    }
}
