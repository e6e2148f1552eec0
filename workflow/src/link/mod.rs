//! One connection to the broker, with its inbox.

mod market;
mod probe;
mod records;
mod roles;
mod streams;
mod topology;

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

pub use self::records::Log;
use self::streams::Lanes;
pub use self::streams::{Bodies, Offset};
use crate::mail::{Answer, Bid, Mail};
use crate::names::{INSTANCE_HEADER, INSTANCES, PEERS, ROLL, SUMMARY_HEADER};
use crate::{Error, Failure, random_id};

type Waiting = Arc<Mutex<HashMap<String, UnboundedSender<Mail>>>>;

pub struct Link {
    pub inbox: String,
    user: String,
    /// Fires when the link is of no more use.
    pub lost: CancellationToken,
    connection: Arc<Connection>,
    /// For what can fail only with the connection.
    channel: Channel,
    /// lapin numbers a publish and queues its frames in two steps, which threads must not interleave.
    publishing: Arc<Mutex<()>>,
    probe: tokio::sync::Mutex<Option<Channel>>,
    lanes: Arc<Lanes>,
    waiting: Waiting,
}

/// The replies to one question, until this is dropped.
pub struct Replies {
    pub id: String,
    receiver: UnboundedReceiver<Mail>,
    waiting: Waiting,
}

/// How the broker keeps a message.
#[derive(Default)]
struct Marks<'a> {
    /// It drops any later one with this id.
    id: Option<&'a str>,
    filter: Option<&'a str>,
    /// For a reader that would rather not have the body.
    summary: Option<&'a str>,
}

fn json(value: &impl Serialize) -> Vec<u8> {
    // Only maps whose keys are not text can fail, and there are none.
    serde_json::to_vec(value).unwrap_or_default()
}

impl Link {
    /// It declares nothing, and so has no inbox yet.
    pub async fn connect(broker: &Broker, name: &str) -> Result<Self, Error> {
        let connection = Arc::new(broker.connect(name).await?);
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self {
            inbox: format!("flow.inbox.{}", random_id()),
            user: broker.origin().user,
            lost: CancellationToken::new(),
            lanes: Lanes::new(connection.clone()).into(),
            connection,
            channel,
            publishing: Arc::default(),
            probe: tokio::sync::Mutex::default(),
            waiting: Waiting::default(),
        })
    }

    /// Also gives the mail that is no reply.
    pub async fn open(
        broker: &Broker,
        name: &str,
    ) -> Result<(Arc<Self>, UnboundedReceiver<Mail>), Error> {
        let link = Self::connect(broker, name).await?;
        link.declare_shared().await?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..QueueDeclareOptions::default() };
        link.channel
            .queue_declare(link.inbox.as_str().into(), exclusive, FieldTable::default())
            .await?;
        let consumer = link.consume_without_acks(&link.inbox).await?;
        let (others, mail) = unbounded_channel();
        tokio::spawn(link.lost.clone().run_until_cancelled_owned(sort_mail(
            consumer,
            link.waiting.clone(),
            others,
            link.lost.clone(),
        )));
        Ok((link.into(), mail))
    }

    async fn consume_without_acks(&self, queue: &str) -> Result<Consumer, Error> {
        let options = BasicConsumeOptions { no_ack: true, ..BasicConsumeOptions::default() };
        Ok(self
            .channel
            .basic_consume(queue.into(), "".into(), options, FieldTable::default())
            .await?)
    }

    /// Makes it a peer's. Gives its place on the roll, and the plans of the instances that it is to guard.
    pub async fn enrol(&self) -> Result<[Consumer; 2], Error> {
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

    /// Returns whether the broker took it. It goes out even if the caller stops waiting, since lapin
    /// keeps for ever a confirm that nobody has awaited.
    fn publish(
        &self,
        exchange: &str,
        key: &str,
        body: Vec<u8>,
        marks: &Marks<'_>,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        let mut headers = FieldTable::default();
        for (name, value) in [
            ("x-deduplication-header", marks.id),
            (INSTANCE_HEADER, marks.filter),
            (SUMMARY_HEADER, marks.summary),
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
        let turn = self.publishing.clone();
        // A name that is too long for a queue is that of none.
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
                let _turn = turn.lock();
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

    /// To a durable queue or a stream.
    fn store(
        &self,
        queue: &str,
        body: Vec<u8>,
        marks: &Marks<'_>,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let is_taken = self.publish("", queue, body, marks);
        let queue = queue.to_owned();
        async move {
            is_taken
                .await?
                .then_some(())
                .ok_or_else(|| Error::Lost(format!("{queue} did not take a message")))
        }
    }

    /// It is sent whether or not the result is awaited. Mail for an inbox that has gone is dropped.
    pub fn send(
        &self,
        inbox: &str,
        mail: &Mail,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        self.publish("", inbox, json(mail), &Marks::default())
    }

    pub fn expect_replies(&self) -> Replies {
        let id = random_id();
        let (sender, receiver) = unbounded_channel();
        self.waiting.lock().insert(id.clone(), sender);
        Replies { id, receiver, waiting: self.waiting.clone() }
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

async fn sort_mail(
    mut inbox: Consumer,
    waiting: Waiting,
    others: UnboundedSender<Mail>,
    lost: CancellationToken,
) {
    let _lost = lost.drop_guard();
    while let Some(Ok(delivery)) = inbox.next().await {
        match serde_json::from_slice(&delivery.data) {
            Ok(Mail::Ping) => {}
            Ok(mail) => {
                let asker = match &mail {
                    Mail::Bid(Bid { id, .. }) | Mail::Answer(Answer { id, .. }) => {
                        waiting.lock().get(id).cloned()
                    }
                    _ => Some(others.clone()),
                };
                if let Some(asker) = asker {
                    let _ = asker.send(mail);
                }
            }
            Err(error) => {
                tracing::warn!(%error, "some mail cannot be read");
                // If it is a worker's answer, its agent must not wait for another.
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
                    let _ = asker.send(Mail::Answer(Answer {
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
    pub async fn next(&mut self) -> Option<Mail> {
        self.receiver.recv().await
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.id);
    }
}
