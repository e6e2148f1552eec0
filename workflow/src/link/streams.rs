//! Reading many streams over a few channels.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use lapin::options::{BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::{Channel, Connection, Consumer};
use lebre_client_common::amqp::{offset_of, reading_from, text};
use lebre_client_common::closed;
use tokio::sync::Mutex;

use super::probe::is_absent;
use crate::Error;

/// Readers are spread over this many channels. Asking for a stream that has just gone closes its
/// channel, and all who share it must ask again.
const CHANNELS: usize = 64;
const PREFETCH: u16 = 1000;
const ACK_EVERY: u64 = 250;
const RETRY: Duration = Duration::from_millis(20);

pub struct ChannelPool {
    connection: Arc<Connection>,
    hasher: RandomState,
    slots: Vec<Mutex<Option<Arc<PooledChannel>>>>,
}

pub struct PooledChannel {
    pub channel: Channel,
    acked: Mutex<u64>,
}

#[derive(Clone, Copy)]
pub enum Offset {
    At(i64),
    Next,
    /// An hour ago, by the broker's clock.
    LastHour,
}

/// A stream's messages, each with its offset. The sequence ends when the stream is deleted.
pub type Bodies = BoxStream<'static, Result<(i64, Vec<u8>), Error>>;

struct Reader {
    channels: Arc<ChannelPool>,
    stream: String,
    offset: Offset,
    filter: Option<String>,
    open: Option<(Consumer, Arc<PooledChannel>)>,
}

impl ChannelPool {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self {
            connection,
            hasher: RandomState::new(),
            slots: (0..CHANNELS).map(|_| Mutex::default()).collect(),
        }
    }

    pub async fn get(&self, name: &str) -> Result<Arc<PooledChannel>, Error> {
        let index = usize::try_from(self.hasher.hash_one(name) % CHANNELS as u64).unwrap_or(0);
        let mut slot = self.slots[index].lock().await;
        if let Some(pooled) = slot.as_ref().filter(|pooled| pooled.channel.status().connected()) {
            return Ok(pooled.clone());
        }
        let channel = self.connection.create_channel().await?;
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        Ok(slot.insert(PooledChannel { channel, acked: Mutex::new(0) }.into()).clone())
    }
}

impl PooledChannel {
    /// An ack only makes room in the prefetch window, so one ack serves all the channel's readers.
    async fn took(&self, tag: u64) {
        let mut acked = self.acked.lock().await;
        if tag >= *acked + ACK_EVERY {
            *acked = tag;
            // If the channel has closed, its readers learn of that as they read.
            let _ = self.channel.basic_ack(tag, BasicAckOptions { multiple: true }).await;
        }
    }
}

impl Reader {
    /// Returns false if there is no such stream.
    async fn subscribe(&mut self) -> Result<bool, Error> {
        let offset = match self.offset {
            Offset::At(offset) => offset.into(),
            Offset::Next => text("next"),
            Offset::LastHour => text("1h"),
        };
        let mut arguments = reading_from(offset);
        if let Some(filter) = &self.filter {
            arguments.insert("x-stream-filter".into(), text(filter));
        }
        while self.channels.connection.status().connected() {
            let pooled = self.channels.get(&self.stream).await?;
            let stream = self.stream.as_str().into();
            let options = BasicConsumeOptions::default();
            match pooled.channel.basic_consume(stream, "".into(), options, arguments.clone()).await
            {
                Ok(consumer) => {
                    self.open = Some((consumer, pooled));
                    return Ok(true);
                }
                Err(error) if is_absent(&error, &self.stream) => return Ok(false),
                Err(error) => match error.into() {
                    Error::Lost(_) => tokio::time::sleep(RETRY).await,
                    refusal => return Err(refusal),
                },
            }
        }
        Err(closed())
    }

    async fn next(&mut self) -> Result<Option<(i64, Vec<u8>)>, Error> {
        loop {
            if let Some((consumer, pooled)) = &mut self.open
                && let Some(Ok(delivery)) = consumer.next().await
            {
                let offset = offset_of(&delivery);
                self.offset = offset.map_or(self.offset, |read| Offset::At(read + 1));
                pooled.took(delivery.delivery_tag).await;
                return Ok(Some((offset.unwrap_or(0), delivery.data)));
            }
            if !self.subscribe().await? {
                return Ok(None);
            }
        }
    }
}

impl Drop for Reader {
    /// lapin would cancel the consumer too, but gives up the whole connection if the channel closes
    /// meanwhile.
    fn drop(&mut self) {
        if let (Some((consumer, pooled)), Ok(runtime)) =
            (self.open.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                pooled
                    .channel
                    .basic_cancel(consumer.tag(), BasicCancelOptions::default())
                    .await
                    .ok()
                    .map(|()| drop(consumer))
            });
        }
    }
}

pub async fn read(
    channels: Arc<ChannelPool>,
    stream: &str,
    offset: Offset,
    filter: Option<&str>,
) -> Result<Option<Bodies>, Error> {
    let mut reader = Reader {
        channels,
        stream: stream.into(),
        offset,
        filter: filter.map(Into::into),
        open: None,
    };
    let bodies = |reader| {
        stream::try_unfold(reader, async |mut reader: Reader| {
            Ok(reader.next().await?.map(|body| (body, reader)))
        })
        .fuse()
        .boxed()
    };
    Ok(reader.subscribe().await?.then(|| bodies(reader)))
}
