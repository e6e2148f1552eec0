//! Declaring what workflows keep in the broker.

use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::FieldTable;
use lapin::{Channel, ExchangeKind};
use lebre_client_common::amqp::{FOR_EVER_MS, declare, declare_exchange, table, text};

use super::Link;
use crate::Error;
use crate::names::{
    FORWARDING, HISTORY, INDEX, INSTANCES, PEERS, REQUESTS, ROLES, ROLL, stream_of, worklist_of,
};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

fn deduplicating(kind: &str, ttl_ms: i64) -> FieldTable {
    table([
        ("x-queue-type", text(kind)),
        ("x-message-deduplication", true.into()),
        ("x-cache-ttl", ttl_ms.into()),
    ])
}

/// Limits a stream's age. Supervisors post again what is still open, well within this time.
fn with_max_age(mut arguments: FieldTable) -> FieldTable {
    arguments.insert("x-max-age".into(), text("2D"));
    arguments
}

pub async fn declare_worklist(channel: &Channel, role: &str) -> Result<(), Error> {
    let stream = with_max_age(table([("x-queue-type", text("stream"))]));
    declare(channel, &worklist_of(role), stream).await.map(drop)
}

pub async fn declare_shared(link: &Link) -> Result<(), Error> {
    declare_exchange(&link.channel, PEERS, ExchangeKind::Fanout).await?;
    declare_exchange(&link.channel, FORWARDING, ExchangeKind::Direct).await?;
    declare(&link.channel, REQUESTS, table([("x-queue-type", text("classic"))])).await?;
    declare(&link.channel, ROLES, with_max_age(deduplicating("stream", 10 * 60 * 1000))).await?;
    declare(&link.channel, ROLL, table([("x-queue-type", text("classic"))])).await?;
    declare(&link.channel, INSTANCES, deduplicating("classic", FOR_EVER_MS)).await?;
    for name in [INDEX, HISTORY] {
        // An operator may have made these streams, to keep history for longer.
        if link.length_of(name).await?.is_none() {
            let mut arguments = deduplicating("stream", 7 * DAY_MS);
            arguments.insert("x-max-age".into(), text("7D"));
            declare(&link.channel, name, arguments).await?;
        }
    }
    Ok(())
}

/// Returns how many entries the stream has.
pub async fn declare_stream(link: &Link, instance: &str) -> Result<u32, Error> {
    declare(
        &link.channels.get(instance).await?.channel,
        &stream_of(instance),
        deduplicating("stream", FOR_EVER_MS),
    )
    .await
}

pub async fn delete_stream(link: &Link, instance: &str) -> Result<(), Error> {
    let pooled = link.channels.get(instance).await?;
    pooled.channel.queue_delete(stream_of(instance).into(), QueueDeleteOptions::default()).await?;
    Ok(())
}

pub async fn count_peers(link: &Link) -> Result<usize, Error> {
    let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    Ok(link
        .channel
        .queue_declare(ROLL.into(), passive, FieldTable::default())
        .await?
        .consumer_count() as usize)
}
