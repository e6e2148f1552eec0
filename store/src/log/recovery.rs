//! Reading the log at start-up, and telling a torn tail from damage.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::GroupId;
use super::group::{GroupLog, Slot};
use super::record::{self, HEADER_BYTES, Header, Heads, Record};
use super::segment::{Manifest, Position, Segment};
use crate::error::Error;
use crate::files::{failed, needed};

const BLOCK_BYTES: usize = 256 * 1024;

pub struct Recovered {
    pub groups: BTreeMap<GroupId, GroupLog>,
    /// The segments in use, without the spares.
    pub segments: Vec<Arc<Segment>>,
    /// The last of the segments, and where its records end.
    pub active: Arc<Segment>,
    pub end: u64,
    torn_blocks: Vec<(u64, usize)>,
}

#[derive(Default)]
pub struct Replay {
    pub heads: Heads,
    pub slots: BTreeMap<(GroupId, u64), Slot>,
}

/// Changes nothing unless the log is sound, so that a damaged one can be salvaged.
pub fn recover(manifest: &mut Manifest) -> Result<Recovered, Error> {
    let recovered = read(manifest)?;
    let Recovered { segments, active, torn_blocks, .. } = &recovered;
    for &(offset, bytes) in torn_blocks {
        active.file.write_all_at(&vec![0; bytes], offset).map_err(failed(&active.path))?;
    }
    // After a kill, the records that were just read may be only in the page cache.
    for segment in segments.iter().rev().take(2) {
        segment.file.sync_data().map_err(failed(&segment.path))?;
    }
    manifest.sweep()?;
    Ok(recovered)
}

pub fn read(manifest: &mut Manifest) -> Result<Recovered, Error> {
    let mut replay = Replay::default();
    let mut segments = Vec::new();
    let mut tail = None;
    for number in manifest.list.numbers.clone() {
        let segment = manifest.open_segment(number)?;
        let size = segment.size()?;
        if size < manifest.list.segment_bytes {
            return Err(segment.damaged("an early end", size));
        }
        if tail.is_none() {
            tail = replay.read(&segment, size)?.map(|end| (segment.clone(), end));
            segments.push(segment);
        } else if written_blocks(&segment, 0)?.is_empty() {
            manifest.spares.push_back(segment);
        } else {
            // A segment is sealed and synced before the next is written.
            let what = "records that follow a gap in the log";
            return Err(segment.damaged(what, 0));
        }
    }
    let (active, end) = tail.ok_or_else(|| Error::Damaged("the log has lost its end".into()))?;
    if (Position { segment: active.number, offset: end }) < manifest.list.synced {
        return Err(active.damaged("lost records", end));
    }
    let torn_blocks = written_blocks(&active, end)?;
    let groups = replay.finish()?;
    Ok(Recovered { groups, segments, active, end, torn_blocks })
}

impl Replay {
    pub fn add(&mut self, record: Record, segment: &Arc<Segment>, offset: u64) {
        record.update(&mut self.heads);
        if let Record::Entry(group, entry) = record {
            let slot = Slot::stored(&entry, segment.clone(), offset);
            self.slots.insert((group, entry.id.index), slot);
        }
    }

    /// Returns where the records end, unless the segment is sealed.
    fn read(&mut self, segment: &Arc<Segment>, size: u64) -> Result<Option<u64>, Error> {
        let mut reader = BufReader::with_capacity(BLOCK_BYTES, &segment.file);
        let mut offset = 0;
        loop {
            let mut bytes = [0; HEADER_BYTES];
            reader.read_exact(&mut bytes).map_err(needed(&segment.path))?;
            if record::is_blank(&bytes) {
                return Ok(Some(offset));
            }
            let header = Header::parse(&bytes, segment.salt, offset)
                .ok_or_else(|| segment.damaged("a bad header", offset))?;
            let span = record::span(header.body_bytes);
            let (true, Ok(padded), Ok(body_bytes)) = (
                span <= size.saturating_sub(offset),
                usize::try_from(span - HEADER_BYTES as u64),
                usize::try_from(header.body_bytes),
            ) else {
                return Err(segment.damaged("an early end", size));
            };
            let mut body = vec![0; padded];
            reader.read_exact(&mut body).map_err(needed(&segment.path))?;
            let body = Bytes::from(body).slice(..body_bytes);
            let record = match header.record(body.clone()) {
                Some(Record::Seal) => return Ok(None),
                Some(record) => record,
                None if header.is_torn(&body, offset) => return Ok(Some(offset)),
                None => return Err(segment.damaged("a bad checksum", offset)),
            };
            self.add(record, segment, offset);
            segment.charge(span);
            offset += span;
        }
    }

    fn finish(mut self) -> Result<BTreeMap<GroupId, GroupLog>, Error> {
        let mut groups = BTreeMap::new();
        for (group, head) in self.heads {
            let take = |index| {
                self.slots.remove(&(group, index)).ok_or_else(|| {
                    Error::Damaged(format!("the log lacks entry {index} of {group}"))
                })
            };
            let slots = head.live.clone().map(take).collect::<Result<_, _>>()?;
            groups.insert(group, GroupLog::new(head, slots));
        }
        Ok(groups)
    }
}

/// The offsets and sizes of the blocks that are not zero, from `end` on. They are left from writes
/// that no sync completed, unless a record in them shows that the log had been synced beyond `end`.
fn written_blocks(segment: &Segment, end: u64) -> Result<Vec<(u64, usize)>, Error> {
    let mut blocks = Vec::new();
    let mut buffer = vec![0; BLOCK_BYTES];
    let mut offset = end;
    let size = segment.size()?;
    while offset < size {
        let stop = (offset + 1).next_multiple_of(BLOCK_BYTES as u64).min(size);
        let block = &mut buffer[..usize::try_from(stop - offset).unwrap_or(BLOCK_BYTES)];
        segment.file.read_exact_at(block, offset).map_err(needed(&segment.path))?;
        if !record::is_blank(block) {
            let places = block.as_chunks().0.iter().zip((offset..).step_by(HEADER_BYTES));
            let mut headers =
                places.filter_map(|(bytes, at)| Header::parse(bytes, segment.salt, at));
            if headers.any(|header| header.synced > end) {
                return Err(segment.damaged("lost records", end));
            }
            blocks.push((offset, block.len()));
        }
        offset = stop;
    }
    Ok(blocks)
}
