//! Reading the log at start-up, and telling a torn tail from damage.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::GroupId;
use super::group::{GroupLog, Slot};
use super::layout::is_blank;
use super::record::{HEADER_BYTES, Header, Heads, Record};
use super::segment::{Manifest, Position, Segment};
use crate::error::Error;
use crate::files::failed;

/// How much is read at once. In both layouts it is what a whole number of sectors holds.
const BLOCK_BYTES: usize = 504 * 512;

pub struct Recovered {
    pub groups: BTreeMap<GroupId, GroupLog>,
    /// The segments in use, without the spares.
    pub segments: Vec<Arc<Segment>>,
    /// The last of the segments, and where its records end.
    pub active: Arc<Segment>,
    pub end: u64,
    torn_blocks: Vec<Range<u64>>,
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
    for block in torn_blocks {
        let [start, end] = [block.start, block.end].map(|offset| active.layout.file_offset(offset));
        let zeros: Vec<_> = (start..end).map(|_| 0).collect();
        active.file.write_all_at(&zeros, start).map_err(failed(&active.path))?;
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
        if segment.file_bytes()? < manifest.list.segment_bytes {
            return Err(segment.damaged("an early end", segment.capacity()?));
        }
        if tail.is_none() {
            tail = replay.read(&segment)?.map(|end| (segment.clone(), end));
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
    fn read(&mut self, segment: &Arc<Segment>) -> Result<Option<u64>, Error> {
        let layout = segment.layout;
        let mut reader = ReadAhead::new(segment)?;
        let mut offset = 0;
        loop {
            let bytes = reader.read(offset, HEADER_BYTES as u64)?;
            if is_blank(&bytes) {
                return Ok(Some(offset));
            }
            let header = bytes
                .first_chunk()
                .and_then(|bytes| Header::parse(bytes, segment.salt, offset))
                .ok_or_else(|| segment.damaged("a bad header", offset))?;
            let body = reader.read(offset + layout.unit_bytes() as u64, header.body_bytes)?;
            let span = layout.span(header.body_bytes);
            let record = match header.record(body.clone()) {
                Some(Record::Seal) => return Ok(None),
                Some(record) => record,
                None if header.is_torn(&body, layout, offset) => return Ok(Some(offset)),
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

/// Reads a segment from start to end in large blocks.
struct ReadAhead<'a> {
    segment: &'a Segment,
    capacity: u64,
    block: Bytes,
    block_offset: u64,
}

impl<'a> ReadAhead<'a> {
    fn new(segment: &'a Segment) -> Result<Self, Error> {
        Ok(Self { segment, capacity: segment.capacity()?, block: Bytes::new(), block_offset: 0 })
    }

    fn read(&mut self, offset: u64, count: u64) -> Result<Bytes, Error> {
        let rest = self.capacity.saturating_sub(offset);
        let numbers = [offset - self.block_offset, count, rest].map(usize::try_from);
        let [Ok(start), Ok(count), Ok(rest)] = numbers else { return Err(self.early_end()) };
        if count > rest {
            return Err(self.early_end());
        }
        if start + count <= self.block.len() {
            return Ok(self.block.slice(start..start + count));
        }
        self.block = self.segment.read(offset, count.max(BLOCK_BYTES).min(rest))?;
        self.block_offset = offset;
        Ok(self.block.slice(..count))
    }

    fn early_end(&self) -> Error {
        self.segment.damaged("an early end", self.capacity)
    }
}

/// The blocks that are not zero, from `end` on. They are left from writes that no sync completed,
/// unless a record in them shows that the log had been synced beyond `end`.
fn written_blocks(segment: &Segment, end: u64) -> Result<Vec<Range<u64>>, Error> {
    let unit = segment.layout.unit_bytes();
    let capacity = segment.capacity()?;
    let mut blocks = Vec::new();
    let mut offset = end;
    while let Some(start) = segment.next_written(offset).filter(|start| *start < capacity) {
        // A block ends with a sector, so that zeroing it leaves no old bytes without their stamp.
        offset = (start + 1).next_multiple_of(BLOCK_BYTES as u64).min(capacity);
        let block = segment.read(start, usize::try_from(offset - start).unwrap_or(BLOCK_BYTES))?;
        if !is_blank(&block) {
            let places = block.chunks(unit).zip((start..).step_by(unit));
            let mut headers = places
                .filter_map(|(bytes, at)| Header::parse(bytes.first_chunk()?, segment.salt, at));
            if headers.any(|header| header.synced > end) {
                return Err(segment.damaged("lost records", end));
            }
            blocks.push(start..offset);
        }
    }
    Ok(blocks)
}
