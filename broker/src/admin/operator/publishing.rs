//! Publishing for an operator.

use std::time::Instant;

use lebre_codec::Properties;
use lebre_codec::content::Address;
use lebre_engine::Error;
use lebre_engine::client::{Client, Event, Publish, Room, check_size};
use lebre_engine::data::records::Name;
use lebre_engine::data::{Format, Message};
use lebre_engine::status::{Alarms, DropReason};

use super::Operator;
use crate::admin::client::OperatorClient;

/// Properties this large fit a frame of the size that AMQP 0-9-1 applications are offered by default.
const MAX_PROPERTIES_BYTES: usize = 128 * 1024 - 64;

/// What became of a message.
#[derive(Debug, Default)]
pub struct Publication {
    pub is_routed: bool,
    /// Whether an application would have had a nack.
    pub is_refused: bool,
    /// The queues that had no room for it.
    pub full: Vec<Name>,
    /// The queues that dropped it, since they had had its deduplication id.
    pub duplicate_in: Vec<Name>,
    /// If there are any such queues, how many others took it.
    pub others: usize,
}

impl Publication {
    /// Whether it was routed, or else the refusal that RabbitMQ's API gives.
    pub fn confirmed(&self) -> Result<bool, Error> {
        if self.is_refused {
            return Err(Error::precondition("Unable to publish message. Check queue limits."));
        }
        Ok(self.is_routed)
    }
}

impl Operator {
    /// Returns once the message has been confirmed or refused.
    pub async fn publish(
        &self,
        exchange: &str,
        routing_key: &str,
        properties: &Properties<'_>,
        body: &[u8],
    ) -> Result<Publication, Error> {
        check_size(body.len() as u64, &self.node.options().limits)?;
        let property_bytes = properties.to_bytes();
        if exchange.len().max(routing_key.len()) > 255
            || property_bytes.len() > MAX_PROPERTIES_BYTES
        {
            return Err(Error::precondition(
                "a name takes up to 255 bytes, and properties up to 128 KiB",
            ));
        }
        check_not_blocked(self.node.alarms())?;
        // Only properties that parse may enter a queue, and the caller may have built these by hand.
        let properties = &Properties::parse(&property_bytes).map_err(Error::precondition)?;
        let address = Address::join(exchange.as_bytes(), routing_key.as_bytes());
        let message = Message {
            format: Format::Amqp091,
            address: &address,
            annotations: &[],
            properties: &property_bytes,
            body,
        };
        let (mut client, channel) = self.open_confirming_channel().await?;
        await_room(&client, message.size()).await?;
        let queues_reached = client.with_view(|client, view| {
            let publish = Publish { message: &message, properties, own: None, is_mandatory: true };
            let published = client.publish(channel.number, &publish, view);
            published.inspect(|_| client.ingress().await_store(message.size()))
        })??;
        // If the caller gave up halfway, a wide fan-out would reach only some of its queues.
        let operator = self.clone();
        let finish = async move {
            let publication = operator.await_confirm(&mut client, queues_reached).await?;
            let activity = client.with(Client::take_activity)?;
            operator.node.traffic_stats.add(activity, [0; 2], &operator.node.catalog());
            Ok(publication)
        };
        tokio::spawn(finish).await.unwrap_or_else(|_| Err(Error::stopping()))
    }

    async fn await_confirm(
        &self,
        client: &mut OperatorClient,
        queues_reached: usize,
    ) -> Result<Publication, Error> {
        let mut publication = Publication { is_routed: true, ..Publication::default() };
        let mut declines = 0;
        loop {
            match client.next_event().await? {
                Event::Returned { .. } => publication.is_routed = false,
                Event::Declined { queue, reason } => {
                    let list = match reason {
                        DropReason::Duplicate => &mut publication.duplicate_in,
                        _ => &mut publication.full,
                    };
                    list.extend(
                        self.node.catalog().queue(queue).map(|queue| queue.record.name.clone()),
                    );
                    declines += 1;
                    publication.others = queues_reached.saturating_sub(declines);
                }
                Event::Confirmed { is_accepted, .. } => {
                    return Ok(Publication { is_refused: !is_accepted, ..publication });
                }
                Event::Failed(error) => return Err(error),
                _ => {}
            }
        }
    }
}

fn check_not_blocked(alarms: Alarms) -> Result<(), Error> {
    alarms.reason().map_or(Ok(()), |reason| {
        Err(Error::precondition(format_args!("publishing is blocked: the broker is {reason}")))
    })
}

/// A large message waits its turn for the node's memory, as one from a socket does.
async fn await_room(client: &OperatorClient, bytes: usize) -> Result<(), Error> {
    loop {
        let room = client.with(|client| {
            check_not_blocked(client.alarms())?;
            client.room_for(bytes, Instant::now())
        });
        match room?? {
            Room::RetryAt(time) => tokio::time::sleep_until(time.into()).await,
            Room::Free | Room::Blocked => return Ok(()),
        }
    }
}
