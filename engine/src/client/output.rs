//! The bytes that wait for the socket.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

#[derive(Debug, Default)]
pub struct Output {
    /// The segments go out before `tail`.
    segments: VecDeque<Bytes>,
    segment_bytes: usize,
    tail: Vec<u8>,
    tail_sent: usize,
    sent_bytes: u64,
    /// What has been moved to disk, and goes out before all that is here.
    on_disk_bytes: usize,
}

impl Output {
    /// Where the protocol appends its frames.
    #[inline]
    pub fn frames(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    /// Appends bytes without copying them.
    pub fn share(&mut self, bytes: Bytes) {
        let before = Bytes::copy_from_slice(&self.tail[self.tail_sent..]);
        self.segment_bytes += before.len() + bytes.len();
        self.segments.extend([before, bytes]);
        self.tail.clear();
        self.tail_sent = 0;
    }

    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// What the socket has yet to take, from memory and from disk.
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.on_disk_bytes + self.remaining()
    }

    /// What `sent_bytes` will be when the socket has taken all.
    pub(super) fn end(&self) -> u64 {
        self.sent_bytes + self.unsent_bytes() as u64
    }

    pub fn is_on_disk(&self) -> bool {
        self.on_disk_bytes > 0
    }

    /// Takes all that is in memory. The caller sends it, and calls `sent_from_disk` as it does.
    pub(super) fn take_for_disk(&mut self) -> Self {
        let rest = Self {
            sent_bytes: self.sent_bytes,
            on_disk_bytes: self.unsent_bytes(),
            ..Self::default()
        };
        std::mem::replace(self, rest)
    }

    pub fn sent_from_disk(&mut self, count: usize) {
        self.on_disk_bytes -= count;
        self.sent_bytes += count as u64;
    }

    /// Keeps a slow client's buffer near the size that the budget counts for it.
    pub(super) fn trim_slack(&mut self) {
        if self.has_remaining() {
            self.tail.shrink_to(self.tail.len() * 2);
        }
    }

    /// Frees buffers that a burst made large.
    pub(super) fn trim(&mut self) {
        self.tail.shrink_to_fit();
        self.segments.shrink_to_fit();
    }
}

impl Buf for Output {
    #[inline]
    fn remaining(&self) -> usize {
        self.segment_bytes + self.tail.len() - self.tail_sent
    }

    fn chunk(&self) -> &[u8] {
        self.segments.front().map_or(&self.tail[self.tail_sent..], |segment| segment)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let tail = Some(&self.tail[self.tail_sent..]).filter(|tail| !tail.is_empty());
        let parts = self.segments.iter().map(|segment| &segment[..]).chain(tail);
        slices.iter_mut().zip(parts).map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.sent_bytes += count as u64;
        while let Some(segment) = self.segments.front_mut() {
            let taken = count.min(segment.len());
            segment.advance(taken);
            self.segment_bytes -= taken;
            count -= taken;
            if !segment.is_empty() {
                return;
            }
            self.segments.pop_front();
        }
        self.tail_sent += count;
        if self.tail_sent >= self.tail.len() / 2 {
            self.tail.drain(..std::mem::take(&mut self.tail_sent));
        }
    }
}
