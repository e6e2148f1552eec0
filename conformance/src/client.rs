//! A lapin channel, with shorthands for the steps that most tests share.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use futures_lite::StreamExt;
use lapin::message::{BasicGetMessage, Delivery};
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicGetOptions, BasicPublishOptions,
    BasicQosOptions, BasicRejectOptions, ConfirmSelectOptions, ExchangeBindOptions,
    QueueBindOptions, QueueDeleteOptions,
};
use lapin::types::FieldTable;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer,
    ExchangeKind, Queue,
};

use crate::wait::POLL_INTERVAL;
use crate::{ExchangeSpec, QueueSpec, Soon, TIMEOUT, queue};

/// Publishing waits for the confirm, so a queue found empty afterwards did not get the message.
pub struct Client {
    connection: Arc<Connection>,
    channel: Channel,
}

impl Deref for Client {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Client {
    pub async fn connect(address: &str, vhost: &str) -> Self {
        let uri = format!("amqp://guest:guest@{address}/{}", vhost.replace('/', "%2F"));
        let connection = Connection::connect(&uri, ConnectionProperties::default());
        let client = Self::on(Arc::new(connection.soon().await)).await;
        client.select_confirms().await;
        client
    }

    /// Another channel of the same connection, not in confirm mode.
    pub async fn other_channel(&self) -> Self {
        Self::on(Arc::clone(&self.connection)).await
    }

    async fn on(connection: Arc<Connection>) -> Self {
        let channel = connection.create_channel().soon().await;
        Self { connection, channel }
    }

    pub async fn select_confirms(&self) {
        let options = ConfirmSelectOptions::default();
        self.confirm_select(options).soon().await;
    }

    pub async fn close_channel(&self) {
        self.channel.close(200, "done".into()).soon().await;
    }

    pub async fn close_connection(&self) {
        self.connection.close(200, "done".into()).soon().await;
    }

    pub async fn declare(&self, spec: QueueSpec) -> Queue {
        self.queue_declare(spec.name.into(), spec.options, spec.arguments).soon().await
    }

    /// Declares a queue, publishes `bodies` to it, and returns its name.
    pub async fn declare_with(&self, spec: QueueSpec, bodies: &[&str]) -> String {
        let name = self.declare(spec).await.name().to_string();
        self.fill(&name, bodies).await;
        name
    }

    pub async fn declare_exchange(&self, spec: ExchangeSpec) {
        let kind = ExchangeKind::Custom(spec.kind);
        self.exchange_declare(spec.name.into(), kind, spec.options, spec.arguments).soon().await;
    }

    /// Returns how many messages went with the queue.
    pub async fn delete(&self, queue: &str) -> u32 {
        let options = QueueDeleteOptions::default();
        self.queue_delete(queue.into(), options).soon().await
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) {
        self.bind_with(queue, exchange, key, FieldTable::default()).await;
    }

    pub async fn bind_with(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        let options = QueueBindOptions::default();
        self.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments).soon().await;
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        self.queue_unbind(queue.into(), exchange.into(), key.into(), arguments).soon().await;
    }

    pub async fn bind_exchange(&self, destination: &str, source: &str, key: &str) {
        let options = ExchangeBindOptions::default();
        let arguments = FieldTable::default();
        self.exchange_bind(destination.into(), source.into(), key.into(), options, arguments)
            .soon()
            .await;
    }

    pub async fn publish(&self, exchange: &str, key: &str, body: &str) {
        self.publish_with(exchange, key, body.as_bytes(), BasicProperties::default()).await;
    }

    pub async fn publish_with(
        &self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) {
        let options = BasicPublishOptions::default();
        let sent = self.basic_publish(exchange.into(), key.into(), options, body, properties);
        let confirmation = sent.soon().await.soon().await;
        assert!(
            matches!(confirmation, Confirmation::Ack(None) | Confirmation::NotRequested),
            "publishing gave {confirmation:?}"
        );
    }

    pub async fn fill(&self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            self.publish("", queue, body).await;
        }
    }

    /// Gets a message that then awaits its ack.
    pub async fn get(&self, queue: &str) -> BasicGetMessage {
        let message = self.basic_get(queue.into(), BasicGetOptions::default());
        let message = message.soon().await;
        message.unwrap_or_else(|| panic!("queue {queue} is empty"))
    }

    /// Takes every ready message for good, and returns the bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        let options = BasicGetOptions { no_ack: true };
        let mut bodies = Vec::new();
        while let Some(message) = self.basic_get(queue.into(), options).soon().await {
            bodies.push(text(&message));
        }
        bodies
    }

    pub async fn assert_empty(&self, queue: &str) {
        let bodies = self.drain(queue).await;
        assert!(bodies.is_empty(), "queue {queue} holds {bodies:?}");
    }

    /// Waits until exactly `count` messages are ready. RabbitMQ's counts can lag.
    pub async fn expect_ready(&self, name: &str, count: u32) {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let ready = self.declare(queue(name).passive()).await.message_count();
            if ready == count {
                return;
            }
            assert!(Instant::now() < deadline, "queue {name} has {ready} ready, not {count}");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn consume(&self, queue: &str) -> Inbox {
        self.consume_with(queue, BasicConsumeOptions::default()).await
    }

    pub async fn consume_no_ack(&self, queue: &str) -> Inbox {
        let options = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
        self.consume_with(queue, options).await
    }

    async fn consume_with(&self, queue: &str, options: BasicConsumeOptions) -> Inbox {
        let consumer = self.basic_consume(queue.into(), "".into(), options, FieldTable::default());
        Inbox(consumer.soon().await)
    }

    pub async fn cancel(&self, inbox: &Inbox) {
        let options = BasicCancelOptions::default();
        self.basic_cancel(inbox.0.tag(), options).soon().await;
    }

    pub async fn prefetch_per_consumer(&self, count: u16) {
        let options = BasicQosOptions { global: false };
        self.basic_qos(count, options).soon().await;
    }

    pub async fn prefetch_global(&self, count: u16) {
        let options = BasicQosOptions { global: true };
        self.basic_qos(count, options).soon().await;
    }

    pub async fn ack(&self, tag: u64) {
        let options = BasicAckOptions { multiple: false };
        self.basic_ack(tag, options).soon().await;
    }

    pub async fn ack_through(&self, tag: u64) {
        let options = BasicAckOptions { multiple: true };
        self.basic_ack(tag, options).soon().await;
    }

    pub async fn requeue(&self, tag: u64) {
        let options = BasicRejectOptions { requeue: true };
        self.basic_reject(tag, options).soon().await;
    }
}

/// A consumer's deliveries. Dropping it cancels the consumer.
pub struct Inbox(Consumer);

impl Inbox {
    pub async fn next(&mut self) -> Delivery {
        let delivery = self.0.try_next().soon().await;
        delivery.expect("the consumer is not cancelled")
    }

    /// Asserts that the next deliveries have these bodies, and returns them.
    pub async fn expect(&mut self, bodies: &[&str]) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for body in bodies {
            let delivery = self.next().await;
            assert_eq!(text(&delivery), *body, "while expecting {bodies:?}");
            deliveries.push(delivery);
        }
        deliveries
    }

    /// Asserts that the consumer ends with no further delivery.
    pub async fn expect_end(&mut self) {
        let delivery = self.0.try_next().soon().await;
        assert_eq!(delivery.as_ref().map(text), None);
    }
}

pub fn text(delivery: &Delivery) -> String {
    String::from_utf8_lossy(&delivery.data).into_owned()
}
