//! The memory for what clients have sent and not yet published: open transactions and half-sent
//! messages.
//!
//! An alarm cannot bound these, because it would stop the very publishes that complete them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::error::Error;

/// A client may always hold this much, so that large holders do not keep small ones out.
const FREE_BYTES: usize = 256 * 1024;
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// How long a message waits for room while no other client gives any back.
const ROOM_TIMEOUT: Duration = Duration::from_secs(10);
/// While others want room, a client's half-sent messages must grow by `FREE_BYTES` in this time.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The budget of the whole node.
#[derive(Debug)]
pub struct IngressBudget {
    limit_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
    /// How often more than `FREE_BYTES` has been given back.
    large_releases: AtomicU64,
    refusals: AtomicU64,
}

impl IngressBudget {
    pub fn unlimited() -> Self {
        Self {
            limit_bytes: usize::MAX.into(),
            used_bytes: 0.into(),
            large_releases: 0.into(),
            refusals: 0.into(),
        }
    }

    pub fn resize(&self, limit_bytes: usize) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }

    fn give_back(&self, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, Relaxed);
        if bytes > FREE_BYTES {
            self.large_releases.fetch_add(1, Relaxed);
        }
    }
}

/// Whether a message that arrives in parts can begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Free,
    /// The message must wait until the alarm has ended.
    Blocked,
    /// The protocol must ask again at this time.
    RetryAt(Instant),
}

/// One client's part of the budget.
#[derive(Debug)]
pub struct Ingress {
    budget: Arc<IngressBudget>,
    limit_bytes: usize,
    bytes: usize,
    /// The bytes of large messages that are whole, and that the shards have yet to store.
    unstored_bytes: usize,
    /// The part of `bytes` that is half-sent messages.
    half_sent_bytes: usize,
    /// The part of `half_sent_bytes` in messages that are each small.
    small_bytes: usize,
    /// The bytes of all the messages that the client has sent in parts.
    received_bytes: u64,
    wait: Option<Box<RoomWait>>,
    upload: Option<Box<Upload>>,
}

#[derive(Debug)]
struct RoomWait {
    retry_at: Instant,
    since: Instant,
    large_releases: u64,
}

/// The progress of a client that has half sent more than `FREE_BYTES`.
#[derive(Debug)]
struct Upload {
    check_at: Instant,
    since: Instant,
    received_bytes: u64,
    refusals: u64,
}

impl Ingress {
    pub(super) fn new(budget: Arc<IngressBudget>, limit_bytes: usize) -> Self {
        Self {
            budget,
            limit_bytes,
            bytes: 0,
            unstored_bytes: 0,
            half_sent_bytes: 0,
            small_bytes: 0,
            received_bytes: 0,
            wait: None,
            upload: None,
        }
    }

