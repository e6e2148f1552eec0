//! Cuts what a socket brings into frames, in one buffer.

use lebre_codec::{Frame, FrameError, FrameKind};

use super::{FRAME_MAX_BYTES, Link};
use crate::error::Result;

const MAX_PAYLOAD_BYTES: usize = FRAME_MAX_BYTES as usize;
/// Leaves room to read into beside the largest partial frame, and stays within the CPU's cache.
const BUFFER_BYTES: usize = 2 * MAX_PAYLOAD_BYTES;

pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    pub fn new() -> Self {
        Self { buffer: vec![0; BUFFER_BYTES], start: 0, end: 0 }
    }

    /// Blocks for one read. Every whole frame must have been taken before.
    pub fn fill(&mut self, link: &Link) -> Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        self.end += link.receive(&mut self.buffer[self.end..])?;
        Ok(())
    }

    #[inline]
    pub fn next_frame(&mut self) -> std::result::Result<Option<Frame<'_>>, FrameError> {
        let frame = Frame::parse(&self.buffer[self.start..self.end], MAX_PAYLOAD_BYTES)?;
        self.start += frame.map_or(0, |frame| frame.wire_len());
        Ok(frame)
    }

    /// The next method that `parse` accepts, if it has arrived. Other frames go to `link`.
    #[inline]
    pub fn take_reply<T>(
        &mut self,
        link: &Link,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        while let Some(frame) = self.next_frame()? {
            if frame.kind == FrameKind::Method
                && let Some(reply) = parse(frame.payload)
            {
                return Ok(Some(reply));
            }
            link.handle_unsolicited(frame)?;
        }
        Ok(None)
    }
}
