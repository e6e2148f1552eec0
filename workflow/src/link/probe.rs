//! Asks the broker whether a queue exists. A negative answer either closes the channel or is
//! matched to its question by order, so the questions take turns on a channel of their own.

use std::sync::Arc;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ErrorKind};
use tokio::sync::{Mutex, MutexGuard};

use crate::Error;

/// Whether the broker has said that it has no such queue.
pub fn is_absent(error: &lapin::Error, queue: &str) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(refusal) if refusal.get_id() == 404 && refusal.get_message().as_str().contains(&format!("no queue '{queue}'")))
}

pub struct Probe {
    connection: Arc<Connection>,
    channel: Mutex<Option<Channel>>,
}

impl Probe {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, channel: Mutex::default() }
    }

    async fn take_channel(&self) -> Result<(Channel, MutexGuard<'_, Option<Channel>>), Error> {
        let mut lock = self.channel.lock().await;
        // Only a question that runs to its end puts the channel back.
        if let Some(channel) = lock.take() {
            return Ok((channel, lock));
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok((channel, lock))
    }

    pub async fn length_of(&self, queue: &str) -> Result<Option<u32>, Error> {
        let (channel, mut lock) = self.take_channel().await?;
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        match channel.queue_declare(queue.into(), passive, FieldTable::default()).await {
            Ok(found) => {
                *lock = Some(channel);
                Ok(Some(found.message_count()))
            }
            Err(error) if is_absent(&error, queue) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns whether a queue has taken the message.
    pub async fn publish(
        &self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> Result<bool, Error> {
        let (channel, mut lock) = self.take_channel().await?;
        let mandatory = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let confirm = channel
            .basic_publish(exchange.into(), key.into(), mandatory, body, properties)
            .await?
            .await?;
        *lock = Some(channel);
        Ok(confirm == Confirmation::Ack(None))
    }
}
