//! One connection to the broker, with its inbox.

pub mod bidding;
mod probe;
pub mod records;
mod streams;
pub mod topology;
pub mod worklists;

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ConfirmSelectOptions, QueueBindOptions,
    QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, Consumer};
use lebre_client_common::amqp::{FOR_EVER_MS, table, text};
use lebre_client_common::{Broker, closed};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

use self::probe::Probe;
use self::streams::ChannelPool;
pub use self::streams::{Bodies, Offset};
use crate::message::{Answer, Bid, Message};
use crate::names::{INSTANCE_HEADER, INSTANCES, PEERS, ROLL, SUMMARY_HEADER};
use crate::{Error, Failure, random_id};

type Waiting = Arc<Mutex<HashMap<String, UnboundedSender<Message>>>>;

pub struct Link {
    pub inbox: String,
    user: String,
    /// This token is cancelled when the link is of no more use.
    pub lost: CancellationToken,
    connection: Arc<Connection>,
    /// The channel for operations that can fail only if the connection does.
    channel: Channel,
    /// lapin numbers a publish and queues its frames in two steps, which threads must not interleave.
    publishing: Arc<Mutex<()>>,
    probe: Probe,
    channels: Arc<ChannelPool>,
    waiting: Waiting,
}

/// The replies to one question, until this is dropped.
pub struct Replies {
    pub id: String,
    receiver: UnboundedReceiver<Message>,
    waiting: Waiting,
}

/// The headers by which the broker deduplicates and filters a message.
#[derive(Default)]
struct Tags<'a> {
    /// The broker drops any later message with this id.
    id: Option<&'a str>,
    filter: Option<&'a str>,
    /// A short form of the body, for a reader that would rather not fetch the body.
    summary: Option<&'a str>,
}

fn json(value: &impl Serialize) -> Vec<u8> {
    // Only maps whose keys are not text can fail, and there are none.
    serde_json::to_vec(value).unwrap_or_default()
}

