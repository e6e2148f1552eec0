//! The bytes that wait for the socket.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};
use lebre_codec::{FrameKind, Properties, TableBuilder, content, frame};

use crate::data::{Chunk, Message};
use crate::message;
use crate::rpc::{DeliveryHeader, Run};

/// A body of this size is not copied: every connection that it goes to shares it.
const SHARED_BODY_BYTES: usize = 16 * 1024;

#[derive(Debug, Default)]
pub struct Output {
    /// Goes out before `tail`.
    segments: VecDeque<Bytes>,
    segment_bytes: usize,
    tail: Vec<u8>,
    tail_sent: usize,
    sent_bytes: u64,
    /// What has been moved to disk, and goes out before all that is here.
    on_disk_bytes: usize,
    /// Reused for the headers and properties of stamped messages.
    headers: TableBuilder,
    properties: Vec<u8>,
}

impl Output {
    /// Where frames are appended.
    #[inline]
    pub(crate) fn frames(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    /// Appends the header and body of a message that lies within `chunk`.
    #[inline(always)]
    pub(crate) fn content(
        &mut self,
        channel: u16,
        message: &Message<'_>,
        chunk: Option<&Chunk>,
        frame_max: usize,
    ) {
        content::write_header(&mut self.tail, channel, message.properties, message.body.len());
        match chunk {
            Some(chunk) if message.body.len() >= SHARED_BODY_BYTES => {
                self.share_body(channel, message.body, chunk, frame_max);
            }
            _ => content::write_body(&mut self.tail, channel, message.body, frame_max),
        }
    }

    /// Appends the header and body of the message at `index` in a run.
    #[inline(always)]
    pub(crate) fn delivery(
        &mut self,
        channel: u16,
        message: &Message<'_>,
        run: &Run,
        index: u64,
        frame_max: usize,
    ) {
        let header = match run.header {
            None => return self.content(channel, message, Some(&run.messages), frame_max),
            Some(DeliveryHeader::DeliveryCount(count)) => ("x-delivery-count", count.into()),
            Some(DeliveryHeader::StreamOffset) => {
                ("x-stream-offset", (run.first + index).cast_signed())
            }
        };
        self.stamped(channel, message, &run.messages, header, frame_max);
    }

    fn stamped(
        &mut self,
        channel: u16,
        message: &Message<'_>,
        chunk: &Chunk,
        (name, value): (&str, i64),
        frame_max: usize,
    ) {
        let old = message::properties(message);
        let others = old.headers.unwrap_or_default();
        let headers = std::mem::take(&mut self.headers).clear();
        self.headers = headers.copy(others, |other| other != name.as_bytes()).integer(name, value);
        let mut properties = std::mem::take(&mut self.properties);
        properties.clear();
        Properties { headers: Some(self.headers.as_table()), ..old }.write(&mut properties);
        let stamped = Message { properties: &properties, ..*message };
        self.content(channel, &stamped, Some(chunk), frame_max);
        self.properties = properties;
    }

    fn share_body(&mut self, channel: u16, body: &[u8], chunk: &Chunk, frame_max: usize) {
        for payload in body.chunks(frame_max - frame::OVERHEAD_BYTES) {
            self.tail.extend_from_slice(&frame::head(FrameKind::Body, channel, payload.len()));
            let before = Bytes::copy_from_slice(&self.tail[self.tail_sent..]);
            self.segment_bytes += before.len() + payload.len();
            self.segments.extend([before, chunk.bytes().slice_ref(payload)]);
            self.tail.clear();
            self.tail_sent = 0;
            self.tail.push(frame::END);
        }
    }

    pub(crate) fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// What the socket has yet to take, from memory and from disk.
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.on_disk_bytes + self.remaining()
    }

    /// What `sent_bytes` will be when the socket has taken all.
    pub(crate) fn end(&self) -> u64 {
        self.sent_bytes + self.unsent_bytes() as u64
    }

    pub fn is_on_disk(&self) -> bool {
        self.on_disk_bytes > 0
    }

    /// Takes all that is in memory. The caller sends it, and calls `sent_from_disk` as it does.
    pub(crate) fn take_for_disk(&mut self) -> Self {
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

    /// Keeps a slow client's buffer near the size for which it is charged.
    pub(crate) fn trim_slack(&mut self) {
        if self.has_remaining() {
            self.tail.shrink_to(self.tail.len() * 2);
        }
    }

    /// Frees buffers that a burst made large.
    pub fn trim(&mut self) {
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
