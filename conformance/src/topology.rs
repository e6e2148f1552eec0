//! Descriptions of queues and exchanges, which either client can declare.

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};

#[derive(Clone, Debug)]
#[must_use]
pub struct QueueSpec {
    pub name: String,
    pub(crate) options: QueueDeclareOptions,
    pub(crate) arguments: FieldTable,
}

/// A transient, shared queue.
pub fn queue(name: &str) -> QueueSpec {
    QueueSpec {
        name: name.to_owned(),
        options: QueueDeclareOptions::default(),
        arguments: FieldTable::default(),
    }
}

/// A durable queue of each type, named after it.
pub fn classic_and_quorum() -> [QueueSpec; 2] {
    ["classic", "quorum"].map(|kind| queue(kind).durable().of_type(kind))
}

pub fn stream(name: &str) -> QueueSpec {
    queue(name).durable().of_type("stream")
}

impl QueueSpec {
    pub fn is_quorum(&self) -> bool {
        self.arguments.inner().get("x-queue-type") == Some(&string("quorum"))
    }

    pub fn passive(mut self) -> Self {
        self.options.passive = true;
        self
    }

    pub fn durable(mut self) -> Self {
        self.options.durable = true;
        self
    }

    pub fn exclusive(mut self) -> Self {
        self.options.exclusive = true;
        self
    }

    pub fn auto_delete(mut self) -> Self {
        self.options.auto_delete = true;
        self
    }

    pub fn of_type(self, kind: &str) -> Self {
        self.argument("x-queue-type", string(kind))
    }

    /// Dead-letters through the default exchange.
    pub fn dead_letters_to(self, queue: &str) -> Self {
        self.text("x-dead-letter-exchange", "").text("x-dead-letter-routing-key", queue)
    }

    pub fn text(self, key: &str, value: &str) -> Self {
        self.argument(key, string(value))
    }

    pub fn number(self, key: &str, value: i64) -> Self {
        self.argument(key, integer(value))
    }

    pub fn flag(self, key: &str) -> Self {
        self.argument(key, AMQPValue::Boolean(true))
    }

    pub fn argument(mut self, key: &str, value: AMQPValue) -> Self {
        self.arguments.insert(key.into(), value);
        self
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct ExchangeSpec {
    pub(crate) name: String,
    pub(crate) kind: String,
    pub(crate) options: ExchangeDeclareOptions,
    pub(crate) arguments: FieldTable,
}

/// A transient exchange.
pub fn exchange(name: &str, kind: &str) -> ExchangeSpec {
    ExchangeSpec {
        name: name.to_owned(),
        kind: kind.to_owned(),
        options: ExchangeDeclareOptions::default(),
        arguments: FieldTable::default(),
    }
}

impl ExchangeSpec {
    pub fn passive(mut self) -> Self {
        self.options.passive = true;
        self
    }

    pub fn durable(mut self) -> Self {
        self.options.durable = true;
        self
    }

    pub fn auto_delete(mut self) -> Self {
        self.options.auto_delete = true;
        self
    }

    pub fn internal(mut self) -> Self {
        self.options.internal = true;
        self
    }

    pub fn argument(mut self, key: &str, value: AMQPValue) -> Self {
        self.arguments.insert(key.into(), value);
        self
    }
}

pub fn string(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub fn strings(texts: &[&str]) -> AMQPValue {
    AMQPValue::FieldArray(texts.iter().copied().map(string).collect::<Vec<_>>().into())
}

pub fn integer(value: i64) -> AMQPValue {
    AMQPValue::LongLongInt(value)
}

pub fn table<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert(key.into(), value);
    }
    table
}
