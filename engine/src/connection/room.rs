//! Room for what clients have sent and not yet published: open transactions and half-sent messages.
//!
//! An alarm cannot bound these. It would stop the very publishes that complete them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use lebre_codec::method::BasicPublish;
use lebre_codec::{ContentHeader, Frame};

use super::{Connection, NodeContext};
use crate::error::Error;

/// A connection may always hold this much, so that large holders do not keep small ones out.
const FREE_BYTES: usize = 256 * 1024;
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// How long a message waits while those who hold the room get nowhere.
const PATIENCE: Duration = Duration::from_secs(10);
/// While others want the room, half-sent messages must grow by `FREE_BYTES` in this time.
const STALL: Duration = Duration::from_secs(5);
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The whole node's.
#[derive(Debug)]
pub struct Room {
    limit_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
    /// How often much has been given back.
    turnover: AtomicU64,
    refusals: AtomicU64,
}

impl Room {
    pub fn unlimited() -> Self {
        Self {
            limit_bytes: usize::MAX.into(),
            used_bytes: 0.into(),
            turnover: 0.into(),
            refusals: 0.into(),
        }
    }

    pub fn resize(&self, limit_bytes: usize) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }
}

/// One connection's part of it.
#[derive(Debug)]
pub struct Uncommitted {
    bytes: usize,
    /// Of large messages that are whole, and that the shards have yet to store.
    unstored_bytes: usize,
    /// The part of `bytes` that is half-sent messages.
    half_sent_bytes: usize,
    /// The part of that in messages which are each small.
    small_bytes: usize,
    /// Of all the messages that it has sent in parts.
    pub received_bytes: u64,
    context: Arc<NodeContext>,
}

