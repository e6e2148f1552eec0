//! The frames that wait to be written to one connection.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::frame::{Header, TURN_BYTES};
use crate::version::Version;

/// A smaller part is cheaper to copy than to refer to.
const SHARE_BYTES: usize = 2 << 10;
const SLICES_PER_WRITE: usize = 128;

#[derive(Default)]
pub struct SendQueue {
    queue: Mutex<Queue>,
    unwritten_bytes: AtomicUsize,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Bytes>,
    /// Headers and small parts that come after `chunks`.
    tail: BytesMut,
}

impl Queue {
    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(self.tail.split().freeze());
        }
    }
}

impl SendQueue {
    /// The frame's body is `parts`, joined.
    pub fn push(&self, version: Version, header: Header, parts: &[Bytes]) {
        let length = parts.iter().map(Bytes::len).sum();
        let mut queue = self.queue.lock();
        let was_empty = queue.chunks.is_empty() && queue.tail.is_empty();
        let before = queue.tail.len();
        header.put(version, length, &mut queue.tail);
        self.unwritten_bytes.fetch_add(queue.tail.len() - before + length, Relaxed);
        for part in parts {
            if part.len() < SHARE_BYTES {
                queue.tail.extend_from_slice(part);
            } else {
                queue.seal();
                queue.chunks.push_back(part.clone());
            }
        }
        drop(queue);
        if was_empty {
            self.filled.notify_one();
        }
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes.load(Relaxed)
    }

    /// Writes for as long as the connection works. Each round takes all that is queued, and frees
    /// its buffers afterwards.
    pub async fn write_to(&self, mut sink: impl AsyncWrite + Unpin) -> io::Result<Infallible> {
        let mut turn_bytes = 0;
        loop {
            self.filled.notified().await;
            let mut batch = mem::take(&mut *self.queue.lock());
            batch.seal();
            while !batch.chunks.is_empty() {
                let slices = batch.chunks.iter().take(SLICES_PER_WRITE);
                let slices: Vec<_> = slices.map(|chunk| IoSlice::new(chunk)).collect();
                let written = sink.write_vectored(&slices).await?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                advance(&mut batch.chunks, written);
                self.unwritten_bytes.fetch_sub(written, Relaxed);
                turn_bytes += written;
                if turn_bytes >= TURN_BYTES {
                    turn_bytes = 0;
                    tokio::task::yield_now().await;
                }
            }
            sink.flush().await?;
        }
    }
}

fn advance(chunks: &mut VecDeque<Bytes>, mut bytes: usize) {
    while let Some(chunk) = chunks.front_mut() {
        if bytes < chunk.len() {
            return chunk.advance(bytes);
        }
        bytes -= chunk.len();
        chunks.pop_front();
    }
}
