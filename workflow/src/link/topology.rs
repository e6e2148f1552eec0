//! Declaring what workflows keep in the broker.

use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::FieldTable;
use lapin::{Channel, ExchangeKind};
use lebre_client_common::amqp::{FOR_EVER_MS, declare, declare_exchange, table, text};

use super::Link;
use crate::Error;
use crate::names::{
    DESK, HISTORY, INDEX, INSTANCES, PEERS, REQUESTS, ROLES, ROLL, stream_of, worklist_of,
};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

fn deduplicating(kind: &str, ttl_ms: i64) -> FieldTable {
    table([
        ("x-queue-type", text(kind)),
        ("x-message-deduplication", true.into()),
        ("x-cache-ttl", ttl_ms.into()),
    ])
}

/// Guardians post again what is still open, well within this time.
fn forgetful(mut arguments: FieldTable) -> FieldTable {
    arguments.insert("x-max-age".into(), text("2D"));
    arguments
}

impl Link {
    pub(super) async fn declare_worklist(channel: &Channel, role: &str) -> Result<(), Error> {
        let stream = forgetful(table([("x-queue-type", text("stream"))]));
        declare(channel, &worklist_of(role), stream).await.map(drop)
    }

    pub(super) async fn declare_shared(&self) -> Result<(), Error> {
        declare_exchange(&self.channel, PEERS, ExchangeKind::Fanout).await?;
        declare_exchange(&self.channel, DESK, ExchangeKind::Direct).await?;
        declare(&self.channel, REQUESTS, table([("x-queue-type", text("classic"))])).await?;
        declare(&self.channel, ROLES, forgetful(deduplicating("stream", 10 * 60 * 1000))).await?;
        declare(&self.channel, ROLL, table([("x-queue-type", text("classic"))])).await?;
        declare(&self.channel, INSTANCES, deduplicating("classic", FOR_EVER_MS)).await?;
        for name in [INDEX, HISTORY] {
            // An operator may have made them, to keep history for longer.
            if self.length_of(name).await?.is_none() {
                let mut arguments = deduplicating("stream", 7 * DAY_MS);
                arguments.insert("x-max-age".into(), text("7D"));
                declare(&self.channel, name, arguments).await?;
            }
        }
        Ok(())
    }

    /// Returns how many entries it has.
    pub async fn declare_stream(&self, instance: &str) -> Result<u32, Error> {
        declare(
            &self.lanes.get(instance).await?.channel,
            &stream_of(instance),
            deduplicating("stream", FOR_EVER_MS),
        )
        .await
    }

    pub async fn delete_stream(&self, instance: &str) -> Result<(), Error> {
        let lane = self.lanes.get(instance).await?;
        lane.channel
            .queue_delete(stream_of(instance).into(), QueueDeleteOptions::default())
            .await?;
        Ok(())
    }

    pub async fn count_peers(&self) -> Result<usize, Error> {
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        Ok(self
            .channel
            .queue_declare(ROLL.into(), passive, FieldTable::default())
            .await?
            .consumer_count() as usize)
    }
}