impl Uncommitted {
    pub fn new(context: Arc<NodeContext>) -> Self {
        Self {
            bytes: 0,
            unstored_bytes: 0,
            half_sent_bytes: 0,
            small_bytes: 0,
            received_bytes: 0,
            context,
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.context.room.used_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.give_back(bytes);
    }

    pub fn begin_message(&mut self, bytes: usize) {
        self.half_sent_bytes += bytes;
        self.small_bytes += if bytes <= FREE_BYTES { bytes } else { 0 };
        self.add(bytes);
    }

    pub fn end_message(&mut self, bytes: usize) {
        self.half_sent_bytes -= bytes;
        self.small_bytes -= if bytes <= FREE_BYTES { bytes } else { 0 };
        self.release(bytes);
    }

    /// Keeps the node's room for a message that has been published.
    pub fn await_store(&mut self, bytes: usize) {
        if bytes > FREE_BYTES {
            self.unstored_bytes += bytes;
            self.context.room.used_bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// No more than `bytes` of the connection's publishes are still on their way.
    #[inline]
    pub fn stored_all_but(&mut self, bytes: usize) {
        if self.unstored_bytes > bytes {
            let stored = std::mem::replace(&mut self.unstored_bytes, bytes) - bytes;
            self.give_back(stored);
        }
    }

    fn give_back(&self, bytes: usize) {
        self.context.room.used_bytes.fetch_sub(bytes, Relaxed);
        if bytes > FREE_BYTES {
            self.context.room.turnover.fetch_add(1, Relaxed);
        }
    }

    /// One message of any size fits a connection that holds nothing.
    pub fn check_own_limit(&self, more: usize) -> Result<(), Error> {
        let limit = self.context.options.limits.uncommitted_bytes;
        if self.bytes > 0 && self.bytes.saturating_add(more) > limit {
            return Err(Error::precondition(format_args!(
                "open transactions and half-sent messages exceed this connection's {limit} bytes"
            )));
        }
        Ok(())
    }

    /// And one fits a node of whose room nobody holds much.
    pub fn check_nodes_limit(&self, more: usize) -> Result<(), Error> {
        let Room { limit_bytes, used_bytes, refusals, .. } = &self.context.room;
        let limit = limit_bytes.load(Relaxed);
        let used = used_bytes.load(Relaxed);
        if self.bytes.saturating_add(more) > FREE_BYTES
            && used > FREE_BYTES
            && used.saturating_add(more) > limit
        {
            refusals.fetch_add(1, Relaxed);
            return Err(Error::precondition(format_args!(
                "the open transactions and half-sent messages of all clients exceed this node's {limit} bytes"
            )));
        }
        Ok(())
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        self.give_back(self.bytes + self.unstored_bytes);
    }
}

#[derive(Debug)]
pub struct RoomWait {
    pub retry_at: Instant,
    since: Instant,
    turnover: u64,
}

/// How a connection that has half sent much is getting on.
#[derive(Debug)]
pub struct Upload {
    pub check_at: Instant,
    since: Instant,
    received_bytes: u64,
    refusals: u64,
}

impl Connection {
    /// A header reserves room at no cost, so those who do not follow it up must make way.
    #[inline]
    pub(super) fn watch_upload(&mut self, now: Instant) {
        if self.shared.uncommitted.half_sent_bytes <= FREE_BYTES {
            self.upload = None;
        } else if self.upload.as_ref().is_none_or(|it| it.check_at <= now) {
            self.check_upload(now);
        }
    }

    fn check_upload(&mut self, now: Instant) {
        let received_bytes = self.shared.uncommitted.received_bytes;
        let refusals = self.shared.context.room.refusals.load(Relaxed);
        let is_held_up = self.is_paused && !self.is_output_full();
        let check_at = now + STALL_CHECK_INTERVAL;
        let has_stalled = |it: &&mut Upload| {
            !is_held_up && received_bytes < it.received_bytes + FREE_BYTES as u64
        };
        let Some(upload) = self.upload.as_deref_mut().filter(has_stalled) else {
            self.upload = Some(Upload { check_at, since: now, received_bytes, refusals }.into());
            return;
        };
        upload.check_at = check_at;
        if std::mem::replace(&mut upload.refusals, refusals) != refusals
            && now >= upload.since + STALL
        {
            let error =
                Error::precondition("a message has stopped arriving, and others need its room");
            self.refuse_half_sent(&error, now);
        }
    }

    pub(super) fn refuse_half_sent(&mut self, error: &Error, now: Instant) {
        let within = self.channels.iter().filter(|(_, it)| it.is_within_message());
        for number in within.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.refuse(number, error, BasicPublish::ID, now);
        }
    }

    /// Whether the message that a content header begins can be taken now. If not, the connection
    /// is paused until it is time to ask again.
    pub(super) fn has_room_for(&mut self, header: Frame<'_>, now: Instant) -> Result<bool, Error> {
        let wait = self.room_wait.take();
        let size = ContentHeader::parse(header.payload)
            .ok()
            .and_then(|it| usize::try_from(it.body_size).ok());
        // What is malformed or too large is for its channel to refuse.
        let size = size.filter(|it| *it <= self.shared.limits.max_message_bytes);
        let is_much = |size: &usize| self.shared.uncommitted.small_bytes + size > FREE_BYTES;
        let Some(size) = size.map(|it| it + header.payload.len()).filter(is_much) else {
            return Ok(true);
        };
        if self.alarms.reason().is_some() {
            self.await_credit();
            return Ok(false);
        }
        let Err(refusal) = self.shared.uncommitted.check_nodes_limit(size) else { return Ok(true) };
        let turnover = self.shared.context.room.turnover.load(Relaxed);
        let since = wait.filter(|it| it.turnover == turnover).map_or(now, |it| it.since);
        if now >= since + PATIENCE {
            return Err(refusal);
        }
        self.room_wait = Some(RoomWait { retry_at: now + RETRY_INTERVAL, since, turnover }.into());
        self.is_paused = true;
        Ok(false)
    }
}
