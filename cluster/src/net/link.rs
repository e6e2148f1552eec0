//! The sending side of a link, and its open channels.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::frame::Header;
use super::send_queue::SendQueue;
use crate::version::Version;

const MAX_URGENT_BYTES: usize = 8 << 10;
/// The most bytes of large appends that may be unanswered on one link, over all groups.
pub const LARGE_APPEND_BYTES: u32 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficClass {
    Urgent,
    Bulk,
}

impl TrafficClass {
    /// Chooses by size, for a message whose order does not matter.
    pub fn for_size(message: &Bytes) -> Self {
        if message.len() <= MAX_URGENT_BYTES { Self::Urgent } else { Self::Bulk }
    }
}

pub struct Link {
    /// The incarnation of the peer's process.
    pub incarnation: u64,
    /// Every frame in either direction is in this version.
    pub version: Version,
    /// A permit for each of `LARGE_APPEND_BYTES`.
    pub large_appends: Arc<Semaphore>,
    urgent: SendQueue,
    bulk: SendQueue,
    /// `None` once the link has ended.
    channels: Mutex<Option<HashMap<u64, mpsc::UnboundedSender<Bytes>>>>,
    next_channel: AtomicU64,
    reason: OnceLock<String>,
    ended: CancellationToken,
}

impl Link {
    pub fn new(incarnation: u64, version: Version, was_dialled_here: bool) -> Self {
        Self {
            incarnation,
            version,
            large_appends: Semaphore::new(LARGE_APPEND_BYTES as usize).into(),
            urgent: SendQueue::default(),
            bulk: SendQueue::default(),
            channels: Mutex::new(Some(HashMap::new())),
            // One side numbers its channels odd and the other even.
            next_channel: AtomicU64::new(was_dialled_here.into()),
            reason: OnceLock::new(),
            ended: CancellationToken::new(),
        }
    }

    pub fn send_queue(&self, class: TrafficClass) -> &SendQueue {
        match class {
            TrafficClass::Urgent => &self.urgent,
            TrafficClass::Bulk => &self.bulk,
        }
    }

    pub fn send(&self, class: TrafficClass, header: Header, parts: &[Bytes]) {
        if !self.has_ended() {
            self.send_queue(class).push(self.version, header, parts);
        }
    }

    /// The first reason given is the one that counts.
    pub fn end(&self, reason: impl Into<String>) {
        self.reason.get_or_init(|| reason.into());
        self.channels.lock().take();
        self.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.reason.get().is_some()
    }

    /// Waits for the end, and gives its reason.
    pub async fn ended(&self) -> &str {
        self.ended.cancelled().await;
        self.reason.get().map_or("", String::as_str)
    }

    pub fn new_channel_id(&self) -> u64 {
        self.next_channel.fetch_add(2, Relaxed)
    }

    pub fn add_channel(&self, id: u64) -> mpsc::UnboundedReceiver<Bytes> {
        let (sender, receiver) = mpsc::unbounded_channel();
        if let Some(channels) = &mut *self.channels.lock() {
            channels.insert(id, sender);
        }
        receiver
    }

    pub fn feed_channel(&self, id: u64, data: Bytes) {
        if let Some(channel) = self.channels.lock().as_ref().and_then(|all| all.get(&id)) {
            channel.send(data).ok();
        }
    }

    /// Returns `None` if the channel was closed already.
    pub fn remove_channel(&self, id: u64) -> Option<mpsc::UnboundedSender<Bytes>> {
        self.channels.lock().as_mut()?.remove(&id)
    }
}
