//! Records, and their bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::{Entry, EntryId, GroupId, Vote};
use crate::format;

/// Zeros pad a header to its layout's unit.
pub const HEADER_BYTES: usize = 60;

const ENTRY: u8 = b'E';
const HEAD: u8 = b'H';
const HEADS: u8 = b'A';
const SEAL: u8 = b'S';

/// All that the log knows of a group but its entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub replica: u64,
    pub vote: Option<Vote>,
    pub purged: Option<EntryId>,
    pub committed: Option<EntryId>,
    /// The indexes of its entries. Of several records with one index, the last counts.
    pub live: Range<u64>,
}

impl Head {
    pub fn extend(&mut self, index: u64) {
        let start = if self.live.is_empty() { index } else { self.live.start };
        self.live = start..index.saturating_add(1);
    }
}

pub type Heads = BTreeMap<GroupId, Head>;

pub enum Record {
    Entry(GroupId, Entry),
    /// An entry of kind 0 whose body is these parts, one after another. It is read back as an
    /// `Entry`.
    Gathered(GroupId, EntryId, Vec<Bytes>),
    /// `None` drops the group.
    Head(GroupId, Option<Head>),
    /// Starts a segment, so that it needs none of those before it.
    Heads(Heads),
    /// Ends a segment.
    Seal,
}

impl Record {
    pub fn update(&self, heads: &mut Heads) {
        match self {
            Self::Entry(group, Entry { id, .. }) | Self::Gathered(group, id, _) => {
                if let Some(head) = heads.get_mut(group) {
                    head.extend(id.index);
                }
            }
            Self::Head(group, Some(head)) => drop(heads.insert(*group, head.clone())),
            Self::Head(group, None) => drop(heads.remove(group)),
            Self::Heads(all) => heads.clone_from(all),
            Self::Seal => {}
        }
    }

    /// The parts of the body.
    pub fn body(&self) -> Cow<'_, [Bytes]> {
        let mut body = Vec::new();
        match self {
            Self::Entry(_, entry) => return std::slice::from_ref(&entry.body).into(),
            Self::Gathered(_, _, parts) => return parts.into(),
            Self::Head(_, head) => format::write_cbor(&mut body, head),
            Self::Heads(heads) => format::write_cbor(&mut body, heads),
            Self::Seal => {}
        }
        vec![body.into()].into()
    }

    pub fn header(&self, body: &[Bytes], layout: Layout, offset: u64, synced: u64) -> Header {
        let none = EntryId::default();
        let (record, group, kind, id) = match self {
            Self::Entry(group, entry) => (ENTRY, *group, entry.kind, entry.id),
            Self::Gathered(group, id, _) => (ENTRY, *group, 0, *id),
            Self::Head(group, _) => (HEAD, *group, 0, none),
            Self::Heads(_) => (HEADS, GroupId(0), 0, none),
            Self::Seal => (SEAL, GroupId(0), 0, none),
        };
        let mut sum = crc32fast::Hasher::new();
        for part in body {
            sum.update(part);
        }
        let parts = body.iter().map(|part| &part[..]);
        let blanks = layout.count_blanks(parts, offset + layout.unit_bytes() as u64);
        let body_bytes = body_bytes(body);
        Header { record, kind, group, body_sum: sum.finalize(), body_bytes, blanks, synced, id }
    }
}

pub struct Header {
    record: u8,
    kind: u8,
    group: GroupId,
    body_sum: u32,
    pub body_bytes: u64,
    /// How many sectors of the body are meant to be zero.
    blanks: u64,
    /// How much of the segment had been synced when this was written.
    pub synced: u64,
    id: EntryId,
}

impl Header {
    pub fn to_bytes(&self, salt: u64, offset: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[4..];
        out.put_slice(&[self.record, self.kind]);
        out.put_u16(self.group.0);
        out.put_u32(self.body_sum);
        let EntryId { term, node, index } = self.id;
        for number in [self.body_bytes, self.blanks, self.synced, term, node, index] {
            out.put_u64(number);
        }
        let sum = header_sum(&bytes, salt, offset);
        bytes[..4].copy_from_slice(&sum.to_be_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8; HEADER_BYTES], salt: u64, offset: u64) -> Option<Self> {
        let mut rest = &bytes[..];
        let sum = rest.get_u32();
        let record = rest.get_u8();
        let is_sound =
            [ENTRY, HEAD, HEADS, SEAL].contains(&record) && sum == header_sum(bytes, salt, offset);
        is_sound.then(|| Self {
            record,
            kind: rest.get_u8(),
            group: GroupId(rest.get_u16()),
            body_sum: rest.get_u32(),
            body_bytes: rest.get_u64(),
            blanks: rest.get_u64(),
            synced: rest.get_u64(),
            id: EntryId { term: rest.get_u64(), node: rest.get_u64(), index: rest.get_u64() },
        })
    }

    pub fn record(&self, body: Bytes) -> Option<Record> {
        if crc32fast::hash(&body) != self.body_sum {
            return None;
        }
        Some(match self.record {
            ENTRY => Record::Entry(self.group, Entry { id: self.id, kind: self.kind, body }),
            HEAD => Record::Head(self.group, format::parse_cbor(&body)?),
            HEADS => Record::Heads(format::parse_cbor(&body)?),
            _ => Record::Seal,
        })
    }

    /// Whether a sector of the body never reached the disk.
    pub fn is_torn(&self, body: &[u8], layout: Layout, offset: u64) -> bool {
        layout.count_blanks([body], offset + layout.unit_bytes() as u64) > self.blanks
    }
}

pub fn body_bytes(body: &[Bytes]) -> u64 {
    body.iter().map(|part| part.len() as u64).sum()
}

/// With the salt and the offset, neither a message nor a misplaced write can pass for a record.
fn header_sum(bytes: &[u8; HEADER_BYTES], salt: u64, offset: u64) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&salt.to_be_bytes());
    sum.update(&offset.to_be_bytes());
    sum.update(&bytes[4..]);
    // The checksum covers a header as it is when padded to 64 bytes.
    sum.update(&[0; 4]);
    sum.finalize()
}

/// Corrects a header's checksums, or a fuzzer would get no further than those.
#[cfg(feature = "fuzzing")]
pub fn with_right_sums(mut header: [u8; HEADER_BYTES], body: &[u8]) -> [u8; HEADER_BYTES] {
    header[8..12].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
    let sum = header_sum(&header, 0, 0);
    header[..4].copy_from_slice(&sum.to_be_bytes());
    header
}
