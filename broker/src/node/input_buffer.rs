//! A read buffer that is small while a connection is quiet and large while it is busy.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncRead;

const MIN_READ_BYTES: usize = 512;
const MODEST_READ_BYTES: usize = 32 * 1024;
const MAX_READ_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub struct InputBuffer {
    bytes: Vec<u8>,
    consumed: usize,
    read_bytes: usize,
}

impl InputBuffer {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Reads grow while they fill the buffer, but only to a modest size unless `may_grow`.
    pub fn poll_read(
        &mut self,
        may_grow: bool,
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
            let most = if may_grow { MAX_READ_BYTES } else { MODEST_READ_BYTES };
            self.read_bytes = (wanted * 4).min(most);
        }
        Poll::Ready(Ok(count))
    }

    pub fn trim(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        self.bytes.shrink_to(MIN_READ_BYTES);
        self.read_bytes = 0;
    }
}
