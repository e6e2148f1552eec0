//! The end of the segment in use, where records are added.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{Mode, OFlags};

use super::record::{self, HEADER_BYTES, Record};
use super::segment::{Position, Segment};
use crate::error::Error;
use crate::files::failed;

/// Whole pages are written, as direct I/O requires. The page cache would first read the rest of a
/// page from the disk.
const PAGE_BYTES: usize = 4096;
/// A large batch is written in pieces of about this size, so that it needs no copy of its own.
const PIECE_BYTES: usize = 1024 * 1024;
const STEP_BYTES: usize = 64 * 1024;
/// A sync of blocks that are new to a file must also commit the file system's journal. So zeros
/// are written ahead of writes up to this size; larger ones would pay more than they gain.
const SMALL_WRITE_BYTES: u64 = 32 * 1024;
const ZEROS_AHEAD_BYTES: usize = 256 * 1024;

pub struct Tail {
    pub segment: Arc<Segment>,
    /// The segment's file, opened to bypass the page cache. Some file systems cannot do that.
    direct: Option<File>,
    /// A direct write would have to wait for such pages to be written first.
    has_dirty_pages: bool,
    file_bytes: u64,
    /// How much of the start of the file has been written at some time.
    allocated_bytes: u64,
    /// The offsets at which the records end that have been added, written, and synced.
    end: u64,
    written: u64,
    synced: u64,
    /// From `pages_start` on, which is aligned in memory, the file's bytes from
    /// `pages_file_offset` up to `end`. The buffer never grows, so it never moves.
    buffer: Vec<u8>,
    pages_start: usize,
    pages_file_offset: u64,
}

impl Tail {
    /// The records before `end` must be synced.
    pub fn open(segment: Arc<Segment>, end: u64) -> Result<Self, Error> {
        let layout = segment.layout;
        let file_bytes = segment.file_bytes()?;
        let flags = OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC;
        let direct = rustix::fs::open(&segment.path, flags, Mode::empty()).ok().map(File::from);
        let mut buffer = Vec::<u8>::with_capacity(PIECE_BYTES + 2 * STEP_BYTES);
        let pages_start = buffer.as_ptr().addr().wrapping_neg() % PAGE_BYTES;
        buffer.resize(pages_start, 0);
        let pages_file_offset = layout.file_offset(end) / PAGE_BYTES as u64 * PAGE_BYTES as u64;
        let start = layout.offset(pages_file_offset);
        let last_page = segment.read(start, usize::try_from(end - start).unwrap_or(0))?;
        layout.frame(&mut buffer, start, &last_page);
        Ok(Self {
            direct: direct.filter(|_| file_bytes.is_multiple_of(PAGE_BYTES as u64)),
            has_dirty_pages: false,
            file_bytes,
            allocated_bytes: segment.allocated_bytes(),
            segment,
            end,
            written: end,
            synced: end,
            buffer,
            pages_start,
            pages_file_offset,
        })
    }

    pub fn position(&self) -> Position {
        Position { segment: self.segment.number, offset: self.end }
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.end - self.synced
    }

    /// The size that the file needs for one more record, and for a seal after that.
    fn file_bytes_with(&self, body: &[Bytes]) -> u64 {
        let layout = self.segment.layout;
        layout.file_offset(self.end + layout.span(record::body_bytes(body)) + layout.span(0))
    }

    pub fn has_room(&self, body: &[Bytes]) -> bool {
        self.file_bytes_with(body) <= self.file_bytes
    }

    /// The size is durable before the record is written, so a short file is never a torn one.
    pub fn make_room(&mut self, body: &[Bytes]) -> Result<(), Error> {
        if self.has_room(body) {
            return Ok(());
        }
        self.file_bytes = self.file_bytes_with(body).next_multiple_of(PAGE_BYTES as u64);
        let file = &self.segment.file;
        let grown = file.set_len(self.file_bytes).and_then(|()| file.sync_data());
        grown.map_err(failed(&self.segment.path))
    }

    pub fn add(&mut self, record: &Record, body: &[Bytes]) -> Result<(), Error> {
        const PADDING: [u8; 64] = [0; _];
        let layout = self.segment.layout;
        let header = record.header(body, layout, self.end, self.synced);
        let span = layout.span(header.body_bytes);
        let record_end = self.end + span;
        self.push(&header.to_bytes(self.segment.salt, self.end))?;
        self.push(&PADDING[HEADER_BYTES..layout.unit_bytes()])?;
        body.iter()
            .flat_map(|part| part.chunks(STEP_BYTES))
            .try_for_each(|step| self.push(step))?;
        self.segment.charge(span);
        self.push(&PADDING[..usize::try_from(record_end - self.end).unwrap_or(0)])
    }

    fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.segment.layout.frame(&mut self.buffer, self.end, bytes);
        self.end += bytes.len() as u64;
        if self.buffer.len() < PIECE_BYTES {
            return Ok(());
        }
        // A sector with only the start of a record's bytes would look damaged after a crash, and not
        // torn. So the last page waits.
        let full_pages = self.used_bytes() / PAGE_BYTES * PAGE_BYTES;
        self.write_pages(full_pages)?;
        self.drop_full_pages();
        Ok(())
    }

    fn used_bytes(&self) -> usize {
        self.buffer.len() - self.pages_start
    }

    /// Writes what no sync is waiting for. The page cache takes that without a wait for the disk.
    pub fn write_to_cache(&mut self) -> Result<(), Error> {
        self.has_dirty_pages |= self.written < self.end;
        self.write()
    }

    fn write(&mut self) -> Result<(), Error> {
        if self.written == self.end {
            return Ok(());
        }
        let used = self.used_bytes();
        let mut padded = used.next_multiple_of(PAGE_BYTES);
        let is_new = self.pages_file_offset + padded as u64 > self.allocated_bytes;
        if is_new && self.end - self.written <= SMALL_WRITE_BYTES {
            padded += ZEROS_AHEAD_BYTES;
        }
        let room = usize::try_from(self.file_bytes - self.pages_file_offset).unwrap_or(usize::MAX);
        self.buffer.resize(self.pages_start + padded.min(room), 0);
        self.write_pages(self.used_bytes())?;
        self.buffer.truncate(self.pages_start + used);
        self.drop_full_pages();
        self.written = self.end;
        Ok(())
    }

    fn write_pages(&mut self, bytes: usize) -> Result<(), Error> {
        let pages = &self.buffer[self.pages_start..][..bytes];
        let direct = self.direct.as_ref().filter(|_| !self.has_dirty_pages);
        let file = direct.unwrap_or(&self.segment.file);
        file.write_all_at(pages, self.pages_file_offset).map_err(failed(&self.segment.path))?;
        self.allocated_bytes = self.allocated_bytes.max(self.pages_file_offset + bytes as u64);
        Ok(())
    }

    fn drop_full_pages(&mut self) {
        let full_pages = self.used_bytes() / PAGE_BYTES * PAGE_BYTES;
        self.buffer.drain(self.pages_start..self.pages_start + full_pages);
        self.pages_file_offset += full_pages as u64;
    }

    /// A failed sync is never retried: the kernel may have dropped the pages that it could not
    /// write, and a second attempt would then report success.
    pub fn sync(&mut self) -> Result<(), Error> {
        if self.synced < self.end {
            self.write()?;
            self.segment.file.sync_data().map_err(failed(&self.segment.path))?;
            self.synced = self.end;
            self.has_dirty_pages = false;
        }
        Ok(())
    }
}
