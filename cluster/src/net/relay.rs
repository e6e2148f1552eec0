//! Exactly-once, ordered delivery to one peer, across any number of links. No I/O.
//!
//! A link loses only a suffix of what was put on it, and every link starts with the oldest message
//! that is not acknowledged. So the receiver needs only to skip the numbers that it has seen. A gap
//! means that the sender dropped messages on purpose.

use std::collections::VecDeque;

use bytes::Bytes;

/// An acknowledgement also goes with each ping, but at full load pings are megabytes apart.
const ACK_AFTER_BYTES: usize = 256 << 10;
/// What keeping a message costs beside its bytes.
const OVERHEAD_BYTES: usize = 64;
const IDLE_CAPACITY: usize = 64;

#[derive(Default)]
pub struct Relay {
    incarnation: Option<u64>,
    /// The number of the newest message. Numbering never restarts, so no acknowledgement can be
    /// misread.
    sent: u64,
    unacked: VecDeque<Bytes>,
    received: u64,
    /// What has arrived since the last acknowledgement on this link.
    owed_bytes: usize,
}

impl Relay {
    /// Starts a new link, and returns the messages that must be sent on it first.
    pub fn link(&mut self, incarnation: u64) -> impl Iterator<Item = (u64, &Bytes)> {
        if self.incarnation.replace(incarnation).is_some_and(|known| known != incarnation) {
            self.drop_queued();
            self.received = 0;
        }
        (self.acked() + 1..).zip(&self.unacked)
    }

    /// Keeps the message until it is acknowledged, and gives its number.
    pub fn send(&mut self, message: Bytes) -> u64 {
        self.unacked.push_back(message);
        self.sent += 1;
        self.sent
    }

    pub fn drop_queued(&mut self) {
        self.unacked = VecDeque::new();
    }

    pub fn on_ack(&mut self, number: u64) {
        for _ in self.acked()..number.min(self.sent) {
            self.unacked.pop_front();
        }
        if self.unacked.is_empty() {
            self.unacked.shrink_to(IDLE_CAPACITY);
        }
    }

    /// Whether the message is new, and so must be handled.
    pub fn on_message(&mut self, number: u64, bytes: usize) -> bool {
        // A repeat is owed an acknowledgement too: the first one was lost.
        self.owed_bytes += bytes + OVERHEAD_BYTES;
        let is_new = number > self.received;
        self.received = self.received.max(number);
        is_new
    }

    pub fn take_ack(&mut self) -> Option<u64> {
        (std::mem::take(&mut self.owed_bytes) > 0).then_some(self.received)
    }

    /// Returns an acknowledgement that should not wait for the next ping.
    pub fn take_urgent_ack(&mut self) -> Option<u64> {
        if self.owed_bytes >= ACK_AFTER_BYTES { self.take_ack() } else { None }
    }

    fn acked(&self) -> u64 {
        self.sent - self.unacked.len() as u64
    }
}

#[cfg(test)]
mod tests;