impl Link {
    /// Connects without declaring anything, so the inbox does not exist yet.
    pub async fn connect(broker: &Broker, name: &str) -> Result<Self, Error> {
        let connection = Arc::new(broker.connect(name).await?);
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self {
            inbox: format!("flow.inbox.{}", random_id()),
            user: broker.origin().user,
            lost: CancellationToken::new(),
            channels: ChannelPool::new(connection.clone()).into(),
            probe: Probe::new(connection.clone()),
            connection,
            channel,
            publishing: Arc::default(),
            waiting: Waiting::default(),
        })
    }

    /// Connects, and declares the inbox and what all workflows share. The receiver gets the
    /// messages of the inbox that are no replies.
    pub async fn open(
        broker: &Broker,
        name: &str,
    ) -> Result<(Arc<Self>, UnboundedReceiver<Message>), Error> {
        let link = Self::connect(broker, name).await?;
        topology::declare_shared(&link).await?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::default() };
        link.channel
            .queue_declare(link.inbox.as_str().into(), exclusive, FieldTable::default())
            .await?;
        let consumer = link.consume_without_acks(&link.inbox).await?;
        let (others, message) = unbounded_channel();
        tokio::spawn(link.lost.clone().run_until_cancelled_owned(route_messages(
            consumer,
            link.waiting.clone(),
            others,
            link.lost.clone(),
        )));
        Ok((link.into(), message))
    }

    async fn consume_without_acks(&self, queue: &str) -> Result<Consumer, Error> {
        let options = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
        Ok(self
            .channel
            .basic_consume(queue.into(), "".into(), options, FieldTable::default())
            .await?)
    }

    /// Makes this a peer's link. Returns the consumer by which the broker counts the peer, and the
    /// consumer of the plans that the peer is to supervise.
    pub async fn register_peer(&self) -> Result<[Consumer; 2], Error> {
        let inbox = self.inbox.as_str().into();
        let none = FieldTable::default();
        self.channel
            .queue_bind(inbox, PEERS.into(), "".into(), QueueBindOptions::default(), none)
            .await?;
        let patient = table([("x-consumer-timeout", FOR_EVER_MS.into())]);
        let plans = self
            .channel
            .basic_consume(INSTANCES.into(), "".into(), BasicConsumeOptions::default(), patient)
            .await?;
        Ok([self.consume_without_acks(ROLL).await?, plans])
    }

    /// Returns whether the broker took the message. The message goes out even if the caller stops
    /// waiting, since lapin keeps for ever a confirm that nobody has awaited.
    fn publish(
        &self,
        exchange: &str,
        key: &str,
        body: Vec<u8>,
        tags: &Tags<'_>,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        let mut headers = FieldTable::default();
        for (name, value) in [
            ("x-deduplication-header", tags.id),
            (INSTANCE_HEADER, tags.filter),
            (SUMMARY_HEADER, tags.summary),
        ] {
            if let Some(value) = value {
                headers.insert(name.into(), text(value));
            }
        }
        let properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(2)
            .with_headers(headers);
        let channel = self.channel.clone();
        let lock = self.publishing.clone();
        // A key that is too long for a queue's name is replaced by one that names no queue.
        let exchange = exchange.into();
        let key = if key.len() > 255 { "" } else { key }.into();
        let sent = tokio::spawn(async move {
            let mut publish = pin!(channel.basic_publish(
                exchange,
                key,
                BasicPublishOptions::default(),
                &body,
                properties
            ));
            let confirm = poll_fn(|context| {
                let _guard = lock.lock();
                publish.as_mut().poll(context)
            });
            confirm.await?.await
        });
        let lost = self.lost.clone();
        async move {
            let confirmation =
                lost.run_until_cancelled(sent).await.and_then(Result::ok).ok_or_else(closed)?;
            Ok(confirmation.inspect_err(|_| lost.cancel())?.is_ack())
        }
    }

    /// Publishes to a durable queue or a stream, and fails unless the broker confirms.
    fn store(
        &self,
        queue: &str,
        body: Vec<u8>,
        tags: &Tags<'_>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let is_taken = self.publish("", queue, body, tags);
        let queue = queue.to_owned();
        async move {
            is_taken
                .await?
                .then_some(())
                .ok_or_else(|| Error::Lost(format!("{queue} did not take a message")))
        }
    }

    /// The message is sent whether or not the result is awaited. A message for an inbox that has
    /// gone is dropped.
    pub fn send(
        &self,
        inbox: &str,
        message: &Message,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        self.publish("", inbox, json(message), &Tags::default())
    }

    pub fn expect_replies(&self) -> Replies {
        let id = random_id();
        let (sender, receiver) = unbounded_channel();
        self.waiting.lock().insert(id.clone(), sender);
        Replies { id, receiver, waiting: self.waiting.clone() }
    }

    /// Returns `None` if there is no such stream.
    pub async fn read(
        &self,
        stream: &str,
        offset: Offset,
        filter: Option<&str>,
    ) -> Result<Option<Bodies>, Error> {
        streams::read(self.channels.clone(), stream, offset, filter).await
    }

    /// Returns `None` if there is no such queue.
    pub async fn length_of(&self, queue: &str) -> Result<Option<u32>, Error> {
        self.probe.length_of(queue).await
    }

    /// Whether the inbox exists, and so its owner is connected.
    pub async fn is_there(&self, inbox: &str) -> Result<bool, Error> {
        if inbox == self.inbox || inbox.len() > 255 {
            return Ok(inbox == self.inbox);
        }
        self.probe.publish("", inbox, &json(&Message::Ping), BasicProperties::default()).await
    }

    pub fn is_open(&self) -> bool {
        !self.lost.is_cancelled()
            && self.channel.status().connected()
            && self.connection.status().connected()
    }

    pub async fn close(&self) {
        self.lost.cancel();
        let _ = tokio::time::timeout(
            std::time::Duration::from_secs(2),
            self.connection.close(200, "".into()),
        )
        .await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.lost.cancel();
    }
}

async fn route_messages(
    mut inbox: Consumer,
    waiting: Waiting,
    others: UnboundedSender<Message>,
    lost: CancellationToken,
) {
    let _lost = lost.drop_guard();
    while let Some(Ok(delivery)) = inbox.next().await {
        match serde_json::from_slice(&delivery.data) {
            Ok(Message::Ping) => {}
            Ok(message) => {
                let asker = match &message {
                    Message::Bid(Bid { id, .. }) | Message::Answer(Answer { id, .. }) => {
                        waiting.lock().get(id).cloned()
                    }
                    _ => Some(others.clone()),
                };
                if let Some(asker) = asker {
                    let _ = asker.send(message);
                }
            }
            Err(error) => {
                tracing::warn!(%error, "a message in the inbox cannot be read");
                // If the message is a worker's answer, its agent must not wait for another.
                let text = String::from_utf8_lossy(&delivery.data);
                if let Some((id, asker)) = waiting.lock().iter().find(|(id, _)| text.contains(*id))
                {
                    let error = Some(
                        Failure::bad_output(
                            format_args!("the answer cannot be read: {error}"),
                            &text,
                        )
                        .error,
                    );
                    let _ = asker.send(Message::Answer(Answer {
                        id: id.clone(),
                        output: None,
                        error,
                        is_final: true,
                        is_unreadable: true,
                    }));
                }
            }
        }
    }
}

impl Replies {
    pub async fn next(&mut self) -> Option<Message> {
        self.receiver.recv().await
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.id);
    }
}
