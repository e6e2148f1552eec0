//! A read buffer that is small while a connection is quiet and large while it is busy.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use lebre_engine::budget::{Budget, Share};
use tokio::io::AsyncRead;

const MIN_READ_BYTES: usize = 512;
/// Reads up to this size take nothing from the node's budget.
const FREE_READ_BYTES: usize = 32 * 1024;
const MAX_READ_BYTES: usize = 256 * 1024;

pub struct InputBuffer {
    bytes: Vec<u8>,
    consumed: usize,
    read_bytes: usize,
    share: Share,
}

impl InputBuffer {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { bytes: Vec::new(), consumed: 0, read_bytes: 0, share: Share::empty(budget) }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    pub fn poll_read(
        &mut self,
        socket: Pin<&mut impl AsyncRead>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        let wanted = self.read_bytes.max(MIN_READ_BYTES);
        if self.bytes.capacity() - self.bytes.len() < wanted / 2 {
            self.bytes.reserve_exact(wanted);
        }
        let count = ready!(tokio_util::io::poll_read_buf(socket, cx, &mut self.bytes))?;
        if self.bytes.len() == self.bytes.capacity() {
            let larger = (wanted * 4).min(MAX_READ_BYTES);
            if larger <= FREE_READ_BYTES || self.share.request(larger, 0) {
                self.read_bytes = larger;
            }
        }
        Poll::Ready(Ok(count))
    }

    pub fn trim(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        self.bytes.shrink_to(MIN_READ_BYTES);
        self.read_bytes = 0;
        self.share.cover(if self.bytes.len() > FREE_READ_BYTES { self.bytes.len() } else { 0 });
    }
}
