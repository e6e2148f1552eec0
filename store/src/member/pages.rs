//! A snapshot between nodes: one stream of items, cut into pages wherever a page is full.
//!
//! An item is a family, the sizes of a key and a value as 32 bits each, and the two. A page is a
//! CRC-32 of the whole stream up to its end, a byte that says whether it is the last, and its part
//! of the stream. The first item is the label, which says what the snapshot is of.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::error::Error;

pub const PAGE_BYTES: usize = 1024 * 1024;
/// The family of the first item, whose value is the group and its last applied entry, as CBOR.
pub const LABEL: u8 = u8::MAX;
const ITEM_HEADER_BYTES: usize = 9;

pub struct Item {
    pub family: u8,
    pub key: Bytes,
    pub value: Bytes,
}

pub fn malformed(what: &str) -> Error {
    Error::Failed(format!("a snapshot arrived with {what}"))
}

/// One end of a stream.
#[derive(Default)]
pub struct Pager {
    buffer: BytesMut,
    sum: crc32fast::Hasher,
    has_ended: bool,
}

impl Pager {
    pub fn has_page(&self) -> bool {
        self.buffer.len() >= PAGE_BYTES
    }

    pub fn is_finished(&self) -> bool {
        self.has_ended && self.buffer.is_empty()
    }

    pub fn put_item(&mut self, family: u8, key: &[u8], value: &[u8]) {
        self.buffer.put_u8(family);
        for part in [key, value] {
            // RocksDB holds nothing larger.
            self.buffer.put_u32(u32::try_from(part.len()).unwrap_or(u32::MAX));
        }
        self.buffer.put_slice(key);
        self.buffer.put_slice(value);
    }

    /// A page that is not full is the last.
    pub fn take_page(&mut self) -> Bytes {
        self.has_ended = !self.has_page();
        let part = self.buffer.split_to(self.buffer.len().min(PAGE_BYTES));
        let flag = [u8::from(self.has_ended)];
        self.sum.update(&flag);
        self.sum.update(&part);
        [&self.sum.clone().finalize().to_be_bytes()[..], &flag, &part].concat().into()
    }

    pub fn put_page(&mut self, page: &[u8]) -> Result<(), Error> {
        let Some((sum, summed @ [flag, part @ ..])) = page.split_first_chunk() else {
            return Err(malformed("a short page"));
        };
        self.sum.update(summed);
        if self.has_ended || self.sum.clone().finalize() != u32::from_be_bytes(*sum) {
            return Err(malformed("a bad checksum"));
        }
        self.has_ended = *flag != 0;
        self.buffer.put_slice(part);
        Ok(())
    }

    pub fn take_item(&mut self) -> Option<Item> {
        let mut header = self.buffer.get(..ITEM_HEADER_BYTES)?;
        let family = header.get_u8();
        let key_bytes = header.get_u32() as usize;
        let value_bytes = header.get_u32() as usize;
        if self.buffer.len() - ITEM_HEADER_BYTES < key_bytes.saturating_add(value_bytes) {
            return None;
        }
        self.buffer.advance(ITEM_HEADER_BYTES);
        let key = self.buffer.split_to(key_bytes).freeze();
        Some(Item { family, key, value: self.buffer.split_to(value_bytes).freeze() })
    }
}
