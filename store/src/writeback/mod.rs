//! The way from the log to RocksDB.
//!
//! Most messages are settled within milliseconds, so writes first wait in a [`Buffer`], where a
//! chunk and its deletion cancel out. A buffer is sealed when it is full, when a read needs it, or
//! after a moment. RocksDB gets it as one write, together with how far the log is thereby applied.
//! So whatever a crash leaves of RocksDB is the state after some entry, and the log has the rest.

mod buffer;
mod stall_timer;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lebre_engine::data::{Loaded, Query, QueueKey, Read, Seq};
use parking_lot::{Condvar, Mutex};

pub use self::buffer::Buffer;
use self::buffer::Sealed;
use self::stall_timer::StallTimer;
use crate::database::staging::Staged;
use crate::database::{Database, applied, reader};
use crate::error::Error;
use crate::threads::Done;

/// A buffer is sealed at this size.
pub const FULL_BYTES: usize = 8 * 1024 * 1024;
/// While the sealed buffers are larger than this, no batch completes, which slows the publishers to
/// RocksDB's pace.
const MAX_SEALED_BYTES: usize = 12 * 1024 * 1024;
/// A generous allowance, so that a large write is not taken for a stall. An import can have half a
/// million records, which must be written as one.
const TIME_PER_RECORD: Duration = Duration::from_micros(30);

pub struct Writeback {
    database: Arc<Database>,
    buffers: Mutex<Buffers>,
    has_sealed: Condvar,
    /// Held by the thread that writes a buffer.
    writing: Mutex<()>,
    back_pressure: Mutex<BackPressure>,
    stall_timer: StallTimer,
}

#[derive(Default)]
struct Buffers {
    open: Buffer,
    /// Oldest first. A buffer stays here until it has been written.
    sealed: VecDeque<Arc<Sealed>>,
    written_count: usize,
    is_stopped: bool,
}

#[derive(Default)]
struct BackPressure {
    sealed_bytes: usize,
    waiting: Vec<Done>,
}

