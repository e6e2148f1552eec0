//! Declares a trial's queues and exchange, and deletes them afterwards.

use lebre_codec::TableBuilder;
use lebre_codec::method::{
    ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete, ExchangeDeleteOk, QueueBind, QueueBindOk,
    QueueDeclare, QueueDelete, QueueDeleteOk,
};

use super::feature::{Argument, Feature};
use super::message::{BODY_BYTES, Mark};
use crate::client::{CHANNEL, Connection};
use crate::error::Result;
use crate::load::topology::declare_queue;

pub struct Topology {
    /// Unique to the trial, and the start of every other name.
    pub queue: String,
    /// Exists only if the feature dead-letters.
    pub dead_letters: String,
    arguments: &'static [Argument],
    is_delayed: bool,
}

impl Topology {
    pub fn new(feature: &Feature) -> Self {
        let queue = format!("perf-{:08x}", rand::random::<u32>());
        Self {
            dead_letters: format!("{queue}-dead"),
            queue,
            arguments: feature.arguments,
            is_delayed: feature.mark == Mark::LongDelay,
        }
    }

    /// The trial's exchange. Without one, messages go through the default exchange.
    pub fn exchange(&self) -> Option<&str> {
        self.is_delayed.then_some(&self.queue)
    }

    fn dead_letter_queue(&self) -> Option<&String> {
        self.arguments.contains(&Argument::DeadLetters).then_some(&self.dead_letters)
    }

    pub fn declare(&self, connection: &mut Connection, messages: u64) -> Result<()> {
        let durable = QueueDeclare { durable: true, ..Default::default() };
        if let Some(queue) = self.dead_letter_queue() {
            declare_queue(connection, queue, durable)?;
        }
        let arguments = self.queue_arguments(messages);
        let tried = QueueDeclare { arguments: arguments.as_table(), ..durable };
        declare_queue(connection, &self.queue, tried)?;

        let Some(exchange) = self.exchange().map(str::as_bytes) else { return Ok(()) };
        let arguments = TableBuilder::default().string("x-delayed-type", "direct");
        let declare = ExchangeDeclare {
            exchange,
            kind: b"x-delayed-message",
            durable: true,
            arguments: arguments.as_table(),
            ..Default::default()
        };
        connection.call(|out| declare.write(out, CHANNEL), ExchangeDeclareOk::parse)?;
        let queue = self.queue.as_bytes();
        let bind = QueueBind { queue, exchange, routing_key: queue, ..Default::default() };
        connection.call(|out| bind.write(out, CHANNEL), QueueBindOk::parse).map(drop)
    }

    fn queue_arguments(&self, messages: u64) -> TableBuilder {
        let bytes = messages * BODY_BYTES as u64;
        self.arguments.iter().fold(TableBuilder::default(), |table, argument| match *argument {
            Argument::Text(name, text) => table.string(name, text),
            Argument::Integer(name, value) => table.integer(name, value),
            Argument::Flag(name) => table.bool(name, true),
            Argument::BacklogLength => table.integer("x-max-length", messages.cast_signed()),
            Argument::BacklogBytes => table.integer("x-max-length-bytes", bytes.cast_signed()),
            Argument::DeadLetters => table
                .string("x-dead-letter-exchange", "")
                .string("x-dead-letter-routing-key", &self.dead_letters),
        })
    }

    pub fn delete(&self, mut connection: Connection) -> Result<()> {
        if let Some(exchange) = self.exchange() {
            let delete = ExchangeDelete { exchange: exchange.as_bytes(), ..Default::default() };
            connection.call(|out| delete.write(out, CHANNEL), ExchangeDeleteOk::parse)?;
        }
        for queue in [&self.queue].into_iter().chain(self.dead_letter_queue()) {
            let delete = QueueDelete { queue: queue.as_bytes(), ..Default::default() };
            connection.call(|out| delete.write(out, CHANNEL), QueueDeleteOk::parse)?;
        }
        connection.close()
    }
}
