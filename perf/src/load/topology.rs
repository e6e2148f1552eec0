//! Declares a run's exchange, queues and bindings, and deletes them afterwards.

use lebre_codec::TableBuilder;
use lebre_codec::method::{
    ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete, ExchangeDeleteOk, QueueBind, QueueBindOk,
    QueueDeclare, QueueDeclareOk, QueueDelete, QueueDeleteOk,
};

use super::routing::{self, Binding};
use super::{QueueType, Workload};
use crate::client::{CHANNEL, Connection};
use crate::error::{Error, Fault, Result};

pub struct Topology {
    workload: Workload,
    /// Unique to the run, and the start of every generated name. It is short, because it travels
    /// with each message.
    pub exchange: String,
    /// The queues that have consumers.
    pub queues: Vec<String>,
    /// The target of the bindings that match nothing.
    idle_queue: Option<String>,
}

impl Topology {
    pub fn new(workload: &Workload, named_queue: Option<&str>) -> Self {
        let exchange = format!("perf-{:08x}", rand::random::<u32>());
        let queues = match named_queue {
            Some(name) => vec![name.to_owned()],
            None => (0..workload.queues).map(|index| format!("{exchange}-{index}")).collect(),
        };

        let idle_queue = (workload.other_bindings() > 0).then(|| format!("{exchange}-idle"));
        Self { workload: *workload, exchange, queues, idle_queue }
    }

    fn all_queues(&self) -> impl Iterator<Item = &String> {
        self.queues.iter().chain(&self.idle_queue)
    }

    pub fn declare(&self, connection: &mut Connection) -> Result<()> {
        let exchange = ExchangeDeclare {
            exchange: self.exchange.as_bytes(),
            kind: routing::exchange_type(self.workload.routing).as_bytes(),
            durable: true,
            ..Default::default()
        };
        connection.call(|out| exchange.write(out, CHANNEL), ExchangeDeclareOk::parse)?;
        let arguments = match self.workload.queue_type {
            QueueType::Default => TableBuilder::default(),
            QueueType::Quorum => TableBuilder::default().string("x-queue-type", "quorum"),
        };
        let durable =
            QueueDeclare { durable: true, arguments: arguments.as_table(), ..Default::default() };
        for queue in self.all_queues() {
            let messages = declare_queue(connection, queue, durable)?;
            if messages > 0 {
                return Err(Error::QueueInUse { queue: queue.clone(), messages });
            }
        }
        for (index, queue) in (0..).zip(&self.queues) {
            self.bind(connection, queue, &routing::binding(self.workload.routing, index))?;
        }
        if let Some(queue) = &self.idle_queue {
            for index in 0..self.workload.other_bindings() {
                self.bind(
                    connection,
                    queue,
                    &routing::other_binding(self.workload.routing, index),
                )?;
            }
        }
        Ok(())
    }

    pub fn bind(&self, connection: &mut Connection, queue: &str, binding: &Binding) -> Result<()> {
        let bind = QueueBind {
            queue: queue.as_bytes(),
            exchange: self.exchange.as_bytes(),
            routing_key: binding.key.as_bytes(),
            no_wait: false,
            arguments: binding.arguments.as_table(),
        };
        connection.call(|out| bind.write(out, CHANNEL), QueueBindOk::parse).map(drop)
    }

    /// What is still queued once everything has arrived is a duplicate, or was misrouted.
    pub fn check_empty(&self, connection: &mut Connection) -> Result<()> {
        let passive = QueueDeclare { passive: true, ..Default::default() };
        for queue in self.all_queues() {
            let messages = declare_queue(connection, queue, passive)?;
            if messages > 0 {
                return Err(Fault::LeftInQueue { queue: queue.clone(), messages }.into());
            }
        }
        Ok(())
    }

    pub fn delete_exchange(&self, connection: &mut Connection) -> Result<()> {
        let delete = ExchangeDelete { exchange: self.exchange.as_bytes(), ..Default::default() };
        connection.call(|out| delete.write(out, CHANNEL), ExchangeDeleteOk::parse).map(drop)
    }

    pub fn delete_queues(&self, connection: &mut Connection) -> Result<()> {
        self.all_queues().try_for_each(|queue| delete_queue(connection, queue))
    }
}

pub fn delete_queue(connection: &mut Connection, queue: &str) -> Result<()> {
    let delete = QueueDelete { queue: queue.as_bytes(), ..Default::default() };
    connection.call(|out| delete.write(out, CHANNEL), QueueDeleteOk::parse).map(drop)
}

/// Returns how many messages wait in the queue.
pub fn declare_queue(
    connection: &mut Connection,
    queue: &str,
    how: QueueDeclare<'_>,
) -> Result<u32> {
    connection.call(
        |out| QueueDeclare { queue: queue.as_bytes(), ..how }.write(out, CHANNEL),
        |reply| QueueDeclareOk::parse(reply).map(|ok| ok.message_count),
    )
}
