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

use super::Link;
use super::probe::is_absent;
use crate::Error;

/// Asking for a stream that has just gone closes the channel, and all who share it must ask again.
const LANES: usize = 64;
const PREFETCH: u16 = 1000;
const ACK_EVERY: u64 = 250;
const RETRY: Duration = Duration::from_millis(20);

pub struct Lanes {
    connection: Arc<Connection>,
    hasher: RandomState,
    slots: Vec<Mutex<Option<Arc<Lane>>>>,
}

pub struct Lane {
    pub channel: Channel,
    acked: Mutex<u64>,
}

#[derive(Clone, Copy)]
pub enum Offset {
    At(i64),
    Next,
    /// By the broker's clock.
    LastHour,
}

/// Each with its offset. It ends when the stream is deleted.
pub type Bodies = BoxStream<'static, Result<(i64, Vec<u8>), Error>>;

struct Reader {
    lanes: Arc<Lanes>,
    stream: String,
    offset: Offset,
    filter: Option<String>,
    open: Option<(Consumer, Arc<Lane>)>,
}

impl Lanes {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self {
            connection,
            hasher: RandomState::new(),
            slots: (0..LANES).map(|_| Mutex::default()).collect(),
        }
    }

    pub async fn get(&self, name: &str) -> Result<Arc<Lane>, Error> {
        let index = usize::try_from(self.hasher.hash_one(name) % LANES as u64).unwrap_or(0);
        let mut slot = self.slots[index].lock().await;
        if let Some(lane) = slot.as_ref().filter(|lane| lane.channel.status().connected()) {
            return Ok(lane.clone());
        }
        let channel = self.connection.create_channel().await?;
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        Ok(slot.insert(Lane { channel, acked: Mutex::new(0) }.into()).clone())
    }
}

impl Lane {
    /// An ack only makes room, so one does for all the lane's readers.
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
        while self.lanes.connection.status().connected() {
            let lane = self.lanes.get(&self.stream).await?;
            let stream = self.stream.as_str().into();
            let options = BasicConsumeOptions::default();
            match lane.channel.basic_consume(stream, "".into(), options, arguments.clone()).await {
                Ok(consumer) => {
                    self.open = Some((consumer, lane));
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
            if let Some((consumer, lane)) = &mut self.open
                && let Some(Ok(delivery)) = consumer.next().await
            {
                let offset = offset_of(&delivery);
                self.offset = offset.map_or(self.offset, |read| Offset::At(read + 1));
                lane.took(delivery.delivery_tag).await;
                return Ok(Some((offset.unwrap_or(0), delivery.data)));
            }
            if !self.subscribe().await? {
                return Ok(None);
            }
        }
    }
}

impl Drop for Reader {
    /// lapin would cancel it too, but gives up the whole connection if the channel closes meanwhile.
    fn drop(&mut self) {
        if let (Some((consumer, lane)), Ok(runtime)) =
            (self.open.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                lane.channel
                    .basic_cancel(consumer.tag(), BasicCancelOptions::default())
                    .await
                    .ok()
                    .map(|()| drop(consumer))
            });
        }
    }
}

impl Link {
    /// `None` if there is no such stream.
    pub async fn read(
        &self,
        stream: &str,
        offset: Offset,
        filter: Option<&str>,
    ) -> Result<Option<Bodies>, Error> {
        let mut reader = Reader {
            lanes: self.lanes.clone(),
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
}
