//! Group commit by two threads that take turns. The one that wrote a batch syncs it, which saves
//! a hand-over, and meanwhile the other writes what comes next.

use std::io::{self, IoSlice};
use std::mem;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use bytes::Bytes;
use parking_lot::Mutex;

use super::record::{self, HEADER_BYTES, Heads, Record};
use super::segment::{Position, Segment};
use super::{GroupId, Shared};
use crate::error::Error;
use crate::files::failed;
use crate::threads::Done;

/// A batch ends at this size, so that its sync can begin.
const BATCH_BYTES: u64 = 4 * 1024 * 1024;
/// A sync of blocks that are new to a file must also commit the file system's journal. So zeros
/// are written ahead of batches up to this size; larger ones would pay more than they gain.
const SMALL_BATCH_BYTES: u64 = 32 * 1024;
static ZEROS: [u8; 256 * 1024] = [0; _];

pub struct Job {
    pub number: u64,
    pub records: Vec<Record>,
    pub done: Option<Done>,
}

/// The state of the log's end, which the thread that writes holds.
pub struct Appender {
    jobs: Receiver<Job>,
    /// The heads as of the last staged record.
    heads: Heads,
    segment: Arc<Segment>,
    size: u64,
    /// The offset at which the written records end. `end` and `zeroed` are the ends of the staged
    /// records and of the zeros written ahead.
    written: u64,
    end: u64,
    zeroed: u64,
    synced: u64,
    staged: Vec<([u8; HEADER_BYTES], Bytes)>,
    /// The group, index, job and offset of each staged entry.
    places: Vec<(GroupId, u64, u64, u64)>,
}

pub fn run(shared: &Shared, appender: &Mutex<Option<Appender>>) {
    loop {
        let mut held = appender.lock();
        let Some(writer) = held.as_mut() else { return };
        let outcome = writer.write_until_sync(shared);
        if !matches!(outcome, Ok(true)) {
            *held = None;
        }
        drop(held);
        if let Err(error) = outcome.and_then(|sync| if sync { shared.syncer.run() } else { Ok(()) })
        {
            shared.syncer.fail();
            (shared.report)(error);
        }
    }
}

impl Appender {
    pub fn new(
        jobs: Receiver<Job>,
        heads: Heads,
        segment: Arc<Segment>,
        end: u64,
    ) -> Result<Self, Error> {
        let size = segment.size()?;
        let staged = Vec::new();
        let places = Vec::new();
        let written = end;
        let zeroed = end;
        let synced = end;
        Ok(Self { jobs, heads, segment, size, written, end, zeroed, synced, staged, places })
    }

    /// Returns true when this thread must sync, and false when the log has stopped.
    fn write_until_sync(&mut self, shared: &Shared) -> Result<bool, Error> {
        while let Ok(first) = self.jobs.recv() {
            let Some(synced) = shared.syncer.synced() else { break };
            if synced.segment == self.segment.number {
                self.synced = synced.offset;
            }
            let mut next = Some(first);
            let mut done = Vec::new();
            while let Some(job) = next {
                for record in &job.records {
                    self.add(shared, record, job.number)?;
                }
                done.extend(job.done);
                let has_room = self.end - self.written < BATCH_BYTES;
                next = has_room.then(|| self.jobs.try_recv().ok()).flatten();
            }
            self.write(shared)?;
            if !done.is_empty() && shared.syncer.request(&self.segment, self.end, done) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn add(&mut self, shared: &Shared, record: &Record, job: u64) -> Result<(), Error> {
        if matches!(record, Record::Seal) {
            return self.roll(shared);
        }
        let body = record.body();
        if self.end_after(&body) > self.size {
            self.roll(shared)?;
            self.make_room(shared, &body)?;
        }
        if let Record::Entry(group, entry) = record {
            self.places.push((*group, entry.id.index, job, self.end));
        }
        self.stage(record, body);
        Ok(())
    }

    /// There is always room left for a seal.
    fn end_after(&self, body: &[u8]) -> u64 {
        self.end + record::span(body.len() as u64) + record::span(0)
    }

    /// The size is durable before the record is written, so a short file is never a torn one.
    fn make_room(&mut self, shared: &Shared, body: &[u8]) -> Result<(), Error> {
        if self.end_after(body) > self.size {
            self.size = self.end_after(body);
            self.segment.file.set_len(self.size).map_err(failed(&self.segment.path))?;
            self.settle(shared)?;
        }
        Ok(())
    }

    fn stage(&mut self, record: &Record, body: Bytes) {
        let header = record.header(&body, self.end, self.synced);
        let span = record::span(header.body_bytes);
        self.staged.push((header.to_bytes(self.segment.salt, self.end), body));
        self.segment.charge(span);
        self.end += span;
        record.update(&mut self.heads);
    }

    fn roll(&mut self, shared: &Shared) -> Result<(), Error> {
        let next = shared.manifest.lock().take()?;
        self.stage(&Record::Seal, Bytes::new());
        self.settle(shared)?;
        shared.index.lock().segments.push(next.clone());
        self.size = next.size()?;
        self.segment = next;
        self.written = 0;
        self.end = 0;
        self.zeroed = 0;
        self.synced = 0;
        let heads = Record::Heads(self.heads.clone());
        let body = heads.body();
        self.make_room(shared, &body)?;
        self.stage(&heads, body);
        Ok(())
    }

    fn settle(&mut self, shared: &Shared) -> Result<(), Error> {
        self.write(shared)?;
        if shared.syncer.request(&self.segment, self.end, Vec::new()) {
            shared.syncer.run()?;
        }
        shared.syncer.wait_for(Position { segment: self.segment.number, offset: self.end })
    }

    fn write(&mut self, shared: &Shared) -> Result<(), Error> {
        if self.staged.is_empty() {
            return Ok(());
        }
        self.write_staged().and_then(|()| self.zero_ahead()).map_err(failed(&self.segment.path))?;
        self.written = self.end;
        self.staged.clear();
        let mut index = shared.index.lock();
        for (group, at, job, offset) in mem::take(&mut self.places) {
            if let Some(log) = index.groups.get_mut(&group) {
                log.place(at, job, &self.segment, offset);
            }
        }
        index.bound_cache();
        Ok(())
    }

    fn write_staged(&self) -> io::Result<()> {
        let parts = self.staged.iter().flat_map(|(header, body)| {
            [header, &body[..], &ZEROS[..body.len().next_multiple_of(HEADER_BYTES) - body.len()]]
        });
        let mut slices: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        let mut offset = self.written;
        while !rest.is_empty() {
            match rustix::io::retry_on_intr(|| {
                rustix::io::pwritev(&self.segment.file, rest, offset)
            })? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                bytes => {
                    IoSlice::advance_slices(&mut rest, bytes);
                    offset += bytes as u64;
                }
            }
        }
        Ok(())
    }

    fn zero_ahead(&mut self) -> io::Result<()> {
        if self.end - self.written <= SMALL_BATCH_BYTES && self.end > self.zeroed {
            let room = usize::try_from(self.size - self.end).unwrap_or(usize::MAX);
            let zeros = &ZEROS[..room.min(ZEROS.len())];
            self.segment.file.write_all_at(zeros, self.end)?;
            self.zeroed = self.end + zeros.len() as u64;
        }
        Ok(())
    }
}
