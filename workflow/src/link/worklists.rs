//! Worklists in the broker, and the way of a request: from its role's exchange, through a
//! forwarder, into its instance's stream.

use futures_util::TryStreamExt;
use lapin::options::{BasicConsumeOptions, BasicQosOptions, QueueBindOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Consumer, ExchangeKind};
use lebre_client_common::amqp::declare_exchange;
use lebre_client_common::closed;
use tokio::time::timeout;

use super::streams::{Bodies, Offset};
use super::{Link, Tags, json, topology};
use crate::names::{FORWARDING, REQUESTS, ROLES, exchange_of, stream_of, worklist_of};
use crate::worklist::Notice;
use crate::{Entry, Error, Request};

const REQUESTS_AT_ONCE: u16 = 32;
const RECOUNT_AFTER: std::time::Duration = std::time::Duration::from_millis(500);

/// Declares the role's worklist and bindings, so that from now on its requests reach the instance.
pub async fn admit(link: &Link, role: &str, instance: &str) -> Result<(), Error> {
    let exchange = exchange_of(role);
    let stream = stream_of(instance);
    let channel = &link.channels.get(instance).await?.channel;
    declare_exchange(channel, &exchange, ExchangeKind::Fanout).await?;
    let key = format!("{role} {instance}");
    for (queue, exchange, key) in [(REQUESTS, &*exchange, ""), (&stream, FORWARDING, &key)] {
        let options = QueueBindOptions::default();
        let none = FieldTable::default();
        channel.queue_bind(queue.into(), exchange.into(), key.into(), options, none).await?;
    }
    topology::declare_worklist(channel, role).await?;
    link.store(ROLES, json(&role), &Tags { id: Some(role), ..Tags::default() }).await
}

pub fn post(
    link: &Link,
    role: &str,
    notice: &Notice,
) -> impl Future<Output = Result<(), Error>> + use<> {
    let worklist = worklist_of(role);
    let tags = Tags::default();
    link.store(&worklist, json(notice), &tags)
}

/// The broker checks the user's name, and their right to the role.
pub async fn request(link: &Link, role: &str, request: &Request) -> Result<(), Error> {
    let properties = BasicProperties::default()
        .with_content_type("application/json".into())
        .with_delivery_mode(2)
        .with_user_id(link.user.as_str().into());
    link.probe
        .publish(&exchange_of(role), "", &json(request), properties)
        .await?
        .then_some(())
        .ok_or_else(|| Error::Lost(format!("{REQUESTS} did not take it")))
}

pub async fn requests(link: &Link) -> Result<Consumer, Error> {
    let channel = link.connection.create_channel().await?;
    channel.basic_qos(REQUESTS_AT_ONCE, BasicQosOptions::default()).await?;
    let options = BasicConsumeOptions::default();
    let none = FieldTable::default();
    Ok(channel.basic_consume(REQUESTS.into(), "".into(), options, none).await?)
}

/// The entry is dropped if the instance has ended, or has no task for the role.
pub async fn forward(link: &Link, role: &str, instance: &str, entry: &Entry) -> Result<(), Error> {
    let key = format!("{role} {instance}");
    let id = entry.id();
    let tags = Tags { id: id.as_deref(), ..Tags::default() };
    let is_taken = link.publish(FORWARDING, &key, json(entry), &tags).await?;
    is_taken.then_some(()).ok_or_else(|| Error::Lost(format!("{instance} did not take a request")))
}

/// Visits what a stream has now, and returns a reader of the rest. This needs no permission to
/// write.
pub async fn catch_up(
    link: &Link,
    stream: &str,
    mut visit: impl FnMut(Vec<u8>),
) -> Result<Option<Bodies>, Error> {
    let Some(mut length) = link.length_of(stream).await? else { return Ok(None) };
    let Some(mut bodies) = link.read(stream, Offset::At(0), None).await? else {
        return Ok(None);
    };
    let mut visited = 0;
    while visited < length {
        if let Ok(next) = timeout(RECOUNT_AFTER, bodies.try_next()).await {
            visit(next?.ok_or_else(closed)?.1);
            visited += 1;
        } else {
            // Retention may have dropped some messages between the count and the read.
            length = length.min(link.length_of(stream).await?.unwrap_or(0));
        }
    }
    Ok(Some(bodies))
}
