//! A service's log and its replies, in the broker.

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions,
    QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Consumer, ExchangeKind, PublisherConfirm};
use lebre_client_common::amqp::{declare, declare_exchange, table, text};
use lebre_client_common::{Broker, Error, amqp, closed};

use crate::endpoint::Protocol;
use crate::error::CursorError;
use crate::wire::{self, Entry, Verdict};

pub const PREFETCH: u16 = 64;
/// The `type` of an entry, and that of a verdict. Anything else in the stream is passed over.
const ENTRY: &str = "lebre.entry";
const VERDICT: &str = "lebre.verdict";
const LOG: &str = "log";
const DIVERGENCES: &str = "divergences";
const KEPT_DIVERGENCES: i32 = 1000;

/// A replicated service. `name` names both its stream and the direct exchange through which all its
/// messages go.
#[derive(Clone)]
pub struct Service {
    broker: Broker,
    pub name: String,
}

/// One connection to a service's log. Only one task at a time may publish on it.
pub struct Log {
    name: String,
    connection: Connection,
    confirmed: Channel,
    unconfirmed: Channel,
}

impl Service {
    pub fn new(broker: Broker, protocol: Protocol, name: &str) -> Result<Self, Error> {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || !(1..=100).contains(&name.len()) {
            return Err(Error::invalid("a service's name has 1 to 100 letters, digits, - and _"));
        }
        Ok(Self { broker, name: format!("replicate.{}.{name}", protocol.name()) })
    }

    pub async fn connect(&self, part: &str) -> Result<Log, Error> {
        let name = self.name.clone();
        let connection = self.broker.connect(&format!("{name} {part}")).await?;
        let confirmed = connection.create_channel().await?;
        let unconfirmed = connection.create_channel().await?;
        confirmed.confirm_select(ConfirmSelectOptions::default()).await?;
        declare_exchange(&confirmed, &name, ExchangeKind::Direct).await?;
        let log = Log { name, connection, confirmed, unconfirmed };
        let reports =
            table([("x-queue-type", text("classic")), ("x-max-length", KEPT_DIVERGENCES.into())]);
        for (queue, key, arguments) in [
            (log.name.clone(), LOG, table([("x-queue-type", text("stream"))])),
            (format!("{}.{DIVERGENCES}", log.name), DIVERGENCES, reports),
        ] {
            declare(&log.confirmed, &queue, arguments).await?;
            log.bind(&queue, key).await?;
        }
        Ok(log)
    }
}

impl Log {
    async fn bind(&self, queue: &str, key: &str) -> Result<(), Error> {
        let exchange = self.name.as_str().into();
        let options = QueueBindOptions::default();
        let bound = self.confirmed.queue_bind(
            queue.into(),
            exchange,
            key.into(),
            options,
            FieldTable::default(),
        );
        Ok(bound.await?)
    }

    async fn publish(
        &self,
        channel: &Channel,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> Result<PublisherConfirm, Error> {
        let exchange = self.name.as_str().into();
        let options = BasicPublishOptions::default();
        Ok(channel.basic_publish(exchange, key.into(), options, body, properties).await?)
    }

    /// Nothing is ever appended again after a failure, and so nothing is there twice.
    pub async fn append(&self, entry: &[u8]) -> Result<PublisherConfirm, Error> {
        self.publish(
            &self.confirmed,
            LOG,
            entry,
            BasicProperties::default().with_type(ENTRY.into()),
        )
        .await
    }

    pub async fn outvote(&self, verdict: &Verdict) -> Result<PublisherConfirm, Error> {
        let properties = BasicProperties::default().with_type(VERDICT.into());
        self.publish(&self.confirmed, LOG, &wire::encode(verdict), properties).await
    }

    pub async fn reply(&self, gateway: &str, replies: &[u8]) -> Result<(), Error> {
        if gateway.len() > 255 || [LOG, DIVERGENCES].contains(&gateway) {
            return Ok(());
        }
        self.publish(&self.unconfirmed, gateway, replies, BasicProperties::default())
            .await
            .map(drop)
    }

    pub async fn report(&self, divergence: &[u8]) -> Result<(), Error> {
        let properties = BasicProperties::default()
            .with_delivery_mode(2)
            .with_content_type("application/json".into());
        self.publish(&self.unconfirmed, DIVERGENCES, divergence, properties).await.map(drop)
    }

    pub async fn replies(&self, gateway: &str) -> Result<Consumer, Error> {
        // The name is random because the queue of the gateway's last connection may still be there.
        let queue = format!("{}.gateway.{}", self.name, lebre_client_common::random_id());
        let exclusive = QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::default() };
        self.confirmed
            .queue_declare(queue.as_str().into(), exclusive, FieldTable::default())
            .await?;
        self.bind(&queue, gateway).await?;
        let options = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
        Ok(self
            .unconfirmed
            .basic_consume(queue.into(), "".into(), options, FieldTable::default())
            .await?)
    }

