//! Room for large messages on their way to sockets.
//!
//! A delivery window lets one message through, whatever its size. So many consumers that are slow
//! to read could hold any amount of memory, and an alarm would not stop them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use lebre_store::Millis;

use super::Sessions;
use crate::handoff::SessionId;
use crate::machine::Work;

const RETRY_MS: Millis = 10;
/// Then the next message is looked at again, in case it is another by now.
const REMEMBER_MS: Millis = 1000;
const WARNING_INTERVAL_MS: Millis = 1000;

/// What all of a node's shards share.
#[derive(Debug)]
pub struct BulkRoom {
    limit_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
    refusals: AtomicU64,
}

impl BulkRoom {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes: limit_bytes.into(), used_bytes: 0.into(), refusals: 0.into() })
    }

    pub fn resize(&self, limit_bytes: usize) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }

    /// One message of any size fits an empty room.
    pub(crate) fn take(self: &Arc<Self>, bytes: usize) -> Option<Share> {
        let limit = self.limit_bytes.load(Relaxed);
        let grown = |used: usize| Some(used + bytes).filter(|sum| used == 0 || *sum <= limit);
        if self.used_bytes.fetch_update(Relaxed, Relaxed, grown).is_err() {
            self.refusals.fetch_add(1, Relaxed);
            return None;
        }
        Some(Share { room: self.clone(), bytes })
    }
}

/// One message's part, until this is dropped.
#[derive(Debug)]
pub(crate) struct Share {
    room: Arc<BulkRoom>,
    bytes: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.room.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// A queue's or a reader's wait for room. It keeps the message's size, since the body may have to be
/// evicted meanwhile, and reading it for each attempt would keep the disk busy.
#[derive(Debug, Default)]
pub struct BulkWait {
    /// And until when that holds.
    refused_bytes: Option<(usize, Millis)>,
    is_waiting: bool,
}

impl BulkWait {
    /// Whether there is no point in looking at the next message.
    #[inline]
    pub fn goes_on(&mut self, sessions: &Sessions, now: Millis) -> bool {
        self.refused_bytes
            .take_if(|(bytes, until)| now >= *until || sessions.has_bulk_room(*bytes));
        self.is_waiting = self.refused_bytes.is_some();
        self.is_waiting
    }

    #[inline]
    pub fn admit(
        &mut self,
        sessions: &mut Sessions,
        id: SessionId,
        bytes: usize,
        now: Millis,
    ) -> bool {
        self.is_waiting = !sessions.admit(id, bytes);
        self.refused_bytes = self.is_waiting.then_some((bytes, now + REMEMBER_MS));
        !self.is_waiting
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub fn collect(&mut self, now: Millis, work: &mut Work) {
        if std::mem::take(&mut self.is_waiting) {
            work.wake_by(now + RETRY_MS);
        }
    }
}

/// One shard's use of the room.
#[derive(Debug)]
pub struct Bulk {
    room: Arc<BulkRoom>,
    /// Oldest first.
    shares: BTreeMap<SessionId, VecDeque<Share>>,
    refusals_seen: u64,
    next_warning: Millis,
}

impl Bulk {
    pub fn new(room: Arc<BulkRoom>) -> Self {
        Self { room, shares: BTreeMap::new(), refusals_seen: 0, next_warning: 0 }
    }

    pub fn take(&mut self, session: SessionId, bytes: usize) -> bool {
        self.room
            .take(bytes)
            .map(|it| self.shares.entry(session).or_default().push_back(it))
            .is_some()
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.room.take(bytes).is_some()
    }

    /// No more than `bytes` are still on their way to the session's socket.
    pub fn keep_at_most(&mut self, session: SessionId, bytes: usize) {
        let Some(shares) = self.shares.get_mut(&session) else { return };
        while shares.iter().map(|it| it.bytes).sum::<usize>() > bytes {
            shares.pop_front();
        }
        if shares.is_empty() {
            self.shares.remove(&session);
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        (!self.shares.is_empty()).then_some(self.next_warning)
    }

    /// Those that hold room, once in a while, if a message on any shard has had to wait for it.
    pub fn holders_to_warn(&mut self, now: Millis) -> Vec<SessionId> {
        if now < self.next_warning {
            return Vec::new();
        }
        self.next_warning = now + WARNING_INTERVAL_MS;
        let refusals = self.room.refusals.load(Relaxed);
        let is_wanted = std::mem::replace(&mut self.refusals_seen, refusals) != refusals;
        self.shares.keys().copied().filter(|_| is_wanted).collect()
    }
}