impl Writeback {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            buffers: Mutex::default(),
            has_sealed: Condvar::new(),
            writing: Mutex::default(),
            back_pressure: Mutex::default(),
            stall_timer: StallTimer::default(),
        }
    }

    /// Lets `add` fill the open buffer. RocksDB gets all that it adds or none. Does not block.
    pub fn add<T>(&self, add: impl FnOnce(&mut Buffer) -> T) -> T {
        let mut buffers = self.buffers.lock();
        let result = add(&mut buffers.open);
        if buffers.open.bytes() >= FULL_BYTES {
            self.seal(&mut buffers);
            self.has_sealed.notify_one();
        }
        result
    }

    /// Runs `done` after every earlier one, and at once unless RocksDB has fallen behind.
    pub fn when_there_is_room(&self, done: Done) {
        let mut back_pressure = self.back_pressure.lock();
        if back_pressure.sealed_bytes > MAX_SEALED_BYTES {
            back_pressure.waiting.push(done);
        } else {
            drop(back_pressure);
            done();
        }
    }

    /// Writes all that has been added.
    pub fn write_all(&self) -> Result<(), Error> {
        let mut buffers = self.buffers.lock();
        self.seal(&mut buffers);
        let end = buffers.written_count + buffers.sealed.len();
        drop(buffers);
        self.write_until(end)
    }

    /// Answers a query as if all that has been added were written.
    pub fn read(&self, read: &Read) -> Result<Loaded, Error> {
        // A backlog is written at one end and deleted at the other, so a read that ends between the
        // two need not wait for either.
        if let Query::Chunks { ref range, backwards: false, max_bytes } = read.query {
            let end = self.first_change(read.queue, range).unwrap_or(range.end);
            let query = Query::Chunks { range: range.start..end, backwards: false, max_bytes };
            let loaded = reader::read(&self.database, &Read { queue: read.queue, query })?;
            if end == range.end
                || matches!(&loaded, Loaded::Chunks { covered, .. } if covered.end < end)
            {
                return Ok(loaded);
            }
        }
        self.write_queue(read.queue)?;
        reader::read(&self.database, read)
    }

    fn first_change(&self, queue: QueueKey, range: &Range<Seq>) -> Option<Seq> {
        let buffers = self.buffers.lock();
        let sealed = buffers.sealed.iter().filter_map(|sealed| sealed.first_change(queue, range));
        sealed.chain(buffers.open.first_change(queue, range)).min()
    }

    /// Writes at least what has been added for this queue.
    fn write_queue(&self, queue: QueueKey) -> Result<(), Error> {
        let mut buffers = self.buffers.lock();
        if buffers.open.has(queue) {
            self.seal(&mut buffers);
        }
        let Some(last) = buffers.sealed.iter().rposition(|sealed| sealed.has(queue)) else {
            return Ok(());
        };
        let end = buffers.written_count + last + 1;
        drop(buffers);
        self.write_until(end)
    }

    /// Writes the buffers that fill, until [`stop`](Self::stop).
    pub fn run(&self) -> Result<(), Error> {
        loop {
            let mut buffers = self.buffers.lock();
            let is_idle = |buffers: &mut Buffers| buffers.sealed.is_empty() && !buffers.is_stopped;
            self.has_sealed.wait_while(&mut buffers, is_idle);
            if buffers.is_stopped {
                return Ok(());
            }
            let end = buffers.written_count + 1;
            drop(buffers);
            self.write_until(end)?;
        }
    }

    pub fn stop(&self) {
        self.buffers.lock().is_stopped = true;
        self.has_sealed.notify_one();
    }

    /// How long buffers have waited with none being written. Does not block.
    pub fn stalled_for(&self) -> Duration {
        self.stall_timer.longest()
    }

    fn seal(&self, buffers: &mut Buffers) {
        if !buffers.open.is_empty() {
            let sealed = mem::take(&mut buffers.open).seal();
            self.stall_timer.begin();
            self.back_pressure.lock().sealed_bytes += sealed.bytes;
            buffers.sealed.push_back(Arc::new(sealed));
        }
    }

    /// Writes buffers until `end` of them have been written since the start.
    fn write_until(&self, end: usize) -> Result<(), Error> {
        loop {
            let writing = self.writing.lock();
            let buffers = self.buffers.lock();
            let next = buffers.sealed.front().filter(|_| buffers.written_count < end).cloned();
            drop(buffers);
            let Some(sealed) = next else { return Ok(()) };
            let records = sealed.catalog.len().try_into().unwrap_or(u32::MAX);
            self.stall_timer.allow(TIME_PER_RECORD * records);
            write(&self.database, &sealed)?;
            self.stall_timer.end();
            let mut buffers = self.buffers.lock();
            buffers.sealed.pop_front();
            buffers.written_count += 1;
            drop(buffers);
            self.release(sealed.bytes);
            // A reader whose buffer this was must not wait for the buffers that follow.
            parking_lot::MutexGuard::unlock_fair(writing);
        }
    }

    fn release(&self, bytes: usize) {
        let mut back_pressure = self.back_pressure.lock();
        back_pressure.sealed_bytes -= bytes;
        if back_pressure.sealed_bytes <= MAX_SEALED_BYTES {
            // They run under the lock, so that no later one can pass them.
            back_pressure.waiting.drain(..).for_each(|done| done());
        }
    }
}

pub fn write(database: &Database, sealed: &Sealed) -> Result<(), Error> {
    let mut staged = Staged::new(database);
    staged.add_updates(&sealed.updates);
    sealed.catalog.iter().for_each(|write| staged.add_catalog(write));
    for (group, (replica, applied)) in &sealed.applied {
        applied::put(staged.durable(), *group, *replica, applied);
    }
    staged.write()
}