    pub async fn entries(&self, from: u64) -> Result<Consumer, Error> {
        self.read(&self.unconfirmed, i64::try_from(from).unwrap_or(i64::MAX).into()).await
    }

    pub async fn first_from(&self, offset: u64) -> Result<Delivery, Error> {
        Ok(self.entries(offset).await?.next().await.ok_or_else(closed)??)
    }

    async fn read(&self, channel: &Channel, from: AMQPValue) -> Result<Consumer, Error> {
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        let arguments = amqp::reading_from(from);
        let stream = self.name.as_str().into();
        let options = BasicConsumeOptions::default();
        Ok(channel.basic_consume(stream, "".into(), options, arguments).await?)
    }

    /// Appends an entry that has no request.
    pub async fn mark(&self, is_seed: bool) -> Result<(), Error> {
        let mark = Entry { id: rand::random(), is_seed, ..Entry::default() };
        let is_taken = self.append(&wire::encode(&mark)).await?.await?.is_ack();
        is_taken.then_some(()).ok_or_else(|| Error::Lost("the log did not take an entry".into()))
    }

    /// Returns the offset of an entry that is newer than this call. An empty entry is appended to
    /// be sure of that.
    pub async fn end(&self) -> Result<u64, Error> {
        let channel = self.connection.create_channel().await?;
        let mut newest = self.read(&channel, text("next")).await?;
        self.mark(false).await?;
        let offset = offset_of(&newest.next().await.ok_or_else(closed)??);
        channel.close(200, "".into()).await?;
        offset
    }

    pub async fn close(&self) {
        let closed = self.connection.close(200, "".into());
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), closed).await;
    }
}

fn offset_of(delivery: &Delivery) -> Result<u64, Error> {
    let offset = amqp::offset_of(delivery).and_then(|offset| offset.try_into().ok());
    offset.ok_or_else(|| Error::invalid("the log is no stream"))
}

fn is_of_type(delivery: &Delivery, name: &str) -> bool {
    delivery.properties.kind().as_ref().is_some_and(|kind| kind.as_str() == name)
}

pub fn verdict_of(delivery: &Delivery) -> Option<Verdict> {
    is_of_type(delivery, VERDICT).then(|| wire::decode(&delivery.data)).flatten()
}

/// Returns a delivery's offset and entry. A message that is no entry counts as an entry without
/// requests.
pub fn entry_of(delivery: &Delivery) -> Result<(u64, Entry), CursorError> {
    let offset = offset_of(delivery)?;
    if !is_of_type(delivery, ENTRY) {
        if !is_of_type(delivery, VERDICT) {
            tracing::warn!(offset, "ignoring a message that no gateway wrote");
        }
        return Ok((offset, Entry::default()));
    }
    let later =
        || CursorError::Unsafe(format!("entry {offset} is from a later lebre; upgrade this one"));
    Ok((offset, wire::decode(&delivery.data).ok_or_else(later)?))
}