    /// Takes room for a publish of an open transaction.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<(), Error> {
        self.check_own_limit(bytes)?;
        self.check_nodes_limit(bytes)?;
        self.add(bytes);
        Ok(())
    }

    fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used_bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn release(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.bytes, "only room that was taken can be given back");
        self.bytes -= bytes;
        self.budget.give_back(bytes);
    }

    /// Whether a message of this size can begin now. It fails once the message has waited too long.
    pub(super) fn room_for(
        &mut self,
        bytes: usize,
        is_alarm_on: bool,
        now: Instant,
    ) -> Result<Room, Error> {
        let wait = self.wait.take();
        if self.small_bytes + bytes <= FREE_BYTES {
            return Ok(Room::Free);
        }
        if is_alarm_on {
            return Ok(Room::Blocked);
        }
        let Err(refusal) = self.check_nodes_limit(bytes) else { return Ok(Room::Free) };
        let large_releases = self.budget.large_releases.load(Relaxed);
        let fruitless = wait.filter(|wait| wait.large_releases == large_releases);
        let since = fruitless.map_or(now, |wait| wait.since);
        if now >= since + ROOM_TIMEOUT {
            return Err(refusal);
        }
        let retry_at = now + RETRY_INTERVAL;
        self.wait = Some(RoomWait { retry_at, since, large_releases }.into());
        Ok(Room::RetryAt(retry_at))
    }

    /// Takes room for the whole of a message that arrives in parts.
    pub fn begin_message(&mut self, bytes: usize) {
        self.half_sent_bytes += bytes;
        self.small_bytes += if bytes <= FREE_BYTES { bytes } else { 0 };
        self.add(bytes);
    }

    #[inline]
    pub fn received(&mut self, bytes: usize) {
        self.received_bytes += bytes as u64;
    }

    /// Gives back what `begin_message` took, whether the message is whole or given up.
    pub fn end_message(&mut self, bytes: usize) {
        self.half_sent_bytes -= bytes;
        self.small_bytes -= if bytes <= FREE_BYTES { bytes } else { 0 };
        self.release(bytes);
    }

    /// Keeps the node's room for a large message that has been published, until it is stored.
    pub fn await_store(&mut self, bytes: usize) {
        if bytes > FREE_BYTES {
            self.unstored_bytes += bytes;
            self.budget.used_bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// Notes that no more than `bytes` of the client's publishes are still on their way.
    #[inline]
    pub(super) fn stored_all_but(&mut self, bytes: usize) {
        if self.unstored_bytes > bytes {
            self.budget.give_back(std::mem::replace(&mut self.unstored_bytes, bytes) - bytes);
        }
    }

    /// One message of any size fits a client that holds nothing.
    pub fn check_own_limit(&self, more: usize) -> Result<(), Error> {
        let limit = self.limit_bytes;
        if self.bytes > 0 && self.bytes.saturating_add(more) > limit {
            return Err(Error::precondition(format_args!(
                "open transactions and half-sent messages exceed this connection's {limit} bytes"
            )));
        }
        Ok(())
    }

    /// One message of any size also fits a node whose clients hold little.
    fn check_nodes_limit(&self, more: usize) -> Result<(), Error> {
        let limit = self.budget.limit_bytes.load(Relaxed);
        let used = self.budget.used_bytes.load(Relaxed);
        if self.bytes.saturating_add(more) > FREE_BYTES
            && used > FREE_BYTES
            && used.saturating_add(more) > limit
        {
            self.budget.refusals.fetch_add(1, Relaxed);
            return Err(Error::precondition(format_args!(
                "the open transactions and half-sent messages of all clients exceed this node's {limit} bytes"
            )));
        }
        Ok(())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let retry = self.wait.as_ref().map(|wait| wait.retry_at);
        retry.into_iter().chain(self.upload.as_ref().map(|upload| upload.check_at)).min()
    }

    /// Fails if half-sent messages have stopped arriving while others want their room. Announcing a
    /// message costs a client nothing, so without this it could keep the budget for ever. The client
    /// is not to blame while `is_held_up`, which means that the broker does not read from it.
    #[inline]
    pub(super) fn tick(&mut self, is_held_up: bool, now: Instant) -> Result<(), Error> {
        // A wait that was not renewed is over: the client waits for something else by now.
        self.wait.take_if(|wait| wait.retry_at <= now);
        if self.half_sent_bytes <= FREE_BYTES {
            self.upload = None;
        } else if self.upload.as_ref().is_none_or(|upload| upload.check_at <= now) {
            return self.check_upload(is_held_up, now);
        }
        Ok(())
    }

    fn check_upload(&mut self, is_held_up: bool, now: Instant) -> Result<(), Error> {
        let received_bytes = self.received_bytes;
        let refusals = self.budget.refusals.load(Relaxed);
        let check_at = now + STALL_CHECK_INTERVAL;
        let has_stalled = |upload: &&mut Upload| {
            !is_held_up && received_bytes < upload.received_bytes + FREE_BYTES as u64
        };
        let Some(upload) = self.upload.as_deref_mut().filter(has_stalled) else {
            self.upload = Some(Upload { check_at, since: now, received_bytes, refusals }.into());
            return Ok(());
        };
        upload.check_at = check_at;
        let is_room_wanted = std::mem::replace(&mut upload.refusals, refusals) != refusals;
        if is_room_wanted && now >= upload.since + STALL_TIMEOUT {
            return Err(Error::precondition(
                "a message has stopped arriving, and others need its room",
            ));
        }
        Ok(())
    }
}

impl Drop for Ingress {
    fn drop(&mut self) {
        self.budget.give_back(self.bytes + self.unstored_bytes);
    }
}
