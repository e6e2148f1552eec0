//! Asking whether something exists. A no closes the channel, or is matched to its question by order,
//! so these take turns on a channel of their own.

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation, ErrorKind};
use tokio::sync::MutexGuard;

use super::{Link, json};
use crate::Error;
use crate::mail::Mail;

/// Whether the broker has said that it has no such queue.
pub fn is_absent(error: &lapin::Error, queue: &str) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(refusal) if refusal.get_id() == 404 && refusal.get_message().as_str().contains(&format!("no queue '{queue}'")))
}

impl Link {
    async fn probe(&self) -> Result<(Channel, MutexGuard<'_, Option<Channel>>), Error> {
        let mut turn = self.probe.lock().await;
        // Only a question that runs to its end puts the channel back.
        if let Some(channel) = turn.take() {
            return Ok((channel, turn));
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok((channel, turn))
    }

    pub async fn length_of(&self, queue: &str) -> Result<Option<u32>, Error> {
        let (channel, mut turn) = self.probe().await?;
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        match channel.queue_declare(queue.into(), passive, FieldTable::default()).await {
            Ok(found) => {
                *turn = Some(channel);
                Ok(Some(found.message_count()))
            }
            Err(error) if is_absent(&error, queue) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn is_there(&self, inbox: &str) -> Result<bool, Error> {
        if inbox == self.inbox || inbox.len() > 255 {
            return Ok(inbox == self.inbox);
        }
        self.publish_in_turn("", inbox, &json(&Mail::Ping), BasicProperties::default()).await
    }

    /// Returns whether a queue has taken it.
    pub(super) async fn publish_in_turn(
        &self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> Result<bool, Error> {
        let (channel, mut turn) = self.probe().await?;
        let mandatory = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let confirm = channel
            .basic_publish(exchange.into(), key.into(), mandatory, body, properties)
            .await?
            .await?;
        *turn = Some(channel);
        Ok(confirm == Confirmation::Ack(None))
    }
}
