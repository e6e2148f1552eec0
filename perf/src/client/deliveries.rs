//! Puts one channel's incoming messages together from their frames.

use lebre_codec::method::{BasicConsumeOk, BasicDeliver, BasicGetEmpty, BasicGetOk};
use lebre_codec::{ContentHeader, FrameKind};

use super::Connection;
use crate::error::{Error, Result};

/// No message that is read through this module has a larger body.
const MAX_BODY_BYTES: u64 = 1024 * 1024;

pub enum Arrival<'a> {
    Message {
        tag: u64,
        body: &'a [u8],
    },
    /// The answer to a `basic.get` on an empty queue.
    Empty,
}

#[derive(Default)]
pub struct Deliveries {
    tag: Option<u64>,
    body_bytes: Option<u64>,
    body: Vec<u8>,
}

impl Deliveries {
    /// The next message, if all of it has been read from the socket.
    pub fn take(&mut self, connection: &mut Connection) -> Result<Option<Arrival<'_>>> {
        let Connection { link, inbox, .. } = connection;
        while let Some(frame) = inbox.next_frame()? {
            match (frame.kind, self.tag, self.body_bytes) {
                (FrameKind::Method, None, _) => {
                    self.tag = BasicDeliver::parse(frame.payload)
                        .map(|deliver| deliver.delivery_tag)
                        .or_else(|| BasicGetOk::parse(frame.payload).map(|ok| ok.delivery_tag));
                    if self.tag.is_some() || BasicConsumeOk::parse(frame.payload).is_some() {
                        continue;
                    }
                    if BasicGetEmpty::parse(frame.payload).is_some() {
                        return Ok(Some(Arrival::Empty));
                    }
                    link.handle_unsolicited(frame)?;
                }
                (FrameKind::Header, Some(_), None) => {
                    let size = ContentHeader::parse(frame.payload)?.body_size;
                    if size > MAX_BODY_BYTES {
                        return Err(Error::Protocol(format!("a stray body of {size} bytes")));
                    }
                    self.body_bytes = Some(size);
                    self.body.clear();
                }
                (FrameKind::Body, _, Some(_)) => self.body.extend_from_slice(frame.payload),
                _ => link.handle_unsolicited(frame)?,
            }
            if self.body_bytes.take_if(|size| self.body.len() as u64 >= *size).is_some() {
                return Ok(self.tag.take().map(|tag| Arrival::Message { tag, body: &self.body }));
            }
        }
        Ok(None)
    }
}
